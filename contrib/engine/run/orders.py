"""Writing the order for an attempt: all that a task's process needs to know, here or in a cluster job."""

import collections
import os

from contrib.digests import digest_of
from contrib.engine.base import extensions, pinned_files
from contrib.engine.base.naming import log_name
from contrib.engine.base.resources import member
from contrib.engine.base.settings import folder, greenpipe
from contrib.engine.outputs.artifacts import Derived, InPlaceArtifact, LocalArtifact
from contrib.engine.outputs.staging_cleanup import StagingCleanup
from contrib.engine.planning import declarations
from contrib.engine.planning.graph import Kind, Node, without_wrappers
from contrib.engine.planning.plan import Plan
from contrib.engine.planning.tracked_task import TrackedTask
from contrib.engine.run.turn import Seen, Turn, stamps_of
from contrib.engine.state.entries import Failure, Usage
from contrib.engine.state.run_locks import runs_in
from contrib.engine.tracking import config, uses
from contrib.engine.worker import memoise, node_view, seeds
from contrib.engine.worker.messages import Order, PackedTask
from contrib.engine.worker.snapshot import SnapshotWriter
from contrib.errors import UserError

_READERS_TOLD = 8
_PRIVILEGED = 3


def refuse_protected(node: Node, settings: greenpipe) -> None:
    if settings.replace_protected:
        return
    for artifact in node.outputs:
        if artifact.protected and artifact.exists():
            reason = node.reasons[0] if node.reasons else "stale"
            raise UserError(
                f"{artifact.name} is protected, and {node.key} would replace it ({reason}). Pass --replace-protected."
            )


