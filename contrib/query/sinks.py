"""What is made of a query's rows: an array, or one value."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from contrib.errors import UserError
from contrib.query import fields, scalars
from contrib.query.arrays import Array, Block, cast_like, concatenate, leaves, outline, rows_of, to_awkward
from contrib.query.cache import Cache
from contrib.query.nodes import Mismatch, Node, describe, record


class Shape(NamedTuple):
    """What is known of the result before any data is read."""

    empty: Block
    counters: dict[str, str]
    """For a field that holds lists, the field that holds their lengths."""
    file: str


def common(shapes: Iterable[Shape]) -> Shape:
    """A shape that fits the rows of every file: one may hold floats where another holds doubles."""
    first, *others = shapes
    for other in others:
        if outline(other.empty) != outline(first.empty):
            cause = f"the query gives other columns here than for {first.file}. Select those that you need"
            raise UserError(f"{other.file}: {cause}.")
        for own, earlier in zip(leaves(other.empty), leaves(first.empty), strict=True):
            if {own.dtype.kind, earlier.dtype.kind} == {"i", "u"} and np.result_type(own, earlier).kind == "f":
                cause = f"a column is {own.dtype} here and {earlier.dtype} in {first.file}, and no integer holds both"
                raise UserError(f"{other.file}: {cause}. Select it with int(...).")
    counters = {name: own for name, own in first.counters.items() if all(x.counters.get(name) == own for x in others)}
    return Shape(concatenate([shape.empty for shape in (first, *others)]), counters, first.file)


class Sink:
    """Workers `fold` the rows of each part, and the results go in order to `finish`."""

    target: str | None = None
    """The file that it writes."""
    reduces = False
    """Whether `fold` gives one small result for each part."""

    def output(self, element: Node) -> Node:
        """What is computed for each row. Raises `Mismatch` if the rows do not suit."""
        return fields.plain(element)

    def fold(self, blocks: Iterator[Any], cache: Cache) -> Iterator[Any]:
        return blocks

    def finish(self, shape: Shape, parts: Iterator[Any]) -> Any:
        raise NotImplementedError


class Checking(Sink):
    """Has a query checked as it would be for another sink, and reads nothing."""

    def __init__(self, other: Sink) -> None:
        self._other = other

    def output(self, element: Node) -> Node:
        return self._other.output(element)

    def finish(self, shape: Shape, parts: Iterator[Any]) -> None:
        pass


class Rows(Sink):
    def __init__(self, columns: str | Sequence[str] = ()) -> None:
        self._columns = [columns] if isinstance(columns, str) else list(columns or ())
        if not all(isinstance(name, str) for name in self._columns) or len({*self._columns}) < len(self._columns):
            raise UserError(f"Column names must be strings, each given once, but they are {columns!r}.")

    def output(self, element: Node) -> Node:
        if not (names := self._columns):
            return fields.plain(element)
        if fields.has_names(element):
            return record(names, (fields.plain(fields.attribute(element, name)) for name in names))
        parts = fields.plain(element).args if element.op == "record" else [fields.plain(element)]
        if len(parts) != len(names):
            raise Mismatch(f"{len(names)} column name(s) are given, but each row holds {len(parts)} value(s).")
        return record(names, parts)

    def finish(self, shape: Shape, parts: Iterator[Block]) -> Any:
        return to_awkward(concatenate([shape.empty, *parts]))


class First(Sink):
    def finish(self, shape: Shape, parts: Iterator[Block]) -> Any:
        for block in filter(rows_of, parts):
            return to_awkward(cast_like(block, shape.empty))[:1].tolist()[0]
        raise UserError("First: the query gives no rows.")


def _sum(values: Array) -> int | float:
    if values.dtype.kind == "f":
        with np.errstate(all="ignore"):
            return float(values.sum(dtype=np.float64))
    if values.itemsize < 8:
        return int(values.sum(dtype=np.int64))
    return (int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum())


class Reduction(Sink):
    """Count, Sum, Min, Max, Any or All."""

    reduces = True

    def __init__(self, name: str) -> None:
        self._name = name

    def output(self, element: Node) -> Node:
        if self._name == "Count":
            return record(None, [])
        if self._name in ("Any", "All"):
            return scalars.truth(element)
        if not element.type:
            advice = " Use SelectMany in place of Select." if describe(element) == "a sequence" else ""
            raise Mismatch(f"expected a number in each row, but this is {describe(element)}.{advice}")
        return element

    def fold(self, blocks: Iterator[Any], cache: Cache) -> Iterator[Any]:
        reduce: Any = {"Count": rows_of, "Sum": _sum}.get(self._name)
        yield [reduce(x) if reduce else getattr(x, self._name.lower())().item() for x in filter(rows_of, blocks)]

    def finish(self, shape: Shape, parts: Iterator[Any]) -> Any:
        parts = itertools.chain.from_iterable(parts)
        if self._name in ("Any", "All"):
            return (any if self._name == "Any" else all)(parts)
        if self._name in ("Count", "Sum"):
            return sum(parts, _sum(shape.empty) if isinstance(shape.empty, np.ndarray) else 0)
        if not (values := list(parts)):
            raise UserError(f"{self._name}: the query gives no rows.")
        return next((x for x in values if x != x), (min if self._name == "Min" else max)(values))
