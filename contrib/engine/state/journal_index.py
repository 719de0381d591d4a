"""The index of a large journal, so that a run reads only the lines that it needs. It is a cache.

It covers the journal up to some position. For each key it holds a 64-bit hash, and where the key's last line lies.
"""

import array
import bisect
import enum
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, BinaryIO, TypeVar

import msgspec
from xxhash import xxh3_64_intdigest

from contrib.engine.state.entries import Entry, Forget, Hash, Record, Uses, entry_of, line_of
from contrib.files import read_checked, write_checked

_FORMAT = 1
_END_COMPARED = 4096
E = TypeVar("E", Record, Hash, Uses)
Place = tuple[int, int]
"""Where a line starts, and its length."""


class By(enum.StrEnum):
    """What a line can be looked up by."""

    TASK = "task"
    HASHED_FILE = "hashed file"
    USES = "uses"
    OUTPUT = "output"
    SIDECAR = "sidecar"
    FOLDER = "folder"
    """A folder somewhere inside which a task has made a file."""


def names_in(record: Record, by: By) -> Iterable[str]:
    """Return a record's outputs, its sidecars, or the folders above those."""
    if by is By.OUTPUT:
        return dict(record.outputs)
    if by is By.SIDECAR:
        return dict(record.sidecars)
    folders = set()
    for name, _ in (*record.outputs, *record.sidecars):
        folder = name.rpartition("/")[0]
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders


def _hash(key: str) -> int:
    return xxh3_64_intdigest(key.encode(errors="surrogateescape"))


class _Columns(msgspec.Struct):
    """Three arrays, in the order of the hashes."""

    hashes: memoryview
    starts: memoryview
    lengths: memoryview

    @classmethod
    def of(cls, places: dict[int, Place]) -> "_Columns":
        hashes = array.array("Q", sorted(places))
        starts = array.array("Q", (places[hashed][0] for hashed in hashes))
        lengths = array.array("I", (places[hashed][1] for hashed in hashes))
        return cls(memoryview(hashes), memoryview(starts), memoryview(lengths))


class Stored(msgspec.Struct):
    inode: int
    position: int
    lines: int
    end: bytes
    """The journal's last bytes before `position`. A new file can have an old one's inode."""
    other_entries: list[bytes]
    """The lines of the entries that are few, and are always read."""
    has_first_records: bool
    columns: dict[By, _Columns]
    format: int = _FORMAT


def _end_of(file: BinaryIO, position: int) -> bytes:
    length = min(position, _END_COMPARED)
    return os.pread(file.fileno(), length, position - length)


def write_index(path: str, journal: BinaryIO, other_entries: Iterable[Entry]) -> None:
    """Index all of a journal. No entry is kept in memory."""
    places: dict[By, dict[int, Place]] = {by: {} for by in By}
    position = lines = 0
    for line in journal:
        if not line.endswith(b"\n"):
            break
        _note(places, entry_of(line[:-1]), (position, len(line) - 1))
        position += len(line)
        lines += 1
    has_first_records = False
    for place in sorted(places[By.TASK].values()):
        record = entry_of(os.pread(journal.fileno(), place[1], place[0]))
        assert isinstance(record, Record)
        has_first_records |= record.is_first
        for by in (By.OUTPUT, By.SIDECAR, By.FOLDER):
            for name in names_in(record, by):
                places[by][_hash(name)] = place
    stored = Stored(
        inode=os.fstat(journal.fileno()).st_ino,
        position=position,
        lines=lines,
        end=_end_of(journal, position),
        other_entries=[line_of(entry)[:-1] for entry in other_entries],
        has_first_records=has_first_records,
        columns={by: _Columns.of(places.pop(by)) for by in By},
    )
    write_checked(path, msgspec.msgpack.encode(stored))


def _note(places: dict[By, dict[int, Place]], entry: Entry | None, place: Place) -> None:
    if isinstance(entry, Hash):
        places[By.HASHED_FILE][_hash(entry.name)] = place
    elif isinstance(entry, Record):
        places[By.TASK][_hash(entry.key)] = place
    elif isinstance(entry, Uses):
        places[By.USES][_hash(entry.id)] = place
    elif isinstance(entry, Forget):
        places[By.TASK].pop(_hash(entry.key), None)


class Index:
    def __init__(self, stored: Stored, journal: BinaryIO) -> None:
        self.stored = stored
        self._descriptor = os.dup(journal.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._columns = {
            by: (found.hashes.cast("Q"), found.starts.cast("Q"), found.lengths.cast("I"))
            for by, found in stored.columns.items()
        }

    @classmethod
    def read(cls, path: str, journal: BinaryIO) -> "Index | None":
        """Return None if there is no index of this very file."""
        try:
            stored = msgspec.msgpack.decode(read_checked(path) or b"", type=Stored)
        except msgspec.DecodeError:
            return None
        if stored.format != _FORMAT or stored.inode != os.fstat(journal.fileno()).st_ino:
            return None
        if stored.end != _end_of(journal, stored.position):
            return None
        return cls(stored, journal)

    def count(self, by: By) -> int:
        return len(self._columns[by][0])

    def find(self, by: By, key: str) -> Any:
        hashes, starts, lengths = self._columns[by]
        hashed = _hash(key)
        row = bisect.bisect_left(hashes, hashed)
        if row == len(hashes) or hashes[row] != hashed:
            return None
        return entry_of(os.pread(self._descriptor, lengths[row], starts[row]))

    def all(self, by: By) -> Iterator[Any]:
        """Yield the entries in the order in which they were written."""
        _, starts, lengths = self._columns[by]
        for start, length in sorted(zip(starts, lengths, strict=True)):
            if entry := entry_of(os.pread(self._descriptor, length, start)):
                yield entry


class IndexedTable(MutableMapping[str, E]):
    """One of the journal's tables. A lookup reads one line and keeps nothing. Going through it reads it all."""

    def __init__(self, index: Index, by: By, key_of: Callable[[E], str]) -> None:
        self._index: Index | None = index
        self._by = by
        self._key_of: Callable[[E], str] = key_of
        self._removed: set[str] = set()
        self.in_memory: dict[str, E] = {}

    def get(self, key: str, default: Any = None) -> Any:
        entry = self.in_memory.get(key)
        if entry is None and self._index and key not in self._removed:
            entry = self._index.find(self._by, key)
        return entry or default

    def __getitem__(self, key: str) -> E:
        entry: E | None = self.get(key)
        if entry is None:
            raise KeyError(key)
        return entry

    def __setitem__(self, key: str, entry: E) -> None:
        self.in_memory[key] = entry

    def __delitem__(self, key: str) -> None:
        self.in_memory.pop(key, None)
        self._removed.add(key)

    def _whole(self) -> dict[str, E]:
        if self._index:
            entries = {self._key_of(entry): entry for entry in self._index.all(self._by)}
            for key in (*self._removed, *self.in_memory):
                entries.pop(key, None)
            self.in_memory = entries | self.in_memory
            self._index = None
        return self.in_memory

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole())

    def __len__(self) -> int:
        return len(self._whole())
