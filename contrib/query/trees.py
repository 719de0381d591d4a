"""A TTree. Branches of plain numbers are read by `baskets`, and all others through uproot's interpretation."""

import functools
import operator
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import uproot

from contrib.errors import UserError
from contrib.query.arrays import OFFSET, Buffers, buffers_of, kind_of_form, number_type, offsets_of
from contrib.query.baskets import Branches, Layout, Reader, layout_of, plain_numbers, read_branches
from contrib.query.branch_names import BranchNames, Leaf
from contrib.query.files import Bytes, Table, as_user_error, first_line
from contrib.query.schema import NOT_NUMBERS, Column, Kind, Schema, Struct, Unreadable

_TRIAL_ENTRIES = 100
_COLLECTION_MEMBER = (31, 41)
"""A branch's fType, if it is a member of the objects in a split TClonesArray or STL collection."""
_IS_REFERENCED = 1 << 4


def _is_object_bits(branch: Any) -> bool:
    """Whether it is TObject::fBits, stored with entries of varying size."""
    is_bits = branch.member("fStreamerType", none_if_missing=True) == uproot.const.kBits
    return bool(is_bits and branch.member("fEntryOffsetLen"))


def _object_bits(branch: Any, start: int, stop: int) -> Buffers:
    """Two more bytes follow the bits of an object that a TRef points to. uproot does not know of them."""
    bits: list[int] = []
    counts = []
    entries = branch.array(uproot.AsJagged(uproot.AsDtype("u1")), start, stop, array_cache=None, library="np")
    for entry in entries:
        before = len(bits)
        position = 0
        while position < len(entry):
            bits += struct.unpack_from(">I", entry, position)
            position += 6 if bits[-1] & _IS_REFERENCED else 4
        counts.append(len(bits) - before)
    if branch.member("fType") not in _COLLECTION_MEMBER:
        return Buffers(np.array(bits, np.uint32))
    return Buffers(np.array(bits, np.uint32), (offsets_of(np.array(counts), OFFSET),))


def _basket_starts(branch: Any) -> list[int]:
    """uproot's `entry_offsets` raises an error for an odd branch, which must not stop queries on the others."""
    return list(branch.member("fBasketEntry")[: branch.member("fWriteBasket") + 1].tolist())


