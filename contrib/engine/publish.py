"""The driver's side of an attempt: ordering it, then publishing its outputs and recording it."""

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from contrib.engine import config, extensions, items, seeds, sources, staging
from contrib.engine.artifacts import Artifact, Derived, LocalArtifact, Look
from contrib.engine.code import scripts
from contrib.engine.freshness import Plan
from contrib.engine.graph import Kind, Node, sources_of
from contrib.engine.journal import Failure, Forget, Record, Stamped, Usage, Yielded
from contrib.engine.messages import Order, Outcome
from contrib.engine.naming import ClassName, Packed, digest_of, log_name
from contrib.engine.resources import Request
from contrib.engine.settings import folder, greenpipe
from contrib.engine.snapshot import SnapshotWriter
from contrib.engine.sweeper import Sweeper
from contrib.errors import UserError

Seen = list[tuple[Node, Artifact, Look]]


class InputChanged(UserError):
    """An input changed while its reader ran, so the result belongs to neither version."""


@dataclass(eq=False)
class Job:
    """A node's turn, which may take several attempts."""

    node: Node
    cluster: str
    request: Request
    members: list[Node] = field(default_factory=list)
    """For Luigi's `batch_method`: the tasks that this combined one stands for."""
    tag: str = ""
    failures: int = 0
    parked: bool = False
    """Its attempt is alive, and waits at a `yield`."""
    seen: Seen = field(default_factory=list)
    yielded: dict[str, Node] = field(default_factory=dict)
    unseen: list[Node] = field(default_factory=list)
    seen_yielded: dict[str, Seen] = field(default_factory=dict)
    absent: list[Artifact] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    old_log: int | None = None
    """When its log was last written, before an attempt that may fail without starting."""


def _stamped(seen: Seen) -> list[Stamped]:
    return [(artifact.name, look[0]) for _, artifact, look in seen]


def _written_at(path: str) -> int | None:
    return os.stat(path).st_mtime_ns if os.path.exists(path) else None


def _sources(job: Job) -> Iterator[Node]:
    return sources_of([*job.node.deps, *job.yielded.values()])


def protected_message(artifact: Artifact, node: Node) -> str:
    reason = node.reasons[0] if node.reasons else "stale"
    return f"{artifact.name} is protected, and {node.key} would replace it ({reason}). Pass --replace-protected."


