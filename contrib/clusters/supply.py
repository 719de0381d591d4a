"""Keeping a cluster supplied with as many jobs as there are waiting orders, and finding the jobs that have died."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from contrib.clusters import job_script, parcels
from contrib.clusters.pilot import WINDOW
from contrib.clusters.plugin import Cluster, Full, JobId, JobState, Phase, Resources, Submission, Unreachable
from contrib.clusters.spool import Spool, Submitted, Ticket
from contrib.engine import snapshot
from contrib.engine.fleet import Site
from contrib.engine.settings import folder
from contrib.errors import UserError

_SLOWEST_POLL = 30.0
_GATHER = 0.05
_SHORT_WALLTIME = 10 * WINDOW
"""A job asks for its window on top of a shorter walltime. A longer one is often the queue's very limit."""
_SURPLUS_KEPT = 3.0
"""Seconds for which unneeded jobs stay queued, in case the next stage wants them."""


@dataclass(eq=False)
class Group:
    """The orders that ask for the same resources, and the jobs that serve them."""

    name: str
    resources: Resources
    waiting: dict[str, Ticket] = field(default_factory=dict)
    jobs: dict[JobId, str] = field(default_factory=dict)
    """Each job is "queued", "idle", "busy", or "parcel" (it has its own orders and takes no others)."""
    submit_at: float = 0
    pause: float = 0.5
    most_at_once: int = 1 << 30
    surplus_since: float | None = None
    false_starts: int = 0


class Listener(Protocol):
    def job_ended(self, job: JobId, group: Group, state: JobState, *, started: bool) -> None: ...
    def refused(self, group: Group, cause: str) -> None: ...
    def parcelled(self, job: JobId, tags: list[str]) -> None: ...


