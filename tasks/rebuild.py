"""The root of the whole graph."""

import importlib
from collections.abc import Iterable
from typing import Any

import luigi
from luigi.parameter import ParameterException
from luigi.task_register import Register

from contrib import UserError, did_you_mean, run_after

DEMONSTRATIONS = ("FitResults", "TemperatureRange")
LAST = "TemperatureRange"


class Rebuild(luigi.WrapperTask):
    """The analyses listed in luigi.cfg, each with the parameters of its own section, and the GHCN reduction last."""

    analyses = luigi.Parameter(default="", description="Task families, or MODULE.Family; by default the demonstrations")

    runs_data_jobs = True

    def requires(self) -> list[luigi.Task]:
        listed = self.analyses.replace(",", " ").split()
        tasks = list(dict.fromkeys(map(_analysis, listed or DEMONSTRATIONS)))
        real = [task for task in tasks if not getattr(task, "generated", False)]
        if listed and real and (made_up := [task for task in tasks if task not in real]):
            family = made_up[0].get_task_family()
            raise UserError(
                f"[Rebuild] analyses: {family} would run on generated data, beside {real[0].get_task_family()} on real "
                f"data. Name its data under [{family}] in luigi.cfg, or take it off the list."
            )
        tasks = real or tasks
        first = [task for task in tasks if task.get_task_family() != LAST]
        last = [task for task in tasks if task not in first]
        if not first:
            return last
        # The reduction's own stages wait too, apart from any that an earlier analysis needs.
        needed = _with_upstream(first) if last else {}
        return [
            *first,
            *(run_after(task, *first) for task in _with_upstream(last) if task not in needed and task.run is not None),
        ]


def _analysis(name: str) -> luigi.Task:
    module, _, family = name.rpartition(".")
    try:
        if name in Register.task_names():
            cls: Any = Register.get_task_cls(name)
        else:
            cls = getattr(importlib.import_module(module), family, None) if module else None
        if not (isinstance(cls, type) and issubclass(cls, luigi.Task)) or issubclass(cls, Rebuild | luigi.Config):
            advice = did_you_mean(family, set(Register.task_names()) - {family}) or " Name your own as MODULE.Family."
            raise UserError(f"[Rebuild] analyses: there is no analysis {name!r}.{advice}")
        return cls()
    except (ImportError, ParameterException, ValueError) as error:
        raise UserError(f"[Rebuild] analyses: {name}: {error}") from None


def _with_upstream(tasks: Iterable[luigi.Task]) -> dict[luigi.Task, None]:
    found = dict.fromkeys(tasks)
    stack = list(found)
    while stack:
        fresh = [task for task in stack.pop().deps() if task not in found]
        found.update(dict.fromkeys(fresh))
        stack += fresh
    return found
