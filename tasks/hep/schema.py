"""The keys of an analysis file, with their types and defaults."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

Interval = tuple[float, float]
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Seed = Annotated[int, Meta(ge=0, lt=2**31)]
Edges = Annotated[list[float], Meta(min_length=2, max_length=1001)]
Varying = Any
"""A value, or a mapping that chooses one by sample, year or wildcard value."""

Choice = float | str | dict[str, Any]
"""What is said of a parameter: a number, an expression, the keys of `Free`, or one of these for each category."""

DEFAULT_SHAPES = {"signal": "gaussian", "background": "exponential"}
TOY = "toy"
"""In place of a sample's files: generate them."""
TOY_SIGNAL = "toy_is_signal"
ENTRY = "source_entry"
CATEGORY = "source_category"
EVENT = "event_key"
WEIGHT = "event_weight"
CUT_WEIGHT = "event_efficiency_weight"
MATCHED = "is_truth_matched"
SCORE = "network_score"
SWEIGHT = "signal_sweight"
RESERVED = (ENTRY, CATEGORY, EVENT, WEIGHT, CUT_WEIGHT, MATCHED, SCORE, SWEIGHT)
"""The columns that the stages add."""


class Section(Struct, forbid_unknown_fields=True):
    pass


class Free(Section):
    """A parameter that the fit varies."""

    start: float | None = None
    limits: Interval | None = None
    constraint: tuple[float, Positive] | None = None


class Shape(Section):
    """One component of the fit. In the file, what is `given` for its parameters stands beside `shape`."""

    shape: str = ""
    order: Annotated[int, Meta(ge=0, le=8)] = 2
    given: dict[str, Choice] = {}
    source: str | None = field(default=None, name="from")
    template: str | None = None

    @property
    def sample(self) -> str | None:
        """The sample that its shape comes from."""
        return self.template or self.source


class Category(Section):
    cut: str | None = None
    sample: str = "data"
    range: Interval | None = None
    components: Annotated[list[str], Meta(min_length=1)] | None = None


class Limit(Section):
    parameter: str
    level: Annotated[float, Meta(ge=0.6, le=0.9999)] = 0.95


class Toys(Section):
    number: Annotated[int, Meta(ge=10, le=1_000_000)] = 1000
    seed: Seed = 1
    inject: dict[str, Annotated[list[float], Meta(min_length=1, max_length=100)]] = {}
    per_task: Count = 250


class BlindOffset(Section):
    parameter: str
    seed: str
    scale: Positive


class Fit(Section):
    observable: str
    range: Interval
    signal: Shape | None = None
    background: Shape | None = None
    components: Annotated[dict[str, Shape], Meta(max_length=100)] = {}
    signal_component: str | None = None
    categories: Annotated[dict[str, Category], Meta(max_length=200)] = {}
    by: list[str] = []
    parameters: dict[str, Choice] = {}
    split: list[str] = []
    derived: dict[str, str | float] = {}
    limit: Limit | None = None
    toys: Toys | None = None
    blind_offset: BlindOffset | None = None
    bins: Annotated[int, Meta(ge=5, le=1000)] | None = None
    log_scale: bool = False


class Spectrum(Section):
    range: Interval | None = None
    bins: Annotated[int, Meta(ge=1, le=1000)] | Edges | None = None
    log_scale: bool = False


class PythonColumn(Section):
    python: str
    inputs: Annotated[list[str], Meta(min_length=1)]


class Optimised(Section):
    figure_of_merit: Literal["punzi", "significance"] = "punzi"
    sigmas: Positive = 5.0
    expected_signal: Positive | None = None


class Network(Section):
    features: Annotated[list[str], Meta(min_length=1, max_length=1000)]
    sidebands: Annotated[list[Interval], Meta(min_length=1)] | None = None
    folds: Annotated[int, Meta(ge=2, le=20)] = 3
    hidden_layers: Annotated[tuple[Annotated[int, Meta(ge=1, le=4096)], ...], Meta(max_length=20)] = (24, 12)
    epochs: Count = 20
    max_events: Annotated[int, Meta(ge=100)] = 200_000
    seed: Seed = 1
    model: str = "mlp"
    cut: Annotated[float, Meta(ge=0, lt=1)] | Optimised = field(default_factory=Optimised)


class Scan(Section):
    lipschitz: Annotated[tuple[Positive, ...], Meta(min_length=1, max_length=1000)] = (3.0, 10.0, 30.0)
    robust: bool = True
    monotonic: bool = False
    increasing: list[str] = []
    decreasing: list[str] = []
    trials: Count = 4
    epochs: Count = 8
    seed: Seed = 1


class Best(Section):
    highest: str | None = None
    lowest: str | None = None


class Sample(Section):
    files: Varying = None
    task: str | None = None
    parameters: dict[str, str | int | float | bool] = {}
    tree: Varying = None
    rename: dict[str, str] = {}
    simulation: bool = False
    truth_match: Varying = None
    weight: Varying = None
    efficiency_weight: Varying = None
    generated: Varying = None
    mixture: bool = False
    blind: bool = True


