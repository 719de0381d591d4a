"""What is made of a query's rows: an array, or one value."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from contrib.errors import UserError
from contrib.query import fields, scalars
from contrib.query.arrays import (
    Array,
    Block,
    Records,
    cast_like,
    concatenate,
    leaves,
    outline,
    rows_of,
    tail,
    to_awkward,
)
from contrib.query.cache import Cache
from contrib.query.nodes import Mismatch, Node, describe, record
from contrib.query.schema import QueryWarning


class Shape(NamedTuple):
    """What is known of the result before any data is read."""

    empty: Block
    counters: dict[str, str]
    """For a field that holds lists, the field that holds their lengths."""
    file: str
    left_out: Mapping[str, str] = {}
    """The branches that a whole event or object lacks, and why."""
    optional: Mapping[str, bool] = {}
    """The names that the query has a default for, and whether any file has each."""

    def notices(self) -> list[str]:
        names_by_cause: dict[str, list[str]] = {}
        for name, why in self.left_out.items():
            names_by_cause.setdefault(why, []).append(name)
        lines = [f"Left out of the result: {', '.join(names)}. Each {why}." for why, names in names_by_cause.items()]
        unknown = [name for name, found in self.optional.items() if not found]
        return lines + [f"No file has {name}, so its default is used throughout." for name in unknown]

    def warn(self) -> None:
        for notice in self.notices():
            warnings.warn(notice, QueryWarning, stacklevel=1)


BLANK = Shape(Records(("value",), (np.empty(0),), 0), {}, "")
"""The shape for a tree with no branches, which fits any other."""


def common(shapes: Iterable[Shape]) -> Shape:
    """Return a shape that fits the rows of every file: one may hold floats where another holds doubles."""
    first, *others = [shape for shape in shapes if shape.file] or [BLANK]
    left_out = dict(first.left_out)
    optional = dict(first.optional)
    for other in others:
        left_out |= other.left_out
        optional |= {name: found or optional.get(name, False) for name, found in other.optional.items()}
        if outline(other.empty) != outline(first.empty):
            cause = f"the query gives other columns here than for {first.file}. Select those that you need"
            raise UserError(f"{other.file}: {cause}.")
        for own, earlier in zip(leaves(other.empty), leaves(first.empty), strict=True):
            if {own.dtype.kind, earlier.dtype.kind} == {"i", "u"} and np.result_type(own, earlier).kind == "f":
                cause = f"a column is {own.dtype} here and {earlier.dtype} in {first.file}, and no integer holds both"
                raise UserError(f"{other.file}: {cause}. Select it with int(...).")
    counters = {name: own for name, own in first.counters.items() if all(x.counters.get(name) == own for x in others)}
    return Shape(concatenate([shape.empty for shape in (first, *others)]), counters, first.file, left_out, optional)


class Sink:
    """Workers `fold` the rows of each part, and the results go in order to `finish`."""

    target: str | None = None
    """The file that it writes."""
    reduces = False
    """Whether `fold` gives one small result for each part."""
    reads = True
    reports = True
    """Whether the user is told here what the result lacks."""

    def output(self, element: Node) -> Node:
        """What is computed for each row. Raises `Mismatch` if the rows do not suit."""
        return fields.plain(element)

    def fold(self, blocks: Iterator[Any], cache: Cache) -> Iterator[Any]:
        return blocks

    def finish(self, shape: Shape, parts: Iterator[Any]) -> Any:
        raise NotImplementedError


class Checking(Sink):
    """Checks a query as another sink would, and reads nothing. Its result is the shape."""

    reads = False
    reports = False

    def __init__(self, other: Sink) -> None:
        self._other = other

    def output(self, element: Node) -> Node:
        return self._other.output(element)

    def finish(self, shape: Shape, parts: Iterator[Any]) -> Any:
        return shape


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


class Element(Sink):
    """First, Last or ElementAt. For a position from the start, the request's limit makes that row the last."""

    def __init__(self, name: str, position: int) -> None:
        self._name = name
        self._from_end = max(1, -position)
        self._least = max(position + 1, -position)
        """The number of rows that the query must give."""

    def fold(self, blocks: Iterator[Any], cache: Cache) -> Iterator[tuple[int, Block]]:
        for block in blocks:
            yield rows_of(block), tail(block, self._from_end)

    def finish(self, shape: Shape, parts: Iterator[tuple[int, Block]]) -> Any:
        count = 0
        ending = shape.empty
        for rows, block in parts:
            count += rows
            ending = tail(concatenate([ending, cast_like(block, shape.empty)]), self._from_end)
        if count < self._least:
            raise UserError(f"{self._name}: the query gives {f'only {count:,}' if count else 'no'} rows.")
        return to_awkward(ending)[:1].tolist()[0]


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
        yield [self._reduced(block) for block in blocks if rows_of(block)]

    def _reduced(self, block: Any) -> Any:
        if self._name == "Count":
            return rows_of(block)
        if self._name == "Sum":
            return _sum(block)
        return getattr(block, self._name.lower())().item()

    def finish(self, shape: Shape, parts: Iterator[Any]) -> Any:
        parts = itertools.chain.from_iterable(parts)
        if self._name in ("Any", "All"):
            return (any if self._name == "Any" else all)(parts)
        if self._name in ("Count", "Sum"):
            return sum(parts, _sum(shape.empty) if isinstance(shape.empty, np.ndarray) else 0)
        if not (values := list(parts)):
            raise UserError(f"{self._name}: the query gives no rows.")
        return next((x for x in values if x != x), (min if self._name == "Min" else max)(values))
