"""Histograms, filled part by part, so that the rows are never held."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from contrib.errors import UserError
from contrib.query import fields, sequences
from contrib.query.arrays import Array, Records, leaves
from contrib.query.cache import Cache
from contrib.query.nodes import Mismatch, Node, describe, record
from contrib.query.sinks import Shape, Sink

MAX_BINS = 4_000_000
_FORMS = "an axis is `bins, low, high`, a list of edges, or one from hist.axis"
_MANY = 50_000
_FILL = """
def kernel(count, bins, unused, spare, slots, values, edges, counts):
    low = edges[0]
    width = edges[1]
    size = float64(bins)
    for first in range(0, count, 1024):
        some = 1024 if count - first > 1024 else count - first
        for at in range(0, some):
            z = (float64(values[first + at]) - low) / width
            slots[at] = int64((z * size if z >= 0 else -1.0) if z < 1 else size) + 1
        for at in range(0, some):
            counts[slots[at]] += 1
    return 0
"""
"""Boost.Histogram's own arithmetic, so the bins are the same, without the branches that take most of its time."""


def _axis(given: Any) -> Any:
    import hist

    if hasattr(given, "traits") and not isinstance(given, hist.axis.StrCategory):
        if given.traits.growth and given.traits.continuous:
            raise UserError("AsHist: only an axis of integers can grow. Give this one its whole range.")
        return given
    try:
        if isinstance(given, tuple) and len(given) == 3:
            if not isinstance(given[0], Integral) or not 0 < int(given[0]) <= MAX_BINS or not given[1] < given[2]:
                raise ValueError(f"it needs 1 to {MAX_BINS:,} bins, and a low edge below the high one")
            return hist.axis.Regular(int(given[0]), *given[1:])
        return hist.axis.Variable([float(edge) for edge in given])
    except (TypeError, ValueError, OverflowError) as error:
        raise UserError(f"AsHist: {given!r:.60}: {error if isinstance(error, ValueError) else _FORMS}.") from None


def _axes(given: Sequence[Any]) -> list[Any]:
    bare = len(given) == 3 and all(isinstance(item, Real) for item in given)
    return [_axis(item) for item in ([tuple(given)] if bare else given)]


def _is_plain(histogram: Any) -> bool:
    import hist

    axis = histogram.axes[0]
    usual = axis.traits == hist.axis.Regular(1, 0, 1).traits
    return histogram.ndim == 1 and isinstance(axis, hist.axis.Regular) and usual and axis.transform is None


def _fill_plain(histogram: Any, values: Array, cache: Cache) -> None:
    from contrib.query.kernels import compiled

    values = np.require(values, None if values.dtype.kind == "f" else np.float64, ["C", "A"])
    low, high = histogram.axes[0].edges[[0, -1]]
    bins = histogram.axes[0].size
    arrays = np.empty(1024, np.int64), values, np.array([low, high - low]), np.zeros(bins + 2, np.int64)
    compiled(_FILL, [values.dtype.name, "float64", "int64"], cache)((len(values), bins, 0, 0), arrays)
    histogram.view(flow=True)[:] += arrays[-1]


class Histograms(Sink):
    """One histogram with an axis for each column, or given a dict of axes, one histogram for each column named."""

    def __init__(self, axes: Sequence[Any] = (), weight: str | None = None) -> None:
        import hist

        if not isinstance(weight, str | None):
            raise UserError(f"AsHist: weight is the name of a column, but got {weight!r}.")
        self._weight, self._several = weight, len(axes) == 1 and isinstance(axes[0], Mapping)
        groups = {name: [_axis(axis)] for name, axis in axes[0].items()} if self._several else {"": _axes(axes)}
        if not groups or not all(groups.values()):
            raise UserError(f"AsHist needs an axis: {_FORMS}.")
        if (bins := sum(math.prod(axis.extent for axis in group) for group in groups.values())) > MAX_BINS + 2:
            raise UserError(f"AsHist: more than {MAX_BINS:,} bins, which is the limit.")
        self.reduces = bins < 100_000
        storage = hist.storage.Weight() if weight else hist.storage.Double()
        self._empty = {name: hist.Hist(*group, storage=storage) for name, group in groups.items()}

    def output(self, element: Node) -> Node:
        """For each histogram, its coordinates and weight. Those that are lists give an entry for each element."""
        weight = [fields.attribute(element, self._weight)] if self._weight else []
        groups = []
        for name, histogram in self._empty.items():
            wanted = [name] if self._several else [axis.name for axis in histogram.axes]
            numbers = functools.partial(_numbers, histogram.axes)
            groups.append(sequences.broadcast(numbers, *self._coordinates(element, wanted), *weight))
        return record(None, map(fields.plain, groups))

    def _coordinates(self, element: Node, names: list[str]) -> list[Node]:
        """An axis with a name takes the column of that name, and the others take the rest in order."""
        if self._several or (fields.has_names(element) and all(names)):
            return [fields.attribute(element, name) for name in names]
        if element.op != "record" or not element.data:
            rest, names = list(element.args) if element.op == "record" else [element], [""] * len(names)
        else:
            rest = [fields.attribute(element, name) for name in element.data if name not in (*names, self._weight)]
        named = {name: fields.attribute(element, name) for name in names if name}
        if len(named) + len(rest) != len(names):
            raise Mismatch(f"there are {len(names)} axes, but each row holds {len(named) + len(rest)} value(s).")
        return [named[name] if name else rest.pop(0) for name in names]

    def fold(self, blocks: Iterator[Records], cache: Cache) -> Iterator[list[Any]]:
        filled = [histogram.copy() for histogram in self._empty.values()]
        for block in blocks:
            for histogram, group in zip(filled, block.fields, strict=True):
                values = list(leaves(group))
                weight = values.pop() if self._weight else None
                if weight is None and len(values[0]) >= _MANY and _is_plain(histogram):
                    _fill_plain(histogram, values[0], cache)
                else:
                    histogram.fill(*values, weight=weight)
        yield filled

    def finish(self, shape: Shape, parts: Iterator[list[Any]]) -> Any:
        import hist

        totals = {name: histogram.copy() for name, histogram in self._empty.items()}
        for part in parts:
            for name, histogram in zip(totals, part, strict=True):
                totals[name] += histogram
        for name, total in totals.items():  # adding makes a histogram forget that its counts are their own variances
            totals[name] = hist.Hist(*total.axes, storage=total.storage_type(), data=total.view(flow=True))
        return totals if self._several else totals[""]


def _numbers(axes: Sequence[Any], *values: Node) -> Node:
    for axis, value in itertools.zip_longest(axes, values):
        if not value.type:
            raise Mismatch(f"a histogram takes numbers, but this is {describe(value)}.")
        if axis is not None and axis.traits.discrete and value.type.startswith("float"):
            raise Mismatch(f"the axis {axis!r} takes integers, but this is a floating-point number.")
    return record(None, values)
