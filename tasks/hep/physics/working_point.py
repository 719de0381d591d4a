"""A network tried on all the simulation and sidebands, each candidate by the fold that did not see it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from contrib.query.tables import Array
from tasks.hep import trees
from tasks.hep.fitter.events import Events
from tasks.hep.physics import performance
from tasks.hep.physics.examples import Examples, within
from tasks.hep.physics.network import Classifier, score
from tasks.hep.schema import EVENT, WEIGHT, Interval, Optimised


def _scored(path: str, classifier: Classifier, observable: str, bands: Sequence[Interval] | None) -> list[Array]:
    names, parts = {*classifier.features, observable, EVENT} | ({WEIGHT} & trees.columns_of(path).keys()), []
    for whole in trees.chunks_of(path, names):
        chunk = whole if bands is None else whole.where(within(whole[observable], bands))
        weights = chunk.get(WEIGHT, np.ones(chunk.rows))
        parts.append((score(classifier, chunk, chunk[EVENT]), weights, chunk[observable]))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def working_point(
    classifier: Classifier,
    paths: dict[str, str],
    observable: str,
    window: Interval,
    sidebands: Sequence[Interval],
    choice: float | Optimised,
) -> dict[str, Any]:
    simulated, simulated_weights, _ = _scored(paths["mc"], classifier, observable, None)
    scores, weights, masses = _scored(paths["data"], classifier, observable, sidebands)
    signal, background = Events(simulated, simulated_weights).in_order(), Events(scores, weights).in_order()
    share = (window[1] - window[0]) / sum(high - low for low, high in sidebands)
    cut = performance.best_cut(signal, background, share, choice) if isinstance(choice, Optimised) else choice
    return performance.separation(signal, background) | {
        "cut": cut,
        "signal_efficiency": performance.passing(simulated_weights, simulated >= cut),
        "background_efficiency": performance.passing(weights, scores >= cut),
        "flatness": performance.flatness(masses, weights, scores >= cut, sidebands),
    }


def overtraining(classifier: Classifier, examples_file: str) -> dict[str, Any]:
    """Score the training examples with a model that has seen them, and with the one that has not."""
    examples = Examples.load(examples_file, classifier.features)
    columns = dict(zip(classifier.features, examples.features.T, strict=True))
    found = {}
    for name, keys in (("tested", examples.keys), ("trained", examples.keys % np.uint64(len(classifier.folds)) + 1)):
        scores = Events(score(classifier, columns, keys), examples.weights)
        signal, background = (scores.where(examples.is_signal == side).in_order() for side in (True, False))
        separated = performance.separation(signal, background)
        found[name] = {"auc": separated["auc"], "response": separated["response"]}
    return found
