"""What fit_results.yml and the comparison of variations say."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from tasks.hep.fitter import catalogue
from tasks.hep.fitter.layout import DERIVED, GLOBAL, YIELD, Layout
from tasks.hep.physics.tally import Tally, cut_flow, efficiencies
from tasks.hep.schema import Category, Document, Interval, Optimised
from tasks.hep.tables import errors_of, with_error

_EMPTY_FILES_NAMED = 5
_LOPSIDED = 0.15
"""An interval is shown beside the error if a side differs from it by this share."""


def _network(document: Document, point: Mapping[str, Any]) -> dict[str, Any]:
    network = document.network
    assert network is not None
    found: dict[str, Any] = {"model": network.model, "features": network.features, "folds": network.folds}
    if any(point["lipschitz"]):
        found["lipschitz"] = point["lipschitz"]
    found["cut_chosen_by"] = network.cut.figure_of_merit if isinstance(network.cut, Optimised) else "given"
    names = ("cut", "auc", "signal_efficiency", "background_efficiency", "signal_window", "sidebands")
    found["auc_on_training_events"] = point["training"]["trained"]["auc"]
    return found | {name: point[name] for name in names} | {"flatness": point["flatness"]["test"]}


def _multiples(tally: Tally) -> dict[str, int] | None:
    years = [counts for counts in tally.multiples.values() if counts]
    if len(years) < len(tally.multiples):
        return None
    return {key: sum(counts[key] for counts in years) for key in years[0]}


def _warnings(document: Document, tallies: Mapping[str, Tally], point: Mapping[str, Any] | None) -> list[str]:
    found = [warning for tally in tallies.values() for warning in tally.warnings]
    empty = [path for tally in tallies.values() for path in tally.empty]
    found += [f"{path} is empty." for path in empty[:_EMPTY_FILES_NAMED]]
    if len(empty) > _EMPTY_FILES_NAMED:
        found.append(f"In all, {len(empty)} files are empty.")
    for sample in filter(document.is_simulated, tallies):
        both = tallies["data"].inputs.keys() & tallies[sample].inputs.keys()
        if both and not document.samples[sample].task:
            found.append(f"{len(both)} of the simulation's files are read as data too, such as {min(both)}.")
    if point and (test := point["flatness"]["test"])["poor"]:
        found.append(f"The network's background efficiency is not flat in mass (p = {test['p_value']:.2g}).")
    mc = document.samples.get("mc")
    if mc and not document.network and not document.fit.components:
        found.append("There is no network.features, so no network was trained.")
    if document.network and not mc:
        found.append("There is no samples.mc, so no network was trained.")
    if mc and document.truth_match is None and mc.truth_match is None:
        found.append("There is no truth_match, so every simulated candidate counts as signal.")
    if None in tallies["data"].multiples.values():
        found.append("Multiple candidates were not counted: name the run and event numbers under event_id.")
    return found


def spectra_warnings(spectra: Mapping[str, Any]) -> list[str]:
    return [
        f"The mass depends on {name}, so its spectrum comes from fits in bins. Do not use sWeights for it."
        for name, found in spectra.items()
        if found and found["method"] == "fits in bins"
    ]


def toy_warnings(studies: Mapping[str, Any]) -> list[str]:
    return [
        f"{study['failed']} of the {study['number']} toys of the study `{name}` did not converge, and are left out."
        for name, study in studies.items()
        if study["failed"] > 0.01 * study["number"]
    ]


def _model(document: Document) -> dict[str, Any]:
    found: dict[str, Any] = {"observable": document.fit.observable, "range": list(document.fit.range)}
    shapes = {name: shape.shape or f"template of {shape.template}" for name, shape in document.components.items()}
    found |= {"components": shapes} if document.fit.components else shapes
    if document.hidden:
        found["hidden"] = list(document.hidden)
    return found


def results(
    document: Document, stored: Mapping[str, Any], tallies: Mapping[str, Tally], point: Mapping[str, Any] | None
) -> dict[str, Any]:
    """While blind the data's counts are withheld: less the fitted background, they would give the signal."""

    def is_shown(sample: str) -> bool:
        return document.is_simulated(sample) or not (document.blind or document.fit.blind_offset)

    shown = {sample: tally for sample, tally in tallies.items() if is_shown(sample)}
    found: dict[str, Any] = {"toy": document.is_toy, "blind": document.blind} | stored["fit"]
    found["warnings"] = found["warnings"] + _warnings(document, tallies, point)
    found["model"] = _model(document)
    for component, simulated in stored["simulated"].items():
        found.setdefault("simulation", {})[component] = {key: simulated[key] for key in simulated if key != "panels"}
    if point:
        found["network"] = _network(document, point)
    found["cut_flow"] = {sample: cut_flow(tally) for sample, tally in shown.items()}
    found["efficiencies"] = {sample: efficiencies(tally) for sample, tally in shown.items()}
    counted = shown if document.fit.blind_offset else tallies
    found["multiple_candidates"] = {sample: _multiples(tally) for sample, tally in counted.items()}
    return found


