"""How this package joins a run. Every run imports this module, so it imports little."""

import contextlib
import sys
from collections.abc import Sequence
from typing import TypeGuard

import luigi

from contrib.engine.base.extensions import Extension
from contrib.engine.task import Task
from contrib.environments import settings  # noqa: F401  (its flags must exist before the command line is read)


def _has_one(task: luigi.Task) -> TypeGuard[Task]:
    return isinstance(task, Task) and bool(task.container or task.conda)


class Environments(Extension):
    def run_started(self) -> None:
        self._forget(registries=True)

    def planning(self) -> None:
        self._forget(registries=False)

    def _forget(self, *, registries: bool) -> None:
        if commands := sys.modules.get("contrib.environments.commands"):
            commands.forget(registries=registries)
        elif images := sys.modules.get("contrib.environments.images"):
            images.forget(registries=registries)

    def facts(self, task: luigi.Task, cluster: str) -> dict[str, str]:
        if not _has_one(task):
            return {}
        from contrib.environments import commands

        return commands.facts(task)

    def check(self, task: luigi.Task, cluster: str) -> None:
        if _has_one(task):
            from contrib.environments import commands

            commands.prepare(task, cluster)

    def job_files(self, task: luigi.Task, cluster: str) -> list[str]:
        if not _has_one(task):
            return []
        from contrib.environments import commands

        return commands.job_files(task, cluster)

    def command(self, task: luigi.Task) -> contextlib.AbstractContextManager[Sequence[str]]:
        if not _has_one(task):
            return contextlib.nullcontext(())
        from contrib.environments import commands

        return commands.command(task)


extension = Environments()
