"""Writing the monthly and annual tables, a batch of stations at a time."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from tasks.climate import monthly, table
from tasks.climate.places import read_places
from tasks.climate.sets import StationSet
from tasks.climate.summaries import Piece, pieces_in

_UNITS = {"monthly": monthly.MONTHLY_UNITS, "annual": monthly.ANNUAL_UNITS}


def write_summaries(
    scan: str,
    chosen: StationSet,
    stations_file: str,
    paths: Mapping[str, str],
    threads: int,
    announce: Callable[[str], None],
) -> collections.Counter[str]:
    """Write a table to each of `paths`. Return the number of rows in each, of stations, and of impossible days."""
    pieces = sorted(pieces_in(Path(scan).read_bytes()), key=lambda piece: (piece.station, piece.first))
    ids = np.array([piece.station for piece in pieces], "S11")
    wanted = table.choose(ids, chosen, announce)
    pieces, ids = list(itertools.compress(pieces, wanted)), np.unique(ids[wanted])
    places = read_places(stations_file, ids.astype(str).tolist()) if stations_file else None
    written: collections.Counter[str] = collections.Counter()
    with contextlib.ExitStack() as stack:
        writers = {}
        for tables in _computed_ahead(pieces, chosen.min_days, threads):
            annual = tables.annual | table.place_columns(places, np.searchsorted(ids, tables.annual_ids))
            for period, data in (("monthly", tables.monthly), ("annual", annual)):
                schema = table.schema_of(data, chosen, _UNITS[period], dropped=monthly.DROPPED)
                if period not in writers:
                    writers[period] = stack.enter_context(table.parquet_writer(paths[period], schema))
                writers[period].write_table(pa.Table.from_arrays(list(data.values()), schema=schema))
                written[period] += len(data["year"])
            written.update(stations=tables.stations, impossible=tables.impossible_days)
    return written


def _computed_ahead(pieces: Sequence[Piece], min_days: int, threads: int) -> Iterator[monthly.Tables]:
    """Other threads work out the next few batches while this one writes."""
    ahead: collections.deque[Future[monthly.Tables]] = collections.deque()
    others = min(3, max(1, threads - 1))
    with ThreadPoolExecutor(others) as pool:
        for batch in monthly.batches(pieces):
            ahead.append(pool.submit(monthly.tables_of, batch, min_days))
            if len(ahead) > others:
                yield ahead.popleft().result()
        for future in ahead:
            yield future.result()
