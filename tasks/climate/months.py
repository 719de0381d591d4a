"""Reducing files together: a table pairs TMAX with TMIN for each station and month, and spills to disk when full."""

import collections
import contextlib
import ctypes
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from contrib import UserError
from tasks.climate import kernel_layout as m
from tasks.climate import native
from tasks.climate.rows import Rows, address
from tasks.climate.streams import Opener

File = tuple[str, int]
"""A path and its size."""
SUMMARY = np.dtype(m.SUMMARY_FIELDS)
CAPACITY = 1 << 15
"""Slots in a table, of 256 bytes each. A power of two."""
SORTED_AT_ONCE = 200_000
"""Summaries. NOAA's by-year files have a million and more, and sorting takes several times their room."""
_SIZE = SUMMARY.itemsize
_BUCKET_BITS = 6
_LARGE = 32 << 20
"""A file this large is read with its progress shown."""


class _Conflict(Exception):
    """Its arguments are the station, key and element of the row that disagreed with an earlier one."""


def combine(summaries: np.ndarray) -> np.ndarray:
    """One summary for each station, in order, from summaries that have no day in common."""
    if len(summaries) < 2:
        return summaries
    if len(summaries) > SORTED_AT_ONCE:
        pieces = range(0, len(summaries), SORTED_AT_ONCE)
        summaries = np.concatenate([combine(summaries[first : first + SORTED_AT_ONCE]) for first in pieces])
    ordered = summaries[np.lexsort((summaries["date"], ~summaries["t_range"], summaries["station"]))]
    starts = np.flatnonzero(np.r_[True, ordered["station"][1:] != ordered["station"][:-1]])
    best: np.ndarray = ordered[starts]
    for name, operation in (("first", np.minimum), ("last", np.maximum), ("valid_days", np.add)):
        best[name] = operation.reduceat(ordered[name], starts)
    return best


