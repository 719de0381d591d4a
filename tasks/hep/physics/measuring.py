"""Fits and spectra of whole files of candidates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tasks.hep import trees
from tasks.hep.physics import goodness, toy
from tasks.hep.physics.fitting import Fitted, fit_data, fit_sidebands, fit_simulation
from tasks.hep.physics.likelihood import Events
from tasks.hep.physics.shapes import Array
from tasks.hep.schema import SWEIGHT, TOY_SIGNAL, WEIGHT, Fit, Interval

_SPECTRUM_BINS = 30


def _column(paths: Sequence[str], name: str) -> Array | None:
    parts = [trees.read(path, name) for path in paths]
    found = [part for part in parts if part is not None]
    return None if len(found) < len(parts) else found[0] if len(found) == 1 else np.concatenate(found)


def events_in(paths: Sequence[str], observable: str) -> Events:
    values, weights = _column(paths, observable), _column(paths, WEIGHT)
    assert values is not None
    return Events(values, None if weights is None or (weights == 1).all() else weights)


def fit_files(spec: Fit, data: str, simulation: Sequence[str], hidden: Interval | None = None) -> Fitted:
    if hidden:
        return fit_sidebands(spec, events_in([data], spec.observable), hidden)
    simulated = fit_simulation(spec, events_in(simulation, spec.observable)).values if simulation else None
    return fit_data(spec, events_in([data], spec.observable), simulated)


def summary(fitted: Fitted, spec: Fit) -> tuple[dict[str, Any], dict[str, Any]]:
    """What is published of a fit, and what its plot needs."""
    test, picture = goodness.compare(fitted, spec.bins)
    warnings = list(fitted.warnings)
    if goodness.is_poor(test):
        warnings.append(f"The fit is poor: chi2/ndf = {test['chi2']:.1f}/{test['ndf']}, p = {test['p_value']:.2g}.")
    found = {
        "converged": True,
        "events": len(fitted.events.x),
        **({} if fitted.events.weights is None else {"sum_of_weights": fitted.events.total}),
        "parameters": {
            name: {"value": value, "error": fitted.errors.get(name, 0.0)} for name, value in fitted.values.items()
        },
        "fixed": [name for name in fitted.values if name not in fitted.errors],
        "goodness_of_fit": test | {"poor": goodness.is_poor(test)},
        "warnings": warnings,
    }
    return found, picture


def toy_truth(data: str, spec: Fit, *, blind: bool) -> dict[str, float]:
    """The generated values. The yields are of the candidates that were really selected."""
    if blind:
        return dict(toy.TRUTH)
    events, is_signal = events_in([data], spec.observable), trees.read(data, TOY_SIGNAL, bool)
    assert is_signal is not None
    inside = (events.x >= spec.range[0]) & (events.x <= spec.range[1])
    signal, background = events.where(inside & is_signal).total, events.where(inside & ~is_signal).total
    return {"signal_yield": signal, "background_yield": background, **toy.TRUTH}


def spectrum(name: str, data: str, simulation: str | None, spec: Fit, hidden: Interval | None) -> dict[str, Any] | None:
    """One variable in sWeighted data, or while blind in the sidebands, and in simulation scaled to the same area."""

    def weighed(path: str, extra: Array | float) -> Events:
        masses, values = events_in([path], spec.observable), trees.read(path, name)
        assert values is not None
        weights = (masses.x >= spec.range[0]) & (masses.x <= spec.range[1]) & np.isfinite(values)
        if hidden and path == data:
            weights &= (masses.x < hidden[0]) | (masses.x > hidden[1])
        weights = weights * extra * (1.0 if masses.weights is None else masses.weights)
        return Events(values, weights).where(np.isfinite(weights) & (weights != 0)).in_order()

    sweights = 1.0 if hidden else trees.read(data, SWEIGHT)
    assert sweights is not None
    samples = {"data": weighed(data, sweights)} | ({"mc": weighed(simulation, 1.0)} if simulation else {})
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
