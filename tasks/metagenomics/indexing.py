"""Bowtie 2 indexes that are built once for all samples."""

import os

import luigi

from contrib import File, digest_of, directory
from tasks.metagenomics import databases
from tasks.metagenomics.inputs import InstalledProgram
from tasks.metagenomics.tool_task import GB, ToolTask


class _Index(ToolTask):
    source = luigi.Parameter(description="A FASTA file, or a folder of them")

    @property
    def stem(self) -> str:
        return databases.fasta_stem(self.source)

    def database_bytes(self) -> int:
        return databases.size_of(self.source)

    @property
    def cpus(self) -> int:
        return 8 if self.database_bytes() > 1 << 20 else 1

    @property
    def memory(self) -> str:
        return f"{2 + 12 * self.database_bytes() // GB}GB"

    def requires(self) -> list[luigi.Task]:
        return [File(self.source), *([] if self.container else [InstalledProgram("bowtie2")])]

    def output(self) -> luigi.LocalTarget:
        return directory(self.study.path("indexes", f"{self.stem}-{digest_of(self.source)[:8]}", kind="scratch"))

    def run(self) -> None:
        from tasks.metagenomics import fastq

        joined = os.path.join(self.scratch(), "joined.fa")
        fastq.unpack(databases.files_of(self.source), joined)
        self.shell("bowtie2-build --quiet --threads {cpus} {joined} {output}/{stem}", joined=joined)


class HostIndex(_Index):
    """Index a host whose genome is given as FASTA."""

    tool = "kneaddata"

    @property
    def prefix(self) -> str:
        return os.path.join(self.output().path, self.stem)


class PangenomeIndex(_Index):
    """With no prescreen every sample is aligned to all pangenomes, and HUMAnN would index them anew for each."""

    tool = "humann"
