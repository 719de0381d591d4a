"""The columns of a table and their types."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from contrib.errors import UserError, did_you_mean

MEMBER = "->"


class QueryWarning(UserWarning):
    """A result lacks a branch that the user may expect in it."""


class Column(NamedTuple):
    dtype: str
    dims: tuple[int | None, ...] = ()
    """The size of each dimension within a row; None where it varies."""
    text: bool = False
    """The last dimension is a string's bytes."""
    counter: str = ""
    """Columns with the same counter have lists of the same lengths."""


class Unreadable(NamedTuple):
    why: str
    """Ends the sentence "branch 'x' ..."."""


class Struct(NamedTuple):
    """An object that is stored whole, or lists of such. Each of its numbers is a column, named `branch->a->b`."""

    dims: tuple[int | None, ...]
    """The sizes of the lists that it lies in, outermost first. The `dims` of each field start with these."""
    fields: tuple[tuple[str, "Kind"], ...]
    is_tuple: bool = False
    counter: str = ""

    def columns(self, name: str) -> Iterator[str]:
        for field, kind in self.fields:
            if isinstance(kind, Struct):
                yield from kind.columns(name + MEMBER + field)
            elif isinstance(kind, Column):
                yield name + MEMBER + field


Kind: TypeAlias = Column | Struct | Unreadable
NOT_NUMBERS = Unreadable("holds objects that are not numbers, text or lists of those")


class Schema(Mapping[str, Column | None]):
    """Each column's type, or None if it is an object or cannot be read.

    Types are found on demand, because an ATLAS file's take seconds. An alias is a further name that a query can use.
    """

    def __init__(
        self,
        names: Iterable[str],
        describe: Callable[[str], Kind | None],
        file: str = "",
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self._names = dict.fromkeys(names)
        self._describe = describe
        self.file = file
        self.aliases = dict(aliases or {})
        self.described: dict[str, Kind] = {}

    def locate(self, name: str) -> tuple[str, list[str]]:
        """Return the branch that holds a column, and the fields that lead to the column within it."""
        if name in self._names:
            return name, []
        branch, *path = name.split(MEMBER)
        return self.aliases.get(branch, branch), path

    def kind(self, name: str) -> Kind:
        branch, path = self.locate(name)
        if branch not in self.described:
            if branch not in self._names and branch not in self.aliases:
                raise KeyError(name)
            self.described[branch] = self._describe(branch) or NOT_NUMBERS
        kind = self.described[branch]
        for field in path:
            if not isinstance(kind, Struct):
                raise KeyError(name)
            kind = dict(kind.fields)[field]
        return kind

    def __getitem__(self, name: str) -> Column | None:
        kind = self.kind(name)
        return kind if isinstance(kind, Column) else None

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def frozen(self) -> "Schema":
        """Return the types found so far, with no hold on the file."""
        frozen = Schema(self._names, self.described.__getitem__, self.file, self.aliases)
        frozen.described = self.described
        return frozen

    def agrees_with(self, other: "Schema") -> bool:
        """Whether the other has the same names, and the same types as far as these are found."""
        if list(self) != list(other) or self.aliases != other.aliases:
            return False
        return all(other.kind(name) == kind for name, kind in self.described.items())

    def with_column(self, name: str, column: Column) -> "Schema":
        def describe(asked: str) -> Kind:
            return column if asked == name else self.kind(asked)

        return Schema([*self, name], describe, self.file, self.aliases)

    def require(self, name: str, place: str = "") -> Column:
        if column := self.get(name):
            return column
        raise UserError(f"{place}: {self.lacks(name)}" if place else self.lacks(name))

    def lacks(self, name: str) -> str:
        """Say why a name cannot be used as a column."""
        within = f" in {self.file}" if self.file else ""
        try:
            kind = self.kind(name)
        except KeyError:
            return f"no branch {name!r}{within}.{did_you_mean(name, self)}"
        why = kind.why if isinstance(kind, Unreadable) else NOT_NUMBERS.why
        return f"branch {name!r}{within} {why}."
