"""Planning: whether each task is fresh, stale, or waiting on upstream."""

import contextlib
import functools
import gc
import traceback
from collections.abc import Callable, Iterable, Iterator

import luigi
import msgspec

from contrib.engine.base import extensions, luigi_patches, pinned_files, resources, salt
from contrib.engine.base.naming import first_key
from contrib.engine.base.settings import folder
from contrib.engine.outputs.artifacts import Artifact, LocalArtifact
from contrib.engine.planning import accepting, reuse
from contrib.engine.planning.fingerprint import changed_inputs
from contrib.engine.planning.graph import MOST_LISTED, Kind, Node, State
from contrib.engine.planning.plain_tasks import PlainTasks
from contrib.engine.planning.tracked_task import Deciding, TrackedTask, has_own_complete
from contrib.engine.planning.verdicts import Verdicts
from contrib.engine.state import file_view
from contrib.engine.state.entries import Forget, Record, UseKind
from contrib.engine.state.journal import Journal
from contrib.engine.tracking import disk_cache, uses
from contrib.engine.worker import attempt
from contrib.errors import UserError

MAX_DEPTH = 100_000
_ONLY_NAMES = (UseKind.PRESENCE, UseKind.LISTING)
Steps = Iterator[Node]
"""Judging a node yields each node that must be judged first. A long chain would overflow Python's own stack."""

_active: "Plan | None" = None