class Publisher:
    def __init__(self, plan: Plan, settings: greenpipe, snapshots: SnapshotWriter, say: Callable[[str], None]) -> None:
        self._say = say
        self._plan, self._journal, self._settings, self._snapshots = plan, plan.journal, settings, snapshots
        self._logs, self._attempts = folder("logs", ""), 0
        self._state = folder("state")
        self._sweeper = Sweeper()
        self._bulk_seen: list[tuple[Node, Seen]] = []

    def log_of(self, node: Node) -> str:
        return self._logs + log_name(node.key)

    def new_log(self, job: Job) -> str | None:
        """Its log, if its last attempt came as far as writing one."""
        log = self.log_of(job.node)
        return log if _written_at(log) not in (None, job.old_log) else None

    def _see(self, nodes: list[Node]) -> Seen:
        return [(dep, artifact, self._plan.look(dep, artifact)) for dep in nodes for artifact in dep.provides]

    def see_yielded(self, job: Job) -> None:
        if len(job.unseen) > 1 or len(job.seen) > 1 or any(isinstance(item, Derived) for _, item, _ in job.seen):
            self._sweeper.sweep().result()  # a merge may list its inputs' folder
        job.seen_yielded.update({node.key: self._see([node]) for node in job.unseen})
        job.unseen = []

    def order(self, job: Job, timeout: float | None) -> Order:
        node = job.node
        self._attempts += 1
        job.tag, job.seen = f"{self._plan.run}-{self._attempts}", self._see(node.deps)
        self.see_yielded(job)
        order = Order(
            tag=job.tag,
            key=node.key,
            family=node.family,
            task=Packed.of(node.task),
            request=job.request,
            log=self.log_of(node),
            snapshot="",
            basis="",
            recipe="",
            inputs=_stamped(job.seen),
            outputs=[artifact.name for artifact in node.outputs],
            required=len(node.deps),
            timeout=timeout,
            items=items.table_path(self._state, node.key),
            seeds=seeds.for_attempt(node.key, job.failures),
            forced=node.forced,
            print_commands=self._settings.print_commands,
            satisfied=list(job.seen_yielded),
        )
        if node.kind is Kind.OURS:
            for artifact in node.outputs:
                if artifact.protected and not self._settings.replace_protected and artifact.exists():
                    raise UserError(protected_message(artifact, node))
            code = self._plan.fingerprints.codebase.of(type(node.task))
            order.facts = job.facts = self._plan.fingerprints.facts(node, job.cluster)
            order.recipe = self._plan.fingerprints.recipe(node, job.facts)
            order.libraries, order.imports_by_name = code.found.libraries, code.found.imports_by_name
            given = (text for text in node.parameters.values() if text.endswith(config.ENDINGS))
            order.named = [*code.scripts, *code.configs, *given]
            order.constants, order.single_use = (
                code.found.constants if job.cluster != "local" else [],
                code.found.changes_globals,
            )
            if seldom := getattr(node.task, "seldom_imported", ()):  # not worth loading ahead of the task
                order.libraries = [name for name in code.found.libraries if name.partition(".")[0] not in seldom]
        else:
            self._note_unfinished(job)
        if job.cluster != "local":
            job.old_log = _written_at(order.log)
            self._describe_for_cluster(job, order)
        elif self._settings.cluster != "local" and getattr(node.task, "starts_jobs", False):
            for extension in extensions.active:
                order.job_environment.update(extension.job_environment())
        order.snapshot = self._snapshots.current()
        if node.kind is Kind.OURS and job.cluster == "local" and len(node.outputs) == 1:
            self._sweeper.hand_on(node.outputs[0], job.tag)
        return order

    @staticmethod
    def _describe_for_cluster(job: Job, order: Order) -> None:
        node = job.node
        read = [item for source in _sources(job) for item in source.outputs]
        order.files_read = [item.name for item in read if isinstance(item, LocalArtifact) and item.exists()]
        order.files_read += [path for item in extensions.active for path in item.job_files(node.task, job.cluster)]
        local = [item for item in node.outputs if isinstance(item, LocalArtifact)]
        order.files_written = [item.staged_path(job.tag) if order.recipe else item.name for item in local]
        if not node.is_generator:  # a later driver would not know what it had yielded
            looks = [look for _, _, look in job.seen]
            pinned = sorted(
                (path, text) for path, text in sources.pinned().items() if text and not path.endswith(".py")
            )
            order.basis = digest_of([node.key, order.recipe, order.inputs, looks, order.outputs, pinned])

    def _note_unfinished(self, job: Job) -> None:
        """A plain task writes in place. If it is killed, the next run must not take what is there for whole."""
        job.absent = [artifact for artifact in job.node.outputs if artifact.tracked and not artifact.exists()]
        if job.absent:
            names = [artifact.name for artifact in job.absent]
            self._journal.add(
                Failure(job.node.key, job.node.family, "it did not finish", self._plan.run, Usage(), names)
            )
            self._journal.flush()

    def publish(self, job: Job, outcome: Outcome) -> None:
        """Rename the outputs into place, then write the journal."""
        node, seen = job.node, job.seen + [entry for group in job.seen_yielded.values() for entry in group]
        if node.kind is Kind.OURS:
            if changed := self._first_changed(seen):
                raise InputChanged(f"its input {changed} changed while it ran")
            self._prepare(node, outcome)
            outputs = [
                (artifact.name, artifact.publish(outcome.staged_as, sealed, self._journal))
                for artifact, sealed in zip(node.outputs, outcome.sealed, strict=True)
            ]
            if self._plan.has_temporaries and not all(outcome.sealed):
                passing = [item.name for source in _sources(job) for item in source.outputs if item.temporary]
                for artifact in node.outputs if passing else ():
                    if isinstance(artifact, LocalArtifact):
                        staging.copy_linked(artifact.name, passing)
            if outcome.memoised:
                items.settle(items.table_path(self._state, node.key), outcome.staged_as, keep=True)
            self._sweeper.add(node.outputs, outcome.staged_as)
        else:
            outputs = [(artifact.name, artifact.look(self._journal)[0]) for artifact in node.outputs]
        for artifact, sealed in zip(node.outputs, outcome.sealed or [""] * len(node.outputs), strict=False):
            sources.release(artifact.name, folder=not sealed)
        record = self._plan.new_record(node, _stamped(job.seen), outputs, self._usage(job, outcome))
        record.announced = outcome.announced
        self._record_yields(job, outcome, record)
        if node.kind is Kind.OURS:
            record.reads = [read for read in outcome.reads if not self._is_given(job, read.file)]
            record.facts = job.facts
            record.scripts = {name: known for name, known in outcome.scripts.items() if self._counts(name, known)}
            if shared := [entry for entry in seen if entry[1].is_looked_at_sparingly]:
                self._bulk_seen.append((node, shared))
        for name, value in pickle.loads(outcome.attributes).items() if outcome.attributes else ():
            with contextlib.suppress(Exception):
                setattr(node.task, name, pickle.loads(value))
        self._journal.add(record)
        self._plan.succeeded(node, record)
        for member in job.members:
            self._plan.succeeded(member, None)

    def _prepare(self, node: Node, outcome: Outcome) -> None:
        """Before the outputs move: save what they would push out, and move what the task left beside them."""
        local = [artifact for artifact in node.outputs if isinstance(artifact, LocalArtifact)]
        for artifact in local:
            if os.path.isdir(artifact.name):
                maker = self._journal.records.get(node.key) or self._plan.fingerprints.maker(artifact.name)
                made = dict(maker.outputs).get(artifact.name) if maker else None
                if place := artifact.rescue_foreign(outcome.staged_as, made, self._journal):
                    self._say(f"{artifact.name} held files that {node.key} had not made. They are now in {place}.")
        names = {artifact.name for artifact in local}
        for home in {artifact.staging_folder(outcome.staged_as) for artifact in local}:
            staging.publish_sidecars(home, names, self._plan.graph.is_declared)
        for output, sealed in zip(node.outputs, outcome.sealed, strict=True):
            output.publish_sidecars(outcome.staged_as, sealed, self._plan.graph.is_declared)

    def _rescue_moved_input(self, job: Job, tag: str) -> None:
        """After `mv {input} {output}`, the staged output is the only copy of the data."""
        raw = (item for source in _sources(job) if source.kind is Kind.EXTERNAL for item in source.outputs)
        if gone := next((item.name for item in raw if isinstance(item, LocalArtifact) and not item.exists()), None):
            for artifact in job.node.outputs:
                if isinstance(artifact, LocalArtifact) and os.path.lexists(staged := artifact.staged_path(tag)):
                    os.rename(staged, place := f"{artifact.name}.kept-{tag}")
                    self._say(f"{gone} went while {job.node.key} ran. In case the task moved it, see {place}.")

    def _is_given(self, job: Job, name: str) -> bool:
        """A config file that comes from upstream counts whole already, also under a wrapper's one stamp."""
        maker = self._plan.graph.maker(name)
        return maker is not None and maker in _sources(job)

    def _counts(self, name: str, known: str) -> bool:
        """A file that a script only mentions may well be a later stage's output."""
        return not scripts.is_data(known) or not (self._plan.graph.maker(name) or self._plan.fingerprints.maker(name))

    def _first_changed(self, seen: Seen) -> str | None:
        for dep, item, look in seen:
            now = self._plan.look(dep, item)
            if now != look and not (item.temporary and now == (look[0], None)):  # a task may use a temporary file up
                return item.name
        return None

    def recheck_folders(self) -> bool:
        """Looks at folders are shared for a while. Withdraw any record whose folder has really changed since."""
        for _, seen in self._bulk_seen:
            for _, artifact, _ in seen:
                artifact.expire()
                self._plan.just_seen.add(artifact)
        withdrawn = False
        for node, seen in self._bulk_seen:
            present = [entry for entry in seen if not entry[1].temporary and not entry[0].needed]
            if any(self._plan.look(dep, item)[0] != look[0] for dep, item, look in present):
                self._journal.add(Forget(node.key))
                withdrawn = True
        self._bulk_seen = []
        return withdrawn

    def _record_yields(self, job: Job, outcome: Outcome, record: Record) -> None:
        for keys in outcome.yields:
            group = []
            for other in map(job.yielded.__getitem__, keys):
                cls, inputs = type(other.task), _stamped(job.seen_yielded[other.key])
                group.append(Yielded(ClassName.of(cls), other.task.to_str_params(), other.key, inputs))
                record.defaults[other.family] = self._plan.fingerprints.codebase.defaults(cls)
            record.yields.append(group)

    @staticmethod
    def _usage(job: Job, outcome: Outcome) -> Usage:
        usage, request = outcome.usage, job.request
        usage.cluster = job.cluster
        usage.memory, usage.walltime = usage.memory or request.memory, usage.walltime or request.walltime
        return usage

    def close(self) -> None:
        self._sweeper.close()

    def abandon(self, job: Job, tag: str = "") -> None:
        """Remove all that an attempt wrote."""
        if job.node.kind is Kind.OURS:
            self._rescue_moved_input(job, tag or job.tag)
            for artifact in job.node.outputs:
                artifact.discard(tag or job.tag)
            items.settle(items.table_path(self._state, job.node.key), tag or job.tag, keep=False)
        elif job.absent:
            for artifact in job.absent:
                if not self._plan.graph.holds_outputs(artifact.name):
                    artifact.remove()
            if not any(artifact.exists() for artifact in job.absent):
                self._journal.add(Forget(job.node.key))

    def record_failure(self, job: Job, outcome: Outcome) -> None:
        node, left = job.node, [artifact.name for artifact in job.absent if artifact.exists()]
        self._journal.add(
            Failure(node.key, node.family, outcome.cause, self._plan.run, self._usage(job, outcome), left)
        )
