"""Stamps for very many files, taken from their sizes and times. A `StampedTarget` can be built on them."""

import contextlib

from contrib.engine.state.stamps import combined, stat_stamps, walk
from contrib.engine.worker import attempt

__all__ = ["already_counted", "combined", "stat_stamps", "walk"]


def already_counted() -> contextlib.AbstractContextManager[None]:
    """A block in `run()` that is not observed. It must use only files that the stamp of an input covers."""
    if attempt.current:
        return attempt.current.unobserved()
    return contextlib.nullcontext()
