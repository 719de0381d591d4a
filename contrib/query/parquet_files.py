"""Parquet files, through pyarrow. A struct's fields are columns of their own, named `struct.field`."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from contrib.errors import UserError
from contrib.query.arrays import OFFSET, Array, Buffers, MissingValues, number_type
from contrib.query.files import Bytes, Table
from contrib.query.schema import Column, Schema

_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def _columns(
    type: Any, path: tuple[str, ...], dims: tuple[int | None, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Column | None]]:
    """One item for each of Parquet's own columns, in their order."""
    type = getattr(type, "storage_type", type)
    if pa.types.is_struct(type):
        for field in type:
            yield from _columns(field.type, (*path, field.name), dims)
    elif pa.types.is_map(type):
        yield from ((inner, None) for inner, _ in _columns(type.field(0).type, path))
    elif pa.types.is_dictionary(type):
        yield from _columns(type.value_type, path, dims)
    elif hasattr(type, "value_type"):
        yield from _columns(type.value_type, path, (*dims, getattr(type, "list_size", None)))
    elif pa.types.is_null(type):  # what lists that are all empty hold
        yield path, Column("float64", dims)
    elif type in _TEXT:
        yield path, Column("uint8", (*dims, None), text=True)
    elif pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_boolean(type):
        yield path, Column(number_type(np.dtype(type.to_pandas_dtype())) or "", dims)
    else:
        yield path, None


def _buffers(array: Any, fields: list[str], column: Column, name: str) -> Buffers:
    offsets: list[Array] = []
    while True:
        array = array.cast(pa.float64()) if pa.types.is_null(array.type) else getattr(array, "storage", array)
        if array.null_count and not (pa.types.is_floating(array.type) or pa.types.is_struct(array.type)):
            raise MissingValues(repr(name))
        if pa.types.is_struct(array.type):
            array = array.flatten()[array.type.get_field_index(fields.pop(0))]
        elif pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        elif array.type in _TEXT:
            _, edges, data = (array := array.cast(pa.binary())).buffers()
            edges = np.frombuffer(edges, OFFSET)[array.offset : array.offset + len(array) + 1]
            return Buffers(np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]], (*offsets, edges - edges[0]))
        elif hasattr(array.type, "value_type"):
            if not pa.types.is_fixed_size_list(array.type):
                edges = _numbers(array.offsets)
                offsets.append((edges - edges[0] if edges[0] else edges).astype(OFFSET, copy=False))
            array = array.flatten()
        else:
            return Buffers(_numbers(array).astype(column.dtype, copy=False), tuple(offsets))


def _numbers(array: Any) -> Array:
    """`to_numpy` imports pandas, so it is left for nulls, which it makes NaN."""
    if array.null_count or not len(array):
        return np.asarray(array.to_numpy(zero_copy_only=False) if len(array) else ())
    if pa.types.is_boolean(array.type):
        bits = np.unpackbits(np.frombuffer(array.buffers()[1], np.uint8), bitorder="little")
        return bits[array.offset : array.offset + len(array)].view(bool)
    return np.from_dlpack(array)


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
        groups = [number for number, edge in enumerate(self._edges[:-1]) if start <= edge < stop]
        options = {"pre_buffer": self._data.remote, "buffer_size": 1 << 20, "page_checksum_verification": True}
        reader = pq.ParquetFile(self._stream, metadata=self._metadata, **options).reader
        indices = sorted(self._columns[name][0] for name in names)
        batches = reader.iter_batches(step, groups, indices, use_threads=False)
        for batch in _regrouped(batches, step):
            paths = {name: self._columns[name][1] for name in names}
            yield {
                name: _buffers(batch.column(top), fields, self.schema.require(name), name)
                for name, (top, *fields) in paths.items()
            }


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
