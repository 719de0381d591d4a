"""The task graph: one node for each task, with what it requires and makes."""

import enum
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import luigi
from luigi.task import flatten

from contrib.engine.base.naming import parameters, task_key
from contrib.engine.base.resources import member
from contrib.engine.outputs.artifacts import Artifact, artifact_of
from contrib.engine.planning.tracked_task import TrackedTask, has_own_complete
from contrib.engine.state.journal import Record, Stamped
from contrib.errors import UserError

MAX_TASKS = 2_000_000


class Kind(enum.Enum):
    TRACKED = "task"
    PLAIN = "plain Luigi task"
    WRAPPER = "wrapper"
    EXTERNAL = "input"


class State(enum.Enum):
    UNSEEN = "not looked at"
    FRESH = "up to date"
    STALE = "stale"
    WAITING = "waiting"
    MISSING = "missing"
    BROKEN = "broken"
    DONE = "done"
    FAILED = "failed"
    BLOCKED = "blocked"


class Node:
    __slots__ = (
        *("task", "key", "family", "parameters", "kind", "outputs", "_deps", "after", "state", "complete"),
        *("reasons", "waits", "yielded", "provides", "provided", "record", "forced", "needed", "replayed"),
    )  # fmt: skip

    def __init__(self, task: luigi.Task, family: str, values: dict[str, str], key: str, kind: Kind) -> None:
        self.task, self.family, self.parameters, self.key, self.kind = task, family, values, key, kind
        self.outputs: list[Artifact] = []
        self._deps: list[Node] | None = None
        self.after: list[Node] | tuple[()] = ()
        self.reset()

    def reset(self) -> None:
        """Forget the verdict, and keep the structure."""
        self.state = State.UNSEEN
        self.complete = False
        self.reasons: list[str] | tuple[()] = ()
        self.waits: list[Node] | tuple[()] = ()
        """What must end before this node's turn."""
        self.yielded: list[Node] | tuple[()] = ()
        self.provides: list[Artifact] = self.outputs
        """What its consumers' fingerprints cover."""
        self.provided: list[Stamped] | None = None
        self.record: Record | None = None
        self.forced = False
        self.replayed = 0
        """How many of its last run's yields have been found to give the same."""
        self.needed = False
        """A temporary output of it is gone, and a consumer must run."""

    def set(self, state: State, reasons: list[str] | tuple[()] = ()) -> None:
        self.state, self.reasons = state, reasons
        self.complete = state is State.FRESH or state is State.DONE

    @property
    def deps(self) -> list["Node"]:
        return self._deps or []

    @property
    def upstream(self) -> list["Node"]:
        return [*self.deps, *self.yielded]

    @property
    def does_work(self) -> bool:
        return self.kind is Kind.TRACKED or self.kind is Kind.PLAIN

    @property
    def only_wraps(self) -> bool:
        """Luigi calls a wrapper's own `run()` too, once its members have run."""
        return self.kind is Kind.WRAPPER and type(self.task).run is luigi.Task.run

    @property
    def is_generator(self) -> bool:
        return inspect.isgeneratorfunction(self.task.run)

    def __repr__(self) -> str:
        return self.key


def _kind(task: luigi.Task) -> Kind:
    run: Any = task.run
    if run is None or run is NotImplemented:
        return Kind.EXTERNAL
    if isinstance(task, luigi.WrapperTask) and not has_own_complete(task):
        return Kind.WRAPPER
    if isinstance(task, TrackedTask):
        return Kind.TRACKED
    return Kind.PLAIN


