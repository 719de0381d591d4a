"""Where a fit starts and how far each parameter may go, worked out from the events."""

import math
from typing import NamedTuple

import numpy as np

from contrib.query.tables import Array
from tasks.hep.physics.likelihood import Events, Model

_BINS = 240


class Start(NamedTuple):
    value: float
    step: float
    limits: tuple[float, float]


def _strongest_peak(centres: Array, counts: Array, slope: float) -> tuple[float, float, float]:
    """The mean, sigma and size of the Gaussian that best explains what a smooth background cannot."""
    span, width = centres[-1] - centres[0], centres[1] - centres[0]
    u = (centres - centres.mean()) / span
    falling = np.exp(slope * span * u)
    smoothed = np.convolve(np.abs(counts), np.ones(9) / 9, mode="same")
    precision = 1 / np.sqrt(smoothed + 0.01 * smoothed.mean())
    smooth, _ = np.linalg.qr(np.array([falling, falling * u, falling * u * u]).T * precision[:, None])
    best = (-math.inf, float(centres.mean()), span / 20, 0.0)
    for sigma in np.geomspace(width / 2, span / 7, 12):
        means = centres[2 : -2 : max(1, int(sigma / width / 2))]
        peaks = np.exp(-0.5 * ((centres - means[:, None]) / sigma) ** 2) * (width / sigma / math.sqrt(2 * math.pi))
        peaks *= precision
        peaks -= peaks @ smooth @ smooth.T
        overlap, norm = peaks @ (counts * precision), (peaks * peaks).sum(axis=1)
        place = int(np.argmax(overlap / np.sqrt(norm)))
        strength = overlap[place] / math.sqrt(norm[place])
        best = max(best, (strength, float(means[place]), float(sigma), float(overlap[place] / norm[place])))
    return best[1:]


def start_values(model: Model, events: Events) -> dict[str, Start]:
    low, high, span = model.low, model.high, model.high - model.low
    total, error = events.total, math.sqrt(events.variance)
    edges = np.linspace(low, high, _BINS + 1)
    counts = events.binned(edges)
    left, right = (max(part.sum(), 0) + events.variance / total for part in (counts[:24], counts[-24:]))
    slope = math.log(right / left) / (0.9 * span)
    mean, sigma, signal = _strongest_peak((edges[1:] + edges[:-1]) / 2, counts, slope)
    signal = min(max(signal, 0.01 * total), 0.9 * total) if "background" in model.components else total
    most = 100 * (total + error)
    by_kind = {
        # A yield held above zero would bias a small signal upwards.
        "signal": Start(signal, error, (-10 * error, most)),
        "background": Start(total - signal, error, (0, most)),
        "mean": Start(mean, sigma / 10, (low, high)),
        "sigma": Start(sigma, sigma / 10, (span * 1e-4, span / 2)),
        "width": Start(sigma, sigma / 10, (0, span)),
        "alpha": Start(1.5, 0.1, (0.1, 6)),
        "n": Start(4, 0.5, (0.5, 60)),
        "slope": Start(slope, 0.1 / span, (-200 / span, 200 / span)),
        "c1": Start(0.8 * (right - left) / (right + left), 0.02, (-3, 3)),
    }
    return {name: by_kind.get(name.partition("_")[0], Start(0, 0.02, (-3, 3))) for name in model.names}
