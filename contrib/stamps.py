"""Stamps for very many files, taken from their sizes and times. A `StampedTarget` can be built on them."""

from contrib.engine.state.stamps import combined, stat_stamps, walk

__all__ = ["combined", "stat_stamps", "walk"]
