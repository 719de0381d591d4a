"""The plots, drawn from numbers that have been worked out already."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.lines
import matplotlib.mathtext
import matplotlib.style
import matplotlib.ticker
import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tasks.hep.report import with_error
from tasks.hep.schema import Interval

SIGNAL, BACKGROUND, TOTAL = "#e42536", "#f89c20", "#3f6fd8"
_POINTS: dict[str, Any] = {"fmt": "o", "color": "black", "markersize": 4.5, "elinewidth": 1.3, "capsize": 0}
_SYMBOLS = {"signal_yield": r"$N_\mathrm{sig}$", "background_yield": r"$N_\mathrm{bkg}$"}
_SYMBOLS |= {"mean": r"$\mu$", "sigma": r"$\sigma$"}


def _figure(width: float, height: float) -> Figure:
    # The style's own font is not on every machine. Matplotlib's is, and gives the same picture everywhere.
    fonts = {"font.family": "STIXGeneral", "mathtext.fontset": "stix", "font.size": 19, "legend.fontsize": 17}
    sizes = {"axes.labelsize": 21, "xtick.labelsize": 18, "ytick.labelsize": 18, "axes.titlesize": 19}
    lines = {"lines.linewidth": 2.2, "axes.linewidth": 1.3, "legend.frameon": False}
    matplotlib.style.use(["default", mplhep.style.ROOT, fonts | sizes | lines])
    return Figure((width, height), layout="constrained")


def _text(text: str) -> str:
    """The user's text, with its mathematics if that can be typeset, and as it is if not."""
    try:
        matplotlib.mathtext.MathTextParser("path").parse(text)
    except ValueError:
        return text.replace("$", r"\$")
    return text


def _save(figure: Figure, path: str, mark: str) -> None:
    figure.savefig(path, dpi=100, metadata={"Software": mark}, pil_kwargs={"compress_level": 3})


def _hide(axes: Axes, hidden: Interval | None, label: str | None = None) -> None:
    if hidden:
        axes.axvspan(*hidden, facecolor="0.9", edgecolor="0.75", hatch="//", linewidth=0, label=label, zorder=0.5)


