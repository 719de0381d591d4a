"""Copying results to the study's `upload`."""

import os
import shutil
from typing import Any

import luigi
from luigi.task import flatten

from contrib import Task, directory, target
from contrib.storage import access
from tasks.metagenomics.stages import HUMAnN, MetaPhlAn, cleaning_of
from tasks.metagenomics.study import Study
from tasks.metagenomics.tables import joining_tasks


class _Upload(Task):
    """Only tasks' declared outputs are copied, and none of those holds a host read."""

    config = luigi.Parameter()
    to = luigi.Parameter(description="As a parameter, each place stays on record for a later withdrawal")

    def chosen(self) -> list[luigi.LocalTarget]:
        wanted = Study(self.config).uploads_reads
        return [made for made in flatten(self.input()) if wanted or not getattr(made, "directory", False)]

    def output(self) -> list[Any]:
        top, copies = Study(self.config).path(), []
        for made in self.chosen():
            kind = directory if getattr(made, "directory", False) else target
            copies.append(kind(f"{self.to}/{os.path.relpath(made.path, top)}"))
        return copies

    def run(self) -> None:
        for made, copy in zip(self.chosen(), self.output(), strict=True):
            if os.path.isdir(made.path):
                shutil.copytree(made.path, access.local_path(copy), dirs_exist_ok=True)
            else:
                shutil.copyfile(made.path, access.local_path(copy))


class UploadReads(_Upload):
    """Upload a sample's reads. Its tables have their own task, so that new tables do not send gigabytes again."""

    sample = luigi.Parameter()
    lanes = luigi.ListParameter(significant=False)

    def requires(self) -> luigi.Task:
        return cleaning_of(self.config, self.sample, self.lanes)


class UploadSample(_Upload):
    sample = luigi.Parameter()
    lanes = luigi.ListParameter(significant=False)

    def requires(self) -> list[luigi.Task]:
        tools = Study(self.config).tools
        return [stage(self.config, self.sample, self.lanes) for stage in (MetaPhlAn, HUMAnN) if stage.tool in tools]


class UploadTables(_Upload):
    samples = luigi.ListParameter(significant=False)
    details = luigi.ListParameter(significant=False)
    inside = luigi.Parameter(default="")

    def requires(self) -> list[luigi.Task]:
        return joining_tasks(self.config, self.samples, self.details, self.inside)
