"""How this package joins a run. Every run imports this module, so it imports little."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import TypeGuard

import luigi

from contrib.engine.base import resources
from contrib.engine.base.extensions import Extension
from contrib.engine.task import Task
from contrib.environments import (
    modules,
    settings,  # noqa: F401  (its flags must exist before the command line is read)
)
from contrib.errors import UserError


def _has_image_or_conda(task: luigi.Task) -> TypeGuard[Task]:
    return isinstance(task, Task) and bool(task.container or task.conda)


def _has_modules(task: luigi.Task) -> TypeGuard[Task]:
    return isinstance(task, Task) and bool(resources.member(task, "modules"))


class Environments(Extension):
    def run_started(self) -> None:
        modules.forget()
        self._forget(registries=True)

    def planning(self) -> None:
        self._forget(registries=False)

    def _forget(self, *, registries: bool) -> None:
        if commands := sys.modules.get("contrib.environments.commands"):
            commands.forget(registries=registries)
        elif images := sys.modules.get("contrib.environments.images"):
            images.forget(registries=registries)

    def facts(self, task: luigi.Task, cluster: str) -> dict[str, str]:
        found = {}
        if _has_modules(task):
            found.update(modules.facts(task))
        if _has_image_or_conda(task):
            from contrib.environments import commands

            found.update(commands.facts(task))
        return found

    def check(self, task: luigi.Task, cluster: str) -> None:
        if _has_modules(task):
            if resources.member(task, "container"):
                raise UserError(f"{task.get_task_family()} has `modules` and a `container`, which cannot see them.")
            modules.check(task, cluster)
        if _has_image_or_conda(task):
            from contrib.environments import commands

            commands.prepare(task, cluster)

    def job_files(self, task: luigi.Task, cluster: str) -> list[str]:
        if not _has_image_or_conda(task):
            return []
        from contrib.environments import commands

        return commands.job_files(task, cluster)

    @contextlib.contextmanager
    def command(self, task: luigi.Task) -> Iterator[Sequence[str]]:
        prefix = modules.prefix(task) if _has_modules(task) else []
        if _has_image_or_conda(task):
            from contrib.environments import commands

            with commands.command(task) as words:
                yield [*prefix, *words]
        else:
            yield prefix


extension = Environments()
