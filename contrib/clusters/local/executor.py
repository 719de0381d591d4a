"""The local plugin: warm processes on this machine, with tasks fitted to --workers by their cpus."""

import contextlib
import os
import resource
import selectors
import signal
import time
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection

import msgspec

from contrib.clusters.local.fork_server import KILLED, ForkServer
from contrib.clusters.local.supervisor import Death, kill_tree
from contrib.engine.base.resources import Request
from contrib.engine.observing.observer import Observer
from contrib.engine.worker.messages import (
    Ending,
    Needs,
    Order,
    Outcome,
    Reply,
    Report,
    Resume,
    decode_instruction,
    decode_report,
    encode,
)
from contrib.engine.worker.process import TaskProcess
from contrib.errors import UserError

_AMPLE_PROCESSES = 20_000
_PROCESSES_A_TASK = 10
"""A supervisor, the task's process, a shell and a short pipeline, and one idle pair."""
_MOST_PARKED = 100
"""Attempts that wait at a `yield` keep their process. Beyond this many, they start again from the top instead."""


class _Pipe:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def send(self, report: Report) -> None:
        self._connection.send_bytes(encode(report))

    def receive(self, *, wait: bool) -> Reply | None:
        if not wait and not self._connection.poll():
            return None
        reply = decode_instruction(self._connection.recv_bytes())
        assert not isinstance(reply, Order)
        return reply


def _serve(elsewhere: bool, connection: Connection, observer: Observer) -> None:
    with contextlib.suppress(EOFError, ConnectionError):
        connection.send_bytes(b"%d %d" % (os.getpid(), os.getppid()))
        process, link = TaskProcess(observer, elsewhere=elsewhere), _Pipe(connection)
        while True:
            order = decode_instruction(connection.recv_bytes())
            if isinstance(order, Order):  # anything else is a late reply to an attempt that has ended
                link.send(process.run(order, link))


