"""--debug: tasks run one at a time in the driver's own process, on its terminal, so that `breakpoint()` works."""

import os
import selectors

import msgspec

from contrib.engine.base.resources import Request
from contrib.engine.observing.observer import Observer
from contrib.engine.observing.watch import Watch
from contrib.engine.run.executors import RunContext
from contrib.engine.worker import attempt, snapshot
from contrib.engine.worker.messages import Order, Reply, Report


class _Pausing:
    """There is no second process to wait in, so a task that yields starts again once its dependencies are done."""

    def __init__(self, reports: list[Report]) -> None:
        self.send = reports.append

    def receive(self, *, wait: bool) -> Reply | None:
        return None


class DebugExecutor:
    def __init__(self, context: RunContext) -> None:
        self._cores = context.workers
        self._next: Order | None = None
        self._observer = Observer(Watch(os.getpid()).answer, "--debug runs it in the driver's process")

    def watch(self, selector: selectors.BaseSelector) -> None:
        """It has nothing to wait for."""

    def has_room(self, request: Request | None = None) -> bool:
        return self._next is None

    def start(self, order: Order) -> None:
        order.request = msgspec.structs.replace(order.request, cpus=min(order.request.cpus or self._cores, self._cores))
        self._next = order

    def reply(self, tag: str, reply: Reply) -> None:
        """No attempt is alive between turns."""

    def stop(self, tag: str) -> None:
        self._next = None

    def collect(self) -> tuple[list[Report], float]:
        reports: list[Report] = []
        if order := self._next:
            self._next, environment = None, dict(os.environ)
            os.environ["GREENPIPE_CPUS"] = str(order.request.cpus)
            os.makedirs(os.path.dirname(order.log), exist_ok=True)
            with open(order.log, "w") as log:
                log.write("Run with --debug, so its output went to the terminal.\n")
            try:
                reports.append(attempt.Attempt(order, _Pausing(reports), self._observer).run())
            finally:
                snapshot.deactivate()
                os.environ.clear()
                os.environ.update(environment)
        return reports, 0 if reports else float("inf")

    def close(self) -> None:
        self._next = None
