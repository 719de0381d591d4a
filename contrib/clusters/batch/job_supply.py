"""Keeping a cluster supplied with as many pilot jobs as there are orders waiting in the spool."""

import contextlib
import itertools
import os
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Protocol

from contrib.clusters.batch import file_transfer, job_script
from contrib.clusters.batch.job_keeper import JobGroup, JobKeeper, job_label
from contrib.clusters.batch.pilot import WINDOW
from contrib.clusters.batch.spool import Activity, Spool, Submitted, Ticket
from contrib.clusters.plugin import Cluster, JobId, JobState, Phase, Submission, Unreachable
from contrib.engine.run.executors import RunContext
from contrib.engine.state.file_view import visible
from contrib.files import private

_GATHER = 0.05
_SHORT_WALLTIME = 10 * WINDOW
"""A job asks for its window on top of a shorter walltime. A longer one is often the queue's very limit."""
_SURPLUS_KEPT = 3.0
"""Seconds for which unneeded jobs stay queued, in case the next stage wants them."""


class Listener(Protocol):
    def job_ended(self, job: JobId, group: JobGroup, state: JobState, *, started: bool) -> None: ...
    def refused(self, group: JobGroup, cause: str) -> None: ...
    def parcelled(self, job: JobId, tags: list[str]) -> None: ...


