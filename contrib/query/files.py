"""Opening a TTree, an RNTuple or a Parquet file, and reading its columns in chunks of bounded size."""

import contextlib
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from contrib.errors import UserError
from contrib.query.arrays import Array, Buffers, MissingValues, as_array
from contrib.query.schema import Schema

CHUNK_BYTES = 32 << 20
PART_ROWS = 200_000
"""A part is what one thread reads. Smaller ones lose time in Python, and larger ones leave the processor's cache."""


class NoTable(UserError):
    """The file has no bytes, or no tree."""


class Chunk(dict[str, Any]):
    """Some rows of some columns: NumPy arrays, or awkward ones where sizes vary."""

    def __init__(self, columns: Mapping[str, Any], entries: Array, file: str = "") -> None:
        super().__init__(columns)
        self.entries, self.file = entries, file

    @property
    def rows(self) -> int:
        return len(self.entries)

    def where(self, mask: Array) -> "Chunk":
        kept = np.flatnonzero(mask)
        return Chunk({name: array[kept] for name, array in self.items()}, self.entries[kept], self.file)


class Bytes:
    """A local or remote file, which several threads can read at once."""

    def __init__(self, path: str, location: str) -> None:
        """`location` is what messages call it."""
        self.path, self.location, self.remote, self._lock = path, location, "://" in path, threading.Lock()
        if self.remote:
            from contrib.storage import access

            self.stream: BinaryIO = access.open_binary(path)
        else:
            try:
                self.stream = open(path, "rb", buffering=0)  # noqa: SIM115
            except OSError as error:
                raise UserError(f"{location}: {(error.strerror or '').lower()}.") from None
        self.size = self.stream.seek(0, os.SEEK_END)

    def read(self, start: int, stop: int) -> bytes:
        if not self.remote:
            return os.pread(self.stream.fileno(), max(0, min(stop, self.size) - start), start)
        with self._lock:
            self.stream.seek(start)
            return self.stream.read(stop - start)

    def read_all(self, ranges: Sequence[tuple[int, int]]) -> Iterable[bytes]:
        if not self.remote:
            return itertools.starmap(self.read, ranges)
        from contrib.storage import access

        return access.read_ranges(self.stream, ranges)


class Table:
    """One tree of an open file."""

    file: str
    tree: str = ""
    entries: int
    schema: Schema
    slow_to_read = False
    """Reading a column costs so much that caching it at once adds little."""

    @property
    def is_blank(self) -> bool:
        """Whether it has no rows, and does not say what types its columns have. A query leaves such a file out."""
        return not self.entries and not self.schema

    def _boundaries(self) -> Iterable[int]:
        """Entries at which reading can start with nothing decompressed twice."""
        raise NotImplementedError

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        raise NotImplementedError

    def row_bytes(self, name: str) -> float:
        """About how much memory a column takes for each row."""
        raise NotImplementedError

    def _narrowed(self, names: Sequence[str]) -> "Table | None":
        return None

    def narrowed(self, names: Sequence[str]) -> "Table | None":
        """If there is one, a small table that can `read` these columns, be pickled, and outlive this one."""
        with as_user_error(self.file):
            return self._narrowed(names)

    def parts(self) -> list[tuple[int, int]]:
        """Ranges that can be read independently. They are the same for every query, so cached columns fit any."""
        edges = [0]
        for edge in self._boundaries():
            if edge - edges[-1] >= PART_ROWS and edge < self.entries:
                edges.append(int(edge))
        return list(itertools.pairwise([*edges, self.entries])) if self.entries else []

    def read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        """The rows from `start` up to `stop`, `step` at a time."""
        if not names:
            yield from ({} for _ in range(start, stop, step))
            return
        with as_user_error(self.file):
            yield from self._read(names, start, stop, step)

    def chunks(self, names: Iterable[str]) -> Iterator[Chunk]:
        """Every row in order. An empty table gives one chunk with no rows."""
        columns = {name: self.schema.require(name) for name in names}

        def chunk(found: Mapping[str, Buffers], entries: Array) -> Chunk:
            arrays = {name: as_array(found[name], column, len(entries)) for name, column in columns.items()}
            return Chunk(arrays, entries, self.file)

        width = sum(map(self.row_bytes, columns))
        for start, stop in self.parts():
            step = step_for(stop - start, width)
            for first, found in zip(range(start, stop, step), self.read(list(columns), start, stop, step), strict=True):
                yield chunk(found, np.arange(first, min(first + step, stop)))
        if not self.entries:
            yield chunk({name: Buffers.empty(column) for name, column in columns.items()}, np.arange(0))


def step_for(rows: int, row_bytes: float) -> int:
    """The rows in a chunk: the part, halved until it is small enough, so that most queries agree on it."""
    while rows > 1 and (rows > 2 * PART_ROWS or rows * row_bytes > CHUNK_BYTES):
        rows = (rows + 1) // 2
    return rows


@contextlib.contextmanager
def as_user_error(file: str) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError, ImportError):
        raise
    except MissingValues as error:
        raise UserError(f"{file}: column {error} has missing values, which only floats can have.") from None
    except Exception as error:  # a damaged file makes the readers raise anything at all
        raise UserError(f"{file}: the file cannot be read: {first_line(error)}.") from error


def first_line(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[0].rstrip(".:")
