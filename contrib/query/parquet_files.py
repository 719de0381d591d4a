"""Parquet files, through pyarrow. A struct's fields are columns of their own, named `struct.field`."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from contrib.errors import UserError
from contrib.query.arrays import Buffers, number_type
from contrib.query.arrow import TEXT, arrow_buffers
from contrib.query.files import Bytes, Table
from contrib.query.schema import Column, Schema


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
        self.entries = self._metadata.num_rows
        found = [item for field in opened.schema_arrow for item in _columns(field.type, (field.name,))]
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

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        first = bisect.bisect_right(self._edges, start) - 1
        groups = list(range(first, bisect.bisect_left(self._edges, stop)))
        options = {"pre_buffer": self._data.remote, "buffer_size": 1 << 20, "page_checksum_verification": True}
        reader = pq.ParquetFile(self._stream, metadata=self._metadata, **options).reader
        indices = sorted(self._columns[name][0] for name in names)
        batches = reader.iter_batches(step, groups, indices, use_threads=False)
        for batch in _regrouped(_between(batches, start - self._edges[first], stop - self._edges[first]), step):
            paths = {name: self._columns[name][1] for name in names}
            yield {
                name: arrow_buffers(batch.column(top), fields, self.schema.require(name), name)
                for name, (top, *fields) in paths.items()
            }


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
