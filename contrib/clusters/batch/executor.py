"""Running attempts on a batch cluster: the part above the plugins that follows each order from posting to outcome."""

import collections
import os
import selectors
import time
from dataclasses import dataclass

import msgspec

from contrib.clusters.batch import adoption, file_transfer
from contrib.clusters.batch.job_keeper import JobGroup
from contrib.clusters.batch.job_supply import JobSupply
from contrib.clusters.batch.requests import SiteLimits
from contrib.clusters.batch.retries import Retries
from contrib.clusters.batch.spool import Activity, JobReport, Ticket
from contrib.clusters.plugin import Cluster, JobId, JobState, Phase, Resources, Unreachable
from contrib.digests import digest_of
from contrib.engine.base.resources import Request
from contrib.engine.display.logs import log_tail
from contrib.engine.run.executors import RunContext
from contrib.engine.state.file_view import visible
from contrib.engine.worker.messages import Ending, Needs, Order, Outcome, Reply, Report, Resume, Status
from contrib.errors import UserError
from contrib.files import write_whole

_FALSE_STARTS = 2
_FALSE_STARTS_IF_LOST = 3
_ENDINGS = {
    Phase.OUT_OF_MEMORY: Ending.OUT_OF_MEMORY,
    Phase.OUT_OF_TIME: Ending.OUT_OF_TIME,
    Phase.CANCELLED: Ending.REFUSED,
    Phase.STUCK: Ending.REFUSED,
}
"""What a job's end means for the task that it was running. After any other end, the task is lost."""


def _unseen_outputs(order: Order, outcome: Outcome) -> list[str]:
    return [path for path in order.files_written if path not in outcome.left_out and not visible(path)]


def _has_made_outputs(outcome: Outcome) -> bool:
    """An attempt that finds its input changed has not failed, but it has not run either."""
    return outcome.succeeded and not outcome.unseen_input


@dataclass(eq=False)
class _Posted:
    """An order in the spool, and what has become of it."""

    ticket: Ticket
    tag: str | None
    """The driver's name for the attempt. None for a dead driver's order that this run has not asked for yet."""
    job: JobId | None = None
    outcome: Outcome | None = None
    news: str | None = None
    deadline: float = 0
    since: float = 0


