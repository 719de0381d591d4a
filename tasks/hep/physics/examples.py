"""What a network learns from: simulated signal, and data from the sidebands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from contrib import UserError
from contrib.query.tables import Array, Column
from tasks.hep import trees
from tasks.hep.fitter.events import Events
from tasks.hep.physics.events import hashed
from tasks.hep.physics.network import fold_of, matrix
from tasks.hep.schema import EVENT, SCORE, WEIGHT, Interval

_FEWEST_IN_A_FOLD = 10
_WINDOW_SIGMAS = 4
_IS_SIGNAL = "is_simulated_signal"


@dataclass(frozen=True)
class Examples:
    features: Array
    is_signal: Array
    weights: Array
    keys: Array

    @staticmethod
    def load(path: str, features: Sequence[str]) -> "Examples":
        chunks = list(trees.chunks_of(path, [*features, _IS_SIGNAL, WEIGHT, EVENT]))
        whole = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return Examples(matrix(whole, features), whole[_IS_SIGNAL], whole[WEIGHT], whole[EVENT])

    def where(self, chosen: Array) -> "Examples":
        return Examples(self.features[chosen], self.is_signal[chosen], self.weights[chosen], self.keys[chosen])

    def outside(self, fold: int, folds: int) -> "Examples":
        return self.where(fold_of(self.keys, folds) != fold)

    @property
    def balanced_weights(self) -> Array:
        """Scaled so that the two classes weigh the same, and the mean is 1."""
        totals = np.where(self.is_signal, self.weights[self.is_signal].sum(), self.weights[~self.is_signal].sum())
        return np.asarray(self.weights / totals * (len(self.weights) / 2))


def default_window(simulated: Array) -> Interval:
    lower, middle, upper = np.quantile(simulated, [0.25, 0.5, 0.75])
    reach = _WINDOW_SIGMAS * (upper - lower) / 1.35
    return float(middle - reach), float(middle + reach)


def sidebands_of(bounds: Interval, window: Interval) -> list[Interval]:
    return [(low, high) for low, high in ((bounds[0], window[0]), (window[1], bounds[1])) if low < high]


def within(values: Array, intervals: Sequence[Interval]) -> Array:
    inside = np.zeros(len(values), bool)
    for low, high in intervals:
        inside |= (values > np.float64(low)) & (values < np.float64(high))
    return inside


def _sampled(path: str, features: Sequence[str], chosen: Array | None, most: int) -> dict[str, Array]:
    """At most `most` of the chosen rows, picked and ordered by their events and not by where they lie in the file."""
    keys = trees.column(path, EVENT, np.uint64)
    rows = np.arange(len(keys)) if chosen is None else np.flatnonzero(chosen)
    lots = hashed(keys[rows], 1)
    if len(rows) > most:
        lucky = lots < np.partition(lots, most)[most]
        rows, lots = rows[lucky], lots[lucky]
    rows = rows[np.argsort(lots, kind="stable")]
    found = {EVENT: keys[rows]} | {name: trees.column(path, name)[rows] for name in features}
    weights = trees.weights_of(path)
    return found | {WEIGHT: np.ones(len(rows)) if weights is None else weights[rows]}


def write_examples(
    data: str, in_sidebands: Array, simulation: str, features: Sequence[str], most: int, folds: int, destination: str
) -> None:
    classes = {
        "data candidates in the sidebands": _sampled(data, features, in_sidebands, most),
        "simulated candidates": _sampled(simulation, features, None, most),
    }
    for is_signal, (what, found) in enumerate(classes.items()):
        found[_IS_SIGNAL] = np.full(len(found[EVENT]), bool(is_signal))
        sizes = np.bincount(fold_of(found[EVENT], folds).astype(int), minlength=folds)
        if sizes.min() < _FEWEST_IN_A_FOLD:
            raise UserError(
                f"too few {what} to train on: {sizes.sum()}, of which one fold has {sizes.min()} and needs "
                f"{_FEWEST_IN_A_FOLD}. Check the cuts, the sidebands and event_id."
            )
        if found[WEIGHT].sum() <= 0:
            raise UserError(f"the weights of the {what} do not add up to a positive number.")
    columns = {name: Column(array.dtype.name) for name, array in found.items()}
    trees.write(destination, columns, classes.values())


def write_scores(examples: Examples, scores: Array, path: str) -> None:
    found = {SCORE: scores, _IS_SIGNAL: examples.is_signal, WEIGHT: examples.weights, EVENT: examples.keys}
    trees.write(path, {name: Column(array.dtype.name) for name, array in found.items()}, [found])


def scores_in(path: str) -> tuple[Events, Events]:
    """Return the scores of the signal and of the background, each sorted."""
    examples = Examples.load(path, [SCORE])
    scores = Events(examples.features[:, 0], examples.weights)
    return scores.where(examples.is_signal).in_order(), scores.where(~examples.is_signal).in_order()
