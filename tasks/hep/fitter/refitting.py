"""Quick fits of many samples from one model. Each starts next to its minimum, with a curvature that is nearly known."""

import itertools

import numpy as np

from contrib.query.tables import Array
from tasks.hep.fitter.likelihood import IMPOSSIBLE, Likelihood
from tasks.hep.fitter.minimising import Fitted
from tasks.hep.fitter.start_values import Start

_STEP = 0.01
"""Derivatives use this step, in units of a parameter's error with all others held."""
_NEAR = 0.1
"""In standard deviations. From so near, one more step reaches the minimum, and the curvature is the same."""
_MOST_STEPS = 8


class Refitter:
    """Newton's method, guided by the fit to a typical sample. It gives up wherever Minuit's care is needed."""

    def __init__(self, typical: Fitted) -> None:
        """No parameter of the `typical` fit may be at a limit."""
        self._typical, layout = typical, typical.layout
        self._stiffness = np.diag(np.linalg.inv(typical.curvature))
        self._steps = _STEP / np.sqrt(self._stiffness)
        self._shifts = np.diag(self._steps)
        self._low, self._high = np.array([start.limits for start in typical.starts.values()]).T
        groups = [layout.used_by(channel.terms) for channel in layout.channels]
        groups += [set(constraint.names) for constraint in layout.constraints]
        names = list(typical.starts)
        self._pairs = [
            (first, second)
            for first, second in itertools.combinations(range(len(names)), 2)
            if any({names[first], names[second]} <= group for group in groups)
        ]
        """The parameters that meet in a category or a constraint. Other second derivatives are zero."""

    def _is_inside(self, values: Array, margins: Array) -> bool:
        return bool(((values - margins > self._low) & (values + margins < self._high)).all())

    def _approach(self, cost: Likelihood) -> tuple[Array, float, Array] | None:
        """Give a point near the minimum, the value there, and the rise for a step in each parameter."""
        values, before = self._typical.best, IMPOSSIBLE
        for _ in range(_MOST_STEPS):
            here = cost(values)
            if here >= before or not self._is_inside(values, 2 * self._steps):
                return None
            rises = np.array([cost(point) for point in values + self._shifts]) - here
            gradient = rises / self._steps - self._stiffness * self._steps / 2
            step = self._typical.curvature @ gradient
            if step @ gradient < _NEAR**2:
                return values, here, rises
            values, before = values - step, here
        return None

    @np.errstate(all="ignore")
    def fit(self, cost: Likelihood) -> Fitted | None:
        near = self._approach(cost)
        if near is None:
            return None
        values, here, ups = near
        downs = np.array([cost(point) for point in values - self._shifts]) - here
        hessian = np.diag(ups + downs)
        for first, second in self._pairs:
            both = cost(values + self._shifts[first] + self._shifts[second]) - here
            hessian[first, second] = hessian[second, first] = both - ups[first] - ups[second]
        if not 0 < np.linalg.eigvalsh(hessian)[0] < 1:
            return None
        curvature = np.linalg.inv(hessian) * np.outer(self._steps, self._steps)
        gradient = (ups - downs) / (2 * self._steps)
        step, errors = curvature @ gradient, np.sqrt(np.diag(curvature))
        best = values - step
        if step @ gradient > (2 * _NEAR) ** 2 or not self._is_inside(best, errors):
            return None
        starts = {
            name: Start(value, error, start.limits)
            for (name, start), value, error in zip(self._typical.starts.items(), best.tolist(), errors, strict=True)
        }
        return Fitted(cost, starts, curvature, cost.corrected(best, curvature) if cost.is_weighted else curvature)
