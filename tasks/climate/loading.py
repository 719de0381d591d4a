"""Looking at the observations themselves, from a notebook or a script."""

import datetime
import os
from collections.abc import Iterable
from typing import Any

from contrib import UserError
from tasks.climate.listing import required_listing
from tasks.climate.sets import checked_date, checked_elements, checked_patterns

When = str | int | datetime.date | None


def load_daily(
    path: str | os.PathLike[str],
    *,
    elements: str | Iterable[str] | None = None,
    stations: str | Iterable[str] | None = None,
    start: When = None,
    end: When = None,
    good: bool = False,
    compact: bool = False,
    lazy: bool = False,
) -> Any:
    """Return the observations in a file, archive, folder, glob or URL as an Arrow table, in the order of the files.

    The columns are station_id, year, month, element, day, value, and the flags measurement, quality and source, each
    a blank where unset. Values keep NOAA's units. Days marked -9999 are left out.

    `stations`, `start` and `end` mean what TemperatureRange's flags do. `good` leaves out values with a quality flag.
    `compact` gives one column `date`, and the text columns as categories. `lazy` gives a Dask DataFrame instead.
    """
    from tasks.climate.daily import Selection, read_observations

    selection = Selection(
        elements=() if elements is None else checked_elements(elements, "elements"),
        stations=() if stations is None else checked_patterns("stations", _listed(stations)),
        start=datetime.date.min if start is None else checked_date("start", start, last=False),
        end=datetime.date.max if end is None else checked_date("end", end, last=True),
        good=good,
        compact=compact,
    )
    if selection.start > selection.end:
        raise UserError(f"end: {selection.end} is before the start, {selection.start}.")
    listing = required_listing(os.path.expanduser(path))
    if lazy:
        from tasks.climate.daily_frame import lazy_frame

        return lazy_frame(listing, selection)
    return read_observations(sorted(listing.sizes.items()), selection)


def _listed(value: str | Iterable[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)