class Toy(Section):
    """Counts are for each file."""

    seed: Seed = 1
    files: Annotated[int, Meta(ge=1, le=10_000)] = 3
    signal: Annotated[int, Meta(ge=0, le=10_000_000)] = 600
    background: Annotated[int, Meta(ge=0, le=10_000_000)] = 20_000
    simulation: Annotated[int, Meta(ge=0, le=10_000_000)] = 4_000


class Document(Section):
    samples: Annotated[dict[str, Sample], Meta(max_length=100)]
    fit: Fit
    name: str | None = None
    label: str | None = None
    axes: dict[str, str] = {}
    units: dict[str, str] = {}
    labels: dict[str, str] = {}
    luminosity: Varying = None
    tree: Varying = None
    years: Annotated[list[str], Meta(min_length=1)] | None = None
    wildcards: dict[str, Annotated[list[str], Meta(min_length=1)]] = {}
    truth_match: Varying = None
    preselection: Varying = None
    selection: Varying = None
    weight: Varying = None
    define: dict[str, Varying] = {}
    columns: dict[str, PythonColumn] = {}
    keep: Varying = None
    event_id: Annotated[list[str], Meta(min_length=1)] | None = None
    candidates: Literal["all", "random"] | Best = "all"
    signal_window: Interval | None = None
    blind: bool = False
    network: Network | None = None
    spectra: dict[str, Spectrum] | None = None
    scan: Scan = field(default_factory=Scan)
    toy: Toy = field(default_factory=Toy)
    variations: Annotated[dict[str, dict[str, Any]], Meta(max_length=1000)] = {}
    systematics: dict[str, list[str]] | None = None

    def is_simulated(self, sample: str) -> bool:
        return sample == "mc" or self.samples[sample].simulation

    def hidden_in(self, sample: str) -> Interval | None:
        """While blind, the window is hidden in every sample of data that does not say otherwise."""
        if self.is_simulated(sample) or not self.samples[sample].blind:
            return None
        return self.hidden

    @property
    def components(self) -> dict[str, Shape]:
        """The fit's components. `signal` and `background` are the short form of two."""
        if self.fit.components:
            return self.fit.components
        signal = self.fit.signal or Shape(DEFAULT_SHAPES["signal"])
        if "mc" in self.samples and not signal.sample:
            signal = structs.replace(signal, source="mc")
        return {"signal": signal, "background": self.fit.background or Shape(DEFAULT_SHAPES["background"])}

    @property
    def signal(self) -> str:
        """The component that gets sWeights and a corrected yield."""
        simulated = [name for name, shape in self.components.items() if shape.sample == "mc"]
        choices = [self.fit.signal_component, "signal", *simulated, *self.components]
        return next(name for name in choices if name in self.components)

    def components_of(self, sample: str) -> list[str]:
        """The components that a sample describes."""
        named = [name for name, shape in self.components.items() if shape.sample == sample]
        if sample == "mc" and not named:
            return [self.signal]
        return named

    def component_of(self, sample: str) -> str | None:
        """The component whose efficiency a simulated sample gives."""
        components = self.components_of(sample)
        if self.signal in components:
            return self.signal
        return next(iter(components), None)

    def measured_in(self, component: str) -> str:
        """The sample whose candidates a component's results count. Other samples that have it only lend a shape."""
        samples = self.samples_with(component)
        if "data" in samples:
            return "data"
        return min(samples, key=self.is_simulated)

    def category_cuts(self, sample: str) -> dict[str, str]:
        """The cuts of the categories in which a sample takes part, as their data or as a component's simulation."""
        described = set(self.components_of(sample))
        cuts = {}
        for name, category in self.fit.categories.items():
            takes_part = category.sample == sample or described & set(category.components or self.components)
            if category.cut and takes_part:
                cuts[name] = category.cut
        return cuts

    @property
    def is_toy(self) -> bool:
        return bool(self.samples["data"].files == TOY)

    @property
    def hidden(self) -> Interval | None:
        return self.signal_window if self.blind else None

    @property
    def plotted(self) -> dict[str, Spectrum]:
        return dict.fromkeys(self.features, Spectrum()) if self.spectra is None else self.spectra

    def samples_with(self, component: str) -> list[str]:
        """The samples in whose categories a component is fitted."""
        categories = self.fit.categories.values() or [Category()]
        return list(dict.fromkeys(each.sample for each in categories if component in (each.components or [component])))

    @property
    def plotted_samples(self) -> list[str]:
        """The samples that the spectra show: the signal's data and its simulation."""
        simulation = self.components[self.signal].sample or "mc"
        return [name for name in dict.fromkeys([self.measured_in(self.signal), simulation]) if name in self.samples]

    @property
    def has_network(self) -> bool:
        return bool(self.network and "mc" in self.samples)

    @property
    def features(self) -> list[str]:
        return self.network.features if self.network and self.has_network else []

    @property
    def ranked_by(self) -> str | None:
        return (self.candidates.highest or self.candidates.lowest) if isinstance(self.candidates, Best) else None
