"""Training, the inference function, and the choice of cut."""

import numpy as np
import pytest

from tasks.hep.fitter.events import Events
from tasks.hep.physics import perceptron, performance
from tasks.hep.physics.events import hashed
from tasks.hep.physics.examples import Examples
from tasks.hep.physics.network import Classifier, Scaling, score, sigmoid
from tasks.hep.schema import Network, Optimised


def examples(size, shift, seed=1):
    random, is_signal = np.random.default_rng(seed), np.arange(size) % 2 == 0
    return Examples(
        random.normal(size=(size, 3)) + shift * is_signal[:, None], is_signal, np.ones(size), hashed(np.arange(size))
    )


def scores(given, network):
    classifier = Classifier(network.features, [perceptron.train(given, network, fold) for fold in range(network.folds)])
    return score(classifier, dict(zip(network.features, given.features.T, strict=True)), given.keys)


def auc(values, is_signal):
    return performance.separation(Events(values[is_signal]).in_order(), Events(values[~is_signal]).in_order())["auc"]


def test_the_saved_network_gives_scikit_learns_outputs(tmp_path):
    given, network = examples(1000, 1.0), Network(list("abc"), epochs=5)
    scaling = Scaling.of(given.features)
    model = perceptron.fitted(given, scaling, network, 0)
    Classifier(network.features, [perceptron.exported(model, scaling)]).save(tmp_path / "n.json")
    ours = score(Classifier.load(tmp_path / "n.json"), dict(zip("abc", given.features.T, strict=True)), given.keys)
    assert ours == pytest.approx(model.predict_proba(scaling.applied(given.features))[:, 1], abs=1e-12)


def test_no_event_is_scored_by_a_model_that_saw_it():
    """On pure noise, a network this large learns its own examples by heart."""
    given, network = examples(300, 0.0), Network(list("abc"), folds=2, hidden_layers=(64, 64), epochs=120)
    seen = given.outside(0, 2)
    assert auc(sigmoid(perceptron.train(given, network, 0).logits(seen.features)), seen.is_signal) > 0.75
    assert auc(scores(given, network), given.is_signal) < 0.6


def test_weights_count_in_training():
    given = examples(2000, 0.0)
    given.weights[given.is_signal & (given.features[:, 0] < 0)] = 0.01
    found = scores(given, Network(list("abc"), folds=2, epochs=8))
    assert found[given.features[:, 0] > 0.5].mean() > 0.55
    assert found[given.features[:, 0] < -0.5].mean() < 0.15


def test_the_area_under_the_roc_curve_is_scikit_learns():
    from sklearn.metrics import roc_auc_score

    given = examples(5000, 1.0)
    values = sigmoid(given.features[:, 0])
    assert auc(values, given.is_signal) == pytest.approx(roc_auc_score(given.is_signal, values), abs=1e-3)


@pytest.mark.parametrize("choice", [Optimised("punzi", 3), Optimised("significance", expected_signal=500)])
def test_the_cut_maximises_its_figure_of_merit(choice):
    random = np.random.default_rng(1)
    signal, background = np.sort(random.beta(4, 1, 20_000)), np.sort(random.beta(1, 3, 20_000))

    def merit(cut):
        kept, under = (signal >= cut).mean(), 0.5 * (background >= cut).sum()
        return kept / (1.5 + under**0.5) if choice.figure_of_merit == "punzi" else kept / (500 * kept + under) ** 0.5

    allowed = [cut / 100 for cut in range(100) if (background >= cut / 100).sum() >= 50]
    assert performance.best_cut(Events(signal), Events(background), 0.5, choice) == max(allowed, key=merit)


def test_an_efficiency_that_depends_on_mass_is_detected():
    random = np.random.default_rng(1)
    masses, chance, bands = random.uniform(0, 10, 20_000), random.random(20_000), [(0, 4), (6, 10)]
    assert performance.flatness(masses, np.ones(20_000), chance < 0.1, bands)["test"]["p_value"] > 0.01
    assert (
        performance.flatness(masses, np.ones(20_000), chance < 0.07 + 0.006 * masses, bands)["test"]["p_value"] < 1e-6
    )
