"""A component's distribution in another variable: by sWeights, or by fits in bins if the mass depends on it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy import special

from contrib.query.tables import Array
from tasks.hep.fitter import catalogue, goodness
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import YIELD, Constraint, Layout, Parameter
from tasks.hep.fitter.minimising import FitFailed, fit
from tasks.hep.fitter.model import Mixture, Point
from tasks.hep.schema import Spectrum

DEPENDENT_BELOW = 0.01
"""The p-value under which the mass is taken to depend on a variable."""
_TEST_BINS = 5
_MOST_TESTED = 200_000
_FEWEST_IN_A_BIN = 20


class Candidates(NamedTuple):
    """One category's candidates, in the order of their mass."""

    mixture: Mixture
    masses: Events
    variable: Array


def _without_outliers(values: Array) -> Array:
    """Drop the values that stand for "missing", such as -1000, and the far ends of long tails."""
    for end in (values.min(), values.max()):
        others = values[values != end]
        if len(np.unique(others[:1000])) > 20:
            low, high = np.quantile(others, [0.01, 0.99])
            if min(abs(end - low), abs(end - high)) > high - low:
                values = others
    lower, upper = np.quantile(values, [0.1, 0.9])
    reach = 2 * (upper - lower) or math.inf
    return np.asarray(values[(values >= lower - reach) & (values <= upper + reach)])


def edges_for(samples: Sequence[Array], wanted: Spectrum, usual: int) -> Array:
    """Bins as the analysis gives them, or else of a round width over the bulk of the samples."""
    if isinstance(wanted.bins, list):
        return np.array(wanted.bins)
    if wanted.range:
        return np.linspace(*wanted.range, (wanted.bins or usual) + 1)
    bulk = [_without_outliers(values) for values in samples]
    ends = np.array([np.quantile(values, [0.002, 0.995]) for values in bulk])
    low, high = np.histogram_bin_edges([ends.min(), ends.max()], 1)
    if wanted.bins:
        return np.linspace(low, high, wanted.bins + 1)
    width = goodness.round_widths((high - low) / usual)[0]
    if all((values == np.round(values)).all() for values in bulk):
        width = math.ceil(width)
        return np.arange(math.floor(ends.min()) - 0.5, ends.max() + width, width)
    return np.asarray(np.arange(math.floor(low / width), math.ceil(high / width) + 1) * width)


def _varied(layout: Layout, mixture: Mixture, point: Point) -> dict[tuple[int, int], float]:
    """What may change from bin to bin, by its term and place, each with how much it plausibly does."""
    found = {}
    for row, (term, _) in enumerate(mixture.parts):
        roles = [layout.parameters[name].role for name in term.parameters]
        values = dict(zip(roles, (point[name] for name in term.parameters), strict=True))
        width = next((values[role] for role in (*catalogue.WIDTHS, "width") if role in values), 0.0)
        for place, (name, role) in enumerate(zip(term.parameters, roles, strict=True)):
            is_core = role in catalogue.CORE and not term.function
            is_open = catalogue.is_smooth(term.shape) or term.function
            if is_core:
                found[row, place] = width if role == "mean" else 2 * values[role]
            elif is_open and layout.unconstrained([name]):
                spreads = {"slope": 10 / (mixture.high - mixture.low), "c": 1.0}
                found[row, place] = spreads.get(catalogue.kind_of(role), 2 * abs(values[role]) or 1.0)
    return found


