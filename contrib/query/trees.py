"""A TTree. Branches of plain numbers are read by `baskets`, and most others through uproot's interpretation."""

import collections
import functools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import uproot

from contrib.errors import UserError
from contrib.query import misread
from contrib.query.arrays import Buffers, MissingValues, adds_up, buffers_of, in_order, kind_of_form, number_type
from contrib.query.baskets import Branches, Layout, layout_of, plain_numbers, read_branches
from contrib.query.branch_names import BranchNames, Leaf
from contrib.query.files import Bytes, Table, as_user_error, first_line
from contrib.query.schema import NOT_NUMBERS, Column, Kind, Schema, Struct, Unreadable

_TRIAL_ENTRIES = 100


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
        if misread.in_collection(branch):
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
        if isinstance(kind, Unreadable) or plain_numbers(leaf.branch):
            return kind
        return self._tried(name, kind)

    def _kind(self, leaf: Leaf) -> Kind:
        branch = leaf.branch
        if column := misread.column_of(branch):
            return column._replace(counter=self._counter(branch)) if misread.in_collection(branch) else column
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
        columns = {name: kind} if isinstance(kind, Column) else {}
        with as_user_error(self.file):
            found = self._interpreted(name, columns, 0, min(self.entries, _TRIAL_ENTRIES))
        return found if isinstance(found, Unreadable) else kind

    def _interpreted(
        self, name: str, columns: Mapping[str, Column], start: int, stop: int
    ) -> dict[str, Buffers] | Unreadable:
        """Return some columns of one branch, or why sound baskets do not give them. Damaged baskets raise an error."""
        branch, field = self._leaves[name]
        try:
            if misread.column_of(branch):
                found = {name: misread.read(branch, columns[name], start, stop)}
            else:
                library = "np" if field and isinstance(branch.interpretation, uproot.AsDtype) else "ak"
                array = branch.array(entry_start=start, entry_stop=stop, array_cache=None, library=library)
                found = {}
                for own, column in columns.items():
                    path = [field] if field else self.schema.locate(own)[1]
                    found[own] = buffers_of(functools.reduce(operator.getitem, path, array), column, own)
            if not all(in_order(found[own]) and adds_up(found[own], columns[own], stop - start) for own in found):
                raise ValueError("the sizes that it finds do not add up")
            return found
        except (UserError, MemoryError, MissingValues):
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
            is_special = field is not None or misread.column_of(branch)
            self._layouts[name] = None if is_special else layout_of(branch, self.schema.require(name))
        return self._layouts[name]

    def _narrowed(self, names: Sequence[str]) -> Table | None:
        layouts = {name: layout for name in names if (layout := self._layout(name))}
        return Branches(self._data, layouts) if len(layouts) == len(names) else None

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        layouts = {}
        by_branch: dict[str, dict[str, Column]] = collections.defaultdict(dict)
        for name in names:
            if layout := self._layout(name):
                layouts[name] = layout
            else:
                by_branch[self.schema.locate(name)[0]][name] = self.schema.require(name)
        chunks = read_branches(self._data, layouts, start, stop, step)
        for first, chunk in zip(range(start, stop, step), chunks, strict=True):
            for branch, columns in by_branch.items():
                found = self._interpreted(branch, columns, first, min(first + step, stop))
                if isinstance(found, Unreadable):
                    raise UserError(f"{self.file}: branch {branch!r} {found.why}.")
                chunk |= found
            yield chunk
