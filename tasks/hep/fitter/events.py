"""The events that are fitted, and a summary of them that gives the same likelihood for far less work."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from contrib.query.tables import Array

_BLOCK = 1 << 14
"""Events at a time: small enough for a block's temporaries to stay in the processor's cache."""
_NODES = legendre.leggauss(4)[0]
_FROM_MOMENTS = np.linalg.inv(np.vander(_NODES, increasing=True))
_FEWEST_IN_A_PIECE = 12


@dataclass(frozen=True)
class Events:
    """Values of the observable, with their weights unless all are 1."""

    x: Array
    weights: Array | None = None
    squares: Array | None = None
    """Where an entry stands for several events, this holds the sum of their squared weights."""

    @property
    def total(self) -> float:
        return float(len(self.x) if self.weights is None else self.weights.sum())

    @property
    def variance(self) -> float:
        return float(len(self.x) if self.weights is None else self.powers(2).sum())

    def powers(self, power: int) -> Array:
        """Each entry's weight to a power."""
        if self.weights is None:
            return np.ones(len(self.x))
        if power == 2 and self.squares is not None:
            return self.squares
        return self.weights**power

    def where(self, chosen: Array | slice) -> "Events":
        return Events(self.x[chosen], None if self.weights is None else self.weights[chosen])

    def in_order(self) -> "Events":
        """Sorted, so that the files' order cannot change a sum's last bit."""
        return Events(np.sort(self.x)) if self.weights is None else self.where(np.lexsort((self.weights, self.x)))

    def blocks(self) -> Iterator["Events"]:
        for start in range(0, len(self.x), _BLOCK):
            yield self.where(slice(start, start + _BLOCK))

    def binned(self, edges: Array, power: int = 1) -> Array:
        """The sum of the weights to a power in each bin. The events must be in order."""
        bounds = np.searchsorted(self.x, edges)
        bounds[-1] = np.searchsorted(self.x, edges[-1], side="right")
        if self.weights is None:
            return np.diff(bounds).astype(float)
        return np.diff(np.concatenate([[0.0], np.cumsum(self.powers(power))])[bounds])

    @property
    def has_negative_weights(self) -> bool:
        return self.weights is not None and self.squares is None and bool((self.weights < 0).any())

    def cancelled(self) -> "Events":
        """Cancel each negative weight against its neighbours on both sides. The events must be in order."""
        running = np.clip(np.cumsum(self.powers(1)), 0, self.total)
        rising = (np.maximum.accumulate(running) + np.minimum.accumulate(running[::-1])[::-1]) / 2
        return Events(self.x, np.diff(rising, prepend=0), self.powers(2))

    def summary(self, pieces: int) -> "Events":
        """Replace each narrow piece of the sample by four weighted entries with the same first four moments.

        A sum over the summary equals the sum over the events for any function that is cubic within each piece, as a
        log-density very nearly is. The events must be in order.
        """
        size = len(self.x)
        if size < 2 * _FEWEST_IN_A_PIECE * pieces or self.squares is not None:
            return self
        by_value = np.searchsorted(self.x, np.linspace(self.x[0], self.x[-1], pieces, endpoint=False))
        starts = np.union1d(by_value, np.arange(0, size, 2 * size // pieces + 1))
        counts = np.diff(starts, append=size)
        first, last = self.x[starts], self.x[starts + counts - 1]
        centres, halves = (first + last) / 2, (last - first) / 2
        offsets = self.x - np.repeat(centres, counts)
        scales = np.where(halves > 0, halves, 1.0)[:, None] ** np.arange(len(_NODES))
        is_full = counts >= _FEWEST_IN_A_PIECE
        alone = np.repeat(~is_full, counts)

        def summarised(power: int) -> Array:
            terms = self.powers(power)
            single, moments = terms[alone], []
            for _ in _NODES:
                moments.append(np.add.reduceat(terms, starts))
                terms *= offsets
            at_nodes = (np.array(moments).T / scales)[is_full] @ _FROM_MOMENTS
            return np.concatenate([at_nodes.ravel(), single])

        nodes = (centres[:, None] + halves[:, None] * _NODES)[is_full]
        weights = summarised(1)
        squares = weights if self.weights is None else summarised(2)
        return Events(np.concatenate([nodes.ravel(), self.x[alone]]), weights, squares)
