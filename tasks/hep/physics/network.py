"""A trained network as plain data, and the one function that applies it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np

from contrib.query.tables import Array
from tasks.hep.records import MARK, read_json, write_json


class Layer(msgspec.Struct):
    weights: list[list[float]]
    """A row for each input."""
    biases: list[float]


class Scaling(msgspec.Struct):
    """asinh((x - centre) / width): it tames long tails, and is monotonic and 1-Lipschitz in units of the width."""

    centres: list[float]
    widths: list[float]

    @staticmethod
    def of(features: Array) -> "Scaling":
        lower, middle, upper = np.quantile(features, [0.16, 0.5, 0.84], axis=0)
        widths = np.where(upper > lower, (upper - lower) / 2, features.std(axis=0))
        return Scaling(middle.tolist(), np.where(widths > 0, widths, 1.0).tolist())

    def applied(self, features: Array) -> Array:
        return np.asarray(np.arcsinh((features - self.centres) / self.widths))


class Member(msgspec.Struct):
    """The network that scores one fold, and was trained on the others."""

    scaling: Scaling
    layers: list[Layer]
    activation: Literal["relu", "sort_pairs"]
    shortcut: list[float] | None = None
    """Each scaled feature times its entry here is added to the output."""
    lipschitz: float | None = None
    """The most that the output changes for a unit of summed change in the scaled features."""

    def logits(self, features: Array) -> Array:
        values = scaled = self.scaling.applied(features)
        for depth, layer in enumerate(self.layers):
            if depth and self.activation == "relu":
                values = np.maximum(values, 0)
            elif depth:
                even, odd = values[:, ::2], values[:, 1::2]
                values = np.stack([np.minimum(even, odd), np.maximum(even, odd)], axis=2).reshape(values.shape)
            values = values @ np.array(layer.weights) + layer.biases
        return np.asarray(values[:, 0] + (0 if self.shortcut is None else scaled @ self.shortcut))

    def scores(self, features: Array) -> Array:
        return sigmoid(self.logits(features))


class Classifier(msgspec.Struct):
    features: list[str]
    folds: list[Member]

    @staticmethod
    def load(path: str) -> "Classifier":
        return msgspec.convert(read_json(path), Classifier)

    def save(self, path: str, mark: str = MARK) -> None:
        write_json(path, msgspec.to_builtins(self), mark)


def fold_of(event_keys: Array, folds: int) -> Array:
    return event_keys % np.uint64(folds)


def matrix(columns: Mapping[str, Any], names: Sequence[str]) -> Array:
    return np.stack([np.asarray(columns[name], float) for name in names], axis=1)


def sigmoid(logits: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def score(classifier: Classifier, columns: Mapping[str, Any], event_keys: Array) -> Array:
    """Give each candidate a score from 0 to 1, using the network that was not trained on its event."""
    features, folds = matrix(columns, classifier.features), fold_of(event_keys, len(classifier.folds))
    scores = np.zeros(len(features))
    for fold, member in enumerate(classifier.folds):
        if (own := folds == fold).any():
            scores[own] = member.scores(features[own])
    return scores
