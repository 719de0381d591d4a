"""Names in a query, resolved to columns: branches, stored objects, and collections that share a prefix."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from contrib.errors import did_you_mean
from contrib.query import sequences
from contrib.query.nodes import INT, ROW, Mismatch, Missing, Node, const, node, record
from contrib.query.scalars import index
from contrib.query.schema import MEMBER, Column, Schema, Struct, Unreadable

_SEPARATORS = ("AuxDyn.", "Aux.", ".", "_")
_XAOD_MUON_MASS = 105.6583755
"""MeV. An xAOD file stores no mass for muons."""


class Lengths(NamedTuple):
    """One level of list offsets. Columns that share an `owner` must have the same ones."""

    owner: str
    level: int


class Position(NamedTuple):
    """A place within a column's lists."""

    row: Node
    """Its number among all the lists or values at this depth."""
    depth: int = 0
    """How many of the column's dimensions lie above it."""
    owners: tuple[str, ...] = ()
    """The owner of each list of varying size that lies above it."""


def _owner(name: str, kind: Column | Struct) -> str:
    return f"counter {kind.counter}" if kind.counter else name


def _is_list(kind: Column | Struct) -> bool:
    is_text = isinstance(kind, Column) and kind.text and len(kind.dims) == 1
    return kind.dims[:1] == (None,) and not is_text


@dataclass(eq=False)
class Lookup:
    """The names of one file, and what one query has asked of them."""

    schema: Schema
    leaders: dict[str, str] = field(default_factory=dict)
    """For each owner, a column that gives its lengths if no other is read."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The branches that a whole object in the result lacks, and why."""
    optional: dict[str, bool] = field(default_factory=dict)
    """The names that the query has a default for, and whether this file has each."""

    def first_column(self, name: str) -> str:
        kind = self.schema.kind(name)
        return next(kind.columns(name)) if isinstance(kind, Struct) else name

    def value(self, name: str, at: Position) -> Node:
        """Return what a branch holds at a position."""
        kind = self.schema.kind(name)
        if isinstance(kind, Unreadable):
            raise Mismatch(self.schema.lacks(name))
        if at.depth == len(kind.dims):
            return self._element(name, kind, at)
        size = kind.dims[at.depth]
        if size is None:
            owner = name if at.depth else _owner(name, kind)
            is_text = isinstance(kind, Column) and kind.text and at.depth == len(kind.dims) - 1
            return self.lists(owner, name, at, functools.partial(self.value, name), "text" if is_text else None)
        first = index("*", at.row, const(size))

        def element(item: Node) -> Node:
            return self.value(name, Position(index("+", first, item), at.depth + 1, at.owners))

        return sequences.span(const(0), const(size), element, size)

    def _element(self, name: str, kind: Column | Struct, at: Position) -> Node:
        if isinstance(kind, Column):
            return node("load", at.row, type=kind.dtype, data=(name, at.owners))
        if kind.is_tuple:
            return record(None, [self.value(name + MEMBER + part, at) for part, _ in kind.fields])
        return node("object", at.row, data=Stored(self, name, at.depth, at.owners))

    def lists(
        self, owner: str, name: str, at: Position, element: Callable[[Position], Node], kind: str | None = None
    ) -> Node:
        """Return the list at a position of the named branch."""
        column = self.first_column(name)
        self.leaders.setdefault(owner, column)
        # Deeper offsets are indexed by those above them, so the column counts as read, and its lengths are checked.
        data = (Lengths(owner, len(at.owners)), (column, (*at.owners, owner)) if at.owners else None)
        begin = node("begin", at.row, type=INT, data=data)
        end = node("end", at.row, type=INT, data=data)
        return sequences.span(begin, end, lambda item: element(Position(item, at.depth + 1, (*at.owners, owner))), kind)

    def can_read(self, name: str) -> bool:
        """Whether a whole object can hold this branch. If not, the user is told."""
        kind = self.schema.kind(name)
        if isinstance(kind, Unreadable):
            self.left_out[name] = kind.why
        return not isinstance(kind, Unreadable)


@dataclass(frozen=True)
class Stored:
    """An object that one branch holds whole."""

    lookup: Lookup
    name: str
    depth: int
    owners: tuple[str, ...]

    @property
    def members(self) -> dict[str, str]:
        struct = self.lookup.schema.kind(self.name)
        assert isinstance(struct, Struct)
        return {part: self.name + MEMBER + part for part, _ in struct.fields}

    def field(self, name: str, position: Node) -> Node | None:
        first, dot, rest = name.partition(".")
        if name in self.members:
            return self.lookup.value(self.members[name], Position(position, self.depth, self.owners))
        inner = self.field(first, position) if dot else None
        if inner is None or inner.op != "object":
            return None
        found: Node | None = inner.data.field(rest, inner.args[0])
        return found

    def readable(self) -> list[str]:
        return [part for part, name in self.members.items() if self.lookup.can_read(name)]

    def lacks(self, name: str) -> str:
        return f"{self.name} has no {name!r} in {self.lookup.schema.file}.{did_you_mean(name, self.members)}"


def _beneath(prefix: str, names: dict[str, str]) -> dict[str, str]:
    """Return the names that start with a prefix and a separator, without those."""
    return {
        name.removeprefix(start): column
        for start in (prefix + separator for separator in _SEPARATORS)
        for name, column in names.items()
        if name.startswith(start) and name != start
    }


