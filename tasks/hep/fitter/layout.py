"""A fit's model as plain data: its categories, their components, and every parameter."""

from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from tasks.hep.schema import Interval
from tasks.hep.user_code import Function

YIELD, EFFICIENCY, GLOBAL, DERIVED = "yield", "efficiency", "global", "derived"
"""The roles of parameters that are not a shape's."""
TermKey = tuple[str, str]
"""A term's category and component."""


class Parameter(Struct):
    """It is fixed at `value`, or follows `expression`, or else is varied."""

    role: str
    """Its name within its shape, such as `sigma`, or one of the roles above."""
    owner: str = ""
    """Its component, or for an efficiency its sample."""
    category: str = ""
    value: float | None = None
    expression: str | None = None
    meanings: dict[str, str] = {}
    """The parameter that each name in the expression stands for."""
    start: float | None = None
    limits: Interval | None = None

    @property
    def is_free(self) -> bool:
        return self.value is None and self.expression is None


class Constraint(Struct):
    """A Gaussian, in one or several parameters."""

    names: list[str]
    centres: list[float]
    covariance: list[list[float]]

    @staticmethod
    def on(name: str, centre: float, error: float) -> "Constraint":
        return Constraint([name], [centre], [[error**2]])

    def only(self, names: Iterable[str]) -> "Constraint":
        places = [self.names.index(name) for name in names if name in self.names]
        covariance = [[self.covariance[row][column] for column in places] for row in places]
        return Constraint([self.names[at] for at in places], [self.centres[at] for at in places], covariance)


class Term(Struct):
    """One component in one category."""

    component: str
    shape: str
    order: int
    yield_name: str
    parameters: list[str]
    function: Function | None = None
    template: list[float] = []
    """A template's heights, at the centres of equal bins."""


class Channel(Struct):
    """One category. The only one of a fit without categories has no name."""

    name: str
    sample: str
    range: Interval
    terms: list[Term]
    cut: str | None = None
    wildcards: dict[str, str] = {}
    hidden: Interval | None = None

    def term(self, component: str) -> Term | None:
        return next((term for term in self.terms if term.component == component), None)


class Layout(Struct):
    channels: list[Channel]
    parameters: dict[str, Parameter]
    """Each comes after those that its expression uses."""
    constraints: list[Constraint] = []

    @property
    def terms(self) -> list[Term]:
        return [term for channel in self.channels for term in channel.terms]

    @property
    def terms_by_key(self) -> dict[TermKey, Term]:
        return {(channel.name, term.component): term for channel in self.channels for term in channel.terms}

    def terms_of(self, component: str, sample: str) -> dict[TermKey, Term]:
        """A component's terms in the categories of one sample."""
        keys = {(channel.name, component) for channel in self.channels if channel.sample == sample}
        return {key: term for key, term in self.terms_by_key.items() if key in keys}

    def terms_sized_by(self, parameter: str) -> dict[TermKey, Term]:
        """The terms whose yields depend on a parameter."""
        return {key: term for key, term in self.terms_by_key.items() if parameter in self.behind([term.yield_name])}

    def only_in(self, keys: Collection[TermKey]) -> set[str]:
        """The parameters that these terms use, and no others."""
        terms = self.terms_by_key
        others = [term for key, term in terms.items() if key not in keys]
        return self.used_by(terms[key] for key in keys) - self.used_by(others)

    @property
    def constrained(self) -> set[str]:
        return {name for constraint in self.constraints for name in constraint.names}

    def behind(self, names: Iterable[str]) -> set[str]:
        """These parameters, and all that their expressions use."""
        found = set(names)
        for name in reversed(self.parameters):
            if name in found:
                found.update(self.parameters[name].meanings.values())
        return found

    def used_by(self, terms: Iterable[Term]) -> set[str]:
        return self.behind(name for term in terms for name in (term.yield_name, *term.parameters))

    def unconstrained(self, names: Iterable[str]) -> set[str]:
        """Return the parameters that only the data can determine, among these and all that their expressions use."""
        found = {name for name in self.behind(names) if self.parameters[name].is_free}
        return {name for name in found - self.constrained if self.parameters[name].role != EFFICIENCY}

    def fixing(self, values: dict[str, float]) -> "Layout":
        fixed = {name: replace(self.parameters[name], value=value) for name, value in values.items()}
        return replace(self, parameters=self.parameters | fixed).with_channels(self.channels)

    def without(self, dropped: Collection[TermKey]) -> "Layout":
        channels = []
        for channel in self.channels:
            terms = [term for term in channel.terms if (channel.name, term.component) not in dropped]
            channels.append(replace(channel, terms=terms))
        return self.with_channels(channels)

    def with_channels(self, channels: list[Channel]) -> "Layout":
        """Keep only the parameters that these channels use, and the results that can still be worked out."""
        used = self.used_by(term for channel in channels for term in channel.terms)
        results = []
        for name, parameter in self.parameters.items():
            is_total = parameter.role == YIELD and not parameter.category and parameter.expression is not None
            if is_total and not used.issuperset(parameter.meanings.values()):
                continue
            if (is_total or parameter.role in (DERIVED, GLOBAL)) and self.unconstrained([name]) <= used:
                results.append(name)
        kept = used | self.behind(results)
        parameters = {name: parameter for name, parameter in self.parameters.items() if name in kept}
        free = [name for name, parameter in parameters.items() if parameter.is_free]
        constraints = [constraint.only(free) for constraint in self.constraints]
        return Layout(channels, parameters, [constraint for constraint in constraints if constraint.names])
