"""The whole study: every sample, the joined tables, and their upload."""

import functools
import os
import sys
from collections.abc import Collection, Iterator

import luigi
from luigi.task import flatten

from contrib import UserError, did_you_mean
from contrib.erasure import Excluded
from tasks.metagenomics import leftovers, samples
from tasks.metagenomics.study import Study
from tasks.metagenomics.tables import joining_tasks
from tasks.metagenomics.uploads import UploadReads, UploadSample, UploadTables
from tasks.metagenomics.withdrawn import listed_reads, withdrawn_samples

Details = list[tuple[str, list[tuple[str, str]]]]


class Metagenomics(luigi.WrapperTask):
    """Clean and profile each sample of a study, then join, plot and upload the results."""

    config = luigi.Parameter(default="metagenomics.yml", description="The study's analysis file")
    read_name1 = luigi.Parameter(default="", description="Analyse just this FASTQ file, instead of `samples`")
    read_name2 = luigi.Parameter(default="", description="The mates of --read-name1")

    @property
    def generated(self) -> bool:
        """Say whether the reads are made up. `Rebuild` runs no such analysis beside one of real data."""
        return Study(self.config).is_generated

    def requires(self) -> list[luigi.Task]:
        study = Study(self.config)
        study.validate()
        if self.read_name1:
            found, details = self._named_sample(study), Details()
        elif self.read_name2:
            raise UserError("--read-name2 needs --read-name1.")
        else:
            found, details = _samples_of(study)
        # One sample's tables must not replace the study's, here or where they are uploaded.
        inside = f"samples/{found[0].name}/tables" if self.read_name1 and study.sources else ""
        tables = joining_tasks(study.file, found, details, inside)
        if not self.read_name1:
            current = {made.path for task in tables for made in flatten(task.output())}
            for remark in leftovers.remarks(study, {sample.name for sample in found}, current):
                _say_once(remark)
        return [*tables, *_uploads(study, found, details, inside)]

    def _named_sample(self, study: Study) -> list[samples.Sample]:
        found = samples.named_reads([name for name in (self.read_name1, self.read_name2) if name], study.sources)
        withdrawn = withdrawn_samples(study)
        if withdrawn or study.excluded:
            for name in _names_of(found[0], study):
                if name in withdrawn:
                    raise Excluded(f"Sample {name} is withdrawn: see {study.withdrawals_file}.")
                if name in study.excluded:
                    raise Excluded(f"Sample {name} is excluded. To analyse it, take it off `exclude` in {study.file}.")
        return found


def _names_of(sample: samples.Sample, study: Study) -> Iterator[str]:
    """A sample on the command line is named after its files. The study's sheet may give those files another name."""
    yield sample.name
    files = {os.path.realpath(path) for lane in sample.lanes for path in lane}
    for name, reads in listed_reads(study).items():
        if not files.isdisjoint(map(os.path.realpath, reads)):
            yield name


def _samples_of(study: Study) -> tuple[list[samples.Sample], Details]:
    if not study.sources:
        raise UserError(f"{study.file}: give `samples:` (a sheet, folder, glob or S3 prefix), or use --read-name1.")
    try:
        lanes = samples.find_lanes(study.sources, single_end=study.is_single_end)
        found = samples.without(samples.grouped(lanes), study.excluded, withdrawn_samples(study))
        cells = samples.details_of(lanes)
        columns = _columns(study, list(dict.fromkeys(heading for row in cells.values() for heading in row)))
    except UserError as error:
        raise UserError(f"{study.file}: {error}") from None
    return found, [(name, [(column, cells[name].get(column, "")) for column in columns]) for name, _ in found]


def _columns(study: Study, present: Collection[str]) -> list[str]:
    """Return the sheet's other columns that go into the results."""
    chosen = list(present) if study.sheet_columns is None else study.sheet_columns
    for column in chosen:
        if column not in present:
            raise UserError(f"sheet_columns: the sheet has no other column {column!r}.{did_you_mean(column, present)}")
    if study.colour_by and study.colour_by not in chosen:
        advice = did_you_mean(study.colour_by, chosen)
        raise UserError(f"colour_by: {study.colour_by!r} is not among the columns taken from the sheet.{advice}")
    return chosen


def _uploads(study: Study, found: list[samples.Sample], details: Details, inside: str) -> Iterator[luigi.Task]:
    if not study.upload:
        return
    has_own_tables = study.tools != ["kneaddata"]
    for name, lanes in found:
        yield UploadReads(study.file, study.upload, name, lanes)
        if has_own_tables:
            yield UploadSample(study.file, study.upload, name, lanes)
    yield UploadTables(study.file, study.upload, found, details, inside)


@functools.cache
def _say_once(text: str) -> None:
    """It is printed, and not announced, because an announcement is kept and would put the sample in a report."""
    print(text, file=sys.stderr)
