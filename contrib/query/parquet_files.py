"""Parquet files, through pyarrow. A struct's fields are columns of their own, named `struct.field`."""

import bisect
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from contrib.errors import UserError
from contrib.query.arrays import OFFSET, Buffers, number_type, offsets_of
from contrib.query.arrow import TEXT, arrow_buffers
from contrib.query.files import Bytes, Table
from contrib.query.parquet_pages import ListColumn, RowGroup, Unusual
from contrib.query.schema import Column, Schema

_VALUES_FROM_PAGES = range(50_000, 16_000_000)
"""Fewer are not worth compiling for. More take too much memory at once, and Arrow reads them piece by piece."""


def _columns(
    type: Any, path: tuple[str, ...], dims: tuple[int | None, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Column | None]]:
    """One item for each of Parquet's own columns, in their order."""
    type = getattr(type, "storage_type", type)
    if pa.types.is_struct(type):
        for field in type:
            yield from _columns(field.type, (*path, field.name), dims)
    elif pa.types.is_map(type):
        yield from _columns(type.field(0).type, path, (*dims, None))
    elif pa.types.is_dictionary(type):
        yield from _columns(type.value_type, path, dims)
    elif hasattr(type, "value_type"):
        yield from _columns(type.value_type, path, (*dims, getattr(type, "list_size", None)))
    elif pa.types.is_null(type):  # what lists that are all empty hold
        yield path, Column("float64", dims)
    elif type in TEXT:
        yield path, Column("uint8", (*dims, None), text=True)
    elif pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_boolean(type):
        yield path, Column(number_type(np.dtype(type.to_pandas_dtype())) or "", dims)
    else:
        yield path, None


class ParquetTable(Table):
    def __init__(self, data: Bytes) -> None:
        self.file, self._data = data.location, data
        if data.size < 12 or data.read(data.size - 4, data.size) != b"PAR1":
            raise UserError(f"{self.file}: the file is truncated: its Parquet footer is missing.")
        # Arrow reads its own files without the interpreter's lock, and takes a lock round any other.
        self._stream = pa.PythonFile(data.stream, "r") if data.remote else pa.OSFile(data.path)
        opened = pq.ParquetFile(self._stream)
        self._metadata = opened.metadata
        self._arrow_schema = opened.schema_arrow
        self.entries = self._metadata.num_rows
        found = [item for field in self._arrow_schema for item in _columns(field.type, (field.name,))]
        # awkward writes an array that is not a record as one column with no name.
        self._columns = {".".join(filter(None, path)) or "value": (at, path) for at, (path, _) in enumerate(found)}
        self.schema = Schema(self._columns, lambda name: found[self._columns[name][0]][1], self.file)
        groups = (self._metadata.row_group(number).num_rows for number in range(self._metadata.num_row_groups))
        self._edges = list(itertools.accumulate(groups, initial=0))

    def _boundaries(self) -> Iterable[int]:
        return self._edges

    def row_bytes(self, name: str) -> float:
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        values = sum(group.column(self._columns[name][0]).num_values for group in groups)
        column = self.schema.require(name)
        return float(values * (32 if column.text else np.dtype(column.dtype).itemsize) / max(1, self.entries))

    def _list_column(self, name: str) -> ListColumn | None:
        """Describe a column for `parquet_pages`, if it holds one list of numbers for each row."""
        column = self.schema.require(name)
        number, (top, *inner) = self._columns[name]
        if column.dims != (None,) or column.text:
            return None
        field = self._arrow_schema.field(top)
        level = empty = 0
        while True:
            level += field.nullable
            type = getattr(field.type, "storage_type", field.type)
            if pa.types.is_struct(type):
                field = type.field(inner.pop(0))
            elif pa.types.is_list(type) or pa.types.is_large_list(type):
                empty = level
                level += 1
                field = type.value_field
            else:
                break
        is_number = pa.types.is_integer(type) or pa.types.is_floating(type)
        if not is_number or level != self._metadata.schema.column(number).max_definition_level:
            return None
        return ListColumn(number, column.dtype, level, empty)

    def _from_pages(self, names: Sequence[str], groups: Sequence[int]) -> dict[str, Buffers]:
        """Return those of the columns that can be read from their pages, for all of some row groups."""
        columns = {name: column for name in names if (column := self._list_column(name))}
        listed = [self._metadata.row_group(number) for number in groups]
        values = sum(group.column(column.number).num_values for group in listed for column in columns.values())
        if self._data.remote or values not in _VALUES_FROM_PAGES:
            return {}
        readers = [RowGroup(self._data, group) for group in listed if group.num_rows]
        found = {}
        for name, column in columns.items():
            with contextlib.suppress(Unusual):
                found[name] = _joined([reader.read(column) for reader in readers])
        return found

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        groups = list(range(bisect.bisect_right(self._edges, start) - 1, bisect.bisect_left(self._edges, stop)))
        start, stop = start - self._edges[groups[0]], stop - self._edges[groups[0]]
        lists = self._from_pages(names, groups)
        others = [name for name in names if name not in lists]
        rest = self._from_arrow(others, groups, start, stop, step)
        for first in range(start, stop, step):
            chunk = {name: _rows(buffers, first, min(first + step, stop)) for name, buffers in lists.items()}
            if others:
                chunk |= next(rest)
            yield chunk

    def _from_arrow(
        self, names: Sequence[str], groups: list[int], start: int, stop: int, step: int
    ) -> Iterator[dict[str, Buffers]]:
        options = {"pre_buffer": self._data.remote, "buffer_size": 1 << 20, "page_checksum_verification": True}
        reader = pq.ParquetFile(self._stream, metadata=self._metadata, **options).reader
        indices = sorted(self._columns[name][0] for name in names)
        batches = reader.iter_batches(step, groups, indices, use_threads=False)
        for batch in _regrouped(_between(batches, start, stop), step):
            paths = {name: self._columns[name][1] for name in names}
            yield {
                name: arrow_buffers(batch.column(top), fields, self.schema.require(name), name)
                for name, (top, *fields) in paths.items()
            }


def _joined(pieces: Sequence[Buffers]) -> Buffers:
    if len(pieces) == 1:
        return pieces[0]
    counts = np.concatenate([np.diff(piece.offsets[0]) for piece in pieces])
    return Buffers(np.concatenate([piece.content for piece in pieces]), (offsets_of(counts, OFFSET),))


def _rows(lists: Buffers, start: int, stop: int) -> Buffers:
    offsets = lists.offsets[0][start : stop + 1]
    return Buffers(lists.content[offsets[0] : offsets[-1]], (offsets - offsets[0] if start else offsets,))


def _between(batches: Iterable[Any], start: int, stop: int) -> Iterator[Any]:
    position = 0
    for batch in batches:
        if position + len(batch) > start:
            yield batch[max(0, start - position) : stop - position]
        position += len(batch)
        if position >= stop:
            return


def _regrouped(batches: Iterable[Any], rows: int) -> Iterator[Any]:
    """Batches of exactly `rows`, but for the last. Arrow cuts one short where a row group or a buffer ends."""
    held: list[Any] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= rows:
            joined = pa.concat_batches(held) if len(held) > 1 else batch
            yield joined.slice(0, rows)
            held = [joined.slice(rows)] if len(joined) > rows else []
    if held:
        yield pa.concat_batches(held)
