"""Other parts, such as storage and notifications, join a run as extensions. The engine knows none of them by name."""

import contextlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import luigi

from contrib.engine.base.hooks import RunReport


class Extension:
    """Override what is needed. A `UserError` from any method in the driver reaches the user as one line."""

    counted_packages: Sequence[str] = ()
    """Installed packages whose code counts in fingerprints as the project's own does, and not by version."""
    run_sections: Sequence[str] = ()
    """Sections of luigi.cfg that say how tasks are run, and so never count in a fingerprint."""
    secret_sections: Sequence[str] = ()
    """Sections of luigi.cfg that hold secrets, and so are never sent to a task."""

    def target(self, url: str) -> luigi.Target | None:
        """The target for a URL, if its scheme is this extension's."""
        return None

    def glob(self, pattern: str) -> list[str]:
        """The URLs that match a pattern."""
        return []

    def file_access(self) -> Any:
        """An object with `list_files`, `open_binary` and `upload`, which take both paths and URLs."""
        return None

    def surround(self, tasks: list[luigi.Task], workers: int) -> AbstractContextManager[str]:
        """Enclose a whole run, in the driver. It may do work first. If it gives an error message, the run fails."""
        return contextlib.nullcontext("")

    def run_started(self) -> None:
        """In the driver, before the fork server starts and before planning."""

    def planning(self) -> None:
        """In the driver, before each plan of a run, the last check included. Drop cached listings here."""

    def facts(self, task: luigi.Task, cluster: str) -> dict[str, str]:
        """In the driver: digests, by name, of further things that a task's result depends on.

        Called very often, so `cluster` is the run's: a task may be pinned to another.
        """
        return {}

    def check(self, task: luigi.Task, cluster: str) -> None:
        """In the driver, before any work, for each task that may have to run. An error stops the run."""

    def before_start(self, task: luigi.Task, cluster: str) -> None:
        """In the driver, before each attempt and retry. After an error nothing more starts, and no task has failed."""

    def job_environment(self) -> dict[str, str]:
        """In the driver: variables that cluster jobs need, such as the place of a credential."""
        return {}

    def job_files(self, task: luigi.Task, cluster: str) -> list[str]:
        """In the driver: files that a cluster job reads besides the task's inputs, such as its image."""
        return []

    def command(self, task: luigi.Task) -> AbstractContextManager[Sequence[str]]:
        """Enclose each `shell` command, in the task's process. Give the words to put before `bash`, if any."""
        return contextlib.nullcontext(())

    def run_ended(self, report: RunReport) -> None:
        """In the driver, after any run that was not a dry run or interrupted."""


active: list[Extension] = []


def file_access() -> Any:
    return next(access for extension in active if (access := extension.file_access()))
