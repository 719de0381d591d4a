"""The GHCN-Daily reduction: `TemperatureRange`, and `load_daily` for looking at the observations themselves."""

import os
from typing import TYPE_CHECKING

from tasks.climate.stages import TemperatureRange

if TYPE_CHECKING:
    import pyarrow

__all__ = ["TemperatureRange", "load_daily"]


def load_daily(path: str | os.PathLike[str]) -> "pyarrow.Table":
    """Every observation of every element in a file, archive, folder, glob or URL, in the order of the files.

    The columns are station_id, year, month, element, day, value, and the flags measurement, quality and source, each
    a blank where unset. Values keep NOAA's units. Days marked -9999 are left out, and flagged values are kept.
    """
    from tasks.climate.daily import read_observations

    return read_observations(os.path.expanduser(path))