class Group:
    """The columns with one prefix: a collection, an object such as MET, or with no prefix the event."""

    def __init__(
        self, lookup: Lookup, name: str, members: dict[str, str], aliases: dict[str, str], owner: str = ""
    ) -> None:
        self.lookup = lookup
        self.schema = lookup.schema
        self.name = name
        self.members = members
        self._aliases = aliases
        self.owner = owner
        """Set for the elements of a collection, whose members' first dimension is the collection's own."""
        self.whole: Group | None = None
        """For the elements of a collection, the same columns as one object that holds lists."""
        self._groups: dict[tuple[str, bool], Group | None] = {}

    def _is_readable(self, name: str) -> bool:
        return not isinstance(self.schema.kind(name), Unreadable)

    def _is_list(self, name: str) -> bool:
        kind = self.schema.kind(name)
        return not isinstance(kind, Unreadable) and _is_list(kind)

    @functools.cached_property
    def _elements(self) -> "Group | None":
        """The group of this collection's elements, or None if it is not a collection."""
        names = [self.members[name] for name in ("pt", "px", "PT") if name in self.members]
        leader = next(filter(self._is_readable, [*names, *self.members.values()]), None)
        if leader is None or not self._is_list(leader):
            return None
        split = [column for name, column in self.members.items() if column.endswith(f"{self.name}.{name}")]
        if not all(map(self._is_list, filter(self._is_readable, split))):  # one object, whose first member is a vector
            return None
        kind = self.schema.kind(leader)
        assert not isinstance(kind, Unreadable)
        elements = Group(self.lookup, self.name, self.members, self._aliases, _owner(f"collection {self.name}", kind))
        elements.whole = self
        self.lookup.leaders.setdefault(elements.owner, self.lookup.first_column(leader))
        return elements

    def _subgroup(self, name: str, *, of_aliases: bool = False) -> "Group | None":
        if (name, of_aliases) not in self._groups:
            aliases = _beneath(name, self._aliases)
            members = aliases if of_aliases else _beneath(name, self.members)
            group = Group(self.lookup, f"{self.name}.{name}".lstrip("."), members, aliases, self.owner)
            self._groups[name, of_aliases] = group if members else None
        return self._groups[name, of_aliases]

    def _yields_to_group(self, name: str) -> bool:
        """Whether a branch's name stands for the branches that start with it. An xAOD container is such a shell."""
        kind = self.schema.kind(self.members[name])
        if isinstance(kind, Column):
            return False
        group = self._subgroup(name)
        if group is None:
            return False
        return isinstance(kind, Unreadable) or any(f"{name}Aux" in member for member in group.members.values())

    def field(self, name: str, position: Node) -> Node | None:
        if name in self.members and not self._yields_to_group(name):
            return self._member(self.members[name], position)
        alias = self._aliases.get(name)
        if alias is not None and alias not in self.schema:  # a record that knows its own members
            return self._member(alias, position)
        group = self._subgroup(name)
        if group is None and alias is not None:
            return self._member(alias, position)
        group = group or self._subgroup(name, of_aliases=True)
        if group is not None:
            return group._value(position)
        return self._implied(name, position)

    def _implied(self, name: str, position: Node) -> Node | None:
        """Return a coordinate that the experiment's own classes give, but do not store."""
        if name == "m" and "uon" in self.name and "Aux" in self.members.get("pt", ""):
            return const(_XAOD_MUON_MASS)
        if not self.members.keys() >= {"fUniqueID", "Eta", "Phi"}:
            return None
        if name == "PT":  # in Delphes, missing energy and towers have other names for it
            return self.field("MET", position) or self.field("ET", position)
        if name == "Mass" and "E" not in self.members:  # as in the P4() of Delphes's leptons
            return const(0.0)
        return None

    def _value(self, position: Node) -> Node:
        elements = None if self.owner else self._elements
        if elements is None:
            return node("object", position, data=self)
        leader = self.lookup.leaders[elements.owner]
        return self.lookup.lists(
            elements.owner, leader, Position(position), lambda at: node("object", at.row, data=elements)
        )

    def _member(self, name: str, position: Node) -> Node:
        if not self.owner:
            return self.lookup.value(name, Position(position))
        if self._is_readable(name) and not self._is_list(name):
            raise Mismatch(f"{name} has one value for each event, not one for each of {self.name}.")
        return self.lookup.value(name, Position(position, 1, (self.owner,)))

    def collection(self, kind: str, name: str | None, position: Node) -> Node:
        """`e.Jets("AntiKt4EMTopoJets")`, or `e.Jets()` for the file's usual jets."""
        wanted = name or kind
        candidates = [wanted, wanted.removesuffix("s")]
        if not name:
            candidates.append(f"Analysis{kind}")
        for candidate in candidates:
            group = self._subgroup(candidate)
            if group and any(map(self._is_readable, group.members.values())):
                return group._value(position)
            if candidate in self.members and isinstance(self.schema.kind(candidate), Struct):
                return self._member(candidate, position)
        known = set()
        for member in self.members:
            separator = next(filter(member.__contains__, _SEPARATORS), None)
            if separator:
                known.add(member.partition(separator)[0])
        raise Missing(f"no collection {wanted!r} in {self.schema.file}.{did_you_mean(wanted, sorted(known))}")

    def readable(self) -> list[str]:
        """Return the fields that stand for the whole object in a result."""
        fields = [field for field, name in self.members.items() if self.lookup.can_read(name)]
        if not fields and self.members:
            raise Mismatch(self.schema.lacks(next(iter(self.members.values()))))
        return [field for field in fields if not self.owner or self._is_list(self.members[field])]

    def lacks(self, name: str) -> str:
        if not self.name:
            return self.schema.lacks(name)
        return f"{self.name} has no {name!r} in {self.schema.file}.{did_you_mean(name, self.members)}"


def event(schema: Schema) -> Node:
    return node("object", ROW, data=Group(Lookup(schema), "", {name: name for name in schema}, schema.aliases))
