"""What fit_results.yml and the comparison of variations say."""

import math
from collections.abc import Mapping
from typing import Any

from tasks.hep.physics.tally import Tally, cut_flow, efficiencies
from tasks.hep.schema import Document, Optimised

_EMPTY_FILES_NAMED = 5


def with_error(value: float, error: float) -> str:
    """To two digits of the error."""
    if not error > 0:
        return f"{value:.6g} (fixed)"
    decimals = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"


def _network(document: Document, point: Mapping[str, Any]) -> dict[str, Any]:
    network = document.network
    assert network is not None
    found: dict[str, Any] = {"model": network.model, "features": network.features, "folds": network.folds}
    found |= {"lipschitz": point["lipschitz"]} if any(point["lipschitz"]) else {}
    found["cut_chosen_by"] = network.cut.figure_of_merit if isinstance(network.cut, Optimised) else "given"
    names = ("cut", "auc", "signal_efficiency", "background_efficiency", "signal_window", "sidebands")
    return found | {name: point[name] for name in names} | {"flatness": point["flatness"]["test"]}


def _multiples(tally: Tally) -> dict[str, int] | None:
    years = [counts for counts in tally.multiples.values() if counts]
    return (
        {key: sum(counts[key] for counts in years) for key in years[0]} if len(years) == len(tally.multiples) else None
    )


def _warnings(document: Document, tallies: Mapping[str, Tally], point: Mapping[str, Any] | None) -> list[str]:
    found = [warning for tally in tallies.values() for warning in tally.warnings]
    empty = [path for tally in tallies.values() for path in tally.empty]
    found += [f"{path} is empty." for path in empty[:_EMPTY_FILES_NAMED]]
    found += [f"In all, {len(empty)} files are empty."] if len(empty) > _EMPTY_FILES_NAMED else []
    if "mc" in tallies and (both := tallies["data"].inputs.keys() & tallies["mc"].inputs.keys()):
        found.append(f"{len(both)} of the simulation's files are read as data too, such as {min(both)}.")
    if point and (test := point["flatness"]["test"])["poor"]:
        found.append(f"The network's background efficiency is not flat in mass (p = {test['p_value']:.2g}).")
    if document.samples.mc and not document.network:
        found.append("There is no network.features, so no network was trained.")
    if document.network and not document.samples.mc:
        found.append("There is no samples.mc, so no network was trained.")
    if document.samples.mc and document.truth_match is None and document.samples.mc.truth_match is None:
        found.append("There is no truth_match, so every simulated candidate counts as signal.")
    if None in tallies["data"].multiples.values():
        found.append("Multiple candidates were not counted: name the run and event numbers under event_id.")
    return found


def results(
    document: Document, fit: dict[str, Any], tallies: Mapping[str, Tally], point: Mapping[str, Any] | None
) -> dict[str, Any]:
    """While blind the data's counts are withheld: less the fitted background, they would give the signal."""
    blind, spec = document.blind, document.fit
    model = {"observable": spec.observable, "range": list(spec.range)}
    model |= {"signal": spec.signal.shape, "background": spec.background.shape}
    shown = {sample: tally for sample, tally in tallies.items() if not (blind and sample == "data")}
    found = {"toy": document.is_toy, "blind": blind} | fit
    found["warnings"] = fit["warnings"] + _warnings(document, tallies, point)
    found["model"] = model | ({"hidden": list(document.hidden)} if document.hidden else {})
    found |= {"network": _network(document, point)} if point else {}
    found["cut_flow"] = {sample: cut_flow(tally) for sample, tally in shown.items()}
    found["efficiencies"] = {sample: efficiencies(tally) for sample, tally in shown.items()}
    found["multiple_candidates"] = {sample: _multiples(tally) for sample, tally in tallies.items()}
    return found


def comparison(by_name: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """A row for the nominal analysis, which comes first, and one for each variation."""
    rows: dict[str, dict[str, Any]] = {}
    for name, found in by_name.items():
        parameters, efficiency = found["parameters"], found["efficiencies"].get("mc", {}).get("all", {}).get("total")
        row = rows[name] = {"events": found["events"]}
        row |= {
            key: parameters[key] for key in ("signal_yield", "background_yield", "mean", "sigma") if key in parameters
        }
        row |= {"network_cut": found["network"]["cut"]} if "network" in found else {}
        row |= {"efficiency": efficiency} if efficiency else {}
        if signal := parameters.get("signal_yield"):
            row["yield_shift"] = signal["value"] - rows["nominal"]["signal_yield"]["value"]
            if efficiency and efficiency["value"] > 0:
                corrected = signal["value"] / efficiency["value"]
                error = math.hypot(signal["error"], corrected * efficiency["error"]) / efficiency["value"]
                row["corrected_yield"] = {"value": corrected, "error": error}
        row |= {"p_value": found["goodness_of_fit"]["p_value"], "warnings": found["warnings"]}
    return rows


def table(rows: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The comparison as the lines of a Markdown table."""

    def cell(value: Any) -> str:
        return with_error(**value) if isinstance(value, dict) else "" if value is None else f"{value:.4g}"

    keys = [
        key for key in dict.fromkeys(key for row in rows.values() for key in row) if key not in ("warnings", "events")
    ]
    cells = [["variation", "events", *keys]]
    cells += [[name, str(row["events"]), *(cell(row.get(key)) for key in keys)] for name, row in rows.items()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return [f"| {' | '.join(text.ljust(width) for text, width in zip(line, widths, strict=True))} |" for line in cells]


def headline(found: Mapping[str, Any]) -> str:
    parameters, toy = found["parameters"], "Toy samples. " if found["toy"] else ""
    if found["blind"]:
        return f"{toy}Blind: only the background was fitted, to {found['events']:,} candidates outside the window."
    names = ("signal_yield", "background_yield", "mean", "sigma")
    return toy + ", ".join(f"{name} = {with_error(**parameters[name])}" for name in names)
