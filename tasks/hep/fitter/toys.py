"""Pseudo-experiments: samples drawn from a fitted model, each fitted as the data were."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from contrib.query.tables import Array
from tasks.hep.fitter import profiles
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import DERIVED, GLOBAL, YIELD, Constraint, Layout
from tasks.hep.fitter.likelihood import Likelihood
from tasks.hep.fitter.minimising import FitFailed, Fitted, minimise, summary_error
from tasks.hep.fitter.model import Model
from tasks.hep.fitter.procedure import intervals, of_interest
from tasks.hep.fitter.refitting import Refitter
from tasks.hep.fitter.start_values import Start

_CELLS = 1 << 15
_MOST_WEIGHTS = 2000
_PARABOLIC_WITHIN = 0.1
_SUMMARY_TOLERANCE = 0.05
"""In standard deviations. A random shift of this size widens a pull by a thousandth."""
_ORDER = {GLOBAL: 0, DERIVED: 1, YIELD: 2}


class Truth(Struct):
    """All that toys are drawn from."""

    layout: Layout
    values: dict[str, float]
    """This holds only the free parameters, as do `steps` and `limits`."""
    steps: dict[str, float]
    limits: dict[str, tuple[float, float]]
    weights: list[list[float]]
    """For each category, a fair sample of its events' weights. It is empty if they have none."""

    @staticmethod
    def of(layout: Layout, starts: Mapping[str, Start], data: Sequence[Events]) -> "Truth":
        weights = []
        for events in data:
            ordered = np.zeros(0) if events.weights is None else np.sort(events.weights)
            stride = len(ordered) // _MOST_WEIGHTS + 1
            weights.append(ordered[stride // 2 :: stride].tolist())
        values, steps, limits = ({name: start[part] for name, start in starts.items()} for part in range(3))
        return Truth(layout, values, steps, limits, weights)  # type: ignore[arg-type]

    @property
    def starts(self) -> dict[str, Start]:
        return {name: Start(value, self.steps[name], self.limits[name]) for name, value in self.values.items()}


class Generator:
    def __init__(self, truth: Truth) -> None:
        self.model, self.starts = Model(truth.layout), truth.starts
        self.point = self.model.everything(truth.values.values())
        self._weights = [np.array(weights) for weights in truth.weights]
        self._cumulative = []
        for mixture in self.model.mixtures:
            edges = np.linspace(mixture.low, mixture.high, _CELLS + 1)
            expected = np.maximum(mixture.density((edges[1:] + edges[:-1]) / 2, self.point), 0) * np.diff(edges)
            self._cumulative.append((np.concatenate([[0], np.cumsum(expected)]), edges))
        self._spreads = [np.linalg.cholesky(each.covariance) for each in truth.layout.constraints]

    def events(self, random: np.random.Generator) -> list[Events]:
        data = []
        for (cumulative, edges), weights in zip(self._cumulative, self._weights, strict=True):
            size = random.poisson(cumulative[-1] / (weights.mean() if len(weights) else 1))
            x = np.interp(np.sort(random.random(size)) * cumulative[-1], cumulative, edges)
            data.append(Events(x, random.choice(weights, size) if len(weights) else None))
        return data

    def constraints(self, random: np.random.Generator) -> list[Constraint]:
        """The measurements behind the constraints fluctuate too, or the pulls would be too narrow."""
        drawn = []
        for constraint, spread in zip(self.model.layout.constraints, self._spreads, strict=True):
            centres = [self.point[name] for name in constraint.names] + spread @ random.normal(size=len(spread))
            drawn.append(replace(constraint, centres=centres.tolist()))
        return drawn

    def typical(self) -> Fitted | None:
        """The fit to a sample with no fluctuations."""
        units = [float(weights @ weights / weights.sum()) if len(weights) else 1.0 for weights in self._weights]
        try:
            return minimise(profiles.asimov(self.model, self.point, units), self.starts)
        except FitFailed:
            return None


def _not_parabolic(typical: Fitted) -> list[str]:
    """The parameters whose profile-likelihood interval differs from the value and error."""
    found = []
    for name in of_interest(typical):
        ends = (typical.values[name] + side * typical.error(name) for side in (-1, 1))
        if any(abs(profiles.rise(typical, name, end) - 1) > 2 * _PARABOLIC_WITHIN for end in ends):
            found.append(name)
    return found


class Experiments:
    """Fits toys. All that it settles beforehand depends on the model alone, so a toy is the same in any batch."""

    def __init__(self, truth: Truth) -> None:
        self.generator = Generator(truth)
        self.starts, self.profiled, self.fineness = self.generator.starts, list[str](), 1
        self.refitter: Refitter | None = None
        typical = self.generator.typical()
        if typical is None:
            return
        self.starts = {name: start._replace(step=typical.starts[name].step) for name, start in self.starts.items()}
        self.profiled = _not_parabolic(typical)
        if not typical.at_limits and not self.profiled:
            self.refitter = Refitter(typical)
            while max(self._summary_error(typical, seed) for seed in range(3)) > _SUMMARY_TOLERANCE:
                self.fineness *= 2

    def _summary_error(self, typical: Fitted, seed: int) -> float:
        return summary_error(self.drawn(np.random.default_rng(seed)), typical.best, typical.curvature, typical.starts)

    def drawn(self, random: np.random.Generator) -> Likelihood:
        generator = self.generator
        return Likelihood(generator.model, generator.events(random), generator.constraints(random), self.fineness)

    def fitted(self, cost: Likelihood) -> Fitted:
        if self.refitter and (quick := self.refitter.fit(cost)):
            return quick
        fitted = minimise(cost, self.starts)
        if any(fitted.values[name] < 0 for name in self.profiled):
            intervals(fitted)  # Hesse's error collapses where the density touches zero, and this widens it
        return fitted


def fit_batch(truth: Truth, seed: int, numbers: Iterable[int]) -> dict[str, Any]:
    """Give each parameter's pulls, and whether its interval held the truth. A toy's number seeds it."""
    experiments, known = Experiments(truth), truth.layout.parameters
    point, profiled = experiments.generator.point, experiments.profiled
    names = [name for name, value in point.items() if known[name].value is None and math.isfinite(value)]
    names.sort(key=lambda name: (_ORDER.get(known[name].role, len(_ORDER)), name))
    pulls: dict[str, list[float]] = {name: [] for name in names}
    covered, failed = dict.fromkeys(names, 0), 0
    for number in numbers:
        try:
            fitted = experiments.fitted(experiments.drawn(np.random.default_rng([seed, number])))
        except FitFailed:
            failed += 1
            continue
        for name in names:
            if (error := fitted.error(name)) > 0:
                pulls[name].append((fitted.values[name] - point[name]) / error)
                distance = profiles.rise(fitted, name, point[name]) if name in profiled else abs(pulls[name][-1])
                covered[name] += distance <= 1
    return {"pulls": pulls, "covered": covered, "failed": failed, "profiled": profiled}


def summary(batches: Sequence[Mapping[str, Any]]) -> tuple[dict[str, dict[str, Any]], dict[str, Array]]:
    """Give each parameter's pull mean, width and coverage, and all its pulls."""
    found, everything = {}, {}
    for name in batches[0]["pulls"]:
        pulls = np.concatenate([batch["pulls"][name] for batch in batches])
        if len(pulls) < 2:
            continue
        everything[name] = pulls
        found[name] = {
            "pull_mean": float(pulls.mean()),
            "pull_width": float(pulls.std(ddof=1)),
            "coverage": sum(batch["covered"][name] for batch in batches) / len(pulls),
            "fits": len(pulls),
            "interval": "profile" if name in batches[0]["profiled"] else "hesse",
        }
    return found, everything
