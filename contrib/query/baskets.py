"""A TTree's branches of plain numbers, which go from their baskets to a chunk in a single pass."""

import bisect
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import uproot

from contrib.errors import UserError
from contrib.query import compression
from contrib.query.arrays import OFFSET, Array, Buffers, number_type, offsets_of
from contrib.query.files import Bytes, Table
from contrib.query.schema import Column

_KEY = struct.Struct(">6xi4xh")
"""Where a basket's key holds the size of the uncompressed basket, and its own size."""


class _Basket(NamedTuple):
    data: Array
    byte_offsets: Array | None
    counted: bool = False
    """Its entries have the sizes that the counter branch gives."""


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
    path: str
    counter: "Layout | None"
    lacks_offsets: bool
    """ROOT can be told to leave out the offsets that a counter gives."""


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
    count = branch.num_baskets - len(branch.embedded_baskets)
    features = branch.member("fIOFeatures", none_if_missing=True)
    starts, sizes = (branch.member(name)[:count].tolist() for name in ("fBasketSeek", "fBasketBytes"))
    embedded = [_Basket(basket.data, basket.byte_offsets) for basket in branch.embedded_baskets]
    counter = _counter_of(branch) if column.counter and numbers[1] == 0 else None
    lacks_offsets = False
    if numbers[1] is not None:
        is_told = features is not None and features.member("fIOBits")
        lacks_offsets = bool(is_told) or any(basket.byte_offsets is None for basket in embedded)
    if lacks_offsets and counter is None:
        return None
    ranges = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    edges = list(map(int, branch.entry_offsets))
    return Layout(column, *numbers, edges, ranges, embedded, branch.object_path, counter, lacks_offsets)


def _counter_of(branch: Any) -> Layout | None:
    if branch.count_branch is None or branch.count_branch.num_entries < branch.num_entries:
        return None
    stored, header = plain_numbers(branch.count_branch) or (None, None)
    if stored is None or stored.kind not in "iu" or header is not None:
        return None
    return layout_of(branch.count_branch, Column(stored.name))


def _decoded(stored: bytes) -> _Basket:
    """A basket is a key, then its entries, and then their offsets if their sizes vary."""
    size, key_size = _KEY.unpack_from(stored)
    border = int.from_bytes(stored[key_size - 5 : key_size - 1]) - key_size
    data = compression.decompress(memoryview(stored)[key_size:], size)
    if border == size:
        return _Basket(data, None)
    byte_offsets = data[border:].view(">i4")[1:] - key_size
    byte_offsets[-1] = border
    return _Basket(data[:border], byte_offsets)


def _counted(stored: bytes, byte_offsets: Array) -> _Basket:
    """A jagged basket ends with its offsets, which can be most of it, and which the counter has already given."""
    size, key_size = _KEY.unpack_from(stored)
    ending = np.empty(len(byte_offsets) + 1, ">i4")
    np.add(byte_offsets, key_size, out=ending[1:])
    ending[0] = len(byte_offsets)
    ending[-1] = 0
    if size == int(byte_offsets[-1]) + ending.nbytes:
        data = compression.all_but(ending.view(np.uint8), memoryview(stored)[key_size:], size)
        if data is not None:
            return _Basket(data, byte_offsets, True)
    basket = _decoded(stored)
    return basket._replace(counted=np.array_equal(np.asarray(basket.byte_offsets), byte_offsets))


class Counters:
    """The counter branches of one part of a tree, each read once."""

    def __init__(self, data: Bytes, start: int, stop: int) -> None:
        self._data, self._start, self._stop = data, start, stop
        self._counts: dict[str, Array] = {}
        self._sums: dict[str, Array | None] = {}
        self._latest: dict[str, tuple[tuple[int, int], Array]] = {}

    def counts(self, layout: Layout, start: int, stop: int) -> Array:
        if (name := layout.path) not in self._counts:
            self._counts[name] = BranchReader(self._data, layout, self).read(self._start, self._stop).content
        return self._counts[name][start - self._start : stop - self._start]

    def offsets(self, layout: Layout, start: int, stop: int) -> Array | None:
        """Return the offsets that a branch's counter gives, from 0. A collection's branches get the same array."""
        if layout.counter is None or start < self._start or stop > self._stop:
            return None
        if (name := layout.counter.path) not in self._sums:
            counts = self.counts(layout.counter, self._start, self._stop)
            self._sums[name] = offsets_of(counts, OFFSET) if counts.min() >= 0 else None
        if (sums := self._sums[name]) is None:
            return None
        if name not in self._latest or self._latest[name][0] != (start, stop):
            own = sums[start - self._start : stop - self._start + 1]
            self._latest[name] = (start, stop), own - own[0] if own[0] else own
        return self._latest[name][1]


