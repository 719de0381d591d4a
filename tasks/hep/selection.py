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
_NEGLIGIBLE = 1e-3
"""The share of a sample that may be lost to weights or observables that are not finite."""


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

    def source(self) -> luigi.Task:
        raise NotImplementedError

    def requires(self) -> dict[str, Any]:
        return {"source": self.source(), "functions": self.copies(self.recipe.functions(self.key))}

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
        return self.key == ("truth_match" if self.recipe.is_simulated else "preselection")

    def ntuple(self) -> luigi.Task:
        if self.generated:
            return self.make(GenerateToy, sample=self.sample, category=self.category, path=self.path)
        if self.document.samples[self.sample].task:
            return self.analysis.listing(self.variation, self.sample).maker(self.category)
        return File(path=self.path)

    def derived_settings(self) -> dict[str, Any]:
        recipe = self.recipe
        found = recipe.settings(self.key)
        if self.is_first:
            found |= {"tree": recipe.tree, "rename": recipe.rename}
        wanted = {name for each in self.kindred for name in each.wanted_after(self.key)}
        return found | {"branches for later stages": sorted(wanted)}

    def run(self) -> None:
        from tasks.hep.physics.skim import skim

        given = self.input()["source"]
        if self.is_first:
            is_made = self.document.samples[self.sample].task
            source = self.path if is_made else given.path
            copies = {file_name(target.path) for target in self.input()["functions"]}
            stamps = {name: stamp for name, stamp in self.provenance().get("inputs", {}).items() if name not in copies}
            tally = Tally({self.category: []}, stamps)
        else:
            source, tally = given["candidates"].path, Tally.load(given["tally"].path)
        rows = skim(source, self.output()["candidates"].path, self.key, self.recipe, self.kindred, self.is_first)
        tally.rows[self.category] += rows
        if self.is_first and not rows[0].candidates:
            tally.empty.append(self.path)
        tally.save(self.output()["tally"].path)


class TruthMatch(Skim):
    """Keep the simulated candidates that are the decay that was generated."""

    key, folder = "truth_match", "truthmatched_mc"

    def source(self) -> luigi.Task:
        return self.ntuple()


class Preselect(Skim):
    """Apply the loose cuts to one file."""

    key, folder = "preselection", "preselected"

    def source(self) -> luigi.Task:
        return self.ntuple() if self.is_first else self.before(TruthMatch)


class Select(Skim):
    """Apply the full selection to one file."""

    key, folder = "selection", "full_sel"

    def source(self) -> luigi.Task:
        return self.before(Preselect)


class PostProcess(FileStage):
    """Compute one file's definitions and weights, and prune its branches."""

    key, folder = "post_processing", "post_processed"

    def source(self) -> luigi.Task:
        return self.before(Select)

    def derived_settings(self) -> dict[str, Any]:
        return self.recipe.settings(self.key)

    def run(self) -> None:
        from tasks.hep.physics.skim import post_process

        given = self.input()["source"]
        source, destination = given["candidates"].path, self.output()["candidates"].path
        tally = Tally.load(given["tally"].path)
        rows, has_event_id = post_process(source, destination, self.recipe, self.base_name)
        tally.rows[self.category] += rows
        if has_event_id is False:
            tally.multiples[values_of(self.category)["year"]] = None
        tally.save(self.output()["tally"].path)


def whole_sample(stage: Stage, sample: str, parts: list[Targets]) -> Tally:
    """The counts of all years. One at least must have candidates, and next to none may have been lost."""
    tally = Tally.total(Tally.load(part["tally"].path) for part in parts)
    lost, total = tally.not_finite(is_simulated=stage.document.is_simulated(sample))
    what = f"{lost:,} of the {total:,} candidates of {sample} have a weight or an observable that is NaN or infinite"
    if lost > _NEGLIGIBLE * total:
        raise UserError(
            f"{stage.place}: {what}. Leaving them out would bias the result. Correct the values, or cut on them."
        )
    if cause := tally.why_empty():
        raise UserError(f"{stage.place}: nothing is left of the {sample} sample: {cause}.")
    if lost:
        tally.warnings.append(f"{what}, and were left out.")
    return tally


class Merge(SampleStage):
    def merge(self, *, keep_fakes: bool = True) -> None:
        from tasks.hep import trees

        paths = [part["candidates"].path for part in self.input()]
        trees.merge(paths, self.output()["candidates"].path, keep_fakes=keep_fakes)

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

    def derived_settings(self) -> dict[str, Any]:
        return {"fit.observable": self.document.fit.observable, "one decay": self._is_one_decay}

    @property
    def _is_one_decay(self) -> bool:
        """Whether it is the simulation of a component with one shape, so that all its files must agree."""
        document = self.document
        has_template = any(shape.template == self.sample for shape in document.components.values())
        is_signal = self.sample == "mc" or (document.components_of(self.sample) and not has_template)
        return bool(is_signal) and document.is_simulated(self.sample) and not document.samples[self.sample].mixture

    def check(self) -> None:
        """A mistyped branch or tree is said once, before any job is sent, and not once for each file."""
        super().check()
        if not self.generated and not self.document.samples[self.sample].task:
            from tasks.hep.physics import skim

            for task in self.requires()[:10]:
                stage = "truth_match" if task.recipe.is_simulated else "preselection"
                if skim.check(task.path, stage, task.recipe, task.kindred):
                    break

    def run(self) -> None:
        from tasks.hep.physics import consistency

        tally = Tally.total(Tally.load(part["tally"].path) for part in self.input())
        files = {task.path: part["candidates"].path for task, part in zip(self.requires(), self.input(), strict=True)}
        observable, place = self.document.fit.observable, f"{self.place}: samples.{self.sample}"
        consistency.refuse_shared(files, observable, place, has_event_id=self.year not in tally.multiples)
        if self._is_one_decay:
            consistency.refuse_other_decays(files, observable, place)
        self.merge()
        tally.save(self.output()["tally"].path)


class MergeYears(Merge):
    """Join the years for training. It writes no counts, so a cut that keeps the same candidates retrains nothing."""

    def requires(self) -> list[MergeFiles]:
        return [self.stage(MergeFiles, sample=self.sample, year=year) for year in self.years()]

    def output(self) -> Targets:
        return {"candidates": self.pair("aggregated_pre_nn", self.stem)["candidates"]}

    def run(self) -> None:
        whole_sample(self, self.sample, self.input())
        self.merge(keep_fakes=False)
