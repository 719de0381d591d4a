"""What the result tables share: choosing stations, adding their places, and Parquet with units and filters."""

import contextlib
import datetime
import fnmatch
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from contrib import UserError
from contrib.repos import commit_of
from tasks.climate import columns
from tasks.climate.kernel_layout import DAYS
from tasks.climate.places import Places
from tasks.climate.sets import GENERATED_LABEL, StationSet

FORMAT = 1
_PLACE_UNITS = {"latitude": "degrees north", "longitude": "degrees east", "elevation": "metres"}
_LOGIN_OR_SIGNATURE = re.compile(r"(?<=://)[^/]*@|(?<=\w)\?\w+=.*")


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
        if not len(found):
            unmatched.append(pattern)
    return chosen, unmatched


def choose(ids: np.ndarray, chosen: StationSet, announce: Callable[[str], None]) -> np.ndarray:
    """Return which of the ids are in the set. A pattern that finds nothing may be a typing error."""
    wanted, unmatched = matching(ids, chosen.stations)
    if unmatched:
        complaint = f"{chosen.name}: no station with such observations matches {', '.join(unmatched[:20])}."
        if not wanted.any():
            raise UserError(complaint)
        announce(complaint)
    return wanted


def place_columns(places: Places | None, rows: np.ndarray | slice = slice(None)) -> dict[str, pa.Array]:
    """Return the columns from a list of stations. `rows` has the place in `places` of each row's station."""
    if places is None:
        return {}
    found = {}
    for name, values in places._asdict().items():
        chosen = values[rows]
        if chosen.dtype.kind == "S":
            found[name] = columns.texts(chosen, chosen != b"")
        else:
            found[name] = columns.numbers(chosen, known=~np.isnan(chosen))
    return found


def _origin(source: str) -> dict[str, str]:
    if source.startswith("repo://"):
        return {"source": source, "commit": commit_of(source)}
    if "://" in source:
        return {"source": _LOGIN_OR_SIGNATURE.sub("", source)}
    return {"source": source or GENERATED_LABEL}


def schema_of(data: Mapping[str, pa.Array], chosen: StationSet, units: Mapping[str, str], **notes: str) -> pa.Schema:
    """Describe a result's columns. The metadata says where the data came from, and how it was filtered."""
    units = {name: unit for name, unit in {**units, **_PLACE_UNITS}.items() if name in data}
    fields = [pa.field(name, column.type) for name, column in data.items()]
    fields = [field.with_metadata({"units": units[field.name]}) if field.name in units else field for field in fields]
    metadata = {
        "format": str(FORMAT),
        **_origin(chosen.source),
        "generated": str(not chosen.source).lower(),
        "start": "" if chosen.start == datetime.date.min else chosen.start.isoformat(),
        "end": "" if chosen.end == datetime.date.max else chosen.end.isoformat(),
        "stations": ",".join(chosen.stations),
        "min_days": str(chosen.min_days),
        **notes,
        **{f"units.{name}": unit for name, unit in units.items()},
    }
    return pa.schema(fields, metadata)


@contextlib.contextmanager
def parquet_writer(path: str, schema: pa.Schema) -> Iterator[Any]:
    # Given a name, pyarrow would take one with a colon for a URL.
    with open(path, "wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        yield writer


def write_table(
    path: str, data: Mapping[str, pa.Array], chosen: StationSet, units: Mapping[str, str], **notes: str
) -> None:
    schema = schema_of(data, chosen, units, **notes)
    with parquet_writer(path, schema) as writer:
        writer.write_table(pa.Table.from_arrays(list(data.values()), schema=schema))


def read_columns(path: str, names: Sequence[str]) -> dict[str, pa.Array]:
    """Read those of the columns that the file has."""
    with open(path, "rb") as file:
        rows = pyarrow.parquet.ParquetFile(file, read_dictionary=["station_id"]).read(list(names))
    return {name: rows[name].combine_chunks() for name in rows.column_names}
