"""The result: a row for each station that passes the filters, with its units and those filters as metadata."""

import datetime
import fnmatch
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tasks.climate import columns
from tasks.climate.kernel_layout import DAYS
from tasks.climate.places import Places
from tasks.climate.sets import GENERATED_LABEL, StationSet

FORMAT = 1
_UNITS = {
    "t_range": "tenths of a degree Celsius",
    "valid_days": "days",
    "latitude": "degrees north",
    "longitude": "degrees east",
    "elevation": "metres",
}


def calendar_dates(numbers: np.ndarray) -> np.ndarray:
    months, days = np.divmod(numbers, DAYS)
    dates: np.ndarray = (months - 12 * 1970).astype("datetime64[M]").astype("datetime64[D]") + days
    return dates


def matching(stations: np.ndarray, patterns: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Which stations begin as one of the patterns does, in any letter case; and the patterns that found none."""
    ids = np.strings.upper(stations)
    order = np.argsort(ids)
    ordered, chosen, unmatched = ids[order], np.full(len(ids), not patterns), []
    for pattern in patterns:
        start, rest = re.split(r"(?=[*?\[])|$", pattern.upper(), maxsplit=1)
        found = order[slice(*np.searchsorted(ordered, [start.encode(), start.encode() + b"\xff"]))]
        if rest:
            fits = re.compile(fnmatch.translate(pattern.upper() + "*").encode()).match
            found = found[[bool(fits(name)) for name in ids[found].tolist()]]
        chosen[found] = True
        unmatched += [] if len(found) else [pattern]
    return chosen, unmatched


def write_table(path: str, chosen: StationSet, summaries: np.ndarray, places: Places | None) -> None:
    data = {
        "station_id": columns.texts(summaries["station"]),
        "t_range": columns.numbers(summaries["t_range"]),
        "date": columns.numbers(calendar_dates(summaries["date"]).astype(np.int32), pa.date32()),
        "valid_days": columns.numbers(summaries["valid_days"]),
    }
    for name, values in places._asdict().items() if places else ():
        is_text = values.dtype.kind == "S"
        data[name] = (
            columns.texts(values, values != b"") if is_text else columns.numbers(values, known=values == values)
        )
    fields = [
        pa.field(name, data[name].type, metadata={"units": _UNITS[name]} if name in _UNITS else None) for name in data
    ]
    metadata = {
        "format": str(FORMAT),
        "source": re.sub(r"(?<=://)[^/]*@|(?<=\w)\?\w+=.*", "", chosen.source) or GENERATED_LABEL,
        "generated": str(not chosen.source).lower(),
        "dropped": "values of -9999, values with a quality flag, and days that lack TMAX or TMIN",
        "start": "" if chosen.start == datetime.date.min else chosen.start.isoformat(),
        "end": "" if chosen.end == datetime.date.max else chosen.end.isoformat(),
        "stations": ",".join(chosen.stations),
        "min_days": str(chosen.min_days),
        **{f"units.{name}": _UNITS[name] for name in data if name in _UNITS},
    }
    with open(path, "wb") as file:  # given a name, pyarrow would take one with a colon for a URL
        pyarrow.parquet.write_table(pa.Table.from_arrays(list(data.values()), schema=pa.schema(fields, metadata)), file)
