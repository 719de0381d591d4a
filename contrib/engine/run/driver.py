"""The driver's loop: start the tasks that are ready, and deal with each as it ends."""

import contextlib
import time
from collections.abc import Callable, Iterable

import luigi
from luigi import Event

from contrib.engine.base import extensions
from contrib.engine.base.resources import Request, request_of
from contrib.engine.base.settings import greenpipe
from contrib.engine.display.live import Display
from contrib.engine.display.logs import log_tail
from contrib.engine.planning import declarations
from contrib.engine.planning.graph import Kind, Node, State, upstream_of
from contrib.engine.planning.plan import Plan
from contrib.engine.planning.tracked_task import TrackedTask
from contrib.engine.run.events import trigger_failure
from contrib.engine.run.executors import Executors, placement
from contrib.engine.run.orders import Orders
from contrib.engine.run.publish import InputChanged, Publisher
from contrib.engine.run.ready_queue import ReadyQueue
from contrib.engine.run.run_record import RunRecorder
from contrib.engine.run.temporaries import Temporaries
from contrib.engine.run.turn import Turn
from contrib.engine.run.waiting import WaitingTasks
from contrib.engine.scheduler.schedulers import Schedulers
from contrib.engine.worker.messages import Ending, Needs, Outcome, Report, Resume, Status
from contrib.errors import UserError

_FLUSH_EVERY = 0.015
"""Seconds. Very short tasks share a write of the journal."""


