"""One thread's reduction: a table gathers the rows of each station and month, and spills to disk when it is full."""

import collections
import contextlib
import ctypes
import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np

from contrib import UserError
from tasks.climate import kernel_layout as m
from tasks.climate import native
from tasks.climate.rows import Rows, address
from tasks.climate.streams import Opener
from tasks.climate.summaries import Summary

File = tuple[str, int]
"""A path and its size."""
CAPACITY = 1 << 15
"""Slots in a table. It is a power of two."""
_SWEPT_BYTES = 1 << 20
"""The kernel sweeps files until their records take this much."""
_BUCKET_BITS = 6
_LARGE = 32 << 20
"""A file this large is read with its progress shown."""


class _Conflict(Exception):
    """Its arguments are the station, key and element of the row that disagreed with an earlier one."""


class _Spill:
    """Slots on disk, in buckets. All the slots of a station are in the same bucket."""

    def __init__(self, elements: np.ndarray, depth: int) -> None:
        self._elements, self._depth = elements, depth
        self._pieces: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
        with _needing_disk():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, keys: np.ndarray, months: np.ndarray) -> None:
        mixed = keys[:, m.STATION] + self._depth
        for part in (keys[:, m.KEY] & 0xFFFFFF, 0, 0):
            mixed = (mixed ^ mixed >> 31 ^ part) * 0x2545F4914F6CDD1D
        buckets = mixed >> (64 - _BUCKET_BITS)
        with _needing_disk():
            for bucket in np.unique(buckets).tolist():
                chosen = np.flatnonzero(buckets == bucket)
                self._pieces[bucket].append((self._file.tell(), len(chosen)))
                self._file.write(keys[chosen, :2].tobytes())
                self._file.write(months[chosen].data)
            self._file.flush()

    def buckets(self) -> Iterator[Iterator[tuple[np.ndarray, np.ndarray]]]:
        """Yield each bucket as blocks of heads and readings, and then remove the file."""
        with self._file:
            for pieces in self._pieces.values():
                yield map(self._rows, pieces)

    def _rows(self, piece: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        offset, slots = piece
        self._file.seek(offset)
        heads = np.zeros((slots, len(self._elements), m.HEAD), np.int64)
        heads[:, :, :2] = np.frombuffer(self._file.read(16 * slots), np.int64).reshape(slots, 1, 2)
        heads[:, :, m.ELEMENT] = self._elements
        readings = self._file.read(4 * m.DAYS * slots * len(self._elements))
        return heads.reshape(-1, m.HEAD), np.frombuffer(readings, np.int32)


@contextlib.contextmanager
def _needing_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{tempfile.gettempdir()}: {error.strerror}. Point TMPDIR at a roomier disk.") from None


def _path_to_sweep(path: str, size: int) -> bytes:
    """An empty path cannot be opened, so the kernel hands that file to Python."""
    if size < _LARGE and path.endswith(".dly") and "://" not in path:
        return os.fsencode(path)
    return b""


class Reducer:
    """One thread's table. It cannot be used again after an error."""

    def __init__(self, summary: Summary, dates: tuple[int, int], cache: str | None) -> None:
        self.rows = Rows(cache, summary.elements)
        self._summary, self._dates, self._cache = summary, dates, cache
        self._gather = native.function("gather", cache)
        self._summarise = native.function(summary.kernel, cache)
        self._keys = np.empty((CAPACITY, 3), np.int64)
        self._months = np.empty((CAPACITY, len(summary.elements) * m.DAYS), np.int32)
        self._index = np.zeros(2 * CAPACITY, np.int32)
        self._state = np.zeros(m.STATE, np.int64)
        self._room = _SWEPT_BYTES // summary.record.itemsize
        self._records = np.empty(self._room + CAPACITY, summary.record)
        self._spill: _Spill | None = None
        self._depth = 0
        # Asking an array for its address, or indexing it, is slow beside the work on a small file.
        self._numbers = self._state.data
        self._slots_at = address(self._keys), address(self._months)
        self._table = address(self.rows.wanted), *self._slots_at, address(self._index), CAPACITY, address(self._state)
        self._rows_at = address(self.rows.heads), address(self.rows.readings)
        self._records_at = address(self._records)

    def each_alone(self, files: Sequence[File]) -> list[bytes]:
        """Summarise each file by itself, and each member of an archive by itself."""
        names = [_path_to_sweep(path, size) for path, size in files]
        paths = (ctypes.c_char_p * len(names))(*names)
        ends = np.zeros(len(names), np.int64)
        results: list[bytes] = []
        while (first := len(results)) < len(names):
            stop = self._sweep(ctypes.addressof(paths), first, len(names), ends) if names[first] else first
            for start, end in itertools.pairwise([0, *ends[first:stop].tolist()]):
                results.append(self._summary.pack(self._records[start:end]))
            if stop == first:
                results.append(self.together([files[first]], by_member=True))
        return results

    def _sweep(self, paths: int, first: int, files: int, ends: np.ndarray) -> int:
        summary = ctypes.cast(self._summarise, ctypes.c_void_p).value  # type: ignore[arg-type]
        buffers = self.rows.text_at, *self._rows_at, *self._table
        records = self._records_at, self._records.itemsize, self._room, address(ends)
        return native.function("sweep", self._cache)(paths, first, files, *buffers, summary, *self._dates, *records)

    def together(self, files: Sequence[File], *, by_member: bool = False) -> bytes:
        packed = []
        try:
            for path, size in files:
                for count in self.rows.read(path, size):
                    if count:
                        self._enter(self.rows.heads, self._rows_at, count, self.rows.width)
                    elif count is None and by_member:
                        packed.append(self._empty())
            packed.append(self._empty())
        except _Conflict as conflict:
            raise UserError(_locate(self.rows, files, *conflict.args)) from None
        return b"".join(packed)

    def _enter(self, heads: np.ndarray, arrays: tuple[int, int], count: int, width: int) -> None:
        row = 0
        while code := self._gather(*arrays, row, count, width, *self._table):
            row = self._numbers[m.ROWS]
            if code == m.CONFLICT:
                raise _Conflict(*heads[row, : m.DAY].tolist())
            self._refuse_endless_station(heads[row])
            self._spill_slots()

    def _refuse_endless_station(self, head: np.ndarray) -> None:
        """Spilling cannot make room if the full table and the next row are all of one station."""
        same_start = self._keys[:, m.STATION] == head[m.STATION]
        if same_start.all() and not ((self._keys[:, m.KEY] ^ head[m.KEY]) & 0xFFFFFF).any():
            name = _station_id(int(head[m.STATION]), int(head[m.KEY]))
            raise UserError(f"{self.rows.place}: {name} has more than {len(self._keys):,} months. Check its years.")

    def _spill_slots(self) -> _Spill:
        if self._spill is None:
            self._spill = _Spill(self.rows.wanted[1:], self._depth)
        slots, self._numbers[m.SLOTS] = self._numbers[m.SLOTS], 0
        self._spill.add(self._keys[:slots], self._months[:slots])
        return self._spill

    def _empty(self) -> bytes:
        """Summarise all that has been entered, and forget it."""
        if self._spill is not None:
            return self._empty_spill()
        slots, self._numbers[m.SLOTS] = self._numbers[m.SLOTS], 0
        if not slots:
            return b""
        count = self._summarise(*self._slots_at, slots, len(self._summary.elements), *self._dates, self._records_at)
        return self._summary.pack(self._records[:count])

    def _empty_spill(self) -> bytes:
        spill, self._spill = self._spill_slots(), None
        packed = []
        self._depth += 1  # a bucket that fills the table spills again, into other buckets
        for bucket in spill.buckets():
            for heads, readings in bucket:
                self._enter(heads, (address(heads), address(readings)), len(heads), m.DAYS)
            packed.append(self._empty())
        self._depth -= 1
        return b"".join(packed)


def _station_id(station: int, key: int) -> str:
    return (station.to_bytes(8, "little") + (key & 0xFFFFFF).to_bytes(3, "little")).decode()


def _locate(rows: Rows, files: Sequence[File], station: int, key: int, element: int) -> str:
    """Read the files again for the two rows that disagree: the table does not remember where a reading came from."""
    seen: dict[int, tuple[int, str]] = {}
    for day, reading, place in _readings_of(rows, files, (station, key, element)):
        old, there = seen.setdefault(day, (reading, place))
        both_flagged = old & reading & 1
        if old != reading and not both_flagged:
            year, month = divmod(key >> 24, 12)
            what = f"{element.to_bytes(4, 'little').decode()} of {_station_id(station, key)}"
            return (
                f"{place}: conflicting duplicate. {what} on {year:04}-{month + 1:02}-{day:02} "
                f"is {_shown(reading)}, but {_shown(old)} in {there}."
            )
    return f"{files[0][0]}, or a file that overlaps it, changed while it was read. Run again."


def _readings_of(rows: Rows, files: Sequence[File], head: tuple[int, int, int]) -> Iterator[tuple[int, int, str]]:
    """Yield the day, the reading and the place of each value for one station, month and element."""
    rows.open = Opener(files)
    for path, size in files:
        for count in filter(None, rows.read(path, size)):
            heads, readings = rows.heads[:count], rows.readings[: count * rows.width].reshape(count, -1)
            for row in np.flatnonzero((heads[:, : m.DAY] == head).all(axis=1)):
                for day, reading in enumerate(readings[row].tolist(), int(heads[row, m.DAY]) + 1):
                    if reading != m.MISSING:
                        yield day, reading, f"{rows.place}, line {heads[row, m.LINE]}"


def _shown(reading: int) -> str:
    if reading & 1:
        return f"{reading >> 1} with a quality flag"
    return str(reading >> 1)