class Tree(Table):
    def __init__(self, tree: Any, data: Bytes, name: str) -> None:
        self.file, self.tree, self._data = data.location, name, data
        names = BranchNames(tree)
        self._leaves = names.leaves
        self._names = {id(leaf.branch): name for name, leaf in names.leaves.items() if leaf.field is None}
        self.entries = int(tree.num_entries)
        if not self.entries:  # a program that fills each branch by itself can forget to give the tree a length
            self.entries = max((int(leaf.branch.num_entries) for leaf in self._leaves.values()), default=0)
        self.slow_to_read = tree.file.fCompress // 100 == uproot.const.kLZMA
        self._layouts: dict[str, Layout | None] = {}
        self.schema = Schema(self._leaves, self._describe, self.file, names.aliases)

    def _counter(self, branch: Any) -> str:
        """Name what gives the lengths of a branch's lists, if other branches can share it."""
        if branch.member("fType", none_if_missing=True) in _COLLECTION_MEMBER:
            size = f"{branch.parent.name}_size"  # Delphes writes this beside each collection
            if size in self._leaves and branch.tree.get(branch.parent.name) is branch.parent:
                return size
        return self._names.get(id(branch.count_branch), "")

    def _describe(self, name: str) -> Kind:
        leaf = self._leaves[name]
        if leaf.branch.num_entries < self.entries:
            return Unreadable(f"has only {leaf.branch.num_entries:,} of the tree's {self.entries:,} entries")
        try:
            kind = self._kind(leaf)
            if leaf.branch.entry_offsets[-1] < self.entries:
                return Unreadable("has lost some of its baskets")
        except (UserError, MemoryError):
            raise
        except Exception as error:  # uproot raises many kinds for a type that it does not know
            return Unreadable(f"is one that uproot cannot read as an array ({first_line(error)})")
        if isinstance(kind, Unreadable) or _is_object_bits(leaf.branch) or plain_numbers(leaf.branch):
            return kind
        return self._tried(name, kind)

    def _kind(self, leaf: Leaf) -> Kind:
        branch = leaf.branch
        if _is_object_bits(branch):
            dims = (None,) if branch.member("fType") in _COLLECTION_MEMBER else ()
            return Column("uint32", dims, counter=self._counter(branch))
        interpretation = branch.interpretation
        if isinstance(interpretation, uproot.interpretation.identify.UnknownInterpretation):
            raise interpretation
        if leaf.field is None:
            form = interpretation.awkward_form(branch.file)
            return kind_of_form(form, counter=self._counter(branch) if form.is_list and not form.is_regular else "")
        is_jagged = isinstance(interpretation, uproot.AsJagged)
        leaves = (interpretation.content if is_jagged else interpretation).to_dtype
        field = leaves.base[leaf.field]
        dtype = number_type(field.base)
        if dtype is None:
            return NOT_NUMBERS
        dims = (*leaves.shape, *field.shape)
        return Column(dtype, (None, *dims) if is_jagged else dims)

    def _tried(self, name: str, kind: Column | Struct) -> Kind:
        """uproot finds that it cannot read some classes only when it meets one, so the first entries are read now."""
        leaf = self._leaves[name]
        stop = min(self.entries, _TRIAL_ENTRIES)
        with as_user_error(self.file):
            array = self._array(leaf.branch, 0, stop, leaf_list=leaf.field is not None)
        return array if isinstance(array, Unreadable) else kind

    def _array(self, branch: Any, start: int, stop: int, *, leaf_list: bool) -> Any:
        """Return uproot's array, or why it cannot make one from sound baskets. Damaged baskets raise an error."""
        library = "np" if leaf_list and isinstance(branch.interpretation, uproot.AsDtype) else "ak"
        try:
            return branch.array(entry_start=start, entry_stop=stop, array_cache=None, library=library)
        except (UserError, MemoryError):
            raise
        except Exception as error:
            edges = branch.entry_offsets
            for number in range(branch.num_baskets):
                if edges[number] < stop and start < edges[number + 1]:
                    branch.basket(number)
            return Unreadable(f"holds {branch.typename}, which uproot cannot read here ({first_line(error)})")

    def _boundaries(self) -> Iterable[int]:
        # ROOT ends every branch's basket at the end of a cluster. A part cut elsewhere would decompress some twice.
        split = [branch for branch, _ in self._leaves.values() if branch.member("fWriteBasket") > 1]
        if not split:
            return ()
        split.sort(key=lambda branch: branch.member("fWriteBasket"))
        fewest, most = _basket_starts(split[0]), _basket_starts(split[-1])
        shared = sorted(set(fewest) & set(most))
        return shared if len(shared) > 2 else fewest

    def _leaf(self, name: str) -> Leaf:
        return self._leaves[self.schema.locate(name)[0]]

    def row_bytes(self, name: str) -> float:
        branch, _ = self.schema.locate(name)
        kind = self.schema.kind(branch)
        columns = len(list(kind.columns(branch))) if isinstance(kind, Struct) else 1
        return float(self._leaf(name).branch.member("fTotBytes")) / max(1, self.entries) / columns

    def _layout(self, name: str) -> Layout | None:
        if name not in self._layouts:
            branch, field = self._leaf(name)
            is_special = field is not None or _is_object_bits(branch)
            self._layouts[name] = None if is_special else layout_of(branch, self.schema.require(name))
        return self._layouts[name]

    def _narrowed(self, names: Sequence[str]) -> Table | None:
        layouts = {name: layout for name in names if (layout := self._layout(name))}
        return Branches(self._data, layouts) if len(layouts) == len(names) else None

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        latest: dict[int, tuple[int, Any]] = {}
        """By branch, the first entry and the array of this chunk. An object's columns all come from one."""

        def interpreted(name: str, first: int, last: int) -> Buffers:
            branch, field = self._leaf(name)
            if _is_object_bits(branch):
                return _object_bits(branch, first, last)
            if id(branch) not in latest or latest[id(branch)][0] != first:
                latest[id(branch)] = first, self._array(branch, first, last, leaf_list=field is not None)
            array = latest[id(branch)][1]
            own, path = self.schema.locate(name)
            if isinstance(array, Unreadable):
                raise UserError(f"{self.file}: branch {own!r} {array.why}.")
            column = functools.reduce(operator.getitem, [field] if field else path, array)
            return buffers_of(column, self.schema.require(name), name)

        readers: dict[str, Layout | Reader] = {}
        for name in names:
            readers[name] = self._layout(name) or functools.partial(interpreted, name)
        return read_branches(self._data, readers, start, stop, step)
