"""Mass shapes. Each is an unnormalised curve, and that curve's area between two points."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import chebyshev, legendre
from scipy import special

from contrib import UserError
from contrib.query.tables import Array
from tasks.hep.fitter import catalogue
from tasks.hep.fitter.layout import Term
from tasks.hep.user_code import Function

Values = Sequence[float]
_ROOT_TWO, _ROOT_HALF_PI = math.sqrt(2), math.sqrt(math.pi / 2)


def quadrature(low: float, high: float, panels: int, order: int = 4) -> tuple[Array, Array]:
    """The nodes and weights of Gauss's rule, applied to each of some equal panels."""
    nodes, weights = legendre.leggauss(order)
    half = (high - low) / panels / 2
    centres = low + half * (2 * np.arange(panels) + 1)
    return (centres[:, None] + half * nodes).ravel(), np.tile(half * weights, panels)


_SOME_NODES, _SOME_WEIGHTS = quadrature(0, 1, 10, 16)
_MANY_NODES, _MANY_WEIGHTS = quadrature(0, 1, 400)


def _bell(z: Array) -> Array:
    # Far from the core exp() would underflow, which is slow.
    exponents = np.maximum(-0.5 * z * z, -600.0)
    return np.asarray(np.exp(exponents, out=exponents))


def _exprel(x: float) -> float:
    return math.expm1(x) / x if x else 1.0


class Curve:
    can_be_negative = False

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def height(self, x: Array, values: Values) -> Array:
        raise NotImplementedError

    def integral(self, x: float, values: Values) -> float:
        """The area up to x, from any fixed point."""
        raise NotImplementedError

    def area(self, low: float, high: float, values: Values) -> float:
        return self.integral(high, values) - self.integral(low, values)

    def total(self, values: Values) -> float:
        area = self.area(self.low, self.high, values)
        if not 0 < area < math.inf:
            raise ArithmeticError(f"its area in the range is {area:g}")
        return area

    def density(self, x: Array, values: Values) -> Array:
        return self.height(x, values) * (1 / self.total(values))


class Peak(Curve):
    """A Gaussian core, with a power-law tail on the left if (alpha, n) follow it, and on the right if two more do."""

    def height(self, x: Array, values: Values) -> Array:
        mean, sigma, *tails = values
        z = (x - mean) * (1 / sigma)
        heights = _bell(z)
        for side, alpha, n in zip((-1, 1), tails[::2], tails[1::2], strict=False):
            beyond = z < -alpha if side < 0 else z > alpha
            stretch = z[beyond] * (side * alpha / n) + (1 - alpha * alpha / n)
            heights[beyond] = np.exp(-0.5 * alpha * alpha - n * np.log(stretch))
        return heights

    def integral(self, x: float, values: Values) -> float:
        mean, sigma, *tails = values
        z = (x - mean) / sigma
        for side, alpha, n in zip((-1, 1), tails[::2], tails[1::2], strict=False):
            if side * z > alpha:
                log_stretch = math.log1p((side * z - alpha) * alpha / n)
                # exprel keeps this finite through n = 1.
                tail = math.exp(-0.5 * alpha * alpha) * n / alpha * log_stretch * _exprel((1 - n) * log_stretch)
                return side * sigma * (_ROOT_HALF_PI * math.erf(alpha / _ROOT_TWO) + tail)
        return sigma * _ROOT_HALF_PI * math.erf(z / _ROOT_TWO)


class BifurcatedGaussian(Curve):
    def height(self, x: Array, values: Values) -> Array:
        mean, left, right = values
        return _bell((x - mean) / np.where(x < mean, left, right))

    def integral(self, x: float, values: Values) -> float:
        mean, left, right = values
        sigma = left if x < mean else right
        return sigma * _ROOT_HALF_PI * math.erf((x - mean) / sigma / _ROOT_TWO)


class JohnsonSU(Curve):
    """gamma + delta asinh((x - mean) / sigma) is a standard normal."""

    def height(self, x: Array, values: Values) -> Array:
        mean, sigma, gamma, delta = values
        z = (x - mean) / sigma
        return np.asarray(_bell(gamma + delta * np.arcsinh(z)) / np.sqrt(1 + z * z))

    def integral(self, x: float, values: Values) -> float:
        mean, sigma, gamma, delta = values
        return sigma / delta * _ROOT_HALF_PI * math.erf((gamma + delta * math.asinh((x - mean) / sigma)) / _ROOT_TWO)


