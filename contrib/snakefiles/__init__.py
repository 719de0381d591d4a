"""Runs Snakefiles. Snakemake decides what a Snakefile means, and each of its jobs becomes a task."""

import contrib.public  # noqa: F401  `greenpipe snakemake` starts without this import
from contrib.snakefiles.target import SnakefileTarget

__all__ = ["SnakefileTarget"]
