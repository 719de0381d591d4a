"""From the `fit` section of an analysis file to a layout, with every name resolved and checked."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from contrib import UserError, did_you_mean
from tasks.hep import reading, user_code
from tasks.hep.fitter import catalogue
from tasks.hep.fitter.formulas import Formula
from tasks.hep.fitter.layout import DERIVED, EFFICIENCY, GLOBAL, YIELD, Channel, Constraint, Layout, Parameter, Term
from tasks.hep.schema import Category, Document, Free, Shape
from tasks.hep.user_code import Function

Density = Callable[[str], tuple[Function, dict[str, float | None]]]
"""Gives the function that `file.py:name` means, and its parameters with their defaults."""
_MOST_NESTED = 100
_ADDED_UP = (YIELD, EFFICIENCY)
"""Each category has its own, and outside the categories the bare name is their sum."""


class _Entry(NamedTuple):
    """A name, before it is known whether each category has a parameter of its own."""

    key: str
    """Its place in the file."""
    choice: Any
    role: str
    owner: str = ""
    default: float | None = None


def channels_of(document: Document, wildcards: Sequence[Mapping[str, str]]) -> list[tuple[Channel, list[str]]]:
    """Each category, still with no terms, and its components. `wildcards` are the values that the data's files have."""
    fit = document.fit
    groups: list[dict[str, str]] = [{}]
    if fit.by:
        for name in fit.by:
            if not all(values.get(name, "all") != "all" for values in wildcards):
                raise UserError(f"fit.by: the data's paths have no {{{name}}}. To split by a branch, list the cuts.")
        distinct = dict.fromkeys(tuple(values[name] for name in fit.by) for values in wildcards)
        groups = [dict(zip(fit.by, values, strict=True)) for values in distinct]
    found = []
    for name, category in (fit.categories or {"": Category()}).items():
        for group in groups:
            label = re.sub(r"\W", "_", "_".join(filter(None, [name, *group.values()])))
            bounds, hidden = category.range or fit.range, document.hidden_in(category.sample)
            if hidden and (hidden[1] <= bounds[0] or hidden[0] >= bounds[1]):
                hidden = None
            channel = Channel(label, category.sample, bounds, [], category.cut, group, hidden)
            found.append((channel, category.components or list(document.components)))
    return found


def _is_by_category(choice: Any, categories: Sequence[str]) -> bool:
    return isinstance(choice, dict) and bool(choice.keys() & {*categories, "default"})