class BreitWigner(Curve):
    def height(self, x: Array, values: Values) -> Array:
        mean, width = values
        return np.asarray(1 / (1 + (2 * (x - mean) / width) ** 2))

    def integral(self, x: float, values: Values) -> float:
        mean, width = values
        return width / 2 * math.atan(2 * (x - mean) / width)


class Voigtian(Curve):
    """A Breit-Wigner of full width `width`, smeared by a Gaussian."""

    def height(self, x: Array, values: Values) -> Array:
        mean, sigma, width = values
        return np.asarray(special.voigt_profile(x - mean, sigma, width / 2))

    def area(self, low: float, high: float, values: Values) -> float:
        mean, sigma, width = values
        # With x = mean + scale * sinh(t) the nodes crowd under the peak, however narrow it is.
        scale = sigma + width / 2
        start, stop = math.asinh((low - mean) / scale), math.asinh((high - mean) / scale)
        t = start + (stop - start) * _SOME_NODES
        heights = self.height(mean + scale * np.sinh(t), values) * np.cosh(t)
        return float((stop - start) * scale * (heights @ _SOME_WEIGHTS))


class Exponential(Curve):
    def height(self, x: Array, values: Values) -> Array:
        return np.asarray(np.exp(values[0] * (x - (self.low + self.high) / 2)))

    def area(self, low: float, high: float, values: Values) -> float:
        slope = values[0]
        return math.exp(slope * (low - (self.low + self.high) / 2)) * (high - low) * _exprel(slope * (high - low))


class Argus(Curve):
    """x u^power exp(curvature u), where u = 1 - (x / endpoint)²."""

    def height(self, x: Array, values: Values) -> Array:
        endpoint, curvature, power = values
        u = np.maximum(1 - (x / endpoint) ** 2, 0)
        return np.asarray(np.where(u > 0, x * u**power * np.exp(curvature * u), 0))

    def integral(self, x: float, values: Values) -> float:
        endpoint, curvature, power = values
        u = max(1 - (x / endpoint) ** 2, 0)
        series = float(special.hyp1f1(power + 1, power + 2, curvature * u))
        return -(endpoint**2) / 2 * math.pow(u, power + 1) / (power + 1) * series


class Chebyshev(Curve):
    """1 + c1 T1 + c2 T2 + ..., with the fit range mapped onto [-1, 1]."""

    can_be_negative = True

    def height(self, x: Array, values: Values) -> Array:
        return np.asarray(chebyshev.chebval((x - self.low) * (2 / (self.high - self.low)) - 1, [1.0, *values]))

    def area(self, low: float, high: float, values: Values) -> float:
        if (low, high) == (self.low, self.high):
            evens = sum(value / (1 - power**2) for power, value in enumerate(values, 1) if power % 2 == 0)
            return (high - low) * (1 + evens)
        return float((high - low) * (self.height(low + (high - low) * _SOME_NODES, values) @ _SOME_WEIGHTS))


class Bernstein(Chebyshev):
    """B0 + b1 B1 + b2 B2 + ..., with the fit range mapped onto [0, 1]."""

    def height(self, x: Array, values: Values) -> Array:
        t, order = (x - self.low) / (self.high - self.low), len(values)
        rest, power, heights = 1 - t, np.ones(len(t)), np.ones(len(t))
        for index, value in enumerate(values, 1):
            power = power * t
            heights = heights * rest + (value * math.comb(order, index)) * power
        return heights

    def area(self, low: float, high: float, values: Values) -> float:
        if (low, high) == (self.low, self.high):
            return (high - low) * (1 + sum(values)) / (len(values) + 1)
        return super().area(low, high, values)


