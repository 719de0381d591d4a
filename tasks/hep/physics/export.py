"""From a PyTorch model to the JSON that the analysis applies."""

from typing import Any

import numpy as np

from tasks.hep.physics import lipschitz
from tasks.hep.physics.examples import Examples, write_scores
from tasks.hep.physics.network import Classifier, fold_of, score, sigmoid

_TOLERANCE = 1e-3
"""Scores may differ by this much, because PyTorch works in single precision and the inference function in double."""


def export(model: str, examples_file: str, destination: str, scores_file: str, mark: str) -> dict[str, Any]:
    """Gives the constant, and what was noted of each fold's training."""
    experiment, folds = lipschitz.load(model)
    Classifier(experiment.features, [net.exported(scaling) for net, scaling, _ in folds]).save(destination, mark)
    examples = Examples.load(examples_file, experiment.features)
    columns = dict(zip(experiment.features, examples.features.T, strict=True))
    scores = score(Classifier.load(destination), columns, examples.keys)
    for fold, (net, scaling, _) in enumerate(folds):
        own = fold_of(examples.keys, len(folds)) == fold
        difference = np.abs(sigmoid(net.logits(scaling.applied(examples.features[own]))) - scores[own]).max()
        if not difference < _TOLERANCE:
            raise ValueError(f"the exported network of fold {fold} differs from PyTorch's by {difference:.2g}")
    write_scores(examples, scores, scores_file)
    return {"lipschitz": experiment.lipschitz, "folds": [notes for _, _, notes in folds]}
