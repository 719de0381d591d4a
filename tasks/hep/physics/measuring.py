"""The whole fit of an analysis, from its selected candidates to what is stored of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from tasks.hep.fitter import catalogue, goodness, procedure, profiles, simulation
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import EFFICIENCY, YIELD, Channel, Constraint, Layout, Parameter
from tasks.hep.fitter.minimising import FitFailed, Fitted, fit
from tasks.hep.fitter.model import Model
from tasks.hep.fitter.splot import SWeights
from tasks.hep.fitter.start_values import Start, start_values
from tasks.hep.fitter.toys import Truth
from tasks.hep.physics import summary, toy
from tasks.hep.physics.categories import Selected
from tasks.hep.physics.efficiency import Efficiency, Measured, Share
from tasks.hep.physics.events import code_of
from tasks.hep.physics.tally import Row
from tasks.hep.schema import CATEGORY, TOY_SIGNAL, WEIGHT, Document

_FEWEST_EVENTS = 10


class Measurement:
    def __init__(self, document: Document, layout: Layout, samples: Mapping[str, Selected]) -> None:
        self.document, self.layout, self.samples = document, layout, samples
        self.loose: list[str] = []
        self.templates: dict[tuple[str, str], simulation.Smoother] = {}
        self.simulated: dict[str, dict[str, Any]] = {}
        """For each component whose shape comes from a sample, how well it describes that sample."""
        self.entering = {name: self._entering(name) for name in samples}
        self.data = self._data()
        for component, shape in document.components.items():
            if shape.template:
                self._make_template(component, shape.template)
            elif shape.source:
                self._learn_shape(component, shape.source)
        heights = {key: smoother.heights() for key, smoother in self.templates.items()}
        self.layout = procedure.with_templates(self.layout, heights)

    def _channels_of(self, sample: str) -> list[Channel]:
        """The categories that a sample is the data of, or else those in which it describes a component."""
        channels, components = self.layout.channels, self.document.components_of(sample)
        own = [channel for channel in channels if channel.sample == sample]
        described = [channel for channel in channels if any(map(channel.term, components))]
        return own or described or [Channel("", sample, self.document.fit.range, [])]

    def _entering(self, sample: str) -> dict[str, Row]:
        channels = self._channels_of(sample)
        return self.samples[sample].entering(channels, may_overlap=channels[0].sample != sample)

    def _enough(self, sample: str, channel: Channel, events: Events, fewest: int) -> Events:
        what = "simulated" if sample == "mc" else sample
        where = (
            f"category {channel.name}" if channel.name else f"the range {channel.range[0]:g} to {channel.range[1]:g}"
        )
        if not len(events.x) and channel.name:
            raise FitFailed(f"{where} is empty: no candidate of {sample} passes its cut and lies in its range.")
        if len(events.x) < fewest:
            raise FitFailed(f"only {len(events.x)} {what} candidates lie in {where}.{self.samples[sample].span()}")
        if events.total <= 0:
            raise FitFailed(f"the weights of the {what} candidates in {where} add up to {events.total:.4g}.")
        return events

    def _data(self) -> list[Events]:
        channels, found = self.layout.channels, {}
        for sample in dict.fromkeys(channel.sample for channel in channels):
            own = self._channels_of(sample)
            for channel, events in zip(own, self.samples[sample].events(own), strict=True):
                found[channel.name] = self._enough(sample, channel, events, 1 if channel.name else _FEWEST_EVENTS)
        return [found[channel.name] for channel in channels]

    def _simulation(self, component: str, sample: str, *, split: bool) -> tuple[list[Channel], list[Events]]:
        """A component's simulated events: for each of its categories, or for all as one."""
        channels, selected = [each for each in self.layout.channels if each.term(component)], self.samples[sample]
        if not split:
            bounds = min(each.range[0] for each in channels), max(each.range[1] for each in channels)
            whole = replace(channels[0], name="", range=bounds)
            return [whole], [self._enough(sample, whole, selected.events(channels, pooled=True)[0], _FEWEST_EVENTS)]
        pairs = zip(channels, selected.events(channels), strict=True)
        return channels, [self._enough(sample, channel, events, _FEWEST_EVENTS) for channel, events in pairs]

    def _note_simulated(self, component: str, sample: str, fitted: Fitted) -> None:
        test, panels = goodness.compare(fitted, self.document.fit.bins)
        known = fitted.layout.parameters
        shape = {name: each for name, each in summary.parameters(fitted).items() if known[name].role != YIELD}
        found = {"sample": sample, "parameters": shape, "goodness_of_fit": test}
        self.simulated[component] = found | {"panels": panels}

    def _learn_shape(self, component: str, sample: str) -> None:
        channels, events = self._simulation(component, sample, split=simulation.is_split(self.layout, component))
        fitted = simulation.fit_shape(self.layout, component, channels, events)
        self.layout, loose = simulation.constrained(self.layout, component, fitted)
        self.loose += loose
        self._note_simulated(component, sample, fitted)

    def _make_template(self, component: str, sample: str) -> None:
        channels, events = self._simulation(component, sample, split=True)
        alone, parameters = [], {}
        for channel, own in zip(channels, events, strict=True):
            smoother = self.templates[channel.name, component] = simulation.Smoother(own, channel.range)
            term = next(term for term in channel.terms if term.component == component)
            alone.append(replace(channel, hidden=None, terms=[replace(term, template=smoother.heights())]))
            parameters[term.yield_name] = Parameter(YIELD, component, channel.name)
        self._note_simulated(component, sample, fit(Layout(alone, parameters), events))

    def _shares(self, sample: str, fitted: Fitted | None) -> dict[str, Share]:
        """What each year and polarity of the data holds of the component that a simulated sample describes."""
        component = next(iter(self.document.components_of(sample)), self.document.signal)
        shares: dict[str, Share] = {}
        for index, channel in enumerate(self.layout.channels):
            if not channel.term(component):
                continue
            selected = self.samples[channel.sample]
            weigh = SWeights(fitted.model.mixtures[index], fitted.values) if fitted and not channel.hidden else None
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

    def _efficiencies(self, fitted: Fitted | None) -> dict[str, Efficiency]:
        document, found = self.document, {}
        in_expressions = {each.owner for each in self.layout.parameters.values() if each.role == EFFICIENCY}
        for sample in filter(document.is_simulated, self.samples):
            if sample in in_expressions or (fitted and document.components_of(sample)):
                tally = self.samples[sample].tally.extended(self.entering[sample])
                generated = document.samples[sample].generated
                found[sample] = Efficiency(sample, tally, generated, document.luminosity, self._shares(sample, fitted))
        return found

    def _with_efficiencies(self, efficiencies: Mapping[str, Efficiency]) -> Layout:
        """An efficiency that an expression names is a parameter, constrained to the simulation's."""
        named = {name: each.owner for name, each in self.layout.parameters.items() if each.role == EFFICIENCY}
        constraints = [Constraint.on(name, *efficiencies[sample].overall()) for name, sample in named.items()]
        return replace(self.layout, constraints=[*self.layout.constraints, *constraints])

    def _fit(self, layout: Layout) -> Fitted:
        if self.document.blind:
            limit = self.document.fit.limit
            layout = procedure.sidebands_only(layout, self.document.signal, limit.parameter if limit else None)
            if not all(channel.terms for channel in layout.channels):
                raise FitFailed("while blind, the model needs a component that does not depend on the signal.")
        return procedure.fit_data(layout, self.data, self.loose)

    def _unhidden(self, layout: Layout, fitted: Fitted) -> tuple[Layout, dict[str, Start]]:
        """The model for the whole range, from a blind fit: its background, and no signal."""
        whole = replace(layout, channels=[replace(channel, hidden=None) for channel in layout.channels])
        starts = start_values(Model(whole), self.data)
        sizes = whole.unconstrained(term.yield_name for term in whole.terms)
        for name in starts.keys() - fitted.starts.keys() - whole.constrained:
            if name in sizes:
                starts[name] = starts[name]._replace(value=0.0)
            elif whole.parameters[name].start is None:
                raise FitFailed(f"while blind, a limit or toys need the signal's shape. Fix or constrain {name}.")
        return whole, starts | fitted.starts

    def _limit(self, fitted: Fitted, layout: Layout, name: str, level: float) -> dict[str, Any]:
        held = sorted(profiles.undetermined_at_zero(layout if self.document.blind else fitted.layout, name))
        if held:
            fitted.warnings.append(f"Without signal nothing determines {', '.join(held)}. The limit holds them still.")
        if not self.document.blind:
            return profiles.limit(fitted, name, level)
        whole, starts = self._unhidden(layout, fitted)
        model = Model(whole.fixing({key: starts[key].value for key in held}))
        return profiles.blind_limit(model, {key: starts[key] for key in model.free}, fitted, name, level)

    def _significance(self, fitted: Fitted) -> dict[str, Any]:
        limit, layout = self.document.fit.limit, fitted.layout
        components = profiles.searched(layout, limit.parameter) if limit else [self.document.signal]
        sigmas = profiles.significance(fitted, components)
        if sigmas is None:
            return {}
        terms = [term for term in layout.terms if term.component in components]
        own = layout.used_by(terms) - layout.used_by(term for term in layout.terms if term.component not in components)
        is_searched = any(layout.parameters[name].role in catalogue.CORE for name in layout.unconstrained(own) & own)
        if is_searched and sigmas < procedure.CLEAR_ABOVE:
            fitted.warnings.append(
                "There is no clear peak: with a free mean or sigma, the signal may be a fluctuation."
            )
        return {"significance": sigmas, "significance_of": components}

    def _corrections(self, fitted: Fitted, efficiencies: Mapping[str, Efficiency]) -> dict[str, Any]:
        """The efficiency and the corrected yield of the signal, and of each component that has simulation."""
        by_component: dict[str, dict[str, Any]] = {}
        for sample, efficiency in efficiencies.items():
            fitted.warnings += efficiency.warnings
            for component in self.document.components_of(sample)[:1]:
                name, is_hidden = f"{component}_yield", any(each.hidden for each in self._channels_of(sample))
                by_component[component] = {"efficiency": efficiency.overall()._asdict()}
                if name in fitted.values and not is_hidden:
                    corrected = efficiency.corrected(Measured(fitted.values[name], fitted.error(name)))
                    by_component[component]["corrected_yield"] = corrected._asdict()
        found = dict(by_component.get(self.document.signal, {}))
        if by_component.keys() - {self.document.signal}:
            found["corrections"] = by_component
        return found

    def _toy_truth(self) -> dict[str, float]:
        """The generated values. The yields are of the candidates that were really selected."""
        if self.document.blind:
            return dict(toy.TRUTH)
        (columns,) = self.samples["data"].columns(self.layout.channels, TOY_SIGNAL, pooled=True)
        weights = columns.get(WEIGHT, np.ones(len(columns[TOY_SIGNAL])))
        signal = float(weights @ columns[TOY_SIGNAL])
        return {"signal_yield": signal, "background_yield": float(weights.sum()) - signal, **toy.TRUTH}

    def to_store(self) -> dict[str, Any]:
        """Fit the data, and work out all that follows from the fit."""
        document = self.document
        layout = self._with_efficiencies(self._efficiencies(None))
        fitted = self._fit(layout)
        efficiencies = self._efficiencies(fitted)
        if len(layout.constraints) > len(self.layout.constraints):
            # The first fit has told how the signal is shared among the years.
            layout = self._with_efficiencies(efficiencies)
            fitted = self._fit(layout)
        if self.templates:
            procedure.add_template_errors(fitted, self.templates)
        more: dict[str, Any] = {"intervals": {name: list(ends) for name, ends in procedure.intervals(fitted).items()}}
        more |= self._corrections(fitted, efficiencies)
        if not document.blind:
            more |= self._significance(fitted)
        if document.fit.limit:
            more["limit"] = self._limit(fitted, layout, document.fit.limit.parameter, document.fit.limit.level)
        if document.is_toy:
            more["toy_truth"] = self._toy_truth()
        test, panels = goodness.compare(fitted, document.fit.bins)
        found = summary.published(fitted, test, panels) | more
        if document.fit.blind_offset:
            found = summary.offset(found, fitted.layout, document.fit.blind_offset)
        return {
            "fit": found,
            "panels": panels,
            "simulated": self.simulated,
            "in_range": msgspec.to_builtins(self.entering),
            **msgspec.to_builtins(self._models(fitted, layout)),
        }

    def _models(self, fitted: Fitted, layout: Layout) -> dict[str, Any]:
        """What sWeights, spectra and toys are made from."""
        found: dict[str, Any] = {"model": Truth.of(fitted.layout, fitted.starts, self.data)}
        if self.document.blind and self.document.fit.toys:
            found["whole_model"] = Truth.of(*self._unhidden(layout, fitted), self.data)
        dropped: Sequence[Constraint] = [each for each in layout.constraints if each not in fitted.layout.constraints]
        return found | {"dropped_constraints": [] if self.document.blind else dropped}
