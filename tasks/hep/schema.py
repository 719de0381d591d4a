"""The keys of an analysis file, with their types and defaults."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

Interval = tuple[float, float]
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Seed = Annotated[int, Meta(ge=0, lt=2**31)]
Varying = Any
"""A value, or a mapping that chooses one by sample, year or wildcard value."""

SIGNAL_SHAPES = {
    "gaussian": ("mean", "sigma"),
    "voigtian": ("mean", "sigma", "width"),
    "crystal_ball": ("mean", "sigma", "alpha", "n"),
    "double_crystal_ball": ("mean", "sigma", "alpha_left", "n_left", "alpha_right", "n_right"),
}
BACKGROUND_SHAPES = ("exponential", "chebyshev")
DEFAULT_SHAPES = {"signal": "gaussian", "background": "exponential"}
TOY = "toy"
"""In place of a sample's files: generate them."""
TOY_SIGNAL = "toy_is_signal"
ENTRY, CATEGORY, EVENT, WEIGHT, SCORE, SWEIGHT = RESERVED = (
    *("source_entry", "source_category", "event_key", "event_weight", "network_score", "signal_sweight"),
)
"""The columns that the stages add."""


class Section(Struct, forbid_unknown_fields=True):
    pass


class Free(Section):
    """A parameter that the fit varies."""

    start: float | None = None
    limits: Interval | None = None


class Shape(Section):
    """In the file, `given` stands beside `shape`: a number fixes a parameter."""

    shape: str
    order: Annotated[int, Meta(ge=0, le=8)] = 2
    given: dict[str, float | Free] = {}

    @property
    def parameters(self) -> tuple[str, ...]:
        if self.shape == "chebyshev":
            return tuple(f"c{power + 1}" for power in range(self.order))
        return SIGNAL_SHAPES.get(self.shape, ("slope",))


class Fit(Section):
    observable: str
    range: Interval
    signal: Shape = field(default_factory=lambda: Shape(DEFAULT_SHAPES["signal"]))
    background: Shape = field(default_factory=lambda: Shape(DEFAULT_SHAPES["background"]))
    bins: Annotated[int, Meta(ge=5, le=1000)] = 60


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
    model: Literal["mlp", "scan"] = "mlp"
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
    files: Varying
    tree: Varying = None
    rename: dict[str, str] = {}
    truth_match: Varying = None
    weight: Varying = None


class Samples(Section):
    data: Sample
    mc: Sample | None = None


class Toy(Section):
    """Counts are for each file."""

    seed: Seed = 1
    files: Annotated[int, Meta(ge=1, le=10_000)] = 3
    signal: Annotated[int, Meta(ge=0, le=10_000_000)] = 600
    background: Annotated[int, Meta(ge=0, le=10_000_000)] = 20_000
    simulation: Annotated[int, Meta(ge=0, le=10_000_000)] = 4_000


class Document(Section):
    samples: Samples
    fit: Fit
    name: str | None = None
    label: str | None = None
    axes: dict[str, str] = {}
    tree: Varying = None
    years: Annotated[list[str], Meta(min_length=1)] | None = None
    wildcards: dict[str, Annotated[list[str], Meta(min_length=1)]] = {}
    truth_match: Varying = None
    preselection: Varying = None
    selection: Varying = None
    weight: Varying = None
    define: dict[str, Varying] = {}
    keep: Varying = None
    event_id: Annotated[list[str], Meta(min_length=1)] | None = None
    candidates: Literal["all", "random"] | Best = "all"
    signal_window: Interval | None = None
    blind: bool = False
    network: Network | None = None
    spectra: list[str] | None = None
    scan: Scan = field(default_factory=Scan)
    toy: Toy = field(default_factory=Toy)
    variations: Annotated[dict[str, dict[str, Any]], Meta(max_length=1000)] = {}

    def sample_names(self) -> tuple[str, ...]:
        return ("data", "mc") if self.samples.mc else ("data",)

    def sample(self, name: str) -> Sample:
        return self.samples.mc if name == "mc" and self.samples.mc else self.samples.data

    @property
    def is_toy(self) -> bool:
        return bool(self.samples.data.files == TOY)

    @property
    def hidden(self) -> Interval | None:
        return self.signal_window if self.blind else None

    @property
    def plotted(self) -> list[str]:
        return self.features if self.spectra is None else self.spectra

    @property
    def has_network(self) -> bool:
        return bool(self.network and self.samples.mc)

    @property
    def features(self) -> list[str]:
        return self.network.features if self.network and self.has_network else []

    @property
    def ranked_by(self) -> str | None:
        return (self.candidates.highest or self.candidates.lowest) if isinstance(self.candidates, Best) else None
