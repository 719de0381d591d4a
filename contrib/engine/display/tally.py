"""How many tasks of each stage are in each state, kept up to date as a run goes on."""

import collections
import contextlib
import enum
import itertools
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from contrib.engine.base.masking import fit_to_share, private_values
from contrib.engine.display.explain import in_order
from contrib.engine.display.verdict import Problems, first_reason, reasons_of, stage_order
from contrib.engine.planning.graph import Kind, Node, State
from contrib.engine.state.run_history import Active, Problem, Stage

_REASONS_LISTED = 5
_REASONS_COUNTED = 200
_ACTIVE_LISTED = 200
_CAUSES_LISTED = 30
_LONGEST_TEXT = 2000


class Step(enum.StrEnum):
    WAITING = "waiting"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    REUSED = "reused"
    RESTORED = "restored"
    FAILED = "failed"
    NOT_RUN = "not run"
    INPUT = "input"
    MISSING = "missing"


_BY_STATE = {
    State.FRESH: Step.REUSED,
    State.DONE: Step.DONE,
    State.FAILED: Step.FAILED,
    State.BROKEN: Step.FAILED,
    State.BLOCKED: Step.NOT_RUN,
    State.MISSING: Step.MISSING,
}
_UNFINISHED = (Step.WAITING, Step.QUEUED, Step.RUNNING)
_COMPLETE = (Step.DONE, Step.REUSED, Step.RESTORED, Step.INPUT)


@dataclass(slots=True)
class _Family:
    counts: collections.Counter[Step] = field(default_factory=collections.Counter)
    reasons: collections.Counter[str] = field(default_factory=collections.Counter)
    seconds: float = 0
    """The time that its tasks have taken in this run."""
    earlier_seconds: float = 0
    """The time that one of its tasks took in an earlier run."""

    def mean_seconds(self) -> float:
        ended = self.counts[Step.DONE] + self.counts[Step.FAILED]
        return self.seconds / ended if ended else self.earlier_seconds


