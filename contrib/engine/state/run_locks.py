"""Each run locks the names that it will write and read, so that two runs in one folder keep off each other's files.

A run has a folder under `runs/`, with a `claim` file that lists those names. It holds a lease on that file.
"""

import contextlib
import fcntl
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from contrib.engine.base.masking import masked_arguments
from contrib.engine.state import host_locks, leftovers
from contrib.engine.state.journal import Journal
from contrib.errors import UserError


class Holder(msgspec.Struct):
    run: str
    pid: int
    host: str
    command: str
    started: float

    def __str__(self) -> str:
        since = time.strftime("%H:%M", time.localtime(self.started))
        return f"`{self.command}` (process {self.pid} on {self.host}, since {since})"


class _Names(msgspec.Struct):
    writes: set[str]
    reads: set[str]


def command_line() -> str:
    if not sys.argv:
        return "python"
    return shlex.join([os.path.basename(sys.argv[0]), *masked_arguments(sys.argv[1:])])


@dataclass
class OtherRun:
    folder: str

    @property
    def claim(self) -> str:
        return os.path.join(self.folder, "claim")

    def is_alive(self) -> bool:
        if any(map(host_locks.is_in_force, host_locks.leases_on(self.claim))):
            return True
        # Where the kernel's locks reach other hosts, they also show a run that is suspended and renews no lease.
        try:
            with open(self.claim, "rb") as file:
                host_locks.flock_if_possible(file.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def is_over(self) -> bool:
        """Say whether it is dead. If so, make sure that it stays so. Call this while the journal is locked."""
        return not self.is_alive() and host_locks.remove_ended_leases(self.claim)

    def read(self) -> tuple[Holder | None, _Names]:
        holder, names = None, _Names(set(), set())
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError), open(self.claim, "rb") as file:
            holder = msgspec.json.decode(file.readline(), type=Holder)
            for line in file:
                more = msgspec.json.decode(line, type=_Names)
                names.writes |= more.writes
                names.reads |= more.reads
        return holder, names

    def sweep(self) -> None:
        """Remove what a dead run staged, and then its folder."""
        state = os.path.dirname(os.path.dirname(self.folder))
        live = (run for run in runs_in(state) if run.folder != self.folder and run.is_alive())
        busy = {name for run in live for name in run.read()[1].writes}
        leftovers.sweep(os.path.basename(self.folder), self.read()[1].writes, busy)
        shutil.rmtree(self.folder, ignore_errors=True)


def runs_in(state: str) -> list[OtherRun]:
    folder = os.path.join(state, "runs")
    return [OtherRun(os.path.join(folder, name)) for name in host_locks.listed(folder)]


@dataclass(frozen=True)
class Conflict:
    """Another run holds a file that this one needs."""

    run: OtherRun
    holder: Holder
    file: str


class RunLock:
    def __init__(self, journal: Journal, run: str, command: str) -> None:
        self.journal, self.state = journal, journal.folder
        self.writes: set[str] = set()
        self.folder = os.path.join(journal.folder, "runs", run)
        self._holder = Holder(run, os.getpid(), os.uname()[1], command, time.time())
        self._descriptor: int | None = None
        self._lease: host_locks.Lease | None = None

    def extend(self, writes: Iterable[str], reads: Iterable[str]) -> Conflict | None:
        """Lock these names too. If another run holds any of them, lock none and return the conflict."""
        wanted = _Names(set(writes), set(reads))
        with self.journal.locked():
            for other in runs_in(self.state):
                if other.folder != self.folder and not other.is_over():
                    holder, theirs = other.read()
                    shared = wanted.writes & (theirs.writes | theirs.reads) or wanted.reads & theirs.writes
                    if holder and shared:
                        return Conflict(other, holder, min(shared))
            if self._descriptor is None:
                self._descriptor = self._begin()
            os.write(self._descriptor, msgspec.json.encode(wanted) + b"\n")
            os.close(os.dup(self._descriptor))  # NFS sends what was written when a descriptor is closed
        self.writes |= wanted.writes
        return None

    def _begin(self) -> int:
        claim = OtherRun(self.folder).claim
        os.makedirs(self.folder, exist_ok=True)
        self._lease = host_locks.Lease(claim, self.journal.locked)
        descriptor = os.open(claim, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o666)
        host_locks.flock_if_possible(descriptor, fcntl.LOCK_EX)
        os.write(descriptor, msgspec.json.encode(self._holder) + b"\n")
        return descriptor

    @property
    def held(self) -> bool:
        return self._descriptor is not None

    def was_taken_over(self) -> bool:
        """Say whether a run on another host has taken this one for dead, and so may be using its files and jobs."""
        return self._lease is not None and not self._lease.holds()

    def require_held(self) -> None:
        if self.was_taken_over():
            raise UserError(
                f"This run has lost its lock in {os.path.relpath(self.state)}, so it stops. That happens if it is "
                f"suspended or cut off for {host_locks.SILENCE:.0f} s while another host runs here. Run it again."
            )

    def release(self) -> None:
        """Unlock everything. Remove this run's folder, and those of dead runs that left no jobs behind."""
        if self._descriptor is None or self._lease is None:
            return
        with self.journal.locked():
            host_locks.flock_if_possible(self._descriptor, fcntl.LOCK_UN)
            os.close(self._descriptor)
            self._lease.end()
            self._descriptor = self._lease = None
            for other in runs_in(self.state):
                if other.is_over() and not os.path.exists(os.path.join(other.folder, "jobs")):
                    other.sweep()
