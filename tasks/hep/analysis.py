"""An analysis file, checked, with its variations."""

import contextlib
import itertools
import os
import sys
from collections.abc import Mapping
from typing import Any

from contrib import Config, UserError, folder, load_config
from tasks.hep import reading, validation
from tasks.hep.recipe import Recipe, check_texts, varying_keys
from tasks.hep.samples import SAMPLES, Listing, check_keys, values_of
from tasks.hep.schema import TOY, Document

NOMINAL = ""


def toy_file() -> str:
    """Not a constant, whose value would count as code and differ from one installation to the next."""
    return os.path.join(os.path.dirname(__file__), "toy.yml")


class Analysis:
    def __init__(self, config: Config, *, built_in: bool) -> None:
        self._config, self._built_in = config, built_in
        self.file = "the built-in toy" if built_in else config.file
        text = reading.spelled_out(config.peek())
        self.nominal = self._checked(text, NOMINAL)
        self.documents = {NOMINAL: self.nominal}
        base = {key: value for key, value in text.items() if key != "variations"}
        for name, changes in self.nominal.variations.items():
            self.documents[name] = varied = self._checked(reading.laid_over(base, changes), name)
            if varied.is_toy != self.nominal.is_toy:
                raise UserError(f"{self.place(name)}: samples: toy and real samples cannot be mixed.")
            if varied.blind and varied.fit.observable != self.nominal.fit.observable:
                raise UserError(f"{self.place(name)}: while blind, another observable could show the signal window.")
        stem = os.path.splitext(os.path.basename(config.file))[0]
        self.home = "" if built_in else os.path.join("hep", self.nominal.name or stem)
        """Its folder in scratch. The built-in toy has the top."""
        self.shared: dict[Any, str] = {}
        """For a stage of a variation, the first variation in which that stage is the same."""
        self._recipes: dict[tuple[str, str, str], Recipe] = {}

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
                self.recipe(variation, sample, name)

    def listing(self, variation: str, sample: str) -> Listing:
        return Listing(self.documents[variation], sample, self._config, self.place(variation), self.home)

    def recipe(self, variation: str, sample: str, category: str) -> Recipe:
        if (key := (variation, sample, category)) not in self._recipes:
            self._recipes[key] = Recipe(self.documents[variation], sample, category, self.place(variation))
        return self._recipes[key]

    def kindred(self, recipe: Recipe) -> list[Recipe]:
        """Each variation's recipe for the same files. Skims keep the branches of them all, so they can be shared."""
        found = []
        for variation, document in self.documents.items():
            with contextlib.suppress(UserError):  # it has no such year
                if recipe.sample in document.sample_names():
                    found.append(self.recipe(variation, recipe.sample, recipe.category))
        return [other for other in found if (other.tree, other.rename) == (recipe.tree, recipe.rename)]

    def scratch(self, variation: str, *parts: str) -> str:
        return folder("scratch", self.home, *(["variations", variation] if variation else []), *parts)

    def results(self, *parts: str) -> str:
        return folder("results", self.nominal.name or "", *parts)


_loaded: dict[tuple[str, str], tuple[Mapping[Any, Any], Analysis]] = {}


def load(path: str) -> Analysis:
    """No reading of the file counts in a fingerprint here: each stage names the settings that it uses."""
    # Luigi takes an empty flag, as from an unset shell variable, for no flag.
    if not path or (path == TOY and ("--config=" in sys.argv or ("--config", "") in itertools.pairwise(sys.argv))):
        raise UserError("--config is empty. Name an analysis file, or leave the flag out to run the toy.")
    config, key = load_config(toy_file() if path == TOY else path), (os.getcwd(), path)
    text = config.peek()
    if key not in _loaded or _loaded[key][0] is not text:
        _loaded[key] = text, Analysis(config, built_in=path == TOY)
    return _loaded[key][1]