class Tally:
    def __init__(self) -> None:
        self._steps: dict[Node, Step] = {}
        self._families: dict[str, _Family] = collections.defaultdict(_Family)
        self._needs: dict[str, set[str]] = collections.defaultdict(set)
        self._order: dict[str, list[str]] | None = None
        self._active: dict[Node, Active] = {}
        self._explained: set[Node] = set()
        self._problems = Problems()
        self._first_start = 0.0
        self._queue_seconds: collections.deque[float] = collections.deque(maxlen=100)

    def count(self, nodes: Iterable[Node]) -> None:
        """Count these nodes in the states that they have now."""
        self._order = None
        for node in nodes:
            if node.complete and self._steps.get(node) in _COMPLETE:
                continue
            self._needs[node.family].update([other.family for other in node.upstream])
            if node.kind is Kind.WRAPPER and node.state is not State.BROKEN:
                continue
            if not node.complete and node.record and node.record.usage.wall:
                self._families[node.family].earlier_seconds = node.record.usage.wall
            if node not in self._active:
                self._settle(node)

    def yielded(self, node: Node, found: list[Node]) -> None:
        self._needs[node.family].update([other.family for other in found])
        self.count([other for other in found if other not in self._steps])

    def _settle(self, node: Node) -> None:
        step = _BY_STATE.get(node.state, Step.WAITING)
        if step is Step.REUSED and node.kind is Kind.EXTERNAL:
            step = Step.INPUT
        elif step is Step.DONE and node.record and node.record.is_restored:
            step = Step.RESTORED
        if step is self._steps.get(node):
            return
        if step is Step.RESTORED and node.record:
            self._explain(node, f"restored, not run: {_main_reason(node, node.record.reasons)}")
        if step is Step.FAILED or step is Step.MISSING:
            cause = fit_to_share("\n".join(node.reasons), private_values(node.task))
            self._problems.add(node.key, node.parameters.values(), cause[-_LONGEST_TEXT:])
        self._move(node, step)

    def _move(self, node: Node, step: Step) -> None:
        counts = self._families[node.family].counts
        if before := self._steps.get(node):
            counts[before] -= 1
        counts[step] += 1
        self._steps[node] = step

    def _explain(self, node: Node, reason: str) -> None:
        if node in self._explained:  # it may be tried again, or go on after a `yield`
            return
        self._explained.add(node)
        reasons = self._families[node.family].reasons
        is_listed = reason in reasons or len(reasons) < _REASONS_COUNTED
        reasons[reason if is_listed else ""] += 1

    def started(self, node: Node, *, queued: bool) -> None:
        if node.kind is Kind.WRAPPER:
            return
        self._explain(node, _main_reason(node, reasons_of(node)))
        step = Step.QUEUED if queued else Step.RUNNING
        self._move(node, step)
        self._active[node] = Active(node.key, step, time.time())
        self._first_start = self._first_start or time.time()

    def status(self, node: Node, kind: str, value: Any) -> None:
        """Take in a running task's call to the scheduler. The kind "job" says that a cluster job has taken it."""
        active = self._active.get(node)
        if active is None:
            return
        if kind == "job":
            self._queue_seconds.append(time.time() - active.since)
            active.job, active.state, active.since = str(value), Step.RUNNING, time.time()
            self._move(node, Step.RUNNING)
        elif kind == "status_message":
            active.message = fit_to_share(str(value or ""), private_values(node.task))[:_LONGEST_TEXT]
        elif kind == "progress_percentage":
            with contextlib.suppress(TypeError, ValueError):
                active.percent = round(float(value), 1) if math.isfinite(float(value)) else None

    def put_back(self, node: Node) -> None:
        """A task is tried again, or waits for those that it has yielded."""
        if self._active.pop(node, None):
            self._move(node, Step.WAITING)

    def ended(self, node: Node) -> None:
        if active := self._active.pop(node, None):
            self._families[node.family].seconds += time.time() - active.since
        if node.kind is not Kind.WRAPPER or node.state is State.FAILED:
            if node.family not in self._families:
                self._order = None
            self._settle(node)

    def close(self) -> None:
        """The run has ended, so whatever has not finished will not."""
        self._active.clear()
        for family in self._families.values():
            family.counts[Step.NOT_RUN] += sum(family.counts.pop(step, 0) for step in _UNFINISHED)

    def stages(self) -> list[Stage]:
        if self._order is None:
            wrappers = self._needs.keys() - self._families.keys()
            self._order = stage_order(self._needs, wrappers, lambda: [node.family for node in in_order(self._steps)])
        stages = []
        for name, needs in self._order.items():
            family = self._families[name]
            counts = {step.value: number for step, number in family.counts.items() if number}
            stages.append(Stage(name, needs, counts, _commonest(family.reasons)))
        return stages

    def active(self) -> list[Active]:
        running = (task for task in self._active.values() if task.state == Step.RUNNING)
        queued = (task for task in self._active.values() if task.state == Step.QUEUED)
        return list(itertools.islice(itertools.chain(running, queued), _ACTIVE_LISTED))

    def problems(self) -> list[Problem]:
        return self._problems.largest(_CAUSES_LISTED)

    def seconds_left(self) -> float | None:
        """Divide the work that is left by the rate so far. A stage that has never run is taken to be like the rest."""
        now = time.time()
        known = [family.mean_seconds() for family in self._families.values() if family.mean_seconds()]
        if not known or not self._first_start:
            return None
        work = 0.0
        for family in self._families.values():
            left = sum(family.counts[step] for step in _UNFINISHED)
            work += left * (family.mean_seconds() or sum(known) / len(known))
        spent = sum(family.seconds for family in self._families.values())
        for node, task in self._active.items():
            if task.state == Step.RUNNING:
                spent += now - task.since
                work -= min(now - task.since, self._families[node.family].mean_seconds())
        if spent <= 0 or work <= 0.001:
            return None
        return max(work * (now - self._first_start) / spent, self._longest_chain())

    def _longest_chain(self) -> float:
        """Return the least time that the stages which have not begun take, one after the other."""
        queueing = sum(self._queue_seconds) / max(1, len(self._queue_seconds))
        ends: dict[str, float] = {}
        for name, needs in (self._order or {}).items():
            family = self._families[name]
            ends[name] = max((ends.get(other, 0) for other in needs), default=0)
            if family.counts[Step.WAITING] and not family.counts[Step.RUNNING]:
                ends[name] += queueing + family.mean_seconds()
        return max(ends.values(), default=0)


def _main_reason(node: Node, reasons: list[str]) -> str:
    """The tasks that only follow another's rerun are counted together, so that the first cause stands out."""
    reason = first_reason(reasons)
    is_changed_input = reason.startswith("input ") and reason.endswith(" changed")
    if is_changed_input and any(other.state is State.DONE for other in node.upstream):
        return "a task that it needs gave something new"
    return reason


def _commonest(reasons: collections.Counter[str]) -> list[tuple[str, int]]:
    listed = [(reason, number) for reason, number in reasons.most_common(_REASONS_LISTED) if reason]
    rest = reasons.total() - sum(number for _, number in listed)
    return [*listed, ("other reasons", rest)] if rest else listed
