"""The executors of one run, opened as tasks need them, and the choice of one for each task."""

import contextlib
import selectors
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from contrib.engine.claims import Claim
from contrib.engine.graph import Kind, Node
from contrib.engine.messages import Executor, Report
from contrib.engine.resources import Request, request_of
from contrib.engine.settings import greenpipe


@dataclass(frozen=True)
class Site:
    """What an executor may need to know of its run."""

    run: str
    claim: Claim
    settings: greenpipe
    workers: int
    note: Callable[[str], None]
    may_want: Callable[[str, str], bool]
    """Whether the task with this key may be sent to this cluster."""


class Places(Protocol):
    def open(self, name: str, site: Site) -> Executor: ...

    def inherit(self, site: Site, writes: set[str] | None) -> list[tuple[str, Executor]]: ...


def placement(node: Node, settings: greenpipe) -> tuple[str, Request]:
    request = request_of(node.task)
    if settings.debug:
        return "local", request
    if request.cluster:
        return request.cluster, request
    # A plain task with no files for outputs, or one of luigi.contrib's, talks to some service from here.
    from_here = node.kind is not Kind.OURS and (
        not node.outputs
        or not all(artifact.tracked for artifact in node.outputs)
        or any(base.__module__.startswith("luigi.contrib") for base in type(node.task).__mro__)
    )
    return "local" if from_here else settings.cluster, request


class Fleet:
    def __init__(self, places: Places, site: Site) -> None:
        self._places, self.site = places, site
        self._selector = selectors.DefaultSelector()
        self._executors: dict[str, Executor] = {}

    def __getitem__(self, name: str) -> Executor:
        if name not in self._executors:
            self._add(name, self._places.open(name, self.site))
        return self._executors[name]

    def _add(self, name: str, executor: Executor) -> None:
        self._executors[name] = executor
        executor.watch(self._selector)

    def inherit(self, writes: set[str]) -> None:
        """Take over the jobs of the last dead run that wanted these files, and cancel those of older ones."""
        for name, executor in self._places.inherit(self.site, writes):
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
