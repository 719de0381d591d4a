"""What comes from the profile likelihood: intervals, significance and CLs limits."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy import special

from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import Layout, Term, TermKey
from tasks.hep.fitter.likelihood import Likelihood
from tasks.hep.fitter.minimising import FitFailed, Fitted, likelihood_of, lowest, minimise
from tasks.hep.fitter.model import Model, Point
from tasks.hep.fitter.shapes import quadrature
from tasks.hep.fitter.start_values import Start

_MOST_STEPS = 40


def rise(fitted: Fitted, name: str, value: float) -> float:
    """Twice the rise of the negative log-likelihood when one parameter is held at a value."""
    place, cost = fitted.model.free.index(name), fitted.cost
    best = fitted.best
    candidates = [np.where(np.arange(len(best)) == place, value, best)]
    if variance := fitted.curvature[place, place]:
        low, high = np.array([start.limits for start in fitted.starts.values()]).T
        candidates.append(np.clip(best + fitted.curvature[place] / variance * (value - best[place]), low, high))
    with np.errstate(all="ignore"):
        guess = min(candidates, key=cost).tolist()
    starts = {key: start._replace(value=at) for (key, start), at in zip(fitted.starts.items(), guess, strict=True)}
    least = lowest(cost, starts, {name: value})[0] - cost.offset
    return max(2 * (least - cost(best)), 0) / fitted.inflation(name)


def _crossing(function: Callable[[float], float], target: float, guess: float, most: float) -> float | None:
    """Find where a rising function, which is 0 at 0, reaches a target. None if it has not by `most`."""
    below, above, x = (0.0, 0.0), None, min(guess, most)
    for _ in range(_MOST_STEPS):
        y = function(x)
        if abs(y - target) < 2e-3 * target:
            return x
        if y > target:
            above = x, y
        elif x >= most:
            return None
        else:
            below = x, y
        if above is None:
            x = min(x * min(target / max(y, 1e-9), 4), most)
            continue
        if above[0] - below[0] < 1e-4 * above[0]:
            return x
        share = (target - below[1]) / (above[1] - below[1])
        x = below[0] + (above[0] - below[0]) * min(max(share, 0.02), 0.98)
    return None if above is None else x


def interval(fitted: Fitted, name: str) -> tuple[float, float]:
    """The 68% interval of a free parameter. A side that never closes ends at the parameter's limit."""
    value, _, limits = fitted.starts[name]

    def end(side: int, limit: float) -> float:
        def sigmas(distance: float) -> float:
            return math.sqrt(rise(fitted, name, value + side * distance))

        distance = _crossing(sigmas, 1.0, fitted.error(name) or fitted.starts[name].step, abs(limit - value))
        return limit if distance is None else value + side * distance

    return end(-1, limits[0]), end(1, limits[1])


def significance(fitted: Fitted, terms: Mapping[TermKey, Term]) -> float | None:
    """The local significance of some terms, by the likelihood ratio to a fit without them."""
    layout, yields = fitted.layout, [term.yield_name for term in terms.values()]
    without = layout.without(terms)
    sizes = layout.unconstrained(yields) & layout.only_in(terms)
    if not sizes or not all(channel.terms for channel in without.channels):
        return None
    cost = Likelihood(Model(without), fitted.cost.data, without.constraints, fitted.cost.fineness)
    starts = {name: fitted.starts[name] for name in cost.model.free}
    for _ in range(2):
        cost.zero_at(np.array([start.value for start in starts.values()]))
        worse = cost.offset
        if starts:
            worse, starts = lowest(cost, starts, {})
    with np.errstate(all="ignore"):
        better = fitted.cost(fitted.best) + fitted.cost.offset
    ratio = max(2 * (worse - better), 0) / np.mean([fitted.inflation(name) for name in sizes])
    total = sum(fitted.values[name] for name in yields)
    if len(sizes) == 1:
        return math.copysign(math.sqrt(ratio), total)
    # Each category's own yield is one more degree of freedom.
    p_value = special.chdtrc(len(sizes), ratio)
    sigmas = -special.ndtri(p_value / 2) if p_value > 1e-300 else math.sqrt(ratio - (len(sizes) - 1) * math.log(ratio))
    return math.copysign(float(sigmas), total)


def asimov(model: Model, point: Point, units: Sequence[float]) -> Likelihood:
    """The likelihood of a sample that is exactly what the model expects. `units` are the categories' Σw²/Σw."""
    data = []
    for mixture, unit in zip(model.mixtures, units, strict=True):
        x, widths = quadrature(mixture.low, mixture.high, 400)
        weights = np.maximum(mixture.density(x, point), 0) * widths * mixture.is_seen(x)
        data.append(Events(x, weights, weights if unit == 1 else weights * unit))
    constraints = [replace(each, centres=[point[name] for name in each.names]) for each in model.layout.constraints]
    return Likelihood(model, data, constraints)


