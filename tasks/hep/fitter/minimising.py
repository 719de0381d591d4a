"""Finding the likelihood's minimum with iminuit, and the errors there."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from iminuit import Minuit

from contrib import UserError
from contrib.query.tables import Array
from tasks.hep.fitter import catalogue
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import YIELD, Layout, Term
from tasks.hep.fitter.likelihood import IMPOSSIBLE, Likelihood
from tasks.hep.fitter.model import Model, Point, values_of
from tasks.hep.fitter.shapes import OwnDensity
from tasks.hep.fitter.start_values import UNLIMITED, Start, start_values

_NO_EVENTS = 0.05
_SUMMARY_TOLERANCE = 0.01
"""The summary of the events may shift a result by this many standard deviations."""


class FitFailed(UserError):
    pass


@dataclass
class Fitted:
    cost: Likelihood
    starts: dict[str, Start]
    """The free parameters, as found, each with its error for a step."""
    curvature: Array
    """Minuit's covariance. A parameter that had to be held has zeros."""
    covariance: Array
    """This includes the corrections for weights and for templates."""
    at_limits: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def model(self) -> Model:
        return self.cost.model

    @property
    def layout(self) -> Layout:
        return self.model.layout

    @property
    def best(self) -> Array:
        return np.array([start.value for start in self.starts.values()])

    @functools.cached_property
    def values(self) -> dict[str, float]:
        return self.model.everything(self.best.tolist())

    @functools.cached_property
    def gradients(self) -> dict[str, Array]:
        """How each parameter, expression and derived result changes with the free parameters."""
        steps = 1e-3 * np.sqrt(np.diag(self.curvature))
        found = dict.fromkeys(self.model.fixed, np.zeros(len(steps)))
        found.update(zip(self.starts, np.eye(len(steps)), strict=True))
        if self.model.formulas:
            ups = [self.model.everything(row) for row in (self.best + np.diag(steps)).tolist()]
            downs = [self.model.everything(row) for row in (self.best - np.diag(steps)).tolist()]
            steps[steps == 0] = 1  # a parameter that is held has no error
            for name in self.model.formulas:
                changes = np.array([up[name] - down[name] for up, down in zip(ups, downs, strict=True)])
                found[name] = changes / (2 * steps)
        return found

    def error(self, *names: str) -> float:
        """Return the error of one parameter, or of the sum of several."""
        gradient = sum(self.gradients[name] for name in names)
        return float(np.sqrt(np.maximum(gradient @ self.covariance @ gradient, 0)))

    def inflation(self, name: str) -> float:
        """The true variance over the one that the likelihood's curvature gives."""
        gradient = self.gradients[name]
        curved = gradient @ self.curvature @ gradient
        return float(self.error(name) ** 2 / curved) if curved > 0 else 1.0


def _minuit(cost: Likelihood, starts: Mapping[str, Start], held: Point) -> Minuit:
    values = []
    for name, (value, step, (low, high)) in starts.items():
        # Minuit cannot move a parameter that starts on a limit.
        margin = min(step / 10, (high - low) / 100)
        values.append(held.get(name, min(max(value, low + margin), high - margin)))
    minuit = Minuit(cost, np.array(values), name=list(starts))
    minuit.errors = [start.step for start in starts.values()]
    for name, start in starts.items():
        if name in held:
            minuit.fixed[name] = True
        elif start.limits != UNLIMITED:
            minuit.limits[name] = start.limits
    return minuit


@np.errstate(all="ignore")
def lowest(cost: Likelihood, starts: Mapping[str, Start], held: Point) -> tuple[float, dict[str, Start]]:
    """The least value with some parameters held, and where it lies. No errors are worked out."""
    minuit = _minuit(cost, starts, held)
    if minuit.nfit:
        minuit.strategy = 0
        minuit.migrad(iterate=1)
        if not minuit.valid:
            minuit.strategy = 1
            minuit.migrad(iterate=3)
    values = np.array(minuit.values)
    found = {name: start._replace(value=float(at)) for (name, start), at in zip(starts.items(), values, strict=True)}
    return cost(values) + cost.offset, found


