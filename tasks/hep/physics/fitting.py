"""Mass fits with iminuit: simulation for the tails, then data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from iminuit import Minuit

from contrib import UserError
from tasks.hep.physics.events import is_inside, is_outside
from tasks.hep.physics.likelihood import Events, Likelihood, Model, Point
from tasks.hep.physics.start_values import Start, start_values
from tasks.hep.schema import Fit, Free, Interval

_FEWEST_EVENTS = 10
_FEWEST_UNDER_THE_PEAK = 20
"""Within two sigma. With fewer the likelihood is no parabola, which errors from Hesse take it for."""
_NO_EVENTS = 0.05
_THINNED = 4000
"""A larger sample is first minimised in this many pieces, which leaves the true likelihood only its last steps."""
_CORE = ("mean", "sigma")
_CLEAR_ABOVE = 5.0
"""Standard deviations. Below that, a free mean and width would settle on whichever fluctuation is largest."""


class FitFailed(UserError):
    pass


@dataclass
class Fitted:
    model: Model
    events: Events
    values: dict[str, float]
    errors: dict[str, float]
    """For the parameters that were varied."""
    warnings: list[str] = field(default_factory=list)

    @property
    def significance(self) -> float:
        return self.values["signal_yield"] / self.errors["signal_yield"]


def _minuit(cost: Likelihood, given: Mapping[str, float | Free], hints: Point) -> Minuit:
    starts = start_values(cost.model, cost.events)
    for name, start in starts.items():
        choice = given.get(name, Free())
        if not isinstance(choice, Free):
            starts[name] = Start(choice, start.step, (-math.inf, math.inf))
            continue
        low, high = choice.limits or start.limits
        value = hints.get(name, start.value) if choice.start is None else choice.start
        # Minuit cannot move a parameter that starts on a limit.
        margin = min(start.step, (high - low) / 100)
        starts[name] = Start(min(max(value, low + margin), high - margin), start.step, (low, high))
    minuit = Minuit(cost, np.array([start.value for start in starts.values()]), name=list(starts))
    for name, start in starts.items():
        minuit.errors[name], minuit.limits[name] = start.step, start.limits
        minuit.fixed[name] = not isinstance(given.get(name, Free()), Free)
    return minuit


def _fault(minuit: Minuit, *, needs_errors: bool) -> str:
    found = minuit.fmin
    assert found is not None
    if not math.isfinite(found.fval):
        return "the likelihood is not finite"
    if found.has_reached_call_limit:
        return "Minuit reached its call limit"
    if found.is_above_max_edm:
        return f"Minuit stopped short of a minimum (estimated distance {found.edm:.2g})"
    if needs_errors and (found.hesse_failed or found.has_made_posdef_covar or not found.has_posdef_covar):
        return "the covariance matrix is not positive definite, so the events do not determine every parameter"
    return ""


def _near_limits(minuit: Minuit, within: float) -> list[str]:
    """The free parameters that lie within so many errors of a limit."""
    return [
        each.name
        for each in minuit.params
        if not each.is_fixed and min(each.value - each.lower_limit, each.upper_limit - each.value) < within * each.error
    ]


def _minimise(
    model: Model, events: Events, given: Mapping[str, float | Free], hints: Point, *, needs_errors: bool = True
) -> Fitted:
    cost = Likelihood(model, events)
    minuit = _minuit(cost, given, hints)

    def descend(tries: int) -> None:
        cost.zero_at(np.array(minuit.values))
        minuit.migrad(iterate=tries)
        cost.zero_at(np.array(minuit.values))
        minuit.hesse()

    if len(events.x) > 2 * _THINNED:
        cost.events = events.thinned(_THINNED)
        descend(5)
        cost.events, minuit.strategy = events, 0
    descend(1)
    held, is_sum = list[str](), len(model.components) > 1
    for _ in range(2):
        vanished = is_sum and not held and minuit.values["background_yield"] * cost.scale < _NO_EVENTS
        if not vanished and not _fault(minuit, needs_errors=needs_errors):
            break
        # On a limit the curvature means nothing, and a component with no events has no shape.
        stuck = [name for name in _near_limits(minuit, 0.05) if name != "signal_yield"]
        if vanished or (is_sum and "background_yield" in stuck):
            stuck += ["background_yield", *model.components["background"].parameters]
        for name in stuck:
            held += [] if minuit.fixed[name] else [name]
            minuit.fixed[name] = True
        minuit.strategy = 2
        descend(5)
    limited = [*held, *_near_limits(minuit, 0.5)]
    values = dict(zip(model.names, minuit.values, strict=True))
    fault = _fault(minuit, needs_errors=needs_errors)
    if (
        not fault
        and events.weights is None
        and model.density(events.x[:: len(events.x) // 5000 + 1], values).min() <= 0
    ):
        fault = "the model is not positive at every event"
    if not fault and is_sum and minuit.errors["signal_yield"] > events.total:
        fault = "the events cannot tell the signal's shape from the background's"
    if fault:
        at_limits = f" At a limit: {', '.join(limited)}." if limited else ""
        raise FitFailed(f"did not converge: {fault}.{at_limits} Check the range and shapes, or give start values.")
    free = [name for name in model.names if not minuit.fixed[name]]
    errors = [minuit.errors[name] for name in free]
    if events.weights is not None and needs_errors:
        places = [model.names.index(name) for name in free]
        errors = np.sqrt(np.diag(cost.corrected(values, free, np.array(minuit.covariance)[np.ix_(places, places)])))
    warnings = [f"{name} is at its limit or undetermined ({values[name]:.4g})." for name in limited]
    return Fitted(model, events, values, dict(zip(free, map(float, errors), strict=True)), warnings)


def _in_range(events: Events, bounds: Interval, what: str) -> Events:
    inside = events.where(is_inside(events.x, bounds)).in_order()
    if len(inside.x) < _FEWEST_EVENTS:
        finite = events.x[np.isfinite(events.x)]
        spread = f" The selected ones span {finite.min():.6g} to {finite.max():.6g}." if len(finite) else ""
        raise FitFailed(
            f"only {len(inside.x)} {what} candidates lie in the range {bounds[0]:g} to {bounds[1]:g}.{spread}"
        )
    if inside.total <= 0:
        raise FitFailed(f"the weights of the {what} candidates in the range add up to {inside.total:.4g}.")
    return inside


def fit_simulation(spec: Fit, events: Events) -> Fitted:
    """The signal shape alone. Only its values are used, so a tail that is barely determined is no fault."""
    model, inside = Model({"signal": spec.signal}, spec.range), _in_range(events, spec.range, "simulated")
    lower, middle, upper = np.quantile(inside.x, [0.25, 0.5, 0.75])
    hints = {"mean": middle, "sigma": (upper - lower) / 1.35}
    # A mean or sigma that the analysis fixes is the data's. Forced on the simulation, it would bend the tails.
    given = {name: choice for name, choice in spec.signal.given.items() if name not in _CORE}
    try:
        return _minimise(model, inside, given, hints, needs_errors=False)
    except FitFailed as error:
        raise FitFailed(f"the fit to simulation {error}") from None


def _stands_out(fitted: Fitted, spec: Fit) -> bool:
    """By the likelihood ratio to background alone. Yield over error would pass a broad peak that is the background."""
    events, model = fitted.events, Model({"background": spec.background}, spec.range)
    few = events.thinned(_THINNED) if len(events.x) > 2 * _THINNED else events
    try:
        alone = _minimise(model, few, spec.background.given, {"background_yield": events.total}, needs_errors=False)
    except FitFailed:
        return fitted.significance >= _CLEAR_ABOVE
    worse, better = (Likelihood(fit.model, events)(np.array([*fit.values.values()])) for fit in (alone, fitted))
    return fitted.significance > 0 and 2 * (worse - better) >= _CLEAR_ABOVE**2


def _with_simulated_shape(spec: Fit, model: Model, events: Events, simulated: Point) -> Fitted:
    given = spec.signal.given | spec.background.given
    shape = {name: simulated[name] for name in spec.signal.parameters}
    tails, core = {name: shape[name] for name in shape if name not in _CORE}, [n for n in _CORE if n not in given]
    failure = None
    try:
        free = _minimise(model, events, tails | given, shape)
        if not core or (free.significance >= _CLEAR_ABOVE and _stands_out(free, spec)):
            return free
    except FitFailed as error:
        failure = error
    fitted = _minimise(model, events, shape | given, shape)
    if failure and fitted.significance >= 2 * _CLEAR_ABOVE:
        raise failure
    fitted.warnings.append(f"The peak is too small to measure, so the simulation gives its {' and '.join(core)} too.")
    return fitted


def fit_data(spec: Fit, events: Events, simulated: Point | None = None) -> Fitted:
    """Signal and background. The tails are the `simulated` ones, unless the analysis gives them."""
    model = Model({"signal": spec.signal, "background": spec.background}, spec.range)
    inside = _in_range(events, spec.range, "data")
    if simulated is None:
        fitted = _minimise(model, inside, spec.signal.given | spec.background.given, {})
    else:
        fitted = _with_simulated_shape(spec, model, inside, simulated)
    searched = [name for name in _CORE if name in fitted.errors and (simulated is None or name in spec.signal.given)]
    if searched and not _stands_out(fitted, spec):
        fitted.warnings.append("There is no clear peak: with a free mean or sigma, the signal may be a fluctuation.")
    mean, reach = fitted.values["mean"], 2 * fitted.values["sigma"] + fitted.values.get("width", 0)
    if (under := int(inside.binned(np.array([mean - reach, mean + reach]), 0)[0])) < _FEWEST_UNDER_THE_PEAK:
        fitted.warnings.append(
            f"Only {under} candidates lie under the peak: too few to take a significance or a limit from the error."
        )
    return fitted


def fit_sidebands(spec: Fit, events: Events, hidden: Interval) -> Fitted:
    """The background alone, outside the hidden window."""
    visible = events.where(is_outside(events.x, hidden))
    model = Model({"background": spec.background}, spec.range, hidden)
    inside = _in_range(visible, spec.range, "sideband")
    return _minimise(model, inside, spec.background.given, {"background_yield": inside.total})
