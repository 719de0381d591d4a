"""`greenpipe data`: pachctl's verbs and flags."""

from contrib.cli.data import files, history, pipelines, secrets, transactions, upkeep  # noqa: F401  (they add commands)
from contrib.cli.data.verbs import data

__all__ = ["data"]