class Driver:
    """One pass over a plan."""

    def __init__(
        self,
        plan: Plan,
        settings: greenpipe,
        schedulers: Schedulers,
        executors: Executors,
        orders: Orders,
        publisher: Publisher,
        temporaries: Temporaries,
        display: Display,
        recorder: RunRecorder,
        admit: Callable[[list[Node]], bool],
    ) -> None:
        """`admit` checks and locks nodes that turn up during the run. It returns False if another run holds them."""
        self._orders = orders
        self._recorder = recorder
        self._plan, self._settings, self._schedulers, self._executors = plan, settings, schedulers, executors
        self._publisher, self._temporaries, self._display, self._admit = publisher, temporaries, display, admit
        self._waiting = WaitingTasks()
        self._turns: dict[Node, Turn] = {}
        self._ready = ReadyQueue(plan.graph, schedulers, executors, self._waiting.priority)
        self._attempts: dict[str, Turn] = {}
        self._flush_at = 0.0
        self._timeout = luigi.worker.worker().timeout
        self.stopping = False
        self.halted = ""
        """Why nothing more may start, when that is no task's fault: a credential has expired, say."""
        self.unsettled: str | None = None
        """Why this pass cannot be the last, such as an input that changed under a task."""

    def run(self, goals: list[Node]) -> None:
        self._waiting.add(self._waiting.unlisted(goals))
        try:
            while self._step():
                pass
        finally:
            self._display.close()
            if self._executors.context.leaves_jobs():
                self._attempts = {tag: turn for tag, turn in self._attempts.items() if turn.cluster == "local"}
            for tag, turn in self._attempts.items():
                self._executors[turn.cluster].stop(tag)
            for turn in self._attempts.values():
                self._publisher.abandon(turn)
        self._plan.journal.flush()
        with contextlib.suppress(OSError):  # it is only a cache
            self._plan.kept.save()

    def _step(self) -> bool:
        self._executors.context.lock.require_held()
        self.stopping |= self._schedulers.stopping
        while self._advance():
            pass
        flushed = time.monotonic() >= self._flush_at
        if flushed:
            self._plan.kept.flush()
            self._plan.journal.flush()
            self._flush_at = time.monotonic() + _FLUSH_EVERY
        active = any(not turn.parked for turn in self._attempts.values())
        if not active and (self.stopping or not self._waiting.open or not self._may_yet_start()):
            return False
        for report in self._executors.wait(0.25 if flushed else _FLUSH_EVERY):
            self._handle(report)
        for node, message in self._schedulers.poll():
            turn = self._turns.get(node)
            if turn and turn.tag in self._attempts:
                self._executors[turn.cluster].reply(turn.tag, message)
        self._display.tick()
        self._recorder.share(self._executors.context, is_held_back=self._schedulers.paused)
        return True

    def _advance(self) -> bool:
        """Start whatever can start, and say whether that has freed more."""
        waiting = self._waiting
        while waiting.freed or waiting.blocked:
            freed, waiting.freed = waiting.freed, []
            blocked, waiting.blocked = waiting.blocked, []
            for node in blocked:
                self._drop(node)
            for node in freed:
                self._offer(node)
        if self.stopping or self._schedulers.paused or self._recorder.is_asked_to_pause:
            return False
        for turn in self._ready.startable():
            self._start(turn)
            if self.stopping:
                break
        return bool(waiting.freed or waiting.blocked) or self._ready.should_ask()

    def _offer(self, node: Node) -> None:
        if node in self._plan.undecided and not self._decide(node):
            return
        if node.only_wraps:
            self._plan.succeeded(node, None)
            self._end(node)
            return
        if node not in self._turns:
            self._turns[node] = Turn(node, *placement(node, self._settings))
        self._ready.offer(self._turns[node])

    def _decide(self, node: Node) -> bool:
        """The tasks that decide its requirements are complete. Return whether it has nothing more to wait for."""
        turn = self._turns[node] = Turn(node, "local", Request())
        self._plan.judge(node)
        self._watch(node, node.deps)
        self._temporaries.keep_requested()
        waits = [other for other in node.waits if not other.complete]
        if node.state is State.BROKEN:
            self._refuse(node, node.reasons[0] if node.reasons else "")
        elif node.complete:
            self._end(node)
        elif waits:
            self._wait_for(turn, waits)
        self._turns.pop(node, None)
        return not (waits or node.complete or node.state is State.FAILED)

    def _may_yet_start(self) -> bool:
        """Nothing runs, yet tasks are left. Fail those that never can."""
        if self._schedulers.central and self._schedulers.paused:
            self._display.note_once(f"The scheduler at {self._schedulers.central.shown} is paused; waiting.")
        elif self._recorder.is_asked_to_pause:
            self._display.note_once("The run has been paused on its page; waiting.")
        elif self._ready.has_queued():
            return True
        elif self._ready.wanting_resources:
            for node, cause in self._ready.hopeless().items():
                self._refuse(node, cause)
        else:
            for node in [node for node, turn in self._turns.items() if turn.parked]:
                self._refuse(node, "it yielded a task that in turn waits for it")
            return bool(self._waiting.freed or self._waiting.blocked)
        return True

    # Starting

    def _start(self, turn: Turn) -> None:
        node = turn.node
        if node.state is State.BLOCKED:
            return
        self._turns[node] = turn  # a task that `batch_method` has combined has a new turn
        if turn.yielded or node.kind is Kind.WRAPPER:
            waits = self._plan.revive(turn.unseen)
        else:
            # Upstream may have rerun and given the same bytes, or a temporary input may be gone.
            if node.state is not State.STALE or self._plan.has_temporaries:
                self._plan.judge(node)
                self._watch(node, node.yielded)
            waits = [other for other in node.waits if other not in node.after or other in self._waiting.open]
            waits = [other for other in waits if not other.complete]
        if node.complete:
            self._end(node)
        elif node.state is State.BROKEN:
            self._refuse(node, node.reasons[0] if node.reasons else "")
        elif waits:
            self._wait_for(turn, waits)
        elif turn.parked:
            turn.parked = False
            self._orders.see_yielded(turn)
            self._executors[turn.cluster].reply(turn.tag, Resume())
            self._schedulers.started(node)
            self._display.started(node)
        elif node.kind is Kind.TRACKED and not turn.tag and self._publisher.restorer.restore(node):
            self._end(node)
        else:
            self._launch(turn)

    def _launch(self, turn: Turn) -> None:
        node, task = turn.node, turn.node.task
        if not self._may_start(turn):
            return
        timeout = self._timeout if task.worker_timeout is None else task.worker_timeout
        try:
            order = self._orders.next_attempt(turn, timeout)
        except (UserError, OSError) as error:
            self._refuse(node, str(error))
            return
        self._attempts[turn.tag] = turn
        task.trigger_event(Event.START, task)
        self._executors[turn.cluster].start(order)
        self._schedulers.started(node, turn.cluster)
        self._display.started(node, queued=turn.cluster != "local")

    def _may_start(self, turn: Turn) -> bool:
        try:
            for extension in extensions.active:
                extension.before_start(turn.node.task, turn.cluster)
        except UserError as error:
            self.stopping = True
            self.halted = self.halted or str(error)
        return not self.halted

    def _watch(self, node: Node, deps: Iterable[Node]) -> None:
        if self._plan.has_temporaries:
            self._temporaries.watch(node, deps)

    def _wait_for(self, turn: Turn, waits: list[Node]) -> None:
        new = self._waiting.unlisted(waits)
        try:
            admitted = self._admit(new)
        except UserError as error:
            self._refuse(turn.node, str(error))
            return
        if not admitted:
            self.stopping = True
            return
        for node in new:
            self._watch(node, node.upstream)
        self._recorder.remember_secrets(self._plan.journal, new)
        self._recorder.tally.count(new)
        self._schedulers.show(new)
        self._schedulers.put_back(turn.node, waits)
        self._display.paused(turn.node)
        self._waiting.add(new)
        self._waiting.hold(turn.node, waits)

    # Ending

    def _handle(self, report: Report) -> None:
        self._executors.context.lock.require_held()
        turn = self._attempts.get(report.tag)
        if turn is None:
            return
        if isinstance(report, Outcome):
            del self._attempts[report.tag]
            self._conclude(turn, report)
        elif isinstance(report, Needs):
            self._discover(turn, report)
        else:
            self._relay(turn.node, report)

    def _relay(self, node: Node, status: Status) -> None:
        self._display.status(node, status.kind, status.value)
        if status.kind not in ("announce", "command"):
            self._schedulers.pass_on(node, status.kind, status.value)
            if status.kind == "decrease_resources":
                self._ready.ask_again()

    def _discover(self, turn: Turn, needs: Needs) -> None:
        """An attempt has yielded tasks. Plan them, and keep the attempt waiting until they are complete."""
        node = turn.node
        turn.parked = True
        try:
            nodes = self._plan.judged(cls(**values) for cls, values in (packed.unpack() for packed in needs.tasks))
        except Exception as error:
            self._refuse(node, f"what it yielded cannot be planned: {error}")
            return
        if not turn.yielded or not isinstance(node.yielded, list):
            node.yielded = []
        for other in nodes:
            node.task.trigger_event(Event.DEPENDENCY_DISCOVERED, node.task, other.task)
        turn.yielded.update({other.key: other for other in nodes})
        turn.unseen += nodes
        node.yielded += nodes
        self._watch(node, nodes)
        self._recorder.tally.yielded(node, nodes)
        ordered = [other for found in upstream_of(nodes) if found.after for other in found.after]
        self._waiting.add(self._waiting.unlisted(ordered))
        if waits := [*(other for other in nodes if not other.complete), *self._plan.revive(nodes)]:
            self._wait_for(turn, waits)
        else:
            self._ready.enqueue(turn)

    def _conclude(self, turn: Turn, outcome: Outcome) -> None:
        was_parked, turn.parked = turn.parked, False
        if outcome.privileged_program:
            self._orders.stop_observing(turn)
            self._display.note_once(
                f"{turn.node.family} runs {outcome.privileged_program}, which needs privileges. It starts again, "
                "and only the files that its Python opens and its commands name are seen."
            )
        if outcome.ending is Ending.PAUSED or was_parked:
            # It starts again from the top when its turn comes. For a parked task that is already arranged.
            self._publisher.abandon(turn, outcome.staged_as)
            if not was_parked:
                self._ready.enqueue(turn)
        elif self._came_too_early(turn, outcome):
            return
        elif outcome.cause:
            self._retry_or_fail(turn, outcome)
        else:
            self._publish(turn, outcome)

    def _came_too_early(self, turn: Turn, outcome: Outcome) -> bool:
        """If the attempt used the output of a task that had not ended, drop it, and try again after that task."""
        if outcome.observation is None:
            return False
        waits = self._publisher.uses.wait_for_makers(turn, outcome.observation)
        if waits is None:
            return False
        self._publisher.abandon(turn, outcome.staged_as)
        self._watch(turn.node, turn.node.implied)
        self._wait_for(turn, waits)
        return True

    def _publish(self, turn: Turn, outcome: Outcome) -> None:
        node, task = turn.node, turn.node.task
        before = node.record
        try:
            self._publisher.publish(turn, outcome)
        except InputChanged as error:
            self._publisher.abandon(turn, outcome.staged_as)
            self.unsettled = f"{node.key}: {error}"
            node.set(State.BLOCKED, [str(error)])
            self._end(node, str(error))
            return
        except (UserError, OSError) as error:
            outcome.cause = f"its outputs could not be put in place: {error}"
            outcome.ending = Ending.REFUSED
            self._retry_or_fail(turn, outcome)
            return
        if before and before.temporary and node.record and before.outputs != node.record.outputs:
            self._temporaries.keep(node)  # other readers, thought fresh, may turn out to need it
        task.trigger_event(Event.PROCESSING_TIME, task, outcome.usage.wall)
        task.trigger_event(Event.SUCCESS, task)
        for ended in (node, *turn.members):
            self._end(ended, outcome.explanation)

    def _retry_or_fail(self, turn: Turn, outcome: Outcome) -> None:
        self._publisher.abandon(turn, outcome.staged_as)
        if not self._may_start(turn):
            self._display.paused(turn.node)
            return
        if outcome.again and not self.stopping:  # the cluster was at fault, so this is no failure of the task's
            turn.request = outcome.again
            self._retry(turn, outcome)
            return
        log = self._orders.new_log(turn)
        if not self.stopping and self._publisher.restorer.gives_way(outcome.cause + (log_tail(log) if log else "")):
            self._retry(turn, outcome)
            return
        trigger_failure(turn.node.task, outcome)
        turn.failures += 1
        allowed = self._settings.retries if turn.request.retries is None else turn.request.retries
        if turn.failures <= allowed and outcome.ending is not Ending.REFUSED and not self.stopping:
            self._retry(turn, outcome)
        else:
            self._fail(turn, outcome, log)

    def _retry(self, turn: Turn, outcome: Outcome) -> None:
        self._display.retrying(turn.node, outcome.cause)
        task = turn.node.task
        if isinstance(task, TrackedTask) and "attempt" not in task.param_kwargs:
            asked = request_of(task)
            task.attempt += 1
            declarations.note_own_attributes(task, ["attempt"])
            if request_of(task) != asked:
                turn.request = request_of(task)
        self._ready.enqueue(turn)

    def _refuse(self, node: Node, cause: str) -> None:
        turn = self._turns[node]
        self._stop_attempt(turn)
        self._fail(turn, Outcome("", cause=cause, ending=Ending.REFUSED))

    def _fail(self, turn: Turn, outcome: Outcome, log: str | None = None) -> None:
        self._publisher.record_failure(turn, outcome)
        tail = log_tail(log) if log else ""
        self._display.failed(turn.node, outcome.cause, log, tail)
        self.stopping |= self._settings.fail_fast
        explanation = "\n\n".join(filter(None, [outcome.cause, tail or outcome.explanation, log and f"Log: {log}"]))
        for node in (turn.node, *turn.members):
            node.set(State.FAILED, [outcome.cause])
            self._end(node, explanation)

    def _stop_attempt(self, turn: Turn) -> None:
        if self._attempts.pop(turn.tag, None):
            turn.parked = False
            self._executors[turn.cluster].stop(turn.tag)
            self._publisher.abandon(turn)

    def _drop(self, node: Node) -> None:
        """Something that this node needs has failed."""
        if turn := self._turns.pop(node, None):
            self._stop_attempt(turn)
        self._display.ended(node)

    def _end(self, node: Node, explanation: str = "") -> None:
        self._turns.pop(node, None)
        self._schedulers.ended(node, explanation)
        self._display.ended(node)
        self._waiting.end(node)
        self._ready.ask_again()
        keeps_all = self._settings.keep_temporary or self._plan.undecided
        if node.complete and self._plan.has_temporaries and not keeps_all:
            self._plan.journal.flush()
            self._temporaries.release(node.upstream)