def _bend(minuit: Minuit, name: str, step: float) -> float:
    """The likelihood's rise for a step up in one parameter, plus that for a step down. The others stay."""
    best, place = np.array(minuit.values), minuit.parameters.index(name)
    bend = -2 * minuit.fcn(best)
    for side in (-1, 1):
        moved = best.copy()
        moved[place] = np.clip(best[place] + side * step, *minuit.limits[name])
        bend += minuit.fcn(moved)
    return float(bend)


def _has_false_errors(minuit: Minuit) -> bool:
    """If one second derivative is negative, Hesse adds 0.5 to all without a word. A yield's error is then about 1.4."""
    for each in minuit.params:
        low, high = minuit.limits[each.name]
        is_open = not each.is_fixed and math.isinf(high - low) and low < each.value - each.error
        if is_open and _bend(minuit, each.name, each.error) < 0.5:  # with a true error it is at least 1
            return True
    return False


def _undetermined(minuit: Minuit) -> list[str]:
    """The parameters that the likelihood hardly feels within their limits, such as a tail's with no events."""
    spans = {each.name: float(np.ptp(minuit.limits[each.name])) for each in minuit.params if not each.is_fixed}
    return [name for name, span in spans.items() if span < math.inf and _bend(minuit, name, span / 50) < 0.01]


def _fault(minuit: Minuit) -> str:
    found = minuit.fmin
    assert found is not None
    if not found.fval < IMPOSSIBLE:
        return "a shape or an expression has no value at the start values"
    if found.has_reached_call_limit:
        return "Minuit reached its call limit"
    if found.is_above_max_edm:
        return f"Minuit stopped short of a minimum (estimated distance {found.edm:.2g})"
    if found.hesse_failed or found.has_made_posdef_covar or not found.has_posdef_covar or _has_false_errors(minuit):
        return "the covariance matrix is not positive definite, so the events do not determine every parameter"
    return ""


def _near_limits(minuit: Minuit, starts: Mapping[str, Start], within: float) -> list[str]:
    """The free parameters that lie within so many errors of a limit."""
    near = []
    for (name, start), value, error in zip(starts.items(), minuit.values, minuit.errors, strict=True):
        if min(value - start.limits[0], start.limits[1] - value) < within * error and not minuit.fixed[name]:
            near.append(name)
    return near


def _vanished(cost: Likelihood, minuit: Minuit, stuck: Iterable[str]) -> set[str]:
    """Find the smooth components with no events. Their yields and shapes cannot be determined."""
    layout, point = cost.model.layout, cost.model.everything(minuit.values)
    gone, left = list[Term](), list[Term]()
    for channel, category in zip(layout.channels, cost.categories, strict=True):
        for term in channel.terms:
            is_empty = abs(point[term.yield_name]) * category.scale < _NO_EVENTS or term.yield_name in stuck
            if is_empty and catalogue.is_smooth(term.shape):
                gone.append(term)
            else:
                left.append(term)
    if not gone:
        return set()
    return (layout.used_by(gone) - layout.used_by(left)) & set(cost.model.free)


def _descend(cost: Likelihood, starts: Mapping[str, Start]) -> tuple[Minuit, list[str]]:
    """Run Migrad and Hesse. Also give the parameters that are at a limit, or had to be held."""
    minuit = _minuit(cost, starts, {})

    def step(strategy: int, tries: int) -> None:
        minuit.strategy = strategy
        cost.zero_at(np.array(minuit.values))
        minuit.migrad(iterate=tries)
        cost.zero_at(np.array(minuit.values))
        minuit.hesse()

    minuit.tol = 0.02
    step(0, 1)
    held: list[str] = []
    for attempt in range(3):
        vanished = _vanished(cost, minuit, []) - set(held)
        if not vanished and not _fault(minuit):
            break
        if vanished or attempt:
            # On a limit the curvature means nothing, and a component with no events has no shape.
            stuck = _near_limits(minuit, starts, 0.05)
            if attempt:
                stuck += _undetermined(minuit)
            signals = [name for name in stuck if _is_signal_yield(cost.model.layout, name)]
            for name in sorted({*stuck, *_vanished(cost, minuit, stuck)} - {*held, *signals}):
                held.append(name)
                minuit.fixed[name] = True
        minuit.tol = 0.1
        step(2 if attempt else 1, 5)
    return minuit, [*held, *_near_limits(minuit, starts, 0.5)]


