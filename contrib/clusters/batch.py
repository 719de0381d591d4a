"""Running attempts on a batch cluster: the part above the plugins that follows each order from posting to outcome."""

import collections
import math
import os
import selectors
import signal
import time
from dataclasses import dataclass

import msgspec

from contrib.clusters import inheritance, parcels
from contrib.clusters.plugin import Cluster, JobId, JobState, Phase, Resources, Unreachable
from contrib.clusters.spool import News, Ticket, write_whole
from contrib.clusters.supply import Group, Supply
from contrib.engine.artifacts import visible
from contrib.engine.display import duration, log_tail
from contrib.engine.fleet import Site
from contrib.engine.messages import Needs, Order, Outcome, Reply, Report, Resume, Status
from contrib.engine.naming import digest_of
from contrib.engine.resources import Request, parse_duration, parse_lines, parse_memory
from contrib.errors import UserError

_FALSE_STARTS = 2


@dataclass(eq=False)
class _Entry:
    ticket: Ticket
    tag: str | None
    """The driver's name for the attempt. None for a dead driver's order that this run has not asked for yet."""
    job: JobId | None = None
    outcome: Outcome | None = None
    news: str | None = None
    deadline: float = 0
    since: float = 0


class Batch:
    def __init__(self, name: str, plugin: type[Cluster], site: Site, folder: str | None = None) -> None:
        self._name, self._site = name, site
        self._spool = inheritance.open_spool(name, site, folder)
        try:
            self._read_limits(plugin)
            cluster = plugin(self._spool.folder)
            self._most_cpus: int = getattr(cluster, "most_cpus", 1 << 20)
            self._supply = Supply(name, cluster, self._spool, site, self)
        except (UserError, Unreachable) as error:
            inheritance.leave(self._spool, site, remove=not any(self._spool.ledger()))
            raise UserError(str(error)) from None
        self._entries: dict[str, _Entry] = {}
        self._mine: dict[str, _Entry] = {}
        self._parked: set[str] = set()
        self._ending: set[_Entry] = set()
        self._deferred: dict[str, tuple[Order, JobId]] = {}
        self._dying: dict[str, JobId] = {}
        self._restarts: collections.Counter[str] = collections.Counter()
        self._reports: list[Report] = []
        self._read: set[str] = set()
        self._spent: list[tuple[str, str]] = []
        self._scan_at = self._active_at = 0.0
        self._orphans: dict[str, _Entry] = {}
        self._inherit()

    def _read_limits(self, plugin: type[Cluster]) -> None:
        config = self._config = plugin.settings()
        parsers = {"memory": parse_memory, "walltime": parse_duration}
        self._limits: dict[str, int] = {}
        for key in ("memory", "walltime", "max_memory", "max_walltime"):
            try:
                text = getattr(config, key)
                self._limits[key] = parsers[key.removeprefix("max_")](text) if text else 0
            except ValueError as error:
                raise UserError(f"[{self._name}] {key} = {text}: {error}.") from None

    # Adopting a dead driver's orders

    def _inherit(self) -> None:
        parcelled = {tag: job for job, (_, tags) in self._supply.parcels.items() for tag in tags}
        for ticket, job in self._spool.tickets():
            entry = self._entries[ticket.order.tag] = _Entry(ticket, None, job or parcelled.get(ticket.order.tag))
            self._orphans[ticket.order.key] = entry
            group = self._supply.group(ticket.group, ticket.resources)
            if entry.job:
                group.waiting.pop(ticket.order.tag, None)
                self._supply.heard_from(entry.job, group, "parcel" if self._supply.by_transfer else "busy")
        self._scan()
        for key, entry in list(self._orphans.items()):
            if not self._site.may_want(key, self._name):
                self._withdraw(entry)

    def _adopt(self, order: Order, resources: Resources) -> bool:
        entry = self._orphans.pop(order.key, None)
        if entry is None:
            return False
        old, outcome = entry.ticket.order, entry.outcome
        same = bool(order.basis) and old.basis == order.basis and old.forced >= order.forced
        usable = entry.job is not None or entry.ticket.resources == resources
        if outcome:
            usable = not outcome.cause and outcome.ending == "returned" and all(map(visible, old.files_written))
        if not (same and usable):
            self._withdraw(entry)
            return False
        entry.tag, self._mine[order.tag] = order.tag, entry
        if entry.job is None:
            self._supply.posted(self._supply.groups[entry.ticket.group], entry.ticket)
        self._site.note(f"Taking over the jobs that an earlier run left on {self._name}.")
        return True

    # The driver's side

    def watch(self, selector: selectors.BaseSelector) -> None:
        """Changes made on other hosts cannot be waited for: `collect` looks for them."""

    def has_room(self, request: Request | None = None) -> bool:
        return len(self._mine) + len(self._deferred) - len(self._parked) < self._site.settings.jobs

    def _resources(self, request: Request) -> Resources:
        return Resources(
            cpus=request.cpus or min(self._config.cpus_for_all, self._most_cpus),
            megabytes=math.ceil((request.memory or self._limits["memory"] or 2 << 30) / (1 << 20)),
            walltime=request.walltime or self._limits["walltime"] or None,
            gpus=request.gpus,
            partition=request.partition or "",
            options=(*parse_lines(self._config.options), *request.cluster_options),
        )

    def start(self, order: Order) -> None:
        resources = self._resources(order.request)
        if self._adopt(order, resources):
            return
        if (job := self._dying.pop(order.key, None)) and job in self._supply.dying:  # never twice at once
            self._deferred[order.tag], self._dying[order.key] = (order, job), job
            return
        try:
            parcels.check(order) if self._supply.by_transfer else None
        except UserError as error:
            self._reports.append(Outcome(order.tag, cause=str(error), ending="refused"))
            return
        order.request = msgspec.structs.replace(order.request, cpus=resources.cpus)
        group = self._supply.group(digest_of([self._site.run, resources])[:12], resources)
        ticket = Ticket(group.name, resources, order)
        self._entries[order.tag] = self._mine[order.tag] = _Entry(ticket, order.tag)
        self._spool.post(ticket)
        self._supply.posted(group, ticket)
        self._active_at = time.monotonic()

    def reply(self, tag: str, reply: Reply) -> None:
        if isinstance(reply, Resume) and tag in self._parked:
            self._parked.discard(tag)
            write_whole(self._spool.path("replies", tag), b"")

    def stop(self, tag: str) -> None:
        self._deferred.pop(tag, None)
        if entry := self._mine.get(tag):
            self._withdraw(entry)

    def _withdraw(self, entry: _Entry) -> None:
        order = entry.ticket.order
        if entry.job is None and not self._spool.remove("todo", entry.ticket.group, order.tag):
            entry.job = self._spool.takers().get(order.tag)
        shares_parcel = len(self._supply.parcels.get(entry.job or "", ("", []))[1]) > 1
        if entry.job and not entry.outcome and not shares_parcel:
            self._supply.cancel(entry.job, watch=True)
            self._dying[order.key] = entry.job
        self._forget(entry)

    def _forget(self, entry: _Entry) -> None:
        ticket, tag = entry.ticket, entry.ticket.order.tag
        self._entries.pop(tag, None)
        self._mine.pop(entry.tag or "", None)
        self._parked.discard(entry.tag or "")
        self._ending.discard(entry)
        if self._orphans.get(ticket.order.key) is entry:
            del self._orphans[ticket.order.key]
        self._supply.groups[ticket.group].waiting.pop(tag, None)
        # Removed on the next turn, once the driver has written the journal: a driver killed now loses nothing.
        self._spent.append(
            ("todo/" + ticket.group, tag) if self._supply.by_transfer else ("taken", f"{entry.job}@{tag}")
        )
        self._spent += [("news", entry.news)] if entry.news else []

    def collect(self) -> tuple[list[Report], float]:
        now = time.monotonic()
        if now >= self._scan_at:
            for parts in self._spent:
                self._spool.remove(*parts)
            self._spent = []
            self._scan()
            self._supply.tick()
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
        if self._parked and len(self._mine) > self._site.settings.jobs:
            write_whole(self._spool.path("replies", "make-room"), b"")
        elif not self._parked:
            self._spool.remove("replies", "make-room")

    def close(self) -> None:
        try:
            self._scan()
            for entry in self._entries.values():
                if entry.job and not entry.outcome:
                    self._supply.cancel(entry.job)
            for job in self._spool.takers().values() if self._entries else ():
                self._supply.cancel(job)
            self._supply.close()
        finally:
            inheritance.leave(self._spool, self._site, remove=True)

    # The jobs' side

    def _scan(self) -> None:
        names = self._spool.unread()
        self._read.intersection_update(names)
        for name in names:
            if name not in self._read and (news := self._spool.news(name)):
                self._read.add(name)
                self._active_at = time.monotonic()
                if not self._hear(news, name):
                    self._spent.append(("news", name))

    def _hear(self, news: News, name: str) -> bool:
        """Says whether the file holds an outcome that must be kept for now."""
        group, kept = self._supply.groups.get(news.group), False
        for report in news.reports:
            if entry := self._entries.get(report.tag):
                self._note_taken(entry, news.job)
                if isinstance(report, Outcome):
                    entry.news, kept = name, True
                    self._end(entry, report, self._config.latency_wait)
                elif entry.tag:
                    self._parked.update([entry.tag] if isinstance(report, Needs) else [])
                    self._reports.append(msgspec.structs.replace(report, tag=entry.tag))
        if entry := self._entries.get(news.tag or ""):
            self._note_taken(entry, news.job)
        if group and news.state == "restarted":
            self._supply.heard_from(news.job, group, "leaving")
            self._lose_orders(news.job, JobState(Phase.LOST, "the cluster started it again"))
        elif group and not self._supply.by_transfer:
            self._supply.heard_from(news.job, group, news.state)
        return kept

    def _note_taken(self, entry: _Entry, job: JobId) -> None:
        if entry.job is None:
            entry.job, entry.since = job, time.monotonic()
            self._supply.groups[entry.ticket.group].waiting.pop(entry.ticket.order.tag, None)
            if entry.tag:
                self._reports.append(Status(entry.tag, "job", f"{self._name} job {job}"))

    def parcelled(self, job: JobId, tags: list[str]) -> None:
        for entry in filter(None, map(self._entries.get, tags)):
            self._note_taken(entry, job)

    def _end(self, entry: _Entry, outcome: Outcome, wait: float = 0) -> None:
        entry.outcome, entry.deadline = outcome, time.monotonic() + wait
        self._ending.add(entry)

    def refused(self, group: Group, cause: str) -> None:
        for tag in list(group.waiting):
            if self._spool.remove("todo", group.name, tag):
                del group.waiting[tag]
                self._end(self._entries[tag], Outcome(tag, tag, f"{self._name}: {cause}", "refused"))

    def job_ended(self, job: JobId, group: Group, state: JobState, *, started: bool) -> None:
        if job in self._supply.parcels:
            self._open_parcel(job, group, state)
        elif started:
            self._scan()
            self._lose_orders(job, state)
        elif not any(other != "queued" or state.phase is not Phase.STUCK for other in group.jobs.values()):
            # It ended before its first task, and no other job shows that the fault was only its node's.
            group.false_starts += 1
            final = state.phase in (Phase.STUCK, Phase.CANCELLED)
            if final or group.false_starts >= (_FALSE_STARTS if state.phase is not Phase.LOST else 3):
                group.false_starts = 0
                self.refused(group, self._account(job, state, with_log=not final))

    def _open_parcel(self, job: JobId, group: Group, state: JobState) -> None:
        path, tags = self._supply.parcels.pop(job)
        entries = [self._entries[tag] for tag in tags if tag in self._entries and self._entries[tag].job == job]
        parcels.unpack(path, self._spool, [entry.ticket.order for entry in entries])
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

    def _account(self, job: JobId, state: JobState, *, with_log: bool) -> str:
        log = os.path.join(self._supply.logs, f"{job}.log")
        last = log_tail(log).strip().splitlines()[-1:] if with_log else []
        said = f" ({state.reason})" if state.reason else ""
        return f"job {job} {state.phase.value}{said}" + "".join(
            f": {line} (in {os.path.relpath(log)})" for line in last
        )

    def _lose_orders(self, job: JobId, state: JobState) -> None:
        tags = self._spool.takers()
        for tag, entry in list(self._entries.items()):
            if entry.outcome is None and job in (entry.job, tags.get(tag)):
                self._note_taken(entry, job)
                endings = {Phase.OUT_OF_MEMORY: "overmemory", Phase.OUT_OF_TIME: "overtime"}
                endings |= dict.fromkeys((Phase.CANCELLED, Phase.STUCK), "refused")
                cause = f"{self._name} {self._account(job, state, with_log=state.phase is Phase.FAILED)}"
                outcome = Outcome(tag, tag, cause, endings.get(state.phase, "lost"))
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
            succeeded = not outcome.cause and outcome.ending == "returned"
            unseen = [path for path in order.files_written if not visible(path)] if succeeded else []
            if (unseen or outcome.ending == "lost") and time.monotonic() < entry.deadline:
                continue
            if unseen and order.recipe:
                outcome.cause = f"{unseen[0]} was still not visible here after {self._config.latency_wait:g} s"
            outcome.tag, resources = entry.tag, entry.ticket.resources
            outcome.usage.memory, outcome.usage.walltime = resources.megabytes << 20, resources.walltime
            if outcome.cause:
                self._consider_again(order, resources, outcome)
            self._reports.append(outcome)
            self._forget(entry)

    def _consider_again(self, order: Order, resources: Resources, outcome: Outcome) -> None:
        """Ask for another attempt: with more after running out, and as it was after a loss."""
        # Under cgroups the kernel kills only the largest process, and the job itself lives to report that.
        ending = "overmemory" if outcome.signal == signal.SIGKILL else outcome.ending
        request = order.request
        if ending == "overmemory":
            had, most = resources.megabytes << 20, self._limits["max_memory"]
            request = msgspec.structs.replace(request, memory=min(2 * had, most))
            more = f"{min(2 * had, most) >> 20} MB" if had < most else None
        elif ending == "overtime":
            had, most = resources.walltime or max(60, int(outcome.usage.wall)), self._limits["max_walltime"]
            request = msgspec.structs.replace(request, walltime=min(2 * had, most))
            more = duration(min(2 * had, most)) if had < most else None
        elif ending == "lost":
            more = ""
        else:
            return
        self._restarts[order.key] += 1
        outcome.ending = "refused"
        if more is not None and self._restarts[order.key] <= self._config.restarts:
            outcome.again = request
            outcome.cause += f"; asking for {more}" if more else ""
        elif ending != "lost":
            asked = f"{resources.megabytes} MB" if ending == "overmemory" else duration(had)
            outcome.cause += f"; it had {asked}. Raise its {'memory' if ending == 'overmemory' else 'walltime'}."
