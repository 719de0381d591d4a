"""The shapes that have names, and their parameters. This needs no numeric library."""

import re

PEAKS = {
    "gaussian": ("mean", "sigma"),
    "voigtian": ("mean", "sigma", "width"),
    "breit_wigner": ("mean", "width"),
    "crystal_ball": ("mean", "sigma", "alpha", "n"),
    "double_crystal_ball": ("mean", "sigma", "alpha_left", "n_left", "alpha_right", "n_right"),
    "bifurcated_gaussian": ("mean", "sigma_left", "sigma_right"),
    "johnson_su": ("mean", "sigma", "gamma", "delta"),
}
SMOOTH = {"exponential": ("slope",), "argus": ("endpoint", "curvature", "power"), "uniform": ()}
POLYNOMIALS = {"chebyshev": "c", "bernstein": "b"}
SHAPES = (*PEAKS, *SMOOTH, *POLYNOMIALS)
TEMPLATE = "template"
WIDTHS = ("sigma", "sigma_left", "sigma_right")
CORE = ("mean", *WIDTHS)
"""Simulation gets these only roughly right."""
POSITIVE = ("sigma", "alpha", "n", "width", "delta", "ratio")


def parts_of(shape: str) -> list[str]:
    """A sum is written `gaussian + crystal_ball`."""
    return [part.strip() for part in shape.split("+")]


def is_smooth(shape: str) -> bool:
    return all(part in SMOOTH or part in POLYNOMIALS for part in parts_of(shape))


def own_parameters(part: str, order: int) -> tuple[str, ...]:
    if part in POLYNOMIALS:
        return tuple(f"{POLYNOMIALS[part]}{power + 1}" for power in range(order))
    return (PEAKS | SMOOTH)[part]


def names_in_sum(shape: str, order: int) -> list[list[str]]:
    """Name each part's parameters.

    Later parts share the first one's mean, and give their widths as ratios to its sigma. So a sum can be moved and
    stretched as a whole, like a single peak.
    """
    first, *others = (own_parameters(part, order) for part in parts_of(shape))

    def renamed(name: str, number: int) -> str:
        if name == "mean" and name in first:
            return name
        if name in WIDTHS and "sigma" in first:
            return f"{name.replace('sigma', 'ratio')}_{number}"
        return f"{name}_{number}"

    return [list(first), *([renamed(name, number) for name in own] for number, own in enumerate(others, 2))]


def parameters_of(shape: str, order: int) -> list[str]:
    parts = names_in_sum(shape, order)
    fractions = [f"fraction_{number}" for number in range(2, len(parts) + 1)]
    return [*dict.fromkeys(name for part in parts for name in part), *fractions]


def kind_of(parameter: str) -> str:
    """Give `alpha` for `alpha_left`, `slope` for `slope_2` and `c` for `c3`."""
    return re.split(r"[_\d]", parameter)[0]
