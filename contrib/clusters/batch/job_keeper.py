"""Keeping jobs on a cluster: submitting them, finding those that have ended, and waiting out limits and outages.

It serves the pilots that run tasks, Dask's workers, and the job of `greenpipe doctor`.
"""

import os
import re
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from contrib.clusters.batch.spool import Activity, Ticket
from contrib.clusters.plugin import Full, JobId, JobState, Phase, Resources, Unreachable
from contrib.clusters.settings import Batch
from contrib.engine.base.settings import folder
from contrib.errors import UserError

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0


class JobQueue(Protocol):
    def poll(self, ids: Collection[JobId]) -> Mapping[JobId, JobState]: ...
    def cancel(self, ids: Collection[JobId]) -> None: ...


@dataclass(eq=False)
class JobGroup:
    """Jobs that ask for the same resources."""

    name: str
    resources: Resources
    jobs: dict[JobId, Activity] = field(default_factory=dict)
    waiting: dict[str, Ticket] = field(default_factory=dict)
    """The orders that no job has taken yet, by tag."""
    submit_at: float = 0
    pause: float = _FIRST_PAUSE
    most_at_once: int = 1 << 30
    surplus_since: float | None = None
    false_starts: int = 0


def job_label(family: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]", "_", family)


class JobKeeper:
    """Calls to the plugin are made one at a time in a thread, so a slow scheduler never holds the caller up."""

    def __init__(self, name: str, queue: JobQueue, config: Batch, note: Callable[[str], None]) -> None:
        self.name, self._queue, self.config, self._note = name, queue, config, note
        self.logs = os.path.abspath(folder("logs", name))
        self.groups: dict[str, JobGroup] = {}
        self.dying: set[JobId] = set()
        """Jobs that were cancelled, and have not yet been seen to end."""
        self._to_cancel: set[JobId] = set()
        self._ever: set[JobId] = set()
        self._thread = ThreadPoolExecutor(1)
        self._call: tuple[Future[Any], Callable[[Future[Any]], None]] | None = None
        self._interval = config.status_interval
        self._slowest_poll = _LONGEST_PAUSE
        self._poll_at = 0.0
        self._retry_at = 0.0
        self._silent_since: float | None = None

    # For a subclass to fill in

    def on_ended(self, job: JobId, group: JobGroup, state: JobState) -> None:
        raise NotImplementedError

    def on_refused(self, group: JobGroup, cause: str) -> None:
        """The cluster will never take this group's jobs."""
        raise NotImplementedError

    def on_submitted(self, group: JobGroup, jobs: list[JobId]) -> None:
        for job in jobs:
            if job not in self._ever:  # a quick job may have come and gone already
                group.jobs[job] = Activity.QUEUED
        self._ever.update(jobs)

    def is_needed(self) -> bool:
        """Say whether the work is lost if the cluster stays silent."""
        return True

    # For a subclass to call

    def group(self, name: str, resources: Resources) -> JobGroup:
        if name not in self.groups:
            self.groups[name] = JobGroup(name, resources)
        return self.groups[name]

    def live_jobs(self) -> set[JobId]:
        return {job for group in self.groups.values() for job in group.jobs}

    def tick(self) -> bool:
        """Take the last answer, and poll or cancel if that is due. Return whether a submission may start."""
        if self._call and self._call[0].done():
            future, then = self._call
            self._call = None
            self._settle(future, then)
        now = time.monotonic()
        if self._call or now < self._retry_at:
            return False
        if self._to_cancel:
            ids = set(self._to_cancel)
            self._begin(partial(self._queue.cancel, ids), partial(self._cancelled, ids))
        elif now >= self._poll_at and (watched := self.live_jobs() | self.dying):
            self._begin(partial(self._queue.poll, watched), partial(self._polled, watched))
        return self._call is None

    def submit(self, group: JobGroup, count: int, send: Callable[[JobGroup, int], list[JobId]]) -> None:
        """Call `send` in the thread with at most `count`, unless the group must wait or another call is under way."""
        if self._call or time.monotonic() < group.submit_at:
            return
        count = min(count, group.most_at_once)
        os.makedirs(self.logs, exist_ok=True)
        self._begin(partial(send, group, count), partial(self._submitted, group, count))

    def cancel(self, job: JobId, *, watch: bool = False) -> None:
        for group in self.groups.values():
            group.jobs.pop(job, None)
        self._to_cancel.add(job)
        if watch:
            self.dying.add(job)
            self._poll_soon()

    def finish_call(self) -> None:
        """Wait for the call that is under way. No further call can be made."""
        self._thread.shutdown()

    # The calls and their answers

    def _begin(self, call: Callable[[], Any], then: Callable[[Future[Any]], None]) -> None:
        self._call = self._thread.submit(call), then

    def _settle(self, future: Future[Any], then: Callable[[Future[Any]], None]) -> None:
        try:
            then(future)
            self._silent_since = None
        except Unreachable as error:
            now = time.monotonic()
            self._silent_since = self._silent_since or now
            silence = now - self._silent_since
            self._retry_at = now + min(_LONGEST_PAUSE, 1 + silence / 4)
            if silence > self.config.patience and self.is_needed():
                raise UserError(f"{self.name} has not answered for {silence:.0f} s: {error}") from None
            if silence:
                self._note(f"{self.name} does not answer; trying again. {error}")

    def _poll_soon(self) -> None:
        self._interval = self.config.status_interval
        self._poll_at = min(self._poll_at or float("inf"), time.monotonic() + self._interval)

    def _submitted(self, group: JobGroup, count: int, future: Future[list[JobId]]) -> None:
        try:
            jobs = future.result()
        except Full as error:
            self._back_off(group, count, str(error))
        except (UserError, OSError) as error:
            self.on_refused(group, str(error))
        else:
            self.on_submitted(group, jobs)
            # Tasks that come in a trickle are gathered for a second. One array may not have held them all.
            group.submit_at = time.monotonic() + (1 if len(jobs) >= count else 0)
            group.pause = _FIRST_PAUSE
            group.most_at_once += max(1, group.most_at_once // 4)
            self._poll_soon()

    def _back_off(self, group: JobGroup, count: int, limit: str) -> None:
        """The cluster is full. Try half as many at once, and wait if that cannot help."""
        group.most_at_once = max(1, count // 2)
        if count == 1:
            group.pause = min(_LONGEST_PAUSE, group.pause * 1.5)
        if count == 1 or not limit:
            group.submit_at = time.monotonic() + group.pause
        if limit:
            self._note(f"{self.name} takes no more jobs for now; the rest follow as room comes free.")

    def _polled(self, asked: set[JobId], future: Future[Mapping[JobId, JobState]]) -> None:
        answers = future.result()
        self._poll_at = time.monotonic() + self._interval
        self._interval = max(min(self._interval * 1.5, self._slowest_poll), self.config.status_interval)
        states = {job: answers.get(job, JobState(Phase.ENDED)) for job in asked}
        ended = {job: state for job, state in states.items() if state.has_ended}
        self.dying -= ended.keys()
        for group in list(self.groups.values()):
            for job in list(group.jobs):
                if job in ended and job in group.jobs:  # dealing with one job may withdraw another
                    del group.jobs[job]
                    if ended[job].phase in (Phase.STUCK, Phase.OUT_OF_MEMORY, Phase.OUT_OF_TIME):  # it may only be held
                        self._to_cancel.add(job)
                    self.on_ended(job, group, ended[job])

    def _cancelled(self, ids: set[JobId], future: Future[None]) -> None:
        future.result()
        self._to_cancel -= ids
