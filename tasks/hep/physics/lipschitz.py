"""Lipschitz-bounded and monotonic networks in PyTorch: building, training and export."""

import itertools
import math
from typing import Any

import monotonicnetworks as lmn
import msgspec
import numpy as np
import torch

from contrib.query.tables import Array
from tasks.hep.physics.events import hashed
from tasks.hep.physics.examples import Examples
from tasks.hep.physics.network import Layer, Member, Scaling

_STEPS_IN_AN_EPOCH = 40
"""An epoch has at least this many steps. For a small sample, the batches shrink to give them."""
_HELD_OUT = 5
"""One training event in so many is kept for comparing architectures and constants."""


class Experiment(msgspec.Struct, frozen=True):
    lipschitz: float
    robust: bool
    directions: list[int]
    """For each feature, 1 if the response must rise with it, -1 if it must fall, and otherwise 0."""
    features: list[str]
    folds: int
    trials: int
    epochs: int
    seed: int

    @property
    def gain(self) -> float:
        """A monotonic network's shortcut takes half of the bound."""
        return self.lipschitz / (2 if any(self.directions) else 1)


class Architecture(msgspec.Struct, frozen=True):
    depth: int
    width: int
    learning_rate: float


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Net(torch.nn.Module):
    """gain × (g(x) + directions · x), where no slope of g exceeds 1, so the sum cannot turn against a direction."""

    def __init__(self, experiment: Experiment, architecture: Architecture) -> None:
        super().__init__()
        self.experiment, layers = experiment, list[torch.nn.Module]()
        sizes = [len(experiment.features), *[architecture.width] * architecture.depth, 1]
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            linear = torch.nn.Linear(inputs, outputs)
            # The first layer is bounded from the 1-norm to the maximum norm, and later layers in the maximum norm.
            if experiment.robust:
                linear = lmn.direct_norm(linear, "inf" if depth else "one-inf")
            if depth:
                layers.append(lmn.GroupSort(inputs // 2))
            layers.append(linear)
        self.inner = lmn.MonotonicWrapper(torch.nn.Sequential(*layers), 1.0, experiment.directions)

    def forward(self, scaled: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.inner(scaled)
        return self.experiment.gain * output[:, 0]

    def logits(self, scaled: Array) -> Array:
        place = next(self.parameters()).device
        with torch.no_grad():
            return np.asarray(self(torch.tensor(scaled, dtype=torch.float32, device=place)).cpu().numpy(), float)

    def exported(self, scaling: Scaling) -> Member:
        experiment = self.experiment
        linears = [layer for layer in self.inner.nn if isinstance(layer, torch.nn.Linear)]
        gains = [1.0] * (len(linears) - 1) + [experiment.gain]
        layers = [
            Layer((linear.weight.double().T * gain).tolist(), (linear.bias.double() * gain).tolist())
            for linear, gain in zip(linears, gains, strict=True)
        ]
        shortcut = [experiment.gain * direction for direction in experiment.directions]
        return Member(scaling, layers, "sort_pairs", shortcut, experiment.lipschitz if experiment.robust else None)


class Fold:
    """The examples that one fold's network may see, split into those it learns from and those that judge it."""

    def __init__(self, examples: Examples, experiment: Experiment, fold: int) -> None:
        own = examples.outside(fold, experiment.folds)
        held_out = hashed(own.keys, 2) % np.uint64(_HELD_OUT) == 0
        self.training, self.validation = own.where(~held_out), own.where(held_out)
        self.scaling = Scaling.of(self.training.features)
        self.experiment, self.seed = experiment, experiment.seed + fold

    def train(self, architecture: Architecture) -> Net:
        torch.manual_seed(self.seed)
        net, examples = Net(self.experiment, architecture).to(device()), self.training
        arrays = self.scaling.applied(examples.features), examples.is_signal, examples.balanced_weights
        features, labels, weights = (torch.tensor(array, dtype=torch.float32, device=device()) for array in arrays)
        size = min(1024, max(32, len(labels) // _STEPS_IN_AN_EPOCH))
        steps = self.experiment.epochs * math.ceil(len(labels) / size)
        optimiser = torch.optim.Adam(net.parameters(), architecture.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for _ in range(self.experiment.epochs):
            for batch in torch.randperm(len(labels)).to(device()).split(size):
                optimiser.zero_grad()
                logits = net(features[batch])
                torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[batch], weights[batch]).backward()
                optimiser.step()
                schedule.step()
        return net

    def loss(self, net: Net) -> float:
        """The weighted cross-entropy of the examples that were held out."""
        logits = net.logits(self.scaling.applied(self.validation.features))
        losses = np.logaddexp(0, np.where(self.validation.is_signal, -logits, logits))
        return float(np.mean(losses * self.validation.balanced_weights))


def save(path: str, mark: str, experiment: Experiment, folds: list[dict[str, Any]]) -> None:
    """Tensors and plain values only, so that loading it runs no code."""
    with open(path, "wb") as file:
        torch.save({"origin": mark, "format": 1, "experiment": msgspec.to_builtins(experiment), "folds": folds}, file)


def load(path: str) -> tuple[Experiment, list[tuple[Net, Scaling, dict[str, Any]]]]:
    """The experiment, and for each fold its network, its scaling and what was noted of its training."""
    saved = torch.load(path, map_location="cpu", weights_only=True)
    experiment, folds = msgspec.convert(saved["experiment"], Experiment), []
    for fold in saved["folds"]:
        net = Net(experiment, Architecture(**fold["architecture"]))
        net.load_state_dict(fold.pop("state"))
        folds.append((net, Scaling(**fold.pop("scaling")), fold))
    return experiment, folds


def trained(fold: Fold, architecture: Architecture) -> dict[str, Any]:
    net = fold.train(architecture)
    noted = {"architecture": msgspec.to_builtins(architecture), "validation_loss": fold.loss(net)}
    return noted | {"scaling": msgspec.to_builtins(fold.scaling), "state": dict(net.cpu().state_dict())}
