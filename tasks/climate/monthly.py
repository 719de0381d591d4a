"""Monthly and annual statistics of each station, with the periods that are incomplete left null."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tasks.climate import columns
from tasks.climate import kernel_layout as m
from tasks.climate.summaries import ByStation, Piece, run_starts

_RECORD = np.dtype(m.MONTH_FIELDS)
_TOTALS = np.dtype(m.MONTH_FIELDS[1:])
"""A record without its station."""
_BATCH_BYTES = 1 << 20
"""A batch holds about this many bytes of compressed months, so that it stays near the processor's cache."""
MONTHLY_UNITS = {
    **dict.fromkeys(["tmax", "tmin"], "degrees Celsius"),
    "prcp": "millimetres",
    **dict.fromkeys(["tmax_days", "tmin_days", "prcp_days"], "days"),
}
ANNUAL_UNITS = {
    **dict.fromkeys(["tmax", "tmin", "txx", "tnn", "dtr"], "degrees Celsius"),
    **dict.fromkeys(["prcp", "rx1day"], "millimetres"),
    **dict.fromkeys(["frost_days", "summer_days"], "days"),
}
DROPPED = "values of -9999, values with a quality flag, and values that are physically impossible"


class MonthTotals(ByStation):
    """Sums, extremes and counts for each month of a station."""

    elements = ("TMAX", "TMIN", "PRCP")
    kernel = "month_totals"
    record = _RECORD

    def content(self, records: np.ndarray) -> bytes:
        # With the same byte of every month side by side, they compress to a third.
        by_byte = records.view(np.uint8).reshape(len(records), -1)[:, -_TOTALS.itemsize :].T.tobytes()
        return len(records).to_bytes(4, "little") + bytes(pa.compress(by_byte, "zstd"))


def _unpacked(piece: Piece) -> np.ndarray:
    """Return the piece's bytes, with a column for each month."""
    months = int.from_bytes(piece.content[:4], "little")
    by_byte = pa.decompress(piece.content[4:], months * _TOTALS.itemsize, "zstd")
    return np.frombuffer(by_byte, np.uint8).reshape(_TOTALS.itemsize, months)


def batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Cut pieces, which are in the order of their stations, into batches of whole stations. There is at least one."""
    batch: list[Piece] = []
    size = 0
    for piece in pieces:
        if size > _BATCH_BYTES and piece.station != batch[-1].station:
            yield batch
            batch, size = [], 0
        batch.append(piece)
        size += len(piece.content)
    yield batch


class Tables(NamedTuple):
    stations: int
    monthly: dict[str, pa.Array]
    annual: dict[str, pa.Array]
    annual_ids: np.ndarray
    """The station of each annual row."""
    impossible_days: int


def tables_of(pieces: Sequence[Piece], min_days: int) -> Tables:
    ids, months = _months_of(pieces)
    starts = run_starts(months["station"])
    days = [np.add.reduceat(months[f"{name}_days"], starts, dtype=np.int64) for name in ("tmax", "tmin", "prcp")]
    is_long = np.maximum.reduce(days) >= min_days
    kept = is_long[months["station"]]
    impossible = int(months["impossible"][kept].sum())
    kept &= (months["tmax_days"] | months["tmin_days"] | months["prcp_days"]) > 0
    months = {name: values[kept] for name, values in months.items()}
    months["station"] = (np.cumsum(is_long, dtype=np.int32) - 1)[months["station"]]
    months["year"] = months["month"] // 12
    years = run_starts(months["station"].astype(np.int64) << 16 | months["year"])
    ids = ids[is_long]
    return Tables(
        len(ids), _monthly(ids, months), _annual(ids, months, years), ids[months["station"][years]], impossible
    )


def _months_of(pieces: Sequence[Piece]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the stations' ids, and an array for each field of their months, in order."""
    parts = [_unpacked(piece) for piece in pieces]
    by_byte = np.concatenate([np.empty((_TOTALS.itemsize, 0), np.uint8), *parts], axis=1)
    ids, numbers = np.unique(np.array([piece.station for piece in pieces], "S11"), return_inverse=True)
    months = {"station": np.repeat(numbers.astype(np.int32), [part.shape[1] for part in parts])}
    offsets = itertools.accumulate((np.dtype(kind).itemsize for _, kind in m.MONTH_FIELDS[1:]), initial=0)
    for (name, kind), (start, stop) in zip(m.MONTH_FIELDS[1:], itertools.pairwise(offsets), strict=True):
        months[name] = np.stack(list(by_byte[start:stop]), axis=1).view(kind).ravel()
    keys = months["station"].astype(np.int64) << 20 | months["month"]
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys)
        months = {name: values[order] for name, values in months.items()}
    return ids, months


def _tenths(total: np.ndarray, known: np.ndarray, days: np.ndarray | None = None) -> pa.Array:
    """Return a column in whole units. With `days`, it is the mean over them."""
    divisor = 10.0 if days is None else 10.0 * np.maximum(days, 1)
    return columns.numbers(total / divisor, known=known)


def _monthly(ids: np.ndarray, months: dict[str, np.ndarray]) -> dict[str, pa.Array]:
    def is_complete(bit: int) -> np.ndarray:
        return np.asarray(months["complete"] & bit, bool)

    return {
        "station_id": columns.ids(ids[months["station"]]),
        "year": columns.numbers(months["year"]),
        "month": columns.numbers(months["month"] % 12 + 1),
        "tmax": _tenths(months["tmax_sum"], is_complete(m.TMAX_COMPLETE), months["tmax_days"]),
        "tmin": _tenths(months["tmin_sum"], is_complete(m.TMIN_COMPLETE), months["tmin_days"]),
        "prcp": _tenths(months["prcp_sum"], is_complete(m.EVERY_PRCP)),
        **{name: columns.numbers(months[name].astype(np.int32)) for name in ("tmax_days", "tmin_days", "prcp_days")},
    }


def _annual(ids: np.ndarray, months: dict[str, np.ndarray], years: np.ndarray) -> dict[str, pa.Array]:
    """`years` has the place of each year's first month. A year is complete if all its 12 months are."""

    def total(name: str) -> np.ndarray:
        return np.add.reduceat(months[name], years, dtype=np.int32)

    has_twelve = np.diff(years, append=len(months["month"])) == 12
    complete = np.bitwise_and.reduceat(months["complete"], years) * has_twelve
    bits = m.TMAX_COMPLETE, m.TMIN_COMPLETE, m.PRCP_COMPLETE, m.DTR_COMPLETE, m.EVERY_PRCP
    has_tmax, has_tmin, has_prcp, has_dtr, has_every_prcp = (complete & bit != 0 for bit in bits)
    return {
        "station_id": columns.ids(ids[months["station"][years]]),
        "year": columns.numbers(months["year"][years]),
        "tmax": _tenths(total("tmax_sum"), has_tmax, total("tmax_days")),
        "tmin": _tenths(total("tmin_sum"), has_tmin, total("tmin_days")),
        "prcp": _tenths(total("prcp_sum"), has_every_prcp),
        "frost_days": columns.numbers(total("frost_days"), known=has_tmin),
        "summer_days": columns.numbers(total("summer_days"), known=has_tmax),
        "txx": _tenths(np.maximum.reduceat(months["txx"], years), has_tmax),
        "tnn": _tenths(np.minimum.reduceat(months["tnn"], years), has_tmin),
        "dtr": _tenths(total("dtr_sum"), has_dtr, total("dtr_days")),
        "rx1day": _tenths(np.maximum.reduceat(months["rx1day"], years), has_prcp),
    }