def _written_at(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


class Orders:
    def __init__(self, plan: Plan, settings: greenpipe, snapshots: SnapshotWriter, cleanup: StagingCleanup) -> None:
        self._plan, self._settings, self._snapshots, self._cleanup = plan, settings, snapshots, cleanup
        self._logs = folder("logs", "")
        self._state = folder("state")
        self._attempts = 0
        self._readers: collections.Counter[Node] = collections.Counter()
        self._privileged: collections.Counter[str] = collections.Counter()
        self._input_lists: dict[tuple[Node, str], str] = {}
        self._may_adopt = len(runs_in(self._state)) > 1

    def stop_observing(self, turn: Turn) -> None:
        """The task runs a setuid program. Once several of its family have, the rest start without being observed."""
        turn.is_observed = False
        self._privileged[turn.node.family] += 1

    def log_of(self, node: Node) -> str:
        return self._logs + log_name(node.key)

    def new_log(self, turn: Turn) -> str | None:
        """Return the task's log, if its last attempt came as far as writing one."""
        log = self.log_of(turn.node)
        if _written_at(log) in (None, turn.old_log):
            return None
        return log

    def _see(self, nodes: list[Node]) -> Seen:
        return [(dep, artifact, self._plan.look(dep, artifact)) for dep in nodes for artifact in dep.provides]

    def see_yielded(self, turn: Turn) -> None:
        """Look at the outputs of the tasks that it has yielded, just before it goes on to read them."""
        if len(turn.unseen) > 1 or len(turn.seen) > 1 or any(isinstance(item, Derived) for _, item, _ in turn.seen):
            self._cleanup.sweep().result()  # a merge may list its inputs' folder
        for node in turn.unseen:
            turn.seen_yielded[node.key] = self._see([node])
        turn.unseen = []

    def next_attempt(self, turn: Turn, timeout: float | None) -> Order:
        node = turn.node
        is_first_attempt = not turn.tag
        self._attempts += 1
        turn.tag = f"{self._plan.run}-{self._attempts}"
        turn.seen = self._see(node.deps)
        self.see_yielded(turn)
        order = Order(
            tag=turn.tag,
            key=node.key,
            family=node.family,
            task=PackedTask.of(node.task),
            request=turn.request,
            log=self.log_of(node),
            snapshot="",
            basis="",
            recipe="",
            inputs=stamps_of(turn.seen),
            outputs=[artifact.name for artifact in node.outputs],
            required=len(node.deps),
            timeout=timeout,
            items=memoise.table_path(self._state, node.key),
            seeds=seeds.for_attempt(node.key, turn.failures),
            forced=node.forced,
            print_commands=self._settings.print_commands,
            satisfied=list(turn.seen_yielded),
            attributes=declarations.pickled(node.given or {}),
            is_first_attempt=is_first_attempt,
            observe=False,
        )
        if node.kind is Kind.TRACKED:
            self._add_code(turn, order)
            self._add_inputs(turn, order)
        else:
            self._note_unfinished(turn)
        if turn.cluster != "local":
            turn.old_log = _written_at(order.log)
            self._add_inputs_for_cluster(turn, order)
            _add_files_for_cluster(turn, order)
            if self._may_adopt and order.basis and order.is_tracked:
                order.first_basis = self._first_basis(turn, order)
        order.snapshot = self._snapshots.current()
        if node.kind is Kind.TRACKED and turn.cluster == "local" and len(node.outputs) == 1:
            order.has_folder = self._cleanup.hand_on(node.outputs[0], turn.tag)
        return order

    def _add_code(self, turn: Turn, order: Order) -> None:
        node, task = turn.node, turn.node.task
        assert isinstance(task, TrackedTask)
        refuse_protected(node, self._settings)
        fingerprints = self._plan.fingerprints
        code = fingerprints.codebase.of(type(task))
        order.facts = turn.facts = fingerprints.facts(node, turn.cluster)
        order.recipe = turn.recipe = fingerprints.recipe(node, turn.facts)
        turn.is_observed &= bool(member(task, "observe") is not False) and self._privileged[node.family] < _PRIVILEGED
        order.observe = turn.is_observed
        order.globals = code.found.globals
        order.last_run = node.record.run if node.record else ""
        if node.record and node.record.uses:
            changed = self._plan.uses.changed(node.record)
            order.reuse_items = turn.reuses_items = not any(use.kind in uses.CODE for use in changed)
        order.libraries = code.found.libraries
        if task.seldom_imported:
            order.libraries = [name for name in order.libraries if name.partition(".")[0] not in task.seldom_imported]
        order.imports_by_name = code.found.imports_by_name
        given = (text for text in node.parameters.values() if text.endswith(config.ENDINGS))
        order.named = [*code.scripts, *code.configs, *given]
        if turn.cluster != "local":
            order.constants = code.found.constants
        elif task.starts_jobs and self._settings.cluster != "local":
            for extension in extensions.active:
                order.job_environment.update(extension.job_environment())

    def _add_inputs(self, turn: Turn, order: Order) -> None:
        """Name the task's local inputs, so that its reading them is not noted once more."""
        for dep in turn.node.deps:
            if dep.is_wide:
                self._readers[dep] += 1
                if self._readers[dep] > _READERS_TOLD:  # otherwise n readers of n files would cost n * n
                    continue
            for source in without_wrappers([dep]) if dep.is_wide else [dep]:
                _add_source(turn, order, source)
        for artifact in turn.node.outputs:
            if isinstance(artifact, InPlaceArtifact) and is_foreign(self._plan, turn.node, artifact):
                turn.foreign.append(artifact)

    def _add_inputs_for_cluster(self, turn: Turn, order: Order) -> None:
        """Tell the node how we see each input. The many files of a wide node are listed once, for all its readers."""
        for dep in (*turn.node.deps, *turn.yielded.values()):
            if not dep.is_wide:
                order.signatures |= _signatures(dep)
                continue
            version = dep, digest_of([look for _, _, look in self._see([dep])])
            if version not in self._input_lists:
                self._input_lists[version] = node_view.write_list(self._snapshots.folder, _signatures(dep))
            order.input_lists.append(self._input_lists[version])

    def _first_basis(self, turn: Turn, order: Order) -> str:
        """Return the basis by which a job that release 0.1.0 has left behind is recognised."""
        fingerprints = self._plan.fingerprints
        return _basis(turn, order, fingerprints.recipe(turn.node, fingerprints.facts(turn.node, turn.cluster, 1), 1))

    def _note_unfinished(self, turn: Turn) -> None:
        """A plain task writes in place. If it is killed, the next run must not take what is there for whole."""
        node = turn.node
        turn.absent = [artifact for artifact in node.outputs if artifact.tracked and not artifact.exists()]
        if turn.absent:
            names = [artifact.name for artifact in turn.absent]
            self._plan.journal.add(Failure(node.key, node.family, "it did not finish", self._plan.run, Usage(), names))
            self._plan.journal.flush()


def is_foreign(plan: Plan, node: Node, artifact: LocalArtifact) -> bool:
    """Say whether an output is a folder with files that the task did not make."""
    if not os.path.isdir(artifact.name):
        return False
    maker = plan.journal.records.get(node.key) or plan.fingerprints.maker(artifact.name)
    return artifact.is_foreign(dict(maker.outputs).get(artifact.name) if maker else None, plan.journal)


def _add_source(turn: Turn, order: Order, source: Node) -> None:
    for artifact in source.outputs:
        if not isinstance(artifact, LocalArtifact):
            continue
        order.declared.append(artifact.name)
        if artifact.is_unhashed:
            order.unhashed.append(artifact.name)
        if artifact.file_count and source.kind is Kind.EXTERNAL:
            turn.input_files[artifact] = artifact.file_count


def _signatures(dep: Node) -> dict[str, str | None]:
    files = (item for source in without_wrappers([dep]) for item in source.outputs)
    return {item.name: item.last_signature for item in files if isinstance(item, LocalArtifact) and item.exists()}


def _add_files_for_cluster(turn: Turn, order: Order) -> None:
    node = turn.node
    order.files_read = list(order.signatures)
    for extension in extensions.active:
        order.files_read += extension.job_files(node.task, turn.cluster)
    local = [item for item in node.outputs if isinstance(item, LocalArtifact)]
    if order.is_tracked:
        order.files_written = [item.staged_path(turn.tag) for item in local]
    else:
        order.files_written = [item.name for item in local]
    if not node.is_generator:  # a later driver would not know what it had yielded, so it cannot be adopted
        order.basis = _basis(turn, order, order.recipe)


def _basis(turn: Turn, order: Order, recipe: str) -> str:
    looks = [look for _, _, look in turn.seen]
    pinned = [(path, text) for path, text in pinned_files.pinned().items() if text and not path.endswith(".py")]
    return digest_of([turn.node.key, recipe, order.inputs, looks, order.outputs, sorted(pinned)])