def _is_signal_yield(layout: Layout, name: str) -> bool:
    """Such a parameter must keep an error, even on its limit."""
    return name in layout.behind(term.yield_name for term in layout.terms if not catalogue.is_smooth(term.shape))


def summary_error(cost: Likelihood, best: Array, covariance: Array, starts: Mapping[str, Start]) -> float:
    """Compare the summary with all events, over a step of one standard deviation in every direction at once."""
    if all(category.summary is category.events for category in cost.categories):
        return 0.0
    errors = np.sqrt(np.diag(covariance))
    scale = np.where(errors > 0, errors, 1)
    sizes, directions = np.linalg.eigh(covariance / np.outer(scale, scale))
    shift = errors * (directions @ np.sqrt(np.maximum(sizes, 0)))
    low, high = np.array([start.limits for start in starts.values()]).T
    # A short step stays where the model makes sense, and gives the same slope.
    moved = np.clip(best + shift / 100, (best + low) / 2, (best + high) / 2)
    here, there = cost.model.point(best.tolist()), cost.model.point(moved.tolist())
    return 100 * math.hypot(*(each.error_of_summary(here, there) for each in cost.categories))


def _model_fault(fitted: Fitted) -> str | None:
    point = fitted.values
    for category in fitted.cost.categories:
        mixture = category.mixture
        for term, curve in mixture.parts:
            if isinstance(curve, OwnDensity) and (fault := curve.fault(values_of(term, point))):
                return fault
            is_free = fitted.layout.parameters[term.yield_name].is_free and not catalogue.is_smooth(term.shape)
            if is_free and fitted.error(term.yield_name) > 2 * (abs(category.events.total) + 5 / category.scale):
                return f"the events cannot tell the shape of {term.component} from the others"
        if category.events.weights is None and (mixture.density(category.summary.x, point) <= 0).any():
            return "the model is not positive at every event"
    return None


@np.errstate(all="ignore")
def minimise(cost: Likelihood, starts: Mapping[str, Start]) -> Fitted:
    if not starts:
        raise FitFailed("every parameter is fixed, so there is nothing to fit.")
    minuit, limited = _descend(cost, starts)
    fault = _fault(minuit)
    if not fault:
        best, curvature = np.array(minuit.values), np.array(minuit.covariance)
        found = {
            name: Start(value, math.sqrt(variance) or start.step, start.limits)
            for (name, start), value, variance in zip(starts.items(), best.tolist(), np.diag(curvature), strict=True)
        }
        if summary_error(cost, best, curvature, starts) > _SUMMARY_TOLERANCE:
            return minimise(Likelihood(cost.model, cost.data, cost.constraints, 4 * cost.fineness), found)
        covariance = cost.corrected(best, curvature) if cost.is_weighted else curvature
        fitted = Fitted(cost, found, curvature, covariance, limited)
        fault = _model_fault(fitted) or ""
    if fault and any(events.has_negative_weights for events in cost.data):
        # A negative weight with no positive one near it draws the density down to zero.
        data = [events.cancelled() if events.has_negative_weights else events for events in cost.data]
        return minimise(Likelihood(cost.model, data, cost.constraints, cost.fineness), starts)
    if fault:
        at_limits = f" At a limit: {', '.join(limited)}." if limited else ""
        raise FitFailed(f"did not converge: {fault}.{at_limits} Check the range and shapes, or give start values.")
    return fitted


def likelihood_of(layout: Layout, data: Sequence[Events]) -> Likelihood:
    return Likelihood(Model(layout), data, layout.constraints)


def fit(layout: Layout, data: Sequence[Events], near: Fitted | None = None) -> Fitted:
    """Fit from start values that the events suggest, or from where an earlier fit of much the same ended."""
    cost = likelihood_of(layout, data)
    if near and near.starts.keys() >= set(cost.model.free):
        return minimise(cost, {name: near.starts[name] for name in cost.model.free})
    starts = start_values(cost.model, data)
    # The yields and the background settle first, or a peak would wander off to make up for them.
    peaks = [term for term in layout.terms if not catalogue.is_smooth(term.shape)]
    shaping = layout.behind(name for term in peaks for name in term.parameters) | layout.constrained
    held = {name: starts[name].value for name in starts if name in shaping and layout.parameters[name].role != YIELD}
    cost.zero_at(np.array([start.value for start in starts.values()]))
    return minimise(cost, lowest(cost, starts, held)[1])
