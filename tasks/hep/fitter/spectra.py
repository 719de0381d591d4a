"""A component's distribution in another variable: by sWeights, or by fits in bins if the mass depends on it."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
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

    def where(self, chosen: Array | slice) -> "Candidates":
        return Candidates(self.mixture, self.masses.where(chosen), self.variable[chosen])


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


def _scores(layout: Layout, part: Candidates, point: Point) -> dict[tuple[str, int], tuple[float, float]]:
    """For each shape parameter that may vary: the candidates' pull on it, and its variance.

    The candidates have their own yields, so that only a change of shape counts.
    """
    mixture, weights = part.mixture, part.masses.powers(1)
    shapes = mixture.shapes(part.masses.x, point)
    yields = np.full(len(shapes), weights.sum() / len(shapes))
    for _ in range(100):  # expectation and maximisation
        yields = np.maximum(yields * ((shapes / (yields @ shapes + 1e-250)) @ weights), 1e-9)
    density, found = yields @ shapes + 1e-250, {}
    for (row, place), spread in _varied(layout, mixture, point).items():
        term, curve = mixture.parts[row]
        values = [point[name] + 1e-5 * spread * (at == place) for at, name in enumerate(term.parameters)]
        scores = 1e5 * yields[row] * (curve.density(part.masses.x, values) - shapes[row]) / density
        # What a change of the yields would absorb says nothing about the shapes.
        absorbed = np.linalg.lstsq((shapes / density).T, scores)[0]
        remaining = (scores - absorbed @ shapes / density) * weights
        found[term.component, place] = float(remaining.sum() + absorbed.sum()), float(remaining @ remaining)
    return found


def _constancy(pulls: Array, variances: Array) -> float:
    """The p-value that a parameter is the same in each bin, against its following a parabola."""
    filled = np.flatnonzero(variances)
    ndf = min(len(filled) - 1, 2)
    if ndf <= 0:
        return 1.0
    # The 1 stands for the plausible spread, which mutes a shape that a bin cannot see.
    errors = np.sqrt(variances[filled] + 1)

    def explained(degree: int) -> float:
        terms = np.vander(filled, degree + 1) * errors[:, None]
        fitted = terms @ np.linalg.lstsq(terms, pulls[filled] / errors)[0]
        return float(fitted @ fitted)

    return float(special.chdtrc(ndf, max(explained(ndf) - explained(0), 0)))


def independence(layout: Layout, parts: Sequence[Candidates], point: Point) -> float:
    """The p-value that the mass shapes do not depend on the variable, which sWeights take for granted.

    Each shape parameter gets a score test in a few bins of the variable. One test of them all would see far less,
    because it is mostly one that changes, such as a width with the angle.
    """
    stride = sum(len(part.variable) for part in parts) // _MOST_TESTED + 1
    thinned = [part.where(slice(None, None, stride)) for part in parts]
    edges = np.quantile(np.concatenate([part.variable for part in thinned]), np.arange(1, _TEST_BINS) / _TEST_BINS)
    sums: dict[tuple[str, int], Array] = {}
    for index, part in itertools.product(range(_TEST_BINS), thinned):
        own = part.where(np.searchsorted(edges, part.variable) == index)
        if len(own.variable) >= _FEWEST_IN_A_BIN and own.masses.total > 0:
            for key, found in _scores(layout, own, point).items():
                sums.setdefault(key, np.zeros((_TEST_BINS, 2)))[index] += found
    least = min((_constancy(*each.T) for each in sums.values()), default=1.0)
    return float(special.betainc(1, len(sums) or 1, least))  # the chance that the least of so many is this small


def _free_copy(layout: Layout, mixture: Mixture, point: Point, varied: Mapping[tuple[int, int], float]) -> Layout:
    """One category with every yield free, and the `varied` parameters only loosely tied to the full fit."""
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


def _fitted_in_bin(layout: Layout, part: Candidates, point: Point, component: str) -> tuple[float, float] | None:
    """A component's yield and variance. If the bin cannot determine its own shapes, it gets those of the full fit."""
    if len(part.variable) < _FEWEST_IN_A_BIN:
        return None
    for varied in (_varied(layout, part.mixture, point), {}):
        with contextlib.suppress(FitFailed):
            fitted = fit(_free_copy(layout, part.mixture, point, varied), [part.masses])
            return fitted.values[component], fitted.error(component) ** 2
    return None


def fitted_in_bins(
    layout: Layout, part: Candidates, point: Point, component: str, edges: Array, sweights: Array
) -> tuple[Array, Array]:
    """Give a component's yield and its variance in each bin. One that is too thin for a fit has its sWeights' sum."""
    places = np.searchsorted(edges, part.variable, side="right") - 1
    places[part.variable == edges[-1]] -= 1
    found = []
    for place in range(len(edges) - 1):
        inside = places == place
        by_sweights = sweights[inside].sum(), sweights[inside] @ sweights[inside]
        found.append(_fitted_in_bin(layout, part.where(inside), point, component) or by_sweights)
    values, variances = np.array(found).T
    return values, variances
