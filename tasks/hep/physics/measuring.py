"""Fits and spectra of whole files of candidates."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tasks.hep import trees
from tasks.hep.physics import goodness, toy
from tasks.hep.physics.events import count_by_category, is_inside
from tasks.hep.physics.fitting import Fitted, fit_data, fit_sidebands, fit_simulation
from tasks.hep.physics.likelihood import Events
from tasks.hep.physics.tally import Row
from tasks.hep.schema import CATEGORY, SWEIGHT, TOY_SIGNAL, WEIGHT, Fit, Interval

_SPECTRUM_BINS = 30


def events_in(paths: Sequence[str], observable: str) -> Events:
    parts = [Events(trees.column(path, observable), trees.weights_of(path)) for path in paths]
    if len(parts) == 1:
        return parts[0]
    weights = [np.ones(len(part.x)) if part.weights is None else part.weights for part in parts]
    return Events(np.concatenate([part.x for part in parts]), np.concatenate(weights))


def in_range(path: str, spec: Fit, categories: Iterable[str]) -> dict[str, Row]:
    """The last row of the cut flow."""
    cut = f"{spec.range[0]:g} <= {spec.observable} <= {spec.range[1]:g}"
    rows = {category: Row("fit_range", cut) for category in categories}
    for chunk in trees.chunks_of(path, {spec.observable, CATEGORY, WEIGHT} & trees.columns_of(path).keys()):
        count_by_category(rows, chunk.where(is_inside(chunk[spec.observable], spec.range)))
    return rows


def fit_files(spec: Fit, data: str, simulation: Sequence[str], hidden: Interval | None = None) -> Fitted:
    if hidden:
        return fit_sidebands(spec, events_in([data], spec.observable), hidden)
    simulated = fit_simulation(spec, events_in(simulation, spec.observable)).values if simulation else None
    return fit_data(spec, events_in([data], spec.observable), simulated)


def summary(fitted: Fitted, spec: Fit) -> tuple[dict[str, Any], dict[str, Any]]:
    """What is published of a fit, and what its plot needs."""
    test, picture = goodness.compare(fitted, spec.bins)
    warnings = list(fitted.warnings)
    if test["poor"]:
        warnings.append(f"The fit is poor: chi2/ndf = {test['chi2']:.1f}/{test['ndf']}, p = {test['p_value']:.2g}.")
    found = {
        "converged": True,
        "events": len(fitted.events.x),
        **({} if fitted.events.weights is None else {"sum_of_weights": fitted.events.total}),
        "parameters": {
            name: {"value": value, "error": fitted.errors.get(name, 0.0)} for name, value in fitted.values.items()
        },
        "fixed": [name for name in fitted.values if name not in fitted.errors],
        "goodness_of_fit": test,
        "warnings": warnings,
    }
    return found, picture


def toy_truth(data: str, spec: Fit, *, blind: bool) -> dict[str, float]:
    """The generated values. The yields are of the candidates that were really selected."""
    if blind:
        return dict(toy.TRUTH)
    events, is_signal = events_in([data], spec.observable), trees.column(data, TOY_SIGNAL, bool)
    inside = is_inside(events.x, spec.range)
    signal, background = events.where(inside & is_signal).total, events.where(inside & ~is_signal).total
    return {"signal_yield": signal, "background_yield": background, **toy.TRUTH}


def spectrum(name: str, data: str, simulation: str | None, spec: Fit, blind: bool) -> dict[str, Any] | None:
    """One variable in sWeighted data, or while blind in the sidebands, and in simulation scaled to the same area."""

    def weighed(path: str, *, is_data: bool) -> Events:
        masses, values = events_in([path], spec.observable), trees.column(path, name)
        weights = np.where(is_inside(masses.x, spec.range), 1.0 if masses.weights is None else masses.weights, 0)
        if is_data and not blind:
            weights *= trees.column(path, SWEIGHT)
        return Events(values, weights).where(np.isfinite(values) & np.isfinite(weights) & (weights != 0)).in_order()

    samples = {"data": weighed(data, is_data=True)} | ({"mc": weighed(simulation, is_data=False)} if simulation else {})
    if not all(len(events.x) for events in samples.values()):
        return None
    limits = np.array([np.quantile(events.x, [0.002, 0.995]) for events in samples.values()])
    edges = np.histogram_bin_edges([limits.min(), limits.max()], _SPECTRUM_BINS)
    if all((events.x == np.round(events.x)).all() for events in samples.values()):
        step = np.ceil(edges[1] - edges[0])
        edges = np.arange(np.floor(limits.min()) - 0.5, limits.max() + step, step)
    found = {"edges": edges, "data": samples["data"].binned(edges), "errors": np.sqrt(samples["data"].binned(edges, 2))}
    if simulation:
        simulated = samples["mc"].binned(edges)
        found["mc"] = simulated * (max(found["data"].sum(), 0) / (simulated.sum() or 1))
    return found
