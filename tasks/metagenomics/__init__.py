"""Shotgun metagenomes, from raw reads to tables of species, gene families and pathways."""

from tasks.metagenomics.pipeline import Metagenomics

__all__ = ["Metagenomics"]
