"""The whole fit of an analysis, from its selected candidates to what is stored of it."""

import itertools
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from tasks.hep.fitter import catalogue, goodness, procedure, profiles, simulation
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.layout import YIELD, Channel, Layout, Parameter, TermKey
from tasks.hep.fitter.minimising import FitFailed, Fitted, fit
from tasks.hep.fitter.model import Model
from tasks.hep.fitter.start_values import Start, start_values
from tasks.hep.fitter.toys import Truth
from tasks.hep.physics import summary, toy
from tasks.hep.physics.categories import Selected, empty_category
from tasks.hep.physics.corrections import Corrections, described_channels
from tasks.hep.physics.tally import Row
from tasks.hep.schema import TOY_SIGNAL, WEIGHT, Document

_FEWEST_EVENTS = 10


class Measurement:
    def __init__(self, document: Document, layout: Layout, samples: Mapping[str, Selected]) -> None:
        self.document, self.layout, self.samples = document, layout, samples
        self.loose: list[str] = []
        self.templates: dict[TermKey, simulation.Smoother] = {}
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
        return [channel for channel in self.layout.channels if channel.sample == sample]

    def _entering(self, sample: str) -> dict[str, Row]:
        """Count a sample in the categories that it is the data of, or else in those where it describes a component."""
        own = self._channels_of(sample)
        channels = own or described_channels(self.document, self.layout, sample)
        return self.samples[sample].entering(channels, may_overlap=not own)

    def _enough(self, sample: str, channel: Channel, events: Events, fewest: int) -> Events:
        what = "simulated" if sample == "mc" else sample
        where = f"the range {channel.range[0]:g} to {channel.range[1]:g}"
        if channel.name:
            where = f"category {channel.name}"
        if not len(events.x) and channel.name:
            raise FitFailed(empty_category(replace(channel, sample=sample)))
        if len(events.x) < fewest:
            raise FitFailed(f"only {len(events.x)} {what} candidates lie in {where}.{self.samples[sample].span()}")
        if events.total <= 0:
            raise FitFailed(f"the weights of the {what} candidates in {where} add up to {events.total:.4g}.")
        return events

    def _refuse_shared(self, first: str, second: str) -> None:
        """A control channel often comes from the same ntuples as the signal, and only its cuts part the two."""
        if not self.samples[first].tally.inputs.keys() & self.samples[second].tally.inputs.keys():
            return
        one, other = (self.samples[name].marks(self._channels_of(name)) for name in (first, second))
        shared = np.intersect1d(one, other)
        if len(shared):
            raise FitFailed(
                f"{len(shared):,} candidates are in both {first} and {second}, and would count twice. "
                "Give the two samples cuts that exclude each other."
            )

    def _data(self) -> list[Events]:
        channels, found = self.layout.channels, {}
        fitted_samples = dict.fromkeys(channel.sample for channel in channels)
        for first, second in itertools.combinations(fitted_samples, 2):
            self._refuse_shared(first, second)
        for sample in fitted_samples:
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
        test, panels = goodness.compare(fitted, None)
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

    def _with_efficiencies(self, corrections: Corrections) -> Layout:
        return replace(self.layout, constraints=[*self.layout.constraints, *corrections.constraints()])

    def _fit(self, layout: Layout) -> Fitted:
        if self.document.blind:
            limit = self.document.fit.limit
            layout = procedure.sidebands_only(layout, self.document.signal, limit.parameter if limit else None)
            if not all(channel.terms for channel in layout.channels):
                raise FitFailed("while blind, the model needs a component that does not depend on the signal.")
        fitted = procedure.fit_data(layout, self.data, self.loose)
        kept = [name for name in self.loose if name in fitted.starts and name in fitted.layout.constrained]
        if kept and not self.document.fit.blind_offset:
            fitted.warnings.append(f"The peak is small, so the simulation constrains {', '.join(kept)} too.")
        return fitted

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
        document, layout = self.document, fitted.layout
        if document.fit.limit:
            terms = layout.terms_sized_by(document.fit.limit.parameter)
        else:
            terms = layout.terms_of(document.signal, document.measured_in(document.signal))
        sigmas = profiles.significance(fitted, terms)
        if sigmas is None:
            return {}
        own = layout.only_in(terms)
        is_searched = any(layout.parameters[name].role in catalogue.CORE for name in layout.unconstrained(own) & own)
        if is_searched and sigmas < procedure.CLEAR_ABOVE:
            fitted.warnings.append(
                "There is no clear peak: with a free mean or sigma, the signal may be a fluctuation."
            )
        return {"significance": sigmas, "significance_of": list(dict.fromkeys(name for _, name in terms))}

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
        layout = self._with_efficiencies(Corrections(document, self.layout, self.samples, None))
        fitted = self._fit(layout)
        corrections = Corrections(document, self.layout, self.samples, fitted)
        if len(layout.constraints) > len(self.layout.constraints):
            # The first fit has told how the signal is shared among the years.
            layout = self._with_efficiencies(corrections)
            fitted = self._fit(layout)
        if self.templates:
            procedure.add_template_errors(fitted, self.templates)
        more: dict[str, Any] = {"intervals": {name: list(ends) for name, ends in procedure.intervals(fitted).items()}}
        more |= corrections.results(fitted)
        fitted.warnings += corrections.warnings
        if not document.blind and not document.fit.blind_offset:
            more |= self._significance(fitted)
        if document.fit.limit and not document.fit.blind_offset:
            more["limit"] = self._limit(fitted, layout, document.fit.limit.parameter, document.fit.limit.level)
        if document.is_toy:
            more["toy_truth"] = self._toy_truth()
        test, panels = goodness.compare(fitted, document.fit.bins)
        found = summary.published(fitted, test, panels) | more
        if document.fit.blind_offset:
            found = summary.offset(found, fitted.layout, document.fit.blind_offset, self.loose)
        return {
            "fit": found,
            "counts": summary.counts(fitted),
            "panels": panels,
            "simulated": self.simulated,
            "in_range": msgspec.to_builtins(self.entering),
            **msgspec.to_builtins(self._models(fitted, layout)),
        }

    def _models(self, fitted: Fitted, layout: Layout) -> dict[str, Any]:
        """What sWeights, spectra and toys are made from."""
        found: dict[str, Any] = {"model": Truth.of(fitted.layout, fitted.starts, self.data)}
        found["dropped_constraints"] = []
        if not self.document.blind:
            found["dropped_constraints"] = [
                each for each in layout.constraints if each not in fitted.layout.constraints
            ]
        elif self.document.fit.toys:
            found["whole_model"] = Truth.of(*self._unhidden(layout, fitted), self.data)
        return found
