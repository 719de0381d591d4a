"""The plots of a network and of the scan, drawn from numbers that have been worked out already."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.ticker
import mplhep
import numpy as np
from matplotlib.axes import Axes

from tasks.hep.plot_style import POINTS, SIGNAL, TOTAL, new_figure, save, typeset

_CLASSES = (("signal", "Simulated signal", SIGNAL), ("background", "Data sidebands", TOTAL))


def _response(axes: Axes, response: Mapping[str, Any]) -> None:
    for name, text, colour in _CLASSES:
        values, errors = response[name]["values"], response[name]["errors"]
        mplhep.histplot(values, response["edges"], yerr=errors, label=text, color=colour, ax=axes)
        axes.stairs(values, response["edges"], fill=True, color=colour, alpha=0.15)
    axes.set(xlim=(0, 1), yscale="log", xlabel="Network response", ylabel="Density")


def _training(axes: Axes, training: Mapping[str, Any]) -> None:
    """Overtraining shows as points that lie further apart than the filled histograms."""
    _response(axes, training["tested"]["response"])
    response = training["trained"]["response"]
    centres = (np.array(response["edges"][1:]) + response["edges"][:-1]) / 2
    for name, text, colour in _CLASSES:
        style: dict[str, Any] = POINTS | {"color": colour, "label": f"{text}, trained on"}
        axes.errorbar(centres, response[name]["values"], np.array(response[name]["errors"]), **style)


def _roc(axes: Axes, found: Mapping[str, Any], label: str, colour: str | None = None) -> None:
    rejection = 1 - np.array(found["roc"]["background"])
    axes.plot(found["roc"]["signal"], rejection, color=colour, label=f"{label}AUC = {found['auc']:.3f}")
    axes.set(xlim=(0, 1), ylim=(0, 1.04), xlabel="Signal efficiency", ylabel="Background rejection")


def draw_network(found: Mapping[str, Any], axis: str, label: str, paths: Sequence[str], mark: str) -> None:
    """The response and the ROC curve, and where a cut has been chosen, the background's efficiency against mass."""
    has_cut = "cut" in found
    figure = new_figure(6.4 * (2 + has_cut), 6)
    response, roc, *flatness = figure.subplots(1, 2 + has_cut)
    if "training" in found:
        _training(response, found["training"])
    else:
        _response(response, found["response"])
    _roc(roc, found, "", TOTAL)
    if has_cut:
        response.axvline(found["cut"], color="black", linestyle=":", label=f"Cut at {found['cut']:g}")
        point = found["signal_efficiency"]["value"], 1 - found["background_efficiency"]["value"]
        roc.plot([], [], " ", label=f"On its training events: {found['training']['trained']['auc']:.3f}")
        roc.plot(*point, "o", color="black", markersize=9, label="Cut")
        bins, test = found["flatness"]["bins"], found["flatness"]["test"]
        low, high, values, errors = (
            np.array([each[key] for each in bins]) for key in ("low", "high", "value", "error")
        )
        flatness[0].errorbar((low + high) / 2, values, errors, (high - low) / 2, label="Data sidebands", **POINTS)
        text = rf"Constant: $\chi^2$/ndf = {test['chi2']:.1f}/{test['ndf']}"
        flatness[0].axhline(found["flatness"]["mean"], color=TOTAL, label=text)
        flatness[0].set(ylim=(0, 1.7 * (values + errors).max()), xlabel=typeset(axis), ylabel="Background efficiency")
        flatness[0].legend(loc="upper left")
    bottom, top = response.get_ylim()
    response.set_ylim(top=top * (top / bottom) ** 0.4)
    response.legend(loc="upper left", fontsize=14, labelspacing=0.25, frameon=True, framealpha=1, edgecolor="white")
    response.set_title(typeset(label), loc="left")
    roc.legend(loc="lower left")
    save(figure, paths, mark)


def draw_scan(points: Sequence[Mapping[str, Any]], label: str, paths: Sequence[str], mark: str) -> None:
    figure = new_figure(12.8, 6)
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
    losses.set_title(typeset(label), loc="left")
    losses.legend(title="Stars mark the best", title_fontsize=17)
    for point in points[:: math.ceil(len(points) / 8)]:
        _roc(roc, point, rf"$\lambda$ = {point['lipschitz']:g}: ")
    roc.legend(loc="lower left")
    save(figure, paths, mark)
