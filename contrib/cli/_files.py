"""Asking for results by their files' names."""

import contextlib
from collections.abc import Iterator
from typing import Any

import luigi
from luigi.task import flatten
from luigi.task_register import Register

from contrib.engine.base import luigi_patches
from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import folder, greenpipe
from contrib.engine.outputs.artifacts import artifact_of
from contrib.engine.planning.graph import MAX_TASKS
from contrib.engine.state.journal import Journal
from contrib.errors import UserError, did_you_mean


def project_tasks(module: str) -> list[type[luigi.Task]]:
    """Return the task classes that a module, or a module inside that package, defines."""
    classes = {cls.get_task_family(): cls for cls in luigi_patches.registered_classes()}
    own = (cls for cls in classes.values() if (cls.__module__ + ".").startswith(module + "."))
    return [cls for cls in own if not issubclass(cls, luigi.Config)]


def _outputs(task: luigi.Task) -> list[str]:
    run: Any = task.run
    return [artifact_of(target).name for target in flatten(task.output())] if run else []


class FilesByName(luigi.WrapperTask):
    """The tasks that make some files."""

    files = luigi.ListParameter()
    project = luigi.Parameter(significant=False)

    def requires(self) -> list[luigi.Task]:
        names = [name if "://" in name else file_name(name) for name in self.files]
        makers: dict[str, luigi.Task] = {}
        for task in self._candidates():
            for name in _outputs(task):
                makers.setdefault(name, task)
            if all(name in makers for name in names):
                return [makers[name] for name in names]
        missing = next(name for name in names if name not in makers)
        advice = did_you_mean(missing, makers, 0.8) or " Name its task and the parameters; `greenpipe list` shows them."
        raise UserError(f"No task is known to make {missing}.{advice}")

    def _candidates(self) -> Iterator[luigi.Task]:
        """Yield the graph of the default task, then that of each task that needs no parameter, then recorded tasks."""
        default = greenpipe().default_task
        classes = sorted(project_tasks(self.project), key=lambda cls: cls.get_task_family() != default)
        seen: set[luigi.Task] = set()
        for cls in classes:
            with contextlib.suppress(luigi.parameter.MissingParameterException, UserError):
                yield from _graph_of(cls(), seen)
        for record in reversed(list(Journal(folder("state")).records.values())):
            with contextlib.suppress(Exception):  # the class has changed since
                yield Register.get_task_cls(record.family).from_str_params(record.parameters)


def _graph_of(root: luigi.Task, seen: set[luigi.Task]) -> Iterator[luigi.Task]:
    stack = [root]
    while stack and len(seen) < MAX_TASKS:
        task = stack.pop()
        if task not in seen:
            seen.add(task)
            yield task
            stack += task.deps()
