"""Stacked bars, one for each sample, and the ordination."""

import collections
import itertools
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from contrib import natural_order

Values = Mapping[str, Mapping[str, float]]
_COLOURS = (
    "#4477aa",
    "#ee6677",
    "#228833",
    "#ccbb44",
    "#66ccee",
    "#aa3377",
    "#ee7733",
    "#332288",
    "#44aa99",
    "#882255",
)
_GREYS = {"other": "#999999", "unclassified": "#dddddd"}
_FATES = {
    "clean": ("clean", "#4477aa"),
    "mapped": ("clean, in a gene family", "#4477aa"),
    "unmapped": ("clean, unmapped", "#a6c8e8"),
    "host": ("host", "#ee6677"),
    "repeats": ("tandem repeats", "#ccbb44"),
    "trimmed": ("too short or low quality", "#999999"),
}
_MOST_LABELLED = 25
_MOST_NAMED = 80
_SPECIES_TITLES = {
    "MetaPhlAn": "Top species (MetaPhlAn)",
    "given profile": "Top species, from the profile that was given",
    "gene families": "Top species, by share of gene family RPKs (no taxonomic profile)",
}


def read_survival(reads: Values, path: str) -> None:
    """`reads` has each sample's number of reads for each of their fates."""
    totals = [f"{sum(fates.values()):,} reads" for fates in reads.values()]
    labelled = {sample: {_FATES[fate][0]: number for fate, number in fates.items()} for sample, fates in reads.items()}
    colours = dict(style for fate, style in _FATES.items() if any(fates.get(fate) for fates in reads.values()))
    _bars(labelled, colours, "Read survival", "% of raw reads", path, totals)


def ordination(
    points: Mapping[str, Sequence[float]], explained: Sequence[float], groups: Mapping[str, str], column: str, path: str
) -> None:
    """`groups` has each sample's value in the sheet's `column`, which gives its colour."""
    figure = Figure(figsize=(8, 6.5), layout="constrained")
    axes = figure.add_subplot(title="Species composition: PCoA of Bray–Curtis dissimilarities")
    axes.set(xlabel=f"PCo1 ({explained[0]:.0%})", ylabel=f"PCo2 ({explained[1]:.0%})")
    axes.set_aspect(1, adjustable="datalim")
    axes.margins(0.15)
    names = sorted({groups.get(sample, "") for sample in points}, key=natural_order)
    dots = []
    for name, (marker, colour) in zip(names, itertools.cycle(itertools.product("os^Dv", _COLOURS))):
        x, y = zip(*(point for sample, point in points.items() if groups.get(sample, "") == name), strict=True)
        dots.append(axes.scatter(x, y, color=colour, marker=marker, alpha=0.85))
    if len(points) <= _MOST_LABELLED:
        for sample, point in points.items():
            axes.annotate(sample, (point[0], point[1]), (4, 4), textcoords="offset points", size=8)
    if len(points) < 2:
        axes.text(0.5, 0.8, "An ordination needs two samples with species", ha="center", transform=axes.transAxes)
    if column and dots:
        labels = [_literal(name or "not given") for name in names]
        figure.legend(dots[:30], labels[:30], title=_literal(column), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def _literal(text: str) -> str:
    """Matplotlib would read the text between two dollar signs as a formula."""
    return text[:40].replace("$", r"\$")


def top_species(percentages: Values, source: str, path: str) -> None:
    def short(name: str) -> str:
        return "unclassified" if name == "UNCLASSIFIED" else name.rpartition("s__")[2].replace("_", " ")

    named: dict[str, dict[str, float]] = {sample: collections.defaultdict(float) for sample in percentages}
    for sample, shares in percentages.items():
        for name, value in shares.items():
            named[sample][short(name)] += value
    _bars(*_top(named), _SPECIES_TITLES[source], "% of the sample", path)


def top_pathways(abundances: Values, path: str) -> None:
    # These two are usually over 90% of a sample, and would flatten the rest.
    named = {
        sample: {name: value for name, value in values.items() if name not in ("UNMAPPED", "UNINTEGRATED")}
        for sample, values in abundances.items()
    }
    _bars(*_top(named), "Top pathways", "% of pathway abundance, without UNMAPPED and UNINTEGRATED", path)


def _top(values: Values) -> tuple[Values, dict[str, str]]:
    """The names with the highest mean share keep a colour of their own, and the rest become "other"."""
    shares: dict[str, float] = collections.defaultdict(float)
    for each in values.values():
        whole = sum(each.values()) or 1
        for name, value in each.items():
            shares[name] += value / whole
    ranked = sorted(shares.keys() - _GREYS.keys(), key=lambda name: (-shares[name], name))
    colours = dict(zip(ranked, _COLOURS, strict=False))
    rest = set(ranked[len(colours) :])
    grouped = {
        sample: {name: value for name, value in each.items() if name not in rest}
        | {"other": sum(value for name, value in each.items() if name in rest)}
        for sample, each in values.items()
    }
    return grouped, colours | {
        name: grey for name, grey in _GREYS.items() if any(v.get(name) for v in grouped.values())
    }


def _bars(
    values: Values, colours: Mapping[str, str], title: str, label: str, path: str, margin: Sequence[str] = ()
) -> None:
    count = len(values)
    amounts = np.array([[each.get(name, 0) for name in colours] for each in values.values()], float)
    wholes = amounts.sum(axis=1, keepdims=True)
    ends = np.cumsum(100 * amounts / np.where(wholes, wholes, 1), axis=1)
    height = 0.25 * count if count <= _MOST_NAMED else 8
    figure = Figure(figsize=(11, 1.7 + height + 0.11 * len(colours)), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 100), ylim=(count - 0.5, -0.5), xlabel=label, title=title)
    # One polygon for each colour, however many samples there are.
    gap = 0.1 if count <= _MOST_NAMED else 0
    edges = (np.arange(count)[:, None] + [gap - 0.5, gap - 0.5, 0.5 - gap, 0.5 - gap]).ravel()
    starts = np.zeros(4 * count)
    for column, (name, colour) in enumerate(colours.items()):
        stops = (ends[:, column, None] * [0, 1, 1, 0]).ravel()
        axes.fill_betweenx(edges, starts, stops, color=colour, linewidth=0, label=textwrap.shorten(name, 70))
        starts = stops
    if count <= _MOST_NAMED:
        axes.set_yticks(range(count), [name if len(name) <= 40 else f"{name[:18]}…{name[-20:]}" for name in values])
        for row in np.flatnonzero(wholes == 0).tolist():
            axes.text(50, row, "none found", ha="center", va="center", color="#666666")
        if margin:
            axes.secondary_yaxis("right").set_yticks(range(count), margin)
    else:
        axes.set_ylabel(f"{count:,} samples, in the order of samples.tsv")
    if colours:
        figure.legend(loc="outside lower center", ncols=4 if max(map(len, colours)) < 28 else 2, frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
