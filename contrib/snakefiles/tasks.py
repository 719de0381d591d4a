"""The tasks that stand for a Snakefile's jobs. A rule gives the family, and its wildcards give the parameters.

A cluster job finds a task's class by importing its module, so one class serves all rules.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import luigi
from luigi.parameter import ParameterVisibility

from contrib.engine.base import extensions
from contrib.engine.base.luigi_patches import Unlisted
from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import greenpipe
from contrib.engine.planning import declarations
from contrib.engine.planning.tracked_task import Deciding
from contrib.engine.targets import File
from contrib.engine.task import Task
from contrib.snakefiles import internals, requests, running
from contrib.snakefiles.graph import Graph, Unit
from contrib.snakefiles.outputs import Declared, target_of
from contrib.snakefiles.work import Work, finish, marked_incomplete

_WILDCARD = luigi.Parameter()
_CARGO = "its work"
_CARGO_PARAMETER = luigi.Parameter(significant=False, visibility=ParameterVisibility.PRIVATE)
_RESERVED = ("after", "check", "code", "conda", "container", "modules", "self")
"""A parameter of one of these names would hide the task's own member. It gets an underscore at its end."""


def task_of(source: Unit | str) -> luigi.Task:
    if isinstance(source, str):
        return File(source)
    if source.task is None:
        cls = Collection if source.only_collects else SnakemakeJob
        source.task = type.__call__(cls, source)  # Luigi's own call knows only the parameters of the class
    task: luigi.Task = source.task
    return task


def requested(graph: Graph) -> list[luigi.Task]:
    """Return the tasks for the targets on the command line."""
    if not any(unit.outputs for unit in graph.targets):
        return list(map(task_of, graph.targets))
    # A task that is asked for by itself would keep all its temporary outputs.
    named = sorted([*graph.dag.target_files, *(rule.name for rule in graph.dag.target_rules)])
    targets = Targets(named=" ".join(named))
    vars(targets).update(members=list(map(task_of, graph.targets)))
    targets.reads_only = frozenset(map(file_name, graph.dag.target_files))
    return [targets]


class Targets(Unlisted, luigi.WrapperTask):
    """The files and rules that a command line asks for."""

    named = luigi.Parameter()
    members = ()
    reads_only = frozenset[str]()

    def requires(self) -> list[luigi.Task]:
        return list(self.members)


class _OfRule(Unlisted, Deciding, luigi.Task):
    how_to_require = "If the job needs that file, add it to the rule's input."
    unit: Unit

    def _take_names(self, family: str, wildcards: dict[str, str]) -> None:
        self._family = family
        self.param_kwargs: dict[str, Any] = {}
        for name, value in wildcards.items():
            self.param_kwargs[name + "_" if name in _RESERVED else name] = value
        vars(self).update({name: value for name, value in self.param_kwargs.items() if not hasattr(type(self), name)})
        parameters = [(name, _WILDCARD) for name in self.param_kwargs]
        vars(self).update(get_task_family=lambda: family, get_params=lambda: parameters)
        declarations.note_own_attributes(self, ["get_task_family", "get_params", "unit", "cargo"])

    @property
    def task_family(self) -> str:
        return self._family

    def requires(self) -> list[luigi.Task]:
        return list(map(task_of, self.unit.needs.sources))

    @property
    def reads_only(self) -> frozenset[str]:
        return frozenset(map(file_name, self.unit.needs.files))

    def deciders(self) -> list[luigi.Task]:
        return list(map(task_of, self.unit.deciders()))

    def decide(self) -> None:
        self.unit.decide()


class Collection(_OfRule, luigi.WrapperTask):
    """A rule such as `all`."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self._take_names(unit.family, unit.wildcards)

    def requires(self) -> list[luigi.Task]:
        return list(map(task_of, [*self.unit.needs.sources, *self.unit.needs.earlier]))


@dataclass
class _Cargo:
    """All that the task's own process gets."""

    family: str
    outputs: list[Declared]
    works: list[Work]
    gpus: int | None


class _CargoToPack:
    """Becomes a `_Cargo` when the engine sends the task's parameters. Only then can its command be filled in."""

    def __init__(self, task: "SnakemakeJob") -> None:
        self._task = task

    def __reduce__(self) -> tuple[Any, ...]:
        task, unit = self._task, self._task.unit
        return _Cargo, (unit.family, unit.outputs, [step.work(task.attempt) for step in unit.steps], task.gpus)


def _asked(name: str) -> Any:
    """Make a setting from what the task's jobs ask for in this attempt."""
    return property(lambda task: task.request().get(name))


def _of_environment(name: str) -> Any:
    """Make a setting for the driver. The task's own process sets it for each job."""

    def setting(task: "SnakemakeJob") -> Any:
        if task.cargo:
            return vars(task).get(name)
        if len(task.unit.steps) > 1:
            return None
        return task.unit.steps[0].environment.get(name)

    return property(setting)


class _InEnvironment(Unlisted, Task):
    """Stands for one of several piped jobs, each of which may have an environment of its own."""


