"""The way from an analysis into the user's own tasks."""

from typing import Any

import luigi

from contrib import UserError, did_you_mean
from tasks.hep.analysis import NOMINAL
from tasks.hep.classification import ChooseCandidates, Classify
from tasks.hep.measurement import FullLuminosity
from tasks.hep.selection import FileStage, PostProcess, Preselect, Select, TruthMatch
from tasks.hep.stage import Step

_STAGES: dict[str, Any] = {
    "truth_match": TruthMatch,
    "preselection": Preselect,
    "selection": Select,
    "post_processing": PostProcess,
    "network": Classify,
    "candidates": ChooseCandidates,
    "final": FullLuminosity,
}


class Candidates(Step):
    """One sample's candidates after a stage, of all years, in one ROOT file with the tree DecayTree."""

    sample = luigi.Parameter(default="data", description="The name of a sample")
    after = luigi.ChoiceParameter(default="final", choices=list(_STAGES))
    variation = luigi.Parameter(default=NOMINAL, description="The name of a variation; by default, none")

    def _refuse_what_is_missing(self) -> None:
        variations = [name for name in self.analysis.documents if name]
        if self.variation and self.variation not in variations:
            advice = did_you_mean(self.variation, variations)
            raise UserError(f"{self.analysis.file} has no variation {self.variation!r}.{advice}")
        document = self.document
        if self.sample not in document.samples:
            raise UserError(f"{self.place} has no sample {self.sample!r}.{did_you_mean(self.sample, document.samples)}")
        if self.after == "truth_match" and not document.is_simulated(self.sample):
            raise UserError(f"{self.place}: {self.sample} is not simulation, so it has no stage truth_match.")
        if self.after == "network" and not document.has_network:
            raise UserError(f"{self.place} has no network.")

    def requires(self) -> list[luigi.Task]:
        self._refuse_what_is_missing()
        self.analysis.check_against_files()
        cls, listing = _STAGES[self.after], self.analysis.listing(self.variation, self.sample)
        if cls is FullLuminosity:
            return [self.stage(cls, sample=self.sample)]
        if issubclass(cls, FileStage):
            return [self.stage(cls, sample=self.sample, category=name, path=path) for name, path in listing.sources()]
        return [self.stage(cls, sample=self.sample, year=year) for year in listing.years()]

    def output(self) -> luigi.LocalTarget:
        return self.file(self.sample, "candidates", f"{self.after}.root")

    def run(self) -> None:
        from tasks.hep import trees

        paths = [part["candidates"].path for part in self.input()]
        trees.merge(paths, self.output().path, keep_fakes=False)
