"""What a cluster job runs: it takes orders from the spool and runs each through the local plugin.

It starts tasks only during its first minute. So short tasks share a job and long ones each get their own, with nobody
knowing beforehand which is which.
"""

import os
import random
import selectors
import time
from collections.abc import Iterable

from contrib.clusters.batch import memory_kills
from contrib.clusters.batch.spool import Activity, JobReport, Spool, Ticket
from contrib.clusters.local.executor import LocalExecutor
from contrib.engine.state.file_view import look_again, visible
from contrib.engine.worker import node_view
from contrib.engine.worker.messages import Ending, Needs, Order, Outcome, Report, Resume

WINDOW = 60
_LINGER = 5.0
"""Seconds that an idle job waits for the next stage's tasks, which saves them a trip through the queue."""
_LEAST_PARKED = 60.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.03, 1.0
_SHORTEST_SILENCE, _LONGEST_SILENCE = 0.3, 5.0
"""Seconds between a job's reports. The outcomes of shorter tasks share one."""
_SILENCE_FOR_AN_ORDER = 0.05
"""While many orders wait, no job lacks work, and so the driver need not hear of an outcome at once."""


class Pilot:
    def __init__(self, spool: Spool, group: str, job: str, *, latency_wait: float, alone: bool = False) -> None:
        """A job that is `alone` has a spool of its own, and no driver to wait for."""
        self._spool, self._group, self._job, self._latency_wait, self._alone = spool, group, job, latency_wait, alone
        self._began = time.monotonic()
        self._serial = 0
        self._candidates: list[str] = []
        """The orders that it will try for, the next one last."""
        self._random = random.Random()
        self._spread = 1.0
        self._pause = _SHORTEST_PAUSE
        self._tell_at = 0.0
        self._reports: list[Report] = []

    def _tell(self, activity: Activity, tag: str | None = None) -> None:
        self._serial += 1
        self._spool.tell(self._serial, JobReport(self._job, self._group, activity, tag, self._reports))
        self._reports = []
        silence = _SHORTEST_SILENCE + _SILENCE_FOR_AN_ORDER * len(self._candidates)
        self._tell_at = time.monotonic() + min(silence, _LONGEST_SILENCE)

    def run(self) -> None:
        marked_by = self._spool.mark_started(self._job, "job")
        if marked_by == "driver":  # it has retired this job
            return
        if marked_by is not None:
            self._serial = time.time_ns()
            self._tell(Activity.RESTARTED)
            return
        self._checked_lists: set[str] = set()
        self._local = LocalExecutor(workers=1 << 20, elsewhere=True)
        self._selector = selectors.DefaultSelector()
        self._local.watch(self._selector)
        try:
            while ticket := self._take() or self._await_ticket():
                self._serve(ticket)
                if time.monotonic() - self._began >= WINDOW:
                    break
            self._tell(Activity.LEAVING)
        finally:
            self._local.close()

    def _take(self) -> Ticket | None:
        """Take the next order. If another job took it first, skip ahead at random, so that jobs collide less."""
        while True:
            if not self._candidates:
                waiting = self._spool.waiting(self._group)
                if not waiting:
                    return None
                self._spread = min(self._spread, len(waiting))
                self._candidates = waiting[self._random.randrange(round(self._spread)) :][::-1]
            if ticket := self._spool.take(self._group, self._candidates.pop(), self._job):
                self._spread = max(1, self._spread * 0.95)
                return ticket
            self._spread *= 8
            self._candidates = []

    def _await_ticket(self) -> Ticket | None:
        """Look for an order, less often after each look in vain. So many idle jobs ask no more often than a few."""
        self._tell(Activity.IDLE)
        if self._alone:
            return None
        deadline = min(time.monotonic() + _LINGER, self._began + WINDOW)
        while time.monotonic() < deadline:
            time.sleep(self._pause * self._random.uniform(0.5, 1))
            if ticket := self._take():
                self._pause = max(_SHORTEST_PAUSE, self._pause / 2)
                return ticket
            self._pause = min(_LONGEST_PAUSE, self._pause * 2)
            if not os.path.isdir(self._spool.path("todo")):
                break
        return None

    def _serve(self, ticket: Ticket) -> None:
        order, walltime = ticket.order, ticket.resources.walltime
        if self._reports and time.monotonic() >= self._tell_at:  # the last tasks' outcomes
            self._tell(Activity.BUSY, order.tag)
        if refusal := self._check_view(order):
            self._reports.append(refusal)
            return
        by_walltime = walltime is not None and not (order.timeout and order.timeout <= walltime)
        if by_walltime:
            order.timeout = walltime
        memory_kills_before = memory_kills.so_far()
        self._local.start(order)
        outcome = self._follow(order.tag)
        if outcome is None:
            return
        if outcome.signal:
            time.sleep(1)  # if the cluster is killing the whole job, let it: only the cluster knows why
        if by_walltime and outcome.ending is Ending.TIMEOUT:
            outcome.ending = Ending.OUT_OF_TIME
        if outcome.cause and memory_kills.so_far() > memory_kills_before:
            outcome.ending = Ending.OUT_OF_MEMORY
            outcome.cause += "; one of its processes ran out of memory"
        if outcome.cause:
            self._tell_at = 0
        outcome.usage.job = self._job
        self._reports.append(outcome)

    def _check_view(self, order: Order) -> Outcome | None:
        """Return the attempt's outcome, if this node does not see the order's files as the driver did."""
        new_lists = [path for path in order.input_lists if path not in self._checked_lists]
        if refusal := self._await_files(order, [order.snapshot, *order.files_read, *new_lists]):
            return refusal
        for path in new_lists:
            signatures = node_view.read_list(path)
            if refusal := self._await_files(order, signatures):
                return refusal
            look_again()
            if name := node_view.first_unseen(signatures):
                return Outcome(order.tag, order.tag, unseen_input=name)
            self._checked_lists.add(path)
        return None

    def _await_files(self, order: Order, paths: Iterable[str]) -> Outcome | None:
        deadline = time.monotonic() + self._latency_wait
        for path in paths:
            while not visible(path):
                if time.monotonic() >= deadline:
                    cause = f"{path} cannot be seen from {os.uname()[1]}"
                    return Outcome(order.tag, order.tag, cause, Ending.REFUSED)
                time.sleep(0.5)
        return None

    def _follow(self, tag: str) -> Outcome | None:
        """Pass an attempt's reports on until it ends. Return None if the driver has withdrawn it."""
        began = time.monotonic()
        tell_at = max(began + _SHORTEST_SILENCE, self._tell_at)
        check_at = began + 2
        has_told = False
        give_up_at = None  # set while the attempt waits at a `yield`
        while True:
            reports, patience = self._local.collect()
            now = time.monotonic()
            for report in reports:
                if isinstance(report, Outcome):
                    return report
                self._reports.append(report)
                if isinstance(report, Needs):
                    tell_at = 0
                    # Waiting as long as the work so far took costs at most as much as doing that work again.
                    give_up_at = now if self._alone else now + max(_LEAST_PARKED, now - began)
            if now >= tell_at and (self._reports or not has_told):
                self._tell(Activity.BUSY, tag)
                tell_at = now + 1
                has_told = True
            replies = self._spool.replies() if give_up_at else []
            if tag in replies and self._spool.remove("replies", tag):
                self._local.reply(tag, Resume())
                give_up_at = None
            if now >= check_at:
                check_at = now + min(30, 1 + (now - began) / 20)
                if not self._spool.is_taken(self._job, tag):
                    self._local.stop(tag)
                    return None
            if give_up_at and (now >= give_up_at or "make-room" in replies):
                self._local.stop(tag)
                return Outcome(tag, tag, ending=Ending.PAUSED)
            for key, _ in self._selector.select(min(patience, 0.05 if give_up_at else 0.3)):
                key.data()
