"""The journal: what succeeded, from what, and what it made.

One append-only file. Its first line gives the format; each further line is a CRC-32 and a JSON array. A damaged line
is skipped, which can only cause a rerun. Drivers append under a lock, so two can share it, also on NFS.
"""

import contextlib
import operator
import os
import re
from collections.abc import Iterable, Iterator, MutableMapping
from typing import BinaryIO

from contrib.engine.state.entries import (
    Code,
    Entry,
    Failure,
    Forget,
    Hash,
    Marked,
    Record,
    Run,
    Uses,
    entry_of,
    line_of,
)
from contrib.engine.state.file_view import visible
from contrib.engine.state.host_locks import exclusive
from contrib.engine.state.journal_index import By, Index, IndexedTable, write_index
from contrib.errors import UserError
from contrib.files import remove_path, whole_file

FORMAT = 2
_HEADER = f"greenpipe journal {FORMAT}\n".encode()
_RUNS_KEPT = 200
MOST_UNINDEXED = 20_000
"""Lines. It takes about 50 ms to read so many."""


class Journal:
    def __init__(self, folder: str) -> None:
        self.folder = os.path.abspath(folder)
        self.must_compact = False
        """The file has an older format, or holds a line that must not stay."""
        self._path = os.path.join(self.folder, "journal")
        self._index_path = self._path + ".index"
        self._unwritten: list[Entry] = []
        self._position = (0, 0)
        self._start_empty()
        self.refresh()

    def _start_empty(self) -> None:
        self.records: MutableMapping[str, Record] = {}
        self.hashes: MutableMapping[str, Hash] = {}
        self.uses: MutableMapping[str, Uses] = {}
        self.failures: dict[str, Failure] = {}
        self.codes: dict[str, Code] = {}
        self.runs: dict[str, Run] = {}
        self.marked: set[str] = set()
        self.index: Index | None = None
        self._lines = 0

    def refresh(self) -> bool:
        """Take in what other drivers have written, and say whether there was anything."""
        if not visible(self._path):
            return False
        before = self._position
        try:
            with open(self._path, "rb") as file:
                self._read_on(file)
        except FileNotFoundError:
            return False
        if self._position == before:
            return False
        for entry in self._unwritten:  # our own entries are the newest
            self._apply(entry)
        return True

    def _read_on(self, file: BinaryIO) -> None:
        inode, position = self._position
        if inode != os.fstat(file.fileno()).st_ino or not position:
            self._check_format(file.readline())
            self._start_empty()
            position = self._take_index(file)
        file.seek(position)
        for line in file:
            if not line.endswith(b"\n"):  # it is being written, or its writer was killed
                break
            self._apply(entry_of(line[:-1]))
            position += len(line)
            self._lines += 1
        self._position = os.fstat(file.fileno()).st_ino, position

    def _check_format(self, first_line: bytes) -> None:
        header = re.match(rb"greenpipe journal (\d+)\n", first_line)
        if header and int(header[1]) > FORMAT:
            raise UserError(f"{self._path} has format {int(header[1])}, from a newer greenpipe. Upgrade greenpipe.")
        self.must_compact = bool(header) and first_line != _HEADER

    def _take_index(self, file: BinaryIO) -> int:
        """Use the index, if there is one. Return the position up to which it covers the file."""
        self.index = index = Index.read(self._index_path, file)
        if index is None:
            return 0
        self.records = IndexedTable[Record](index, By.TASK, operator.attrgetter("key"))
        self.hashes = IndexedTable[Hash](index, By.HASHED_FILE, operator.attrgetter("name"))
        self.uses = IndexedTable[Uses](index, By.USES, operator.attrgetter("id"))
        for line in index.stored.other_entries:
            self._apply(entry_of(line))
        self._lines = index.stored.lines
        return index.stored.position

    def records_in_memory(self) -> Iterable[Record]:
        """Return, in order of time, at least all the records that the index does not cover."""
        if isinstance(self.records, IndexedTable):
            return self.records.in_memory.values()
        return self.records.values()

    def has_first_records(self) -> bool:
        if self.index and self.index.stored.has_first_records:
            return True
        return any(record.is_first for record in self.records_in_memory())

    def _apply(self, entry: Entry | None) -> None:
        if type(entry) is Hash:
            self.hashes[entry.name] = entry
        elif type(entry) is Record:
            self.records.pop(entry.key, None)  # keeps the table in order of time
            self.records[entry.key] = entry
            self.failures.pop(entry.key, None)
        elif type(entry) is Failure:
            self.failures[entry.key] = entry
        elif type(entry) is Uses:
            self.uses[entry.id] = entry
        elif type(entry) is Code:
            self.codes[entry.id] = entry
        elif type(entry) is Run:
            self.runs[entry.id] = entry
        elif type(entry) is Marked and entry.stale:
            self.marked.add(entry.name)
        elif type(entry) is Marked:
            self.marked.discard(entry.name)
        elif type(entry) is Forget:
            self.records.pop(entry.key, None)
            self.failures.pop(entry.key, None)

    def add(self, entry: Entry) -> None:
        """Add an entry. It takes effect at once in this process, and reaches the disk at the next `flush`."""
        self._apply(entry)
        self._unwritten.append(entry)

    def makers(self) -> dict[str, Record]:
        """Return, for each output, the record of the task that made it last."""
        return {name: record for record in self.records.values() for name, _ in record.outputs}

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        if not os.path.isdir(self.folder):
            os.makedirs(self.folder, exist_ok=True)
        with exclusive(self._path):
            yield

    def flush(self) -> None:
        if not self._unwritten:
            return
        with self.locked(), open(self._path, "ab") as file:
            size, inode = file.tell(), os.fstat(file.fileno()).st_ino
            if (inode, size) != self._position:
                self.refresh()
            if size == 0:
                file.write(_HEADER)
            elif size != self._position[1]:
                file.write(b"\n")  # a killed driver has left a line unfinished
            file.write(b"".join(map(line_of, self._unwritten)))
            self._position = inode, file.tell()
        self._lines += len(self._unwritten)
        self._unwritten.clear()

    def compact(self, *, always: bool = False) -> None:
        """Rewrite the file without superseded lines, once those are most of it. Index it if it is large."""
        self.flush()
        if always or self.must_compact or self._lines >= 1000 + 2 * self._live_lines():
            self._rewrite()
        if self._lines - (self.index.stored.lines if self.index else 0) > MOST_UNINDEXED:
            with self.locked(), open(self._path, "rb") as file:
                self.refresh()
                write_index(self._index_path, file, [*self.codes.values(), *self._small_entries()])

    def _live_lines(self) -> int:
        """With an index, this is an estimate."""
        if self.index:
            return sum(map(self.index.count, (By.TASK, By.HASHED_FILE, By.USES))) + len(self.failures)
        return len(self.records) + len(self.hashes) + len(self.failures)

    def _small_entries(self) -> list[Entry]:
        runs = list(self.runs.values())[-_RUNS_KEPT:]
        return [*self.failures.values(), *runs, *(Marked(name, True) for name in self.marked)]

    def _rewrite(self) -> None:
        with self.locked():
            self.refresh()
            used = {record.code for record in self.records.values()}
            used.update(identity for record in self.records.values() for identity in record.uses)
            entries: list[Entry] = [
                *(uses for uses in self.uses.values() if uses.id in used),
                *(code for code in self.codes.values() if code.id in used),
                *(known for known in self.hashes.values() if "://" in known.name or os.path.exists(known.name)),
                *self.records.values(),
                *self._small_entries(),
            ]
            remove_path(self._index_path)
            with whole_file(self._path) as file:
                file.write(_HEADER)
                file.writelines(map(line_of, entries))
                file.flush()
                os.fsync(file.fileno())
            self.refresh()
