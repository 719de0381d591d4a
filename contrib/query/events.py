"""Names in a query, resolved to columns: branches, and collections in xAOD, PHYSLITE and NanoAOD naming."""

import functools
from typing import NamedTuple

from contrib.errors import did_you_mean
from contrib.query import sequences
from contrib.query.nodes import INT, ROW, Mismatch, Node, const, node
from contrib.query.scalars import index
from contrib.query.schema import Column, Schema

_SEPARATORS = ("AuxDyn.", "Aux.", ".", "_")
_XAOD_MUON_MASS = 105.6583755
"""MeV. An xAOD file stores no mass for muons."""


class Lengths(NamedTuple):
    """One level of list offsets. Columns that share an `owner` must have the same ones."""

    owner: str
    level: int


class Group:
    """The columns with one prefix: a collection, an object such as MET, or with no prefix the event."""

    def __init__(self, schema: Schema, name: str, members: dict[str, str], owners: dict[str, dict[str, None]]) -> None:
        self.schema, self.name, self.members, self.owners = schema, name, members, owners
        self.owner = ""
        """Set for a collection, whose members' first dimension is the collection's own."""
        self._groups: dict[str, Group | None] = {}

    @functools.cached_property
    def _leader(self) -> str | None:
        """The column that says whether this is a collection, and gives its lengths if no other is read."""
        names = [self.members[name] for name in ("pt", "px") if name in self.members] + list(self.members.values())
        return next((name for name in names if self.schema[name]), None)

    def _subgroup(self, name: str) -> "Group | None":
        if name not in self._groups:
            members = {
                field[len(prefix) :]: column
                for prefix in (name + separator for separator in _SEPARATORS)
                for field, column in self.members.items()
                if field.startswith(prefix) and field != prefix
            }
            group = Group(self.schema, f"{self.name}.{name}".lstrip("."), members, self.owners)
            self._groups[name] = group if group._leader else None
        return self._groups[name]

    def field(self, name: str, position: Node) -> Node | None:
        if (column := self.schema[self.members[name]] if name in self.members else None) is not None:
            return self._column(self.members[name], column, position)
        if (group := self._subgroup(name)) is not None:
            return group._value(position, self.owner)
        if name == "m" and "uon" in self.name and "Aux" in self.members.get("pt", ""):
            return const(_XAOD_MUON_MASS)
        return None

    def _value(self, position: Node, inherited: str) -> Node:
        assert self._leader
        column = self.schema.require(self._leader)
        if inherited or column.dims[:1] != (None,) or (column.text and len(column.dims) == 1):
            self.owner = inherited
            return node("object", position, data=self)
        self.owner = f"counter {column.counter}" if column.counter else f"collection {self.name}"
        self.owners.setdefault(self.owner, {})[self._leader] = None
        return _lists(Lengths(self.owner, 0), position, lambda item: node("object", item, data=self))

    def _column(self, name: str, column: Column, position: Node) -> Node:
        if self.owner and column.dims[:1] != (None,):
            raise Mismatch(f"{name} has one value for each event, not one for each of {self.name}.")
        first_owner = self.owner or (f"counter {column.counter}" if column.counter else name)

        def level(depth: int, at: Node) -> Node:
            if depth == len(column.dims):
                return node("load", at, type=column.dtype, data=(name, first_owner))
            inner = functools.partial(level, depth + 1)
            if (size := column.dims[depth]) is not None:
                first = index("*", at, const(size))
                return sequences.span(const(0), const(size), lambda item: inner(index("+", first, item)), size)
            lengths = Lengths(name if depth else first_owner, column.dims[:depth].count(None))
            self.owners.setdefault(lengths.owner, {})[name] = None
            # Deeper offsets are indexed by the first level's, so the two must be checked against each other.
            return _lists(lengths, at, inner, column.text and depth == len(column.dims) - 1, (name, first_owner))

        return level(1 if self.owner else 0, position)

    def collection(self, kind: str, name: str | None, position: Node) -> Node:
        """`e.Jets("AntiKt4EMTopoJets")`, or `e.Jets()` for the file's usual jets."""
        wanted = name or kind
        for candidate in (wanted, wanted.removesuffix("s"), *([] if name else [f"Analysis{kind}"])):
            if (group := self._subgroup(candidate)) is not None:
                return group._value(position, self.owner)
        splits = (next(filter(field.__contains__, _SEPARATORS), "") for field in self.members)
        known = {field.partition(split)[0] for field, split in zip(self.members, splits, strict=True) if split}
        raise Mismatch(f"no collection {wanted!r} in {self.schema.file}.{did_you_mean(wanted, sorted(known))}")

    def readable(self) -> list[str]:
        """The fields that stand for the whole object in a result."""
        columns = {field: self.schema[name] for field, name in self.members.items()}
        return [field for field, column in columns.items() if column and (not self.owner or column.dims[:1] == (None,))]

    def lacks(self, name: str) -> str:
        if not self.name or name in self.members:
            return self.schema.lacks(self.members.get(name, name))
        return f"{self.name} has no {name!r} in {self.schema.file}.{did_you_mean(name, self.members)}"


def _lists(
    lengths: Lengths, at: Node, element: sequences.Function, text: bool = False, column: tuple[str, str] | None = None
) -> Node:
    data = (lengths, column if lengths.level else None)
    begin, end = (node(op, at, type=INT, data=data) for op in ("begin", "end"))
    return sequences.span(begin, end, element, "text" if text else None)


def event(schema: Schema) -> Node:
    return node("object", ROW, data=Group(schema, "", {name: name for name in schema}, {}))
