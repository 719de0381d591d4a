"""A job's outputs as targets. They are written in place, because a Snakefile's commands may rebuild their paths."""

import contextlib
import os
import shutil
from typing import NamedTuple

import luigi

from contrib.engine.base.naming import file_name
from contrib.engine.outputs.artifacts import Artifact, InPlaceArtifact, Look
from contrib.engine.state import leftovers, stamps
from contrib.engine.state.journal import Journal
from contrib.snakefiles.work import TIMESTAMP, Work


class Declared(NamedTuple):
    path: str
    marks: frozenset[str]
    """It holds any of "directory", "temp", "protected" and "dispensable"."""


class _Output(luigi.LocalTarget):
    def __init__(self, declared: Declared) -> None:
        super().__init__(declared.path)
        self.in_place = True
        self.directory = "directory" in declared.marks
        self.protected = "protected" in declared.marks
        self.dispensable = "dispensable" in declared.marks
        self.temporary = "temp" in declared.marks or self.dispensable

    def artifact(self, *, external: bool) -> Artifact:
        artifact = _Folder(self, external) if self.directory else _File(self, external)
        artifact.dispensable = self.dispensable
        return artifact


class _File(InPlaceArtifact):
    def seal(self, tag: str) -> str | None:
        with contextlib.suppress(OSError):
            os.mkdir(self.staging_folder(tag))  # a command may have removed the whole folder, and made it anew
        return super().seal(tag)


class _Folder(_File):
    """Later jobs often write into the folder that they read. Only the files that are older than its timestamp count."""

    admits_others = True

    def _look_inside(self, journal: Journal) -> Look:
        try:
            made = os.stat(os.path.join(self.name, TIMESTAMP)).st_mtime_ns
        except FileNotFoundError:
            return super()._look_inside(journal)
        files = [(name, status) for name, status in stamps.walk(self.name, []) if status.st_mtime_ns < made]
        self._folder_signature = None  # later jobs may be writing there, so a node cannot compare it
        found = {name: stamps.content_stamp(journal, name, status) for name, status in files}
        return stamps.combined(found), made


def target_of(declared: Declared) -> luigi.Target:
    return _Output(declared)


def bring_back_updated(work: Work) -> None:
    """The engine has set the last result aside. An output that is marked `update` starts as a copy of it."""
    for output in work.outputs:
        previous = leftovers.previous_path(file_name(output.path))
        if "update" not in output.flags or not os.path.lexists(previous):
            continue
        if os.path.isdir(previous):
            shutil.copytree(previous, output.path, symlinks=True)
        else:
            shutil.copy2(previous, output.path, follow_symlinks=False)
