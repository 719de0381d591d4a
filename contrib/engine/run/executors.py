"""The executors of one run, opened as tasks need them, and the choice of one for each task."""

import contextlib
import selectors
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from contrib.engine.base.resources import Request, request_of
from contrib.engine.base.settings import greenpipe
from contrib.engine.planning.graph import Kind, Node
from contrib.engine.state.run_locks import RunLock
from contrib.engine.worker.messages import Executor, Report


@dataclass(frozen=True)
class RunContext:
    """What an executor may need to know of its run."""

    run: str
    lock: RunLock
    settings: greenpipe
    workers: int
    note: Callable[[str], None]
    may_want: Callable[[str, str], bool]
    """Whether the task with this key may be sent to this cluster."""
    leaves_jobs: Callable[[], bool] = lambda: False
    """Whether the run is ending because its host is, so that its cluster jobs should go on for the next run."""
    jobs: dict[str, dict[str, tuple[str, str]]] = field(default_factory=dict)
    """For each cluster, the phase of each live job and the reason for it."""


class ExecutorFactory(Protocol):
    def open(self, name: str, context: RunContext) -> Executor: ...

    def inherit(self, context: RunContext, writes: set[str] | None) -> list[tuple[str, Executor]]: ...


def placement(node: Node, settings: greenpipe) -> tuple[str, Request]:
    """Return the cluster on which a task runs, and what it asks for there."""
    request = request_of(node.task)
    if settings.debug:
        return "local", request
    if request.cluster:
        return request.cluster, request
    if node.kind is not Kind.TRACKED and _talks_to_a_service(node):
        return "local", request
    return settings.cluster, request


def _talks_to_a_service(node: Node) -> bool:
    """A plain task does so if its outputs are not files, or if it is one of luigi.contrib's. Nodes may lack access."""
    if not node.outputs or not all(artifact.tracked for artifact in node.outputs):
        return True
    return any(base.__module__.startswith("luigi.contrib") for base in type(node.task).__mro__)


class Executors:
    def __init__(self, factory: ExecutorFactory, context: RunContext) -> None:
        self._factory, self.context = factory, context
        self._selector = selectors.DefaultSelector()
        self._executors: dict[str, Executor] = {}

    def __getitem__(self, name: str) -> Executor:
        if name not in self._executors:
            self._add(name, self._factory.open(name, self.context))
        return self._executors[name]

    def _add(self, name: str, executor: Executor) -> None:
        self._executors[name] = executor
        executor.watch(self._selector)

    def inherit(self, writes: set[str]) -> None:
        """Take over the jobs of the last dead run that wanted these files, and cancel those of older ones."""
        for name, executor in self._factory.inherit(self.context, writes):
            if name in self._executors:
                executor.close()
            else:
                self._add(name, executor)

    def wait(self, longest: float) -> list[Report]:
        reports, longest = self._collect(longest)
        if not reports:
            for key, _ in self._selector.select(longest):
                key.data()
            reports = self._collect(0)[0]
        return reports

    def _collect(self, longest: float) -> tuple[list[Report], float]:
        reports = []
        for executor in self._executors.values():
            news, patience = executor.collect()
            reports += news
            longest = min(longest, patience)
        return reports, longest

    def close(self) -> None:
        with contextlib.ExitStack() as each:
            for executor in self._executors.values():
                each.callback(executor.close)
        self._selector.close()
