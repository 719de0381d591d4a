"""The whole study: every sample, the joined tables, and their upload."""

import os
import shutil
from typing import Any

import luigi
from luigi.task import flatten

from contrib import Task, UserError, count, directory, target
from contrib.storage import access
from tasks.metagenomics import samples
from tasks.metagenomics.humann_tables import KINDS
from tasks.metagenomics.stages import HUMAnN, MetaPhlAn, cleaning_of, profiling_of
from tasks.metagenomics.study import Study

RESULTS = (
    *("samples.tsv", "samples.parquet", "read_counts.tsv", "read_counts.parquet", "read_survival.png"),
    *("species.tsv", "species.parquet", "top_species.png", "top_pathways.png"),
    *(kind.name + ending for kind in KINDS for ending in (".tsv", ".parquet", "_by_species.parquet")),
    *(kind.name + ending for kind in KINDS if kind.is_normalised for ending in ("_relab.tsv", "_cpm.tsv")),
)


def _stages(config: str, name: str, lanes: Any) -> dict[str, luigi.Task]:
    stages = {
        "clean": cleaning_of(config, name, lanes),
        "profile": profiling_of(config, name, lanes),
        "tables": HUMAnN(config=config, sample=name, lanes=lanes),
    }
    return {stage: task for stage, task in stages.items() if task}


class AbundanceTables(Task):
    """Join the samples. It needs them all, so a table never lacks one that failed."""

    config = luigi.Parameter()
    samples = luigi.ListParameter(significant=False, description="They count through their results")
    inside = luigi.Parameter(default="", description="A subfolder, for tables that are not the whole study's")

    @property
    def memory(self) -> str:
        return "2GB" if len(self.samples) < 20 else "8GB"

    def requires(self) -> dict[str, dict[str, luigi.Task]]:
        return {name: _stages(self.config, name, lanes) for name, lanes in self.samples}

    def output(self) -> dict[str, luigi.LocalTarget]:
        return {name: luigi.LocalTarget(Study(self.config).path(self.inside, name)) for name in RESULTS}

    def run(self) -> None:
        from tasks.metagenomics import results

        study, inputs = Study(self.config), self.input()
        finished = [
            results.Finished(
                name,
                made["clean"]["counts"].path,
                {table: file.path for table, file in made["tables"].items()},
                access.local_path(made["profile"]) if "profile" in made else None,
            )
            for name, made in inputs.items()
        ]
        source = (
            "gene families" if study.skips_prescreen else "given profile" if study.given_profile("") else "MetaPhlAn"
        )
        excluded = [name for name in study.excluded if name not in inputs and not self.inside]
        paths = {name: file.path for name, file in self.output().items()}
        for remark in results.write_results(finished, excluded, source, paths, self.scratch()):
            self.announce(remark)
        noun = "generated sample" if study.is_generated else "sample"
        self.announce(f"The tables of {count(len(finished), noun)} are in {study.path(self.inside)}")


class _Upload(Task):
    """Only tasks' declared outputs are copied, and none of those holds a host read."""

    config = luigi.Parameter()

    def chosen(self) -> list[luigi.LocalTarget]:
        wanted = Study(self.config).uploads_reads
        return [made for made in flatten(self.input()) if wanted or not getattr(made, "directory", False)]

    def output(self) -> list[Any]:
        study = Study(self.config)
        return [
            (directory if getattr(made, "directory", False) else target)(
                f"{study.upload}/{os.path.relpath(made.path, study.path())}"
            )
            for made in self.chosen()
        ]

    def run(self) -> None:
        for made, copy in zip(self.chosen(), self.output(), strict=True):
            if os.path.isdir(made.path):
                shutil.copytree(made.path, access.local_path(copy), dirs_exist_ok=True)
            else:
                shutil.copyfile(made.path, access.local_path(copy))


class UploadReads(_Upload):
    """Apart from the sample's tables, so that new tables do not send gigabytes again."""

    sample = luigi.Parameter()
    lanes = luigi.ListParameter(significant=False)

    def requires(self) -> luigi.Task:
        return cleaning_of(self.config, self.sample, self.lanes)


class UploadSample(_Upload):
    sample = luigi.Parameter()
    lanes = luigi.ListParameter(significant=False)

    def requires(self) -> list[luigi.Task]:
        stages = _stages(self.config, self.sample, self.lanes).values()
        return [task for task in stages if isinstance(task, MetaPhlAn | HUMAnN)]


class UploadTables(_Upload):
    samples = luigi.ListParameter(significant=False)
    inside = luigi.Parameter(default="")

    def requires(self) -> luigi.Task:
        return AbundanceTables(config=self.config, samples=self.samples, inside=self.inside)


class Metagenomics(luigi.WrapperTask):
    """Clean and profile each sample of a study, then join, plot and upload the results."""

    config = luigi.Parameter(default="metagenomics.yml", description="The study's analysis file")
    read_name1 = luigi.Parameter(default="", description="Analyse just this FASTQ file, instead of `samples`")
    read_name2 = luigi.Parameter(default="", description="The mates of --read-name1")

    @property
    def generated(self) -> bool:
        """`Rebuild` runs no such analysis beside one of real data."""
        return Study(self.config).is_generated

    def _samples(self, study: Study) -> list[samples.Sample]:
        if self.read_name2 and not self.read_name1:
            raise UserError("--read-name2 needs --read-name1.")
        if self.read_name1:
            return samples.named_reads([name for name in (self.read_name1, self.read_name2) if name], study.sources)
        if not study.sources:
            raise UserError(f"{study.file}: give `samples:` (a sheet, folder, glob or S3 prefix), or use --read-name1.")
        try:
            return samples.without(samples.find_samples(study.sources, single_end=study.is_single_end), study.excluded)
        except UserError as error:
            raise UserError(f"{study.file}: {error}") from None

    def requires(self) -> list[luigi.Task]:
        study = Study(self.config)
        study.validate()
        found = self._samples(study)
        # One sample's tables must not replace the study's, here or where they are uploaded.
        inside = f"samples/{found[0].name}/tables" if self.read_name1 and study.sources else ""
        tables = AbundanceTables(config=study.file, samples=found, inside=inside)
        if not study.upload:
            return [tables]
        each = [upload(study.file, name, lanes) for name, lanes in found for upload in (UploadReads, UploadSample)]
        return [tables, *each, tables.clone(UploadTables)]
