"""The base of every task that is rerun exactly when something it depends on has changed."""

import contextlib
import copy
import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeVar

import luigi
from luigi.task import MixinNaiveBulkComplete, flatten

from contrib.engine.base import extensions, luigi_patches, resources
from contrib.engine.base.masking import masked_text
from contrib.engine.base.naming import key_of
from contrib.engine.base.nesting import listed, rebuilt
from contrib.engine.base.settings import usable_cores
from contrib.engine.outputs.artifacts import artifact_of
from contrib.engine.planning.plan import is_complete
from contrib.engine.planning.tracked_task import TrackedTask
from contrib.engine.worker import attempt, memoise, shell, shell_template
from contrib.engine.worker.messages import Order
from contrib.errors import UserError, did_you_mean

T = TypeVar("T", bound=luigi.Task)


_many_outputs: dict[tuple[str, str | None], Any] = {}


def _planned_output(task: luigi.Task, planned: dict[str, str | None]) -> Any:
    """Return a required task's output, if it is the planned one. A glob in requires() may match other files by now."""
    key = key_of(task)
    if (key, planned.get(key)) in _many_outputs:
        return copy.copy(_many_outputs[key, planned[key]])
    output = listed(task.output())
    if key not in planned:
        for artifact in map(artifact_of, flatten(output)):
            if artifact.tracked and artifact.name not in planned:
                raise UserError(f"requires() now includes {artifact.name}, which it did not when planned. Run again.")
    elif all(type(target) is luigi.LocalTarget for target in flatten(output)):
        _many_outputs[key, planned[key]] = copy.copy(output)  # for the next of its many readers
    return output