class JobSupply(JobKeeper):
    def __init__(self, name: str, cluster: Cluster, spool: Spool, context: RunContext, listener: Listener) -> None:
        super().__init__(name, cluster, cluster.settings(), context.note)
        self._cluster, self._spool, self._context, self._listener = cluster, spool, context, listener
        self.by_transfer: bool = getattr(self.config, "transfer", False)
        if self.by_transfer:  # only a poll shows that results have come back
            self._slowest_poll = 0
        self.parcels: dict[JobId, tuple[str, list[str]]] = {}
        self.long_families: set[str] = set()
        self._submissions = itertools.count(1)
        self._last_sent: Submitted | None = None
        self._environment = spool.path(f"environment-{context.run}")
        with open(self._environment, "w", errors="surrogateescape", opener=private) as file:
            file.write(job_script.environment_script(self.config))
        for submitted in spool.ledger():
            self._enlist(submitted)
        self._inherited = set(self._ever)
        """A dead run's jobs, until their state has first been asked."""

    def _enlist(self, submitted: Submitted) -> None:
        group = self.group(submitted.group, submitted.resources)
        for job in set(submitted.jobs) - self._ever:  # a quick job may have come and gone already
            group.jobs[job] = Activity.PARCEL if submitted.parcels else Activity.QUEUED
        self._ever.update(submitted.jobs)
        self.parcels.update(submitted.parcels)

    def heard_from(self, job: JobId, group: JobGroup, activity: Activity) -> None:
        """Note what a job says that it does. It may be unknown, if its submission seemed to fail."""
        if activity is Activity.LEAVING:
            group.jobs.pop(job, None)
            group.submit_at = min(group.submit_at, time.monotonic() + 0.2)
        elif job in group.jobs or job not in self._ever:
            group.jobs[job] = activity
        self._ever.add(job)
        group.false_starts = 0

    def posted(self, group: JobGroup, ticket: Ticket) -> None:
        if not group.waiting:
            group.submit_at = max(group.submit_at, time.monotonic() + _GATHER)
        group.waiting[ticket.order.tag] = ticket

    def balance(self) -> None:
        """Submit jobs for the orders that have none, and cancel queued jobs that no order needs."""
        if not any(group.jobs for group in self.groups.values()):
            self._context.jobs.pop(self.name, None)
        if not self.tick():
            return
        room = self._context.settings.jobs - len(self.live_jobs())
        for group in sorted(self.groups.values(), key=lambda group: group.submit_at):
            queued = [job for job, activity in group.jobs.items() if activity is Activity.QUEUED]
            idle = sum(activity is Activity.IDLE for activity in group.jobs.values())
            short = len(group.waiting) - len(queued) - idle
            self._retire_surplus(group, queued, min(len(queued), -short))
            if short > 0 and room > 0:
                self.submit(group, min(short, room), partial(self._send, list(group.waiting.values())))

    def _retire_surplus(self, group: JobGroup, queued: list[JobId], surplus: int) -> None:
        now = time.monotonic()
        if surplus <= 0:
            group.surplus_since = None
        elif group.surplus_since is None:
            group.surplus_since = now
        elif now - group.surplus_since > _SURPLUS_KEPT:
            group.surplus_since = None
            for job in queued[-surplus:]:
                if self._spool.mark_started(job, "driver") is None:  # or it may be taking a task this instant
                    self.cancel(job)

    def _send(self, tickets: list[Ticket], group: JobGroup, count: int) -> list[JobId]:
        """Submit jobs and enter them in the spool's ledger. This runs in the thread."""
        name = f"{self._context.run}-{next(self._submissions)}"
        seconds = group.resources.walltime
        if seconds and seconds < _SHORT_WALLTIME:
            seconds += WINDOW
        if self.by_transfer:
            body = job_script.parcel_body(self.config)
        else:
            body = job_script.shared_body(self.config, self._spool, group.name, self._environment, self._context.run)
        submission = Submission(
            name, job_label(tickets[0].order.family), count, group.resources, seconds, self.logs, body
        )
        if self.by_transfer:
            submitted = self._send_parcels(group, submission, tickets)
        else:
            submitted = Submitted(group.name, group.resources, self._cluster.submit(submission))
        self._spool.enter(submitted)
        self._last_sent = submitted
        return submitted.jobs

    def _send_parcels(self, group: JobGroup, submission: Submission, tickets: list[Ticket]) -> Submitted:
        bundles = file_transfer.bundles(tickets, self.long_families)[: submission.count]
        home = self._spool.path("parcels", submission.name)
        os.makedirs(home)
        for index, bundle in enumerate(bundles):
            file_transfer.pack(os.path.join(home, f"{index}.tar"), bundle, self._environment)
        jobs = self._cluster.submit(replace(submission, count=len(bundles), parcels=home))
        submitted = Submitted(group.name, group.resources, jobs)
        for index, (job, bundle) in enumerate(zip(jobs, bundles, strict=False)):
            submitted.parcels[job] = os.path.join(home, f"{index}.back.tar"), [ticket.order.tag for ticket in bundle]
        return submitted

    def on_submitted(self, group: JobGroup, jobs: list[JobId]) -> None:
        assert self._last_sent
        self._enlist(self._last_sent)
        for job, (_, tags) in self._last_sent.parcels.items():
            self._listener.parcelled(job, tags)

    def on_refused(self, group: JobGroup, cause: str) -> None:
        self._listener.refused(group, cause)

    def on_ended(self, job: JobId, group: JobGroup, state: JobState) -> None:
        if job in self._inherited and state.phase in (Phase.CANCELLED, Phase.STUCK):
            state = replace(state, phase=Phase.LOST)  # that was meant for the dead run, and not this one
        self._listener.job_ended(job, group, state, started=visible(self._spool.path("started", job)))

    def _polled(self, asked: set[JobId], future: Future[Mapping[JobId, JobState]]) -> None:
        super()._polled(asked, future)
        self._inherited -= asked
        live = self.live_jobs()
        states = {job: state for job, state in future.result().items() if job in live and not state.has_ended}
        self._context.jobs[self.name] = {job: (state.phase.value, state.reason) for job, state in states.items()}

    def close(self) -> None:
        """Cancel every job, also one whose submission is under way."""
        self.finish_call()
        for submitted in self._spool.ledger():
            self._enlist(submitted)
        ids = set(self._to_cancel)
        for group in self.groups.values():
            # An idle job leaves by itself, and so ends well in the site's accounts.
            ids.update(job for job, activity in group.jobs.items() if activity is not Activity.IDLE)
        try:
            if ids:
                self._cluster.cancel(ids)
        except Unreachable as error:
            self._note(f"{len(ids)} jobs could not be cancelled, and will end by themselves. {error}")
        if hasattr(self._cluster, "close"):
            self._cluster.close()
        for job in self._ever:
            log = os.path.join(self.logs, f"{job}.log")
            with contextlib.suppress(OSError):
                if not os.path.getsize(log):
                    os.unlink(log)
