"""The task graph: one node for each task, with what it requires and makes."""

import enum
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import luigi
from luigi.task import flatten

from contrib.digests import digest_of
from contrib.engine.base import luigi_patches
from contrib.engine.base.naming import parameters, task_key
from contrib.engine.base.nesting import listed
from contrib.engine.base.resources import member
from contrib.engine.outputs.artifacts import Artifact, artifact_of
from contrib.engine.planning import declarations
from contrib.engine.planning.tracked_task import TrackedTask, has_own_complete
from contrib.engine.state.entries import Record, Stamped
from contrib.engine.state.journal import Journal
from contrib.errors import UserError

MAX_TASKS = 2_000_000
MOST_LISTED = 32
"""A task with more outputs gives its readers one stamp for them all, or n readers would each record n stamps."""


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
        *("task", "key", "family", "kind", "outputs", "_deps", "after", "state", "complete"),
        *("reasons", "waits", "yielded", "provides", "provided", "_record", "forced", "needed", "replayed"),
        *("implied", "given", "layout", "unusual_targets"),
    )  # fmt: skip

    def __init__(self, task: luigi.Task, family: str, key: str, kind: Kind) -> None:
        self.task, self.family, self.key, self.kind = task, family, key, kind
        self.outputs: list[Artifact] = []
        self._deps: list[Node] | None = None
        self.after: list[Node] | tuple[()] = ()
        self.implied: list[Node] | tuple[()] = ()
        """The tasks whose outputs it reads without requiring them. They are in `after` too."""
        self.given: dict[str, Any] | None = None
        """The attributes that other code has set on its task."""
        self.layout = ""
        """A digest of how its inputs and outputs are nested, unless both are flat."""
        self.unusual_targets: list[Any] | tuple[()] = ()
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
        self._record: Record | Journal | None = None
        self.forced = False
        self.replayed = 0
        """How many of its last run's yields have been found to give the same."""
        self.needed = False
        """A temporary output of it is gone, and a consumer must run."""

    def set(self, state: State, reasons: list[str] | tuple[()] = ()) -> None:
        self.state, self.reasons = state, reasons
        self.complete = state is State.FRESH or state is State.DONE

    @property
    def parameters(self) -> dict[str, str]:
        return parameters(self.task)

    @property
    def record(self) -> Record | None:
        if isinstance(self._record, Journal):
            return self._record.records.get(self.key)
        return self._record

    @record.setter
    def record(self, record: Record | None) -> None:
        self._record = record

    def leave_record_in(self, journal: Journal) -> None:
        """Look the record up whenever it is needed. Records would take half the memory of a large plan."""
        self._record = journal

    @property
    def deps(self) -> list["Node"]:
        return self._deps or []

    @property
    def upstream(self) -> list["Node"]:
        return [*self.deps, *self.yielded, *self.implied]

    def imply(self, maker: "Node") -> None:
        self.implied = [*self.implied, maker]
        self.after = [*self.after, maker]

    @property
    def does_work(self) -> bool:
        return self.kind is Kind.TRACKED or self.kind is Kind.PLAIN

    @property
    def is_wide(self) -> bool:
        """It may stand for very many files, so nothing may go through them all for each of its readers."""
        return self.kind is Kind.WRAPPER or len(self.outputs) > MOST_LISTED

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
        self._inputs: dict[str, Node] = {}
        self._holders: dict[str, Node] = {}
        """For each folder, a task that writes somewhere inside it."""

    def node(self, task: luigi.Task) -> Node:
        if not isinstance(task, luigi.Task):
            advice = " Use contrib.File(path) for an input file." if isinstance(task, luigi.Target | str) else ""
            raise UserError(f"requires() gave {task!r}, which is not a task.{advice}")
        family, kind = task.get_task_family(), _kind(task)
        key = task_key(family, parameters(task))
        slot = key if kind is not Kind.EXTERNAL else "external " + key
        node = self.nodes.get(slot)
        if node is None:
            node = Node(task, family, key, kind)
            if node.does_work:
                node.given = declarations.given_attributes(task) or None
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
        declared = node.task.output()
        if type(declared) is luigi.LocalTarget:
            targets = [declared]
        else:
            declared = listed(declared)
            targets = flatten(declared)
            self._add_layout(node, declared)
        node.outputs.extend([artifact_of(target, external=external) for target in targets])
        node.unusual_targets = declarations.unusual_targets(targets) or ()
        if external:
            for artifact in node.outputs:
                self._inputs[artifact.name] = node
        if node.kind is Kind.TRACKED:
            for artifact in node.outputs:
                if artifact.tracked:
                    self._add_maker(artifact.name, node)

    @staticmethod
    def _add_layout(node: Node, structure: Any) -> None:
        if nesting := declarations.nesting(structure):
            node.layout = digest_of([node.layout, nesting])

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
        if any(artifact.name == folder and artifact.admits_others for artifact in self._makers[folder].outputs):
            return
        raise UserError(
            f"{inner.key} writes inside {folder}, which {self._makers[folder].key} replaces as a whole. "
            "Give its output a place outside that folder."
        )

    def maker(self, name: str) -> Node | None:
        """Return the tracked task that makes this file, or that makes a folder above it."""
        while name and name not in self._makers:
            name = name.rpartition("/")[0]
        return self._makers.get(name)

    def provider(self, name: str) -> Node | None:
        """Return the task or the input that stands for this file, or for a folder above it."""
        while name and name not in self._makers and name not in self._inputs:
            name = name.rpartition("/")[0]
        return self._makers.get(name) or self._inputs.get(name)

    def is_made(self, name: str) -> bool:
        """Say whether tracked tasks make this very file, or write somewhere inside this folder."""
        return name in self._makers or name in self._holders

    def makers_in(self, folder: str) -> list[Node]:
        if folder not in self._holders:
            return []
        return list({node: None for name, node in self._makers.items() if name.rpartition("/")[0] == folder})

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

    def _required(self, node: Node) -> list[luigi.Task]:
        task = node.task
        held = len(vars(task))
        if luigi_patches.needs_only_what_it_requires(task):
            required = task.requires()
            if not isinstance(required, luigi.Task):
                required = listed(required)
                self._add_layout(node, required)
            tasks: list[luigi.Task] = flatten(required)
        else:
            tasks = task.deps()
        if len(vars(task)) > held:
            declarations.note_own_attributes(task, list(vars(task))[held:])
        return tasks

    def expand_again(self, node: Node, deciders: list[Node]) -> list[Node]:
        """Its requirements have changed. The tasks that decided so stay in the graph, but no longer count."""
        node._deps = None
        node.after = [*node.after, *deciders]
        return self.expand(node)

    def expand(self, node: Node) -> list[Node]:
        """The nodes that this one requires."""
        if node._deps is None:
            task = node.task
            deps = [] if node.kind is Kind.EXTERNAL else [self.node(dep) for dep in self._required(node)]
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


def reads_all_of(reader: Node | None, dep: Node) -> bool:
    """Say whether `dep` is wide, and this reader needs the same files of it as any other."""
    return dep.is_wide and (reader is None or member(reader.task, "reads_only") is None)


def temporaries_read(nodes: Iterable[Node], reader: Node | None = None) -> Iterator[tuple[Node, Artifact]]:
    """Yield the temporary outputs of these nodes, and of wrappers' members, each with the node that makes it.

    A reader or wrapper that needs only some of the outputs of what it requires lists their names in `reads_only`.
    """
    stack = [(reader, nodes)]
    seen = set()
    while stack:
        reader, sources = stack.pop()
        temporaries = []
        for source in sources:
            if source.kind is Kind.TRACKED:
                temporaries += [(source, artifact) for artifact in source.outputs if artifact.temporary]
            elif source.kind is Kind.WRAPPER and source not in seen:
                seen.add(source)
                stack.append((source, source.deps))
        names = member(reader.task, "reads_only") if reader and temporaries else None
        yield from (pair for pair in temporaries if names is None or pair[1].name in names)