def undetermined_at_zero(layout: Layout, parameter: str) -> set[str]:
    """The free parameters that lose their meaning when the searched components vanish."""
    own = layout.only_in(layout.terms_sized_by(parameter))
    return (layout.unconstrained(own) & own) - {parameter}


class _Search:
    """Asymptotic CLs with the one-sided statistic of Cowan, Cranmer, Gross and Vitells (2011)."""

    def __init__(self, model: Model, starts: Mapping[str, Start], name: str, fitted: Fitted) -> None:
        """`starts` describe the background alone. `fitted` tells what weights and templates add to the errors."""
        self.name, self.model = name, model
        self.units = [1 / category.scale for category in fitted.cost.categories]
        self.inflation = fitted.inflation(name) if name in fitted.starts else 1.0
        self.starts = dict(starts) | {name: Start(0.0, starts[name].step)}
        self.empty = model.everything(start.value for start in self.starts.values())
        self.cost = asimov(model, self.empty, self.units)
        self.cost.zero_at(np.array([start.value for start in self.starts.values()]))
        self.step = 1 / self.signal_events(self.starts[name].step) * self.starts[name].step

    def signal_events(self, value: float) -> float:
        point = self.model.everything(value if key == self.name else start.value for key, start in self.starts.items())
        gained = [(mixture.yields(point) - mixture.yields(self.empty)).clip(0).sum() for mixture in self.model.mixtures]
        total = float(np.sum(np.array(gained) / self.units))
        if not total > 0:
            raise FitFailed(f"limit: no yield grows with {self.name}.")
        return total

    def separation(self, value: float) -> float:
        """By how many standard deviations a typical sample without signal excludes a value."""
        least = lowest(self.cost, self.starts, {self.name: value})[0] - self.cost.offset
        return math.sqrt(max(2 * least / self.inflation, 1e-12))

    def solve(self, function: Callable[[float], float], target: float, level: float, guess: float) -> float:
        found = _crossing(function, target, guess, math.inf)
        if found is None:
            raise FitFailed(f"limit: no value of {self.name} is excluded. Constrain what multiplies it.")
        # Whatever is observed, CLs is at least exp(-signal). The asymptotic formulae forget that for very few events.
        return max(found, _crossing(self.signal_events, -math.log(1 - level), self.step, math.inf) or 0)

    def expected(self, level: float) -> dict[int, float]:
        found, guess = {}, 2 * self.starts[self.name].step
        for sigmas in (0, -1, -2, 1, 2):
            target = float(special.ndtri(1 - (1 - level) * special.ndtr(sigmas))) + sigmas
            found[sigmas] = self.solve(self.separation, target, level, guess * target / 2)
            guess = found[0]
        return found

    def observed(self, fitted: Fitted, level: float, guess: float) -> float:
        best = fitted.values[self.name]
        at_zero = rise(fitted, self.name, 0.0) if best < 0 else 0.0

        def exclusion(value: float) -> float:
            """-log(CLs), under a root so that it grows about linearly."""
            statistic = max(rise(fitted, self.name, value) - at_zero, 0) if value > best else 0.0
            typical = self.separation(value)
            sigmas = math.sqrt(statistic)
            if sigmas > typical:
                sigmas = (statistic + typical**2) / (2 * typical)
            return math.sqrt(max(special.log_ndtr(typical - sigmas) - special.log_ndtr(-sigmas), 0))

        return self.solve(exclusion, math.sqrt(-math.log(1 - level)), level, max(best, 0) + guess)


def _summary(name: str, level: float, expected: Mapping[int, float], observed: float | None) -> dict[str, Any]:
    found: dict[str, Any] = {"parameter": name, "level": level}
    if observed is not None:
        found["observed"] = observed
    bands = {"one_sigma": [expected[-1], expected[1]], "two_sigma": [expected[-2], expected[2]]}
    return found | {"expected": expected[0], "bands": bands}


def limit(fitted: Fitted, name: str, level: float) -> dict[str, Any]:
    """The observed and expected upper limits."""
    if loose := undetermined_at_zero(fitted.layout, name):
        cost = likelihood_of(fitted.layout.fixing({key: fitted.values[key] for key in loose}), fitted.cost.data)
        inflation, fitted = fitted.inflation(name), minimise(cost, {key: fitted.starts[key] for key in cost.model.free})
        fitted.covariance = fitted.curvature * inflation
    search = _Search(fitted.model, lowest(fitted.cost, fitted.starts, {name: 0.0})[1], name, fitted)
    expected = search.expected(level)
    return _summary(name, level, expected, search.observed(fitted, level, expected[0]))


def blind_limit(
    model: Model, starts: Mapping[str, Start], sidebands: Fitted, name: str, level: float
) -> dict[str, Any]:
    """The expected limit of a model with nothing hidden, whose background comes from a fit to the sidebands."""
    known = {key: sidebands.starts.get(key, start) for key, start in starts.items()}
    return _summary(name, level, _Search(model, known, name, sidebands).expected(level), None)