class Task(MixinNaiveBulkComplete, TrackedTask):
    """A Luigi task with a fingerprint, staged outputs, a log and `shell`.

    Each setting below may be a class attribute or a property. Those up to `retries` can also be set in the family's
    section of luigi.cfg, and do not count in the fingerprint.
    """

    cpus: ClassVar[Any] = 1
    """A number, or "all"."""
    memory: ClassVar[Any] = None
    walltime: ClassVar[Any] = None
    gpus: ClassVar[Any] = None
    partition: ClassVar[Any] = None
    cluster: ClassVar[Any] = None
    """Pins the task to one cluster, or with "local" keeps it off them."""
    cluster_options: ClassVar[Any] = None
    """Lines passed to the cluster as they are."""
    retries: ClassVar[Any] = None
    container: ClassVar[Any] = None
    """An image in which its commands run: "docker://..." or a SIF file."""
    conda: ClassVar[Any] = None
    """An environment file, for the conda environment in which its commands run."""
    modules: ClassVar[Any] = ()
    """Environment modules to load for its commands, such as "bwa/0.7.17"."""

    ignore_unconsumed = set(resources.NAMES)

    def __repr__(self) -> str:
        return vars(self).get("_key") or key_of(self)

    def _is_up_to_date(self) -> bool:
        return is_complete(self)

    def input(self) -> Any:
        if "_input" in vars(self):
            return copy.copy(vars(self)["_input"])
        order = self._order()
        if order is None or super().input.__qualname__ != luigi.Task.input.__qualname__:
            return super().input()
        planned = dict(order.inputs)
        assert attempt.current
        with attempt.current.engines_own():  # the driver has made the same calls, and has judged their results
            return self._planned_input(order, planned)

    def _planned_input(self, order: Order, planned: dict[str, str | None]) -> Any:
        required = listed(self.requires())
        tasks = flatten(required)
        if len(tasks) < order.required and luigi_patches.needs_only_what_it_requires(self):
            raise UserError(f"requires() now gives {len(tasks):,} tasks, and gave {order.required:,} when planned.")
        targets = rebuilt(required, (_planned_output(task, planned) for task in tasks))
        vars(self)["_input"] = copy.copy(targets)
        return targets

    def _order(self) -> Order | None:
        running = attempt.current
        return running.order if running and "output" in vars(self) else None

    @property
    def threads(self) -> int:
        """The cores that this attempt really has: `cpus`, fitted to the machine."""
        return int(os.environ.get("GREENPIPE_CPUS") or resources.request_of(self).cpus or usable_cores())

    def shell(self, command: str, /, **values: Any) -> None:
        """Run a command in bash with `-euo pipefail`. Every value filled in is quoted.

        `{input}`, `{output}`, `{cpus}`, `{log}`, the task's parameters and attributes, and `values` can be named, with
        `{input[0]}` or `{input.data}` for a part. A list gives a word for each item.
        """
        filled = shell_template.fill(command, lambda name: self._field(name, values))
        filled = filled._replace(shown=masked_text(filled.shown, self))
        print("$", filled.shown, flush=True)
        running = attempt.current
        if running:
            filled = running.prepare_command(filled)
        with contextlib.ExitStack() as wrappers:
            prefix: list[str] = []
            for extension in extensions.active:
                prefix += wrappers.enter_context(extension.command(self))
            shell.run(filled, prefix, running.order.tag if running else "")

    def _field(self, name: str, values: dict[str, Any]) -> Any:
        """Return the value of `{name}` in a command."""
        if name in values:
            return values[name]
        if name in ("input", "output"):
            method = "requires" if name == "input" else "output"
            if not self._overrides(method) and not self._overrides(name):
                raise UserError(f"its command names {{{name}}}, and the task has no {method}().")
            return getattr(self, name)()
        if name in ("self", "cpus", "log") and name not in self.param_kwargs:
            return {"self": self, "cpus": self.threads, "log": _Logs(self)}[name]
        if name and hasattr(self, name):
            return getattr(self, name)
        if advice := did_you_mean(name, ["input", "output", "cpus", *self.param_kwargs, *values]):
            raise _UnknownName(advice.strip())
        raise KeyError(name)

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Task, method)

    def log_path(self, name: str | None = None) -> str:
        """This task's log, or a further one with a name. Logs are kept when a task fails."""
        order = self._order()
        if order is None:
            raise UserError("log_path() is for use while the task runs.")
        return f"{order.log.removesuffix('.log')}.{name}.log" if name else order.log

    def scratch(self) -> str:
        """A private folder in the node's $TMPDIR, removed when this attempt ends."""
        if attempt.current is None:
            raise UserError("scratch() is for use while the task runs.")
        return attempt.current.scratch()

    def announce(self, text: str) -> None:
        """Show a line on screen. It is shown again whenever this task is asked for and found up to date."""
        print(text)
        if attempt.current:
            attempt.current.tell("announce", text)

    def memoise(
        self, stamps: Mapping[str, str], compute: memoise.Compute, files: Iterable[str] | None = None
    ) -> dict[str, bytes]:
        """A result for each key of `stamps`. `compute(keys)` yields (key, result) for the stale keys only.

        An item is stale when its stamp, or this task's code, parameters or config, changed since the last success.
        Whatever else a result depends on belongs in its stamp. Or give the `files` that the stamps stand for: then
        any other file that the task is seen to read counts for all items.
        """
        if attempt.current:
            return attempt.current.memoise(stamps, compute, files)
        return dict(compute(list(stamps)))

    def provenance(self) -> dict[str, Any]:
        """Digests of what this attempt runs from, fit for writing into a result: equal runs give equal ones."""
        order = self._order()
        return {"recipe": order.recipe, "inputs": dict(order.inputs)} if order else {}


class _UnknownName(UserError, KeyError):
    __str__ = UserError.__str__


class _Logs:
    """`{log}` and `{log.report}` in a command."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def __getattr__(self, name: str) -> str:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._task.log_path(name)

    def __format__(self, spec: str) -> str:
        return self._task.log_path()


class SlurmTask(Task):
    """A task that always runs on Slurm."""

    cluster: ClassVar[Any] = "slurm"


class HTCondorTask(Task):
    """A task that always runs on HTCondor."""

    cluster: ClassVar[Any] = "htcondor"


def run_after(task: T, *others: luigi.Task) -> T:
    """A copy of `task` that starts only once `others` have ended, for a `requires()` that sets an order."""
    ordered = copy.copy(task)
    vars(ordered)["_run_after"] = others
    return ordered
