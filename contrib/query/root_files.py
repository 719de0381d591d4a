"""TTrees and RNTuples, through uproot."""

import bisect
import functools
import math
import queue
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import uproot
from uproot.source.chunk import Chunk, Source
from uproot.source.cursor import Cursor

from contrib.errors import UserError, did_you_mean
from contrib.query.arrays import OFFSET, Array, Buffers, buffers_of, column_of_form, number_type
from contrib.query.files import Bytes, Table
from contrib.query.schema import Column, Schema

# Twice as fast as zlib. `uproot.ZLIB.library` would also change the bytes of the files that this process writes.
uproot.compression._decompress_ZLIB.library = "deflate"


def _source_class(data: Bytes) -> type:
    class Ranges(Source):  # type: ignore[misc]
        """Unlike uproot's own sources, this starts no thread and maps nothing into memory."""

        closed = False

        def __init__(self, file_path: str, **options: Any) -> None:
            super().__init__()
            self._file_path, self._num_bytes = data.location, data.size

        def __enter__(self) -> "Ranges":
            return self

        def __exit__(self, *_: object) -> None:
            pass

        def chunk(self, start: int, stop: int) -> Chunk:
            return self._chunk(start, stop, data.read(start, stop))

        def _chunk(self, start: int, stop: int, found: bytes) -> Chunk:
            return Chunk(self, start, stop, uproot.source.futures.TrivialFuture(found))

        def each(self, ranges: list[tuple[int, int]]) -> Iterator[Chunk]:
            return (self._chunk(*span, found) for span, found in zip(ranges, data.read_all(ranges), strict=True))

        def chunks(self, ranges: list[tuple[int, int]], notifications: queue.Queue[Chunk]) -> list[Chunk]:
            chunks = list(self.each(ranges))
            for chunk in chunks:
                notifications.put(chunk)
            return chunks

    return Ranges


def open_root(data: Bytes, tree: str | None) -> Table:
    file = data.location
    # An absolute name that uproot cannot mistake for "file.root:tree"; the handler ignores it.
    opened = uproot.ReadOnlyFile("/file", handler=_source_class(data), array_cache=None)
    if opened.fEND > data.size:
        raise UserError(f"{file}: the file is truncated: it has {data.size:,} of its {opened.fEND:,} bytes.")
    directory = opened.root_directory
    kinds = ["TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple"]
    trees = list(dict.fromkeys(directory.keys(filter_classname=kinds, cycle=False)))
    if not trees:
        raise UserError(f"{file}: the file holds no TTree or RNTuple.")
    if not tree:
        # NanoAOD and xAOD keep their bookkeeping in further trees.
        events = [name for name in trees if name in ("Events", "CollectionTree")]
        if len(events if len(trees) > 1 else trees) != 1:
            raise UserError(f"{file}: the file holds several trees. Name one of: {', '.join(trees)}.")
        tree = (events or trees)[0]
    tree = tree.strip("/")
    if (name := tree.partition(";")[0]) not in trees:
        near = [other for other in trees if other.endswith(f"/{name}")]
        advice = f" Did you mean {near[0]!r}?" if len(near) == 1 else did_you_mean(name, trees)
        raise UserError(f"{file}: no tree {tree!r}." + (advice or f" It holds: {', '.join(trees)}."))
    found = directory[tree]
    return (_Tree if isinstance(found, uproot.TTree) else _NTuple)(found, file, tree)


def _leaves(parent: Any, prefix: str = "") -> Iterator[tuple[str, tuple[Any, str | None]]]:
    """Each column's name, its branch, and its field if the branch is a list of leaves."""
    for branch in parent.branches:
        name = branch.name.partition("[")[0]
        name = name if name.startswith(prefix.rstrip(".")) else prefix + name
        if branch.branches:
            yield from _leaves(branch, name.rstrip(".") + ".")
        elif len(leaves := branch.member("fLeaves")) > 1:
            yield from ((f"{name}.{leaf.member('fName')}", (branch, leaf.member("fName"))) for leaf in leaves)
        else:
            yield name, (branch, None)


def _field(form: Any, name: str) -> Any:
    return form.content(name) if form.is_record else form.copy(content=_field(form.content, name))


class _Tree(Table):
    def __init__(self, tree: Any, file: str, name: str) -> None:
        self.file, self.tree, self.entries = file, name, int(tree.num_entries)
        self._branches = dict(_leaves(tree))
        self.schema = Schema(self._branches, self._describe, file)

    def _describe(self, name: str) -> Column | None:
        branch, field = self._branches[name]
        try:
            form = branch.interpretation.awkward_form(branch.file)
        except (uproot.interpretation.identify.UnknownInterpretation, uproot.interpretation.objects.CannotBeAwkward):
            return None
        column = column_of_form(_field(form, field) if field else form)
        if column and column.dims[:1] == (None,) and not column.text and branch.count_branch is not None:
            return column._replace(counter=branch.count_branch.name) if _numbers(branch) else column
        return column

    def _boundaries(self) -> Iterable[int]:
        # ROOT ends every branch's basket at the end of a cluster, so the branch with the fewest shows the clusters.
        split = [branch for branch, _ in self._branches.values() if branch.member("fWriteBasket") > 1]
        return min(split, key=lambda branch: branch.member("fWriteBasket")).entry_offsets if split else ()

    def row_bytes(self, name: str) -> float:
        return float(self._branches[name][0].member("fTotBytes")) / max(1, self.entries)

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        readers = {name: _Baskets(*self._branches[name], self.schema.require(name), name) for name in names}
        for first in range(start, stop, step):
            counted: dict[str, Array] = {}
            yield {name: reader.read(first, min(first + step, stop), counted) for name, reader in readers.items()}


