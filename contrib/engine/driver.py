"""The driver's loop: start the tasks that are ready, and deal with each as it ends."""

import contextlib
import pickle
import time
from collections.abc import Callable, Iterable

import luigi
from luigi import Event

from contrib.engine import extensions, progress
from contrib.engine.agenda import Agenda
from contrib.engine.board import Board
from contrib.engine.display import Display, log_tail
from contrib.engine.fleet import Fleet, placement
from contrib.engine.freshness import Plan
from contrib.engine.graph import Kind, Node, State, upstream_of
from contrib.engine.messages import Needs, Outcome, Report, Resume, Status
from contrib.engine.publish import InputChanged, Job, Publisher
from contrib.engine.queues import Queues
from contrib.engine.settings import greenpipe
from contrib.engine.temporaries import Temporaries
from contrib.errors import UserError

_FLUSH_EVERY = 0.015
"""Seconds. Very short tasks share a write of the journal."""


class Driver:
    """One pass over a plan."""

    def __init__(
        self,
        plan: Plan,
        settings: greenpipe,
        board: Board,
        fleet: Fleet,
        publisher: Publisher,
        temporaries: Temporaries,
        display: Display,
        admit: Callable[[list[Node]], bool],
    ) -> None:
        """`admit` checks and claims nodes that turn up during the run, and is false if another run holds them."""
        self._plan, self._settings, self._board, self._fleet = plan, settings, board, fleet
        self._publisher, self._temporaries, self._display, self._admit = publisher, temporaries, display, admit
        self._agenda = Agenda()
        self._jobs: dict[Node, Job] = {}
        self._queues = Queues(plan.graph, board, fleet, self._agenda.priority)
        self._attempts: dict[str, Job] = {}
        self._shared_at = self._flush_at = 0.0
        self._timeout = luigi.worker.worker().timeout
        self.stopping = False
        self.halted = ""
        """Why nothing more may start, when that is no task's fault: a credential has expired, say."""
        self.unsettled: str | None = None
        """Why this pass cannot be the last, such as an input that changed under a task."""

    def run(self, goals: list[Node]) -> None:
        self._agenda.add(self._agenda.unlisted(goals))
        try:
            while self._step():
                pass
        finally:
            for tag, job in self._attempts.items():
                self._fleet[job.cluster].stop(tag)
            for job in self._attempts.values():
                self._publisher.abandon(job)
        self._plan.journal.flush()

    def _step(self) -> bool:
        self.stopping |= self._board.stopping
        while self._advance():
            pass
        if flushed := time.monotonic() >= self._flush_at:
            self._plan.journal.flush()
            self._flush_at = time.monotonic() + _FLUSH_EVERY
        active = any(not job.parked for job in self._attempts.values())
        if not active and (self.stopping or not self._agenda.open or not self._may_yet_start()):
            return False
        for report in self._fleet.wait(0.25 if flushed else _FLUSH_EVERY):
            self._handle(report)
        for node, letter in self._board.keep_in_touch():
            if (job := self._jobs.get(node)) and job.tag in self._attempts:
                self._fleet[job.cluster].reply(job.tag, letter)
        self._display.tick()
        self._each_second()
        return True

    def _each_second(self) -> None:
        if time.monotonic() >= self._shared_at:
            self._shared_at = time.monotonic() + 1
            progress.write(self._fleet.site.claim.folder, self._display.progress())
            if progress.is_asked_to_stop(self._fleet.site.claim.folder):
                raise KeyboardInterrupt

    def _advance(self) -> bool:
        """Start whatever can start, and say whether that has freed more."""
        agenda = self._agenda
        while agenda.freed or agenda.blocked:
            freed, blocked, agenda.freed, agenda.blocked = agenda.freed, agenda.blocked, [], []
            for node in blocked:
                self._drop(node)
            for node in freed:
                self._offer(node)
        if self.stopping or self._board.paused:
            return False
        for job in self._queues.startable():
            self._start(job)
            if self.stopping:
                break
        return bool(agenda.freed or agenda.blocked) or self._queues.should_ask()

    def _offer(self, node: Node) -> None:
        if node.only_wraps:
            self._plan.succeeded(node, None)
            self._end(node)
            return
        if node not in self._jobs:
            self._jobs[node] = Job(node, *placement(node, self._settings))
        self._queues.offer(self._jobs[node])

    def _may_yet_start(self) -> bool:
        """Nothing runs, yet tasks are left. Fail those that never can."""
        if self._board.central and self._board.paused:
            self._display.note_once(f"The scheduler at {self._board.central.shown} is paused; waiting.")
        elif self._queues.offered:
            for node, cause in self._queues.hopeless():
                self._refuse(node, cause)
        else:
            for node in [node for node, job in self._jobs.items() if job.parked]:
                self._refuse(node, "it yielded a task that in turn waits for it")
            return bool(self._agenda.freed or self._agenda.blocked or self._queues.has_claimed())
        return True

    # Starting

    def _start(self, job: Job) -> None:
        node = job.node
        if node.state is State.BLOCKED:
            return
        self._jobs[node] = job  # a combined task's is new
        if job.yielded or node.kind is Kind.WRAPPER:
            waits = self._plan.revive(job.unseen)
        else:
            # Upstream may have rerun and given the same bytes, or a temporary input may be gone.
            if node.state is not State.STALE or self._plan.has_temporaries:
                self._plan.judge(node)
                self._watch(node, node.yielded)
            waits = [other for other in node.waits if other not in node.after or other in self._agenda.open]
            waits = [other for other in waits if not other.complete]
        if node.complete:
            self._end(node)
        elif node.state is State.BROKEN:
            self._refuse(node, node.reasons[0] if node.reasons else "")
        elif waits:
            self._wait_for(job, waits)
        elif job.parked:
            job.parked = False
            self._publisher.see_yielded(job)
            self._fleet[job.cluster].reply(job.tag, Resume())
            self._board.started(node)
            self._display.started(node)
        else:
            self._launch(job)

    def _launch(self, job: Job) -> None:
        node, task = job.node, job.node.task
        if not self._may_start(job):
            return
        try:
            order = self._publisher.order(job, self._timeout if task.worker_timeout is None else task.worker_timeout)
        except (UserError, OSError) as error:
            self._refuse(node, str(error))
            return
        self._attempts[job.tag] = job
        task.trigger_event(Event.START, task)
        self._fleet[job.cluster].start(order)
        self._board.started(node, job.cluster)
        self._display.started(node)

    def _may_start(self, job: Job) -> bool:
        try:
            for extension in extensions.active:
                extension.before_start(job.node.task, job.cluster)
        except UserError as error:
            self.stopping, self.halted = True, self.halted or str(error)
        return not self.halted

    def _watch(self, node: Node, deps: Iterable[Node]) -> None:
        if self._plan.has_temporaries:
            self._temporaries.watch(node, deps)

    def _wait_for(self, job: Job, waits: list[Node]) -> None:
        new = self._agenda.unlisted(waits)
        try:
            admitted = self._admit(new)
        except UserError as error:
            self._refuse(job.node, str(error))
            return
        if not admitted:
            self.stopping = True
            return
        for node in new:
            self._watch(node, node.upstream)
        self._board.show(new)
        self._board.put_back(job.node, waits)
        self._display.paused(job.node)
        self._agenda.add(new)
        self._agenda.hold(job.node, waits)

    # Ending

    def _handle(self, report: Report) -> None:
        job = self._attempts.get(report.tag)
        if job is None:
            return
        if isinstance(report, Outcome):
            del self._attempts[report.tag]
            self._conclude(job, report)
        elif isinstance(report, Needs):
            self._discover(job, report)
        else:
            self._relay(job.node, report)

    def _relay(self, node: Node, status: Status) -> None:
        self._display.status(node, status.kind, status.value)
        if status.kind not in ("announce", "command"):
            self._board.pass_on(node, status.kind, status.value)
            if status.kind == "decrease_resources":
                self._queues.ask_again()

    def _discover(self, job: Job, needs: Needs) -> None:
        node, job.parked = job.node, True
        try:
            nodes = self._plan.judged(cls(**values) for cls, values in (packed.unpack() for packed in needs.tasks))
        except Exception as error:
            self._refuse(node, f"what it yielded cannot be planned: {error}")
            return
        if not job.yielded or not isinstance(node.yielded, list):
            node.yielded = []
        for other in nodes:
            node.task.trigger_event(Event.DEPENDENCY_DISCOVERED, node.task, other.task)
        job.yielded.update({other.key: other for other in nodes})
        job.unseen += nodes
        node.yielded += nodes
        self._watch(node, nodes)
        ordered = [other for found in upstream_of(nodes) if found.after for other in found.after]
        self._agenda.add(self._agenda.unlisted(ordered))
        if waits := [*(other for other in nodes if not other.complete), *self._plan.revive(nodes)]:
            self._wait_for(job, waits)
        else:
            self._queues.enqueue(job)

    def _conclude(self, job: Job, outcome: Outcome) -> None:
        node, task = job.node, job.node.task
        was_parked, job.parked = job.parked, False
        if outcome.ending == "paused" or was_parked:
            # It starts again from the top when its turn comes, which for a parked job is already arranged.
            self._publisher.abandon(job, outcome.staged_as)
            if not was_parked:
                self._queues.enqueue(job)
            return
        if not outcome.cause:
            before = node.record
            try:
                self._publisher.publish(job, outcome)
            except InputChanged as error:
                self._publisher.abandon(job, outcome.staged_as)
                self.unsettled = f"{node.key}: {error}"
                node.set(State.BLOCKED, [str(error)])
                self._end(node, str(error))
                return
            except (UserError, OSError) as error:
                outcome.cause, outcome.ending = f"its outputs could not be put in place: {error}", "refused"
            else:
                if before and before.temporary and node.record and before.outputs != node.record.outputs:
                    self._temporaries.keep(node)  # other readers, thought fresh, may turn out to need it
                task.trigger_event(Event.PROCESSING_TIME, task, outcome.usage.wall)
                task.trigger_event(Event.SUCCESS, task)
                for ended in (node, *job.members):
                    self._end(ended, outcome.explanation)
                return
        self._publisher.abandon(job, outcome.staged_as)
        if not self._may_start(job):
            self._display.paused(node)
            return
        if outcome.again and not self.stopping:
            job.request = outcome.again
            self._display.retrying(node, outcome.cause)
            self._queues.enqueue(job)
            return
        _trigger_failure(task, outcome)
        job.failures += 1
        allowed = self._settings.retries if job.request.retries is None else job.request.retries
        if job.failures <= allowed and outcome.ending != "refused" and not self.stopping:
            self._display.retrying(node, outcome.cause)
            self._queues.enqueue(job)
        else:
            self._fail(job, outcome, self._publisher.new_log(job))

    def _refuse(self, node: Node, cause: str) -> None:
        job = self._jobs[node]
        self._stop_attempt(job)
        self._fail(job, Outcome("", cause=cause, ending="refused"))

    def _fail(self, job: Job, outcome: Outcome, log: str | None = None) -> None:
        self._publisher.record_failure(job, outcome)
        tail = log_tail(log) if log else ""
        self._display.failed(job.node, outcome.cause, log, tail)
        self.stopping |= self._settings.fail_fast
        explanation = "\n\n".join(filter(None, [outcome.cause, tail or outcome.explanation, log and f"Log: {log}"]))
        for node in (job.node, *job.members):
            node.set(State.FAILED, [outcome.cause])
            self._end(node, explanation)

    def _stop_attempt(self, job: Job) -> None:
        if self._attempts.pop(job.tag, None):
            job.parked = False
            self._fleet[job.cluster].stop(job.tag)
            self._publisher.abandon(job)

    def _drop(self, node: Node) -> None:
        """Something that this node needs has failed."""
        if job := self._jobs.pop(node, None):
            self._stop_attempt(job)
        self._display.ended(node)

    def _end(self, node: Node, explanation: str = "") -> None:
        self._jobs.pop(node, None)
        self._board.ended(node, explanation)
        self._display.ended(node)
        self._agenda.end(node)
        self._queues.ask_again()
        if node.complete and self._plan.has_temporaries and not self._settings.keep_temporary:
            self._plan.journal.flush()
            self._temporaries.release(node.upstream)


def _trigger_failure(task: luigi.Task, outcome: Outcome) -> None:
    if outcome.ending in ("died", "timeout"):
        task.trigger_event(Event.TIMEOUT if outcome.ending == "timeout" else Event.PROCESS_FAILURE, task, outcome.cause)
        return
    error: BaseException = RuntimeError(outcome.cause)
    with contextlib.suppress(Exception):
        error = pickle.loads(outcome.exception)
    task.trigger_event(Event.FAILURE, task, error)
