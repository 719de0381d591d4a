"""What is published of a fit."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from contrib import UserError
from tasks.hep.fitter.layout import DERIVED, EFFICIENCY, GLOBAL, YIELD, Layout
from tasks.hep.fitter.minimising import Fitted
from tasks.hep.schema import BlindOffset

_SHOWN_WITH_AN_OFFSET = (
    "converged",
    "fixed",
    "constrained",
    "goodness_of_fit",
    "warnings",
    "correlation",
    "efficiency",
)


def _measured(fitted: Fitted, names: Sequence[str]) -> dict[str, dict[str, float]]:
    return {name: {"value": fitted.values[name], "error": fitted.error(name)} for name in names}


def parameters(fitted: Fitted) -> dict[str, dict[str, float]]:
    """The analysis's own parameters come first, then the yields, then the shapes."""
    known = fitted.layout.parameters
    components = list(dict.fromkeys(term.component for term in fitted.layout.terms))

    def rank(name: str) -> tuple[int, int, bool]:
        role, owner = known[name].role, known[name].owner
        place = components.index(owner) if owner in components else len(components)
        return {GLOBAL: 0, YIELD: 1, EFFICIENCY: 3}.get(role, 2), place, role == YIELD and bool(known[name].category)

    return _measured(fitted, sorted((name for name in known if known[name].role != DERIVED), key=rank))


def _correlation(fitted: Fitted) -> dict[str, dict[str, float]]:
    errors = np.sqrt(np.diag(fitted.covariance))
    places = {name: place for place, name in enumerate(fitted.starts) if errors[place] > 0}
    return {
        name: {other: round(float(fitted.covariance[i, j] / errors[i] / errors[j]), 4) for other, j in places.items()}
        for name, i in places.items()
    }


def published(fitted: Fitted, test: Mapping[str, Any], panels: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    known, data = fitted.layout.parameters, fitted.cost.data
    warnings = [f"{name} is at its limit or undetermined." for name in fitted.at_limits] + fitted.warnings
    for name, value in fitted.values.items():
        if not math.isfinite(value + fitted.error(name)):
            warnings.append(f"{name} has no value at the fitted parameters, as after a division by zero.")
    if test["poor"]:
        warnings.append(f"The fit is poor: chi2/ndf = {test['chi2']:.1f}/{test['ndf']}, p = {test['p_value']:.2g}.")
    found: dict[str, Any] = {"converged": True, "events": sum(len(events.x) for events in data)}
    if fitted.cost.is_weighted:
        found["sum_of_weights"] = sum(events.total for events in data)
    found["parameters"] = parameters(fitted)
    found["derived"] = _measured(fitted, [name for name in known if known[name].role == DERIVED])
    found["fixed"] = [name for name, measured in found["parameters"].items() if not measured["error"]]
    found["constrained"] = [name for name in found["parameters"] if name in fitted.layout.constrained]
    found |= {"goodness_of_fit": test, "warnings": warnings, "correlation": _correlation(fitted)}
    if panels[0]["category"]:
        keys = ("events", "chi2", "bins")
        found["categories"] = {panel["category"]: {key: panel[key] for key in keys} for panel in panels}
    return found


def offset(found: Mapping[str, Any], layout: Layout, blind: BlindOffset) -> dict[str, Any]:
    """Shift one result by a secret amount, and withhold all from which it could be worked out."""
    name = blind.parameter
    if name not in layout.parameters:
        raise UserError(f"fit.blind_offset: {name} is hidden already by `blind: true`. Use one of the two.")
    digest = hashlib.sha256(f"{blind.seed}\0{name}".encode()).digest()
    shift = blind.scale * (int.from_bytes(digest[:6]) / 2**47 - 1)
    secret = layout.unconstrained([name]) or {name}
    shown = {key: found[key] for key in _SHOWN_WITH_AN_OFFSET if key in found}
    for section in ("parameters", "derived"):
        shown[section] = {key: each for key, each in found[section].items() if not layout.behind([key]) & secret}
        if measured := found[section].get(name):
            shown[section][name] = {"value": measured["value"] + shift, "error": measured["error"]}
    if name in found["intervals"]:
        shown["intervals"] = {name: [end + shift for end in found["intervals"][name]]}
    return shown | {"blind_offset": name}
