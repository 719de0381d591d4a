"""TTrees and RNTuples, through uproot."""

import functools
import gc
import queue
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import uproot
from uproot.source.chunk import Chunk, Source

from contrib.errors import UserError, did_you_mean
from contrib.query.arrays import Buffers, buffers_of, column_of_form, field_of_form
from contrib.query.baskets import Branches, Layout, layout_of, plain_numbers, read_branches
from contrib.query.files import Bytes, NoTable, Table
from contrib.query.ntuples import NTuple
from contrib.query.schema import Column, Schema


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

        def chunks(self, ranges: list[tuple[int, int]], notifications: queue.Queue[Chunk]) -> list[Chunk]:
            chunks = [self._chunk(*span, found) for span, found in zip(ranges, data.read_all(ranges), strict=True)]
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
        raise NoTable(f"{file}: the file holds no TTree or RNTuple.")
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
    # A NanoAOD tree is very many objects, none of them garbage, and looking for some takes a third of the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        found = directory[tree]
    finally:
        if collecting:
            gc.enable()
    return _Tree(found, data, tree) if isinstance(found, uproot.TTree) else NTuple(found, data, tree)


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


class _Tree(Table):
    def __init__(self, tree: Any, data: Bytes, name: str) -> None:
        self.file, self.tree, self.entries, self._data = data.location, name, int(tree.num_entries), data
        self._branches = dict(_leaves(tree))
        self._layouts: dict[str, Layout | None] = {}
        self.schema = Schema(self._branches, self._describe, self.file)

    def _describe(self, name: str) -> Column | None:
        branch, field = self._branches[name]
        try:
            form = branch.interpretation.awkward_form(branch.file)
        except (uproot.interpretation.identify.UnknownInterpretation, uproot.interpretation.objects.CannotBeAwkward):
            return None
        column = column_of_form(field_of_form(form, field) if field else form)
        if column and column.dims[:1] == (None,) and not column.text and branch.count_branch is not None:
            return column._replace(counter=branch.count_branch.name) if plain_numbers(branch) else column
        return column

    def _boundaries(self) -> Iterable[int]:
        # ROOT ends every branch's basket at the end of a cluster. A part cut elsewhere would decompress some twice.
        split = [branch for branch, _ in self._branches.values() if branch.member("fWriteBasket") > 1]
        split.sort(key=lambda branch: branch.member("fWriteBasket"))
        fewest, most = (split[0].entry_offsets, split[-1].entry_offsets) if split else ((), ())
        shared = sorted(set(fewest) & set(most))
        return shared if len(shared) > 2 else fewest

    def row_bytes(self, name: str) -> float:
        return float(self._branches[name][0].member("fTotBytes")) / max(1, self.entries)

    def _layout(self, name: str) -> Layout | None:
        if name not in self._layouts:
            branch, field = self._branches[name]
            self._layouts[name] = None if field else layout_of(branch, self.schema.require(name))
        return self._layouts[name]

    def _narrowed(self, names: Sequence[str]) -> Table | None:
        layouts = {name: layout for name in names if (layout := self._layout(name))}
        return Branches(self._data, layouts) if len(layouts) == len(names) else None

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        branches = {name: self._layout(name) or functools.partial(self._interpreted, name) for name in names}
        return read_branches(self._data, branches, start, stop, step)

    def _interpreted(self, name: str, start: int, stop: int) -> Buffers:
        """A branch that needs uproot's interpretation: text, nested vectors, packed floats, a list of leaves."""
        branch, field = self._branches[name]
        array = branch.array(entry_start=start, entry_stop=stop, array_cache=None)
        return buffers_of(array[field] if field else array, self.schema.require(name), name)
