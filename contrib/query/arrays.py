"""Columns and results as plain NumPy buffers, and their conversion to and from awkward."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from contrib.query.schema import NOT_NUMBERS, Column, Kind, Struct, Unreadable

Array: TypeAlias = NDArray[Any]
OFFSET = np.dtype(np.int32)
"""Chunks are bounded, so this is enough, and it halves what the cache holds for a jagged column's offsets."""


class Buffers(NamedTuple):
    """Some rows of one column: its numbers, and offsets from 0 for each dimension of varying size."""

    content: Array
    offsets: tuple[Array, ...] = ()

    @staticmethod
    def empty(column: Column) -> "Buffers":
        return Buffers(np.empty(0, column.dtype), (np.zeros(1, OFFSET),) * column.dims.count(None))


def adds_up(buffers: Buffers, column: Column, rows: int) -> bool:
    """Whether each level of lists is as long as the level above it says."""
    count = rows
    levels = iter(buffers.offsets)
    for size in column.dims:
        if size is not None:
            count *= size
            continue
        offsets = next(levels)
        if len(offsets) != count + 1:
            return False
        count = int(offsets[-1])
    return count == len(buffers.content)


def in_order(buffers: Buffers) -> bool:
    """Whether no list has a negative length."""
    return all(offsets[0] == 0 and (offsets[:-1] <= offsets[1:]).all() for offsets in buffers.offsets)


class Lists(NamedTuple):
    offsets: Array
    content: Any
    kind: str | int | None = None
    """"text", or the size that all lists have."""


class Records(NamedTuple):
    names: tuple[str, ...] | None
    fields: tuple[Any, ...]
    rows: int


Block: TypeAlias = Array | Lists | Records
"""Some rows of a result."""


def rows_of(block: Block) -> int:
    if isinstance(block, Lists):
        return len(block.offsets) - 1
    return block.rows if isinstance(block, Records) else len(block)


def leaves(block: Block) -> Iterator[Array]:
    if isinstance(block, np.ndarray):
        yield block
    elif isinstance(block, Lists):
        yield from leaves(block.content)
    else:
        for part in block.fields:
            yield from leaves(part)


def offsets_of(counts: Array, dtype: DTypeLike = np.int64) -> Array:
    offsets = np.empty(len(counts) + 1, dtype)
    offsets[0] = 0
    np.cumsum(counts, dtype=dtype, out=offsets[1:])
    return offsets


def concatenate(blocks: Sequence[Any]) -> Block:
    first = blocks[0]
    if isinstance(first, Lists):
        offsets = offsets_of(np.concatenate([np.diff(block.offsets) for block in blocks]))
        return Lists(offsets, concatenate([block.content for block in blocks]), first.kind)
    if isinstance(first, Records):
        fields = tuple(concatenate(parts) for parts in zip(*(block.fields for block in blocks), strict=True))
        return Records(first.names, fields, sum(block.rows for block in blocks))
    return np.concatenate(blocks)


def head(block: Block, rows: int) -> Block:
    if isinstance(block, Lists):
        offsets = block.offsets[: rows + 1]
        return Lists(offsets, head(block.content, int(offsets[-1])), block.kind)
    if isinstance(block, Records):
        return Records(block.names, tuple(head(field, rows) for field in block.fields), min(rows, block.rows))
    return block[:rows]


def tail(block: Block, rows: int) -> Block:
    """Return a copy of the last rows, or of all if there are fewer."""
    skipped = max(0, rows_of(block) - rows)
    if isinstance(block, Lists):
        offsets = block.offsets[skipped:] - block.offsets[skipped]
        return Lists(offsets, tail(block.content, int(offsets[-1])), block.kind)
    if isinstance(block, Records):
        return Records(block.names, tuple(tail(field, rows) for field in block.fields), block.rows - skipped)
    return block[skipped:].copy()


def outline(block: Block) -> object:
    """Its nesting and names, without the types of its numbers."""
    if isinstance(block, Lists):
        return block.kind, outline(block.content)
    return [block.names, *map(outline, block.fields)] if isinstance(block, Records) else None


def cast_like(block: Any, model: Block) -> Block:
    if isinstance(model, Lists):
        return Lists(block.offsets, cast_like(block.content, model.content), block.kind)
    if isinstance(model, Records):
        return Records(block.names, tuple(map(cast_like, block.fields, model.fields)), block.rows)
    return np.asarray(block, model.dtype)


