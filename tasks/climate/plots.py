"""The pictures of the results, drawn from their tables."""

import datetime

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from contrib import count
from tasks.climate.anomalies import mean_anomalies, normal_period
from tasks.climate.columns import to_numpy
from tasks.climate.sets import GENERATED_LABEL, StationSet
from tasks.climate.table import read_columns

_QUANTITY = "Largest daily range, TMAX − TMIN (°C)"
_MOST_BINS = 120
_CURVES = {"tmax": ("Daily maximum", "#c4452f"), "tmin": ("Daily minimum", "#3b6ea5")}


def plot_ranges(table: str, chosen: StationSet, path: str) -> None:
    """Draw how the stations' widest ranges are distributed, and a map if they have coordinates."""
    rows = read_columns(table, ["t_range", "latitude", "longitude"])
    degrees = to_numpy(rows["t_range"], np.int32) / 10
    located = np.zeros(len(degrees), bool)
    if "latitude" in rows:
        located = np.isfinite(to_numpy(rows["latitude"], np.float64))
    if located.any():
        figure = Figure(figsize=(9, 9))
        _draw_distribution(figure.add_axes((0.09, 0.61, 0.87, 0.31)), degrees)
        axes, bar = figure.add_axes((0.09, 0.06, 0.76, 0.46)), figure.add_axes((0.885, 0.06, 0.02, 0.46))
        longitude, latitude = (to_numpy(rows[name], np.float64)[located] for name in ("longitude", "latitude"))
        _draw_map(axes, bar, longitude, latitude, degrees[located])
        if not located.all():
            axes.set_title(f"{located.sum():,} of {len(located):,} stations have coordinates", size=10)
    else:
        figure = Figure(figsize=(9, 4.6))
        _draw_distribution(figure.add_axes((0.09, 0.12, 0.87, 0.73)), degrees)
    _save(figure, chosen, count(len(degrees), "station"), path)


def plot_anomalies(table: str, chosen: StationSet, path: str) -> None:
    """Draw each year's mean anomaly of TMAX and TMIN, and how many stations it rests on."""
    rows = read_columns(table, ["station_id", "year", *_CURVES])
    ids = rows["station_id"]
    stations, years = to_numpy(ids.indices, np.int32), to_numpy(rows["year"], np.int32)
    values = {name: to_numpy(rows[name], np.float64) for name in _CURVES}
    period = normal_period(stations, years, ~np.isnan(values["tmax"]) | ~np.isnan(values["tmin"]))
    figure = Figure(figsize=(9, 6))
    top = figure.add_axes((0.1, 0.33, 0.87, 0.56))
    bottom = figure.add_axes((0.1, 0.09, 0.87, 0.2), sharex=top)
    used: set[int] = set()
    for name, (label, colour) in _CURVES.items():
        found = mean_anomalies(stations, years, values[name], period)
        used.update(found.used.tolist())
        if len(found.years):
            top.plot(found.years, found.means, ".-", color=colour, label=label, linewidth=1.2, markersize=4)
            bottom.step(found.years, found.stations, where="mid", color=colour, linewidth=1.2)
    if top.lines:
        top.legend(frameon=False)
        top.axhline(0, color="0.6", linewidth=0.8, zorder=0)
        bottom.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        bottom.ticklabel_format(useOffset=False)
    else:
        top.text(0.5, 0.5, "No station has two complete years of temperatures", ha="center", transform=top.transAxes)
    normal = "{}–{} mean".format(*period) if period else "own mean"
    top.set_ylabel(f"Mean anomaly (°C), from\neach station's {normal}")
    top.tick_params(labelbottom=False)
    bottom.set(xlabel="Year", ylabel="Stations used", ylim=(0, 1.15 * max(1, len(used))))
    bottom.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    _save(figure, chosen, f"{len(used):,} of {count(len(ids.dictionary), 'station')}", path)


def _save(figure: Figure, chosen: StationSet, stations: str, path: str) -> None:
    facts = [stations]
    if chosen.start != datetime.date.min:
        facts.append(f"from {chosen.start}")
    if chosen.end != datetime.date.max:
        facts.append(f"until {chosen.end}")
    if chosen.min_days > 1:
        facts.append(f"with {chosen.min_days:,} valid days or more")
    label, colour = f"GHCN-Daily, {chosen.name}", "black"
    if not chosen.source:
        label, colour = GENERATED_LABEL, "firebrick"
    figure.axes[0].set_title(f"{label[0].upper()}{label[1:]}\n{' '.join(facts)}", color=colour)
    figure.savefig(path, format="png", dpi=110, metadata={"Description": label}, pil_kwargs={"compress_level": 3})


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
