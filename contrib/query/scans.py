"""One file of a query: what it holds, and its columns in chunks, from the cache where they are in it."""

import contextlib
import itertools
import os
import pickle
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from contrib.errors import UserError
from contrib.query.arrays import OFFSET, Array, Buffers, offsets_of
from contrib.query.cache import Cache
from contrib.query.files import Table, step_for
from contrib.query.friends import WithFriends
from contrib.query.schema import Kind, Schema
from contrib.query.sources import DataFile
from contrib.query.tables import open_table
from contrib.storage import access, urls


@dataclass
class _Description:
    """What is cached about a file, so that a query can be checked without opening it."""

    names: list[str]
    aliases: dict[str, str]
    parts: list[tuple[int, int]]
    is_blank: bool
    slow_to_read: bool
    kinds: dict[str, Kind] = field(default_factory=dict)
    widths: dict[str, float] = field(default_factory=dict)
    read_before: set[str] = field(default_factory=set)


def _path(file: DataFile) -> str:
    return file.location if urls.is_remote(file.location) else os.path.realpath(file.location)


def _identity(path: str, file: DataFile) -> tuple[object, ...]:
    # Two files written within one tick of the clock can have one stamp, and then be renamed over each other.
    inode = None if urls.is_remote(path) else os.stat(path).st_ino
    return path, file.tree, file.stamp, inode, file.name


class Scan:
    """Made in the driver, and sent to whichever worker describes the file or reads a part of it."""

    _known: _Description

    def __init__(self, file: DataFile, cache: Cache) -> None:
        self.name = file.location
        self._cache = cache
        self._files = [(_path(own), own) for own in (file, *file.friends)]
        self._identity = [_identity(path, own) for path, own in self._files]
        self.columns: list[str] = []
        self._cached_columns: set[str] = set()
        self._dtypes: dict[str, str] = {}
        self._narrow: Table | None = None
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_open", "_opened")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock, self._open = threading.Lock(), contextlib.ExitStack()
        self._opened: Table | None = None

    def _table(self) -> Table:
        with self._lock:
            if self._opened is None:
                self._opened = self._open_with_friends()
            return self._opened

    def _open_with_friends(self) -> Table:
        tables = [self._open.enter_context(open_table(path, file.tree, file.location)) for path, file in self._files]
        friends = {}
        for table, (_, file) in zip(tables[1:], self._files[1:], strict=True):
            title = file.name or PurePath(table.tree).name or PurePath(file.location).stem
            if title in friends:
                raise UserError(f"{file.location}: two friends would both be called {title}. Give each a name.")
            friends[title] = table
        return WithFriends(tables[0], friends) if friends else tables[0]

    def close(self) -> None:
        self._open.close()
        self._opened = None

    def _check_unchanged(self) -> None:
        for path, file in self._files:
            now = access.stat(path)
            if now is None or now.stamp != file.stamp:
                raise UserError(f"{file.location} changed while it was being read. Run again.")

    def describe(self) -> None:
        found = self._cache.get(("table", self._identity))
        if found is not None:
            self._known = pickle.loads(found[0].tobytes())
            return
        table = self._table()
        slow = table.slow_to_read or urls.is_remote(self.name)
        self._known = _Description(list(table.schema), table.schema.aliases, table.parts(), table.is_blank, slow)

    @property
    def schema(self) -> Schema:
        def describe(name: str) -> Kind:
            if name not in self._known.kinds:
                self._known.kinds[name] = self._table().schema.kind(name)
            return self._known.kinds[name]

        return Schema(self._known.names, describe, self.name, self._known.aliases)

    @property
    def parts(self) -> list[tuple[int, int]]:
        return self._known.parts

    @property
    def is_blank(self) -> bool:
        return self._known.is_blank

    @property
    def row_bytes(self) -> float:
        return sum(self._known.widths[name] for name in self.columns)

    @property
    def cached_row_bytes(self) -> float:
        return sum(self._known.widths[name] for name in self._cached_columns)

    def choose(self, columns: Sequence[str], *, keep_open: bool, reads_all: bool) -> None:
        """Settle what is read, and what is cached.

        Caching a column makes a pass half as long again, so that is done only when the column is read a second time.
        """
        known = self._known
        self.columns = list(columns)
        schema = self.schema
        self._dtypes = {name: schema.require(name).dtype for name in columns}
        self._cached_columns = {name for name in columns if known.slow_to_read or name in known.read_before}
        known.widths |= {name: self._table().row_bytes(name) for name in columns if name not in known.widths}
        first_time = set(columns) - known.read_before if reads_all else set()
        known.read_before |= first_time
        if self._opened:
            self._check_unchanged()
            # Parsing a tree is slow and holds much memory, so what reading needs is kept in its place.
            self._narrow = self._opened.narrowed(columns)
        if self._opened or first_time:
            self._cache.put(("table", self._identity), [np.frombuffer(pickle.dumps(known), np.uint8)])
        if self._narrow or not keep_open:
            self.close()

    def chunks(self, start: int, stop: int, *, store: bool) -> Iterator[tuple[int, int, dict[str, Buffers]]]:
        """Give each chunk of one part: its first entry, its number of rows, and its columns."""
        step = step_for(stop - start, self.row_bytes)
        from_file: list[str] = []
        stream: Iterator[dict[str, Buffers]] = itertools.repeat({})
        for number, first in enumerate(range(start, stop, step)):
            span = first, min(first + step, stop)
            offsets: dict[bytes, Array] = {}
            chunk = {}
            for name in self._cached_columns.difference(from_file):
                if buffers := self._cached(name, span, offsets):
                    chunk[name] = buffers
            if len(chunk) + len(from_file) < len(self.columns):
                from_file = [name for name in self.columns if name not in chunk]
                table = self._narrow or self._table()
                stream = itertools.islice(table.read(from_file, start, stop, step), number, None)
            fresh = next(stream)
            if fresh:
                self._check_unchanged()
            if store and self._cache.limit:
                self._store({name: fresh[name] for name in self._cached_columns.intersection(fresh)}, span)
            yield first, span[1] - first, chunk | fresh

    def _cached(self, name: str, span: tuple[int, int], offsets: dict[bytes, Array]) -> Buffers | None:
        if (found := self._cache.get(("column", self._identity, name, span))) is None:
            return None
        digests = [digest.tobytes() for digest in found[1:]]
        for digest in set(digests).difference(offsets):
            if (counts := self._cache.get(("counts", digest))) is None:
                return None
            offsets[digest] = offsets_of(counts[0], OFFSET)
        content = found[0].astype(self._dtypes[name], copy=False)
        return Buffers(content, tuple(offsets[digest] for digest in digests))

    def _store(self, chunk: dict[str, Buffers], span: tuple[int, int]) -> None:
        """The lengths of lists are stored by their digest, so a collection's columns share them."""
        digests: dict[int, bytes] = {}
        for name, (content, offsets) in chunk.items():
            for level in (level for level in offsets if id(level) not in digests):
                counts = _narrowed(np.diff(level))
                digest = xxh3_128_digest(counts.data, seed=counts.itemsize)
                if digest not in digests.values():
                    self._cache.put(("counts", digest), [counts])
                digests[id(level)] = digest
            links = [np.frombuffer(digests[id(level)], np.uint8) for level in offsets]
            self._cache.put(("column", self._identity, name, span), [_narrowed(content), *links])


def _narrowed(array: Array) -> Array:
    """Most integers are counts, charges and flags, and storing costs by the byte."""
    small = array.dtype.kind in "iu" and len(array) and array.max() < 128 and array.min() >= -128
    return array.astype(np.int8) if small else array
