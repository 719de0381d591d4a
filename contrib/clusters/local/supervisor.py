"""The supervisor is the parent of one task process. It observes that process, and reports how it has ended.

It must be an ancestor of all the task's processes, or it could not read their paths. It stays for as long as any of
them lives, a daemon too, because without it they could not open a file.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple

from contrib.engine.observing import messages, probe, seccomp
from contrib.engine.observing.calls import CallHandler, NeedsPrivileges
from contrib.engine.observing.observer import Observer, asking_through
from contrib.engine.observing.watch import Watch
from contrib.engine.worker import scratch

NOT_WANTED = "it is not to be observed"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_CALLS_IN_A_ROW = 100
_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Death(NamedTuple):
    supervisor: int
    status: int
    privileged_program: str = ""
    """The setuid program that the task was about to run, if that is why it was stopped."""


def kill_tree(leader: int) -> None:
    """Kill a task process and all that it started, also what has left its process group, as `timeout` does."""
    import psutil

    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGSTOP)
    family = []
    with contextlib.suppress(psutil.Error):
        family = [psutil.Process(leader), *psutil.Process(leader).children(recursive=True)]
    for process in family:
        with contextlib.suppress(psutil.Error):
            process.kill()
    _kill_session(leader)


def _kill_session(leader: int) -> None:
    """A process whose parent has exited is no longer in the tree, but is still in the session."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == leader:
                os.killpg(os.getpgid(pid), signal.SIGKILL)


def forked(body: Callable[[], object]) -> int:
    """Run `body` in a new process with a session of its own, and return that process's id."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # numeric libraries' idle threads do survive a fork
        if pid := os.fork():
            return pid
    code = 0
    try:
        os.setsid()
        body()
    except BaseException:
        traceback.print_exc()
        code = 1
    finally:
        os._exit(code)


def _start_observer(line: socket.socket, paused: memoryview, *, observe: bool) -> Observer:
    """In the task's process: install the filter, and hand its other end to the supervisor."""
    descriptors = []
    obstacle = NOT_WANTED
    if observe:
        try:
            descriptors = [seccomp.install_filter()]
        except OSError as error:
            obstacle = str(error.strerror)
    socket.send_fds(line, [obstacle.encode()], descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    connection = Connection(line.detach())
    return Observer(asking_through(connection), connection.recv_bytes().decode(), paused)


class Supervisor:
    def __init__(self, driver: Connection, busy: int) -> None:
        """`driver` takes the news of the death, and closes when the driver does. `busy` is held until we are done."""
        self._driver, self._busy = driver, busy
        self._poller = select.poll()
        self._listener = -1
        self._paused = messages.shared_integer()
        self._privileged_program = ""

    def run(self, work: Callable[[Observer], None], inherited: Connection, *, observe: bool) -> None:
        seccomp.libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        ours, theirs = socket.socketpair()
        supervisor = os.getpid()

        def start_worker() -> None:
            seccomp.libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            if os.getppid() != supervisor:  # it died before that, so nobody would answer our calls
                return
            ours.close()
            self._driver.close()
            os.close(self._busy)
            work(_start_observer(theirs, self._paused, observe=observe))

        self._worker = forked(start_worker)
        theirs.close()
        inherited.close()
        self._connect(ours)
        self._report(self._follow())
        self._serve_daemons()

    def _connect(self, line: socket.socket) -> None:
        obstacle, descriptors, _, _ = socket.recv_fds(line, 1000, 1)
        self._calls = None
        if descriptors:
            self._listener = descriptors[0]
            listener = seccomp.Listener(self._listener)
            self._calls = CallHandler(listener, self._paused)
            obstacle = probe.obstacle_to_reading(listener, self._worker).encode()
            self._poller.register(self._listener, select.POLLIN)
        self._watch = Watch(self._worker, None if obstacle else self._calls)
        self._line = Connection(line.detach())
        with contextlib.suppress(OSError):
            self._line.send_bytes(obstacle)
        self._signals, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_STOPPING):
            signal.signal(number, lambda *_: None)
        os.write(waker, bytes([signal.SIGCHLD]))  # it may have died already
        for descriptor in (self._signals, self._line.fileno(), self._driver.fileno()):
            self._poller.register(descriptor, select.POLLIN)

    def _follow(self) -> int:
        """Serve the task's process until it has ended, and return its wait status."""
        while True:
            only_a_call = [(self._listener, select.POLLIN)]
            timeout = self._sample_if_due()
            events = self._poller.poll(timeout)
            for _ in range(_CALLS_IN_A_ROW):
                if events != only_a_call:
                    break
                self._serve_call()
                events = self._poller.poll(timeout)
            status = self._handle(dict(events))
            if status is not None:
                return status

    def _sample_if_due(self) -> float | None:
        """Return the milliseconds until the next sample of the task's memory."""
        if self._watch.sample_at is None:
            return None
        if time.monotonic() >= self._watch.sample_at:
            self._watch.sample()
        return max(0, self._watch.sample_at - time.monotonic()) * 1000

    def _serve_call(self) -> None:
        assert self._calls
        try:
            self._calls.serve_one()
        except NeedsPrivileges as program:
            self._privileged_program = str(program)
            kill_tree(self._worker)
        if self._calls.relay and self._listener != self._calls.relay.waiting:
            self._poller.unregister(self._listener)
            self._listener = self._calls.relay.waiting
            self._poller.register(self._listener, select.POLLIN)

    def _handle(self, events: dict[int, int]) -> int | None:
        # A message was sent before any call that is waiting, so the call is served only when no message is left.
        if self._line.fileno() in events:
            self._hear()
        elif events.get(self._listener, 0) & select.POLLIN:
            self._serve_call()
        if self._driver.fileno() in events:
            self._poller.unregister(self._driver.fileno())
            kill_tree(self._worker)
        if self._signals in events:
            if not set(os.read(self._signals, 4096)).isdisjoint(_STOPPING):
                kill_tree(self._worker)
            return self._reap()
        return None

    def _hear(self) -> None:
        try:
            if seen := self._watch.answer(messages.decode_request(self._line.recv_bytes())):
                self._line.send_bytes(messages.encode(seen))
        except (EOFError, ConnectionError):
            self._poller.unregister(self._line.fileno())

    def _reap(self) -> int | None:
        """Wait for the children that have ended, inherited orphans too. Return the task process's status, if any."""
        found = None
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._worker:
                    found = ended[1]
        return found

    def _report(self, status: int) -> None:
        _kill_session(self._worker)  # what it left running in the background
        if status:
            scratch.sweep()
        with contextlib.suppress(OSError):
            self._driver.send(Death(os.getpid(), status, self._privileged_program))

    def _serve_daemons(self) -> None:
        """Let go of everything but the filter, and let each call go on until no process is left under it."""
        if self._calls is None:
            return
        self._calls.notes = None
        if self._calls.relay:
            self._calls.stop_relaying()
            self._listener = self._calls.relay.descriptor
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._reap()
        os.chdir("/")
        os.closerange(0, self._listener)
        os.closerange(self._listener + 1, os.sysconf("SC_OPEN_MAX"))
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        while not any(event & select.POLLHUP for _, event in poller.poll(1000)) and self._has_children():
            if poller.poll(0):
                self._calls.serve_one()

    @staticmethod
    def _has_children() -> bool:
        """Before Linux 5.9, the filter does not say when its last process has gone."""
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        return True