class Template(Curve):
    """Straight lines between heights, which stand at the centres of equal bins."""

    def __init__(self, low: float, high: float, heights: Values) -> None:
        super().__init__(low, high)
        edges = np.linspace(low, high, len(heights) + 1)
        self._knots = np.concatenate([[low], (edges[1:] + edges[:-1]) / 2, [high]])
        self._heights = np.array([heights[0], *heights, heights[-1]])

    def height(self, x: Array, values: Values) -> Array:
        return np.asarray(np.interp(x, self._knots, self._heights))

    def area(self, low: float, high: float, values: Values) -> float:
        x = np.concatenate([[low], self._knots[(self._knots > low) & (self._knots < high)], [high]])
        return float(np.trapezoid(self.height(x, values), x))


class OwnDensity(Curve):
    """A function of the user's, which need not be normalised."""

    can_be_negative = True

    def __init__(self, low: float, high: float, function: Function, path: str | None = None) -> None:
        super().__init__(low, high)
        self.function, self._call = function, function.load(path)

    def height(self, x: Array, values: Values) -> Array:
        with self.function.blamed():
            try:
                heights = np.asarray(self._call(x.copy(), *values), float)
            except ArithmeticError:
                return np.full(len(x), np.nan)
        if heights.shape not in ((), x.shape):
            raise UserError(f"{self.function} must return one number for each value of its first argument.")
        return np.broadcast_to(heights, x.shape)

    def area(self, low: float, high: float, values: Values) -> float:
        return float((high - low) * (self.height(low + (high - low) * _MANY_NODES, values) @ _MANY_WEIGHTS))

    def fault(self, values: Values) -> str | None:
        """Say why it is no density at these values."""
        x, weights = quadrature(self.low, self.high, 5003)
        with np.errstate(all="ignore"):
            heights, coarse = self.height(x, values), self.area(self.low, self.high, values)
        if not np.isfinite(heights).all():
            return f"{self.function} is not finite at {x[~np.isfinite(heights)][0]:.6g}"
        if heights.min() < -1e-3 * abs(heights).max():
            return f"{self.function} is negative at {x[heights.argmin()]:.6g}"
        if not coarse > 0:
            return f"{self.function} cannot be normalised: its area in the range is {coarse:g}"
        if abs(heights @ weights / coarse - 1) > 2e-3:
            return f"{self.function} cannot be normalised: it has a pole, or a peak too narrow for the range"
        return None


class Sum(Curve):
    """Each later part has a fraction of the area in the range, and the first part has the rest."""

    can_be_negative = True

    def __init__(self, low: float, high: float, shape: str, order: int) -> None:
        super().__init__(low, high)
        self._curves = [_NAMED[part](low, high) for part in catalogue.parts_of(shape)]
        self._names = catalogue.parameters_of(shape, order)
        self._own = catalogue.names_in_sum(shape, order)

    def _parts(self, values: Values) -> list[tuple[Curve, list[float], float]]:
        named = dict(zip(self._names, values, strict=True))
        for name in named:
            if name.startswith("ratio"):
                named[name] *= named["sigma"]
        later = values[1 - len(self._curves) :]
        parts = []
        for curve, names, fraction in zip(self._curves, self._own, [1 - sum(later), *later], strict=True):
            own = [named[name] for name in names]
            parts.append((curve, own, fraction / curve.total(own)))
        return parts

    def height(self, x: Array, values: Values) -> Array:
        return np.asarray(sum(curve.height(x, own) * factor for curve, own, factor in self._parts(values)))

    def area(self, low: float, high: float, values: Values) -> float:
        return sum(curve.area(low, high, own) * factor for curve, own, factor in self._parts(values))


_NAMED: dict[str, type[Curve]] = {
    "gaussian": Peak,
    "crystal_ball": Peak,
    "double_crystal_ball": Peak,
    "bifurcated_gaussian": BifurcatedGaussian,
    "johnson_su": JohnsonSU,
    "breit_wigner": BreitWigner,
    "voigtian": Voigtian,
    "exponential": Exponential,
    "argus": Argus,
    "uniform": Chebyshev,
    "chebyshev": Chebyshev,
    "bernstein": Bernstein,
}


def curve_of(term: Term, low: float, high: float) -> Curve:
    if term.function:
        return OwnDensity(low, high, term.function)
    if term.shape == catalogue.TEMPLATE:
        return Template(low, high, term.template)
    if "+" in term.shape:
        return Sum(low, high, term.shape, term.order)
    return _NAMED[term.shape](low, high)
