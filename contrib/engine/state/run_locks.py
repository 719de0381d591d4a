"""Each run locks the names that it will write and read, so that two runs in one folder keep off each other's files.

A run has a folder under `runs/`, and holds a lock on the `claim` file in it. The lock goes when the process does.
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
from contrib.engine.state.journal import Journal
from contrib.files import STAGING_PREFIX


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

    def is_alive(self) -> bool:
        try:
            with open(os.path.join(self.folder, "claim"), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def read(self) -> tuple[Holder | None, _Names]:
        holder, names = None, _Names(set(), set())
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError), open(f"{self.folder}/claim", "rb") as file:
            holder = msgspec.json.decode(file.readline(), type=Holder)
            for line in file:
                more = msgspec.json.decode(line, type=_Names)
                names.writes |= more.writes
                names.reads |= more.reads
        return holder, names

    def sweep(self) -> None:
        """Remove what a dead run staged, and then its folder."""
        run = os.path.basename(self.folder)
        prefix = f"{STAGING_PREFIX}{run}-"
        for parent in {os.path.dirname(name) or "." for name in self.read()[1].writes}:
            with contextlib.suppress(OSError):
                for name in os.listdir(parent):
                    if name.startswith(prefix):
                        shutil.rmtree(os.path.join(parent, name), ignore_errors=True)
        shutil.rmtree(self.folder, ignore_errors=True)


def runs_in(state: str) -> list[OtherRun]:
    folder = os.path.join(state, "runs")
    if not os.path.isdir(folder):
        return []
    return [OtherRun(os.path.join(folder, name)) for name in os.listdir(folder)]


@dataclass(frozen=True)
class Conflict:
    """Another run holds a file that this one needs."""

    run: OtherRun
    holder: Holder
    file: str


class RunLock:
    def __init__(self, journal: Journal, run: str, command: str) -> None:
        self._journal, self.state = journal, journal.folder
        self.writes: set[str] = set()
        self.folder = os.path.join(journal.folder, "runs", run)
        self._holder = Holder(run, os.getpid(), os.uname()[1], command, time.time())
        self._descriptor: int | None = None

    def extend(self, writes: Iterable[str], reads: Iterable[str]) -> Conflict | None:
        """Lock these names too. If another run holds any of them, lock none and return the conflict."""
        wanted = _Names(set(writes), set(reads))
        with self._journal.locked():
            for other in runs_in(self._journal.folder):
                if other.folder != self.folder and other.is_alive():
                    holder, theirs = other.read()
                    shared = wanted.writes & (theirs.writes | theirs.reads) or wanted.reads & theirs.writes
                    if holder and shared:
                        return Conflict(other, holder, min(shared))
            if self._descriptor is None:
                os.makedirs(self.folder, exist_ok=True)
                flags = os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
                self._descriptor = os.open(os.path.join(self.folder, "claim"), flags, 0o666)
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
                os.write(self._descriptor, msgspec.json.encode(self._holder) + b"\n")
            os.write(self._descriptor, msgspec.json.encode(wanted) + b"\n")
        self.writes |= wanted.writes
        return None

    @property
    def held(self) -> bool:
        return self._descriptor is not None

    def release(self) -> None:
        """Unlock everything. Remove this run's folder, and those of dead runs that left no jobs behind."""
        if self._descriptor is None:
            return
        with self._journal.locked():
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            os.close(self._descriptor)
            self._descriptor = None
            for other in runs_in(self._journal.folder):
                if not other.is_alive() and not os.path.exists(os.path.join(other.folder, "jobs")):
                    other.sweep()
