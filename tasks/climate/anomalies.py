"""How far each year was from the usual, on average over stations."""

from typing import NamedTuple

import numpy as np

_NORMAL_PERIODS = [(1961, 1990), (1971, 2000), (1981, 2010), (1991, 2020)]
_YEARS_FOR_A_NORMAL = 24
"""The WMO asks for 80% of a period's 30 years."""


class Anomalies(NamedTuple):
    years: np.ndarray
    """Every year from the first to the last."""
    means: np.ndarray
    """NaN for a year with no station."""
    stations: np.ndarray
    """How many stations each mean is over."""
    used: np.ndarray
    """The numbers of the stations that have a normal."""


def normal_period(stations: np.ndarray, years: np.ndarray, known: np.ndarray) -> tuple[int, int] | None:
    """Return the standard period that the most stations cover, or None if no station covers any."""

    def covering(period: tuple[int, int]) -> int:
        inside = known & (years >= period[0]) & (years <= period[1])
        return int(np.count_nonzero(np.bincount(stations[inside]) >= _YEARS_FOR_A_NORMAL))

    best = max(_NORMAL_PERIODS, key=covering)
    return best if covering(best) else None


def mean_anomalies(
    stations: np.ndarray, years: np.ndarray, values: np.ndarray, period: tuple[int, int] | None
) -> Anomalies:
    """Subtract each station's own mean over `period`, or over all its years, and average over the stations."""
    known = ~np.isnan(values)
    stations, years, values = stations[known], years[known], values[known]
    inside = np.ones(len(years), bool)
    needed = 2
    if period:
        inside = (years >= period[0]) & (years <= period[1])
        needed = _YEARS_FOR_A_NORMAL
    counts = np.bincount(stations, inside)
    normals = np.bincount(stations, values * inside) / np.maximum(counts, 1)
    usable = counts[stations] >= needed
    if not usable.any():
        return Anomalies(np.zeros(0, int), np.zeros(0), np.zeros(0, int), np.zeros(0, int))
    first = years[usable].min()
    numbers = np.bincount(years[usable] - first)
    sums = np.bincount(years[usable] - first, (values - normals[stations])[usable])
    means = sums / np.where(numbers, numbers, np.nan)
    return Anomalies(first + np.arange(len(numbers)), means, numbers, np.flatnonzero(counts >= needed))
