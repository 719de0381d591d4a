"""Mass shapes. Each is an unnormalised curve, and that curve's area between edges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev, legendre
from scipy import special

from contrib.query.tables import Array

Values = Sequence[float]
_NODES, _NODE_WEIGHTS = legendre.leggauss(160)


@dataclass(frozen=True)
class Curve:
    low: float
    high: float

    def height(self, x: Array, values: Values) -> Array:
        """A new array, which the caller may change."""
        raise NotImplementedError

    def areas(self, edges: Array, values: Values) -> Array:
        raise NotImplementedError

    def total(self, values: Values) -> float:
        """Never zero, even for a peak that lies far outside the range."""
        return max(float(self.areas(np.array([self.low, self.high]), values)[0]), 1e-200)


class Peak(Curve):
    """A Gaussian core, with a power-law tail on the left if (alpha, n) follow it, and on the right if two more do."""

    def height(self, x: Array, values: Values) -> Array:
        mean, sigma, *tails = values
        z = (x - mean) / sigma
        # Far from the core exp() would underflow, which is slow.
        heights: Array = np.exp(np.maximum(-0.5 * z * z, -600.0))
        for side, alpha, n in zip((-1, 1), tails[::2], tails[1::2], strict=False):
            beyond = z < -alpha if side < 0 else z > alpha
            if beyond.any():
                stretch = z[beyond] * (side * alpha / n) + (1 - alpha * alpha / n)
                heights[beyond] = np.exp(-0.5 * alpha * alpha - n * np.log(stretch))
        return heights

    def areas(self, edges: Array, values: Values) -> Array:
        mean, sigma, *tails = values
        z = (edges - mean) / sigma
        left, right = [*tails[::2], math.inf, math.inf][:2]
        integral = math.sqrt(2 * math.pi) * special.ndtr(np.clip(z, -left, right))
        for side, alpha, n in zip((-1, 1), tails[::2], tails[1::2], strict=False):
            log_stretch = np.log1p(np.maximum(side * z - alpha, 0) * alpha / n)
            # exprel keeps this finite through n = 1.
            tail = log_stretch * special.exprel((1 - n) * log_stretch)
            integral = integral + side * math.exp(-0.5 * alpha * alpha) * n / alpha * tail
        return np.asarray(sigma * np.diff(integral))


class Voigtian(Curve):
    """A Breit-Wigner of full width `width`, smeared by a Gaussian."""

    def height(self, x: Array, values: Values) -> Array:
        mean, sigma, width = values
        return np.asarray(special.voigt_profile(x - mean, sigma, width / 2))

    def areas(self, edges: Array, values: Values) -> Array:
        mean, sigma, width = values
        # With x = mean + scale * sinh(t) the nodes crowd under the peak, however narrow it is.
        scale = sigma + width / 2
        bounds = np.arcsinh((edges - mean) / scale)
        half = np.diff(bounds) / 2
        t = (bounds[:-1] + half)[:, None] + half[:, None] * _NODES
        return np.asarray(
            half * scale * ((self.height(mean + scale * np.sinh(t), values) * np.cosh(t)) @ _NODE_WEIGHTS)
        )


class Exponential(Curve):
    def height(self, x: Array, values: Values) -> Array:
        return np.asarray(np.exp(values[0] * (x - (self.low + self.high) / 2)))

    def areas(self, edges: Array, values: Values) -> Array:
        widths = np.diff(edges)
        return np.asarray(self.height(edges[:-1], values) * widths * special.exprel(values[0] * widths))


class Chebyshev(Curve):
    """1 + c1 T1 + c2 T2 + ..., with the fit range mapped onto [-1, 1]."""

    def _mapped(self, x: Array) -> Array:
        return (x - self.low) * (2 / (self.high - self.low)) - 1

    def height(self, x: Array, values: Values) -> Array:
        return np.asarray(chebyshev.chebval(self._mapped(x), [1.0, *values]))

    def areas(self, edges: Array, values: Values) -> Array:
        integral = chebyshev.chebval(self._mapped(edges), chebyshev.chebint([1.0, *values]))
        return np.asarray(np.diff(integral) * (self.high - self.low) / 2)


def curve_named(shape: str, low: float, high: float) -> Curve:
    others = {"voigtian": Voigtian, "exponential": Exponential, "chebyshev": Chebyshev}
    return others.get(shape, Peak)(low, high)
