"""`greenpipe data`: pachctl's verbs and flags."""

from contrib.cli.data import files, history, pipelines, transactions, upkeep  # noqa: F401  (each adds its commands)
from contrib.cli.data.verbs import data

__all__ = ["data"]
