"""The extended, unbinned likelihood of all categories, with its constraints."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from contrib.query.tables import Array
from tasks.hep.fitter import catalogue
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import Constraint, Layout
from tasks.hep.fitter.model import Mixture, Model, Point
from tasks.hep.fitter.shapes import Curve

IMPOSSIBLE = 1e15
"""What the likelihood gives where a shape or an expression has no value."""
_TINY = 1e-100
_FLOOR_FOR_NEGATIVE_WEIGHTS = 1e-4
"""This is a share of the mean density. Without it, a fit gains without end by zeroing the density at such an event."""
_PENALTY = 100
"""This multiplies the squared negative count at each probe. Without it, a yield with no events falls without end."""
_PROBES = 300


def _remembering(curve: Curve, x: Array) -> Callable[[tuple[float, ...]], Array]:
    """Minuit mostly moves one parameter at a time, which leaves the other shapes as they were."""
    return functools.lru_cache(maxsize=16 if len(x) < 100_000 else 2)(functools.partial(curve.density, x))


def _free_tails(layout: Layout) -> set[str]:
    """Return the Crystal Ball exponents that only data with other components under the peak can determine."""
    terms = [term for channel in layout.channels if len(channel.terms) > 1 for term in channel.terms]
    names = {name for term in terms if not term.function for name in term.parameters}
    free = layout.unconstrained(names) & names
    return {name for name in free if catalogue.kind_of(layout.parameters[name].role) == "n"}


class CategoryCost:
    """Minus the log-likelihood of one category."""

    def __init__(self, mixture: Mixture, events: Events, pieces: int) -> None:
        self.mixture, self.events, self.summary = mixture, events, events.summary(pieces)
        total, variance = events.total, events.variance
        self.scale = total / variance if total > 0 else 1.0
        """Makes a step of 0.5 about one standard deviation, whatever the size of the weights."""
        span = mixture.high - mixture.low
        # Measured from a flat density, the sum stays small enough for Minuit to see its last digits.
        self._flat = max(total, 1 / self.scale) / span
        self._has_negative_weights = events.has_negative_weights
        self._weights, self._floors = self.summary.powers(1), self._floors_of(self.summary)
        self._probe_width = span / _PROBES
        probes = np.linspace(mixture.low, mixture.high, _PROBES + 1)
        self._can_be_negative = any(curve.can_be_negative for _, curve in mixture.parts)
        self._terms, names = [], list[str]()
        for term, curve in mixture.parts:
            places = slice(len(names) + 1, len(names) + 1 + len(term.parameters))
            at_events, at_probes = _remembering(curve, self.summary.x), _remembering(curve, probes)
            self._terms.append((len(names), places, curve, at_events, at_probes))
            names += [term.yield_name, *term.parameters]
        self._numbers_at = operator.itemgetter(*names, names[0])  # the repeated name makes it always give a tuple
        self._remembered = functools.lru_cache(maxsize=32)(self._value)

    def _floors_of(self, events: Events) -> Array | float:
        if not self._has_negative_weights or events.weights is None:
            return _TINY
        return np.where(events.weights < 0, _FLOOR_FOR_NEGATIVE_WEIGHTS, _TINY)

    def __call__(self, point: Point) -> float:
        return self._remembered(self._numbers_at(point))

    def _value(self, numbers: tuple[float, ...]) -> float:
        density, expected, can_dip, hidden = None, 0.0, self._can_be_negative, self.mixture.hidden
        for place, places, curve, at_events, _ in self._terms:
            size, values = numbers[place], numbers[places]
            part = at_events(values) * (size / self._flat)
            density = part if density is None else np.add(density, part, out=part)
            expected += size
            can_dip = can_dip or size < 0
            if hidden:
                expected -= size * curve.area(*hidden, values) / curve.total(values)
        assert density is not None
        if can_dip:
            probed = sum(at_probes(numbers[places]) * numbers[place] for place, places, _, _, at_probes in self._terms)
            lacking = np.minimum(probed, 0) * self._probe_width
            expected += _PENALTY * self.scale * float(lacking.dot(lacking))
        # fmax also replaces NaN, so that Minuit is steered away from it and never sees one.
        logs = np.log(np.fmax(density, self._floors, out=density), out=density)
        return self.scale * (expected - float(logs.dot(self._weights)))

    def _logs(self, events: Events, point: Point) -> Array:
        density = self.mixture.density(events.x, point) / self._flat
        return np.asarray(np.log(np.fmax(density, self._floors_of(events))))

    def error_of_summary(self, first: Point, second: Point) -> float:
        """By how much the summary is wrong about the likelihood's change between two points."""
        if self.summary is self.events:
            return 0.0

        def change(events: Events) -> float:
            return float((self._logs(events, first) - self._logs(events, second)) @ events.powers(1))

        return self.scale * (math.fsum(map(change, self.events.blocks())) - change(self.summary))

    def spread(self, shifted: Sequence[tuple[Point, Point]], steps: Array) -> Array:
        """Σ w² ∇log f ∇log fᵀ, from a pair of points on either side for each parameter."""
        differences = np.array([self._logs(self.summary, up) - self._logs(self.summary, down) for up, down in shifted])
        scores = differences * (self.scale / (2 * steps[:, None]))
        return np.asarray((scores * self.summary.powers(2)) @ scores.T)