def to_awkward(block: Block) -> Any:
    import awkward as ak

    def layout(part: Block, chars: bool = False) -> Any:
        if isinstance(part, Records):
            return ak.contents.RecordArray([layout(field) for field in part.fields], part.names, part.rows)
        if not isinstance(part, Lists):
            return ak.contents.NumpyArray(part, parameters={"__array__": "char"} if chars else None)
        if isinstance(part.kind, int):
            return ak.contents.RegularArray(layout(part.content), part.kind, rows_of(part))
        offsets, text = ak.index.Index64(part.offsets.astype(np.int64, copy=False)), part.kind == "text"
        parameters = {"__array__": "string"} if text else None
        return ak.contents.ListOffsetArray(offsets, layout(part.content, text), parameters=parameters)

    return ak.Array(layout(block))


def as_array(buffers: Buffers, column: Column, rows: int) -> Any:
    """A NumPy array if every dimension is fixed, else an awkward one."""
    sizes = [size for size in column.dims if size is not None]
    if len(sizes) == len(column.dims):
        return buffers.content.reshape(rows, *sizes)

    def level(depth: int, count: int) -> Block:
        if depth == len(column.dims):
            return buffers.content
        size = column.dims[depth]
        offsets = buffers.offsets[column.dims[:depth].count(None)] if size is None else np.arange(count + 1) * size
        text = column.text and depth == len(column.dims) - 1
        return Lists(offsets, level(depth + 1, int(offsets[-1])), "text" if text else size)

    return to_awkward(level(0, rows))


def number_type(dtype: np.dtype[Any]) -> str | None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        return None
    return dtype.name.replace("float16", "float32")


def kind_of_form(form: Any, dims: tuple[int | None, ...] = (), counter: str = "") -> Kind:
    """Return the type of an awkward form that lies within lists of these sizes."""
    if form.is_unknown:
        return Column("float64", dims, counter=counter)
    if form.is_numpy:
        dtype = number_type(np.dtype(form.primitive))
        return Column(dtype, (*dims, *form.inner_shape), counter=counter) if dtype else NOT_NUMBERS
    if form.parameter("__array__") in ("string", "bytestring") and form.is_list:
        return Column("uint8", (*dims, None), text=True)
    if form.is_list:
        return kind_of_form(form.content, (*dims, form.size if form.is_regular else None), counter)
    if form.is_option or form.is_indexed:
        return kind_of_form(form.content, dims, counter)
    if not form.is_record:
        return NOT_NUMBERS
    fields = tuple((name, kind_of_form(form.content(name), dims, counter)) for name in form.fields)
    struct = Struct(dims, fields, form.is_tuple, counter)
    return struct if any(struct.columns("")) else Unreadable("holds objects with no numbers or text in them")


def field_of_form(form: Any, name: str) -> Any:
    return form.content(name) if form.is_record else form.copy(content=field_of_form(form.content, name))


def column_of(array: Any) -> Column | None:
    """Return the type of an array, or None if it cannot be one column."""
    if hasattr(array, "layout"):
        kind = kind_of_form(array.layout.form)
        return kind if isinstance(kind, Column) else None
    dtype = number_type(np.asarray(array).dtype)
    return Column(dtype, np.shape(array)[1:]) if dtype else None


class MissingValues(ValueError):
    """A column has a null that cannot become NaN, because the column does not hold floats."""


def buffers_of(array: Any, column: Column, name: str) -> Buffers:
    if not hasattr(array, "layout"):
        return Buffers(np.ascontiguousarray(array, column.dtype).reshape(-1))
    import awkward as ak

    layout, offsets = array.layout, []
    for size in (*column.dims, math.inf):
        if layout.is_option and size == math.inf and column.dtype.startswith("float"):
            layout = ak.fill_none(layout, np.dtype(column.dtype).type("nan"), axis=0, highlevel=False)
        if layout.is_option or layout.is_indexed:
            rows, layout = layout.length, layout.project()
            if layout.length != rows:
                raise MissingValues(repr(name))
        if layout.is_numpy or layout.is_unknown:
            break
        layout = layout.to_ListOffsetArray64(True)
        if size is None:
            offsets.append(np.asarray(layout.offsets.data, OFFSET))
        layout = layout.content[: layout.offsets[-1]]
    content = layout.data if layout.is_numpy else ()
    return Buffers(np.ascontiguousarray(content, column.dtype).reshape(-1), tuple(offsets))
