"""Calling a function once for each whole station, and only for those whose files have changed.

A first reading finds which stations each file holds. The second gives the function all the months of a station,
whether they lie in one file or in many.
"""

import collections
import itertools
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from contrib import UserError
from tasks.climate import kernel_layout, table
from tasks.climate.places import read_places
from tasks.climate.reduction import Reduction, connected
from tasks.climate.sets import StationSet
from tasks.climate.station import Station, station_from
from tasks.climate.summaries import ByStation, pieces_in

Function = Callable[[Station], Any]
_ARROW_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError)


class _Spans(ByStation):
    """Keeps only which stations there are."""

    kernel = "all_readings"

    def __init__(self, elements: Sequence[str]) -> None:
        self.elements = elements
        readings = ("readings", "<i4", (len(elements), kernel_layout.DAYS))
        self.record = np.dtype([("station", "S12"), ("month", "<i4"), readings])

    def content(self, records: np.ndarray) -> bytes:
        return b""


class _Results(_Spans):
    """Keeps the function's rows for the wanted stations. Others may have only some of their months here."""

    def __init__(self, elements: Sequence[str], function: Function, min_days: int, wanted: Collection[bytes]) -> None:
        super().__init__(elements)
        self._function, self._min_days, self._wanted = function, min_days, frozenset(wanted)

    def content(self, records: np.ndarray) -> bytes:
        if records["station"][0] not in self._wanted:
            return b""
        station = station_from(records, self.elements, self._min_days)
        if station is None:
            return b""
        try:
            return _serialised(self._function(station))
        except UserError as error:
            raise UserError(f"station {station.id}: {error}") from None
        except Exception as error:
            error.add_note(f"This happened for station {station.id}.")
            raise


def _serialised(result: Any) -> bytes:
    if result is None:
        return b""
    try:
        rows = _as_table(result)
    except _ARROW_ERRORS as error:
        raise UserError(f"what reduce() returned is not a table: {error}") from None
    if not len(rows):
        return b""
    if "station_id" in rows.column_names:
        rows = rows.drop_columns("station_id")
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())


def _as_table(result: Any) -> pa.Table:
    if isinstance(result, Mapping):
        lengths = [len(values) for values in result.values() if np.ndim(values)]
        length = max(lengths, default=1)
        return pa.table({str(name): _as_column(values, length) for name, values in result.items()})
    if isinstance(result, list) and all(isinstance(row, Mapping) for row in result):
        return pa.concat_tables([pa.table({}), *map(_as_table, result)], promote_options="permissive")
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(result, pandas.DataFrame):
        frame = result.reset_index() if any(result.index.names) else result
        return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    raise UserError(
        f"reduce() returned a {type(result).__name__}. Return a dict, a list of dicts, a DataFrame or None."
    )


def _as_column(values: Any, length: int) -> pa.Array:
    """A single value stands in every row. NaN becomes null."""
    if isinstance(values, np.generic):
        values = np.full(length, values)
    elif not np.ndim(values):
        values = [values] * length
    return pa.array(values, from_pandas=True)


def reduce_stations(
    reduction: Reduction,
    elements: Sequence[str],
    function: Function,
    chosen: StationSet,
    announce: Callable[[str], None],
) -> dict[str, bytes]:
    """Return the serialised rows of each station that has any, in the order of the ids."""
    _, spans, files = reduction.each_file(_Spans(elements))
    wanted = table.choose(spans["station"], chosen, announce)
    files_of: dict[bytes, list[int]] = collections.defaultdict(list)
    for station, file in zip(spans["station"][wanted].tolist(), files[wanted].tolist(), strict=True):
        files_of[station].append(file)
    # One task may reduce several sets, which can have stations in common. No path holds a NUL.
    stations = {f"\0{chosen.name}\0{station.decode()}": station for station in sorted(files_of)}

    def compute(stale: list[str]) -> Iterator[tuple[str, bytes]]:
        whole = [stations[key] for key in stale if len(files_of[stations[key]]) == 1]
        spread = [stations[key] for key in stale if len(files_of[stations[key]]) > 1]
        singles = [[file] for file in sorted({files_of[station][0] for station in whole})]
        groups = connected({pair for station in spread for pair in itertools.pairwise(files_of[station])})
        results: dict[bytes, bytes] = {}
        for some, sets, alone in ((whole, singles, True), (spread, groups, False)):
            summary = _Results(elements, function, chosen.min_days, some)
            paths = [[reduction.paths[file] for file in members] for members in sets]
            for packed in reduction.read(summary, paths, alone=alone, again=True):
                results.update((piece.station, bytes(piece.content)) for piece in pieces_in(packed) if piece.content)
        yield from ((key, results.get(stations[key], b"")) for key in stale)

    stamps = {key: reduction.stamp_of(files_of[station]) for key, station in stations.items()}
    found = reduction.memoise(stamps, compute, reduction.paths)  # the function may read files of its own
    return {stations[key].decode(): rows for key, rows in found.items() if rows}


def joined(results: Mapping[str, bytes], stations_file: str) -> dict[str, pa.Array]:
    """Put all the stations' rows into one set of columns, with their ids and places."""
    ids = sorted(results)
    parts = [pa.ipc.open_stream(results[station]).read_all() for station in ids]
    try:
        rows = pa.concat_tables([pa.table({}), *parts], promote_options="permissive")
    except _ARROW_ERRORS as error:
        raise UserError(f"reduce() returned one column with different types for different stations: {error}") from None
    station_of_row = np.repeat(np.arange(len(ids)), [len(part) for part in parts])
    data = {"station_id": pa.array(ids, pa.string()).take(station_of_row)}
    data |= {name: rows[name].combine_chunks() for name in rows.column_names}
    if stations_file:
        for name, column in table.place_columns(read_places(stations_file, ids), station_of_row).items():
            data.setdefault(name, column)
    return data
