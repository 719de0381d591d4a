"""Kinds of output and input that a task can declare."""

import os
from typing import Any, TypeVar, overload

import luigi

from contrib.engine.base import extensions
from contrib.engine.outputs.artifacts import Artifact, Look
from contrib.engine.state.journal import Journal
from contrib.errors import UserError

T = TypeVar("T", bound=luigi.Target)
PathText = str | os.PathLike[str]


def target(path: PathText) -> Any:
    """The target for a local path or a URL."""
    text = os.fspath(path)
    if "://" not in text:
        return luigi.LocalTarget(text)
    for extension in extensions.active:
        if (found := extension.target(text)) is not None:
            return found
    raise UserError(f"{text}: greenpipe cannot read or write {text.partition('://')[0]}:// URLs.")


def _flagged(given: Any, flag: str) -> Any:
    flagged = given if isinstance(given, luigi.Target) else target(given)
    setattr(flagged, flag, True)
    return flagged


@overload
def temporary(target: PathText) -> luigi.LocalTarget: ...
@overload
def temporary(target: T) -> T: ...
def temporary(target: Any) -> Any:
    """An output that is deleted once its consumers have succeeded, and rebuilt when one must run again."""
    return _flagged(target, "temporary")


@overload
def protected(target: PathText) -> luigi.LocalTarget: ...
@overload
def protected(target: T) -> T: ...
def protected(target: Any) -> Any:
    """An output that becomes read-only, and is replaced only with --replace-protected."""
    return _flagged(target, "protected")


@overload
def optional(target: PathText) -> luigi.LocalTarget: ...
@overload
def optional(target: T) -> T: ...
def optional(target: Any) -> Any:
    """An output that the task may leave out. Its readers ask `exists()`, and rerun when it comes or goes."""
    return _flagged(target, "optional")


def directory(path: PathText) -> luigi.LocalTarget:
    """An output that is a whole folder. `run()` finds it made and empty."""
    flagged: luigi.LocalTarget = _flagged(path, "directory")
    return flagged


def marker(path: PathText) -> luigi.LocalTarget:
    """An empty file that appears when the task succeeds, with no need for `run()` to write it."""
    flagged: luigi.LocalTarget = _flagged(path, "marker")
    return flagged


def in_place(path: PathText | luigi.LocalTarget) -> luigi.LocalTarget:
    """An output that is written at its real path, for a tool that chooses the path itself, as `bwa index` does.

    It counts as incomplete until the task has succeeded. After a failure, the last good result is put back.
    """
    flagged: luigi.LocalTarget = _flagged(path, "in_place")
    if not isinstance(flagged, luigi.LocalTarget):
        raise UserError(f"in_place() takes a local path, and {path} is not one.")
    return flagged


class StampedTarget(luigi.Target):
    """An input that is not simply a file, such as a database table. Its readers rerun when its stamp changes."""

    def __init__(self, name: str) -> None:
        self.name = name

    def stamp(self) -> str | None:
        """Return a text that changes whenever the input does, or None if the input does not exist."""
        raise NotImplementedError

    def exists(self) -> bool:
        return self.stamp() is not None

    def artifact(self, *, external: bool) -> Artifact:
        return _StampedArtifact(self.name, self)


class _StampedArtifact(Artifact):
    tracked = True

    def look(self, journal: Journal) -> Look:
        return self._sparingly(lambda: (self.target.stamp(), None))


class File(luigi.ExternalTask):
    """A file or folder that no task makes, by path or URL."""

    path = luigi.Parameter()

    def output(self) -> Any:
        return target(self.path)