def draw_fit(found: Mapping[str, Any], hidden: Interval | None, axis: str, label: str, path: str, mark: str) -> None:
    figure, picture, fit = _figure(10, 8), found["picture"], found["fit"]
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    grid, observed = np.array(picture["grid"]), np.array(picture["observed"])
    seen = np.where((grid >= hidden[0]) & (grid <= hidden[1]), np.nan, 1) if hidden else 1
    curves = {name: np.array(values) * seen for name, values in picture["curves"].items()}
    if picture["variances"] is None:
        errors = np.abs(mplhep.error_estimation.poisson_interval(observed, observed) - observed)
    else:
        errors = np.sqrt(picture["variances"])
    shown = top.errorbar(picture["centres"], observed, errors, label="Data", zorder=5, **_POINTS)
    if "signal" in curves:
        top.plot(grid, sum(curves.values()), color=TOTAL, label="Fit", zorder=4)
        top.plot(grid, curves["signal"], color=SIGNAL, linestyle="--", label="Signal")
    top.fill_between(grid, curves["background"], color=BACKGROUND, alpha=0.55, linewidth=0, label="Background")
    _hide(top, hidden, "Blinded")
    _hide(bottom, hidden)
    values = {name: fit["parameters"][name] for name in _SYMBOLS if name in fit["parameters"]}
    lines = [f"{_SYMBOLS[name]} = {with_error(**values[name])}" for name in values if name not in fit["fixed"]]
    lines.append(rf"$\chi^2$/ndf = {fit['goodness_of_fit']['chi2']:.1f}/{fit['goodness_of_fit']['ndf']}")
    total = np.nan_to_num(sum(curves.values()))
    is_left_free = total[: len(grid) // 2].max() < total[len(grid) // 2 :].max()
    handles = [shown, *(handle for handle in top.get_legend_handles_labels()[0] if handle is not shown)]
    handles += [matplotlib.lines.Line2D([], [], linestyle="", label=line) for line in lines]
    top.legend(handles=handles, loc="upper left" if is_left_free else "upper right", labelspacing=0.35)
    unit = axis.rpartition("[")[2].removesuffix("]") if axis.endswith("]") else ""
    width = f"{picture['width']:.3g}"
    top.set_ylabel(_text(f"Candidates / ({width} {unit})" if unit else f"Candidates / {width}"))
    highest = max(np.nanmax(observed + np.atleast_2d(errors)[-1], initial=0), total.max())
    crowded = max(total[: len(grid) // 3].max(), 0) if is_left_free else total[-len(grid) // 3 :].max()
    top.set_ylim(min(0, observed.min(initial=0)), max(1.1 * highest, (1.7 if hidden else 2.4) * crowded))
    top.set_title(_text(label), loc="left")
    bottom.axhspan(-2, 2, color="0.92", linewidth=0, zorder=0)
    bottom.bar(picture["centres"], picture["pulls"], picture["width"], color=TOTAL, linewidth=0)
    reach = max(4, math.ceil(1.1 * np.abs(picture["pulls"]).max(initial=0)))
    bottom.set(xlim=(grid[0], grid[-1]), ylim=(-reach, reach), ylabel="Pull", xlabel=_text(axis))
    bottom.set_yticks([-(reach * 3 // 4), 0, reach * 3 // 4])
    figure.align_ylabels()
    _save(figure, path, mark)


def _response(axes: Axes, response: Mapping[str, Any]) -> None:
    for name, text, colour in (("signal", "Simulated signal", SIGNAL), ("background", "Data sidebands", TOTAL)):
        values, errors = response[name]["values"], response[name]["errors"]
        mplhep.histplot(values, response["edges"], yerr=errors, label=text, color=colour, ax=axes)
        axes.stairs(values, response["edges"], fill=True, color=colour, alpha=0.15)
    axes.set(xlim=(0, 1), yscale="log", xlabel="Network response", ylabel="Density")


def _roc(axes: Axes, found: Mapping[str, Any], label: str, colour: str | None = None) -> None:
    rejection = 1 - np.array(found["roc"]["background"])
    axes.plot(found["roc"]["signal"], rejection, color=colour, label=f"{label}AUC = {found['auc']:.3f}")
    axes.set(xlim=(0, 1), ylim=(0, 1.04), xlabel="Signal efficiency", ylabel="Background rejection")


def draw_network(found: Mapping[str, Any], axis: str, label: str, path: str, mark: str) -> None:
    """The response and the ROC curve, and where a cut has been chosen, the background's efficiency against mass."""
    has_cut = "cut" in found
    figure = _figure(6.4 * (2 + has_cut), 6)
    response, roc, *flatness = figure.subplots(1, 2 + has_cut)
    _response(response, found["response"])
    _roc(roc, found, "", TOTAL)
    if has_cut:
        response.axvline(found["cut"], color="black", linestyle=":", label=f"Cut at {found['cut']:g}")
        point = found["signal_efficiency"]["value"], 1 - found["background_efficiency"]["value"]
        roc.plot(*point, "o", color="black", markersize=9, label="Cut")
        bins, test = found["flatness"]["bins"], found["flatness"]["test"]
        low, high, values, errors = (
            np.array([each[key] for each in bins]) for key in ("low", "high", "value", "error")
        )
        flatness[0].errorbar((low + high) / 2, values, errors, (high - low) / 2, label="Data sidebands", **_POINTS)
        text = rf"Constant: $\chi^2$/ndf = {test['chi2']:.1f}/{test['ndf']}"
        flatness[0].axhline(found["flatness"]["mean"], color=TOTAL, label=text)
        flatness[0].set(ylim=(0, 1.7 * (values + errors).max()), xlabel=_text(axis), ylabel="Background efficiency")
        flatness[0].legend(loc="upper left")
    response.set_ylim(top=response.get_ylim()[1] * 6)
    response.legend(loc="upper left")
    response.set_title(_text(label), loc="left")
    roc.legend(loc="lower left")
    _save(figure, path, mark)


def draw_spectra(spectra: Sequence[tuple[str, Any]], data_name: str, label: str, path: str, mark: str) -> None:
    across = min(len(spectra), 2 if len(spectra) <= 4 else 4)
    down = math.ceil(len(spectra) / across)
    figure = _figure(6.4 * across, 4.8 * down + 0.4)
    for place, (axis, found) in enumerate(spectra):
        axes = figure.add_subplot(down, across, place + 1, xlabel=_text(axis), ylabel="Candidates")
        axes.set_title(_text(label) if place == 0 else "", loc="left")
        if found is None:
            axes.text(0.5, 0.5, "No weighted candidates", ha="center", transform=axes.transAxes)
            continue
        edges = found["edges"]
        axes.errorbar((edges[1:] + edges[:-1]) / 2, found["data"], found["errors"], label=data_name, **_POINTS)
        if "mc" in found:
            axes.stairs(found["mc"], edges, fill=True, color=SIGNAL, alpha=0.3, label="Simulation, scaled")
        axes.set(xlim=(edges[0], edges[-1]), ylim=(min(0, (found["data"] - found["errors"]).min()), None))
        axes.set_ylim(top=1.35 * axes.get_ylim()[1])
        if place == 0:
            axes.legend(loc="upper right")
    _save(figure, path, mark)


def draw_scan(points: Sequence[Mapping[str, Any]], label: str, path: str, mark: str) -> None:
    figure = _figure(12.8, 6)
    losses, roc = figure.subplots(1, 2)
    constants = [point["lipschitz"] for point in points]
    for fold in range(len(points[0]["folds"])):
        values = [point["folds"][fold]["validation_loss"] for point in points]
        line = losses.plot(constants, values, "o-", label=f"Fold {fold}")[0]
        losses.plot(constants[int(np.argmin(values))], min(values), "*", color=line.get_color(), markersize=20)
    losses.set(xscale="log", xlabel=r"Lipschitz constant $\lambda$", ylabel="Validation loss")
    if len(constants) <= 10:
        losses.set_xticks(constants, [f"{constant:g}" for constant in constants])
        losses.xaxis.set_minor_formatter(matplotlib.ticker.NullFormatter())
    losses.set_title(_text(label), loc="left")
    losses.legend(title="Stars mark the best", title_fontsize=17)
    for point in points[:: math.ceil(len(points) / 8)]:
        _roc(roc, point, rf"$\lambda$ = {point['lipschitz']:g}: ")
    roc.legend(loc="lower left")
    _save(figure, path, mark)
