"""An analysis file, checked, with its variations."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from contrib import Config, UserError, current_run, did_you_mean, folder, load_config
from tasks.hep import reading, validation
from tasks.hep.fitter.building import layout_of
from tasks.hep.fitter.layout import Layout
from tasks.hep.recipe import STAGES, Recipe, check_texts, expression, varying_keys
from tasks.hep.samples import ALL_YEARS, SAMPLES, Listing, Matched, check_keys, choose, followed, leaves, values_of
from tasks.hep.schema import SCORE, TOY, Document
from tasks.hep.user_code import Function, is_reference

NOMINAL = ""


def toy_file() -> str:
    """This is a function because a constant's value counts as code, and the path differs between installations."""
    return os.path.join(os.path.dirname(__file__), "toy.yml")


class Analysis:
    def __init__(self, config: Config, *, built_in: bool) -> None:
        self._config = config
        self.file = "the built-in toy" if built_in else config.file
        self._text = config.peek()
        text = reading.spelled_out(self._text)
        self.nominal = self._checked(text, NOMINAL)
        self.documents = {NOMINAL: self.nominal}
        base = {key: value for key, value in text.items() if key not in ("variations", "systematics")}
        for name, changes in self.nominal.variations.items():
            varied = self._checked(reading.laid_over(base, changes), name)
            self.documents[name] = varied
            if varied.is_toy != self.nominal.is_toy:
                raise UserError(f"{self.place(name)}: samples: toy and real samples cannot be mixed.")
            self._refuse(validation.unblinding(self.nominal, varied), name)
        stem = os.path.splitext(os.path.basename(config.file))[0]
        self.home = "" if built_in else os.path.join("hep", self.nominal.name or stem)
        """Its subfolder of scratch. The built-in toy writes into scratch itself."""
        self.shared: dict[Any, dict[str, str]] = {}
        """For a stage, and then for a variation, the first variation in which that stage is the same."""
        self._matched: Matched = {}
        self._run = ""
        self._recipes: dict[tuple[str, str, str], Recipe] = {}
        self._kindred: dict[tuple[str, str], dict[str, list[Recipe]]] = {}

    def is_edited(self) -> bool:
        return self._config.peek() is not self._text

    def join(self, run: str) -> None:
        """Files come and go, so what was found of them holds for one run."""
        if run != self._run:
            self._run, self.shared, self._matched = run, {}, {}

    def place(self, variation: str) -> str:
        return f"{self.file}: variations.{variation}" if variation else self.file

    def _refuse(self, faults: validation.Faults, variation: str) -> None:
        first = next(faults, None)
        if first:
            raise UserError(f"{self.place(variation)}: {first}")

    def _checked(self, text: dict[str, Any], variation: str) -> Document:
        document = reading.typed(text, self.place(variation))
        self._refuse(validation.faults(document), variation)
        check_texts(document, self.place(variation))
        return document

    def check_against_files(self) -> None:
        """The rest of validation, which needs to know the years and wildcard values that there are."""
        categories = {
            (variation, sample): self.listing(variation, sample).categories()
            for variation, document in self.documents.items()
            for sample in document.samples
        }
        known = {*SAMPLES, "default", *(sample for _, sample in categories)}
        known.update(value for names in categories.values() for name in names for value in values_of(name).values())
        for variation, document in self.documents.items():
            listed = {value for values in [document.years or [], *document.wildcards.values()] for value in values}
            for key, value, _ in varying_keys(document):
                check_keys(value, known | listed, f"{self.place(variation)}: {key}")
            self._check_functions(variation)
        self._check_labels([self.layout(variation, categories[variation, "data"]) for variation in self.documents])
        for (variation, sample), names in categories.items():
            for name in names:
                recipe = self.recipe(variation, sample, name)
                if self.documents[variation].hidden_in(sample) and sample in self.nominal.samples:
                    self._check_same_observable(variation, sample, recipe.names_in_observable())
                if recipe.is_simulated:
                    self._check_counts(variation, sample, values_of(name))
            if self.nominal.blind:
                self._check_parted_early(variation, sample)
            if variation and sample in self.nominal.samples:
                self._check_generated(variation, sample)

    def _check_labels(self, layouts: list[Layout]) -> None:
        known = {"efficiency", "corrected_yield"}
        for layout in layouts:
            known.update(layout.parameters, *layout.terms_by_key)
        for name in self.nominal.labels:
            if name not in known:
                advice = did_you_mean(name, known)
                raise UserError(f"{self.file}: labels: no component, category or parameter {name!r}.{advice}")

    def _check_counts(self, variation: str, sample: str, values: dict[str, str]) -> None:
        document, place = self.documents[variation], self.place(variation)
        choose(document.samples[sample].generated, sample, values, f"{place}: samples.{sample}.generated")
        if values["year"] != ALL_YEARS:
            choose(document.luminosity, sample, values, f"{place}: luminosity")

    def _generated_files(self, variation: str, sample: str) -> dict[tuple[str, ...], set[str]]:
        """Map the keys of each number under `generated` to the files whose decays that number counts."""
        generated = self.documents[variation].samples[sample].generated
        files: dict[tuple[str, ...], set[str]] = {}
        for category, path in self.listing(variation, sample).sources():
            keys, _ = followed(generated, sample, values_of(category), self.place(variation))
            files.setdefault(keys, set()).add(path)
        return files

    def _check_generated(self, variation: str, sample: str) -> None:
        """A variation that reads other files cannot inherit the number of their decays."""
        changes = self.nominal.variations[variation].get("samples", {}).get(sample, {})
        inherited = dict(leaves(self.documents[variation].samples[sample].generated))
        for keys, _ in leaves(changes.get("generated")):
            inherited.pop(keys, None)
        if not inherited:
            return
        nominal = self._generated_files(NOMINAL, sample)
        for keys, files in self._generated_files(variation, sample).items():
            if keys in inherited and files != nominal.get(keys, files):
                key = ".".join(["samples", sample, "generated", *keys])
                raise UserError(
                    f"{self.place(variation)}: {key}: {inherited[keys]:g} counts other files than this variation "
                    "reads. Give its own number in the variation, or one for each year and wildcard value."
                )

    def _check_functions(self, variation: str) -> None:
        document = self.documents[variation]
        references = {f"columns.{name}": column.python for name, column in document.columns.items()}
        if document.network and is_reference(document.network.model):
            references["network.model"] = document.network.model
        for key, reference in references.items():
            try:
                self.function(reference).source()
            except UserError as error:
                raise UserError(f"{self.place(variation)}: {key}: {error}") from None

    def function(self, reference: str) -> Function:
        return Function.named(reference, self._config.resolve, self.code_folder)

    @property
    def code_folder(self) -> str:
        return self.scratch(NOMINAL, "python")

    def layout(self, variation: str, categories: Iterable[str], *, from_copies: bool = False) -> Layout:
        """The fit's model, for data in these categories. A running stage reads the copies of the user's functions."""

        def density(reference: str) -> tuple[Function, dict[str, float | None]]:
            function = self.function(reference)
            return function, function.arguments(function.copy if from_copies else function.file)

        try:
            return layout_of(self.documents[variation], [values_of(name) for name in categories], density)
        except UserError as error:
            raise UserError(f"{self.place(variation)}: {error}") from None

    def _check_same_observable(self, variation: str, sample: str, names: set[str]) -> None:
        def origin(document: Document) -> object:
            renamed = {new: old for old, new in document.samples[sample].rename.items()}
            sources = (document.define, document.columns, renamed)
            return document.fit.observable, [source.get(name) for name in sorted(names) for source in sources]

        if origin(self.documents[variation]) != origin(self.nominal):
            raise UserError(
                f"{self.place(variation)}: while blind, another observable could show the signal window, "
                "and so could another definition of this one."
            )

    def _check_parted_early(self, variation: str, sample: str) -> None:
        """The first stage must part an open sample from the hidden data in the same files. It has no score yet."""
        document, place = self.documents[variation], self.place(variation)
        if document.hidden_in(sample) or document.is_simulated(sample):
            return
        with_score = []
        for name, cut in document.category_cuts(sample).items():
            names = expression(cut, f"{place}: fit.categories.{name}").names
            if SCORE in names and names != {SCORE}:
                with_score.append(name)
        for own, hidden in self._recipes_of_shared_files(variation, sample):
            leak = f"while blind, {sample} would hold the signal window of {hidden.sample}, whose files it shares"
            if with_score:
                raise UserError(
                    f"{place}: fit.categories.{with_score[0]}: {leak}. "
                    f"Part the two under `selection`, and cut only on {SCORE} here."
                )
            if own.shows_uncut(document.hidden) and own.cut_texts() <= hidden.cut_texts():
                raise UserError(f"{place}: samples.{sample}: {leak}. Give it a cut of its own under `selection`.")

    def _recipes_of_shared_files(self, variation: str, sample: str) -> Iterator[tuple[Recipe, Recipe]]:
        """For each tree that a hidden sample reads too, this sample's recipe and the hidden one's."""
        document = self.documents[variation]
        categories = {path: category for category, path in self.listing(variation, sample).sources()}
        for other in filter(document.hidden_in, document.samples):
            for category, path in self.listing(variation, other).sources():
                if path not in categories:
                    continue
                own, hidden = self.recipe(variation, sample, categories[path]), self.recipe(variation, other, category)
                if own.tree == hidden.tree:
                    yield own, hidden

    def listing(self, variation: str, sample: str) -> Listing:
        return Listing(self.documents[variation], sample, self._config, self.place(variation), self.home, self._matched)

    def recipe(self, variation: str, sample: str, category: str) -> Recipe:
        key = variation, sample, category
        if key not in self._recipes:
            document, place = self.documents[variation], self.place(variation)
            self._recipes[key] = Recipe(document, sample, category, place, self.function)
        return self._recipes[key]

    def kindred(self, variation: str, sample: str, category: str) -> list[Recipe]:
        """Among the variations that read the same files, return one recipe for each set of branches that is wanted.

        Skims keep the branches of them all, and so can be shared.
        """
        if (sample, category) not in self._kindred:
            self._kindred[sample, category] = self._kindred_by_variation(sample, category)
        return self._kindred[sample, category].get(variation) or [self.recipe(variation, sample, category)]

    def _kindred_by_variation(self, sample: str, category: str) -> dict[str, list[Recipe]]:
        by_files: dict[object, dict[object, Recipe]] = {}
        groups = {}
        for name, document in self.documents.items():
            if sample not in document.samples:
                continue
            with contextlib.suppress(UserError):  # it has no such year
                recipe = self.recipe(name, sample, category)
                patterns = self.listing(name, sample).patterns_of(category)
                files = (recipe.tree, *sorted(recipe.rename.items()), *sorted(patterns))
                branches = tuple(map(recipe.wanted_after, STAGES[:-1]))
                groups[name] = by_files.setdefault(files, {})
                groups[name].setdefault(branches, recipe)
        return {name: list(group.values()) for name, group in groups.items()}

    def scratch(self, variation: str, *parts: str) -> str:
        if variation:
            parts = ("variations", variation, *parts)
        return folder("scratch", self.home, *parts)

    def results(self, *parts: str) -> str:
        return folder("results", self.nominal.name or "", *parts)


_loaded: dict[tuple[str, str], Analysis] = {}


def load(path: str) -> Analysis:
    """No reading of the file counts in a fingerprint here: each stage names the settings that it uses."""
    # Luigi takes an empty flag, as from an unset shell variable, for no flag.
    has_empty_flag = "--config=" in sys.argv or ("--config", "") in itertools.pairwise(sys.argv)
    if not path or (path == TOY and has_empty_flag):
        raise UserError("--config is empty. Name an analysis file, or leave the flag out to run the toy.")
    key = os.getcwd(), path
    if key not in _loaded or _loaded[key].is_edited():
        _loaded[key] = Analysis(load_config(toy_file() if path == TOY else path), built_in=path == TOY)
    _loaded[key].join(current_run())
    return _loaded[key]
