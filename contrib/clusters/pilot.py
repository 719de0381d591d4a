"""What a cluster job runs: it takes orders from the spool and runs each through the local plugin.

It starts tasks only during its first minute. So short tasks share a job and long ones each get their own, with nobody
knowing beforehand which is which.
"""

import os
import selectors
import signal
import sys
import time

from contrib.clusters.local import Local
from contrib.clusters.spool import News, Spool, Ticket
from contrib.engine.artifacts import visible
from contrib.engine.messages import Needs, Outcome, Report, Resume

WINDOW = 60
_LINGER = 5.0
"""Seconds that an idle job waits for the next stage's tasks, which saves them a trip through the queue."""
_LEAST_PARKED = 60.0


class Pilot:
    def __init__(self, spool: Spool, group: str, job: str, *, latency_wait: float, alone: bool = False) -> None:
        """A job that is `alone` has a spool of its own, and no driver to wait for."""
        self._spool, self._group, self._job, self._latency_wait, self._alone = spool, group, job, latency_wait, alone
        self._began = time.monotonic()
        self._serial = 0
        self._candidates: list[str] = []
        self._reports: list[Report] = []

    def _tell(self, state: str, tag: str | None = None) -> None:
        self._serial += 1
        self._spool.tell(self._serial, News(self._job, self._group, state, tag, self._reports))
        self._reports = []

    def run(self) -> None:
        if (first := self._spool.mark_started(self._job, "job")) is not None:
            if first != "driver":
                self._serial = time.time_ns()
                self._tell("restarted")
            return
        self._local, self._selector = Local(workers=1 << 20, elsewhere=True), selectors.DefaultSelector()
        self._local.watch(self._selector)
        try:
            ticket = self._take() or self._await_ticket()
            while ticket:
                self._serve(ticket)
                ticket = (self._take() or self._await_ticket()) if time.monotonic() - self._began < WINDOW else None
            self._tell("leaving")
        finally:
            self._local.close()

    def _take(self) -> Ticket | None:
        for relist in (False, True):
            if relist:
                # Jobs that start together begin at different places in the list, and do not all fight for its head.
                waiting = self._spool.waiting(self._group)
                start = hash(self._job) % len(waiting) if len(waiting) > 100 else 0
                self._candidates = [*waiting[start:], *waiting[:start]][::-1]
            while self._candidates:
                if ticket := self._spool.take(self._group, self._candidates.pop(), self._job):
                    return ticket
        return None

    def _await_ticket(self) -> Ticket | None:
        self._tell("idle")
        since = time.monotonic()
        while not self._alone and (now := time.monotonic()) - since < _LINGER and now - self._began < WINDOW:
            time.sleep(min(0.5, 0.02 + (now - since) / 5))
            if ticket := self._take():
                return ticket
            if not os.path.isdir(self._spool.path("todo")):
                break
        return None

    def _serve(self, ticket: Ticket) -> None:
        order, walltime = ticket.order, ticket.resources.walltime
        if self._reports:  # the last task's outcome
            self._tell("busy", order.tag)
        began = time.monotonic()
        while unseen := next((path for path in [order.snapshot, *order.files_read] if not visible(path)), None):
            if self._alone or time.monotonic() - began > self._latency_wait:
                cause = f"{unseen} cannot be seen from {os.uname()[1]}"
                self._reports.append(Outcome(order.tag, order.tag, cause, "refused"))
                return
            time.sleep(0.5)
        by_walltime = walltime is not None and not (order.timeout and order.timeout <= walltime)
        order.timeout = walltime if by_walltime else order.timeout
        self._local.start(order)
        if outcome := self._follow(order.tag):
            if outcome.signal:
                time.sleep(1)  # if the cluster is killing the whole job, let it: only the cluster knows why
            if by_walltime and outcome.ending == "timeout":
                outcome.ending = "overtime"
            outcome.usage.job = self._job
            self._reports.append(outcome)

    def _follow(self, tag: str) -> Outcome | None:
        began = time.monotonic()
        tell_at, check_at, give_up_at, told = began + 0.3, began + 2, None, False
        while True:
            reports, patience = self._local.collect()
            for report in reports:
                if isinstance(report, Outcome):
                    return report
                self._reports.append(report)
                if isinstance(report, Needs):
                    # Waiting as long as the work so far took costs at most as much as doing that work again.
                    waited = 0 if self._alone else max(_LEAST_PARKED, time.monotonic() - began)
                    tell_at, give_up_at = 0, time.monotonic() + waited
            now = time.monotonic()
            if now >= tell_at and (self._reports or not told):
                self._tell("busy", tag)
                tell_at, told = now + 1, True
            if give_up_at and visible(self._spool.path("replies", tag)) and self._spool.remove("replies", tag):
                self._local.reply(tag, Resume())
                give_up_at = None
            withdrawn = now >= check_at and not visible(self._spool.path("taken", f"{self._job}@{tag}"))
            check_at = now + min(30, 1 + (now - began) / 20) if now >= check_at else check_at
            crowding = bool(give_up_at) and not self._alone and os.path.exists(self._spool.path("replies", "make-room"))
            if withdrawn or crowding or (give_up_at and now >= give_up_at):
                self._local.stop(tag)
                return None if withdrawn else Outcome(tag, tag, ending="paused")
            for key, _ in self._selector.select(min(patience, 0.05 if give_up_at else 0.3)):
                key.data()


def main(folder: str, group: str, latency_wait: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        Pilot(Spool(folder), group, os.environ["GREENPIPE_JOB"], latency_wait=float(latency_wait)).run()
    except FileNotFoundError:
        if os.path.isdir(os.path.join(folder, "todo")):
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])