class _Builder:
    def __init__(self, document: Document, channels: list[tuple[Channel, list[str]]], density: Density) -> None:
        self.document, self.channels, self.density = document, channels, density
        self.categories = [channel.name for channel, _ in channels if channel.name]
        self.entries: dict[str, _Entry] = {}
        self.names: dict[str, dict[str, str]] = {}
        """For each component, the full name of each of its parameters."""
        self.functions: dict[str, Function] = {}
        self.parameters: dict[str, Parameter] = {}
        self.constraints: list[Constraint] = []
        self._open: list[str] = []
        self._enter_all()
        self.split = self._split_names()

    def _enter(self, name: str, entry: _Entry) -> None:
        if name in self.entries:
            raise UserError(f"{entry.key}: the name {name} is taken by {self.entries[name].key}.")
        self.entries[name] = entry

    def _defaults(self, component: str, key: str, shape: Shape) -> dict[str, float | None]:
        if shape.template:
            return {}
        if not user_code.is_reference(shape.shape):
            return dict.fromkeys(catalogue.parameters_of(shape.shape, shape.order))
        try:
            self.functions[component], defaults = self.density(shape.shape)
        except UserError as error:
            raise UserError(f"{key}: {error}") from None
        return defaults

    def _enter_component(self, component: str, shape: Shape) -> None:
        fit = self.document.fit
        key = f"fit.components.{component}" if fit.components else f"fit.{component}"
        defaults = self._defaults(component, key, shape)
        unknown = shape.given.keys() - {YIELD, *defaults}
        if unknown:
            known, owner = ", ".join([*defaults, YIELD]), shape.shape or "a template"
            raise UserError(f"{key}: unknown key {min(unknown)!r}. The parameters of {owner} are: {known}.")
        given = dict(shape.given)
        if "argus" in shape.shape and component not in self.functions:
            given = {"power": 0.5, "endpoint": fit.range[1]} | given
        self.names[component] = {}
        for role, default in {YIELD: None, **defaults}.items():
            name = role
            if fit.components or role == YIELD or role in self.entries:
                name = f"{component}_{role}"
            self.names[component][role] = name
            self._enter(name, _Entry(f"{key}.{role}", given.get(role, {}), role, component, default))

    def _enter_all(self) -> None:
        document, fit = self.document, self.document.fit
        for component, shape in document.components.items():
            self._enter_component(component, shape)
        for name, choice in fit.parameters.items():
            entry = _Entry(f"fit.parameters.{name}", choice, GLOBAL)
            if name in self.entries and self.entries[name].choice == {}:
                self.entries[name] = self.entries[name]._replace(key=entry.key, choice=choice)
            else:
                self._enter(name, entry)
        for name, text in fit.derived.items():
            self._enter(name, _Entry(f"fit.derived.{name}", str(text), DERIVED))
        for sample in filter(document.is_simulated, document.samples):
            self.entries.setdefault(f"{sample}_efficiency", _Entry(f"samples.{sample}", {}, EFFICIENCY, sample))

    def _split_names(self) -> set[str]:
        """Find the names for which each category has a parameter of its own."""
        split = {name for name, entry in self.entries.items() if _is_by_category(entry.choice, self.categories)}
        for name in self.document.fit.split:
            if name not in self.names and name not in self.entries:
                raise UserError(f"fit.split: no parameter {name!r}.{did_you_mean(name, self.entries)}")
            if name in self.entries and self.entries[name].role in (EFFICIENCY, DERIVED):
                raise UserError(f"fit.split: {name} is not a parameter of the model, and cannot be split.")
            split.update(self.names[name].values() if name in self.names else [name])
        if not self.categories:
            return set()
        sums = {name for name, entry in self.entries.items() if entry.role == YIELD}
        efficiencies = [name for name, entry in self.entries.items() if entry.role == EFFICIENCY]
        sums.update(name for name in efficiencies if len(self._categories_with(name)) > 1)
        reads = {name: self._reads(entry) for name, entry in self.entries.items()}
        # An expression of something that is split is split too. The bare name of a sum can mean the total.
        while more := {name for name, read in reads.items() if read & (split - sums)} - split:
            split |= more
        return split | sums

    @staticmethod
    def _reads(entry: _Entry) -> set[str]:
        names: set[str] = set()

        def note(name: str) -> str:
            names.add(name)
            return name

        if isinstance(entry.choice, str):
            Formula(entry.choice, entry.key, note)
        return names

    def _categories_with(self, name: str) -> list[str]:
        owner = self.entries[name].owner
        if self.entries[name].role != EFFICIENCY:
            return [channel.name for channel, components in self.channels if not owner or owner in components]
        component = self.document.component_of(owner)
        if component is None:
            return []
        sample = self.document.measured_in(component)
        return [each.name for each, components in self.channels if each.sample == sample and component in components]

    def resolve(self, name: str, category: str, key: str) -> str:
        """Give the parameter that a name means in a category, and define it if it is new."""
        if name in self.split and category in self._categories_with(name):
            return self._define(name, category)
        if name in self.entries:
            if name not in self.split or self.entries[name].role in _ADDED_UP:
                return self._define(name, "")
            own = self._categories_with(name)
            if len(own) == 1:
                return self._define(name, own[0])
            raise UserError(f"{key}: each category has its own {name}. Name one, such as {name}_{own[0]}.")
        full = {f"{base}_{each}": (base, each) for base in sorted(self.split) for each in self._categories_with(base)}
        if name not in full:
            raise UserError(f"{key}: no parameter {name!r}.{did_you_mean(name, [*self.entries, *full])}")
        return self._define(*full[name])

    def _choice(self, base: str, category: str) -> Any:
        entry = self.entries[base]
        if base in self.split and not category:
            return " + ".join(f"{base}_{each}" for each in self._categories_with(base))
        if not _is_by_category(entry.choice, self.categories):
            return entry.choice
        for name in entry.choice:
            if name not in (*self.categories, "default"):
                raise UserError(f"{entry.key}: no category {name!r}.{did_you_mean(name, self.categories)}")
        return entry.choice.get(category, entry.choice.get("default", {}))

    def _define(self, base: str, category: str) -> str:
        name, entry = "_".join(filter(None, [base, category])), self.entries[base]
        if category and name in self.entries:
            raise UserError(f"{self.entries[name].key}: the name {name} is taken by {entry.key}, in {category}.")
        if name in self.parameters:
            return name
        if name in self._open or len(self._open) > _MOST_NESTED:
            cause = "expressions use each other" if name in self._open else "more than 100 expressions are nested"
            raise UserError(f"{entry.key}: {cause}: {' -> '.join([*self._open[-8:], name])}.")
        self._open.append(name)
        parameter, choice = Parameter(entry.role, entry.owner, category), self._choice(base, category)
        if isinstance(choice, str):
            self._set_expression(parameter, choice, entry.key)
        elif isinstance(choice, dict):
            self._set_free(parameter, name, reading.converted(choice, Free, (entry.key,)), entry)
        else:
            parameter.value = reading.converted(choice, float, (entry.key,))
        self._check_numbers(parameter, entry.key)
        self.parameters[self._open.pop()] = parameter
        return name

    def _set_expression(self, parameter: Parameter, text: str, key: str) -> None:
        def meaning(name: str) -> str:
            parameter.meanings[name] = self.resolve(name, parameter.category, key)
            return name

        parameter.expression = text
        Formula(text, key, meaning)

    def _set_free(self, parameter: Parameter, name: str, free: Free, entry: _Entry) -> None:
        parameter.start, parameter.limits = free.start, free.limits
        if free.constraint:
            if not all(map(math.isfinite, free.constraint)):
                raise UserError(f"{entry.key}.constraint: expected [value, error], with finite numbers.")
            self.constraints.append(Constraint.on(name, *free.constraint))
        elif free.start is None and entry.owner in self.functions and entry.role != YIELD:
            if entry.default is None and not free.limits:
                raise UserError(f"{entry.key}: give it a start value here, or a default in the function.")
            low, high = free.limits or (-math.inf, math.inf)
            if entry.default is not None and low <= entry.default <= high:
                parameter.start = entry.default

    def _check_numbers(self, parameter: Parameter, key: str) -> None:
        value, limits = parameter.start if parameter.value is None else parameter.value, parameter.limits
        if limits and not limits[0] < limits[1]:
            raise UserError(f"{key}.limits: expected [low, high], with low below high.")
        if value is None:
            return
        is_known = parameter.owner not in self.functions
        positive = is_known and catalogue.kind_of(parameter.role) in catalogue.POSITIVE
        if not math.isfinite(value) or (positive and value <= 0):
            raise UserError(f"{key}: expected a {'positive' if positive else 'finite'} number.")
        if limits and not limits[0] <= value <= limits[1]:
            raise UserError(f"{key}: start lies outside its limits.")
        if is_known and parameter.role == "mean" and len(self.document.components) <= 2 and not self.categories:
            low, high = self.document.fit.range
            if not low <= value <= high:
                raise UserError(f"{key}: {value:g} lies outside fit.range.")

    def _term(self, component: str, category: str) -> Term:
        shape = self.document.components[component]
        yield_name, *others = (self.resolve(name, category, "") for name in self.names[component].values())
        kind = catalogue.TEMPLATE if shape.template else shape.shape
        return Term(component, kind, shape.order, yield_name, others, self.functions.get(component))

    def layout(self) -> Layout:
        for channel, components in self.channels:
            channel.terms = [self._term(component, channel.name) for component in components]
        for name, entry in self.entries.items():
            if entry.role == DERIVED and name in self.split:
                for category in self.categories:
                    self._define(name, category)
            elif entry.role in (YIELD, DERIVED) or (entry.role == GLOBAL and name not in self.split):
                self._define(name, "")
        layout = Layout([channel for channel, _ in self.channels], self.parameters, self.constraints)
        unused = layout.unconstrained(self.parameters) - layout.used_by(layout.terms)
        if unused:
            raise UserError(f"fit.parameters.{min(unused)}: no component uses it. Fix it, constrain it or remove it.")
        return layout


def _check_targets(document: Document, layout: Layout) -> None:
    """Check the names under `limit`, `toys` and `blind_offset`."""
    fit, parameters = document.fit, layout.parameters
    named = []
    if fit.toys:
        named += [("fit.toys.inject", name) for name in fit.toys.inject]
    if fit.limit:
        named.append(("fit.limit", fit.limit.parameter))
    if fit.blind_offset:
        named.append(("fit.blind_offset", fit.blind_offset.parameter))
    for key, name in named:
        if name not in parameters:
            raise UserError(f"{key}: no parameter {name!r}.{did_you_mean(name, parameters)}")
        if key != "fit.blind_offset" and not parameters[name].is_free:
            raise UserError(f"{key}: the fit does not vary {name}. Put it under fit.parameters, and use it in a yield.")
    if fit.limit and fit.limit.parameter not in layout.behind(term.yield_name for term in layout.terms):
        raise UserError(f"fit.limit: no yield depends on {fit.limit.parameter}.")


def layout_of(document: Document, wildcards: Sequence[Mapping[str, str]], density: Density) -> Layout:
    """Its errors start with the key at fault."""
    layout = _Builder(document, channels_of(document, wildcards), density).layout()
    _check_targets(document, layout)
    return layout
