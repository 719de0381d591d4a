"""What simulation says about a component: constraints on its shape, or a template."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from contrib.query.tables import Array
from tasks.hep.fitter import catalogue
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import YIELD, Channel, Constraint, Layout, Parameter
from tasks.hep.fitter.minimising import FitFailed, Fitted, fit
from tasks.hep.schema import Interval

MEAN_SLACK, WIDTH_SLACK = 0.5, 0.3
"""How far data are expected to differ from simulation in a peak's place and width, in units of that width."""
_TEMPLATE_BINS = 500
_ENOUGH_NEARBY = 20


def own_parameters(layout: Layout, component: str) -> list[str]:
    return [name for name, each in layout.parameters.items() if each.owner == component and each.role != YIELD]


def is_split(layout: Layout, component: str) -> bool:
    return any(layout.parameters[name].category for name in own_parameters(layout, component))


def _alone(layout: Layout, component: str, channels: Sequence[Channel]) -> Layout:
    """The component by itself. What the analysis says of the data's peak would bend the simulation's tails."""
    parameters, kept = {}, []
    for channel in channels:
        term = channel.term(component)
        assert term is not None
        parameters[term.yield_name] = Parameter(YIELD, component, channel.name, limits=(0, math.inf))
        for name in term.parameters:
            given = layout.parameters[name]
            is_for_data = given.role in catalogue.CORE and not term.function
            if is_for_data or given.expression is not None:
                given = Parameter(given.role, component, given.category)
            parameters[name] = given
        kept.append(replace(channel, terms=[term], hidden=None))
    starts = {name: each.centres[0] for each in layout.constraints for name in each.names if len(each.names) == 1}
    for name in parameters.keys() & starts.keys():
        if parameters[name].role not in (*catalogue.CORE, YIELD):
            parameters[name] = replace(parameters[name], start=starts[name])
    return Layout(kept, parameters)


def fit_shape(layout: Layout, component: str, channels: Sequence[Channel], samples: Sequence[Events]) -> Fitted:
    alone = _alone(layout, component, channels)
    for channel, events in zip(alone.channels, samples, strict=True):
        lower, middle, upper = np.quantile(events.x, [0.25, 0.5, 0.75]).tolist()
        if channel.terms[0].function or upper == lower:
            continue
        for name in channel.terms[0].parameters:
            parameter = alone.parameters[name]
            if parameter.role == "mean":
                parameter.start = middle
            elif parameter.role in catalogue.WIDTHS:
                parameter.start = (upper - lower) / 1.35
    try:
        return fit(alone, samples)
    except FitFailed as error:
        failure = error
    # A tail that holds no events cannot be determined, and does no harm. A wide constraint lets the fit end.
    tails = {"alpha": (2.5, 2.0), "n": (10.0, 10.0), "delta": (3.0, 5.0), "gamma": (0.0, 2.0)}
    tails |= {"ratio": (2.0, 1.0), "fraction": (0.2, 0.5)}
    for name, parameter in alone.parameters.items():
        if parameter.is_free and catalogue.kind_of(parameter.role) in tails:
            alone.constraints.append(Constraint.on(name, *tails[catalogue.kind_of(parameter.role)]))
    try:
        return fit(alone, samples)
    except FitFailed:
        raise FitFailed(f"the fit of {component} to simulation {failure}") from None


def peak_width(fitted: Fitted, mean: str) -> float:
    """The resolution of the peak that has this mean."""
    term = next(term for term in fitted.layout.terms if mean in term.parameters)
    widths = {fitted.layout.parameters[name].role: fitted.values[name] for name in term.parameters}
    return next(widths[role] for role in (*catalogue.WIDTHS, "width") if role in widths)


class Learned(NamedTuple):
    layout: Layout
    loose: list[str]
    """The means and widths, whose constraints are dropped if the data show a clear peak."""


def constrained(layout: Layout, component: str, simulated: Fitted) -> Learned:
    """Constrain what the analysis leaves free in a component's shape."""
    names = [name for name in own_parameters(layout, component) if name in simulated.starts]
    names = [name for name in names if layout.parameters[name].is_free and name not in layout.constrained]
    is_named = not simulated.layout.terms[0].function
    core = [name for name in names if is_named and layout.parameters[name].role in catalogue.CORE]
    constraints = list(layout.constraints)
    for name in core:
        value = simulated.values[name]
        is_mean = layout.parameters[name].role == "mean"
        slack = MEAN_SLACK * peak_width(simulated, name) if is_mean else WIDTH_SLACK * value
        constraints.append(Constraint.on(name, value, math.hypot(slack, simulated.error(name))))
    held = {name: simulated.values[name] for name in names if name not in core and name in simulated.at_limits}
    tails = [name for name in names if name not in core and name not in held]
    if tails:
        places = [simulated.model.free.index(name) for name in tails]
        covariance = simulated.covariance[np.ix_(places, places)].tolist()
        constraints.append(Constraint(tails, [simulated.values[name] for name in tails], covariance))
    return Learned(replace(layout, constraints=constraints).fixing(held), core)


def _kernel(distances: Array) -> Array:
    weights = np.exp(np.maximum(-0.5 * distances**2, -200))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


class Smoother:
    """A kernel estimate of a density, corrected once for the kernel's own blurring (Jones, Linton, Nielsen)."""

    def __init__(self, events: Events, bounds: Interval) -> None:
        edges = np.linspace(*bounds, _TEMPLATE_BINS + 1)
        self._counts, self._errors = events.binned(edges), np.sqrt(events.binned(edges, 2))
        lower, upper = np.quantile(events.x, [0.25, 0.75])
        spread = min(events.x.std(), (upper - lower) / 1.35)
        bandwidth = max(spread * (events.total**2 / events.variance) ** -0.2, (edges[1] - edges[0]) / 2)
        distances = np.subtract.outer(edges[1:], edges[1:]) / bandwidth
        nearby = np.exp(np.maximum(-0.5 * distances**2, -200)) @ events.binned(edges, 0) + 1e-30
        # The kernel widens where events are few, or the tails would follow single events.
        self._kernel = _kernel(distances / np.clip(np.sqrt(_ENOUGH_NEARBY / nearby), 1, 3)[:, None])

    def _smoothed(self, counts: Array) -> list[float]:
        floor = 1e-6 * np.abs(counts).mean()
        blurred = np.maximum(self._kernel @ counts, 0.1 * self._kernel @ np.abs(counts)) + floor
        heights: list[float] = np.maximum(blurred * (self._kernel @ (counts / blurred)), floor).tolist()
        return heights

    def heights(self) -> list[float]:
        return self._smoothed(self._counts)

    def replica(self, random: np.random.Generator) -> list[float]:
        """The heights that another sample of the same size might have given."""
        units = np.divide(self._errors**2, self._counts, out=np.zeros(len(self._counts)), where=self._counts != 0)
        effective = np.divide(self._counts, units, out=np.zeros(len(units)), where=units != 0)
        return self._smoothed(random.poisson(effective) * units)
