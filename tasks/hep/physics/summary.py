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

_SHOWN_WITH_AN_OFFSET = ("converged", "goodness_of_fit", "correlation", "efficiency")


def _at_limit(name: str) -> str:
    return f"{name} is at its limit or undetermined."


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
    warnings = [_at_limit(name) for name in fitted.at_limits] + fitted.warnings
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


def counts(fitted: Fitted) -> list[str]:
    """Name the results that count candidates, unlike a ratio or a yield that is divided by its efficiency.

    They are those that would change if the selection kept twice as much of everything.
    """
    known, free = fitted.layout.parameters, fitted.model.free
    # Any values will do, except 0.
    values = {name: fitted.values[name] or 1.0 for name in free}
    before = fitted.model.everything(values.values())

    def doubled(names: set[str]) -> dict[str, float]:
        return fitted.model.everything(2 * values[name] if name in names else values[name] for name in free)

    def doubled_yields(names: set[str]) -> set[str]:
        after = doubled(names)
        return {name for name in known if known[name].role == YIELD and math.isclose(after[name], 2 * before[name])}

    sizes = {name for name in free if known[name].role in (YIELD, EFFICIENCY)}
    for name in free:
        if known[name].role == GLOBAL and doubled_yields(sizes | {name}) > doubled_yields(sizes):
            sizes.add(name)
    after = doubled(sizes)
    return [name for name in known if not math.isclose(after[name], before[name])]


def offset(found: Mapping[str, Any], layout: Layout, blind: BlindOffset, loose: Sequence[str]) -> dict[str, Any]:
    """Shift one result by a secret amount, and withhold all from which it could be worked out.

    The `loose` parameters are constrained only if the signal is small.
    """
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
    withheld = [key for key in layout.parameters if layout.behind([key]) & secret]
    shown["fixed"] = [key for key in found["fixed"] if key not in withheld]
    shown["constrained"] = [key for key in found["constrained"] if key not in loose]
    telling = set(map(_at_limit, withheld))
    shown["warnings"] = [text for text in found["warnings"] if text not in telling]
    if name in found["intervals"]:
        shown["intervals"] = {name: [end + shift for end in found["intervals"][name]]}
    return shown | {"blind_offset": name}
