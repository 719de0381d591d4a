"""What an analysis file must satisfy beyond the types of its keys."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator

from contrib import did_you_mean
from tasks.hep.schema import (
    BACKGROUND_SHAPES,
    RESERVED,
    SCORE,
    SIGNAL_SHAPES,
    TOY,
    Best,
    Document,
    Free,
    Interval,
    Network,
    Optimised,
    Shape,
)

Faults = Iterator[str]
_is_folder_name = re.compile(r"\w[\w .+-]{0,99}").fullmatch
SHARED_BY_VARIATIONS = ("name", "blind", "signal_window", "toy", "scan", "variations")


def _interval(key: str, bounds: Interval | None) -> Faults:
    if bounds and not (bounds[0] < bounds[1] and math.isfinite(bounds[1] - bounds[0])):
        yield f"{key}: expected [low, high], with low below high."


def _repeats(key: str, values: Iterable[object]) -> Faults:
    seen = set()
    for value in values:
        if value in seen:
            yield f"{key}: {value} is listed twice."
        seen.add(value)


def _shape(key: str, shape: Shape, known: Iterable[str]) -> Faults:
    if shape.shape not in known:
        yield f"{key}: no shape {shape.shape!r}.{did_you_mean(shape.shape, known)} There are: {', '.join(known)}."
    for name, choice in shape.given.items():
        if name not in shape.parameters:
            yield f"{key}: unknown key {name!r}. The parameters of {shape.shape} are: {', '.join(shape.parameters)}."
        value = choice.start if isinstance(choice, Free) else choice
        limits = choice.limits if isinstance(choice, Free) else None
        yield from _interval(f"{key}.{name}.limits", limits)
        positive = name.partition("_")[0] in ("sigma", "alpha", "n", "width")
        if value is not None and (not math.isfinite(value) or (positive and value <= 0)):
            yield f"{key}.{name}: expected a {'positive' if positive else 'finite'} number."
        if value is not None and limits and not limits[0] <= value <= limits[1]:
            yield f"{key}.{name}: start lies outside its limits."


def _samples(document: Document) -> Faults:
    data, mc = document.samples.data, document.samples.mc
    if mc and (mc.files == TOY) != document.is_toy:
        yield "samples: toy and real samples cannot be mixed."
    if mc and mc.truth_match is not None and document.truth_match is not None:
        yield "truth_match: it is given under samples.mc too. Keep one."
    if data.truth_match is not None:
        yield "samples.data.truth_match: only simulation is truth-matched."
    for name, values in {"years": document.years or [], **document.wildcards}.items():
        key = name if name == "years" else f"wildcards.{name}"
        yield from _repeats(key, values)
        yield from (f"{key}: {value!r} cannot be part of a path." for value in values if not _is_folder_name(value))
    for name in document.wildcards:
        if name == "year" or not name.isidentifier():
            yield f"wildcards: {name!r} cannot be listed here. Use a plain word, and list years under `years`."
    for name in document.sample_names():
        yield from _repeats(f"samples.{name}.rename", document.sample(name).rename.values())


def _columns(document: Document) -> Faults:
    listed = {
        "fit.observable": [document.fit.observable],
        "network.features": document.network.features if document.network else [],
        "spectra": document.spectra or [],
        "candidates": [document.ranked_by] if document.ranked_by else [],
        "event_id": document.event_id or [],
        "define": list(document.define),
    }
    for key, names in listed.items():
        yield from _repeats(key, names)
        for name in names:
            if not name.isidentifier():
                yield f"{key}: {name!r} is not a plain name. Name the expression under `define`."
            is_scored = name == SCORE and key in ("spectra", "candidates") and document.has_network
            if name in RESERVED and not is_scored:
                yield f"{key}: {name} is a column that a later stage adds, and cannot be used here."
    if document.fit.observable in (document.spectra or []):
        yield f"spectra: sWeights are not valid for the fit's own observable, {document.fit.observable}."
    if document.ranked_by == document.fit.observable:
        yield "candidates: choosing by the fit's observable would bias the fit."
    best = document.candidates
    if isinstance(best, Best) and (best.highest is None) == (best.lowest is None):
        yield "candidates: give one of highest and lowest."


def _network(document: Document, network: Network) -> Faults:
    if document.fit.observable in network.features:
        yield f"network.features: {document.fit.observable} is the fit's observable; the network would sculpt a peak."
    window, bands = document.signal_window, sorted(network.sidebands or [])
    for band in bands:
        yield from _interval("network.sidebands", band)
        if window and band[0] < window[1] and band[1] > window[0]:
            yield f"network.sidebands: [{band[0]:g}, {band[1]:g}] overlaps signal_window."
    if any(first[1] > second[0] for first, second in itertools.pairwise(bands)):
        yield "network.sidebands: they overlap each other."
    cut = network.cut
    if isinstance(cut, Optimised) and cut.figure_of_merit == "significance" and cut.expected_signal is None:
        yield "network.cut: significance needs expected_signal, the signal expected before this cut."
    scan = document.scan
    yield from _repeats("scan.lipschitz", (f"{constant:g}" for constant in scan.lipschitz))
    if not all(map(math.isfinite, scan.lipschitz)):
        yield "scan.lipschitz: expected finite numbers."
    yield from _repeats("scan", [*scan.increasing, *scan.decreasing])
    if scan.monotonic and not scan.robust:
        yield "scan: monotonic needs robust, since it rests on the Lipschitz bound."
    if scan.monotonic and not scan.increasing + scan.decreasing:
        yield "scan: monotonic needs features under increasing or decreasing."


def faults(document: Document) -> Faults:
    """Each starts with the key at fault."""
    for key, names in (("name", [document.name] if document.name else []), ("variations", document.variations)):
        for name in names:
            if not _is_folder_name(name) or (key, name) == ("variations", "nominal"):
                yield f"{key}: {name!r} cannot be used. Use letters, digits, _ and -, and not the word nominal."
    for name, changes in document.variations.items():
        for key in (key for key in changes if key in SHARED_BY_VARIATIONS):
            yield f"variations.{name}: {key} is the same for every variation."
    fit, window = document.fit, document.signal_window
    yield from _interval("fit.range", fit.range)
    yield from _interval("signal_window", window)
    yield from _shape("fit.signal", fit.signal, SIGNAL_SHAPES)
    yield from _shape("fit.background", fit.background, BACKGROUND_SHAPES)
    mean = fit.signal.given.get("mean")
    if isinstance(mean, float) and not fit.range[0] <= mean <= fit.range[1]:
        yield f"fit.signal.mean: {mean:g} lies outside fit.range."
    if document.blind and not window:
        yield "blind: give the signal_window to hide, as [low, high]."
    if window and (window[1] <= fit.range[0] or window[0] >= fit.range[1]):
        yield "signal_window: it lies outside fit.range."
    if window and window[0] <= fit.range[0] and window[1] >= fit.range[1]:
        yield "signal_window: it covers all of fit.range, which leaves no sidebands."
    yield from _samples(document)
    yield from _columns(document)
    if document.network:
        yield from _network(document, document.network)