class BatchExecutor:
    def __init__(self, name: str, plugin: type[Cluster], context: RunContext, folder: str | None = None) -> None:
        self._name, self._context = name, context
        self._spool = adoption.open_spool(name, context, folder)
        try:
            self._config = plugin.settings()
            cluster = plugin(self._spool.folder)
            self._limits = SiteLimits(name, self._config, getattr(cluster, "most_cpus", None))
            self._supply = JobSupply(name, cluster, self._spool, context, self)
        except (UserError, Unreachable) as error:
            adoption.leave(self._spool, context, remove=not any(self._spool.ledger()))
            raise UserError(str(error)) from None
        self._entries: dict[str, _Posted] = {}
        self._requested: dict[str, _Posted] = {}
        self._parked: set[str] = set()
        self._ending: set[_Posted] = set()
        self._deferred: dict[str, tuple[Order, JobId]] = {}
        self._dying: dict[str, JobId] = {}
        self._retries = Retries(self._limits, self._config.restarts)
        self._reports: list[Report] = []
        self._read: set[str] = set()
        self._outcomes_in: collections.Counter[str] = collections.Counter()
        """For each file of news, how many of its outcomes have not yet been passed on. It is kept until all have."""
        self._spent: list[tuple[str, str]] = []
        self._scan_at = self._active_at = 0.0
        self._orphans: dict[str, _Posted] = {}
        self._inherit()

    # Adopting a dead driver's orders

    def _inherit(self) -> None:
        parcelled = {tag: job for job, (_, tags) in self._supply.parcels.items() for tag in tags}
        for ticket, job in self._spool.tickets():
            entry = self._entries[ticket.order.tag] = _Posted(ticket, None, job or parcelled.get(ticket.order.tag))
            self._orphans[ticket.order.key] = entry
            group = self._supply.group(ticket.group, ticket.resources)
            if entry.job:
                group.waiting.pop(ticket.order.tag, None)
                self._supply.heard_from(
                    entry.job, group, Activity.PARCEL if self._supply.by_transfer else Activity.BUSY
                )
        self._scan()
        for key, entry in list(self._orphans.items()):
            if not self._context.may_want(key, self._name):
                self._withdraw(entry)

    def _adopt(self, order: Order, resources: Resources) -> bool:
        entry = self._orphans.pop(order.key, None)
        if entry is None:
            return False
        old, outcome = entry.ticket.order, entry.outcome
        same = (
            bool(order.basis) and old.basis in (order.basis, order.first_basis or None) and old.forced >= order.forced
        )
        usable = entry.job is not None or entry.ticket.resources == resources
        if outcome:
            usable = _has_made_outputs(outcome) and not _unseen_outputs(old, outcome)
        if not (same and usable):
            self._withdraw(entry)
            return False
        entry.tag, self._requested[order.tag] = order.tag, entry
        if entry.job is None:
            self._supply.posted(self._supply.groups[entry.ticket.group], entry.ticket)
        self._context.note(f"Taking over the jobs that an earlier run left on {self._name}.")
        return True

    # The driver's side

    def watch(self, selector: selectors.BaseSelector) -> None:
        """Changes made on other hosts cannot be waited for: `collect` looks for them."""

    def has_room(self, request: Request | None = None) -> bool:
        return len(self._requested) + len(self._deferred) - len(self._parked) < self._context.settings.jobs

    def start(self, order: Order) -> None:
        resources = self._limits.resources(order.request)
        if self._adopt(order, resources):
            return
        earlier_job = self._dying.pop(order.key, None)
        if earlier_job and earlier_job in self._supply.dying:  # a task must never run twice at once
            self._deferred[order.tag] = order, earlier_job
            self._dying[order.key] = earlier_job
            return
        if self._supply.by_transfer:
            try:
                file_transfer.check(order)
            except UserError as error:
                self._reports.append(Outcome(order.tag, cause=str(error), ending=Ending.REFUSED))
                return
        order.request = msgspec.structs.replace(order.request, cpus=resources.cpus)
        group = self._supply.group(digest_of([self._context.run, resources])[:12], resources)
        ticket = Ticket(group.name, resources, order)
        self._entries[order.tag] = self._requested[order.tag] = _Posted(ticket, order.tag)
        self._spool.post(ticket)
        self._supply.posted(group, ticket)
        self._active_at = time.monotonic()

    def reply(self, tag: str, reply: Reply) -> None:
        if isinstance(reply, Resume) and tag in self._parked:
            self._parked.discard(tag)
            write_whole(self._spool.path("replies", tag), b"")

    def stop(self, tag: str) -> None:
        self._deferred.pop(tag, None)
        if entry := self._requested.get(tag):
            self._withdraw(entry)

    def _withdraw(self, entry: _Posted) -> None:
        order = entry.ticket.order
        if entry.job is None and not self._spool.remove("todo", entry.ticket.group, order.tag):
            entry.job = self._spool.takers().get(order.tag)
        shares_parcel = len(self._supply.parcels.get(entry.job or "", ("", []))[1]) > 1
        if entry.job and not entry.outcome and not shares_parcel:
            self._supply.cancel(entry.job, watch=True)
            self._dying[order.key] = entry.job
        self._forget(entry)

    def _forget(self, entry: _Posted) -> None:
        ticket, tag = entry.ticket, entry.ticket.order.tag
        self._entries.pop(tag, None)
        self._requested.pop(entry.tag or "", None)
        self._parked.discard(entry.tag or "")
        self._ending.discard(entry)
        if self._orphans.get(ticket.order.key) is entry:
            del self._orphans[ticket.order.key]
        self._supply.groups[ticket.group].waiting.pop(tag, None)
        # Removed on the next turn, once the driver has written the journal: a driver killed now loses nothing.
        if self._supply.by_transfer:
            self._spent.append(("todo/" + ticket.group, tag))
        else:
            self._spent.append(("taken", f"{entry.job}@{tag}"))
        if entry.news:
            self._outcomes_in[entry.news] -= 1
            if not self._outcomes_in[entry.news]:
                del self._outcomes_in[entry.news]
                self._spent.append(("news", entry.news))
            entry.news = None

    def collect(self) -> tuple[list[Report], float]:
        now = time.monotonic()
        if now >= self._scan_at:
            for parts in self._spent:
                self._spool.remove(*parts)
            self._spent = []
            self._scan()
            self._supply.balance()
            self._deliver()
            self._make_room()
            for tag, (order, job) in list(self._deferred.items()):
                if job not in self._supply.dying:
                    del self._deferred[tag]
                    self.start(order)
            # Quick while things happen, and gentle on the file system while they do not.
            self._scan_at = now + min(0.5, max(0.02, (now - self._active_at) / 10, 3 * (time.monotonic() - now)))
        reports, self._reports = self._reports, []
        return reports, max(0, self._scan_at - time.monotonic())

    def _make_room(self) -> None:
        """Jobs that wait at a `yield` must not fill the cap that their dependencies need."""
        if self._parked and len(self._requested) > self._context.settings.jobs:
            write_whole(self._spool.path("replies", "make-room"), b"")
        elif not self._parked:
            self._spool.remove("replies", "make-room")

    def close(self) -> None:
        if self._context.lock.was_taken_over() or (self._entries and self._context.leaves_jobs()):
            self._supply.finish_call()  # so that a submission under way reaches the ledger
            self._spool.disown()
            self._context.note(f"The jobs on {self._name} go on. Run again to take them over, or `greenpipe cancel`.")
            return
        try:
            self._scan()
            for entry in self._entries.values():
                if entry.job and not entry.outcome:
                    self._supply.cancel(entry.job)
            if self._entries:
                for job in self._spool.takers().values():
                    self._supply.cancel(job)
            self._supply.close()
        finally:
            adoption.leave(self._spool, self._context, remove=True)

    # The jobs' side

    def _scan(self) -> None:
        names = self._spool.unread()
        self._read.intersection_update(names)
        for name in names:
            if name in self._read:
                continue
            # A job ends each file before it begins the next, so only its last can be unfinished.
            if news := self._spool.news(name):
                self._read.add(name)
                self._active_at = time.monotonic()
                self._hear(news, name)
                if name not in self._outcomes_in:
                    self._spent.append(("news", name))

    def _hear(self, news: JobReport, name: str) -> None:
        """Take in one file of a job's reports."""
        group = self._supply.groups.get(news.group)
        for report in news.reports:
            if entry := self._entries.get(report.tag):
                self._note_taken(entry, news.job)
                if isinstance(report, Outcome):
                    entry.news = name
                    self._outcomes_in[name] += 1
                    self._end(entry, report, self._config.latency_wait)
                elif entry.tag:
                    if isinstance(report, Needs):
                        self._parked.add(entry.tag)
                    self._reports.append(msgspec.structs.replace(report, tag=entry.tag))
        if entry := self._entries.get(news.tag or ""):
            self._note_taken(entry, news.job)
        if group and news.activity is Activity.RESTARTED:
            self._supply.heard_from(news.job, group, Activity.LEAVING)
            self._lose_orders(news.job, JobState(Phase.LOST, "the cluster started it again"))
        elif group and not self._supply.by_transfer:
            self._supply.heard_from(news.job, group, news.activity)

    def _note_taken(self, entry: _Posted, job: JobId) -> None:
        if entry.job is None:
            entry.job, entry.since = job, time.monotonic()
            self._supply.groups[entry.ticket.group].waiting.pop(entry.ticket.order.tag, None)
            if entry.tag:
                self._reports.append(Status(entry.tag, "job", f"{self._name} job {job}"))

    def parcelled(self, job: JobId, tags: list[str]) -> None:
        for entry in filter(None, map(self._entries.get, tags)):
            self._note_taken(entry, job)

    def _end(self, entry: _Posted, outcome: Outcome, wait: float = 0) -> None:
        entry.outcome, entry.deadline = outcome, time.monotonic() + wait
        self._ending.add(entry)

    def refused(self, group: JobGroup, cause: str) -> None:
        for tag in list(group.waiting):
            if self._spool.remove("todo", group.name, tag):
                del group.waiting[tag]
                self._end(self._entries[tag], Outcome(tag, tag, f"{self._name}: {cause}", Ending.REFUSED))

    def job_ended(self, job: JobId, group: JobGroup, state: JobState, *, started: bool) -> None:
        if job in self._supply.parcels:
            self._open_parcel(job, group, state)
        elif started:
            self._scan()
            self._lose_orders(job, state)
        elif all(other is Activity.QUEUED and state.phase is Phase.STUCK for other in group.jobs.values()):
            self._count_false_start(job, group, state)

    def _count_false_start(self, job: JobId, group: JobGroup, state: JobState) -> None:
        """A job ended before its first task, and no other job shows that the fault was only its node's."""
        group.false_starts += 1
        is_final = state.phase in (Phase.STUCK, Phase.CANCELLED)
        allowed = _FALSE_STARTS_IF_LOST if state.phase is Phase.LOST else _FALSE_STARTS
        if is_final or group.false_starts >= allowed:
            group.false_starts = 0
            self.refused(group, self._describe_end(job, state, with_log=not is_final))

    def _open_parcel(self, job: JobId, group: JobGroup, state: JobState) -> None:
        path, tags = self._supply.parcels.pop(job)
        entries = [self._entries[tag] for tag in tags if tag in self._entries and self._entries[tag].job == job]
        file_transfer.unpack(path, self._spool, [entry.ticket.order for entry in entries])
        for file in (path, path.replace(".back.tar", ".tar")):
            self._spool.remove(file)
        self._scan()
        unstarted = [entry for entry in entries if entry.outcome is None]
        if state.phase is Phase.ENDED and len(unstarted) < len(entries):
            for entry in unstarted:
                entry.job = None
                self._supply.long_families.add(entry.ticket.order.family)
                self._supply.posted(group, entry.ticket)
        else:
            self._lose_orders(job, state)

    def _describe_end(self, job: JobId, state: JobState, *, with_log: bool) -> str:
        log = os.path.join(self._supply.logs, f"{job}.log")
        if with_log and (lines := log_tail(log).strip().splitlines()):
            return f"job {job} {state}: {lines[-1]} (in {os.path.relpath(log)})"
        return f"job {job} {state}"

    def _lose_orders(self, job: JobId, state: JobState) -> None:
        """Only the order that a job took last can have caused its end. The others had ended, but were not reported."""
        takers = self._spool.takers()
        taken_at = {
            tag: self._spool.taken_at(job, tag)
            for tag, entry in self._entries.items()
            if entry.outcome is None and job in (entry.job, takers.get(tag))
        }
        last = max(taken_at.values(), default=0)
        for tag, when in taken_at.items():
            entry = self._entries[tag]
            self._note_taken(entry, job)
            cause = f"{self._name} {self._describe_end(job, state, with_log=state.phase is Phase.FAILED)}"
            outcome = Outcome(tag, tag, cause, Ending.LOST)
            if when == last:
                outcome.ending = _ENDINGS.get(state.phase, Ending.LOST)
            outcome.usage.job, outcome.usage.wall = job, time.monotonic() - entry.since
            # After a clean end, the real outcome may only be slow to show, and would replace this one.
            self._end(entry, outcome, self._config.latency_wait if state.phase is Phase.ENDED else 0)

    def _deliver(self) -> None:
        for entry in list(self._ending):
            outcome, order = entry.outcome, entry.ticket.order
            assert outcome
            if entry.tag is None:
                if outcome.cause:
                    self._forget(entry)
                continue
            unseen = _unseen_outputs(order, outcome) if _has_made_outputs(outcome) else []
            if (unseen or outcome.ending is Ending.LOST) and time.monotonic() < entry.deadline:
                continue
            if unseen and order.is_tracked:
                outcome.cause = f"{unseen[0]} was still not visible here after {self._config.latency_wait:g} s"
            outcome.tag, resources = entry.tag, entry.ticket.resources
            outcome.usage.memory, outcome.usage.walltime = resources.megabytes << 20, resources.walltime
            if outcome.cause:
                self._retries.consider(order, resources, outcome)
            self._reports.append(outcome)
            self._forget(entry)
