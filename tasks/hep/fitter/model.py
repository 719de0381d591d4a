"""A layout made ready for numbers: its curves, and the value of every parameter."""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from contrib.query.tables import Array
from tasks.hep.fitter import formulas
from tasks.hep.fitter.layout import Channel, Layout, Term
from tasks.hep.fitter.shapes import Curve, curve_of

Point = Mapping[str, float]


def values_of(term: Term, point: Point) -> list[float]:
    return [point[name] for name in term.parameters]


class Mixture:
    """The sum of one category's terms. Yields count the whole range, with any part of it that is hidden."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.low, self.high = channel.range
        self.hidden = None
        if channel.hidden:
            self.hidden = max(channel.hidden[0], self.low), min(channel.hidden[1], self.high)
        self.parts: list[tuple[Term, Curve]] = [(term, curve_of(term, *channel.range)) for term in channel.terms]

    def shapes(self, x: Array, point: Point) -> Array:
        """A row for each term, with its normalised density."""
        return np.array([curve.density(x, values_of(term, point)) for term, curve in self.parts])

    def yields(self, point: Point) -> Array:
        return np.array([point[term.yield_name] for term, _ in self.parts])

    def density(self, x: Array, point: Point) -> Array:
        """Events for each unit of the observable."""
        return np.asarray(self.yields(point) @ self.shapes(x, point))

    def counts(self, edges: Array, point: Point) -> Array:
        found = np.zeros(len(edges) - 1)
        for term, curve in self.parts:
            values = values_of(term, point)
            areas = [curve.area(low, high, values) for low, high in itertools.pairwise(edges.tolist())]
            found += np.array(areas) * (point[term.yield_name] / curve.total(values))
        return found

    def is_seen(self, x: Array) -> Array:
        if self.hidden is None:
            return np.ones(len(x), bool)
        return np.asarray((x < self.hidden[0]) | (x > self.hidden[1]))


class Model:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.mixtures = [Mixture(channel) for channel in layout.channels]
        parameters, used = layout.parameters, layout.used_by(layout.terms)
        self.free = [name for name, parameter in parameters.items() if parameter.is_free]
        self.fixed = {name: parameter.value for name, parameter in parameters.items() if parameter.value is not None}
        self.formulas = {
            name: formulas.compiled(parameter.expression, tuple(parameter.meanings.items()))
            for name, parameter in parameters.items()
            if parameter.expression is not None
        }
        self._needed = [(name, formula) for name, formula in self.formulas.items() if name in used]

    def point(self, free: Iterable[float]) -> dict[str, float]:
        """The values that the likelihood needs, from those of the free parameters."""
        point = dict(zip(self.free, free, strict=True))
        point.update(self.fixed)
        for name, formula in self._needed:
            point[name] = formula(point)
        return point

    def everything(self, free: Iterable[float]) -> dict[str, float]:
        """The derived results too. One that cannot be worked out, as by a division by zero, is NaN."""
        point = dict(zip(self.free, free, strict=True)) | self.fixed
        for name, formula in self.formulas.items():
            try:
                point[name] = formula(point)
            except (ArithmeticError, ValueError):
                point[name] = float("nan")
        return {name: point[name] for name in self.layout.parameters}
