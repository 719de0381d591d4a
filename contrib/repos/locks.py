"""The store's lock files, and keeping hosts apart where their locks do not reach each other.

SQLite destroys a database that two hosts use without seeing each other's locks. So on a network file system each
connection first leaves a locked note in `locks/hosts`, and then reads the notes of the others.
"""

import contextlib
import enum
import errno
import fcntl
import os
import random
import time
from collections.abc import Iterator
from typing import NamedTuple

from contrib.engine.state import file_view
from contrib.errors import UserError
from contrib.repos import sharing

_PATIENCE = 5
"""Seconds to wait for another host, which is enough for a short command to end."""
_SHARED_LOCKS = {"nfs", "nfs4", "lustre", "gpfs", "ceph"}
_HOST_OPTIONS = {"nolock", "local_lock=all", "local_lock=flock", "local_lock=posix", "localflock", "nobrl"}
_ADVICE = "Keep the store on a disk with working locks, by setting [repos] store in luigi.cfg."


class LocksUnsafe(UserError):
    """The store cannot be used from this host now."""


class Reach(enum.StrEnum):
    """How far a lock holds."""

    DISK = "disk"
    """No other host sees this file system."""
    EVERY_HOST = "shared"
    THIS_HOST = "local"
    UNKNOWN = "unknown"


def reach_on(kind: str, options: list[str]) -> Reach:
    if _HOST_OPTIONS.intersection(options):
        return Reach.THIS_HOST
    if kind in _SHARED_LOCKS:
        return Reach.EVERY_HOST
    return Reach.UNKNOWN


def reach_in(folder: str) -> Reach:
    status = os.stat(folder)
    if not file_view.is_cached(status):
        return Reach.DISK
    device = f"{os.major(status.st_dev)}:{os.minor(status.st_dev)}"
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        for fields in map(str.split, mounts):
            if fields[2] == device:
                return reach_on(fields[fields.index("-") + 1], fields[-1].split(","))
    return Reach.UNKNOWN


def _take(path: str, store: str, how: int) -> int:
    """Open and lock a file, which is made if it is absent. Return its descriptor."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        sharing.share(descriptor, store)
        fcntl.flock(descriptor, how)
    except BaseException as error:
        os.close(descriptor)
        if isinstance(error, OSError) and error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise LocksUnsafe(
                f"{store} is on a file system that has no locks, and a store needs them. {_ADVICE}"
            ) from None
        raise
    return descriptor


@contextlib.contextmanager
def locked(store: str, name: str, how: int) -> Iterator[None]:
    descriptor = _take(os.path.join(store, "locks", name), store, how)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may hold the descriptor too
        os.close(descriptor)


def pipeline_locked(store: str, pipeline: str, how: int) -> contextlib.AbstractContextManager[None]:
    """Whoever runs one of a pipeline's jobs holds this lock."""
    return locked(store, f"pipeline-{pipeline}", how)


class _Note(NamedTuple):
    path: str
    host: str
    reach: str

    def seems_held(self) -> bool:
        try:
            with open(self.path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)


class Presence:
    """Tells other hosts that this process uses the store, until `leave` is called."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._folder = os.path.join(store, "locks", "hosts")
        self._host = os.uname().nodename
        self.reach = reach_in(store)
        self._process = os.getpid()
        self._held: tuple[_Note, int] | None = None

    def enter(self) -> None:
        """Raise LocksUnsafe unless every other user of the store will respect this host's locks."""
        if self.reach is Reach.DISK or not os.access(self._store, os.W_OK):  # a reader can do no harm
            return
        deadline = time.monotonic() + _PATIENCE
        while True:
            self._announce()
            rival = self._rival()
            if rival is None:
                os.scandir(self._store).close()  # NFS may remember that the journal of a killed writer is absent
                return
            self.leave()
            if time.monotonic() > deadline:
                raise LocksUnsafe(self._refusal(rival))
            time.sleep(random.SystemRandom().uniform(0.05, 0.5))

    def leave(self) -> None:
        if self._held and os.getpid() == self._process:
            note, descriptor = self._held
            self._held = None
            note.remove()
            os.close(descriptor)

    def _announce(self) -> None:
        sharing.make_folder(self._folder, self._store)
        tag = os.urandom(8).hex()
        draft = os.path.join(self._folder, f".{tag}")  # nobody must see the note before it is locked
        note = _Note(os.path.join(self._folder, f"{self._host},{self.reach},{tag}"), self._host, self.reach)
        try:
            descriptor = _take(draft, self._store, fcntl.LOCK_EX)
        except LocksUnsafe:
            os.unlink(draft)
            raise
        os.rename(draft, note.path)
        self._held = note, descriptor

    def _notes(self) -> Iterator[_Note]:
        for name in os.listdir(self._folder):
            if name.count(",") == 2:
                host, reach, _ = name.split(",")
                yield _Note(os.path.join(self._folder, name), host, reach)

    def _rival(self) -> _Note | None:
        """Return the note of a host that may be using the store without seeing our locks."""
        doubtful = []
        sharing_hosts = set()
        for note in self._notes():
            if note.host == self._host:
                if not note.seems_held():
                    note.remove()
            elif Reach.THIS_HOST in (note.reach, self.reach):
                doubtful.append(note)
            elif note.host in sharing_hosts or note.reach == self.reach == Reach.EVERY_HOST:
                continue
            elif note.seems_held():
                sharing_hosts.add(note.host)
            else:
                doubtful.append(note)
        return next((note for note in doubtful if note.host not in sharing_hosts), None)

    def _refusal(self, rival: _Note) -> str:
        return (
            f"{rival.host} is using the store {self._store}, and {self._host} cannot see its locks: on this file "
            "system they hold on one host only. Two hosts at once would damage the store, so run the command and its "
            f"tasks on {rival.host}, or wait. {_ADVICE} If the command on {rival.host} was killed, run "
            f"`greenpipe data list repo` there, or delete {rival.path}."
        )
