"""What an analysis file must satisfy beyond the types of its keys."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator

from contrib import did_you_mean
from tasks.hep.fitter import catalogue
from tasks.hep.samples import leaves
from tasks.hep.schema import RESERVED, SCORE, TOY, Best, Category, Document, Interval, Network, Optimised, Sample, Shape
from tasks.hep.user_code import is_reference

Faults = Iterator[str]
_is_folder_name = re.compile(r"\w[\w .+-]{0,99}").fullmatch
SHARED_BY_VARIATIONS = ("name", "blind", "signal_window", "toy", "scan", "variations", "systematics")
_NOT_FOR_SAMPLES = ("default", "variations", "nn", "fit", "plots", "scan", "python", "toys")
_NOT_FOR_CATEGORIES = ("default", "start", "limits", "constraint")
_MOST_TOY_TASKS = 10_000


def _rises(bounds: Interval) -> bool:
    return bounds[0] < bounds[1] and math.isfinite(bounds[1] - bounds[0])


def _interval(key: str, bounds: Interval | None) -> Faults:
    if bounds and not _rises(bounds):
        yield f"{key}: expected [low, high], with low below high."


def _repeats(key: str, values: Iterable[object]) -> Faults:
    seen = set()
    for value in values:
        if value in seen:
            yield f"{key}: {value} is listed twice."
        seen.add(value)


def _unknown(key: str, what: str, name: str, known: Iterable[str]) -> Faults:
    if name not in known:
        yield f"{key}: no {what} {name!r}.{did_you_mean(name, known)} There are: {', '.join(known)}."


def _plain_names(key: str, names: Iterable[str], taken: Iterable[str] = ()) -> Faults:
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9_]{1,60}", name) or name in taken:
            yield f"{key}: {name!r} cannot be used as a name here. Choose another, of letters, digits and _."


def _shape(document: Document, key: str, shape: Shape) -> Faults:
    if bool(shape.shape) == bool(shape.template) or (shape.template and shape.source):
        yield f"{key}: give either a shape or a template."
    if shape.sample:
        yield from _unknown(key, "sample", shape.sample, document.samples)
        if document.hidden_in(shape.sample):
            yield f"{key}: the signal window is hidden in {shape.sample}, so it cannot give a shape."
    if shape.shape and not is_reference(shape.shape):
        for part in catalogue.parts_of(shape.shape):
            yield from _unknown(key, "shape", part, catalogue.SHAPES)


def _category(document: Document, key: str, category: Category) -> Faults:
    yield from _interval(f"{key}.range", category.range)
    yield from _unknown(key, "sample", category.sample, document.samples)
    yield from _repeats(f"{key}.components", category.components or [])
    for name in category.components or []:
        yield from _unknown(key, "component", name, document.components)


def _fit(document: Document) -> Faults:
    fit = document.fit
    if fit.components and (fit.signal or fit.background):
        yield "fit: signal and background are a short form of components. Give one or the other."
    yield from _plain_names("fit.components", fit.components)
    yield from _plain_names("fit.categories", fit.categories, _NOT_FOR_CATEGORIES)
    yield from _plain_names("fit.parameters", fit.parameters)
    yield from _plain_names("fit.derived", fit.derived)
    yield from _repeats("fit.by", fit.by)
    for name, shape in document.components.items():
        key = f"fit.components.{name}" if fit.components else f"fit.{name}"
        yield from _shape(document, key, shape)
        if not document.samples_with(name):
            yield f"{key}: no category has this component."
    if fit.signal_component:
        yield from _unknown("fit.signal_component", "component", fit.signal_component, document.components)
    for name, category in fit.categories.items():
        yield from _category(document, f"fit.categories.{name}", category)
    for (first, one), (second, other) in itertools.combinations(fit.categories.items(), 2):
        ranges = one.range or fit.range, other.range or fit.range
        share_masses = ranges[0][0] < ranges[1][1] and ranges[1][0] < ranges[0][1]
        if one.sample == other.sample and share_masses and (one.cut == other.cut or not (one.cut and other.cut)):
            yield f"fit.categories: {first} and {second} overlap, so candidates would count twice."
    if fit.toys:
        studies = math.prod(map(len, fit.toys.inject.values()))
        if studies * math.ceil(fit.toys.number / fit.toys.per_task) > _MOST_TOY_TASKS:
            yield f"fit.toys: that is more than {_MOST_TOY_TASKS:,} tasks. Raise per_task, or ask for fewer toys."
        for name, values in fit.toys.inject.items():
            yield from _repeats(f"fit.toys.inject.{name}", (f"{value:g}" for value in values))


def _positive(key: str, value: object) -> Faults:
    for _, number in leaves(value):
        if not isinstance(number, int | float) or isinstance(value, list) or not 0 < number < math.inf:
            yield f"{key}: expected a positive number, or one for each year."


def _sample(document: Document, name: str, sample: Sample) -> Faults:
    key = f"samples.{name}"
    if (sample.files is None) == (sample.task is None):
        yield f"{key}: give either its files or the task that makes them."
    if (sample.files == TOY) != document.is_toy:
        yield "samples: toy and real samples cannot be mixed."
    if document.is_toy and name not in ("data", "mc"):
        yield f"{key}: a toy has only the samples data and mc."
    if name == "data" and (sample.simulation or not sample.blind):
        yield f"{key}: simulation and blind are keys for further samples."
    if not document.is_simulated(name):
        if sample.truth_match is not None:
            yield f"{key}.truth_match: only simulation is truth-matched."
        if sample.efficiency_weight is not None or sample.generated is not None:
            yield f"{key}: efficiency_weight and generated are for a sample with `simulation: true`."
    yield from _positive(f"{key}.generated", sample.generated)
    yield from _repeats(f"{key}.rename", sample.rename.values())


def _samples(document: Document) -> Faults:
    yield from _plain_names("samples", document.samples, _NOT_FOR_SAMPLES)
    categories = document.fit.categories.values()
    used = {
        "data",
        "mc",
        *(each.sample for each in categories),
        *(each.sample for each in document.components.values()),
    }
    for name, sample in document.samples.items():
        yield from _sample(document, name, sample)
        if name not in used and not sample.simulation:
            yield f"samples.{name}: no category or component uses it. The signal's simulation is called mc."
    mc = document.samples.get("mc")
    if mc and mc.truth_match is not None and document.truth_match is not None and len(document.samples) == 2:
        yield "truth_match: it is given under samples.mc too. Keep one."
    yield from _positive("luminosity", document.luminosity)
    for name, values in {"years": document.years or [], **document.wildcards}.items():
        key = name if name == "years" else f"wildcards.{name}"
        yield from _repeats(key, values)
        yield from (f"{key}: {value!r} cannot be part of a path." for value in values if not _is_folder_name(value))
    for name in document.wildcards:
        if name == "year" or not name.isidentifier():
            yield f"wildcards: {name!r} cannot be listed here. Use a plain word, and list years under `years`."


def _columns(document: Document) -> Faults:
    listed = {
        "fit.observable": [document.fit.observable],
        "network.features": document.network.features if document.network else [],
        "spectra": list(document.spectra or []),
        "candidates": [document.ranked_by] if document.ranked_by else [],
        "event_id": document.event_id or [],
        "define": [*document.define, *document.columns],
    }
    for key, names in listed.items():
        yield from _repeats(key, names)
        for name in names:
            if not name.isidentifier():
                yield f"{key}: {name!r} is not a plain name. Name the expression under `define`."
            is_scored = name == SCORE and key in ("spectra", "candidates") and document.has_network
            if name in RESERVED and not is_scored:
                yield f"{key}: {name} is a column that a later stage adds, and cannot be used here."
    for name, column in document.columns.items():
        if not is_reference(column.python):
            yield f"columns.{name}.python: expected file.py:function."
    for name, spectrum in (document.spectra or {}).items():
        yield from _interval(f"spectra.{name}.range", spectrum.range)
        if isinstance(spectrum.bins, list) and not all(map(_rises, itertools.pairwise(spectrum.bins))):
            yield f"spectra.{name}.bins: expected a number of bins, or their edges in rising order."
    if document.fit.observable in (document.spectra or []):
        yield f"spectra: sWeights are not valid for the fit's own observable, {document.fit.observable}."
    if document.ranked_by == document.fit.observable:
        yield "candidates: choosing by the fit's observable would bias the fit."
    best = document.candidates
    if isinstance(best, Best) and (best.highest is None) == (best.lowest is None):
        yield "candidates: give one of highest and lowest."


def _network(document: Document, network: Network) -> Faults:
    if network.model not in ("mlp", "scan") and not is_reference(network.model):
        yield "network.model: expected mlp, scan or file.py:function."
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
    if "data" not in document.samples:
        yield "samples: the key 'data' is missing."
    for source, variations in (document.systematics or {}).items():
        for name in variations:
            yield from _unknown(f"systematics.{source}", "variation", name, document.variations)
    if document.name and not _is_folder_name(document.name):
        yield f"name: {document.name!r} cannot be used. Use letters, digits, _ and -."
    for name, changes in document.variations.items():
        if not _is_folder_name(name) or name == "nominal":
            yield f"variations: {name!r} cannot be used. Use letters, digits, _ and -, and not the word nominal."
        for key in changes:
            if key in SHARED_BY_VARIATIONS:
                yield f"variations.{name}: {key} is the same for every variation."
    fit, window = document.fit, document.signal_window
    yield from _interval("fit.range", fit.range)
    yield from _interval("signal_window", window)
    yield from _fit(document)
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


def unblinding(nominal: Document, varied: Document) -> Faults:
    """What a variation may not change, because it would show what the nominal analysis hides."""
    if varied.fit.blind_offset != nominal.fit.blind_offset:
        yield "fit.blind_offset is the same for every variation."
    for name in nominal.samples.keys() & varied.samples.keys():
        if nominal.hidden_in(name) != varied.hidden_in(name):
            yield f"samples.{name}: while blind, it is hidden in every variation or in none."
