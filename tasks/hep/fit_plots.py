"""The plots of a fit, of its spectra and of its toys, drawn from numbers that have been worked out already."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from contrib.query.tables import Array
from tasks.hep.plot_style import BACKGROUND, POINTS, SIGNAL, TOTAL, grid_for, new_figure, per_bin, save, typeset
from tasks.hep.tables import in_mathematics

_LINES = (SIGNAL, "#2ca02c", "#964a8b", "#00a5b8", "#7a21dd", "#8c564b")
_FILLS = (BACKGROUND, "#9c9ca1", "#92dadd", "#b9ac70")
_USUAL_LABELS = {
    "signal": "Signal",
    "background": "Background",
    "signal_yield": r"$N_\mathrm{sig}$",
    "background_yield": r"$N_\mathrm{bkg}$",
    "mean": r"$\mu$",
    "sigma": r"$\sigma$",
}
_MOST_PULLS = 25


class FitLook(NamedTuple):
    axis: str
    label: str
    components: Mapping[str, bool]
    """For each, whether it is smooth. Those are filled and stacked, and the others are lines."""
    results: Mapping[str, Sequence[tuple[str, Mapping[str, float]]]]
    """By category, the results that its legend lists."""
    labels: Mapping[str, str]
    points: str = "Data"
    log_scale: bool = False
    offset: str | None = None
    """The result that has a blind offset. The plot then shows no counts."""

    def shown(self, name: str) -> str:
        """What a component, result or category is called."""
        text = self.labels.get(name) or _USUAL_LABELS.get(name, name)
        if name == self.offset:
            text += " + offset"
        return typeset(text.lstrip("_"))  # Matplotlib leaves out a label that starts with an underscore


def _hide(axes: Axes, hidden: Sequence[float] | None, label: str | None = None) -> None:
    if hidden:
        axes.axvspan(*hidden, facecolor="0.9", edgecolor="0.75", hatch="//", linewidth=0, label=label, zorder=0.5)


def _components(axes: Axes, grid: Array, curves: Mapping[str, Array], look: FitLook) -> None:
    stacked = np.zeros(len(grid))
    lines, fills = itertools.cycle(_LINES), itertools.cycle(_FILLS)
    for name, is_smooth in look.components.items():
        colour = next(fills if is_smooth else lines)
        label = look.shown(name)
        if name in curves and is_smooth:
            axes.fill_between(grid, stacked, stacked + curves[name], color=colour, alpha=0.55, linewidth=0, label=label)
            stacked = stacked + curves[name]
        elif name in curves and len(curves) > 1:
            axes.plot(grid, curves[name], color=colour, linestyle="--", label=label)


def _legend(axes: Axes, points: Any, panel: Mapping[str, Any], look: FitLook, test: str) -> int:
    """Add the legend, and give the number of its lines."""
    texts = [
        f"{look.shown(name)} = ${in_mathematics(found['value'], found['error'])}$"
        for name, found in look.results.get(panel["category"], [])
    ]
    handles = [points, *(handle for handle in axes.get_legend_handles_labels()[0] if handle is not points)]
    handles += [Line2D([], [], linestyle="", label=text) for text in [*texts, test]]
    axes.legend(handles=handles, labelspacing=0.3, fontsize=17 if len(handles) <= 10 else 14)
    return len(handles)


def _error_bars(panel: Mapping[str, Any]) -> Array:
    """A row for their lengths downwards, and one for upwards."""
    if panel["variances"] is not None:
        return np.sqrt([panel["variances"]] * 2)
    observed = np.array(panel["observed"])
    return np.asarray(np.abs(mplhep.error_estimation.poisson_interval(observed, observed) - observed))


def _make_room(axes: Axes, panel: Mapping[str, Any], total: Array, lines: int, log_scale: bool) -> None:
    """Put the legend on the emptier side, and choose a scale on which nothing reaches up to it."""
    observed = np.array(panel["observed"])
    errors = _error_bars(panel)[1]
    tops = np.maximum(np.nan_to_num(total), np.interp(panel["grid"], panel["centres"], observed + errors))
    reach = len(tops) * 9 // 20
    left, right = tops[:reach].max(), tops[-reach:].max()
    legend = axes.get_legend()
    assert legend is not None
    legend.set_loc("upper left" if left < right else "upper right")
    below_legend = max(1 - 0.062 * min(lines, 10) - 0.005 * lines, 0.25)
    if log_scale:
        bottom = max(0.3 * observed[observed > 0].min(), 1e-6 * tops.max())
        top = bottom * (min(left, right) / bottom) ** (1 / below_legend)
        axes.set(yscale="log", ylim=(bottom, max(2 * tops.max(), top)))
        return
    bottom = min(0, np.min(list(panel["curves"].values())))
    if panel["variances"]:
        bottom = min(bottom, (observed - errors).min())
    axes.set_ylim(bottom, max(1.1 * tops.max(), min(left, right) / below_legend))


def _panel(top: Axes, bottom: Axes, panel: Mapping[str, Any], look: FitLook, test: str) -> None:
    grid, observed, hidden = np.array(panel["grid"]), np.array(panel["observed"]), panel["hidden"]
    seen = np.where((grid >= hidden[0]) & (grid <= hidden[1]), np.nan, 1) if hidden else 1
    curves = {name: np.array(values) * seen for name, values in panel["curves"].items()}
    total = np.sum(list(curves.values()), axis=0)
    points = top.errorbar(panel["centres"], observed, _error_bars(panel), label=look.points, zorder=5, **POINTS)
    top.plot(grid, total, color=TOTAL, label="Fit", zorder=4)
    _components(top, grid, curves, look)
    _hide(top, hidden, "Blinded")
    _hide(bottom, hidden)
    _make_room(top, panel, total, _legend(top, points, panel, look, test), look.log_scale)
    top.set_ylabel(per_bin(look.axis, panel["width"]))
    top.tick_params(labelbottom=False)
    if look.offset:
        top.tick_params(which="both", labelleft=False, left=False, right=False)
    top.set_title(look.shown(panel["category"]), loc="right")
    bottom.axhspan(-2, 2, color="0.92", linewidth=0, zorder=0)
    bottom.bar(panel["centres"], panel["pulls"], panel["width"], color=TOTAL, linewidth=0)
    reach = max(4, math.ceil(1.1 * np.abs(panel["pulls"]).max(initial=0)))
    bottom.set(xlim=(grid[0], grid[-1]), ylim=(-reach, reach), ylabel="Pull", xlabel=typeset(look.axis))
    bottom.set_yticks([-(reach * 3 // 4), 0, reach * 3 // 4])


def draw_fit(
    panels: Sequence[Mapping[str, Any]], test: Mapping[str, Any], look: FitLook, paths: Sequence[str], mark: str
) -> None:
    down, across = grid_for(len(panels))
    figure = new_figure(10 if len(panels) == 1 else 9 * across, 8 * down)
    cells = figure.add_gridspec(2 * down, across, height_ratios=[4, 1] * down)
    for place, panel in enumerate(panels):
        row, column = divmod(place, across)
        top = figure.add_subplot(cells[2 * row, column])
        bottom = figure.add_subplot(cells[2 * row + 1, column], sharex=top)
        text = rf"$\chi^2$/ndf = {test['chi2']:.1f}/{test['ndf']}"
        if len(panels) > 1:
            text = rf"$\chi^2$ = {panel['chi2']:.1f} in {panel['bins']} bins"
        _panel(top, bottom, panel, look, text)
        if place == 0:
            top.set_title(typeset(look.label), loc="left")
    figure.align_ylabels()
    save(figure, paths, mark)


def _spectrum(axes: Axes, found: Mapping[str, Any], axis: str, log_scale: bool) -> None:
    edges, values, errors = (np.array(found[key]) for key in ("edges", "values", "errors"))
    name = {"sweights": "sWeighted data", "fits in bins": "Data, fitted in each bin", "sidebands": "Data sidebands"}
    widths = np.diff(edges)
    axes.errorbar(edges[:-1] + widths / 2, values, errors, widths / 2, label=name[found["method"]], **POINTS)
    if "simulation" in found:
        axes.stairs(found["simulation"], edges, fill=True, color=SIGNAL, alpha=0.3, label="Simulation, scaled")
    axes.set_xlim(edges[0], edges[-1])
    axes.set_ylabel(per_bin(axis, widths[0]) if np.allclose(widths, widths[0], atol=0) else "Candidates")
    highest = max((values + errors).max(), *found.get("simulation", [0]))
    if log_scale and highest > 0:
        axes.set_yscale("log")
        axes.set_ylim(top=highest * (highest / axes.get_ylim()[0]) ** 0.35)
    elif highest > 0:
        axes.set_ylim(min(0, (values - errors).min()), 1.4 * highest)
    axes.legend(loc="upper right", fontsize=15, labelspacing=0.25)


def draw_spectra(spectra: Sequence[tuple[str, Any, bool]], label: str, paths: Sequence[str], mark: str) -> None:
    """Each spectrum is its axis, its numbers, and whether its scale is logarithmic."""
    down, across = grid_for(len(spectra))
    figure = new_figure(6.4 * across, 4.8 * down + 0.4)
    for place, (axis, found, log_scale) in enumerate(spectra):
        axes = figure.add_subplot(down, across, place + 1, xlabel=typeset(axis))
        axes.set_title(typeset(label) if place == 0 else "", loc="left")
        if found is None:
            axes.text(0.5, 0.5, "No candidate has a value", ha="center", transform=axes.transAxes)
        else:
            _spectrum(axes, found, axis, log_scale)
    save(figure, paths, mark)


def draw_pulls(
    pulls: Mapping[str, Array], found: Mapping[str, Mapping[str, Any]], label: str, paths: Sequence[str], mark: str
) -> None:
    distinct: dict[bytes, str] = {}
    for name, values in pulls.items():  # a parameter that only repeats another has the same pulls
        distinct.setdefault(values.round(3).tobytes(), name)
    names = list(distinct.values())[:_MOST_PULLS]
    down, across = grid_for(len(names))
    figure, edges, grid = new_figure(5 * across, 4.2 * down + 0.4), np.linspace(-5, 5, 41), np.linspace(-5, 5, 200)
    for place, name in enumerate(names):
        axes = figure.add_subplot(down, across, place + 1, xlabel=f"Pull of {name}", ylabel="Toys", xlim=(-5, 5))
        counts = np.histogram(np.clip(pulls[name], -4.99, 4.99), edges)[0]
        normal = len(pulls[name]) * (edges[1] - edges[0]) * np.exp(-0.5 * grid**2) / math.sqrt(2 * math.pi)
        axes.stairs(counts, edges, fill=True, color=TOTAL, alpha=0.5)
        axes.plot(grid, normal, color="black", linewidth=1.3)
        own = found[name]
        error = own["pull_width"] / math.sqrt(own["fits"])
        coverage_error = math.sqrt(0.683 * 0.317 / own["fits"])  # binomial, for an interval that covers rightly
        lines = [
            f"mean ${in_mathematics(own['pull_mean'], error)}$",
            f"width ${in_mathematics(own['pull_width'], error / math.sqrt(2))}$",
            f"coverage $({in_mathematics(100 * own['coverage'], 100 * coverage_error)})$%",
        ]
        axes.text(0.06, 0.94, "\n".join(lines), va="top", fontsize=15, transform=axes.transAxes)
        axes.set_ylim(0, 1.6 * max(counts.max(), normal.max()))
        axes.xaxis.label.set_fontsize(18)
    figure.suptitle(typeset(label), fontsize=19)
    save(figure, paths, mark)
