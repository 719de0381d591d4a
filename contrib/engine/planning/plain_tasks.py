"""Judging plain Luigi tasks. Luigi's rule holds for them: a task whose outputs exist is complete.

Luigi does not look above a complete task. We do, so that nothing stale can hide there. We never rerun a plain task for
what we find: it may have effects that we cannot undo, so the run stops and names the output to remove.
"""

import collections
import contextlib
from collections.abc import Generator, Iterator

from contrib.engine.planning.graph import Kind, Node, State
from contrib.engine.planning.tracked_task import has_own_complete
from contrib.engine.planning.verdicts import Verdicts
from contrib.engine.state.entries import Record, Usage
from contrib.errors import UserError


class PlainTasks:
    def __init__(self, plan: Verdicts) -> None:
        self._plan, self._journal, self._graph = plan, plan.journal, plan.graph
        self._open: collections.Counter[str] = collections.Counter()
        """For each family, how many of its finished tasks we are looking above just now."""

    def is_complete(self, node: Node) -> bool:
        if failure := self._journal.failures.get(node.key):
            for artifact in node.outputs:
                if artifact.name in failure.unfinished and artifact.exists():
                    raise UserError(f"{node.key} did not finish, so {artifact.name} may be partial. Remove it.")
        if node in self._plan.ran:
            return True
        if not node.outputs and not has_own_complete(node.task):
            return False
        return bool(node.task.complete())

    def judge_finished(self, node: Node) -> Iterator[Node]:
        """Judge a task that is complete by Luigi's rule. Yield each node that must be judged first."""
        outputs = [(artifact.name, artifact.look(self._journal)[0]) for artifact in node.outputs]
        record = self._journal.records.get(node.key)
        if record and record.outputs != outputs:
            record = None  # someone else has made it again since
        node.waits = ()
        deps = None
        # A daily task may require the day before's for ever, relying on Luigi to stop at the first complete one.
        if record or not (self._open[node.family] or any(stamp is None for _, stamp in outputs)):
            with contextlib.suppress(Exception):  # Luigi never calls requires() of a complete task
                deps = self._graph.expand(node)
        waits: list[Node] = []
        changed: list[str] = []
        if deps is not None:
            self._open[node.family] += 1
            try:
                changed = yield from self._changed_inputs(node, record, deps, waits)
            finally:
                self._open[node.family] -= 1
        node.waits = waits
        if record is None and outputs and deps is not None:
            inputs = self._plan.settled_inputs(deps)
            inputs += [(item.name, self._plan.look(dep, item)[0]) for dep in waits for item in dep.provides]
            record = self._plan.new_record(node, inputs, outputs, Usage())
            self._journal.add(record)
        elif changed and outputs:
            advice = ", or base it on contrib.Task" if all(artifact.tracked for artifact in node.outputs) else ""
            raise UserError(
                f"{node.key} is a plain Luigi task, and {changed[0]} has changed since it ran. "
                f"Remove {' and '.join(name for name, _ in outputs)} and run again{advice}."
            )
        if node.waits:
            node.set(State.WAITING)
        else:
            self._plan.succeeded(node, record, State.FRESH)

    def _changed_inputs(
        self, node: Node, record: Record | None, deps: list[Node], waits: list[Node]
    ) -> Generator[Node, None, list[str]]:
        """Return the inputs that have changed. If an intermediate file is gone, look at the inputs of its task."""
        changed: list[str] = []
        found: list[Node] = []
        stack = [(record, deps)]
        passed = {node}
        while stack:
            record, required = stack.pop()
            deps, before = self._as_recorded(record, required)
            for dep in deps:
                if dep.state is State.UNSEEN and (dep.kind in (Kind.TRACKED, Kind.WRAPPER) or dep.task.complete()):
                    yield dep
                if dep.state is not State.UNSEEN:
                    found.append(dep)
                    if not dep.complete and dep.state is not State.MISSING:
                        waits.append(dep)
                elif record and dep not in passed and dep.key in self._journal.records:
                    passed.add(dep)
                    with contextlib.suppress(Exception):
                        stack.append((self._journal.records[dep.key], self._graph.expand(dep)))
            settled = self._plan.settled_inputs(deps)
            changed += [name for name, stamp in settled if before.get(name, stamp) != stamp]
            if record and record.usage.started:  # we ran it, so its record lists every input
                named = {dep.key for dep in deps} | {item.name for dep in deps for item in dep.outputs}
                changed += [name for name, _ in settled if name not in before]
                changed += [name for name, _ in record.inputs if name not in named]
        required_directly = set(node.deps)
        node.yielded = [other for other in found if other not in required_directly]
        return changed

    def _as_recorded(self, record: Record | None, required: list[Node]) -> tuple[list[Node], dict[str, str | None]]:
        """Return what a task requires or has yielded, and the stamps that those gave when it ran."""
        deps = list(required)
        if record is None:
            return deps, {}
        stamps = dict(record.inputs)
        for group in record.yields:
            for yielded in group:
                if task := self._plan.recall(yielded, record):
                    deps.append(self._graph.node(task))
                    stamps.update(yielded.inputs)
        return deps, stamps
