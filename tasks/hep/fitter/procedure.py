"""The fit to data, from a layout and simulation to values with errors that can be trusted."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from tasks.hep.fitter import catalogue, profiles
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import GLOBAL, YIELD, Layout, TermKey
from tasks.hep.fitter.minimising import Fitted, fit, likelihood_of, lowest
from tasks.hep.fitter.simulation import Smoother

Templates = Mapping[TermKey, Smoother]
CLEAR_ABOVE = 5.0
"""Standard deviations. Below that, a free mean and width would settle on whichever fluctuation is largest."""
_FREE_ABOVE = 10.0
"""Standard deviations. Here a loose constraint no longer matters, so dropping it makes no jump in the result."""
_REPLICAS = 40
_MOST_INTERVALS = 24
_FAR_FROM_PARABOLIC = 1.5


def with_templates(layout: Layout, heights: Mapping[TermKey, list[float]]) -> Layout:
    channels = []
    for channel in layout.channels:
        terms = [replace(term, template=heights.get((channel.name, term.component), [])) for term in channel.terms]
        channels.append(replace(channel, terms=terms))
    return replace(layout, channels=channels)


def is_clear(fitted: Fitted, name: str) -> bool:
    """Whether the peaks that a parameter shapes stand out together."""
    layout = fitted.layout
    yields = sorted({term.yield_name for term in layout.terms if name in layout.behind(term.parameters)})
    if not yields:
        return False
    return sum(fitted.values[each] for each in yields) >= _FREE_ABOVE * fitted.error(*yields)


def fit_data(layout: Layout, data: Sequence[Events], loose: Sequence[str] = ()) -> Fitted:
    """The `loose` means and widths keep their constraints from simulation only where the peak is not clear."""
    fitted = fit(layout, data)
    loose = [name for name in loose if name in fitted.starts]
    freed = [name for name in loose if is_clear(fitted, name)]
    if freed:
        constraints = [each for each in layout.constraints if each.names[0] not in freed]
        fitted = fit(replace(layout, constraints=constraints), data, near=fitted)
    return fitted


def add_template_errors(fitted: Fitted, templates: Templates) -> None:
    """Add the spread of fits to templates that other simulated samples of the same size might have given."""
    random, found = np.random.default_rng(1), []
    held = {name: fitted.values[name] for name in fitted.starts if not fitted.error(name)}
    for _ in range(_REPLICAS):
        layout = with_templates(fitted.layout, {key: smoother.replica(random) for key, smoother in templates.items()})
        cost = likelihood_of(layout, [category.summary for category in fitted.cost.categories])
        cost.zero_at(fitted.best)
        found.append([start.value for start in lowest(cost, fitted.starts, held)[1].values()])
    fitted.covariance = fitted.covariance + np.cov(np.array(found).T)


def of_interest(fitted: Fitted) -> list[str]:
    """The analysis's own parameters, and the yields of the peaks."""
    layout = fitted.layout
    peaks = {term.yield_name for term in layout.terms if not catalogue.is_smooth(term.shape)}
    names = [name for name in fitted.starts if name not in layout.constrained]
    own = [name for name in names if layout.parameters[name].role == GLOBAL]
    return [*own, *(name for name in names if layout.parameters[name].role == YIELD and name in peaks)]


def intervals(fitted: Fitted) -> dict[str, tuple[float, float]]:
    """Give the profile-likelihood intervals, and widen any error that is far too small for its interval."""
    names = sorted(of_interest(fitted), key=lambda name: abs(fitted.values[name]) / (fitted.error(name) or 1))
    found = {name: profiles.interval(fitted, name) for name in names[:_MOST_INTERVALS]}
    factors = np.ones(len(fitted.starts))
    for name, (low, high) in found.items():
        sides = [side for side in (fitted.values[name] - low, high - fitted.values[name]) if math.isfinite(side)]
        if sides and max(sides) > _FAR_FROM_PARABOLIC * fitted.error(name) > 0:
            factors[fitted.model.free.index(name)] = max(sides) / fitted.error(name)
    stretch = np.outer(factors, factors)
    fitted.covariance, fitted.curvature = fitted.covariance * stretch, fitted.curvature * stretch
    return {name: found[name] for name in fitted.starts if name in found}


def sidebands_only(layout: Layout, signal: str, limited: str | None) -> Layout:
    """Leave out what the hidden window holds: the signal, and every component whose yield rests on the signal's."""
    if limited:
        hidden = {limited}
        components = [component for _, component in layout.terms_sized_by(limited)]
    else:
        seen = layout.used_by(term for channel in layout.channels if not channel.hidden for term in channel.terms)
        behind = layout.unconstrained(term.yield_name for term in layout.terms if term.component == signal) - seen
        hidden = {name for name in behind if layout.parameters[name].owner in (signal, "")}
        components = [signal]
    dropped = {
        (channel.name, term.component)
        for channel in layout.channels
        for term in channel.terms
        if channel.hidden and (term.component in components or hidden & layout.behind([term.yield_name]))
    }
    return layout.without(dropped)
