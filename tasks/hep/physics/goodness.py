"""A fit set against the binned data: what the plot shows, and the χ² test."""

from typing import Any

import numpy as np
from scipy import special

from contrib.query.tables import Array
from tasks.hep.physics.fitting import Fitted

_POOR_BELOW = 1e-3
"""The p-value under which a test is flagged."""
_FEWEST_EXPECTED = 5


def chi2_test(chi2: float, ndf: int) -> dict[str, Any]:
    p_value = float(special.chdtrc(ndf, chi2)) if ndf > 0 else None
    return {"chi2": float(chi2), "ndf": ndf, "p_value": p_value, "poor": p_value is not None and p_value < _POOR_BELOW}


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


def compare(fitted: Fitted, bins: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The goodness of fit, and everything that its plot needs. Bins that touch a hidden window are left out."""
    model, events, point = fitted.model, fitted.events, fitted.values
    edges = np.linspace(model.low, model.high, bins + 1)
    shown = np.ones(bins, bool)
    if model.hidden is not None:
        shown = (edges[1:] <= model.hidden[0]) | (edges[:-1] >= model.hidden[1])
    entries, observed, squares = (events.binned(edges, power) for power in (0, 1, 2))
    expected = np.maximum(model.counts(edges, point), 0)
    # The typical weight comes from the bin itself only where it has enough events to tell.
    known = (entries >= 20) & (observed > 0)
    unit = np.divide(squares, observed, out=np.full(bins, events.variance / events.total), where=known)
    chi2, pools = _pooled_chi2(observed[shown], expected[shown], (expected * unit)[shown])
    seen = np.maximum(observed, 0)
    deviance = 2 * (expected - seen + special.xlogy(seen, seen / np.maximum(expected, 1e-12))) / unit
    pulls = np.sign(observed - expected) * np.sqrt(np.maximum(deviance, 0))
    grid = np.linspace(model.low, model.high, 800)
    per_bin = edges[1] - edges[0]
    picture = {
        "width": per_bin,
        "centres": ((edges[1:] + edges[:-1]) / 2)[shown].tolist(),
        "observed": observed[shown].tolist(),
        "variances": None if events.weights is None else squares[shown].tolist(),
        "pulls": pulls[shown].tolist(),
        "grid": grid.tolist(),
        "curves": {
            name: (part.pdf(grid, point) * point[part.yield_name] * per_bin).tolist()
            for name, part in model.components.items()
        },
    }
    return chi2_test(chi2, pools - len(fitted.errors)), picture
