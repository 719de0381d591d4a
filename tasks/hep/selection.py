"""From ntuples to merged, selected candidates."""

import itertools
import os
from typing import Any

import luigi

from contrib import File, UserError, digest_of, file_name
from tasks.hep.physics.tally import Tally
from tasks.hep.recipe import Recipe
from tasks.hep.samples import values_of
from tasks.hep.stage import Stage, Step

Targets = dict[str, Any]


class GenerateToy(Step):
    """Write one toy ntuple."""

    sample = luigi.Parameter()
    category = luigi.Parameter()
    path = luigi.Parameter()
    is_final = True

    def derived_settings(self) -> dict[str, Any]:
        toy = self.document.toy
        sizes = (toy.signal, toy.background) if self.sample == "data" else toy.simulation
        return {"toy": (toy.seed, sizes)}

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.path)

    def run(self) -> None:
        from contrib.query.tables import column_of
        from tasks.hep import trees
        from tasks.hep.physics.toy import generate

        index = int(self.path.removesuffix(".root").rpartition("_")[2])
        blocks = generate(self.document.toy, self.sample, self.category, index)
        first = next(blocks)
        columns = {name: column for name, array in first.items() if (column := column_of(array))}
        trees.write(self.output().path, columns, itertools.chain([first], blocks), self.mark)


class SampleStage(Stage):
    """Makes a file of candidates, and beside it the counts so far."""

    sample = luigi.Parameter()

    def pair(self, *parts: str) -> Targets:
        stem = self.analysis.scratch(self.variation, self.sample, *parts)
        return {"candidates": luigi.LocalTarget(f"{stem}.root"), "tally": luigi.LocalTarget(f"{stem}.json")}

    @property
    def stem(self) -> str:
        return "beauty2darkmatter" if self.generated else "candidates"


class FileStage(SampleStage):
    category = luigi.Parameter()
    path = luigi.Parameter()
    key = ""
    """Its key in the analysis file."""
    folder = ""

    @property
    def recipe(self) -> Recipe:
        return self.analysis.recipe(self.variation, self.sample, self.category)

    @property
    def kindred(self) -> list[Recipe]:
        return self.analysis.kindred(self.variation, self.sample, self.category)

    def before(self, cls: type["FileStage"]) -> "FileStage":
        return self.stage(cls, sample=self.sample, category=self.category, path=self.path)

    @property
    def base_name(self) -> str:
        return str(self.path).partition("?")[0].rpartition("/")[2]

    def output(self) -> Targets:
        stem = os.path.splitext(self.base_name)[0][:60]
        # The grid gives every job's ntuple the same name, in a folder of its own.
        name = stem if self.generated else f"{stem}-{digest_of(self.path)[:8]}"
        return self.pair(*values_of(self.category).values(), self.folder, name)


class Skim(FileStage):
    @property
    def is_first(self) -> bool:
        return self.key == ("truth_match" if self.sample == "mc" else "preselection")

    def source(self) -> luigi.Task:
        if self.generated:
            return self.make(GenerateToy, sample=self.sample, category=self.category, path=self.path)
        return File(path=self.path)

    def derived_settings(self) -> dict[str, Any]:
        recipe, wanted = self.recipe, sorted({name for each in self.kindred for name in each.wanted_after(self.key)})
        reading = {"tree": recipe.tree, "rename": recipe.rename} if self.is_first else {}
        return recipe.settings(self.key) | reading | {"branches for later stages": wanted}

    def run(self) -> None:
        from tasks.hep.physics.skim import skim

        if self.is_first:
            source, tally = self.input().path, Tally({self.category: []}, self.provenance().get("inputs", {}))
        else:
            source, tally = self.input()["candidates"].path, Tally.load(self.input()["tally"].path)
        rows = skim(source, self.output()["candidates"].path, self.key, self.recipe, self.kindred, self.is_first)
        tally.rows[self.category] += rows
        if self.is_first and not rows[0].candidates:
            tally.empty.append(self.path)
        tally.save(self.output()["tally"].path)


