"""Stacked bars, one for each sample."""

import collections
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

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
_FATE_COLOURS = ("#4477aa", "#a6c8e8", "#ee6677", "#ccbb44", "#999999")
_MOST_NAMED = 80
_SPECIES_TITLES = {
    "MetaPhlAn": "Top species (MetaPhlAn)",
    "given profile": "Top species, from the profile that was given",
    "gene families": "Top species, by share of gene family RPKs (no taxonomic profile)",
}


def read_survival(reads: Values, path: str) -> None:
    totals = [f"{sum(fates.values()):,} reads" for fates in reads.values()]
    fates = [fate for fate in next(iter(reads.values())) if any(each[fate] for each in reads.values())]
    colours = dict(zip(next(iter(reads.values())), _FATE_COLOURS, strict=True))
    _bars(reads, {fate: colours[fate] for fate in fates}, "Read survival", "% of raw reads", path, totals)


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