def main_results(document: Document, stored: Mapping[str, Any]) -> list[str]:
    """Name the results that the screen and the table of variations show."""
    found, known = stored["fit"], stored["model"]["layout"]["parameters"]
    names = [*found["derived"], *found["parameters"]]
    own = [name for name in names if known[name]["role"] in (DERIVED, GLOBAL) and name not in found["constrained"]]
    yields = [name for name in names if known[name]["role"] == YIELD and not known[name]["category"]]
    if document.fit.components:
        smooth = [f"{name}_yield" for name, shape in document.components.items() if catalogue.is_smooth(shape.shape)]
        chosen = [name for name in [*own, *yields] if name not in [*smooth, *found["fixed"]]] or yields
    else:
        chosen = [*own, *yields, *(name for name in ("mean", "sigma") if name in names)]
    return list(dict.fromkeys([*filter(None, [found.get("blind_offset")]), *chosen]))


def _measured(found: Mapping[str, Any]) -> dict[str, Any]:
    overall = {key: found[key] for key in ("efficiency", "corrected_yield") if key in found}
    return {**overall, **found["parameters"], **found["derived"]}


def comparison(by_name: Mapping[str, Mapping[str, Any]], names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A row for the nominal analysis, which comes first, and one for each variation."""
    rows: dict[str, dict[str, Any]] = {}
    for name, found in by_name.items():
        measured = _measured(found)
        row = rows.setdefault(name, {})
        if "events" in found:
            row["events"] = found["events"]
        row |= {key: measured[key] for key in names if key in measured}
        if "network" in found:
            row["network_cut"] = found["network"]["cut"]
        if "signal_yield" in row and "signal_yield" in rows["nominal"]:
            row["yield_shift"] = row["signal_yield"]["value"] - rows["nominal"]["signal_yield"]["value"]
        row |= {key: measured[key] for key in ("efficiency", "corrected_yield") if key in measured}
        if "limit" in found:
            row |= {f"{key}_limit": found["limit"][key] for key in ("observed", "expected") if key in found["limit"]}
        row |= {"p_value": found["goodness_of_fit"]["p_value"], "warnings": found["warnings"]}
    return rows


def _ranges(document: Document) -> set[Interval]:
    return {category.range or document.fit.range for category in document.fit.categories.values() or [Category()]}


def incomparable(
    documents: Sequence[Document], tallies: Sequence[Mapping[str, Tally]], stored: Mapping[str, Any]
) -> set[str]:
    """Name the results that a variation shifts only because it counts other candidates.

    `documents` and `tallies` are those of the nominal analysis and of the variation. `stored` is the nominal fit.
    """
    nominal, varied = documents
    has_other_range = _ranges(nominal) != _ranges(varied)
    last = -2 if has_other_range else -1  # the last row of a cut flow is the fit's range

    def selected(document: Document, own: Mapping[str, Tally]) -> list[int]:
        data = [tally for sample, tally in own.items() if not document.is_simulated(sample)]
        return [sum(rows[last].candidates for rows in tally.rows.values()) for tally in data]

    if selected(nominal, tallies[0]) != selected(varied, tallies[1]):
        return set(stored["counts"])
    if not has_other_range:
        return set()
    layout = msgspec.convert(stored["model"]["layout"], Layout)
    smooth = {
        term.yield_name for term in layout.terms if term.component != nominal.signal and catalogue.is_smooth(term.shape)
    }
    return {name for name in layout.parameters if layout.behind([name]) & smooth}


def systematics(
    document: Document,
    by_name: Mapping[str, Mapping[str, Any]],
    names: Sequence[str],
    left_out: Mapping[str, set[str]],
) -> dict[str, Any]:
    """For each result, each source's largest shift, and the sum of those in quadrature.

    `left_out` has, for each variation, the results that it cannot be compared in.
    """
    sources = document.systematics
    if sources is None:
        # A part of the data is a cross-check. Its shift is statistical.
        varied = document.variations
        sources = {name: [name] for name in varied if not varied[name].keys() & {"years", "wildcards"}}
    measured, found = {name: _measured(each) for name, each in by_name.items()}, {}
    for result in [*names, "corrected_yield"]:
        if result not in measured["nominal"]:
            continue
        shifts = {}
        for source, variations in sources.items():
            compared = [name for name in variations if result in measured[name].keys() - left_out[name]]
            values = [measured[name][result]["value"] for name in compared]
            if values:
                shifts[source] = max((value - measured["nominal"][result]["value"] for value in values), key=abs)
        if shifts:
            found[result] = {"error": math.hypot(*shifts.values()), "shifts": shifts}
    return found


def _result(found: Mapping[str, Any], name: str) -> str:
    value, error = (_measured(found)[name][key] for key in ("value", "error"))
    text = f"{name} = {with_error(value, *errors_of(found, name, error))}"
    if name == found.get("blind_offset"):
        text += " (with the blind offset)"
    low, high = found.get("intervals", {}).get(name, (value - error, value + error))
    if max(abs(high - value - error), abs(value - low - error)) > _LOPSIDED * error > 0:
        text += f" (68% interval {low:.3g} to {high:.3g})"
    return text


def headline(found: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    if found["blind"]:
        lines = [f"Blind: the signal was not fitted. {found.get('events', 0):,} candidates lie outside the window."]
    else:
        shown = [*names, "corrected_yield"] if "corrected_yield" in found else names
        lines = [", ".join(_result(found, name) for name in shown)]
        if found.get("systematics"):
            lines.append("A second error is the systematic one, from the variations.")
    if limit := found.get("limit"):
        start = f"{limit['parameter']} < {limit['observed']:.3g}" if "observed" in limit else limit["parameter"]
        lines.append(f"Limit at {100 * limit['level']:g}% CL: {start}, expected < {limit['expected']:.3g}")
    if found["toy"]:
        lines[0] = f"Toy samples. {lines[0]}"
    return lines
