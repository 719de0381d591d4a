"""What is done to one file: its cuts, definitions and columns, with everything that varies chosen."""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from contrib import UserError
from contrib.query.expression import Expression, parse
from tasks.hep.samples import choose, leaves, values_of
from tasks.hep.schema import SCORE, TOY_SIGNAL, Document, Interval, Varying
from tasks.hep.user_code import Function

STAGES = ("truth_match", "preselection", "selection", "post_processing")
_THRESHOLD = re.compile(r"(?<=[<>])=?\s*-?[0-9.]+(?:[eE][-+]?[0-9]+)?")
_LOOKS_INSIDE = re.compile(r"""\.\s*[^\W\d]|["']""")


@functools.lru_cache(maxsize=4096)
def expression(text: str, place: str) -> Expression:
    return parse(text, place)


def _looks_inside(text: str) -> bool:
    """Whether it may read one item of a list, or a field of a collection."""
    return bool(_LOOKS_INSIDE.search(text)) or "[" in text


class OwnColumn(NamedTuple):
    """A definition that a function of the user's computes from its inputs."""

    function: Function
    inputs: tuple[str, ...]
    place: str

    @property
    def text(self) -> str:
        return f"{self.function}({', '.join(self.inputs)})"

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self.inputs)


Definition = Expression | OwnColumn


class Formula(NamedTuple):
    expression: Expression
    is_cut: bool = False


class OpenRegion(NamedTuple):
    """One category of a control sample. While blind, the signal window is open only in these."""

    cut: Expression | None
    range: Interval


def _open_regions(document: Document, sample: str, place: str) -> list[OpenRegion]:
    """A cut on the network's score is left out, since the first stage cannot apply it."""
    regions = []
    for name, category in document.fit.categories.items():
        if category.sample != sample:
            continue
        cut = expression(category.cut, f"{place}: fit.categories.{name}") if category.cut else None
        if cut and SCORE in cut.names:
            cut = None
        regions.append(OpenRegion(cut, category.range or document.fit.range))
    return regions


def varying_keys(document: Document) -> Iterator[tuple[str, Varying, bool]]:
    """Each key that can vary, its value, and whether it holds expressions."""
    for key in ("truth_match", "preselection", "selection", "weight", "tree", "keep"):
        yield key, getattr(document, key), key not in ("tree", "keep")
    yield from ((f"define.{name}", value, True) for name, value in document.define.items())
    for name, sample in document.samples.items():
        for key in ("files", "tree", "truth_match", "weight", "efficiency_weight"):
            yield f"samples.{name}.{key}", getattr(sample, key), key not in ("files", "tree")


def check_texts(document: Document, place: str) -> None:
    for key, value, is_expression in varying_keys(document):
        for _, leaf in leaves(value):
            if not isinstance(leaf, str | int | float if is_expression else str):
                raise UserError(f"{place}: {key}: expected text, not {leaf!r}. Put it in quotes.")
            if is_expression:
                expression(str(leaf), f"{place}: {key}")


