"""The extended, unbinned likelihood of a sum of shapes, and its errors when events have weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from contrib.query.tables import Array
from tasks.hep.physics.shapes import Curve, curve_named
from tasks.hep.schema import Interval, Shape

Point = Mapping[str, float]
_BLOCK = 1 << 14
"""Events at a time: small enough for a block's temporaries to stay in the processor's cache."""
_TINY = 1e-300


@dataclass(frozen=True)
class Events:
    """Values of the observable, with their weights unless all are 1."""

    x: Array
    weights: Array | None = None

    @property
    def total(self) -> float:
        return float(len(self.x) if self.weights is None else self.weights.sum())

    @property
    def variance(self) -> float:
        return float(len(self.x) if self.weights is None else self.weights @ self.weights)

    def where(self, chosen: Array) -> "Events":
        return Events(self.x[chosen], None if self.weights is None else self.weights[chosen])

    def in_order(self) -> "Events":
        """Sorted, so that a block lies in one part of a shape, and the files' order cannot change a sum's last bit."""
        return Events(np.sort(self.x)) if self.weights is None else self.where(np.lexsort((self.weights, self.x)))

    def blocks(self) -> Iterator[tuple[Array, Array | None]]:
        for start in range(0, len(self.x), _BLOCK):
            part = slice(start, start + _BLOCK)
            yield self.x[part], None if self.weights is None else self.weights[part]

    def binned(self, edges: Array, power: int = 1) -> Array:
        """The sum of the weights to a power in each bin. The events must be in order."""
        bounds = np.searchsorted(self.x, edges)
        bounds[-1] = np.searchsorted(self.x, edges[-1], side="right")
        if self.weights is None:
            return np.diff(bounds).astype(float)
        return np.diff(np.concatenate([[0.0], np.cumsum(self.weights**power)])[bounds])

    def thinned(self, size: int) -> "Events":
        """About `size` weighted events with almost the same likelihood. The events must be in order."""
        by_value = np.searchsorted(self.x, np.linspace(self.x[0], self.x[-1], size // 2, endpoint=False))
        starts = np.union1d(by_value, np.arange(0, len(self.x), 2 * len(self.x) // size + 1))
        counts = np.diff(starts, append=len(self.x))
        weights = counts.astype(float) if self.weights is None else np.add.reduceat(self.weights, starts)
        return Events(np.add.reduceat(self.x, starts) / counts, weights)


@dataclass(frozen=True)
class Component:
    curve: Curve
    parameters: tuple[str, ...]
    yield_name: str

    def values(self, point: Point) -> list[float]:
        return [point[name] for name in self.parameters]

    def pdf(self, x: Array, point: Point) -> Array:
        values = self.values(point)
        return self.curve.height(x, values) / self.curve.total(values)

    def counts(self, edges: Array, point: Point) -> Array:
        values = self.values(point)
        return self.curve.areas(edges, values) * (point[self.yield_name] / self.curve.total(values))


class Model:
    """Yields count the whole range. With `hidden`, no event is expected to be seen in that part of it."""

    def __init__(self, shapes: Mapping[str, Shape], bounds: Interval, hidden: Interval | None = None) -> None:
        self.low, self.high = bounds
        self.hidden = None if hidden is None else np.clip(hidden, *bounds)
        self.components = {
            name: Component(curve_named(shape.shape, *bounds), shape.parameters, f"{name}_yield")
            for name, shape in shapes.items()
        }
        parts = self.components.values()
        self.names = [part.yield_name for part in parts] + [name for part in parts for name in part.parameters]

    def expected(self, point: Point) -> float:
        total = sum(point[part.yield_name] for part in self.components.values())
        return total if self.hidden is None else total - float(self.counts(self.hidden, point)[0])

    def counts(self, edges: Array, point: Point) -> Array:
        return np.asarray(sum(part.counts(edges, point) for part in self.components.values()))

    def terms(self, point: Point) -> list[tuple[Curve, list[float], float]]:
        """Each curve with its values and the factor that turns its height into events per unit."""
        valued = [(part, part.values(point)) for part in self.components.values()]
        return [(part.curve, values, point[part.yield_name] / part.curve.total(values)) for part, values in valued]

    def density(self, x: Array, point: Point) -> Array:
        return _density(x, self.terms(point))


def _density(x: Array, terms: list[tuple[Curve, list[float], float]]) -> Array:
    total = None
    for curve, values, factor in terms:
        heights = curve.height(x, values)
        heights *= factor
        total = heights if total is None else np.add(total, heights, out=total)
    assert total is not None
    return total


def _log_density(x: Array, terms: list[tuple[Curve, list[float], float]]) -> Array:
    density = _density(x, terms)
    # fmax also replaces NaN, so that Minuit is steered away from a negative density and never sees one.
    return np.asarray(np.log(np.fmax(density, _TINY, out=density), out=density))


class Likelihood:
    """Minus the log-likelihood, as Minuit calls it."""

    errordef = 0.5

    def __init__(self, model: Model, events: Events) -> None:
        self.model, self.events = model, events
        self.scale = events.total / events.variance
        """Makes a step of 0.5 about one standard deviation, whatever the size of the weights."""
        # Measured from a flat density, the sum stays small enough for Minuit to see its last digits.
        self._flat = events.total / (model.high - model.low)
        self._offset = events.total

    def zero_at(self, values: Array) -> None:
        """Minuit's steps grow with the size of the function, and for a large sample would span many sigmas."""
        if np.isfinite(now := self(values)):
            self._offset += now / self.scale

    def __call__(self, values: Array) -> float:
        point = dict(zip(self.model.names, values.tolist(), strict=True))
        with np.errstate(all="ignore"):
            terms = [(curve, own, factor / self._flat) for curve, own, factor in self.model.terms(point)]
            total = self.model.expected(point) - self._offset
            for x, weights in self.events.blocks():
                logs = _log_density(x, terms)
                total -= logs.sum() if weights is None else logs @ weights
        return float(total * self.scale)

    def corrected(self, point: Point, free: list[str], covariance: Array) -> Array:
        """The asymptotically correct covariance of a weighted fit, H⁻¹ (Σ w² ∇log f ∇log fᵀ) H⁻¹, from Minuit's."""
        steps = 1e-3 * np.sqrt(np.diag(covariance))
        shifted = [
            [self.model.terms({**point, name: point[name] + sign * step}) for sign in (1, -1)]
            for name, step in zip(free, steps, strict=True)
        ]
        spread = np.zeros_like(covariance)
        for x, weights in self.events.blocks():
            differences = np.array([_log_density(x, up) - _log_density(x, down) for up, down in shifted])
            scores = differences / (2 * steps[:, None]) * weights
            spread += scores @ scores.T
        inverse_hessian = covariance * self.scale
        return np.asarray(inverse_hessian @ spread @ inverse_hessian)