def _numbers(branch: Any) -> tuple[np.dtype[Any], int | None] | None:
    """For a branch of plain numbers: their stored type, and if it is jagged the bytes before each entry's."""
    kind, header = branch.interpretation, None
    if type(kind) is uproot.AsJagged:
        kind, header = kind.content, kind.header_bytes
    if type(kind) is uproot.AsDtype and number_type(kind.from_dtype.base) == kind.to_dtype.base.name:
        return kind.from_dtype, header
    return None


class _Baskets:
    """Reads one branch forwards. Plain numbers go from the decompressed baskets to the chunk in a single pass."""

    def __init__(self, branch: Any, field: str | None, column: Column, name: str) -> None:
        self._branch, self._field, self._column, self._name = branch, field, column, name
        self._layout = None if field else _numbers(branch)
        self._last: tuple[int, Any] = (-1, None)

    @functools.cached_property
    def _edges(self) -> list[int]:
        return [int(edge) for edge in self._branch.entry_offsets]

    def _baskets(self, start: int, stop: int) -> Iterator[tuple[Any, int, int]]:
        """Each basket that holds some of the entries, and which of its own those are."""
        branch, edges = self._branch, self._edges
        numbers = range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop))
        seeks, sizes, free = branch.member("fBasketSeek"), branch.member("fBasketBytes"), branch._num_normal_baskets
        wanted = [number for number in numbers if number < free and number != self._last[0]]
        chunks = branch.file.source.each([(int(seeks[at]), int(seeks[at]) + int(sizes[at])) for at in wanted])
        for number in numbers:
            if number >= free:
                self._last = number, branch.basket(number)
            elif number != self._last[0]:
                chunk, context, file = next(chunks), {"basket_num": number}, branch.file
                basket = uproot.models.TBasket.Model_TBasket.read(
                    chunk, Cursor(chunk.start), context, file, file, branch
                )
                self._last = number, basket
            yield self._last[1], max(start - edges[number], 0), min(stop, edges[number + 1]) - edges[number]
        if stop == edges[numbers.stop]:
            self._last = (-1, None)

    def read(self, start: int, stop: int, counted: dict[str, Array]) -> Buffers:
        """`counted` holds this chunk's offsets by counter branch, since one set serves a whole collection."""
        if self._layout is None:
            array = self._branch.array(entry_start=start, entry_stop=stop, array_cache=None)
            return buffers_of(array[self._field] if self._field else array, self._column, self._name)
        stored, header = self._layout
        pieces, size = [], stored.itemsize
        shared = counted.get(self._column.counter)
        offsets, row = shared if shared is not None or header is None else np.zeros(stop - start + 1, OFFSET), 0
        for basket, first, last in self._baskets(start, stop):
            if header is None:
                pieces.append(basket.data[first * size : last * size])
                continue
            if basket.byte_offsets is None:  # ROOT may leave them out where a counter gives them
                self._layout = None
                return self.read(start, stop, counted)
            edges = basket.byte_offsets[first : last + 1]
            pieces.append(_without_headers(basket.data[edges[0] : edges[-1]], edges, header))
            if shared is None and offsets is not None:
                if (edges[1:] < edges[:-1] + header).any():
                    raise ValueError(f"the entry offsets of {self._name} go backwards")
                own = offsets[row : row + len(edges)]
                before = int(own[0])
                np.subtract(edges, int(edges[0]) - before * size, out=own)
                if header:
                    own -= np.arange(0, header * len(own), header, dtype=OFFSET)
                own //= size
                row += last - first
        content = np.concatenate([piece.view(stored.base) for piece in pieces], dtype=self._column.dtype)
        if offsets is not None and self._column.counter:
            counted[self._column.counter] = offsets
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


class _NTuple(Table):
    def __init__(self, ntuple: Any, file: str, name: str) -> None:
        self.file, self.tree, self.entries, self._ntuple = file, name, int(ntuple.num_entries), ntuple
        self.schema = Schema(ntuple.keys(), self._describe, file)

    def _describe(self, name: str) -> Column | None:
        form, path = self._ntuple[name].to_akform()
        return column_of_form(functools.reduce(_field, path, form))

    def _boundaries(self) -> Iterable[int]:
        return (cluster.num_first_entry for cluster in self._ntuple.cluster_summaries)

    def row_bytes(self, name: str) -> float:
        return 8.0 * math.prod(size or 8 for size in self.schema.require(name).dims)

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        whole = {name: self._ntuple[name].array(entry_start=start, entry_stop=stop) for name in names}
        for first in range(0, stop - start, step):
            yield {
                name: buffers_of(whole[name][first : first + step], self.schema.require(name), name) for name in names
            }
