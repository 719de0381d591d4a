"""Training with scikit-learn's multi-layer perceptron."""

import warnings

from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from tasks.hep.physics.examples import Examples
from tasks.hep.physics.network import Layer, Member, Scaling
from tasks.hep.schema import Network

_FEWEST_STEPS = 25
"""An epoch has at least this many steps. For a small sample, the batches shrink to give them."""


def fitted(examples: Examples, scaling: Scaling, network: Network, fold: int) -> MLPClassifier:
    model = MLPClassifier(
        network.hidden_layers,
        batch_size=min(512, max(16, len(examples.keys) // _FEWEST_STEPS), len(examples.keys)),
        learning_rate_init=3e-3,
        alpha=0.01,
        max_iter=network.epochs,
        random_state=network.seed + fold,
    )
    # The number of epochs is the analysis's choice, so reaching it is no fault.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(scaling.applied(examples.features), examples.is_signal, examples.balanced_weights)


def exported(model: MLPClassifier, scaling: Scaling) -> Member:
    pairs = zip(model.coefs_, model.intercepts_, strict=True)
    return Member(scaling, [Layer(weights.tolist(), biases.tolist()) for weights, biases in pairs], "relu")


def train(examples: Examples, network: Network, fold: int) -> Member:
    own = examples.outside(fold, network.folds)
    scaling = Scaling.of(own.features)
    return exported(fitted(own, scaling, network, fold), scaling)
