"""One file of a query: what it holds, and its columns in chunks, from the cache where they are in it."""

import contextlib
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from contrib.errors import UserError
from contrib.query.arrays import OFFSET, Array, Buffers, offsets_of
from contrib.query.cache import Cache
from contrib.query.files import Table, step_for
from contrib.query.schema import Column, Schema
from contrib.query.sources import DataFile
from contrib.query.tables import open_table
from contrib.storage import access, urls


class Scan:
    """Made in the driver, and sent to whichever worker describes the file or reads a part of it."""

    def __init__(self, file: DataFile, cache: Cache) -> None:
        self.name, self._file, self._cache = file.location, file, cache
        remote = urls.is_remote(file.location)
        self.path = file.location if remote else os.path.realpath(file.location)
        # Two files written within one tick of the clock can have one stamp, and then be renamed over each other.
        self._identity = (self.path, file.tree, file.stamp, remote or os.stat(self.path).st_ino)
        self._known: dict[str, Any] = {}
        self.columns: list[str] = []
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
                self._opened = self._open.enter_context(open_table(self.path, self._file.tree, self.name))
            return self._opened

    def close(self) -> None:
        self._open.close()
        self._opened = None

    def _check_unchanged(self) -> None:
        if (now := access.stat(self.path)) is None or now.stamp != self._file.stamp:
            raise UserError(f"{self.name} changed while it was being read. Run again.")

    def describe(self) -> None:
        self._known = self._cache.get_json(("table", self._identity))
        if self._known is None:
            table = self._table()
            self._known = {"names": list(table.schema), "parts": table.parts(), "types": {}, "widths": {}}

    @property
    def schema(self) -> Schema:
        def column(name: str) -> Column | None:
            if name not in (types := self._known["types"]):
                types[name] = self._table().schema[name]
            return types[name] and Column(types[name][0], tuple(types[name][1]), *types[name][2:])

        return Schema(self._known["names"], column, self.name)

    @property
    def parts(self) -> list[tuple[int, int]]:
        return [(start, stop) for start, stop in self._known["parts"]]

    @property
    def row_bytes(self) -> float:
        return sum(self._known["widths"][name] for name in self.columns)

    def choose(self, columns: Sequence[str], *, keep_open: bool) -> None:
        """Settle what is read. Parsing a tree is slow and holds much memory, so what reading needs is kept instead."""
        self.columns, widths = list(columns), self._known["widths"]
        widths |= {name: self._table().row_bytes(name) for name in columns if name not in widths}
        if self._opened:
            self._check_unchanged()
            self._cache.put_json(("table", self._identity), self._known)
            self._narrow = self._opened.narrowed(columns)
        if self._narrow or not keep_open:
            self.close()

    def chunks(self, start: int, stop: int, *, store: bool) -> Iterator[tuple[int, int, dict[str, Buffers]]]:
        """One of the parts: each chunk's first entry, its rows and its columns."""
        step = step_for(stop - start, self.row_bytes)
        unread: list[str] = []
        stream: Iterator[dict[str, Buffers]] = itertools.repeat({})
        for number, first in enumerate(range(start, stop, step)):
            span, offsets = (first, min(first + step, stop)), dict[bytes, Array]()
            found = {name: self._cached(name, span, offsets) for name in self.columns if name not in unread}
            if missed := [name for name, buffers in found.items() if buffers is None]:
                unread += missed
                stream = itertools.islice((self._narrow or self._table()).read(unread, start, stop, step), number, None)
            if fresh := next(stream):
                self._check_unchanged()
                if store:
                    self._store(fresh, span)
            yield first, span[1] - first, {name: buffers for name, buffers in found.items() if buffers} | fresh

    def _cached(self, name: str, span: tuple[int, int], offsets: dict[bytes, Array]) -> Buffers | None:
        if (found := self._cache.get(("column", self._identity, name, span))) is None:
            return None
        digests = [digest.tobytes() for digest in found[1:]]
        for digest in set(digests).difference(offsets):
            if (counts := self._cache.get(("counts", digest))) is None:
                return None
            offsets[digest] = offsets_of(counts[0], OFFSET)
        content = found[0].astype(self._known["types"][name][0], copy=False)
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
