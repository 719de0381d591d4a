"""The root of the whole graph."""

import importlib
from collections.abc import Iterable
from typing import Any

import luigi
from luigi.parameter import ParameterException
from luigi.task_register import Register

from contrib import UserError, did_you_mean, run_after
from tasks.climate.base_tasks import ClimateAnalysis

DEMONSTRATIONS = ("FitResults", "TemperatureRange")
_NO_LIST = "demonstrations"


class Rebuild(luigi.WrapperTask):
    """The analyses listed in luigi.cfg, each with the parameters of its own section, and the GHCN reductions last."""

    analyses = luigi.Parameter(
        default=_NO_LIST, description="Task families, or MODULE.Family. If empty, only pending data jobs run"
    )

    runs_data_jobs = True

    def requires(self) -> list[luigi.Task]:
        tasks = self._demonstrations() if self.analyses == _NO_LIST else self._listed()
        first = [task for task in tasks if not isinstance(task, ClimateAnalysis)]
        last = [task for task in tasks if isinstance(task, ClimateAnalysis)]
        if not (first and last):
            return tasks
        # The reductions' own stages wait too, apart from any that an earlier analysis needs.
        needed = _with_upstream(first)
        stages = [task for task in _with_upstream(last) if task not in needed and task.run is not None]
        return [*first, *(run_after(task, *first) for task in stages)]

    def _demonstrations(self) -> list[luigi.Task]:
        tasks = [_analysis(name) for name in DEMONSTRATIONS]
        return [task for task in tasks if not _is_generated(task)] or tasks

    def _listed(self) -> list[luigi.Task]:
        tasks = list(dict.fromkeys(_analysis(name) for name in self.analyses.replace(",", " ").split()))
        generated = [task.get_task_family() for task in tasks if _is_generated(task)]
        real = [task.get_task_family() for task in tasks if not _is_generated(task)]
        if generated and real:
            raise UserError(
                f"[Rebuild] analyses: {generated[0]} would run on generated data, beside {real[0]} on real "
                f"data. Name its data under [{generated[0]}] in luigi.cfg, or take it off the list."
            )
        return tasks


def _is_generated(task: luigi.Task) -> bool:
    return bool(getattr(task, "generated", False))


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