class BranchReader:
    """Reads one branch forwards."""

    def __init__(self, data: Bytes, layout: Layout, counters: Counters) -> None:
        self._data, self._layout, self._counters = data, layout, counters
        self._last: tuple[int, Any] = (-1, None)

    def _basket(self, number: int, stored: bytes) -> _Basket:
        if self._layout.lacks_offsets:
            return self._with_offsets(_decoded(stored), number)
        offsets = self._counters.offsets(self._layout, *self._layout.edges[number : number + 2])
        return _decoded(stored) if offsets is None else _counted(stored, offsets * self._layout.stored.itemsize)

    def _with_offsets(self, basket: _Basket, number: int) -> _Basket:
        """Give a basket the offsets that its counter implies, if the branch does not store them."""
        layout = self._layout
        if not layout.lacks_offsets or layout.counter is None:
            return basket
        counts = BranchReader(self._data, layout.counter, self._counters).read(*layout.edges[number : number + 2])
        byte_offsets = offsets_of(counts.content) * layout.stored.itemsize
        return _Basket(basket.data, byte_offsets if byte_offsets[-1] == len(basket.data) else None)

    def _check(self, basket: _Basket, entries: int) -> None:
        """The sizes must fit the branch's type. They do not where uproot has taken the type for another."""
        header = self._layout.header
        size = self._layout.stored.itemsize
        if basket.counted:
            return
        if header is None:
            fits = len(basket.data) == entries * size
        elif basket.byte_offsets is None or len(basket.byte_offsets) != entries + 1:
            fits = False
        else:
            fits = (int(basket.byte_offsets[-1] - basket.byte_offsets[0]) - entries * header) % size == 0
        if not fits:
            name = self._layout.path.partition(":")[2]
            raise UserError(f"{self._data.location}: the entries of branch {name!r} do not have the size of its type.")

    def _baskets(self, start: int, stop: int) -> Iterator[tuple[Any, int, int]]:
        """Yield each basket that holds some of these entries, with the range of those entries within the basket."""
        edges, ranges = self._layout.edges, self._layout.ranges
        numbers = range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop))
        fetched = iter(self._data.read_all([ranges[at] for at in numbers if at < len(ranges) and at != self._last[0]]))
        for number in numbers:
            if number >= len(ranges):
                self._last = number, self._with_offsets(self._layout.embedded[number - len(ranges)], number)
            elif number != self._last[0]:
                self._last = number, self._basket(number, next(fetched))
            self._check(self._last[1], edges[number + 1] - edges[number])
            yield self._last[1], max(start - edges[number], 0), min(stop, edges[number + 1]) - edges[number]
        if stop == edges[numbers.stop]:
            self._last = (-1, None)

    def read(self, start: int, stop: int) -> Buffers:
        column, stored, header = self._layout[:3]
        baskets, size = list(self._baskets(start, stop)), stored.itemsize
        offsets: tuple[Array, ...] = ()
        if header is None:
            pieces = [basket.data[first * size : last * size] for basket, first, last in baskets]
        else:
            edges = [basket.byte_offsets[first : last + 1] for basket, first, last in baskets]
            shared = self._counters.offsets(self._layout, start, stop) if all(x.counted for x, *_ in baskets) else None
            offsets = (_offsets(edges, header, size) if shared is None else shared,)
            pieces = [_numbers(basket.data, own, header) for (basket, *_), own in zip(baskets, edges, strict=True)]
        return Buffers(np.concatenate([piece.view(stored.base) for piece in pieces], dtype=column.dtype), offsets)


def _offsets(edges: Sequence[Array], header: int, size: int) -> Array:
    """Convert the baskets' byte offsets to one array of offsets that count numbers."""
    lengths = np.concatenate([own[1:] - own[:-1] for own in edges])
    if lengths.min() < header:
        raise ValueError("a basket's entry offsets are out of order")
    lengths -= header
    lengths //= size
    return offsets_of(lengths, OFFSET)


def _numbers(data: Array, edges: Array, header: int) -> Array:
    """Return the bytes of some entries, without the header that a std::vector has before each entry."""
    data = data[edges[0] : edges[-1]]
    if not header:
        return data
    unit = np.dtype(np.uint16 if header % 2 == 0 and not (edges & 1).any() else np.uint8)
    kept, starts = np.ones(len(data) // unit.itemsize, bool), (edges[:-1] - edges[0]).astype(np.intp) // unit.itemsize
    for position in range(header // unit.itemsize):
        kept[position:][starts] = False
    return data.view(unit)[kept].view(np.uint8)


def read_branches(
    data: Bytes, layouts: Mapping[str, Layout], start: int, stop: int, step: int
) -> Iterator[dict[str, Buffers]]:
    counters = Counters(data, start, stop)
    counting = {layout.counter.path for layout in layouts.values() if layout.counter}
    readers = {name: BranchReader(data, layout, counters) for name, layout in layouts.items()}
    for first in range(start, stop, step):
        last = min(first + step, stop)
        chunk = {}
        for name, layout in layouts.items():
            if layout.path in counting:
                chunk[name] = Buffers(counters.counts(layout, first, last))
            else:
                chunk[name] = readers[name].read(first, last)
        yield chunk


class Branches(Table):
    """Some branches of a tree that is no longer open."""

    def __init__(self, data: Bytes, layouts: Mapping[str, Layout]) -> None:
        self.file, self._path, self._layouts = data.location, data.path, layouts

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        data = Bytes(self._path, self.file)
        with data.stream:
            yield from read_branches(data, {name: self._layouts[name] for name in names}, start, stop, step)
