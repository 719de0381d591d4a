"""The tasks that join the samples. Each needs them all, so a table never lacks one that failed."""

from typing import Any

import luigi

from contrib import File, Task, count, digest_of
from contrib.storage import access
from tasks.metagenomics.humann_tables import KINDS, joined_files, regrouped
from tasks.metagenomics.profiles import RANKS
from tasks.metagenomics.stages import HUMAnN, cleaning_of, profiling_of
from tasks.metagenomics.study import GROUPINGS, Stages, Study

_OF_READS = ["samples.tsv", "samples.parquet", "read_counts.tsv", "read_counts.parquet", "read_survival.png"]
_OF_SPECIES = [
    *("species.tsv", "species.parquet", "top_species.png"),
    *("alpha_diversity.tsv", "bray_curtis.tsv", "jaccard.tsv", "ordination.tsv", "ordination.png"),
]
_OF_PROFILES = ["profiles.tsv", "profiles.parquet", *(f"ranks/{rank}.tsv" for rank in RANKS.values())]
_OF_PATHWAYS = ["top_pathways.png"]
_OF_HUMANN = [name for kind in KINDS for name in joined_files(kind)]
RESULTS = [
    *(*_OF_READS, *_OF_SPECIES, *_OF_PROFILES, *_OF_PATHWAYS, *_OF_HUMANN),
    *(name for grouping in GROUPINGS for name in joined_files(regrouped(grouping))),
]
"""Every file that can hold several samples, whichever the stages."""


class JoiningTask(Task):
    config = luigi.Parameter()
    samples = luigi.ListParameter(significant=False, description="They count through their results")
    inside = luigi.Parameter(default="", description="A subfolder, for tables that are not the whole study's")

    @property
    def memory(self) -> str:
        return "2GB" if len(self.samples) < 20 else "8GB"

    def names(self) -> list[str]:
        """Return the names of its files."""
        raise NotImplementedError

    def output(self) -> dict[str, luigi.LocalTarget]:
        study = Study(self.config)
        return {name: luigi.LocalTarget(study.path(self.inside, name)) for name in self.names()}

    def humann_of_each(self) -> dict[str, HUMAnN]:
        return {name: HUMAnN(config=self.config, sample=name, lanes=lanes) for name, lanes in self.samples}


def _paths(targets: dict[str, Any]) -> dict[str, str]:
    return {name: access.local_path(target) for name, target in targets.items()}


def _each(made: dict[str, dict[str, Any]], name: str) -> dict[str, str]:
    """Return the path of one output of each sample's task."""
    return {sample: outputs[name].path for sample, outputs in made.items()}


class AbundanceTables(JoiningTask):
    """Join and normalise HUMAnN's tables."""

    def requires(self) -> dict[str, HUMAnN]:
        return self.humann_of_each()

    def names(self) -> list[str]:
        return _OF_HUMANN

    def run(self) -> None:
        from tasks.metagenomics import joining

        for kind in KINDS:
            joining.join(kind, _each(self.input(), kind.name), _paths(self.output()), self.scratch())


class RegroupedTables(JoiningTask):
    """Add the gene families up by the groups of one mapping file."""

    grouping = luigi.Parameter()

    def requires(self) -> dict[str, Any]:
        return {
            "samples": self.humann_of_each(),
            "mapping": File(Study(self.config).database("regroup", self.grouping)),
        }

    def names(self) -> list[str]:
        return joined_files(regrouped(self.grouping))

    def run(self) -> None:
        from tasks.metagenomics.regrouping import regroup

        tables, mapping = _each(self.input()["samples"], "genefamilies"), self.input()["mapping"].path
        if not regroup(regrouped(self.grouping), tables, mapping, _paths(self.output()), self.scratch()):
            self.announce(f"No gene family of any sample is in {mapping}, so all are UNGROUPED in {self.grouping}.tsv.")


class StudyTables(JoiningTask):
    """Make the tables of samples, reads, species and diversity, and the plots."""

    details = luigi.ListParameter(
        default=(), significant=False, description="Each sample's name, and its other headings and cells in the sheet"
    )

    def derived_settings(self) -> dict[str, str]:
        return {"the sheet's other columns": digest_of(self.details)}

    def requires(self) -> dict[str, Any]:
        study = Study(self.config)
        needed: dict[str, Any] = {"profiles": {}, "humann": {}, "joined": {}}
        needed["clean"] = {name: cleaning_of(self.config, name, lanes) for name, lanes in self.samples}
        if study.has_profiles:
            needed["profiles"] = {name: profiling_of(self.config, name, lanes) for name, lanes in self.samples}
        if study.stages is Stages.ALL:
            needed["humann"] = self.humann_of_each()
            needed["joined"] = AbundanceTables(self.config, self.samples, self.inside)
        return needed

    def names(self) -> list[str]:
        study, names = Study(self.config), list(_OF_READS)
        if study.stages is not Stages.CLEANING:
            names += _OF_SPECIES
        if study.has_profiles:
            names += _OF_PROFILES
        if study.stages is Stages.ALL:
            names += _OF_PATHWAYS
        return names

    def run(self) -> None:
        from tasks.metagenomics import results

        study, made = Study(self.config), self.input()
        details: Any = self.details
        finished = results.Finished(
            counts=_each(made["clean"], "counts"),
            profiles=_paths(made["profiles"]),
            genefamilies=_each(made["humann"], "genefamilies"),
            joined=_paths(made["joined"]),
            details={sample: dict(cells) for sample, cells in details},
            has_host=study.has_host,
            profiles_were_given=bool(study.given_profile("")),
            colour_by=study.colour_by,
        )
        for remark in results.write_results(finished, _paths(self.output())):
            self.announce(remark)
        noun = "generated sample" if study.is_generated else "sample"
        self.announce(f"The tables of {count(len(self.samples), noun)} are in {study.path(self.inside)}")


def joining_tasks(config: str, samples: Any, details: Any, inside: str) -> list[luigi.Task]:
    """Return all those that the study's stages call for."""
    study = Study(config)
    tasks: list[luigi.Task] = [StudyTables(config, samples, inside, details)]
    if study.stages is Stages.ALL:
        tasks.append(AbundanceTables(config, samples, inside))
        tasks += [RegroupedTables(config, samples, inside, grouping) for grouping in study.groupings]
    return tasks
