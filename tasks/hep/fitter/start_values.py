"""Where a fit starts and how far each parameter may go, worked out from the events."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from contrib.query.tables import Array
from tasks.hep.fitter import catalogue
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import YIELD, Channel, Term
from tasks.hep.fitter.model import Model

_BINS = 240
UNLIMITED = (-math.inf, math.inf)


class Start(NamedTuple):
    value: float
    step: float
    limits: tuple[float, float] = UNLIMITED


_BY_KIND = {
    "alpha": Start(1.5, 0.1, (0.1, 6)),
    "n": Start(4, 0.5, (0.5, 60)),
    "gamma": Start(0, 0.1, (-10, 10)),
    "delta": Start(1.5, 0.1, (0.2, 20)),
    "ratio": Start(2, 0.1, (0.1, 20)),
    "fraction": Start(0.25, 0.05, (0, 1)),
    "power": Start(0.5, 0.05, (0, 20)),
    "c": Start(0, 0.02, (-3, 3)),
    "b": Start(1, 0.1, (0, 1000)),
}


class _Histogram:
    def __init__(self, bounds: tuple[float, float], samples: Sequence[Events]) -> None:
        edges = np.linspace(*bounds, _BINS + 1)
        self.span, self.width = bounds[1] - bounds[0], edges[1] - edges[0]
        self.centres = (edges[1:] + edges[:-1]) / 2
        self.counts: Array = np.sum([events.binned(edges) for events in samples], axis=0)
        unit = max(np.abs(self.counts).sum(), 1e-30) / max(sum(len(events.x) for events in samples), 1)
        self.left, self.right = (max(part.sum(), 0) + unit for part in (self.counts[:24], self.counts[-24:]))
        self.slope = math.log(self.right / self.left) / (0.9 * self.span)

    def _bells(self, means: Array, sigma: float) -> Array:
        return np.asarray(np.exp(np.maximum(-0.5 * ((self.centres - means[:, None]) / sigma) ** 2, -100)))

    def peak(self, taken: Sequence[tuple[float, float]], mean: float | None = None) -> tuple[float, float]:
        """The mean and sigma of the Gaussian that best explains what a smooth background and other peaks cannot."""
        u = (self.centres - self.centres.mean()) / self.span
        falling = np.exp(self.slope * self.span * u)
        smoothed = np.convolve(np.abs(self.counts), np.ones(9) / 9, mode="same")
        precision = 1 / np.sqrt(smoothed + 0.01 * smoothed.mean() + 1e-30)
        known = [falling, falling * u, falling * u * u]
        known += [self._bells(np.array([other]), sigma)[0] for other, sigma in taken]
        smooth, _ = np.linalg.qr(np.array(known).T * precision[:, None])
        best = (-math.inf, float(self.centres.mean()), self.span / 20)
        for sigma in np.geomspace(self.width / 2, self.span / 7, 12):
            stride = max(1, int(sigma / self.width / 2))
            means = self.centres[2:-2:stride] if mean is None else np.array([mean])
            peaks = self._bells(means, sigma) * precision
            peaks -= peaks @ smooth @ smooth.T
            strengths = peaks @ (self.counts * precision) / np.sqrt((peaks * peaks).sum(axis=1) + 1e-30)
            if mean is None:
                for other, reach in taken:
                    strengths[abs(means - other) < 2 * reach] = -math.inf
            place = int(np.argmax(strengths))
            best = max(best, (float(strengths[place]), float(means[place]), float(sigma)))
        return best[1:]


class _Guesser:
    def __init__(self, model: Model, data: Sequence[Events]) -> None:
        self.model, self.layout, self.data = model, model.layout, data
        self.starts: dict[str, Start] = {}
        self.point = dict(model.fixed)
        self.constraints = {
            name: (each.centres[place], math.sqrt(each.covariance[place][place]))
            for each in self.layout.constraints
            for place, name in enumerate(each.names)
        }
        self._peaks: dict[str, tuple[float, float]] = {}
        self._histograms: dict[tuple[str, ...], _Histogram] = {}
        self._open: set[str] = set()

    def value(self, name: str) -> float:
        if name not in self.point:
            self._open.add(name)
            parameter = self.layout.parameters[name]
            if parameter.is_free:
                self.starts[name] = self._start(name)
                self.point[name] = self.starts[name].value
            else:
                inputs = {other: self.value(other) for other in parameter.meanings.values()}
                try:
                    self.point[name] = self.model.formulas[name](inputs)
                except (ArithmeticError, ValueError):
                    self.point[name] = math.nan
            self._open.remove(name)
        return self.point[name]

    def _start(self, name: str) -> Start:
        parameter = self.layout.parameters[name]
        value, step, limits = self._usual(name)
        if name in self.constraints:
            value, error = self.constraints[name]
            step = min(step, error) if parameter.role in catalogue.CORE else error
        elif parameter.limits and not parameter.limits[0] < value < parameter.limits[1]:
            middle = sum(parameter.limits) / 2
            value = middle if math.isfinite(middle) else value
        if parameter.start is not None:
            value = parameter.start
        if parameter.limits:
            limits = parameter.limits
        elif not limits[0] <= value <= limits[1] and (parameter.start is not None or name in self.constraints):
            limits = min(limits[0], value - 10 * step), max(limits[1], value + 10 * step)
        return Start(value, min(step, (limits[1] - limits[0]) / 10), limits)

    def _usual(self, name: str) -> Start:
        parameter = self.layout.parameters[name]
        uses = [
            (channel, term, events)
            for channel, events in zip(self.layout.channels, self.data, strict=True)
            for term in channel.terms
            if term.component == parameter.owner and name in (term.yield_name, *term.parameters)
        ]
        if not uses or (uses[0][1].function and parameter.role != YIELD):
            value = parameter.start
            if value is None:
                low, high = parameter.limits or UNLIMITED
                value = (low + high) / 2 if math.isfinite(high - low) else min(max(0.5, 2 * low), high / 2)
            return Start(value, abs(value) / 10 or 0.1)
        channel, term, events = uses[0]
        if parameter.role == YIELD:
            error = math.sqrt(events.variance) or 1.0
            # A peak's yield that is held above zero would be biased upwards when it is small.
            limits = (0, math.inf) if catalogue.is_smooth(term.shape) else UNLIMITED
            return Start(max(events.total, error) / len(channel.terms), error, limits)
        alike = [(other.name, events) for other, _, events in uses if other.range == channel.range]
        key = tuple(label for label, _ in alike)
        if key not in self._histograms:
            self._histograms[key] = _Histogram(channel.range, [events for _, events in alike])
        return self._of_shape(parameter.role, channel, term, self._histograms[key])

    def _peak(self, channel: Channel, term: Term, histogram: _Histogram) -> tuple[float, float]:
        """Find a term's peak: where its mean is said to be, or else the strongest that no other term has taken."""
        means = [name for name in term.parameters if self.layout.parameters[name].role == "mean"]
        key = f"{channel.name}/{term.component}"
        if key not in self._peaks:
            mean = None
            for name in means:
                parameter = self.layout.parameters[name]
                if parameter.is_free:
                    mean = self.constraints.get(name, [parameter.start])[0]
                elif not self.layout.behind([name]) & self._open:
                    mean = self.value(name)
            taken = [peak for other, peak in self._peaks.items() if other.startswith(f"{channel.name}/")]
            self._peaks[key] = histogram.peak(taken, mean)
        return self._peaks[key]

    def _of_shape(self, role: str, channel: Channel, term: Term, histogram: _Histogram) -> Start:
        kind, span, (low, high) = catalogue.kind_of(role), histogram.span, channel.range
        if kind in ("mean", "sigma", "width"):
            mean, sigma = self._peak(channel, term, histogram)
            if kind == "mean":
                return Start(mean, sigma / 10, channel.range)
            return Start(sigma, sigma / 10, (0, span) if kind == "width" else (span * 1e-4, span / 2))
        if kind == "slope":
            # Two exponentials of a sum could not part if they started as one.
            slope = histogram.slope if role == "slope" else histogram.slope - 5 / span
            return Start(slope, 0.1 / span, (-200 / span, 200 / span))
        if kind == "endpoint":
            return Start(high, span / 100, (low, high + span))
        if kind == "curvature":
            reach = abs(1 - (low / high) ** 2) if high else 1.0
            return Start(-1 / reach, 0.1 / reach, (-100 / reach, 100 / reach))
        if role == "c1":
            tilt = (histogram.right - histogram.left) / (histogram.right + histogram.left)
            return _BY_KIND[kind]._replace(value=0.8 * tilt)
        return _BY_KIND[kind]

    def step_by_yields(self, name: str) -> float | None:
        """The step that moves some yield by its statistical error. A branching ratio has no other natural size."""
        start, steps = self.starts[name], []
        free = [self.point[other] + start.step * (other == name) for other in self.model.free]
        moved = self.model.everything(free)
        for channel, events in zip(self.layout.channels, self.data, strict=True):
            for term in channel.terms:
                change = abs(moved[term.yield_name] - self.point[term.yield_name])
                if change > 0:
                    steps.append(start.step * math.sqrt(events.variance + 1) / change)
        return min(steps, default=None)


def start_values(model: Model, data: Sequence[Events]) -> dict[str, Start]:
    guesser = _Guesser(model, data)
    for name in model.layout.parameters:
        guesser.value(name)
    starts = {name: guesser.starts[name] for name in model.free}
    for name, start in starts.items():
        parameter = model.layout.parameters[name]
        if not parameter.owner and name not in guesser.constraints and (step := guesser.step_by_yields(name)):
            step = min(step, (start.limits[1] - start.limits[0]) / 10)
            starts[name] = start._replace(step=step)
    return starts
