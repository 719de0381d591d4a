"""The efficiencies of an analysis's simulated samples: as parameters of the fit, and to correct its yields."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from contrib import UserError
from tasks.hep.fitter.layout import EFFICIENCY, Channel, Constraint, Layout
from tasks.hep.fitter.minimising import Fitted
from tasks.hep.fitter.splot import SWeights
from tasks.hep.physics.categories import Selected
from tasks.hep.physics.efficiency import Efficiency, Entering, Measured, Share
from tasks.hep.physics.events import code_of
from tasks.hep.schema import CATEGORY, WEIGHT, Document


def _channels_with(document: Document, layout: Layout, component: str) -> list[Channel]:
    sample = document.measured_in(component)
    return [channel for channel in layout.channels if channel.sample == sample and channel.term(component)]


def described_channels(document: Document, layout: Layout, sample: str) -> list[Channel]:
    """The categories in which a sample describes a component. Its efficiency covers these."""
    component = document.component_of(sample)
    if component is None:
        return [Channel("", sample, document.fit.range, [])]
    return _channels_with(document, layout, component)


class Corrections:
    """Before a first fit there are no sWeights, so the years are combined by their luminosity or their candidates."""

    def __init__(
        self, document: Document, layout: Layout, samples: Mapping[str, Selected], fitted: Fitted | None
    ) -> None:
        self._document, self._layout, self._samples, self._fitted = document, layout, samples, fitted
        named = {each.owner for each in layout.parameters.values() if each.role == EFFICIENCY}
        self._efficiencies = {}
        for sample in filter(document.is_simulated, samples):
            if sample in named or (fitted and document.component_of(sample)):
                self._efficiencies[sample] = self._efficiency(sample)

    @property
    def warnings(self) -> list[str]:
        found = []
        for sample, efficiency in self._efficiencies.items():
            if reason := self._why_unknown(sample):
                found.append(f"{sample}_efficiency is not known, and is left out: {reason}")
            found += efficiency.warnings
            if not self._document.fit.blind_offset:
                found += efficiency.warnings_of_signal
        return found

    def _why_unknown(self, sample: str) -> str | None:
        efficiency = self._efficiencies[sample]
        if efficiency.unknown:
            return efficiency.unknown[0]
        if self._fitted is None or not efficiency.is_uneven:
            return None
        if efficiency.is_clear and not self._document.fit.blind_offset:
            return None
        return (
            "it differs between years or wildcard values, and a faint or blind signal does not tell how to weigh "
            "them. Give `luminosity` for each."
        )

    def _efficiency(self, sample: str) -> Efficiency:
        document, selected = self._document, self._samples[sample]
        entering = selected.entering(described_channels(document, self._layout, sample), may_overlap=True)
        shares = self._shares(document.component_of(sample) or document.signal)
        generated = document.samples[sample].generated
        return Efficiency(sample, selected.tally.extended(entering), generated, document.luminosity, shares)

    def _sweights(self, channel: Channel) -> SWeights | None:
        if self._fitted is None or channel.hidden:
            return None
        mixture = next(each for each in self._fitted.model.mixtures if each.channel.name == channel.name)
        return SWeights(mixture, self._fitted.values)

    def _shares(self, component: str) -> dict[str, Share]:
        """What each year and polarity of the data holds of a component."""
        shares: dict[str, Share] = {}
        for channel in _channels_with(self._document, self._layout, component):
            selected, weigh = self._samples[channel.sample], self._sweights(channel)
            for chunk, (mask,) in selected.chunks([channel]):
                own = chunk.where(mask)
                weights = own.get(WEIGHT, np.ones(own.rows))
                signal = np.zeros(own.rows)
                if weigh:
                    signal = weights * weigh.of(component, own[selected.observable].astype(float))
                for category in selected.tally.rows:
                    inside = own[CATEGORY] == code_of(category)
                    sums = [float(values[inside].sum()) for values in (weights, signal, signal**2)]
                    shares.setdefault(category, Share()).add(Share(*sums))
        return shares

    def _constraint(self, sample: str) -> Constraint:
        efficiency, name = self._efficiencies[sample], f"{sample}_efficiency"
        if reason := self._why_unknown(sample):
            raise UserError(f"fit: {name} is not known: {reason}")
        channels = described_channels(self._document, self._layout, sample)
        if len(channels) == 1:
            return Constraint.on(name, *efficiency.overall())
        rows = self._samples[sample].entering_each([replace(channel, wildcards={}) for channel in channels])
        entering = [Entering(own, channel.wildcards) for own, channel in zip(rows, channels, strict=True)]
        centres, covariance = efficiency.by_category(entering)
        return Constraint([f"{name}_{channel.name}" for channel in channels], centres.tolist(), covariance.tolist())

    def constraints(self) -> list[Constraint]:
        """An efficiency that an expression names is a parameter, constrained to the simulation's."""
        named = {name: each.owner for name, each in self._layout.parameters.items() if each.role == EFFICIENCY}
        return [self._constraint(sample).only(named) for sample in dict.fromkeys(named.values())]

    def results(self, fitted: Fitted) -> dict[str, Any]:
        """The efficiency and the corrected yield of the signal, and of each component that has simulation."""
        document = self._document
        by_component: dict[str, dict[str, Any]] = {}
        for sample, efficiency in self._efficiencies.items():
            component = document.component_of(sample)
            if component is None or efficiency.unknown:
                continue
            by_component[component] = {}
            if not self._why_unknown(sample):
                by_component[component]["efficiency"] = efficiency.overall()._asdict()
            if any(channel.hidden for channel in _channels_with(document, self._layout, component)):
                continue
            terms = fitted.layout.terms_of(component, document.measured_in(component))
            yields = [term.yield_name for term in terms.values()]
            total = Measured(sum(fitted.values[name] for name in yields), fitted.error(*yields))
            by_component[component]["corrected_yield"] = efficiency.corrected(total)._asdict()
        found: dict[str, Any] = dict(by_component.get(document.signal, {}))
        if by_component.keys() - {document.signal}:
            found["corrections"] = by_component
        return found