class SnakemakeJob(_OfRule, Task):
    cpus = _asked("cpus")
    memory = _asked("memory")
    walltime = _asked("walltime")
    gpus = _asked("gpus")
    partition = _asked("partition")
    cluster_options = _asked("cluster_options")
    resources = _asked("resources")
    conda = _of_environment("conda")
    container = _of_environment("container")
    modules = _of_environment("modules")

    def __init__(self, unit: Unit | None = None, /, **sent: Any) -> None:
        """The driver gives a unit. The task's own process gives the parameters that it was sent."""
        self.cargo: _Cargo | None = sent.pop(_CARGO, None)
        self._request: tuple[object, dict[str, Any]] = None, {}
        if self.cargo:
            self._take_names(self.cargo.family, sent)
            return
        assert unit
        self.unit = unit
        self._take_names(unit.family, unit.wildcards)
        self.param_kwargs[_CARGO] = _CargoToPack(self)
        self.get_params().append((_CARGO, _CARGO_PARAMETER))

    # What it is

    def output(self) -> list[luigi.Target]:
        return list(map(target_of, (self.cargo or self.unit).outputs))

    def input(self) -> list[luigi.Target]:
        """A container is given these."""
        if not self.cargo:
            return [luigi.LocalTarget(path) for path in self.unit.needs.files]
        paths = [path for work in self.cargo.works for path in work.inputs]
        if any(work.call for work in self.cargo.works):
            paths += internals.library_folders()
        return [luigi.LocalTarget(path) for path in paths]

    @property
    def after(self) -> list[luigi.Task]:
        return list(map(task_of, self.unit.needs.earlier))

    @property
    def code(self) -> list[Any]:
        return [item for step in self.unit.steps for item in step.fingerprint.imported]

    def derived_settings(self) -> Mapping[str, object]:
        if len(self.unit.steps) == 1:
            return self.unit.steps[0].fingerprint.settings
        settings = {}
        for index, (step, stand_in) in enumerate(zip(self.unit.steps, self._stand_ins, strict=True)):
            found = dict(step.fingerprint.settings)
            for extension in extensions.active:
                found.update(extension.facts(stand_in, greenpipe().cluster))
            settings.update({f"{name} of piped job {index + 1}": value for name, value in found.items()})
        return settings

    @cached_property
    def _stand_ins(self) -> list[Task]:
        stand_ins = [type.__call__(_InEnvironment) for _ in self.unit.steps]
        for stand_in, step in zip(stand_ins, self.unit.steps, strict=True):
            vars(stand_in).update(step.environment)
        return stand_ins

    def reasons_to_run(self) -> list[str]:
        return self.unit.reasons_to_run()

    def puts_off(self, reason: str) -> bool:
        """A Snakefile's jobs often share scratch files, and may not bear a second start."""
        self.unit.graph.notes.add(f"{self} will run again next time: {reason} during this run.")
        return True

    def takes_over(self) -> str | None:
        if not self.unit.is_up_to_date_for_snakemake():
            return None
        return "\n".join(step.command_text() for step in self.unit.steps)

    @property
    def keep_results(self) -> bool:
        return bool(self.cargo) or all(step.makes_only_files for step in self.unit.steps)

    def on_restored(self) -> None:
        """Snakemake's records must describe the result that is in place now."""
        for step in self.unit.steps:
            work = step.work(self.attempt)
            with marked_incomplete(work):
                finish(work)
        self.unit.succeeded()

    # What it asks for

    def request(self) -> dict[str, Any]:
        if self.cargo:
            return {"gpus": self.cargo.gpus}
        basis = self.attempt, [step.revision for step in self.unit.steps]
        if self._request[0] != basis:
            self._request = basis, requests.combined([step.request(self.attempt) for step in self.unit.steps])
        return self._request[1]

    @property
    def cluster(self) -> str | None:
        if not self.cargo and all(step.is_local_rule for step in self.unit.steps):
            return "local"
        return None

    @property
    def retries(self) -> int | None:
        return None if self.cargo else max(step.rule.restart_times or 0 for step in self.unit.steps) or None

    @cached_property
    def priority(self) -> float:  # type: ignore[override]
        return max(step.priority() for step in self.unit.steps)

    # Running

    def check(self) -> None:
        self.unit.graph.check(self.unit)
        if len(self.unit.steps) > 1:
            for stand_in in self._stand_ins:
                for extension in extensions.active:
                    extension.check(stand_in, self.cluster or greenpipe().cluster)

    def run(self) -> None:
        assert self.cargo
        running.run(self, self.cargo.works)
        if not self.cargo.outputs:  # what it prints is all that it gives
            with open(self.log_path(), errors="replace") as log:
                printed = "".join(line for line in log if not line.startswith("$ "))
            if printed:
                self.announce(printed.removesuffix(os.linesep))

    def trigger_event(self, event: str, *args: Any, **kwargs: Any) -> None:
        if event == luigi.Event.SUCCESS:
            self.unit.succeeded()
        super().trigger_event(event, *args, **kwargs)