def _dependence(layout: Layout, part: Candidates, point: Point) -> tuple[float, int]:
    """A score test that the shapes are the same in a few bins of the variable, when each bin has its own yields."""
    mixture, stride = part.mixture, len(part.variable) // _MOST_TESTED + 1
    events, variable = part.masses.where(slice(None, None, stride)), part.variable[::stride]
    varied, sizes = _varied(layout, mixture, point), np.maximum(mixture.yields(point), 1e-9)
    shapes, changes = mixture.shapes(events.x, point), []
    for (row, place), spread in varied.items():
        term, curve = mixture.parts[row]
        values = [point[name] + 1e-5 * spread * (at == place) for at, name in enumerate(term.parameters)]
        changes.append((row, (curve.density(events.x, values) - shapes[row]) * 1e5))
    edges = np.unique(np.quantile(variable, np.arange(1, _TEST_BINS) / _TEST_BINS))
    places, chi2, bins = np.searchsorted(edges, variable), 0.0, 0
    for inside in (places == place for place in np.unique(places)):
        if inside.sum() < _FEWEST_IN_A_BIN * len(shapes) or not changes:
            continue
        own, weights = shapes[:, inside], events.powers(1)[inside]
        yields = sizes * (weights.sum() / sizes.sum())
        for _ in range(50):  # expectation and maximisation
            yields = np.maximum(yields * ((own / (yields @ own + 1e-250)) @ weights), 1e-9)
        scores = np.array([*own, *(yields[row] * change[inside] for row, change in changes)]) / (yields @ own + 1e-250)
        of_yields, of_shapes = scores[: len(own)], scores[len(own) :]
        # What a change of the yields would absorb says nothing about the shapes.
        absorbed = np.linalg.lstsq(of_yields.T, of_shapes.T)[0].T
        remaining = (of_shapes - absorbed @ of_yields) * weights
        gradient = remaining.sum(axis=1) + absorbed.sum(axis=1)
        # The unit matrix stands for the plausible spread, which mutes a shape that the bin cannot see.
        chi2 += float(gradient @ np.linalg.solve(remaining @ remaining.T + np.eye(len(gradient)), gradient))
        bins += 1
    return chi2, max(bins - 1, 0) * len(changes)


def independence(layout: Layout, parts: Sequence[Candidates], point: Point) -> float:
    """The p-value that the mass shapes do not depend on the variable, which sWeights take for granted."""
    tests = [_dependence(layout, part, point) for part in parts]
    chi2, ndf = sum(test[0] for test in tests), sum(test[1] for test in tests)
    return float(special.chdtrc(ndf, chi2)) if ndf else 1.0


def _free_copy(layout: Layout, mixture: Mixture, point: Point, *, shapes_vary: bool) -> Layout:
    """One category with every yield free, and its means, widths and background only loosely tied to the full fit."""
    varied = _varied(layout, mixture, point) if shapes_vary else {}
    parameters, constraints, terms = {}, [], []
    for row, (term, _) in enumerate(mixture.parts):
        parameters[term.component] = Parameter(YIELD, term.component)
        names = [f"{term.component}.{place}" for place in range(len(term.parameters))]
        for place, (name, original) in enumerate(zip(names, term.parameters, strict=True)):
            parameters[name] = Parameter(layout.parameters[original].role, term.component)
            if (row, place) in varied:
                constraints.append(Constraint.on(name, point[original], varied[row, place]))
            else:
                parameters[name].value = point[original]
        terms.append(replace(term, yield_name=term.component, parameters=names))
    return Layout([replace(mixture.channel, terms=terms)], parameters, constraints)


def fitted_in_bins(
    layout: Layout, part: Candidates, point: Point, component: str, edges: Array, sweights: Array
) -> tuple[Array, Array]:
    """Give a component's yield and its variance in each bin. One that is too thin for a fit has its sWeights' sum."""
    places = np.searchsorted(edges, part.variable, side="right") - 1
    places[part.variable == edges[-1]] -= 1
    found = []
    for inside in (places == place for place in range(len(edges) - 1)):
        result = sweights[inside].sum(), sweights[inside] @ sweights[inside]
        for shapes_vary in (True, False) if inside.sum() >= _FEWEST_IN_A_BIN else ():
            try:
                fitted = fit(
                    _free_copy(layout, part.mixture, point, shapes_vary=shapes_vary), [part.masses.where(inside)]
                )
            except FitFailed:
                continue
            result = fitted.values[component], fitted.error(component) ** 2
            break
        found.append(result)
    values, variances = np.array(found).T
    return values, variances
