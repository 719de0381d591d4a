"""The fork server is forked before the driver has any thread or connection. Every local task process forks from it.

Each task process gets a supervisor, which kills it when the driver goes. So not even `kill -9` leaves one behind.
"""

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, wait

import msgspec

from contrib.clusters.local.supervisor import Death, Supervisor, forked
from contrib.engine.observing.observer import Observer
from contrib.engine.worker.process import limit_threads
from contrib.errors import UserError

_FORK_SAFE = {
    *("numpy", "scipy", "pandas", "pyarrow", "uproot", "awkward", "hist", "iminuit", "numba"),
    *("matplotlib", "mplhep", "sklearn", "dask", "yaml"),
}
"""Libraries that the fork server imports once for all the processes that need them."""
_REQUEST_BYTES = 1 << 16
KILLED = "The process that starts local tasks was killed."
Serve = Callable[[Connection, Observer], None]


class ForkServer:
    """The driver's end. `deaths` gives a `Death` for each task process that ends."""

    def __init__(self, serve: Serve) -> None:
        self._requests, requests = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        ours, theirs = socket.socketpair()
        self._all_done, busy = os.pipe()

        def live() -> None:
            self._requests.close()
            ours.close()
            os.close(self._all_done)
            _ForkLoop(requests, Connection(theirs.detach()), busy, serve).live()

        self._pid = forked(live)
        requests.close()
        theirs.close()
        os.close(busy)
        self.deaths = Connection(ours.detach())

    def spawn(self, libraries: list[str], *, observe: bool) -> Connection:
        """Start a task process without waiting for it. Its first message has its own id and its supervisor's."""
        ours, theirs = socket.socketpair()
        wanted = [name for name in libraries if name.partition(".")[0] in _FORK_SAFE][:1000]
        with theirs:
            try:
                socket.send_fds(self._requests, [msgspec.msgpack.encode([wanted, observe])], [theirs.fileno()])
            except ConnectionError:
                raise UserError(KILLED) from None
        return Connection(ours.detach())

    def close(self) -> None:
        """Wait until every task process has ended."""
        self.deaths.close()
        self._requests.close()
        with open(self._all_done, "rb") as pipe:
            pipe.read()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


class _ForkLoop:
    def __init__(self, requests: socket.socket, driver: Connection, busy: int, serve: Serve) -> None:
        self._requests, self._driver, self._busy, self._serve = requests, driver, busy, serve
        self._woken, self._waker = socket.socketpair()
        self._tried: set[str] = set()

    def live(self) -> None:
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: sys.exit())
        limit_threads(1)
        with contextlib.suppress(SystemExit, ConnectionError):
            while self._driver not in (ready := wait([self._driver, self._requests, self._woken])):
                if self._woken in ready:
                    self._woken.recv(4096)
                    self._reap()
                if self._requests in ready:
                    self._spawn()
        signal.set_wakeup_fd(-1)  # or a child that ends after the sockets are closed would cause a traceback

    def _reap(self) -> None:
        """A supervisor reports its task's death by itself, unless it has been killed."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[1]:
                    self._driver.send(Death(*ended))

    def _spawn(self) -> None:
        message, (descriptor,), _, _ = socket.recv_fds(self._requests, _REQUEST_BYTES, 1)
        os.set_inheritable(descriptor, False)
        libraries, observe = msgspec.msgpack.decode(message)
        for name in libraries:
            self._preload(name)
        gc.freeze()  # or each child's collector would touch, and so copy, every page
        connection = Connection(descriptor)

        def supervise() -> None:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
                signal.signal(number, signal.SIG_DFL)
            for inherited in (self._requests, self._woken, self._waker):
                inherited.close()
            gc.enable()
            supervisor = Supervisor(self._driver, self._busy)
            with contextlib.suppress(BlockingIOError):
                supervisor.run(lambda observer: self._serve(connection, observer), connection, observe=observe)

        # If the user may have no more processes, the driver sees the connection close, and uses fewer.
        with connection, contextlib.suppress(BlockingIOError):
            forked(supervise)

    def _preload(self, dotted: str) -> None:
        parts = dotted.split(".")
        for name in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
            if name not in self._tried:
                self._tried.add(name)
                with contextlib.suppress(Exception):  # a function's name, or a fault that the task will report
                    importlib.import_module(name)
