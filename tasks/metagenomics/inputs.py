"""What the pipeline needs and no task makes: reads, and the programs on PATH."""

from typing import Any

import luigi

from contrib import target
from contrib.engine.artifacts import Artifact, Look
from contrib.engine.journal import Journal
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


class _Program(luigi.Target):
    def __init__(self, command: str) -> None:
        self.command = command

    def exists(self) -> bool:
        return programs.version(self.command) is not None

    def artifact(self, *, external: bool) -> Artifact:
        return _Version(f"the version of {self.command}", self)


class _Version(Artifact):
    tracked = True

    def look(self, journal: Journal) -> Look:
        return programs.version(self.target.command), None