def _most_at_once() -> int:
    """Return how many tasks fit within `ulimit -u`, beside the processes and threads that the user has already."""
    limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if limit == resource.RLIM_INFINITY or limit > _AMPLE_PROCESSES or os.getuid() == 0:
        return _AMPLE_PROCESSES
    import psutil

    others = (process.info for process in psutil.process_iter(["uids", "num_threads"]))
    used: int = sum(info["num_threads"] or 0 for info in others if info["uids"] and info["uids"].real == os.getuid())
    return max(1, (limit - used) // _PROCESSES_A_TASK)


def _cause_of_death(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"its process exited with code {code}"
    hint = "; was it out of memory?" if -code == signal.SIGKILL else ""
    return f"its process was killed by {signal.Signals(-code).name} ({signal.strsignal(-code)}){hint}"


@dataclass(eq=False)
class _Process:
    connection: Connection
    kind: tuple[str, int, bool]
    """The family that it serves, with how many cores, and whether it is observed."""
    pid: int = 0
    supervisor: int = 0
    tag: str | None = None
    parked: bool = False
    timeout: float | None = None
    deadline: float | None = None


def _has_message(process: _Process) -> bool:
    return not process.connection.closed and process.connection.poll()


class LocalExecutor:
    def __init__(self, workers: int, *, elsewhere: bool = False) -> None:
        self._cores = self._free = workers
        self._most = _most_at_once()
        self._fork_server = ForkServer(partial(_serve, elsewhere))
        self._busy: dict[str, _Process] = {}
        self._idle: list[_Process] = []
        self._by_supervisor: dict[int, _Process] = {}
        self._timed: set[_Process] = set()
        self._parked = 0
        self._reports: list[Report] = []

    def watch(self, selector: selectors.BaseSelector) -> None:
        self._selector = selector
        selector.register(self._fork_server.deaths, selectors.EVENT_READ, self._hear_of_death)

    def _cpus(self, request: Request) -> int:
        return min(request.cpus or self._cores, self._cores)

    def has_room(self, request: Request | None = None) -> bool:
        if len(self._busy) - self._parked >= self._most:
            return False
        return self._free >= (self._cpus(request) if request else 1)

    def start(self, order: Order) -> None:
        kind = order.family, self._cpus(order.request), order.observe
        process = next((process for process in reversed(self._idle) if process.kind == kind), None)
        if process:
            self._idle.remove(process)
        else:
            process = _Process(self._fork_server.spawn(order.libraries, observe=order.observe), kind)
            self._selector.register(process.connection, selectors.EVENT_READ, partial(self._hear, process))
        order.request = msgspec.structs.replace(order.request, cpus=kind[1])
        process.tag, process.timeout, self._busy[order.tag] = order.tag, order.timeout, process
        self._occupy(process)
        self._send(process, order)

    def _occupy(self, process: _Process) -> None:
        self._free -= process.kind[1]
        if process.timeout:
            process.deadline = time.monotonic() + process.timeout
            self._timed.add(process)

    def _vacate(self, process: _Process) -> None:
        self._timed.discard(process)
        if process.parked:
            self._parked -= 1
        else:
            self._free += process.kind[1]
        process.parked = False

    @staticmethod
    def _send(process: _Process, instruction: Order | Reply) -> None:
        with contextlib.suppress(OSError):  # it has died, and the fork server will say how
            process.connection.send_bytes(encode(instruction))

    def reply(self, tag: str, reply: Reply) -> None:
        if process := self._busy.get(tag):
            if isinstance(reply, Resume):
                self._vacate(process)
                self._occupy(process)
            self._send(process, reply)

    def _hear(self, process: _Process) -> None:
        if process.connection.closed:
            return
        try:
            message = process.connection.recv_bytes()
        except (EOFError, ConnectionError):
            self._disconnect(process)
            if not process.pid:
                self._could_not_start(process)
            return
        if not process.pid:
            process.pid, process.supervisor = map(int, message.split())
            self._by_supervisor[process.supervisor] = process
            return
        report = decode_report(message)
        if isinstance(report, Outcome):
            self._finish(process, report)
            # After very many items its heap is large, and stays so while it idles.
            self._rest(process, reusable=not (report.cause or report.spent or report.memoised))
            return
        self._reports.append(report)
        if isinstance(report, Needs):
            self._vacate(process)
            process.parked = True
            self._parked += 1
            if self._parked > min(_MOST_PARKED, self._most):
                self._kill(process, Outcome("", ending=Ending.PAUSED))

    def _could_not_start(self, process: _Process) -> None:
        """The user may have no more processes. If other tasks are running, this one tries again after them."""
        others = len(self._busy) - self._parked - 1
        self._most = max(1, min(self._most, others))
        if others or self._idle:
            for idle in list(self._idle):
                self._disconnect(idle)
            self._finish(process, Outcome("", ending=Ending.PAUSED))
        else:
            cause = "its process could not be started. Is `ulimit -u` reached?"
            self._finish(process, Outcome("", cause=cause, ending=Ending.DIED))

    def _finish(self, process: _Process, outcome: Outcome | None) -> None:
        if process.tag:
            del self._busy[process.tag]
            self._vacate(process)
            if outcome:
                outcome.tag = process.tag
                self._reports.append(outcome)
            process.tag = None

    def _rest(self, process: _Process, *, reusable: bool) -> None:
        self._idle.append(process)
        if not reusable:
            self._disconnect(process)
        elif len(self._idle) > min(2 * self._cores + 2, self._most):
            self._disconnect(self._idle[0])

    def _disconnect(self, process: _Process) -> None:
        """An idle process ends when its pipe does."""
        if process in self._idle:
            self._idle.remove(process)
        if not process.connection.closed:
            self._selector.unregister(process.connection)
            process.connection.close()

    def _hear_of_death(self) -> None:
        try:
            death: Death = self._fork_server.deaths.recv()
        except EOFError:
            raise UserError(KILLED) from None
        for process in list(self._busy.values()):  # its last report may still be in the pipe
            while process.supervisor in (0, death.supervisor) and _has_message(process):
                self._hear(process)
        dead = self._by_supervisor.pop(death.supervisor, None)
        if dead is None:
            return
        self._disconnect(dead)
        if death.privileged_program:
            self._finish(dead, Outcome("", ending=Ending.PAUSED, privileged_program=death.privileged_program))
        else:
            cause = _cause_of_death(death.status)
            self._finish(dead, Outcome("", cause=cause, ending=Ending.DIED, signal=death.status & 0x7F))

    def _kill(self, process: _Process, outcome: Outcome | None) -> None:
        if not process.pid:
            self._hear(process)
        if process.pid:
            kill_tree(process.pid)
        self._disconnect(process)
        self._finish(process, outcome)

    def stop(self, tag: str) -> None:
        if process := self._busy.get(tag):
            self._kill(process, None)

    def collect(self) -> tuple[list[Report], float]:
        patience = float("inf")
        for process in list(self._timed):
            left = (process.deadline or 0) - time.monotonic()
            patience = min(patience, max(left, 0))
            if left <= 0:
                self._kill(
                    process, Outcome("", cause=f"it timed out after {process.timeout:g} s", ending=Ending.TIMEOUT)
                )
        reports, self._reports = self._reports, []
        return reports, patience

    def close(self) -> None:
        for tag in list(self._busy):
            self.stop(tag)
        for process in list(self._idle):
            self._disconnect(process)
        self._fork_server.close()
