"""The signal's distribution in other variables, in data and in simulation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from contrib.query.tables import Array
from tasks.hep.fitter import spectra
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.model import Mixture, Model
from tasks.hep.fitter.splot import SWeights
from tasks.hep.fitter.toys import Truth
from tasks.hep.physics.categories import Selected
from tasks.hep.schema import WEIGHT, Document, Spectrum

_BINS, _BINS_FOR_FITS = 30, 10


def _histogram(values: Array, weights: Array, edges: Array) -> tuple[Array, Array]:
    return np.histogram(values, edges, weights=weights)[0], np.histogram(values, edges, weights=weights**2)[0]


class Distributions:
    def __init__(self, document: Document, truth: Truth, samples: Mapping[str, Selected]) -> None:
        self._document, self._samples, self._layout = document, samples, truth.layout
        model = Model(truth.layout)
        self._point = model.everything(truth.values.values())
        own = [each for each in model.mixtures if each.channel.sample == document.measured_in(document.signal)]
        if document.blind:
            self._mixtures = [each for each in own if each.channel.hidden]
        else:
            self._mixtures = [each for each in own if each.channel.term(document.signal)]

    def _read(self, mixture: Mixture, name: str) -> spectra.Candidates:
        selected = self._samples[mixture.channel.sample]
        (columns,) = selected.columns([mixture.channel], name)
        rows = np.flatnonzero(np.isfinite(columns[name]))
        rows = rows[np.argsort(columns[selected.observable][rows], kind="stable")]
        masses = Events(columns[selected.observable], columns.get(WEIGHT)).where(rows)
        return spectra.Candidates(mixture, masses, columns[name][rows])

    def _simulated(self, name: str) -> Events | None:
        sample = self._document.plotted_samples[-1]
        if not self._document.components_of(sample):
            return None
        channels = [each.channel for each in self._mixtures]
        (columns,) = self._samples[sample].columns(channels, name, pooled=True)
        found = Events(columns[name], columns.get(WEIGHT)).where(np.isfinite(columns[name]))
        return found if len(found.x) else None

    def _sweights(self, part: spectra.Candidates) -> Array:
        if self._document.blind:
            return part.masses.powers(1)
        weigh = SWeights(part.mixture, self._point)
        blocks = [weigh.of(self._document.signal, block.x) * block.powers(1) for block in part.masses.blocks()]
        return np.concatenate(blocks)

    def _in_bins(self, parts: Sequence[spectra.Candidates], edges: Array, *, by_fits: bool) -> Array:
        found, signal = [], self._document.signal
        for part in parts:
            weights = self._sweights(part)
            if by_fits:
                found.append(spectra.fitted_in_bins(self._layout, part, self._point, signal, edges, weights))
            else:
                found.append(_histogram(part.variable, weights, edges))
        return np.asarray(np.sum(found, axis=0))

    def of(self, name: str, wanted: Spectrum) -> dict[str, Any] | None:
        """While blind it is the sidebands' distribution. Simulation is scaled to the same area."""
        parts = [part for mixture in self._mixtures if len((part := self._read(mixture, name)).variable)]
        if not parts:
            return None
        simulated, blind = self._simulated(name), self._document.blind
        p_value = 1.0 if blind else spectra.independence(self._layout, parts, self._point)
        by_fits = p_value < spectra.DEPENDENT_BELOW
        everything = np.concatenate([part.variable for part in parts])
        samples = [everything, simulated.x] if simulated else [everything]
        edges = spectra.edges_for(samples, wanted, _BINS_FOR_FITS if by_fits else _BINS)
        values, variances = self._in_bins(parts, edges, by_fits=by_fits)
        found: dict[str, Any] = {"method": "sidebands"}
        if not blind:
            found = {"method": "fits in bins" if by_fits else "sweights", "independence_p_value": p_value}
        found |= {"edges": edges.round(12).tolist(), "values": values.tolist(), "errors": np.sqrt(variances).tolist()}
        found["candidates_outside"] = int(np.count_nonzero((everything < edges[0]) | (everything > edges[-1])))
        if simulated:
            counts = _histogram(simulated.x, simulated.powers(1), edges)[0]
            found["simulation"] = (counts * (max(values.sum(), 0) / (counts.sum() or 1))).tolist()
        return found