class Likelihood:
    """Minus the log-likelihood, as Minuit calls it. Each category's events must be in order."""

    errordef = 0.5

    def __init__(
        self, model: Model, data: Sequence[Events], constraints: Sequence[Constraint], fineness: int = 1
    ) -> None:
        self.model, self.data, self.constraints, self.fineness = model, data, constraints, fineness
        self.categories = [
            CategoryCost(mixture, events, fineness * max(64, int(2 * len(events.x) ** (1 / 3))))
            for mixture, events in zip(model.mixtures, data, strict=True)
        ]
        self.centres = np.zeros(len(model.free))
        self._inverse_covariance = np.zeros((len(model.free), len(model.free)))
        """This covers all free parameters, and is zero for those with no constraint."""
        for constraint in constraints:
            places = [model.free.index(name) for name in constraint.names]
            self.centres[places] = constraint.centres
            self._inverse_covariance[np.ix_(places, places)] = np.linalg.inv(constraint.covariance)
        self._tails = sorted(map(model.free.index, _free_tails(model.layout)))
        self.offset = 0.0

    @property
    def is_weighted(self) -> bool:
        return any(events.weights is not None and events.weights is not events.squares for events in self.data)

    def zero_at(self, values: Array) -> None:
        """Minuit's steps grow with the size of the function, and for a large sample would span many sigmas."""
        now = self(values)
        if now < IMPOSSIBLE:
            self.offset += now

    def __call__(self, values: Array) -> float:
        total = -self.offset
        try:
            point = self.model.point(values.tolist())
            for category in self.categories:
                total += category(point)
        except (ArithmeticError, ValueError):
            return IMPOSSIBLE
        if self.constraints:
            distances = values - self.centres
            total += 0.5 * float(distances.dot(self._inverse_covariance.dot(distances)))
        # With n near or below 1 a tail is almost flat, and takes in any excess of the background. So 1/n = 0 ± 1.
        for place in self._tails:
            total += 0.5 / float(values[place] ** 2 + _TINY)
        return total if abs(total) < IMPOSSIBLE else IMPOSSIBLE

    def corrected(self, values: Array, covariance: Array) -> Array:
        """The asymptotically correct covariance of a weighted fit, H⁻¹ (Σ w² ∇log f ∇log fᵀ) H⁻¹, from Minuit's."""
        steps = 1e-3 * np.sqrt(np.diag(covariance))
        shifted = [(self.model.point(values + shift), self.model.point(values - shift)) for shift in np.diag(steps)]
        steps[steps == 0] = 1  # a parameter that is held has no row in the covariance
        spread = self._inverse_covariance + sum(category.spread(shifted, steps) for category in self.categories)
        return np.asarray(covariance @ spread @ covariance)
