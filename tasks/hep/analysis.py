"""An analysis file, checked, with its variations."""

import contextlib
import itertools
import os
import sys
from typing import Any

from contrib import Config, UserError, current_run, folder, load_config
from tasks.hep import reading, validation
from tasks.hep.recipe import STAGES, Recipe, check_texts, varying_keys
from tasks.hep.samples import SAMPLES, Listing, Matched, check_keys, values_of
from tasks.hep.schema import TOY, Document

NOMINAL = ""


def toy_file() -> str:
    """Not a constant, whose value would count as code and differ from one installation to the next."""
    return os.path.join(os.path.dirname(__file__), "toy.yml")


class Analysis:
    def __init__(self, config: Config, *, built_in: bool) -> None:
        self._config, self._built_in = config, built_in
        self.file = "the built-in toy" if built_in else config.file
        self._text = config.peek()
        text = reading.spelled_out(self._text)
        self.nominal = self._checked(text, NOMINAL)
        self.documents = {NOMINAL: self.nominal}
        base = {key: value for key, value in text.items() if key != "variations"}
        for name, changes in self.nominal.variations.items():
            self.documents[name] = varied = self._checked(reading.laid_over(base, changes), name)
            if varied.is_toy != self.nominal.is_toy:
                raise UserError(f"{self.place(name)}: samples: toy and real samples cannot be mixed.")
        stem = os.path.splitext(os.path.basename(config.file))[0]
        self.home = "" if built_in else os.path.join("hep", self.nominal.name or stem)
        """Its folder in scratch. The built-in toy has the top."""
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

    def _checked(self, text: dict[str, Any], variation: str) -> Document:
        document = reading.typed(text, self.place(variation))
        for fault in validation.faults(document):
            raise UserError(f"{self.place(variation)}: {fault}")
        check_texts(document, self.place(variation))
        return document

    def check_against_files(self) -> None:
        """The rest of validation, which needs to know the years and wildcard values that there are."""
        categories = {
            (variation, sample): self.listing(variation, sample).categories()
            for variation, document in self.documents.items()
            for sample in document.sample_names()
        }
        known = {*SAMPLES, "default"}
        known.update(value for names in categories.values() for name in names for value in values_of(name).values())
        for variation, document in self.documents.items():
            listed = {value for values in [document.years or [], *document.wildcards.values()] for value in values}
            for key, value, _ in varying_keys(document):
                check_keys(value, known | listed, f"{self.place(variation)}: {key}")
        for (variation, sample), names in categories.items():
            for name in names:
                recipe = self.recipe(variation, sample, name)
                if self.nominal.blind and sample == "data":
                    self._check_same_observable(variation, recipe.names_in_observable())

    def _check_same_observable(self, variation: str, names: set[str]) -> None:
        def origin(document: Document) -> object:
            renamed = {new: old for old, new in document.samples.data.rename.items()}
            return document.fit.observable, [(document.define.get(name), renamed.get(name)) for name in sorted(names)]

        if origin(self.documents[variation]) != origin(self.nominal):
            raise UserError(
                f"{self.place(variation)}: while blind, another observable could show the signal window, "
                "and so could another definition of this one."
            )

    def listing(self, variation: str, sample: str) -> Listing:
        return Listing(self.documents[variation], sample, self._config, self.place(variation), self.home, self._matched)

    def recipe(self, variation: str, sample: str, category: str) -> Recipe:
        if (key := (variation, sample, category)) not in self._recipes:
            self._recipes[key] = Recipe(self.documents[variation], sample, category, self.place(variation))
        return self._recipes[key]

    def kindred(self, variation: str, sample: str, category: str) -> list[Recipe]:
        """Of the variations that read the same files, a recipe for each set of branches that they want.

        Skims keep the branches of them all, and so can be shared.
        """
        if (sample, category) not in self._kindred:
            groups: dict[object, dict[object, Recipe]] = {}
            wants = {}
            for name in (name for name, document in self.documents.items() if sample in document.sample_names()):
                with contextlib.suppress(UserError):  # it has no such year
                    recipe, patterns = (
                        self.recipe(name, sample, category),
                        self.listing(name, sample).patterns_of(category),
                    )
                    wants[name] = groups.setdefault(
                        (recipe.tree, *sorted(recipe.rename.items()), *sorted(patterns)), {}
                    )
                    wants[name].setdefault(tuple(map(recipe.wanted_after, STAGES[:-1])), recipe)
            self._kindred[sample, category] = {name: list(group.values()) for name, group in wants.items()}
        return self._kindred[sample, category].get(variation) or [self.recipe(variation, sample, category)]

    def scratch(self, variation: str, *parts: str) -> str:
        return folder("scratch", self.home, *(["variations", variation] if variation else []), *parts)

    def results(self, *parts: str) -> str:
        return folder("results", self.nominal.name or "", *parts)


_loaded: dict[tuple[str, str], Analysis] = {}


def load(path: str) -> Analysis:
    """No reading of the file counts in a fingerprint here: each stage names the settings that it uses."""
    # Luigi takes an empty flag, as from an unset shell variable, for no flag.
    if not path or (path == TOY and ("--config=" in sys.argv or ("--config", "") in itertools.pairwise(sys.argv))):
        raise UserError("--config is empty. Name an analysis file, or leave the flag out to run the toy.")
    if (key := (os.getcwd(), path)) not in _loaded or _loaded[key].is_edited():
        _loaded[key] = Analysis(load_config(toy_file() if path == TOY else path), built_in=path == TOY)
    _loaded[key].join(current_run())
    return _loaded[key]
