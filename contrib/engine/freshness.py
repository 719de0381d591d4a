"""Planning: whether each task is fresh, stale, or waiting on upstream."""

import collections
import contextlib
import os
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator

import luigi

from contrib.engine import attempt, config, extensions, sources
from contrib.engine.artifacts import Artifact, Derived, Look
from contrib.engine.fingerprint import Fingerprints, changed_inputs
from contrib.engine.graph import Graph, Kind, Node, State, sources_of
from contrib.engine.journal import Journal, Record, Stamped, Usage, Yielded
from contrib.engine.naming import file_name, find_class
from contrib.engine.settings import folder
from contrib.engine.task import Task
from contrib.errors import UserError

MAX_DEPTH = 100_000
_MOST_LISTED = 32
"""A task with more outputs gives its readers one stamp for them all, or n readers would each record n stamps."""
_ACCEPTED = "accepted unseen"
Steps = Iterator[Node]
"""Judging a node yields each node that must be judged first. A long chain would overflow Python's own stack."""

_active: "Plan | None" = None


class Plan:
    def __init__(self, journal: Journal, run: str = "") -> None:
        self.journal, self.run = journal, run
        self.graph = Graph()
        self.fingerprints = Fingerprints(journal)
        self.force: Callable[[Node], bool] | None = None
        self.accept_existing = False
        self.has_temporaries = False
        self.errors: dict[Node, BaseException] = {}
        self.ran: dict[Node, None] = {}
        """As in Luigi, a task that has run is not asked again whether it is `complete()`."""
        self.just_seen: set[Artifact] = set()
        """What has been looked at anew since the last task ended, so that the next plan need not walk it again."""
        self._open: dict[Node, Steps] = {}
        self._probing: collections.Counter[str] = collections.Counter()

    def start_over(self) -> None:
        self.errors.clear()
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
        outer, _active, stack = _active, self, [node]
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
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/contrib/" not in frame.filename]
        frames = [frame for frame in frames if "/luigi/" not in frame.filename]
        details = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])
        node.set(State.BROKEN, [str(error) if isinstance(error, UserError) else f"{node.key}:\n{details.rstrip()}"])

    def _judge(self, node: Node) -> Steps:
        node.provided = None
        if len(node.outputs) > _MOST_LISTED:
            self._derive(node)
        if node.kind is Kind.EXTERNAL:
            self._judge_external(node)
            return
        if node.kind is Kind.PLAIN and self._plainly_complete(node):
            yield from self._judge_finished_plain(node)
            return
        deps = self.graph.expand(node)
        for other in (*deps, *node.after):
            if other.state is State.UNSEEN:
                yield other
        node.forced = self.force is not None and self.force(node)
        node.waits = [dep for dep in deps if not dep.complete]
        if node.kind is Kind.OURS:
            yield from self._judge_ours(node)
        elif node.kind is Kind.PLAIN:
            node.set(State.STALE, ["not complete"])
        else:
            node.set(State.WAITING if node.waits else State.FRESH)
            self._derive(node)
        if not node.complete and node.task.disabled:
            raise UserError(f"{node.key} is disabled, so it cannot run.")
        if node.state is State.STALE:
            node.waits = [*node.waits, *self.revive(deps)]
        if node.after and not node.complete:
            node.waits = [*node.waits, *(other for other in node.after if not other.complete)]

    def _judge_external(self, node: Node) -> None:
        absent = [f"{artifact.name} does not exist" for artifact in node.outputs if not artifact.exists()]
        if type(node.task).complete not in (luigi.Task.complete, Task.complete) or not node.outputs:
            absent = [] if node.task.complete() else absent or ["it is not complete"]
        node.set(State.MISSING if absent else State.FRESH, absent or ())

    # What a node provides to its consumers

    def _derive(self, node: Node) -> None:
        def looks(sources: list[tuple[Node, list[Artifact]]]) -> list[tuple[str, Look]]:
            return [(item.name, self.look(source, item)) for source, items in sources for item in items]

        def last_run() -> list[tuple[str, Look]]:
            return [("", (f"{node.record.run} {node.record.usage.started}" if node.record else "", None))]

        if node.kind is Kind.WRAPPER:
            node.provides = [
                *node.outputs,
                Derived(node.key, lambda: looks([(dep, dep.provides) for dep in node.deps])),
            ]
        elif not node.outputs or not all(artifact.tracked for artifact in node.outputs):
            node.provides = [*node.outputs, Derived(node.key, last_run)]
        elif len(node.outputs) > _MOST_LISTED:
            node.provides = [Derived(node.key, lambda: looks([(node, node.outputs)]))]

    def look(self, node: Node, artifact: Artifact) -> Look:
        """A temporary output that is gone keeps its recorded stamp."""
        seen = artifact.look(self.journal)
        if seen[0] is None and artifact.temporary and node.record:
            return dict(node.record.outputs).get(artifact.name), None
        return seen

    def provided(self, node: Node) -> list[Stamped]:
        if node.provided is None:
            node.provided = [(artifact.name, self.look(node, artifact)[0]) for artifact in node.provides]
        return node.provided

    def inputs(self, node: Node) -> list[Stamped]:
        return [stamped for dep in node.deps for stamped in self.provided(dep)]

    def succeeded(self, node: Node, record: Record | None, state: State = State.DONE) -> None:
        node.record, node.provided, node.needed, node.replayed = record, None, False, 0
        node.set(state)
        self._derive(node)
        if record and node.provides is node.outputs and node.kind is Kind.OURS:
            node.provided = record.outputs

    def revive(self, nodes: Iterable[Node]) -> list[Node]:
        """A consumer must run: make stale those of its sources whose temporary outputs are gone."""
        if not self.has_temporaries:
            return []
        waits: list[Node] = []
        stack = [(waits, nodes)]
        while stack:
            blockers, deps = stack.pop()
            for source in sources_of(deps):
                gone = [item.name for item in source.outputs if item.temporary and not item.exists()]
                if gone and source.kind is Kind.OURS and source.state in (State.FRESH, State.DONE, State.WAITING):
                    source.needed = True
                    source.set(State.STALE, [f"its temporary output {gone[0]} is needed again"])
                    source.waits = [dep for dep in source.deps if not dep.complete]
                    stack.append((source.waits, source.deps))
                if not source.complete:
                    blockers.append(source)
        return waits

    # Our tasks

    def _judge_ours(self, node: Node) -> Steps:
        self.fingerprints.codebase.of(type(node.task))
        self.has_temporaries |= any(artifact.temporary for artifact in node.outputs)
        node.record = record = self.journal.records.get(node.key)
        if record is None and self.accept_existing and not node.waits and not node.forced:
            record = self._accept(node)
        if record is None or node.forced:
            node.set(State.STALE, ["forced"] if node.forced else self.fingerprints.why_new(node))
            return
        reasons = self.fingerprints.changes(node, record) + self._changed_outputs(node, record)
        if not node.waits:
            if (inputs := self.inputs(node)) != record.inputs:
                reasons += changed_inputs(record.inputs, inputs)
        else:
            before = dict(record.inputs)
            settled = (stamped for dep in node.deps if dep.complete for stamped in self.provided(dep))
            reasons += (f"input {name} changed" for name, stamp in settled if before.get(name, stamp) != stamp)
        if record.yields and not reasons and not node.waits:
            yield from self._judge_yielded(node, record, reasons)
        if not reasons and not node.waits and type(node.task).complete is not Task.complete:
            reasons += [] if node in self.ran or node.task.complete() else ["its own complete() says so"]
        if reasons or node.waits:
            node.set(State.STALE if reasons else State.WAITING, reasons)
        else:
            self.succeeded(node, record, State.FRESH)

    def _changed_outputs(self, node: Node, record: Record) -> list[str]:
        if [artifact.name for artifact in node.outputs] != [name for name, _ in record.outputs]:
            return ["it has other outputs now"]
        reasons = []
        for artifact, (name, made) in zip(node.outputs, record.outputs, strict=True):
            stamp = artifact.look(self.journal)[0]
            if stamp is None and (node.needed or not artifact.temporary):
                reasons.append(f"its temporary output {name} is needed again" if node.needed else f"{name} is missing")
            elif stamp is not None and stamp != made:
                reasons.append(f"{name} is not what it made")
        return reasons

    def _judge_yielded(self, node: Node, record: Record, reasons: list[str]) -> Steps:
        """Replay the last run's yields in order. Each holds only while those before it gave the same."""
        if not (node.replayed and isinstance(node.yielded, list)):
            node.yielded, node.replayed = [], 0
        for index in range(node.replayed, len(record.yields)):
            group = record.yields[index]
            tasks = [self._recall(yielded, record) for yielded in group]
            nodes = [self.graph.node(task) for task in tasks if task]
            if [other.key for other in nodes] != [yielded.key for yielded in group]:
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
                reasons += changed_inputs(yielded.inputs, self.provided(other)) if other.complete else ()
            if reasons or node.waits:
                return
            node.replayed = index + 1

    def _recall(self, yielded: Yielded, record: Record) -> luigi.Task | None:
        try:
            cls = find_class(yielded.name)
            if self.fingerprints.codebase.defaults(cls) != record.defaults.get(cls.get_task_family()):
                return None
            task: luigi.Task = cls.from_str_params(yielded.parameters)
        except Exception:
            return None
        return task

    def new_record(self, node: Node, inputs: list[Stamped], outputs: list[Stamped], usage: Usage) -> Record:
        record = Record(node.key, node.family, node.parameters, "", {}, inputs, outputs, self.run, usage)
        if node.kind is Kind.OURS:
            code = self.fingerprints.code(node)
            if code.id not in self.journal.codes:
                self.journal.add(code)
            record.code = code.id
            record.temporary = [artifact.name for artifact in node.outputs if artifact.temporary]
            record.protected = [artifact.name for artifact in node.outputs if artifact.protected]
        return record

    def _stamped_outputs(self, node: Node) -> list[Stamped]:
        return [(artifact.name, artifact.look(self.journal)[0]) for artifact in node.outputs]

    def _accept(self, node: Node) -> Record | None:
        """Take existing outputs on trust. What the task would read is unknown, so all that it might counts."""
        outputs = [
            (item.name, item.look(self.journal)[0] or (_ACCEPTED if item.temporary else None)) for item in node.outputs
        ]
        if not outputs or node.is_generator or any(stamp is None for _, stamp in outputs):
            return None
        if self.fingerprints.why_new(node) != ["never run"]:
            return None
        record = self.new_record(node, self.inputs(node), outputs, Usage())
        record.facts = self.fingerprints.facts(node)
        named = [os.path.abspath(text) for text in node.parameters.values() if os.path.isfile(text)]
        files = [*(path for path, content in sources.pinned().items() if content), *named]
        record.reads = [config.whole_file(file_name(path)) for path in files if path.endswith(config.ENDINGS)]
        record.scripts = self.fingerprints.codebase.of(type(node.task)).scripts
        self.journal.add(record)
        return record

    # Plain Luigi tasks

    def _plainly_complete(self, node: Node) -> bool:
        failure = self.journal.failures.get(node.key)
        left = [item.name for item in node.outputs if failure and item.name in failure.unfinished and item.exists()]
        if left:
            raise UserError(f"{node.key} did not finish, so {left[0]} may be partial. Remove it.")
        if node in self.ran:
            return True
        if not node.outputs and type(node.task).complete is luigi.Task.complete:
            return False
        return bool(node.task.complete())

    def _judge_finished_plain(self, node: Node) -> Steps:
        """Luigi would stop here. Look further, so that nothing stale hides above, and rerun no plain task for it."""
        record, outputs = self.journal.records.get(node.key), self._stamped_outputs(node)
        if record and record.outputs != outputs:
            record = None  # made again since, by someone else
        node.waits = ()
        # A daily task may require the day before's for ever, relying on Luigi to stop at the first complete one.
        endless = record is None and (self._probing[node.family] or any(stamp is None for _, stamp in outputs))
        try:
            deps = [] if endless else self.graph.expand(node)
        except Exception:  # Luigi would never have asked
            deps, endless = [], True
        waits: list[Node] = []
        self._probing[node.family] += 1
        try:
            changed = yield from self._look_behind(node, record if not endless else None, deps, waits)
        finally:
            self._probing[node.family] -= 1
        node.waits = waits
        if record is None and outputs and not endless:
            settled = [stamped for dep in deps if dep.complete for stamped in self.provided(dep)]
            unsettled = [(item.name, self.look(dep, item)[0]) for dep in waits for item in dep.provides]
            record = self.new_record(node, settled + unsettled, outputs, Usage())
            self.journal.add(record)
        elif changed and outputs:
            raise UserError(
                f"{node.key} is a plain Luigi task, and {changed[0]} has changed since it ran. "
                f"Remove {' and '.join(name for name, _ in outputs)} and run again, or base it on contrib.Task."
            )
        if node.waits:
            node.set(State.WAITING)
        else:
            self.succeeded(node, record, State.FRESH)

    def _look_behind(
        self, node: Node, record: Record | None, deps: list[Node], waits: list[Node]
    ) -> Generator[Node, None, list[str]]:
        """The inputs of a finished plain task that have changed, also those behind intermediates that are gone."""
        changed: list[str] = []
        stack, passed = [(record, deps)], {node}
        found: list[Node] = []
        while stack:
            record, deps = stack.pop()
            before, deps = dict(record.inputs) if record else {}, list(deps)
            for item in (item for group in (record.yields if record else ()) for item in group):
                if record and (task := self._recall(item, record)):
                    deps.append(self.graph.node(task))
                    before.update(item.inputs)
            for dep in deps:
                if dep.state is State.UNSEEN and (dep.kind in (Kind.OURS, Kind.WRAPPER) or dep.task.complete()):
                    yield dep
                if dep.state is not State.UNSEEN:
                    found.append(dep)
                    waits += [dep] if not dep.complete and dep.state is not State.MISSING else []
                elif record and dep not in passed and (earlier := self.journal.records.get(dep.key)):
                    passed.add(dep)
                    with contextlib.suppress(Exception):
                        stack.append((earlier, self.graph.expand(dep)))
            settled = [stamped for dep in deps if dep.complete for stamped in self.provided(dep)]
            changed += [name for name, stamp in settled if before.get(name, stamp) != stamp]
            if record and record.usage.started:  # we ran it, so its record lists every input
                named = {name for dep in deps for name in (dep.key, *(item.name for item in dep.outputs))}
                changed += [name for name, _ in settled if name not in before]
                changed += [name for name, _ in record.inputs if name not in named]
        required = set(node.deps)
        node.yielded = [other for other in found if other not in required]
        return changed


def is_complete(task: Task) -> bool:
    """`Task.complete()`, inside a run or outside one."""
    if _active is not None:
        node = _active.graph.node(task)
        # An overridden complete() that calls this one is asked only once the fingerprint has matched.
        return node in _active._open or _active.judged([task])[0].complete
    with sources.pinning():
        plan = Plan(Journal(folder("state")))
        plan.start_over()
        node = plan.judged([task])[0]
    if plan.errors and not attempt.current:
        raise next(iter(plan.errors.values()))
    return node.complete
