"""A classifier of the user's: anything with `fit` and `predict_proba`."""

import inspect
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from contrib import UserError
from contrib.query.tables import Array
from tasks.hep.physics.examples import Examples
from tasks.hep.physics.network import Classifier
from tasks.hep.schema import Network
from tasks.hep.user_code import Function


@dataclass
class OwnMember:
    model: Any
    maker: Function
    lipschitz = None

    def scores(self, features: Array) -> Array:
        with self.maker.blamed():
            found = np.asarray(self.model.predict_proba(features), float)
        if found.shape != (len(features), 2) or not ((found >= 0) & (found <= 1)).all():
            raise UserError(f"{self.maker}: predict_proba must give two probabilities for each candidate.")
        return found[:, 1]


def _seed(model: Any, seed: int) -> None:
    """Seed a model in scikit-learn's style, unless the user has."""
    settings = model.get_params() if hasattr(model, "get_params") else {}
    for name, value in settings.items():
        if name.endswith("random_state") and value is None:
            model.set_params(**{name: seed})


def _fit(model: Any, examples: Examples, seed: int) -> None:
    weights, labels = examples.balanced_weights, examples.is_signal.astype(int)
    if "sample_weight" in inspect.signature(model.fit).parameters:
        model.fit(examples.features, labels, sample_weight=weights)
        return
    # It takes no weights, so it gets a sample that is drawn by them.
    chances = np.maximum(weights, 0)
    drawn = np.random.default_rng(seed).choice(len(labels), len(labels), p=chances / chances.sum())
    model.fit(examples.features[drawn], labels[drawn])


def train(maker: Function, examples: Examples, network: Network, destination: str) -> None:
    make, members = maker.load(), list[Any]()
    for fold in range(network.folds):
        with maker.blamed():
            model = make()
            if not (hasattr(model, "fit") and hasattr(model, "predict_proba")):
                raise UserError(f"{maker} must return an object with the methods fit and predict_proba.")
            if any(model is member.model for member in members):
                raise UserError(f"{maker} must return a new classifier each time, one for each fold.")
            _seed(model, network.seed + fold)
            _fit(model, examples.outside(fold, network.folds), network.seed + fold)
        members.append(OwnMember(model, maker))
    with open(destination, "wb") as file, maker.blamed():
        cloudpickle.dump(Classifier(network.features, members), file)


def load(path: str, maker: Function) -> Classifier:
    maker.make_neighbours_importable()
    with open(path, "rb") as file:
        found: Classifier = cloudpickle.load(file)
    return found
