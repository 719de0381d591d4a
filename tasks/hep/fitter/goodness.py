"""A fit set against the binned data: what the plot shows, and the χ² test."""

import math
from typing import Any

import numpy as np
from scipy import special

from contrib.query.tables import Array
from tasks.hep.fitter.likelihood import CategoryCost
from tasks.hep.fitter.minimising import Fitted
from tasks.hep.fitter.model import Point

_POOR_BELOW = 1e-3
"""The p-value under which a test is flagged."""
_FEWEST_EXPECTED = 5
_USUAL_BINS = 60


def chi2_test(chi2: float, ndf: int) -> dict[str, Any]:
    p_value = float(special.chdtrc(ndf, chi2)) if ndf > 0 else None
    return {"chi2": float(chi2), "ndf": ndf, "p_value": p_value, "poor": p_value is not None and p_value < _POOR_BELOW}


def round_widths(width: float) -> list[float]:
    """The round numbers near a width, the nearest first."""
    decade = 10.0 ** math.floor(math.log10(width))
    widths = [digits * decade * factor for digits in (1, 2, 2.5, 4, 5) for factor in (0.1, 1, 10)]
    return sorted(widths, key=lambda each: abs(math.log(each / width)))


def round_bins(span: float) -> int:
    """A number of bins near the usual one that gives them a round width, if there is any."""
    counts = (span / width for width in round_widths(span / _USUAL_BINS))
    return next((round(each) for each in counts if 25 <= each <= 125 and abs(each - round(each)) < 1e-6), _USUAL_BINS)


def _pooled_chi2(observed: Array, expected: Array, variance: Array) -> tuple[float, int]:
    """Pearson's χ², with neighbouring bins joined until each expects enough events for it to hold."""
    pools = [np.zeros(3)]
    for row in zip(observed, expected, variance, strict=True):
        if pools[-1][2] > 0 and pools[-1][1] ** 2 >= _FEWEST_EXPECTED * pools[-1][2]:
            pools.append(np.zeros(3))
        pools[-1] += row
    if len(pools) > 1 and pools[-1][1] ** 2 <= _FEWEST_EXPECTED * pools[-1][2]:
        last = pools.pop()
        pools[-1] += last
    return sum((seen - due) ** 2 / spread for seen, due, spread in pools if spread > 0), len(pools)


def _panel(category: CategoryCost, point: Point, bins: int | None) -> dict[str, Any]:
    """Everything that one category's plot needs. Bins that touch a hidden window are left out."""
    mixture, events = category.mixture, category.events
    bins = bins or round_bins(mixture.high - mixture.low)
    edges = np.linspace(mixture.low, mixture.high, bins + 1)
    shown = np.ones(bins, bool)
    if mixture.hidden is not None:
        shown = (edges[1:] <= mixture.hidden[0]) | (edges[:-1] >= mixture.hidden[1])
    entries, observed, squares = (events.binned(edges, power) for power in (0, 1, 2))
    expected = np.maximum(mixture.counts(edges, point), 0)
    # The typical weight comes from the bin itself only where it has enough events to tell.
    known = (entries >= 20) & (observed > 0)
    unit = np.divide(squares, observed, out=np.full(bins, 1 / category.scale), where=known)
    chi2, pools = _pooled_chi2(observed[shown], expected[shown], (expected * unit)[shown])
    seen = np.maximum(observed, 0)
    deviance = 2 * (expected - seen + special.xlogy(seen, seen / np.maximum(expected, 1e-12))) / unit
    pulls = np.sign(observed - expected) * np.sqrt(np.maximum(deviance, 0))
    grid = np.linspace(mixture.low, mixture.high, 800)
    width = edges[1] - edges[0]
    curves = mixture.shapes(grid, point) * mixture.yields(point)[:, None] * width
    return {
        "category": mixture.channel.name,
        "hidden": mixture.hidden,
        "events": len(events.x),
        "chi2": float(chi2),
        "bins": pools,
        "width": width,
        "centres": ((edges[1:] + edges[:-1]) / 2)[shown].tolist(),
        "observed": observed[shown].tolist(),
        "variances": None if events.weights is None else squares[shown].tolist(),
        "pulls": pulls[shown].tolist(),
        "grid": grid.tolist(),
        "curves": {term.component: curve.tolist() for (term, _), curve in zip(mixture.parts, curves, strict=True)},
    }


def compare(fitted: Fitted, bins: int | None) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The goodness of fit over all categories, and a panel for each."""
    panels = [_panel(category, fitted.values, bins) for category in fitted.cost.categories]
    varied = [name for name in fitted.starts if fitted.error(name) and name not in fitted.layout.constrained]
    return chi2_test(sum(each["chi2"] for each in panels), sum(each["bins"] for each in panels) - len(varied)), panels
