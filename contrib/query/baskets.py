"""A TTree's branches of plain numbers, which go from uproot's baskets to a chunk in a single pass."""

import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import uproot
from uproot.models.TBasket import Model_TBasket
from uproot.source.chunk import Chunk
from uproot.source.cursor import Cursor

from contrib.query.arrays import OFFSET, Array, Buffers, number_type
from contrib.query.files import Bytes, Table
from contrib.query.schema import Column

# Twice as fast as zlib. `uproot.ZLIB.library` would also change the bytes of the files that this process writes.
uproot.compression._decompress_ZLIB.library = "deflate"


class _Basket(NamedTuple):
    data: Array
    byte_offsets: Array | None


class Layout(NamedTuple):
    """All that reading a branch needs, without the tree."""

    column: Column
    stored: np.dtype[Any]
    header: int | None
    """If it is jagged, the bytes before each entry's numbers."""
    edges: list[int]
    ranges: list[tuple[int, int]]
    embedded: list[_Basket]
    """The last baskets, which lie within the tree."""


def plain_numbers(branch: Any) -> tuple[np.dtype[Any], int | None] | None:
    kind, header = branch.interpretation, None
    if type(kind) is uproot.AsJagged:
        kind, header = kind.content, kind.header_bytes
    if type(kind) is uproot.AsDtype and number_type(kind.from_dtype.base) == kind.to_dtype.base.name:
        return kind.from_dtype, header
    return None


def layout_of(branch: Any, column: Column) -> Layout | None:
    if (numbers := plain_numbers(branch)) is None:
        return None
    count, features = branch._num_normal_baskets, branch.member("fIOFeatures", none_if_missing=True)
    starts, sizes = (branch.member(name)[:count].tolist() for name in ("fBasketSeek", "fBasketBytes"))
    embedded = [_Basket(basket.data, basket.byte_offsets) for basket in branch.embedded_baskets]
    # ROOT can be told to leave out the offsets that a counter gives.
    no_offsets = (features is not None and features.member("fIOBits")) or any(x.byte_offsets is None for x in embedded)
    if numbers[1] is not None and no_offsets:
        return None
    ranges = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    return Layout(column, *numbers, [int(edge) for edge in branch.entry_offsets], ranges, embedded)


class _Owner(uproot.behaviors.TBranch.TBranch):  # type: ignore[misc]
    """Stands in for a basket's branch, file and source, of which uproot asks only the name when it decodes one."""

    file_path = "this file"


_OWNER = _Owner()


def _decoded(stored: bytes) -> Any:
    """`Model_TBasket.read`, less its hooks and bookkeeping, which take as long as inflating a small basket does."""
    basket = Model_TBasket.__new__(Model_TBasket)
    basket._members, basket._parent, basket._cursor = {}, _OWNER, Cursor(0)
    basket.read_members(Chunk.wrap(_OWNER, np.frombuffer(stored, np.uint8)), Cursor(0), {}, _OWNER)
    return basket


class BranchReader:
    """Reads one branch forwards."""

    def __init__(self, data: Bytes, layout: Layout) -> None:
        self._data, self._layout = data, layout
        self._last: tuple[int, Any] = (-1, None)

    def _baskets(self, start: int, stop: int) -> Iterator[tuple[Any, int, int]]:
        """Each basket that holds some of the entries, and which of its own those are."""
        edges, ranges = self._layout.edges, self._layout.ranges
        numbers = range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop))
        fetched = iter(self._data.read_all([ranges[at] for at in numbers if at < len(ranges) and at != self._last[0]]))
        for number in numbers:
            if number >= len(ranges):
                self._last = number, self._layout.embedded[number - len(ranges)]
            elif number != self._last[0]:
                self._last = number, _decoded(next(fetched))
            yield self._last[1], max(start - edges[number], 0), min(stop, edges[number + 1]) - edges[number]
        if stop == edges[numbers.stop]:
            self._last = (-1, None)

    def read(self, start: int, stop: int, counted: dict[str, Array]) -> Buffers:
        """`counted` holds this chunk's offsets by counter branch, since one set serves a whole collection."""
        column, stored, header = self._layout[:3]
        pieces, size = [], stored.itemsize
        shared = counted.get(column.counter)
        offsets, row = shared if shared is not None or header is None else np.zeros(stop - start + 1, OFFSET), 0
        for basket, first, last in self._baskets(start, stop):
            if header is None:
                pieces.append(basket.data[first * size : last * size])
                continue
            edges = basket.byte_offsets[first : last + 1]
            pieces.append(_without_headers(basket.data[edges[0] : edges[-1]], edges, header))
            if shared is None and offsets is not None:
                if (
                    len(edges) != last - first + 1
                    or (edges[1:] < (edges[:-1] + header if header else edges[:-1])).any()
                ):
                    raise ValueError("a basket's entry offsets are out of order")
                own = offsets[row : row + len(edges)]
                np.subtract(edges, int(edges[0]) - int(own[0]) * size, out=own)
                if header:
                    own -= np.arange(0, header * len(own), header, dtype=OFFSET)
                own //= size
                row += last - first
        content = np.concatenate([piece.view(stored.base) for piece in pieces], dtype=column.dtype)
        if offsets is not None and column.counter:
            counted[column.counter] = offsets
        return Buffers(content, () if offsets is None else (offsets,))


def _without_headers(data: Array, edges: Array, header: int) -> Array:
    """Drop the size and version that a std::vector has before each entry's numbers."""
    if not header:
        return data
    unit = np.dtype(np.uint16 if header % 2 == 0 and not (edges & 1).any() else np.uint8)
    kept, starts = np.ones(len(data) // unit.itemsize, bool), (edges[:-1] - edges[0]).astype(np.intp) // unit.itemsize
    for position in range(header // unit.itemsize):
        kept[position:][starts] = False
    return data.view(unit)[kept].view(np.uint8)


def read_branches(readers: Mapping[str, Any], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
    for first in range(start, stop, step):
        counted: dict[str, Array] = {}
        yield {name: reader.read(first, min(first + step, stop), counted) for name, reader in readers.items()}


class Branches(Table):
    """Some branches of a tree that is no longer open."""

    def __init__(self, data: Bytes, layouts: Mapping[str, Layout]) -> None:
        self.file, self._path, self._layouts = data.location, data.path, layouts

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        data = Bytes(self._path, self.file)
        with data.stream:
            yield from read_branches(
                {name: BranchReader(data, self._layouts[name]) for name in names}, start, stop, step
            )