class Plan(Verdicts):
    def __init__(self, journal: Journal, run: str = "") -> None:
        super().__init__(journal, run)
        self.force: Callable[[Node], bool] | None = None
        self.accept_existing = False
        self.errors: dict[Node, BaseException] = {}
        self.just_seen: set[Artifact] = set()
        """What has been looked at anew since the last task ended, so that the next plan need not walk it again."""
        self._open: dict[Node, Steps] = {}
        self._plain = PlainTasks(self)

    def start_over(self) -> None:
        self.errors.clear()
        self.uses.forget_all()
        self.reviving.forget_all()
        file_view.look_again()
        for extension in extensions.active:
            extension.planning()
        for node in self.graph.nodes.values():
            node.reset()
            for artifact in node.outputs:
                if artifact not in self.just_seen:
                    artifact.expire()
        self.just_seen.clear()

    def judge(self, node: Node) -> None:
        """Give a verdict on a node, anew, and on everything above it that has none yet."""
        global _active
        outer, _active = _active, self
        stack = [node]
        self._open[node] = self._judge(node)
        try:
            while stack:
                try:
                    other = next(self._open[stack[-1]], None)
                except Exception as error:
                    self._break(stack[-1], error)
                    other = None
                if other is None:
                    del self._open[stack.pop()]
                elif other in self._open:
                    loop = [*stack[stack.index(other) if other in stack else 0 :], other]
                    raise UserError("These tasks require each other: " + " -> ".join(step.key for step in loop[-12:]))
                elif len(stack) > MAX_DEPTH:
                    raise UserError(f"{other.key} lies under a chain of more than {MAX_DEPTH:,} tasks.")
                else:
                    stack.append(other)
                    self._open[other] = self._judge(other)
        finally:
            _active = outer
            for abandoned in stack:
                del self._open[abandoned]

    def judged(self, tasks: Iterable[luigi.Task]) -> list[Node]:
        nodes = [self.graph.node(task) for task in tasks]
        for node in nodes:
            if node.state is State.UNSEEN:
                self.judge(node)
        return nodes

    def _break(self, node: Node, error: Exception) -> None:
        self.errors[node] = error
        if isinstance(error, UserError):
            node.set(State.BROKEN, [str(error)])
            return
        frames = traceback.extract_tb(error.__traceback__)
        users = [frame for frame in frames if "/contrib/" not in frame.filename and "/luigi/" not in frame.filename]
        details = "".join([*traceback.format_list(users), *traceback.format_exception_only(error)])
        node.set(State.BROKEN, [f"{node.key}:\n{details.rstrip()}"])

    def _judge(self, node: Node) -> Steps:
        node.provided = None
        if len(node.outputs) > MOST_LISTED:
            self.set_provides(node)
        if node.kind is Kind.EXTERNAL:
            self._judge_external(node)
            return
        if node.kind is Kind.PLAIN and self._plain.is_complete(node):
            yield from self._plain.judge_finished(node)
            return
        deps = self.graph.expand(node)
        for other in (*deps, *node.after):
            if other.state is State.UNSEEN:
                yield other
        if isinstance(node.task, Deciding):
            yield from self._decide(node, node.task)
            if node in self.undecided:
                return
            deps = node.deps
        node.forced = self.force is not None and self.force(node)
        if node.implied:
            deps = [*deps, *node.implied]
        node.waits = [dep for dep in deps if not dep.complete] or ()
        if node.kind is Kind.TRACKED:
            yield from self._judge_tracked(node)
        elif node.kind is Kind.PLAIN:
            node.set(State.STALE, ["not complete"])
        else:
            node.set(State.WAITING if node.waits else State.FRESH)
            self.set_provides(node)
        if not node.complete and node.task.disabled:
            raise UserError(f"{node.key} is disabled, so it cannot run.")
        if node.state is State.STALE:
            node.waits = [*node.waits, *self.revive(deps, node)]
        if node.after and not node.complete:
            node.waits = [*node.waits, *(other for other in node.after if not other.complete)]

    def _decide(self, node: Node, task: Deciding) -> Steps:
        """Make a node's requirements final, or let it wait for the tasks that decide them."""
        while deciders := [self.graph.node(other) for other in task.deciders()]:
            node.waits = [other for other in deciders if not other.complete]
            if node.waits:
                self.undecided.add(node)
                node.set(State.WAITING)
                return
            task.decide()
            for other in (*self.graph.expand_again(node, deciders), *node.after):
                if other.state is State.UNSEEN:
                    yield other
        self.undecided.discard(node)

    def _judge_external(self, node: Node) -> None:
        absent = [f"{artifact.name} does not exist" for artifact in node.outputs if not artifact.exists()]
        if has_own_complete(node.task) or not node.outputs:
            if node.task.complete():
                absent = []
            elif not absent:
                absent = ["it is not complete"]
        if absent:
            node.set(State.MISSING, absent)
        else:
            node.set(State.FRESH)

    def _judge_tracked(self, node: Node) -> Steps:
        self.fingerprints.codebase.of(type(node.task))
        self.has_temporaries |= any(artifact.temporary for artifact in node.outputs)
        node.record = record = self.journal.records.get(node.key) or self._under_first_key(node)
        assert isinstance(node.task, TrackedTask)
        if record is None and not node.waits and not node.forced:
            command = node.task.takes_over()
            if self.accept_existing or command is not None:
                record = accepting.take_on_trust(self, node, command or "")
        if node.forced:
            node.set(State.STALE, ["forced"])
            return
        if record is None:
            self._set_stale(node, self.fingerprints.why_new(node))
            return
        reasons = [*node.task.reasons_to_run(), *self.fingerprints.changes(node, record)]
        reasons += self._changed_outputs(node, record)
        reasons += self._changed_inputs(node, record)
        if record.uses:
            reasons += self._changed_uses(node, record)
        if record.sidecars:
            reasons += self._changed_sidecars(node, record)
        if record.yields and not reasons and not node.waits:
            yield from self._judge_yielded(node, record, reasons)
        if not reasons and not node.waits and self._denies_being_complete(node):
            reasons.append("its own complete() says so")
        if reasons:
            self._set_stale(node, reasons)
        elif node.waits:
            node.set(State.WAITING)
        else:
            self.succeeded(node, record, State.FRESH)
            node.leave_record_in(self.journal)

    def _set_stale(self, node: Node, reasons: list[str]) -> None:
        if not node.waits and reuse.find(self, node):
            reasons = [reuse.WILL_BE_RESTORED, *reasons]
        node.set(State.STALE, reasons)

    def _under_first_key(self, node: Node) -> Record | None:
        """Find a record that release 0.1.0 kept under another key, and move it."""
        if not self._has_first_records:
            return None
        old = self.journal.records.get(first_key(node.task))
        if old is None:
            return None
        record = msgspec.structs.replace(old, key=node.key, parameters=node.parameters)
        self.journal.add(Forget(old.key))
        self.journal.add(record)
        self.journal.must_compact = True  # the old key may give a secret away
        return record

    @functools.cached_property
    def _has_first_records(self) -> bool:
        return self.journal.has_first_records()

    def _changed_uses(self, node: Node, record: Record) -> list[str]:
        self.has_borrowers |= bool(record.borrowed)
        reasons = []
        for use in self.uses.changed(record):
            may_come_back = node.waits and self.made.maker(use.name)
            if may_come_back or self.made.is_spent(use.name):
                continue
            assert isinstance(node.task, TrackedTask)
            if not (use.kind in _ONLY_NAMES and node in self.ran and node.task.puts_off(uses.reason(use))):
                reasons.append(uses.reason(use))
        return reasons

    def _changed_sidecars(self, node: Node, record: Record) -> list[str]:
        reasons = []
        for name, made in record.sidecars:
            if self.made.sidecar_owner(name) != node.key or self.graph.maker(name) or self.made.is_spent(name):
                continue
            stamp = LocalArtifact(luigi.LocalTarget(name), external=False).look(self.journal)[0]
            if stamp != made:
                reasons.append(f"{name} is missing" if stamp is None else f"{name} is not what it made")
        return reasons

    def _denies_being_complete(self, node: Node) -> bool:
        return has_own_complete(node.task) and node not in self.ran and not node.task.complete()

    def _changed_inputs(self, node: Node, record: Record) -> list[str]:
        if node.waits:
            before = dict(record.inputs)
            settled = self.settled_inputs(node.deps)
            return [f"input {name} changed" for name, stamp in settled if before.get(name, stamp) != stamp]
        inputs = self.inputs(node)
        if inputs != record.inputs and record.terms == 1:
            renamed = {dep.key: first_key(dep.task) for dep in node.deps}
            inputs = [(renamed.get(name, name), stamp) for name, stamp in inputs]
        if inputs == record.inputs:
            return []
        return list(changed_inputs(record.inputs, inputs))

    def _changed_outputs(self, node: Node, record: Record) -> list[str]:
        if [artifact.name for artifact in node.outputs] != [name for name, _ in record.outputs]:
            return ["it has other outputs now"]
        reasons = []
        for artifact, (name, made) in zip(node.outputs, record.outputs, strict=True):
            stamp = artifact.look(self.journal)[0]
            if stamp is None and made is None and artifact.optional:
                continue
            if stamp is None and node.needed:
                reasons.append(f"its temporary output {name} is needed again")
            elif stamp is None and not artifact.temporary:
                reasons.append(f"{name} is missing")
            elif stamp is not None and stamp != made:
                reasons.append(f"{name} is not what it made")
        return reasons

    def _judge_yielded(self, node: Node, record: Record, reasons: list[str]) -> Steps:
        """Check the last run's yields in order. The task would yield the same again only if the earlier ones match."""
        if not (node.replayed and isinstance(node.yielded, list)):
            node.yielded, node.replayed = [], 0
        for index in range(node.replayed, len(record.yields)):
            group = record.yields[index]
            tasks = [self.recall(yielded, record) for yielded in group]
            nodes = [self.graph.node(task) for task in tasks if task]
            keys = [other.key if record.terms > 1 else first_key(other.task) for other in nodes]
            if keys != [yielded.key for yielded in group]:
                reasons.append("the tasks that it yielded have other defaults or parameters now")
                return
            node.yielded += nodes
            for other in nodes:
                if other.state is State.UNSEEN:
                    yield other
            if any(other.state is State.MISSING for other in nodes):  # it may no longer ask for that
                reasons.append("an input that it yielded is gone")
                node.yielded = ()
                return
            node.waits = [other for other in nodes if not other.complete]
            for other, yielded in zip(nodes, group, strict=True):
                if other.complete:
                    reasons += changed_inputs(yielded.inputs, self.provided(other))
            if reasons or node.waits:
                return
            node.replayed = index + 1


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """Planning makes many objects and frees none, so the cycle collector would only walk them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if luigi_patches.is_command():  # the plan lasts as long as the process
            gc.freeze()
        if enabled:
            gc.enable()


def open_plan(run: str = "", *, writes: bool = False) -> Plan:
    for extension in extensions.active:
        extension.run_started()
    resources.by_class.clear()
    salt.load(create=writes)
    disk_cache.load_all(folder("state"))
    return Plan(Journal(folder("state")), run)


def is_planning() -> bool:
    return _active is not None


def is_complete(task: luigi.Task) -> bool:
    """Answer `Task.complete()`, inside a run or outside one."""
    if _active is not None:
        node = _active.graph.node(task)
        # An overridden complete() that calls this one is asked only once the fingerprint has matched.
        return node in _active._open or _active.judged([task])[0].complete
    with pinned_files.pinning():
        if not attempt.current:
            salt.load()
        plan = Plan(Journal(folder("state")))
        plan.start_over()
        node = plan.judged([task])[0]
    if plan.errors and not attempt.current:
        raise next(iter(plan.errors.values()))
    return node.complete
