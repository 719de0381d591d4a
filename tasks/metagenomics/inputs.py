"""What the pipeline needs and no task makes: reads, and the programs on PATH."""

from typing import Any

import luigi

from contrib import StampedTarget, target
from tasks.metagenomics import programs


class SampleReads(luigi.ExternalTask):
    """A FASTQ file. It carries its sample's name, for the message when it is missing."""

    sample = luigi.Parameter()
    path = luigi.Parameter()

    def output(self) -> Any:
        return target(self.path)


class InstalledProgram(luigi.ExternalTask):
    """A program, which counts in its users' fingerprints by its version."""

    command = luigi.Parameter()

    def output(self) -> luigi.Target:
        return _Program(self.command)


class _Program(StampedTarget):
    def __init__(self, command: str) -> None:
        super().__init__(f"the version of {command}")
        self.command = command

    def stamp(self) -> str | None:
        return programs.version(self.command)