class Supply:
    """Calls to the plugin are made one at a time in a thread, so a slow scheduler never holds the driver up."""

    def __init__(self, name: str, cluster: Cluster, spool: Spool, site: Site, listener: Listener) -> None:
        self._name, self._cluster, self._spool, self._site, self._listener = name, cluster, spool, site, listener
        self.config = cluster.settings()
        self.by_transfer: bool = getattr(self.config, "transfer", False)
        self.logs = os.path.abspath(folder("logs", name))
        self.groups: dict[str, Group] = {}
        self.parcels: dict[JobId, tuple[str, list[str]]] = {}
        self.long_families: set[str] = set()
        self.dying: set[JobId] = set()
        """Cancelled, and not yet seen to have ended."""
        self._to_cancel: set[JobId] = set()
        self._ever: set[JobId] = set()
        self._thread = ThreadPoolExecutor(1)
        self._call: tuple[Future[Any], Callable[[Future[Any]], None]] | None = None
        self._submissions = 0
        self._interval = self.config.status_interval
        self._poll_at = self._retry_at = 0.0
        self._silent_since: float | None = None
        self._environment = spool.path(f"environment-{site.run}")
        with open(self._environment, "w", errors="surrogateescape", opener=snapshot.private) as file:
            file.write(job_script.environment_script(self.config))
        for submitted in spool.ledger():
            self._enlist(submitted)
        self._inherited = set(self._ever)
        """A dead run's jobs, until their state has first been asked."""

    def group(self, name: str, resources: Resources) -> Group:
        if name not in self.groups:
            self.groups[name] = Group(name, resources)
        return self.groups[name]

    def _enlist(self, submitted: Submitted) -> None:
        group = self.group(submitted.group, submitted.resources)
        for job in set(submitted.jobs) - self._ever:  # a quick job may have come and gone already
            group.jobs[job] = "parcel" if submitted.parcels else "queued"
        self._ever.update(submitted.jobs)
        self.parcels.update(submitted.parcels)

    def heard_from(self, job: JobId, group: Group, state: str) -> None:
        """A job may be unknown, if it was submitted by hand or its submission seemed to fail."""
        if state == "leaving":
            group.jobs.pop(job, None)
            group.submit_at = min(group.submit_at, time.monotonic() + 0.2)
        elif job in group.jobs or job not in self._ever:
            group.jobs[job] = state
        self._ever.add(job)
        group.false_starts = 0

    def cancel(self, job: JobId, *, watch: bool = False) -> None:
        for group in self.groups.values():
            group.jobs.pop(job, None)
        self._to_cancel.add(job)
        if watch:
            self.dying.add(job)
            self._poll_soon()

    def _poll_soon(self) -> None:
        self._interval = self.config.status_interval
        self._poll_at = min(self._poll_at or float("inf"), time.monotonic() + self._interval)

    def tick(self) -> None:
        if self._call and self._call[0].done():
            (future, then), self._call = self._call, None
            self._settle(future, then)
        now = time.monotonic()
        if self._call or now < self._retry_at:
            return
        live = {job for group in self.groups.values() for job in group.jobs}
        if (live or self.dying) and now >= self._poll_at and not self._to_cancel & self.dying:
            self._begin(partial(self._cluster.poll, live | self.dying), partial(self._polled, live | self.dying))
            return
        for group in sorted(self.groups.values(), key=lambda group: group.submit_at):
            self._balance(group, now, self._site.settings.jobs - len(live))
        if self._to_cancel and not self._call:
            ids = set(self._to_cancel)
            self._begin(partial(self._cluster.cancel, ids), partial(self._cancelled, ids))

    def _begin(self, call: Callable[[], Any], then: Callable[[Future[Any]], None]) -> None:
        self._call = self._thread.submit(call), then

    def _settle(self, future: Future[Any], then: Callable[[Future[Any]], None]) -> None:
        try:
            then(future)
            self._silent_since = None
        except Unreachable as error:
            now = time.monotonic()
            silence = now - (self._silent_since or now)
            self._silent_since, self._retry_at = now - silence, now + min(30, 1 + silence / 4)
            if silence > self.config.patience:
                raise UserError(f"{self._name} has not answered for {silence:.0f} s: {error}") from None
            if silence:
                self._site.note(f"{self._name} does not answer; trying again. {error}")

    def _balance(self, group: Group, now: float, room: int) -> None:
        queued = [job for job, state in group.jobs.items() if state == "queued"]
        short = len(group.waiting) - len(queued) - sum(state == "idle" for state in group.jobs.values())
        surplus = min(len(queued), -short)
        group.surplus_since = (group.surplus_since or now) if surplus > 0 else None
        if group.surplus_since and now - group.surplus_since > _SURPLUS_KEPT:
            group.surplus_since = None
            for job in queued[-surplus:]:
                if self._spool.mark_started(job, "driver") is None:  # or it may be taking a task this instant
                    self.cancel(job)
        if short > 0 and room > 0 and now >= group.submit_at and not self._call:
            self._submit(group, min(short, room, group.most_at_once))

    def posted(self, group: Group, ticket: Ticket) -> None:
        if not group.waiting:
            group.submit_at = max(group.submit_at, time.monotonic() + _GATHER)
        group.waiting[ticket.order.tag] = ticket

    def _submit(self, group: Group, count: int) -> None:
        self._submissions += 1
        name, walltime = f"{self._site.run}-{self._submissions}", group.resources.walltime
        label = re.sub(r"[^A-Za-z0-9_.]", "_", next(iter(group.waiting.values())).order.family)
        body = job_script.shared_body(self.config, self._spool, group.name, self._environment)
        seconds = walltime + WINDOW if walltime and walltime < _SHORT_WALLTIME else walltime
        submission = Submission(name, label, count, group.resources, seconds, self.logs, body)
        os.makedirs(self.logs, exist_ok=True)
        if self.by_transfer:
            bundles = parcels.bundles(list(group.waiting.values()), self.long_families)[:count]
            work = partial(self._send_parcels, group, submission, bundles)
        else:
            work = partial(self._send, group, submission)
        self._begin(work, partial(self._submitted, group, count))

    def _send(self, group: Group, submission: Submission) -> Submitted:
        submitted = Submitted(group.name, group.resources, self._cluster.submit(submission))
        self._spool.enter(submitted)
        return submitted

    def _send_parcels(self, group: Group, submission: Submission, bundles: list[list[Ticket]]) -> Submitted:
        home = self._spool.path("parcels", submission.name)
        os.makedirs(home)
        for index, tickets in enumerate(bundles):
            parcels.pack(os.path.join(home, f"{index}.tar"), tickets, self._environment)
        body = job_script.parcel_body(self.config)
        jobs = self._cluster.submit(replace(submission, count=len(bundles), body=body, parcels=home))
        submitted = Submitted(group.name, group.resources, jobs)
        for index, (job, tickets) in enumerate(zip(jobs, bundles, strict=False)):
            submitted.parcels[job] = os.path.join(home, f"{index}.back.tar"), [item.order.tag for item in tickets]
        self._spool.enter(submitted)
        return submitted

    def _submitted(self, group: Group, count: int, future: Future[Submitted]) -> None:
        now = time.monotonic()
        try:
            submitted = future.result()
        except Full as error:
            group.most_at_once = max(1, count // 2)
            group.pause = min(30, group.pause * 1.5) if count == 1 else group.pause
            group.submit_at = now + (group.pause if count == 1 or not str(error) else 0)
            if str(error):
                self._site.note(f"{self._name} takes no more jobs for now; the rest follow as room comes free.")
        except (UserError, OSError) as error:
            self._listener.refused(group, str(error))
        else:
            self._enlist(submitted)
            for job, (_, tags) in submitted.parcels.items():
                self._listener.parcelled(job, tags)
            # Tasks that come in a trickle are gathered for a second. One array may not hold them all.
            group.submit_at = now + (1 if len(submitted.jobs) >= count else 0)
            group.pause, group.most_at_once = 0.5, group.most_at_once + max(1, group.most_at_once // 4)
            self._poll_soon()

    def _polled(self, asked: set[JobId], future: Future[Mapping[JobId, JobState]]) -> None:
        states, slowest = future.result(), 0 if self.by_transfer else _SLOWEST_POLL
        self._poll_at = time.monotonic() + self._interval
        self._interval = max(min(self._interval * 1.5, slowest), self.config.status_interval)
        ended = {job: states.get(job, JobState(Phase.ENDED)) for job in asked}
        ended = {job: state for job, state in ended.items() if state.phase not in (Phase.QUEUED, Phase.RUNNING)}
        self.dying -= ended.keys()
        for group in list(self.groups.values()):
            for job in [job for job in group.jobs if job in ended]:
                state = ended[job]
                if job in group.jobs:
                    del group.jobs[job]
                    if state.phase in (Phase.STUCK, Phase.OUT_OF_MEMORY, Phase.OUT_OF_TIME):  # it may only be held
                        self._to_cancel.add(job)
                    if job in self._inherited and state.phase in (Phase.CANCELLED, Phase.STUCK):
                        state = replace(state, phase=Phase.LOST)  # that was meant for the dead run, and not this one
                    started = os.path.exists(self._spool.path("started", job))
                    self._listener.job_ended(job, group, state, started=started)
        self._inherited -= asked

    def _cancelled(self, ids: set[JobId], future: Future[None]) -> None:
        future.result()
        self._to_cancel -= ids

    def close(self) -> None:
        """Cancel every job, one whose submission is under way included."""
        self._thread.shutdown()
        for submitted in self._spool.ledger():
            self._enlist(submitted)
        if ids := self._to_cancel | {job for group in self.groups.values() for job in group.jobs}:
            for job, state in ((job, state) for group in self.groups.values() for job, state in group.jobs.items()):
                if state == "idle":  # it leaves by itself, and so ends well in the site's accounts
                    ids.discard(job)
            try:
                self._cluster.cancel(ids) if ids else None
            except Unreachable as error:
                self._site.note(f"{len(ids)} jobs could not be cancelled, and will end by themselves. {error}")
        for job in self._ever:
            with contextlib.suppress(OSError):
                if not os.path.getsize(log := os.path.join(self.logs, f"{job}.log")):
                    os.unlink(log)
