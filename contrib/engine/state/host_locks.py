"""Locks that hold across hosts on any shared file system. `flock` may hold on one host only, or not exist.

A process holds a lock through a lease: an empty file whose name says which process it is. On the same machine, the
lease lasts as long as that process does. Other machines cannot see the process, so it touches the file every few
seconds, and they take a lease that has been silent for half a minute to be over.
"""

import contextlib
import errno
import fcntl
import functools
import itertools
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from contrib.digests import digest_of
from contrib.engine.state.file_view import visible

SILENCE = 30.0
"""Seconds after which a lease from another machine is over."""
_RENEW_EVERY = 3.0
_HELD_BY = ".held-by."
_serials = itertools.count()
_held: dict[str, "Lease"] = {}


def _kernel_says(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _birth(pid: int) -> str:
    """Return when a process started, which tells it from a later one with its id. It is empty for an ended one."""
    try:
        os.kill(pid, 0)
    except OSError:
        return ""
    fields = _kernel_says(f"/proc/{pid}/stat").rpartition(")")[2].split()
    if not fields:  # this is not Linux
        return "0"
    if fields[0] == "Z":
        return ""
    return fields[19]


class Process(NamedTuple):
    """A process, named so that any machine can tell whether it is one of its own."""

    host: str
    boot: str
    space: str
    """The user and the container. A process may be unable to see those of others."""
    pid: int
    birth: str

    def __str__(self) -> str:
        return "-".join(map(str, self))

    @classmethod
    def named(cls, text: str) -> "Process":
        host, boot, space, pid, birth = text.split("-")
        return cls(host, boot, space, int(pid), birth)

    @property
    def is_here(self) -> bool:
        here = this_process()
        return (self.host, self.boot, self.space) == (here.host, here.boot, here.space)

    @property
    def has_ended(self) -> bool:
        """Say whether it is known to have ended. That is never so for a process on another machine."""
        return self.is_here and _birth(self.pid) != self.birth


@functools.cache
def this_process() -> Process:
    space = [os.getuid()]
    with contextlib.suppress(OSError):
        space.append(os.stat("/proc/self/ns/pid").st_ino)
    facts = os.uname().nodename, _kernel_says("/proc/sys/kernel/random/boot_id"), space
    host, boot, space_digest = (digest_of(fact)[:6] for fact in facts)
    return Process(host, boot, space_digest, os.getpid(), _birth(os.getpid()))


class Lease:
    """This process's claim on `name`. Whoever ends a silent lease holds `guard` meanwhile."""

    def __init__(self, name: str, guard: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext) -> None:
        self.path = f"{name}{_HELD_BY}{this_process()}.{next(_serials)}"
        self._guard = guard
        self._renewed = time.time()
        self.was_lost = False
        _held[self.path] = self
        try:
            os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666))
        except BaseException:
            self.end()
            raise
        _start_renewing()

    def _is_late(self) -> bool:
        return time.time() - self._renewed > SILENCE / 2

    def renew(self) -> None:
        with contextlib.ExitStack() as guarded:
            if self._is_late():  # another machine may be ending it this instant
                guarded.enter_context(self._guard())
            now = time.time()
            try:
                os.utime(self.path)
            except FileNotFoundError:
                self.was_lost = True
            self._renewed = now

    def holds(self) -> bool:
        """Say whether the lease still holds. It may not, if this process has been suspended or cut off."""
        if self._is_late():
            self.renew()
        return not self.was_lost

    def end(self) -> None:
        _remove(self.path)
        _held.pop(self.path, None)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _renew_for_ever() -> None:
    while True:
        time.sleep(_RENEW_EVERY)
        for lease in list(_held.values()):
            with contextlib.suppress(OSError):
                lease.renew()


@functools.cache
def _start_renewing() -> None:
    threading.Thread(target=_renew_for_ever, name="leases", daemon=True).start()


for _forget in (_held.clear, this_process.cache_clear, _start_renewing.cache_clear):
    os.register_at_fork(after_in_child=_forget)


def listed(folder: str) -> list[str]:
    """Return the names that are in a folder now, or none if it does not exist."""
    try:
        if visible(folder):
            return os.listdir(folder)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE):
            raise
    return []


def leases_on(name: str) -> list[str]:
    folder, start = os.path.split(name + _HELD_BY)
    return [os.path.join(folder, entry) for entry in listed(folder or ".") if entry.startswith(start)]


def _server_time(folder: str) -> float:
    """Return the time by the clock that dates this folder's files, which may differ from this machine's."""
    try:
        os.utime(folder)
    except OSError:
        return time.time()
    return os.stat(folder).st_mtime


def is_in_force(lease: str) -> bool:
    holder = Process.named(lease.rpartition(_HELD_BY)[2].partition(".")[0])
    if holder == this_process():
        return lease in _held
    if holder.is_here:
        return not holder.has_ended
    now = _server_time(os.path.dirname(lease) or ".")
    try:
        with open(lease, "rb") as file:  # unlike a plain stat, this asks the server
            return now - os.fstat(file.fileno()).st_mtime < SILENCE
    except FileNotFoundError:
        return False


def remove_ended_leases(name: str, *, ours: str = "") -> bool:
    """Remove the leases on `name` that are over. Return whether none but `ours` is left."""
    free = True
    for lease in leases_on(name):
        if lease == ours:
            continue
        if is_in_force(lease):
            free = False
        else:
            _remove(lease)
    return free


@contextlib.contextmanager
def exclusive(name: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait until no other process holds `name`, and hold it. The lease lies beside that path, in an existing folder.

    Each process first makes its lease and then looks for others. So of two that come together, at least one sees the
    other, and steps back.
    """
    pause = 0.0
    while True:
        lease = Lease(name)
        try:
            if remove_ended_leases(name, ours=lease.path):
                yield
                return
        finally:
            lease.end()
        if not pause:
            on_wait()
        pause = min(0.5, 0.005 + pause * 1.3)
        time.sleep(random.SystemRandom().uniform(0, pause))


def flock_if_possible(descriptor: int, how: int) -> None:
    """Take a kernel lock as well, where the file system has them. It is never the only protection."""
    try:
        fcntl.flock(descriptor, how)
    except BlockingIOError:
        raise
    except OSError:
        pass
