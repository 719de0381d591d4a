"""How well a network separates simulation from the sidebands, where to cut on it, and whether it sculpts the mass."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from contrib.query.tables import Array
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.goodness import chi2_test
from tasks.hep.physics.tally import Row, efficiency
from tasks.hep.schema import Interval, Optimised

_CUTS = np.concatenate([np.arange(0, 95) / 100, np.arange(950, 1000, 2) / 1000])
_FEWEST_SURVIVORS = 50
"""A cut must keep this many sideband candidates. With fewer, the optimum would be wherever they happened to dip."""
_EDGES = np.linspace(0, 1, 41)
_FLATNESS_BINS = 8


def _above(scores: Events, cuts: Array, power: int = 1) -> Array:
    return np.cumsum(scores.binned(np.append(cuts, 1.0), power)[::-1])[::-1]


def _density(scores: Events) -> dict[str, list[float]]:
    scale = scores.total * _EDGES[1]
    values, errors = scores.binned(_EDGES) / scale, np.sqrt(scores.binned(_EDGES, 2)) / scale
    return {"values": values.tolist(), "errors": errors.tolist()}


def separation(signal: Events, background: Events) -> dict[str, Any]:
    """The response and ROC curve of scores that are in order."""
    both = np.concatenate([part.x[:: len(part.x) // 20_000 + 1] for part in (signal, background)])
    cuts = np.unique(np.append(np.quantile(both, np.linspace(0, 1, 400, endpoint=False)), 0.0))
    kept, leaked = (np.append(_above(part, cuts) / part.total, 0.0) for part in (signal, background))
    return {
        "auc": float(-np.trapezoid(kept, leaked)),
        "roc": {"signal": kept.tolist(), "background": leaked.tolist()},
        "response": {"edges": _EDGES.tolist(), "signal": _density(signal), "background": _density(background)},
    }


def best_cut(signal: Events, background: Events, share: float, choice: Optimised) -> float:
    """`share` is the background expected in the signal window for each candidate in the sidebands."""
    kept, under_peak = _above(signal, _CUTS) / signal.total, np.maximum(_above(background, _CUTS) * share, 0)
    if choice.figure_of_merit == "punzi":
        merit = kept / (choice.sigmas / 2 + np.sqrt(under_peak))
    else:
        expected = np.maximum(kept, 0) * (choice.expected_signal or 0)
        merit = expected / np.sqrt(np.maximum(expected + under_peak, 1e-12))
    return float(_CUTS[np.argmax(np.where(_above(background, _CUTS, 0) >= _FEWEST_SURVIVORS, merit, -1))])


def passing(weights: Array, passed: Array) -> dict[str, float] | None:
    rows = Row(""), Row("")
    rows[0].count(int(passed.sum()), weights[passed])
    rows[1].count(len(passed), weights)
    return efficiency(*rows)


def flatness(masses: Array, weights: Array, passed: Array, sidebands: Sequence[Interval]) -> dict[str, Any]:
    """The background's efficiency in bins of the sidebands, and a χ² test that it is the same in all."""
    width = sum(high - low for low, high in sidebands) / min(_FLATNESS_BINS, max(2, int(passed.sum()) // 10))
    overall, chi2, bins = weights[passed].sum() / weights.sum(), 0.0, []
    for low, high in sidebands:
        edges = np.linspace(low, high, max(1, round((high - low) / width)) + 1)
        for start, stop in itertools.pairwise(edges):
            inside = (masses >= start) & (masses < stop)
            if found := passing(weights[inside], passed[inside]):
                variance = overall * (1 - overall) * (weights[inside] ** 2).sum() / weights[inside].sum() ** 2
                chi2 += (found["value"] - overall) ** 2 / variance if variance > 0 else 0
                bins.append({"low": float(start), "high": float(stop), **found})
    return {"test": chi2_test(chi2, len(bins) - 1), "bins": bins, "mean": float(overall)}
