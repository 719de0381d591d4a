"""One station's observations, as a user's reduction gets them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from contrib import UserError
from tasks.climate import kernel_layout as m

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Station:
    id: str
    dates: np.ndarray
    """Every day from its first value to its last, with no gaps."""
    values: dict[str, np.ndarray]
    """For each element, a number for each of `dates` in NOAA's units. It is NaN where missing or flagged."""

    def __getitem__(self, element: str) -> np.ndarray:
        if element not in self.values:
            raise UserError(f"{element!r} is not among the task's `elements`, which are {', '.join(self.values)}.")
        return self.values[element]

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a row for each date, and a column for each element."""
        import pandas

        return pandas.DataFrame(self.values, pandas.DatetimeIndex(self.dates.astype("datetime64[s]"), name="date"))


@functools.cache
def _first_days() -> np.ndarray:
    """The first day of every month, as days since 1970."""
    months = np.arange(12 * 10_000 + 1) - 12 * 1970
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def station_from(records: np.ndarray, elements: Sequence[str], min_days: int) -> Station | None:
    """Build a station from its months. Return None if no element has `min_days` values."""
    first_days = _first_days()[records["month"]]
    days = first_days[:, None] + np.arange(m.DAYS)
    found = {}
    for place, element in enumerate(elements):
        readings = records["readings"][:, place]
        is_given = readings != m.MISSING
        found[element] = days[is_given], readings[is_given] >> 1
    if max(len(given) for given, _ in found.values()) < min_days:
        return None
    first = min(given.min() for given, _ in found.values() if len(given))
    last = max(given.max() for given, _ in found.values() if len(given))
    values = {}
    for element, (given, numbers) in found.items():
        values[element] = np.full(last - first + 1, np.nan)
        values[element][given - first] = numbers
    return Station(records["station"][0].decode(), np.arange(first, last + 1).view("datetime64[D]"), values)
