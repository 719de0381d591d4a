"""The end of an attempt, in the driver: put its outputs in place and record it, or remove what it wrote."""

import contextlib
import os
import pickle
from collections.abc import Callable

from contrib.engine.base import pinned_files
from contrib.engine.base.naming import ClassName
from contrib.engine.base.settings import folder
from contrib.engine.outputs import staging
from contrib.engine.outputs.artifacts import LocalArtifact
from contrib.engine.outputs.staging_cleanup import StagingCleanup
from contrib.engine.planning.graph import Kind, Node
from contrib.engine.planning.plan import Plan
from contrib.engine.run.turn import Seen, Turn, stamps_of
from contrib.engine.state.journal import Failure, Forget, Record, Stamped, Usage, Yielded
from contrib.engine.tracking import scripts
from contrib.engine.worker import memoise
from contrib.engine.worker.messages import Outcome
from contrib.errors import UserError

_REASONS_KEPT = 3


class InputChanged(UserError):
    """An input changed while its reader ran, so the result belongs to neither version."""


class Publisher:
    def __init__(self, plan: Plan, cleanup: StagingCleanup, say: Callable[[str], None]) -> None:
        self._plan, self._journal, self._cleanup, self._say = plan, plan.journal, cleanup, say
        self._state = folder("state")
        self._shared_looks: list[tuple[Node, Seen]] = []
        """For each published task, the inputs that it was given an earlier look at. `recheck_folders` tests them."""

    def publish(self, turn: Turn, outcome: Outcome) -> None:
        """Rename the outputs into place, then write the journal."""
        node = turn.node
        if node.kind is Kind.TRACKED:
            self._check_inputs(turn)
            outputs = self._put_in_place(turn, outcome)
        else:
            outputs = [(artifact.name, artifact.look(self._journal)[0]) for artifact in node.outputs]
        for artifact, sealed in zip(node.outputs, outcome.sealed or [""] * len(node.outputs), strict=False):
            pinned_files.release(artifact.name, folder=not sealed)
        record = self._record(turn, outcome, outputs)
        _restore_attributes(node, outcome)
        self._journal.add(record)
        self._plan.succeeded(node, record)
        for member in turn.members:
            self._plan.succeeded(member, None)

    def _check_inputs(self, turn: Turn) -> None:
        seen = turn.seen + [entry for group in turn.seen_yielded.values() for entry in group]
        for dep, artifact, look in seen:
            now = self._plan.look(dep, artifact)
            is_used_up = artifact.temporary and now == (look[0], None)
            if now != look and not is_used_up:
                raise InputChanged(f"its input {artifact.name} changed while it ran")
        if shared := [entry for entry in seen if entry[1].is_looked_at_sparingly]:
            self._shared_looks.append((turn.node, shared))

    def _put_in_place(self, turn: Turn, outcome: Outcome) -> list[Stamped]:
        node, tag = turn.node, outcome.staged_as
        local = [artifact for artifact in node.outputs if isinstance(artifact, LocalArtifact)]
        for artifact in local:
            if os.path.isdir(artifact.name):
                self._rescue_foreign_files(node, artifact, tag)
        names = {artifact.name for artifact in local}
        for home in {artifact.staging_folder(tag) for artifact in local}:
            staging.publish_sidecars(home, names, self._plan.graph.is_declared)
        sealed_outputs = list(zip(node.outputs, outcome.sealed, strict=True))
        for output, sealed in sealed_outputs:
            output.publish_sidecars(tag, sealed, self._plan.graph.is_declared)
        outputs = [(output.name, output.publish(tag, sealed, self._journal)) for output, sealed in sealed_outputs]
        if self._plan.has_temporaries and not all(outcome.sealed):
            self._copy_linked_temporaries(turn, local)
        if outcome.memoised:
            memoise.publish(memoise.table_path(self._state, node.key), tag)
        self._cleanup.add(node.outputs, tag)
        return outputs

    def _rescue_foreign_files(self, node: Node, artifact: LocalArtifact, tag: str) -> None:
        maker = self._journal.records.get(node.key) or self._plan.fingerprints.maker(artifact.name)
        made = dict(maker.outputs).get(artifact.name) if maker else None
        if place := artifact.rescue_foreign(tag, made, self._journal):
            self._say(f"{artifact.name} held files that {node.key} had not made. They are now in {place}.")

    @staticmethod
    def _copy_linked_temporaries(turn: Turn, outputs: list[LocalArtifact]) -> None:
        temporaries = [item.name for source in turn.sources() for item in source.outputs if item.temporary]
        if temporaries:
            for artifact in outputs:
                staging.copy_linked(artifact.name, temporaries)

    def _record(self, turn: Turn, outcome: Outcome, outputs: list[Stamped]) -> Record:
        record = self._plan.new_record(turn.node, stamps_of(turn.seen), outputs, _usage(turn, outcome))
        record.announced = outcome.announced
        record.reasons = list(turn.node.reasons[:_REASONS_KEPT])
        record.commands = outcome.commands
        for keys in outcome.yields:
            record.yields.append([self._yielded(turn, turn.yielded[key], record) for key in keys])
        if turn.node.kind is Kind.TRACKED:
            record.reads = [read for read in outcome.reads if not self._is_given(turn, read.file)]
            record.facts = turn.facts
            record.scripts = {name: known for name, known in outcome.scripts.items() if self._counts(name, known)}
        return record

    def _yielded(self, turn: Turn, node: Node, record: Record) -> Yielded:
        cls = type(node.task)
        record.defaults[node.family] = self._plan.fingerprints.codebase.defaults(cls)
        return Yielded(ClassName.of(cls), node.task.to_str_params(), node.key, stamps_of(turn.seen_yielded[node.key]))

    def _is_given(self, turn: Turn, name: str) -> bool:
        """A config file that comes from upstream counts whole already, also under a wrapper's one stamp."""
        maker = self._plan.graph.maker(name)
        return maker is not None and maker in turn.sources()

    def _counts(self, name: str, known: str) -> bool:
        """A file that a script only mentions may well be a later stage's output."""
        return not scripts.is_data(known) or not (self._plan.graph.maker(name) or self._plan.fingerprints.maker(name))

    def recheck_folders(self) -> bool:
        """Withdraw each record whose input folder has changed since a shared look. Return whether there was one."""
        for _, seen in self._shared_looks:
            for _, artifact, _ in seen:
                artifact.expire()
                self._plan.just_seen.add(artifact)
        withdrawn = False
        for node, seen in self._shared_looks:
            present = [(dep, item, look) for dep, item, look in seen if not item.temporary and not dep.needed]
            if any(self._plan.look(dep, item)[0] != look[0] for dep, item, look in present):
                self._journal.add(Forget(node.key))
                withdrawn = True
        self._shared_looks = []
        return withdrawn

    def abandon(self, turn: Turn, tag: str = "") -> None:
        """Remove all that an attempt wrote."""
        node, tag = turn.node, tag or turn.tag
        if node.kind is Kind.TRACKED:
            self._rescue_moved_input(turn, tag)
            for artifact in node.outputs:
                artifact.discard(tag)
            memoise.discard(memoise.table_path(self._state, node.key), tag)
        elif turn.absent:
            for artifact in turn.absent:
                if not self._plan.graph.holds_outputs(artifact.name):
                    artifact.remove()
            if not any(artifact.exists() for artifact in turn.absent):
                self._journal.add(Forget(node.key))

    def _rescue_moved_input(self, turn: Turn, tag: str) -> None:
        """After `mv {input} {output}`, the staged output is the only copy of the data."""
        raw = [item for source in turn.sources() if source.kind is Kind.EXTERNAL for item in source.outputs]
        gone = [item.name for item in raw if isinstance(item, LocalArtifact) and not item.exists()]
        if not gone:
            return
        for artifact in turn.node.outputs:
            if isinstance(artifact, LocalArtifact) and os.path.lexists(artifact.staged_path(tag)):
                place = f"{artifact.name}.kept-{tag}"
                os.rename(artifact.staged_path(tag), place)
                self._say(f"{gone[0]} went while {turn.node.key} ran. In case the task moved it, see {place}.")

    def record_failure(self, turn: Turn, outcome: Outcome) -> None:
        node = turn.node
        left = [artifact.name for artifact in turn.absent if artifact.exists()]
        self._journal.add(Failure(node.key, node.family, outcome.cause, self._plan.run, _usage(turn, outcome), left))


def _usage(turn: Turn, outcome: Outcome) -> Usage:
    usage = outcome.usage
    usage.cluster = turn.cluster
    usage.memory = usage.memory or turn.request.memory
    usage.walltime = usage.walltime or turn.request.walltime
    return usage


def _restore_attributes(node: Node, outcome: Outcome) -> None:
    """Give the driver's copy of the task the attributes that `run()` has set."""
    if not outcome.attributes:
        return
    for name, value in pickle.loads(outcome.attributes).items():
        with contextlib.suppress(Exception):
            setattr(node.task, name, pickle.loads(value))
