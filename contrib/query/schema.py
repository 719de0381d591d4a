"""The columns of a table and their types."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from contrib.errors import UserError, did_you_mean


class Column(NamedTuple):
    dtype: str
    dims: tuple[int | None, ...] = ()
    """The size of each dimension within a row; None where it varies."""
    text: bool = False
    """The last dimension is a string's bytes."""
    counter: str = ""
    """Columns with the same counter have lists of the same lengths."""

    @property
    def flat(self) -> bool:
        return not self.dims


class Schema(Mapping[str, Column | None]):
    """Each column's type, or None if it cannot be read. Types are found on demand: an ATLAS file's take seconds."""

    def __init__(self, names: Iterable[str], describe: Callable[[str], Column | None], file: str = "") -> None:
        self._names, self._describe, self.file = dict.fromkeys(names), describe, file
        self.described: dict[str, Column | None] = {}

    def __getitem__(self, name: str) -> Column | None:
        if name not in self.described:
            if name not in self._names:
                raise KeyError(name)
            self.described[name] = self._describe(name)
        return self.described[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def frozen(self) -> "Schema":
        """The types found so far, with no hold on the file."""
        frozen = Schema(self._names, self.described.__getitem__, self.file)
        frozen.described = self.described
        return frozen

    def agrees_with(self, other: "Schema") -> bool:
        """Whether the other has the same names, and the same types as far as these are found."""
        return [*self] == [*other] and all(other[name] == column for name, column in self.described.items())

    def with_column(self, name: str, column: Column) -> "Schema":
        return Schema([*self, name], lambda asked: column if asked == name else self[asked], self.file)

    def require(self, name: str, place: str = "") -> Column:
        if column := self.get(name):
            return column
        raise UserError(f"{place}: {self.lacks(name)}" if place else self.lacks(name))

    def lacks(self, name: str) -> str:
        """Why a name cannot be used."""
        within = f" in {self.file}" if self.file else ""
        if name in self:
            return f"branch {name!r}{within} holds objects that are not numbers, text or lists of those."
        return f"no branch {name!r}{within}.{did_you_mean(name, self)}"
