"""What a reduction keeps of the rows that it reads.

The kernel writes records, and a summary packs them into bytes. Packed bytes can be joined, stored and sent.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tasks.climate import kernel_layout as m

SPAN = np.dtype(m.SPAN_FIELDS)
RANGE = np.dtype(m.RANGE_FIELDS)
SORTED_AT_ONCE = 200_000
"""Sort this many records at a time. By-year files give over a million, and sorting takes several times their size."""
_PIECE_HEADER = struct.Struct("<12siiI")


class Summary:
    elements: Sequence[str]
    kernel: str
    """The function in `kernel/summaries.py` that writes its records."""
    record: np.dtype

    def pack(self, records: np.ndarray) -> bytes:
        """Pack all the records that some stations have in one text, or in one group of files."""
        raise NotImplementedError

    def spans(self, packed: Sequence[bytes]) -> tuple[np.ndarray, list[int]]:
        """Return the stations in packed bytes with their first and last months, and how many each item holds."""
        raise NotImplementedError


def run_starts(values: np.ndarray) -> np.ndarray:
    """Return the places at which a run of equal values starts."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return np.flatnonzero(is_start)


class WidestDays(Summary):
    """Each station's largest TMAX - TMIN, as an array of RANGE."""

    elements = ("TMAX", "TMIN")
    kernel = "widest_days"
    record = RANGE

    def pack(self, records: np.ndarray) -> bytes:
        return combine(records).tobytes()

    def spans(self, packed: Sequence[bytes]) -> tuple[np.ndarray, list[int]]:
        return np.frombuffer(b"".join(packed), RANGE), [len(item) // RANGE.itemsize for item in packed]


def widest_days(each_month_once: Callable[[Summary], list[bytes]]) -> np.ndarray:
    """Return a record for each station that has a row of temperatures, in the order of the ids."""
    return combine(np.frombuffer(b"".join(each_month_once(WidestDays())), RANGE))


def combine(ranges: np.ndarray) -> np.ndarray:
    """Return one record for each station, in order, from records that have no day in common."""
    if len(ranges) < 2:
        return ranges
    if len(ranges) > SORTED_AT_ONCE:
        starts = range(0, len(ranges), SORTED_AT_ONCE)
        ranges = np.concatenate([combine(ranges[first : first + SORTED_AT_ONCE]) for first in starts])
    ordered = ranges[np.lexsort((ranges["date"], ~ranges["t_range"], ranges["station"]))]
    firsts = run_starts(ordered["station"])
    best: np.ndarray = ordered[firsts]
    best["first"] = np.minimum.reduceat(ordered["first"], firsts)
    best["last"] = np.maximum.reduceat(ordered["last"], firsts)
    for name in ("valid_days", "impossible"):
        best[name] = np.add.reduceat(ordered[name], firsts)
    return best


class Piece(NamedTuple):
    """What a summary keeps of one station, from one text or one group of files."""

    station: bytes
    first: int
    last: int
    content: bytes | memoryview

    def packed(self) -> bytes:
        return _PIECE_HEADER.pack(self.station, self.first, self.last, len(self.content)) + self.content


def pieces_in(packed: bytes) -> Iterator[Piece]:
    at = 0
    while at < len(packed):
        station, first, last, size = _PIECE_HEADER.unpack_from(packed, at)
        at += _PIECE_HEADER.size + size
        yield Piece(station.rstrip(b"\0"), first, last, memoryview(packed)[at - size : at])


class ByStation(Summary):
    """A summary that packs a piece for each station. Its records have the fields `station` and `month`."""

    def content(self, records: np.ndarray) -> bytes:
        """Return what is kept of one station's records. Their months may be in any order."""
        raise NotImplementedError

    def pack(self, records: np.ndarray) -> bytes:
        if not len(records):
            return b""
        ids = records["station"]
        if ids.tobytes() == ids[:1].tobytes() * len(ids):  # nearly every file holds one station
            return self._piece(records)
        order = np.argsort(ids, kind="stable")
        return b"".join(self._piece(records[rows]) for rows in np.split(order, run_starts(ids[order])[1:]))

    def _piece(self, records: np.ndarray) -> bytes:
        months = records["month"]
        return Piece(records["station"][0], months.min(), months.max(), self.content(records)).packed()

    def spans(self, packed: Sequence[bytes]) -> tuple[np.ndarray, list[int]]:
        found = [np.array([piece[:3] for piece in pieces_in(item)], SPAN).tobytes() for item in packed]
        return np.frombuffer(b"".join(found), SPAN), [len(item) // SPAN.itemsize for item in found]
