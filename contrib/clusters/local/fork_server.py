"""The fork server is forked before the driver has any thread or connection. Every local task process forks from it.

It outlives the driver just long enough to kill them all, so not even `kill -9` leaves a process behind.
"""

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import NoReturn

import msgspec

from contrib.engine.worker import scratch
from contrib.engine.worker.process import limit_threads

_FORK_SAFE = {
    *("numpy", "scipy", "pandas", "pyarrow", "uproot", "awkward", "hist", "iminuit", "numba"),
    *("matplotlib", "mplhep", "sklearn", "dask", "yaml"),
}
"""Libraries that the fork server imports once for all the processes that need them."""
_REQUEST_BYTES = 1 << 16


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
    import psutil

    for pid in psutil.pids():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == leader:
                os.killpg(os.getpgid(pid), signal.SIGKILL)


def _forked(body: Callable[[], object]) -> int:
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


class ForkServer:
    """The driver's end. `deaths` gives (process id, wait status) for each task process that ends."""

    def __init__(self, serve: Callable[[Connection], None]) -> None:
        self._requests, requests = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        ours, theirs = socket.socketpair()

        def live() -> None:
            self._requests.close()
            ours.close()
            _ForkLoop(requests, Connection(theirs.detach()), serve).live()

        self._pid = _forked(live)
        requests.close()
        theirs.close()
        self.deaths = Connection(ours.detach())

    def spawn(self, libraries: list[str]) -> Connection:
        """Start a task process without waiting for it. Its first message is its process id."""
        ours, theirs = socket.socketpair()
        wanted = [name for name in libraries if name.partition(".")[0] in _FORK_SAFE][:1000]
        with theirs:
            socket.send_fds(self._requests, [msgspec.msgpack.encode(wanted)], [theirs.fileno()])
        return Connection(ours.detach())

    def close(self) -> None:
        self.deaths.close()
        self._requests.close()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


class _ForkLoop:
    def __init__(self, requests: socket.socket, driver: Connection, serve: Callable[[Connection], None]) -> None:
        self._requests, self._driver, self._serve = requests, driver, serve
        self._children: set[int] = set()
        self._woken, self._waker = socket.socketpair()
        self._tried: set[str] = set()

    def live(self) -> NoReturn:
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: sys.exit())
        limit_threads(1)
        try:
            while self._driver not in (ready := wait([self._driver, self._requests, self._woken])):
                if self._woken in ready:
                    self._woken.recv(4096)
                    self._reap()
                if self._requests in ready:
                    self._spawn()
        finally:
            for child in self._children:
                kill_tree(child)
            for child in self._children:
                os.waitpid(child, 0)
            if self._children:
                scratch.sweep()
            os._exit(0)

    def _reap(self) -> None:
        for child in list(self._children):
            pid, status = os.waitpid(child, os.WNOHANG)
            if pid:
                self._children.remove(pid)
                _kill_session(pid)  # what it left running in the background
                if status:
                    scratch.sweep()
                self._driver.send((pid, status))

    def _spawn(self) -> None:
        message, (descriptor,), _, _ = socket.recv_fds(self._requests, _REQUEST_BYTES, 1)
        os.set_inheritable(descriptor, False)
        for name in msgspec.msgpack.decode(message):
            self._preload(name)
        gc.freeze()  # or each child's collector would touch, and so copy, every page

        def work() -> None:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
                signal.signal(number, signal.SIG_DFL)
            for inherited in (self._requests, self._driver, self._woken, self._waker):
                inherited.close()
            gc.enable()
            self._serve(Connection(descriptor))

        self._children.add(_forked(work))
        os.close(descriptor)

    def _preload(self, dotted: str) -> None:
        parts = dotted.split(".")
        for name in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
            if name not in self._tried:
                self._tried.add(name)
                with contextlib.suppress(Exception):  # a function's name, or a fault that the task will report
                    importlib.import_module(name)