def _require_same(node: Node, task: luigi.Task) -> None:
    if type(node.task).__module__ != type(task).__module__:
        modules = f"{type(node.task).__module__} and {type(task).__module__}"
        raise UserError(f"{modules} both have a task {node.family}. Rename one, or give it a task_namespace.")
    if type(node.task) is not type(task) or node.task.param_kwargs != task.param_kwargs:
        names = [artifact_of(target).name for target in flatten(task.output())]
        if names != [artifact.name for artifact in node.outputs]:
            raise UserError(
                f"Two tasks with different outputs are both {node.key}. Tell them apart by a significant parameter."
            )


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self._makers: dict[str, Node] = {}
        self._inputs: set[str] = set()
        self._holders: dict[str, Node] = {}
        """For each folder, a task that writes somewhere inside it."""

    def node(self, task: luigi.Task) -> Node:
        if not isinstance(task, luigi.Task):
            advice = " Use contrib.File(path) for an input file." if isinstance(task, luigi.Target | str) else ""
            raise UserError(f"requires() gave {task!r}, which is not a task.{advice}")
        family, values, kind = task.get_task_family(), parameters(task), _kind(task)
        key = task_key(family, values)
        slot = key if kind is not Kind.EXTERNAL else "external " + key
        node = self.nodes.get(slot)
        if node is None:
            node = Node(task, family, values, key, kind)
            if kind is Kind.TRACKED:
                vars(task)["_key"] = key
            self._add_outputs(node)
            self.nodes[slot] = node
            if len(self.nodes) > MAX_TASKS:
                raise UserError(f"The graph has more than {MAX_TASKS:,} tasks. Does {family} require itself for ever?")
        elif node.task is not task and kind is not Kind.EXTERNAL:
            _require_same(node, task)
        if ordered := vars(task).get("_run_after"):
            node.after = [*node.after, *map(self.node, ordered)]
        return node

    def _add_outputs(self, node: Node) -> None:
        external = node.kind is Kind.EXTERNAL
        node.outputs.extend([artifact_of(target, external=external) for target in flatten(node.task.output())])
        if external:
            self._inputs.update([artifact.name for artifact in node.outputs])
        if node.kind is Kind.TRACKED:
            for artifact in node.outputs:
                if artifact.tracked:
                    self._add_maker(artifact.name, node)

    def _add_maker(self, name: str, node: Node) -> None:
        """Refuse two tasks that write the same file, or one that writes inside another's output."""
        other = self._makers.setdefault(name, node)
        if other is not node:
            raise UserError(f"{other.key} and {node.key} both write {name}.")
        if name in self._holders:
            self._refuse_nesting(self._holders[name], name)
        folder = name.rpartition("/")[0]
        while folder and folder not in self._holders:
            self._holders[folder] = node
            if folder in self._makers:
                self._refuse_nesting(node, folder)
            folder = folder.rpartition("/")[0]

    def _refuse_nesting(self, inner: Node, folder: str) -> None:
        raise UserError(
            f"{inner.key} writes inside {folder}, which {self._makers[folder].key} replaces as a whole. "
            "Give its output a place outside that folder."
        )

    def maker(self, name: str) -> Node | None:
        """Return the tracked task that makes this file, or that makes a folder above it."""
        while name and name not in self._makers:
            name = name.rpartition("/")[0]
        return self._makers.get(name)

    def holds_outputs(self, name: str) -> bool:
        """Whether other tasks write inside a folder."""
        inside = name + "/"
        return any(item.name.startswith(inside) for node in self.nodes.values() for item in node.outputs)

    def is_declared(self, name: str) -> bool:
        """Whether a file is one of our tasks' outputs, or an input."""
        return name in self._makers or name in self._inputs

    def _refuse_own_inputs(self, node: Node, deps: list[Node]) -> None:
        for artifact in (item for dep in deps if dep.kind is Kind.EXTERNAL for item in dep.outputs):
            if self.maker(artifact.name) is node:
                raise UserError(f"{node.key} would replace its own input {artifact.name}. Give it another output.")

    def expand(self, node: Node) -> list[Node]:
        """The nodes that this one requires."""
        if node._deps is None:
            task = node.task
            deps = [] if node.kind is Kind.EXTERNAL else [self.node(dep) for dep in task.deps()]
            self._refuse_own_inputs(node, deps)
            node._deps = deps
            if isinstance(task, TrackedTask) and task.after and member(task, "after"):
                earlier = task.after() if callable(task.after) else task.after
                node.after = [*node.after, *map(self.node, flatten(earlier))]
        return node._deps


def upstream_of(roots: Iterable[Node]) -> Iterator[Node]:
    """Yield the roots and every judged node above them. A node comes before those that it requires."""
    stack = list(dict.fromkeys(roots))
    seen = set(stack)
    while stack:
        node = stack.pop()
        yield node
        for other in (*node.deps, *node.yielded, *node.after):
            if other not in seen and other.state is not State.UNSEEN:
                seen.add(other)
                stack.append(other)


def without_wrappers(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the nodes, but give each wrapper's members in its place."""
    stack = list(nodes)
    seen = set(stack)
    while stack:
        node = stack.pop()
        if node.kind is not Kind.WRAPPER:
            yield node
            continue
        members = [dep for dep in node.deps if dep not in seen]
        seen.update(members)
        stack += members
