"""The spool: the folder through which a driver and its jobs talk, and which a later driver can take over.

    todo/GROUP/TAG     an order that any job of that group may take
    taken/JOB@TAG      an order that a job has taken, by renaming it; removing it tells the job to stop
    replies/TAG        the driver writes this file to let a task that waits at a `yield` continue
    news/JOB@N         a job's reports to the driver
    started/JOB        made by a job as it starts, or by the driver to retire it unstarted: whoever is first
    ledger             the jobs submitted for each group

Only renames and exclusive creation are relied on, and those are atomic on NFS too.
"""

import contextlib
import enum
import os
from collections.abc import Iterator

import msgspec

from contrib.clusters.plugin import JobId, Resources
from contrib.engine.state import file_view, host_locks
from contrib.engine.worker.messages import Order, Report, encode
from contrib.files import write_whole

FORMAT = 1


class Ticket(msgspec.Struct, array_like=True):
    group: str
    resources: Resources
    order: Order


class Activity(enum.StrEnum):
    """What a job is doing, as far as the driver knows."""

    QUEUED = "queued"
    IDLE = "idle"
    BUSY = "busy"
    PARCEL = "parcel"
    """It was sent with orders of its own, and takes no others."""
    LEAVING = "leaving"
    RESTARTED = "restarted"
    """The cluster has run its script a second time."""


class JobReport(msgspec.Struct, array_like=True):
    job: JobId
    group: str
    activity: Activity
    tag: str | None
    reports: list[Report]


class Submitted(msgspec.Struct):
    group: str
    resources: Resources
    jobs: list[JobId]
    parcels: dict[JobId, tuple[str, list[str]]] = {}
    """For each job that has a parcel: the file that will come back, and the tags of the orders in it."""


def _listed(folder: str) -> list[str]:
    return [name for name in host_locks.listed(folder) if name[0] != "."]


def _serial(name: str) -> int:
    return int(name.replace("@", "-").rpartition("-")[2])


class Spool:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._groups: set[str] = set()
        self._lease: host_locks.Lease | None = None

    def path(self, *parts: str) -> str:
        return os.path.join(self.folder, *parts)

    def make(self) -> None:
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        for name in ("todo", "taken", "replies", "news", "started"):
            os.makedirs(self.path(name), exist_ok=True)

    def own(self) -> bool:
        """Become the spool's one driver, unless it has one. Call this while the journal is locked."""
        self.make()
        if host_locks.remove_ended_leases(self.path("owner")):
            self._lease = host_locks.Lease(self.path("owner"))
        return self._lease is not None

    def disown(self) -> None:
        if self._lease:
            self._lease.end()
            self._lease = None

    def post(self, ticket: Ticket) -> None:
        if ticket.group not in self._groups:
            os.makedirs(self.path("todo", ticket.group), exist_ok=True)
            self._groups.add(ticket.group)
        write_whole(self.path("todo", ticket.group, ticket.order.tag), encode(ticket))

    def waiting(self, group: str) -> list[str]:
        return sorted(_listed(self.path("todo", group)), key=_serial)

    def take(self, group: str, tag: str, job: JobId) -> Ticket | None:
        # Over NFS, a rename that was sent twice succeeds and yet reports an error.
        with contextlib.suppress(FileNotFoundError):
            os.rename(self.path("todo", group, tag), self.path("taken", f"{job}@{tag}"))
        return self._ticket("taken", f"{job}@{tag}")

    def _ticket(self, *parts: str) -> Ticket | None:
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError), open(self.path(*parts), "rb") as file:
            return msgspec.msgpack.decode(file.read(), type=Ticket)
        return None

    def is_taken(self, job: JobId, tag: str) -> bool:
        """Say whether a job still has this order. Opening the file asks the server, where a stat would not."""
        try:
            os.close(os.open(self.path("taken", f"{job}@{tag}"), os.O_RDONLY))
        except FileNotFoundError:
            return False
        return True

    def taken_at(self, job: JobId, tag: str) -> int:
        """Return when a job took an order, by the server's clock, or 0 if that is not known."""
        try:
            return file_view.fresh_stat(self.path("taken", f"{job}@{tag}")).st_ctime_ns
        except OSError:
            return 0

    def takers(self) -> dict[str, JobId]:
        return {tag: job for job, _, tag in (name.rpartition("@") for name in _listed(self.path("taken")))}

    def tickets(self) -> Iterator[tuple[Ticket, JobId | None]]:
        """Yield every order in the spool, with the job that has it. One that is taken just now may come twice."""
        for group in _listed(self.path("todo")):
            for tag in self.waiting(group):
                if ticket := self._ticket("todo", group, tag):
                    yield ticket, None
        for tag, job in self.takers().items():
            if ticket := self._ticket("taken", f"{job}@{tag}"):
                yield ticket, job

    def remove(self, *parts: str) -> bool:
        try:
            os.unlink(self.path(*parts))
        except FileNotFoundError:
            return False
        return True

    def replies(self) -> list[str]:
        return _listed(self.path("replies"))

    def mark_started(self, job: JobId, by: str) -> str | None:
        """Mark a job as started, by itself or by the driver. If it was marked already, return by whom."""
        try:
            with open(self.path("started", job), "x") as file:
                file.write(by)
        except FileExistsError:
            with open(self.path("started", job)) as file:
                return file.read()
        return None

    def tell(self, serial: int, news: JobReport) -> None:
        """Write a job's reports. A rename is not needed: the driver cannot decode half a file, and reads it again."""
        with open(self.path("news", f"{news.job}@{serial}"), "wb") as file:
            file.write(encode(news))

    def unread(self) -> list[str]:
        return sorted(_listed(self.path("news")), key=_serial)

    def news(self, name: str) -> JobReport | None:
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError), open(self.path("news", name), "rb") as file:
            return msgspec.msgpack.decode(file.read(), type=JobReport)
        return None

    def enter(self, submitted: Submitted) -> None:
        with open(self.path("ledger"), "ab") as file:
            file.write(b"\n" + msgspec.json.encode(submitted))

    def ledger(self) -> Iterator[Submitted]:
        with contextlib.suppress(FileNotFoundError), open(self.path("ledger"), "rb") as file:
            for line in file:
                with contextlib.suppress(msgspec.DecodeError):
                    yield msgspec.json.decode(line, type=Submitted)
