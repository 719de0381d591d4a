"""The picture of a result: how the stations' widest ranges are distributed, and where the stations are."""

import datetime

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tasks.climate.places import Places
from tasks.climate.sets import GENERATED_LABEL, StationSet

_QUANTITY = "Largest daily range, TMAX − TMIN (°C)"
_MOST_BINS = 120


def write_plot(path: str, chosen: StationSet, summaries: np.ndarray, places: Places | None) -> None:
    degrees = summaries["t_range"] / 10
    located = np.isfinite(places.latitude) if places else np.zeros(0, bool)
    figure = Figure(figsize=(9, 9 if located.any() else 4.6))
    if places and located.any():
        _draw_distribution(figure.add_axes((0.09, 0.61, 0.87, 0.31)), degrees)
        axes, bar = figure.add_axes((0.09, 0.06, 0.76, 0.46)), figure.add_axes((0.885, 0.06, 0.02, 0.46))
        _draw_map(axes, bar, places.longitude[located], places.latitude[located], degrees[located])
        axes.set_title(
            f"{located.sum():,} of {len(located):,} stations have coordinates" * (not located.all()), size=10
        )
    else:
        _draw_distribution(figure.add_axes((0.09, 0.12, 0.87, 0.73)), degrees)
    title = f"GHCN-Daily, {chosen.name}" if chosen.source else f"{GENERATED_LABEL.capitalize()}"
    facts = [
        f"{len(degrees):,} station{'s' * (len(degrees) != 1)}",
        f"from {chosen.start}" * (chosen.start != datetime.date.min),
        f"until {chosen.end}" * (chosen.end != datetime.date.max),
        f"with {chosen.min_days:,} valid days or more" * (chosen.min_days > 1),
    ]
    figure.axes[0].set_title(
        f"{title}\n{' '.join(filter(None, facts))}", color="black" if chosen.source else "firebrick"
    )
    label = {"Description": title if chosen.source else GENERATED_LABEL}
    figure.savefig(path, format="png", dpi=110, metadata=label, pil_kwargs={"compress_level": 3})


def _draw_distribution(axes: Axes, degrees: np.ndarray) -> None:
    axes.set(xlabel=_QUANTITY, ylabel="Stations")
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if len(degrees):
        # Many stations report whole degrees, so narrower bins would show a comb.
        low, high = np.floor(degrees.min()), np.floor(degrees.max()) + 1
        width = np.ceil((high - low) / _MOST_BINS)
        axes.stairs(*np.histogram(degrees, np.arange(low, high + width, width)), fill=True, color="#3b6ea5")
        middle = np.median(degrees)
        axes.axvline(middle, color="black", linestyle="--", linewidth=1, label=f"Median {middle:.1f} °C")
        axes.legend(loc="upper right", frameon=False)


def _draw_map(axes: Axes, bar: Axes, longitude: np.ndarray, latitude: np.ndarray, degrees: np.ndarray) -> None:
    low, high = np.percentile(degrees, [1, 99], method="nearest")
    size = float(np.clip(12_000 / len(degrees), 2, 45))
    dots = axes.scatter(longitude, latitude, size, degrees, vmin=low, vmax=high, linewidths=0)
    axes.set(xlabel="Longitude (°E)", ylabel="Latitude (°N)", axisbelow=True)
    middle = np.radians(np.clip((latitude.min() + latitude.max()) / 2, -70, 70))
    axes.set_aspect(1 / np.cos(middle), adjustable="datalim" if np.ptp(longitude) < 180 else "box")
    if np.ptp(longitude) >= 180:
        axes.set(xlim=(-180, 180), ylim=(-90, 90), xticks=range(-180, 181, 60), yticks=range(-90, 91, 30), aspect=1)
    axes.grid(color="0.9")
    extend = {(True, True): "both", (True, False): "min", (False, True): "max", (False, False): "neither"}
    axes.figure.colorbar(dots, bar, label=_QUANTITY, extend=extend[degrees.min() < low, degrees.max() > high])