class TruthMatch(Skim):
    """Keep the simulated candidates that are the decay that was generated."""

    key, folder = "truth_match", "truthmatched_mc"

    def requires(self) -> luigi.Task:
        return self.source()


class Preselect(Skim):
    """Apply the loose cuts to one file."""

    key, folder = "preselection", "preselected"

    def requires(self) -> luigi.Task:
        return self.source() if self.is_first else self.before(TruthMatch)


class Select(Skim):
    """Apply the full selection to one file."""

    key, folder = "selection", "full_sel"

    def requires(self) -> luigi.Task:
        return self.before(Preselect)


class PostProcess(FileStage):
    """Compute one file's definitions and weights, and prune its branches."""

    key, folder = "post_processing", "post_processed"

    def requires(self) -> luigi.Task:
        return self.before(Select)

    def derived_settings(self) -> dict[str, Any]:
        return self.recipe.settings(self.key)

    def run(self) -> None:
        from tasks.hep.physics.skim import post_process

        source, destination = self.input()["candidates"].path, self.output()["candidates"].path
        tally, origin = Tally.load(self.input()["tally"].path), self.base_name
        row, has_event_id = post_process(source, destination, self.recipe, origin)
        tally.rows[self.category].append(row)
        if has_event_id is False:
            tally.multiples[values_of(self.category)["year"]] = None
        tally.save(self.output()["tally"].path)


class Merge(SampleStage):
    def tallies(self) -> list[Tally]:
        return [Tally.load(part["tally"].path) for part in self.input()]

    def whole_sample(self) -> Tally:
        """The counts of all years, of which one at least must have candidates."""
        tally = Tally.total(self.tallies())
        if cause := tally.why_empty():
            raise UserError(f"{self.place}: nothing is left of the {self.sample} sample: {cause}.")
        return tally

    def merge(self) -> None:
        from tasks.hep import trees

        trees.merge([part["candidates"].path for part in self.input()], self.output()["candidates"].path)

    def years(self) -> list[str]:
        return self.analysis.listing(self.variation, self.sample).years()


class MergeFiles(Merge):
    """Join one year's files, of every polarity and mode."""

    year = luigi.Parameter()

    def requires(self) -> list[PostProcess]:
        sources = self.analysis.listing(self.variation, self.sample).sources(self.year)
        return [self.stage(PostProcess, sample=self.sample, category=name, path=path) for name, path in sources]

    def output(self) -> Targets:
        return self.pair(self.year, "subjob_merged", self.stem)

    def check(self) -> None:
        """A mistyped branch or tree is said once, before any job is sent, and not once for each file."""
        super().check()
        if not self.generated:
            from tasks.hep.physics import skim

            stage = "truth_match" if self.sample == "mc" else "preselection"
            for task in self.requires()[:10]:
                if skim.check(task.path, stage, task.recipe, task.kindred):
                    break

    def run(self) -> None:
        tallies, stamps = self.tallies(), self.provenance()["inputs"]
        makers: dict[str, str] = {}
        for task, part, tally in zip(self.requires(), self.input(), tallies, strict=True):
            first = makers.setdefault(stamps[file_name(part["candidates"].path)], task.path)
            if first != task.path and not tally.why_empty():
                raise UserError(
                    f"{self.place}: samples.{self.sample}: {first} and {task.path} hold the same candidates, "
                    "which would count twice."
                )
        self.merge()
        Tally.total(tallies).save(self.output()["tally"].path)


class MergeYears(Merge):
    """Join the years for training. It passes on no counts, so a cut that keeps the same candidates stops here."""

    def requires(self) -> list[MergeFiles]:
        return [self.stage(MergeFiles, sample=self.sample, year=year) for year in self.years()]

    def output(self) -> Targets:
        return {"candidates": self.pair("aggregated_pre_nn", self.stem)["candidates"]}

    def run(self) -> None:
        self.whole_sample()
        self.merge()