class _Spill:
    """Slots on disk, in buckets such that all that belongs to one station and month is in the same bucket."""

    def __init__(self, file: IO[bytes], depth: int) -> None:
        self._file, self._depth = file, depth
        self._pieces: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)

    def add(self, keys: np.ndarray, months: np.ndarray) -> None:
        # 64 months of a station stay together, so that it needs few summaries.
        mixed = keys[:, m.STATION] + self._depth
        for part in (keys[:, m.KEY] & 0xFFFFFF, keys[:, m.KEY] >> 30, 0):
            mixed = (mixed ^ mixed >> 31 ^ part) * 0x2545F4914F6CDD1D
        buckets = mixed >> (64 - _BUCKET_BITS)
        for bucket in np.unique(buckets).tolist():
            chosen = np.flatnonzero(buckets == bucket)
            self._pieces[bucket].append((self._file.tell(), len(chosen)))
            self._file.write(keys[chosen, :2].tobytes())
            self._file.write(months[chosen].data)

    def buckets(self) -> Iterator[Iterator[tuple[np.ndarray, np.ndarray]]]:
        return (map(self._rows, pieces) for pieces in self._pieces.values())

    def _rows(self, piece: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        offset, slots = piece
        self._file.seek(offset)
        heads = np.zeros((slots, 2, m.HEAD), np.int64)
        heads[:, :, :2] = np.frombuffer(self._file.read(16 * slots), np.int64).reshape(slots, 1, 2)
        heads[:, :, m.ELEMENT] = m.TMAX, m.TMIN
        return heads.reshape(-1, m.HEAD), np.frombuffer(self._file.read(8 * m.DAYS * slots), np.int32)


class Reducer:
    """One thread's table. It is of no more use after an error."""

    def __init__(self, dates: tuple[int, int], cache: str | None) -> None:
        self.rows, self._dates, self._capacity, self._cache = Rows(cache), dates, CAPACITY, cache
        self._pair, self._summarise = native.function("pair", cache), native.function("summarise", cache)
        self._keys = np.empty((CAPACITY, 3), np.int64)
        self._months = np.empty((CAPACITY, 2 * m.DAYS), np.int32)
        self._index = np.zeros(2 * CAPACITY, np.int32)
        self._summaries, self._state = np.empty(CAPACITY * _SIZE, np.uint8), np.zeros(m.STATE, np.int64)
        self._numbers, self._summary_bytes = self._state.data, self._summaries.data
        self._slots_at = address(self._keys), address(self._months)
        self._table = *self._slots_at, address(self._index), CAPACITY, address(self._state)
        self._rows_at, self._summaries_at = (
            (address(self.rows.heads), address(self.rows.readings)),
            address(self._summaries),
        )
        self._spill: _Spill | None = None
        self._spill_files = contextlib.ExitStack()
        self._depth = 0

    def each_alone(self, files: Sequence[File]) -> list[bytes]:
        """The summaries of each file by itself; for an archive, those of each member by itself."""
        # An empty path cannot be opened, which hands that file to Python.
        names = [
            os.fsencode(path) * (size < _LARGE and path.endswith(".dly") and "://" not in path) for path, size in files
        ]
        paths = (ctypes.c_char_p * len(names))(*names)
        summaries, results = np.empty(len(names) + self._capacity, SUMMARY), list[bytes]()
        buffers = self.rows.text_at, *self._rows_at, *self._table, *self._dates, address(summaries)
        while (first := len(results)) < len(names):
            stop = first
            if names[first]:
                stop = native.function("sweep", self._cache)(ctypes.addressof(paths), first, len(names), *buffers)
            swept = summaries[first:stop].tobytes()
            results += [swept[at : at + _SIZE] if swept[at] else b"" for at in range(0, len(swept), _SIZE)]
            if stop < len(names):
                results.append(self.together([files[stop]], by_member=True))
        return results

    def together(self, files: Sequence[File], *, by_member: bool = False) -> bytes:
        summaries = bytearray()
        try:
            for path, size in files:
                for count in self.rows.read(path, size):
                    if count:
                        self._enter(self.rows.heads, self._rows_at, count, self.rows.width)
                    elif count is None and by_member:
                        summaries += self._empty()
            return bytes(summaries + self._empty())
        except _Conflict as conflict:
            raise UserError(_locate(self.rows, files, *conflict.args)) from None
        except OSError as error:
            raise UserError(f"{tempfile.gettempdir()}: {error.strerror}. Point TMPDIR at a roomier disk.") from None

    def _enter(self, heads: np.ndarray, arrays: tuple[int, int], count: int, width: int) -> None:
        row = 0
        while code := self._pair(*arrays, row, count, width, *self._table):
            row = self._numbers[m.ROWS]
            if code == m.CONFLICT:
                raise _Conflict(*heads[row, : m.DAY].tolist())
            self._spill_slots()

    def _spill_slots(self) -> _Spill:
        if self._spill is None:
            self._spill = _Spill(self._spill_files.enter_context(tempfile.TemporaryFile()), self._depth)  # noqa: SIM115
        slots, self._numbers[m.SLOTS] = self._numbers[m.SLOTS], 0
        self._spill.add(self._keys[:slots], self._months[:slots])
        return self._spill

    def _empty(self) -> bytes:
        """Summarise all that has been entered, and forget it."""
        if self._spill is not None:
            return self._empty_spill()
        slots, self._numbers[m.SLOTS] = self._numbers[m.SLOTS], 0
        count = self._summarise(*self._slots_at, slots, *self._dates, self._summaries_at) if slots else 0
        found = bytes(self._summary_bytes[: count * _SIZE])
        return combine(np.frombuffer(found, SUMMARY)).tobytes() if count > 1 else found

    def _empty_spill(self) -> bytes:
        spill, self._spill, found = self._spill_slots(), None, bytearray()
        self._depth += 1  # a bucket that fills the table spills again, into other buckets
        with self._spill_files.pop_all():
            for bucket in spill.buckets():
                for heads, readings in bucket:
                    self._enter(heads, (address(heads), address(readings)), len(heads), m.DAYS)
                found += self._empty()
        self._depth -= 1
        return combine(np.frombuffer(found, SUMMARY)).tobytes()


def _locate(rows: Rows, files: Sequence[File], station: int, key: int, element: int) -> str:
    """Read the files again for the two rows that disagree: the table does not remember where a reading came from."""
    name = (station.to_bytes(8, "little") + (key & 0xFFFFFF).to_bytes(3, "little")).decode()
    (year, month), seen = divmod(key >> 24, 12), dict[int, tuple[int, str]]()

    def shown(reading: int) -> str:
        return f"{reading >> 1}{' with a quality flag' * (reading & 1)}"

    rows.open = Opener(files)
    for path, size in files:
        for count in filter(None, rows.read(path, size)):
            heads, readings = rows.heads[:count], rows.readings[: count * rows.width].reshape(count, -1)
            for row in np.flatnonzero((heads[:, : m.DAY] == (station, key, element)).all(axis=1)):
                place = f"{rows.place}, line {heads[row, m.LINE]}"
                for day, reading in enumerate(readings[row].tolist(), int(heads[row, m.DAY]) + 1):
                    old, there = seen.setdefault(day, (reading, place)) if reading != m.MISSING else (reading, "")
                    if old != reading and not old & reading & 1:
                        what = (
                            f"{element.to_bytes(4, 'little').decode()} of {name} on {year:04}-{month + 1:02}-{day:02}"
                        )
                        return (
                            f"{place}: conflicting duplicate. {what} is {shown(reading)}, but {shown(old)} in {there}."
                        )
    return f"{files[0][0]}, or a file that overlaps it, changed while it was read. Run again."