class Recipe:
    def __init__(
        self, document: Document, sample: str, category: str, place: str, function: Callable[[str], Function]
    ) -> None:
        """`function` gives the user's function that a `file.py:name` means."""
        own, values = document.samples[sample], values_of(category)

        def pick(key: str, value: Varying) -> tuple[str, list[str]]:
            if getattr(own, key, None) is not None:
                key, value = f"samples.{sample}.{key}", getattr(own, key)
            where = f"{place}: {key}"
            return where, [str(leaf) for _, leaf in leaves(choose(value, sample, values, where, document.samples))]

        def several(key: str, value: Varying) -> list[Expression]:
            where, texts = pick(key, value)
            return [expression(text, where) for text in texts]

        def single(key: str, value: Varying) -> tuple[str, str | None]:
            where, texts = pick(key, value)
            if len(texts) > 1:
                raise UserError(f"{where}: expected one value, not a list.")
            return where, next(iter(texts), None)

        self.place, self.sample, self.category = place, sample, category
        self.tree, self.rename = single("tree", document.tree)[1], own.rename
        self.is_simulated = document.is_simulated(sample)
        self.cuts = {stage: several(stage, getattr(document, stage)) for stage in STAGES[1:-1]}
        self.cuts["truth_match"] = several("truth_match", document.truth_match) if self.is_simulated else []
        self.needs_fakes = bool(self.cuts["truth_match"]) and document.candidates != "all"
        """Data lose the decays whose fake candidate is chosen. Simulation must keep its fakes to lose them too."""
        where, weight = single("weight", document.weight)
        weighted = own.weight is not None or document.weight is not None
        self.weight = expression(weight or "1", where) if weighted else None
        where, weight = single("efficiency_weight", None)
        self.efficiency_weight = None if own.efficiency_weight is None else expression(weight or "1", where)
        defined = {name: single(f"define.{name}", value) for name, value in document.define.items()}
        self.definitions: dict[str, Definition] = {
            name: expression(text, where) for name, (where, text) in defined.items() if text
        }
        for name, column in document.columns.items():
            where = f"{place}: columns.{name}"
            self.definitions[name] = OwnColumn(function(column.python), tuple(column.inputs), where)
        self.keep = pick("keep", document.keep)[1]
        if document.is_toy and sample == "data":
            self.keep.append(TOY_SIGNAL)
        self.event_id = document.event_id

        features = document.features
        self.finite = sorted([document.fit.observable, *features])
        """A candidate for which one of these is not a number is dropped."""
        spectra: set[str] = set()
        if document.spectra and sample in document.plotted_samples:
            spectra = set(document.spectra)
        wanted = self._wanted(document, spectra)
        self.columns = {name: expression(name, f"{place}: {wanted[name]}") for name in sorted(wanted.keys() - {SCORE})}
        self.observable = self.columns[document.fit.observable]
        self._hidden = document.hidden_in(sample)
        self.hides_counts = document.blind and not self.is_simulated
        if self.hides_counts and (not self._hidden or self._observable_looks_inside()):
            # An open control sample may come from the same ntuples as the hidden one, and only its selection parts
            # them. An observable that looks inside a list may exist only for the candidates that pass the selection.
            self.cuts["preselection"] += self.cuts["selection"]
        self.open_regions: list[OpenRegion] = []
        if self.hides_counts and not self._hidden:
            self.open_regions = _open_regions(document, sample, place)
        if self.open_regions:
            self._hidden = document.hidden
        self._refuse_the_observable(features, "network.features", "the network would sculpt a peak")
        self._refuse_the_observable(spectra - {SCORE}, "spectra", "sWeights are not valid for it")
        self._used = {stage: self.needed_by(formula.expression for formula in self.formulas(stage)) for stage in STAGES}

    def _wanted(self, document: Document, spectra: set[str]) -> dict[str, str]:
        """The columns that the stages after the skims read, each with the key that asks for it."""
        wanted = {name: "keep" for name in self.definitions if self.keeps(name)}
        wanted |= dict.fromkeys(spectra, "spectra")
        wanted |= dict.fromkeys(self.event_id or [], "event_id")
        for name, cut in document.category_cuts(self.sample).items():
            key = f"fit.categories.{name}"
            wanted |= dict.fromkeys(expression(cut, f"{self.place}: {key}").names, key)
        if document.ranked_by:
            wanted[document.ranked_by] = "candidates"
        wanted |= dict.fromkeys(document.features, "network.features")
        wanted[document.fit.observable] = "fit.observable"
        return wanted

    def _observable_looks_inside(self) -> bool:
        return any(_looks_inside(each.text) for each in self.needed_by([self.observable]).values())

    def cut_texts(self) -> set[str]:
        """The cuts, and the definitions that they use."""
        cuts = [cut for stage in self.cuts.values() for cut in stage]
        definitions = {f"{name} = {definition.text}" for name, definition in self.needed_by(cuts).items()}
        return definitions | {cut.text for cut in cuts}

    def shows_uncut(self, window: Interval | None) -> bool:
        """Whether an open sample keeps some of the window with no cut of a category."""
        if not self.open_regions or not window:
            return True
        ranges = [region.range for region in self.open_regions if not region.cut]
        return any(low <= window[1] and window[0] <= high for low, high in ranges)

    def keeps(self, name: str) -> bool:
        return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in self.keep)

    def hidden_by(self, stage: str) -> Interval | None:
        """While blind, the first stage drops the data in the signal window, so that no file can show it."""
        return self._hidden if stage == "preselection" else None

    def functions(self, stage: str) -> list[Function]:
        return list(dict.fromkeys(each.function for each in self._used[stage].values() if isinstance(each, OwnColumn)))

    def formulas(self, stage: str) -> list[Formula]:
        own = [Formula(cut, True) for cut in self.cuts.get(stage, [])]
        values = [self.weight]
        if stage == STAGES[-1]:
            values += [*self.columns.values(), self.efficiency_weight]
        if self.hidden_by(stage):
            values.append(self.observable)
            own += [Formula(region.cut, True) for region in self.open_regions if region.cut]
        return own + [Formula(value) for value in values if value]

    def needed_by(self, expressions: Iterable[Expression]) -> dict[str, Definition]:
        """The definitions that these use, each after those that it uses. One that names itself means the branch."""
        ordered: dict[str, Definition] = {}

        def visit(name: str, above: tuple[str, ...]) -> None:
            if name in above or len(above) > 100:
                cause = "they use each other" if name in above else "more than 100 are nested"
                raise UserError(f"{self.place}: define: {cause}: {' -> '.join([*above[-8:], name])}.")
            if name in self.definitions and name not in ordered:
                for inner in sorted(self.definitions[name].names - {name}):
                    visit(inner, (*above, name))
                ordered[name] = self.definitions[name]

        for each in expressions:
            for name in sorted(each.names):
                visit(name, ())
        return ordered

    def _branches(self, expressions: list[Expression]) -> set[str]:
        used = self.needed_by(expressions)
        definitions: list[Definition] = [*expressions, *used.values()]
        names = {name for each in definitions for name in each.names}
        return names - {name for name, definition in used.items() if name not in definition.names}

    def names_in_observable(self) -> set[str]:
        return self._branches([self.observable]).union(self.needed_by([self.observable]))

    def _refuse_the_observable(self, names: Iterable[str], key: str, harm: str) -> None:
        """Refuse a column that is the observable under another name, or in other units."""
        for name in sorted(names):
            both = [self.observable, self.columns[name]]
            origin, texts = self._branches(both), [each.text for each in self.needed_by(both).values()]
            is_rescaled = len(origin) == 1 and all(self._branches([each]) for each in both)
            if is_rescaled and not any(map(_looks_inside, texts)):
                raise UserError(
                    f"{self.place}: {key}: {name} and the fit's observable both come from {min(origin)} alone; {harm}."
                )

    def settings(self, stage: str) -> dict[str, Any]:
        """All that decides which candidates a stage passes, and what it computes."""
        found: dict[str, Any] = {stage: [cut.text for cut in self.cuts.get(stage, [])]}
        found["weight"] = self.weight and self.weight.text
        found["define"] = {name: definition.text for name, definition in self._used[stage].items()}
        if self.hides_counts and stage == "preselection":
            found["blind"] = self.observable.text, self._hidden
            found["open"] = [(region.cut and region.cut.text, region.range) for region in self.open_regions]
        if stage == STAGES[-1]:
            found |= {"columns": list(self.columns), "finite": self.finite}
            found |= {"keep": self.keep, "event_id": self.event_id, "simulation": self.is_simulated}
            found["efficiency_weight"] = self.efficiency_weight and self.efficiency_weight.text
        return found

    def later(self, stage: str) -> list[Formula]:
        return [formula for other in STAGES[STAGES.index(stage) + 1 :] for formula in self.formulas(other)]

    @functools.cache  # noqa: B019  (a recipe lasts as long as its analysis)
    def wanted_after(self, stage: str) -> frozenset[str]:
        """All that decides which branches later stages read. Their thresholds do not."""
        expressions = [formula.expression for formula in self.later(stage)]
        # Which fields of a collection are read cannot be told without the file, so there the text stands in.
        texts = [each.text for each in expressions] + [each.text for each in self.needed_by(expressions).values()]
        outlines = {_THRESHOLD.sub("", text) for text in texts if _LOOKS_INSIDE.search(text)}
        extras = {f"keep {pattern}" for pattern in self.keep} | {f"event_id {self.event_id}"}
        if self.needs_fakes:
            extras.add("fake candidates")
        return frozenset(self._branches(expressions) | outlines | extras)
