"""The end of an attempt, in the driver: put its outputs in place and record it, or remove what it wrote."""

import contextlib
import os
import pickle

from contrib.digests import digest_of
from contrib.engine.base import overrides, pinned_files
from contrib.engine.base.naming import ClassName, stored_parameters
from contrib.engine.base.settings import folder
from contrib.engine.display.live import Display
from contrib.engine.outputs import staging
from contrib.engine.outputs.artifacts import LEFT_OUT, InPlaceArtifact, LocalArtifact
from contrib.engine.outputs.staging_cleanup import StagingCleanup
from contrib.engine.planning import declarations, overriding
from contrib.engine.planning.graph import Kind, Node
from contrib.engine.planning.plan import Plan
from contrib.engine.run.orders import is_foreign
from contrib.engine.run.recorded_uses import RecordedUses
from contrib.engine.run.restoring import Restorer, is_reusable, local_file
from contrib.engine.run.turn import Seen, Turn, stamps_of
from contrib.engine.state import file_view, leftovers
from contrib.engine.state.entries import TERMS, Failure, Forget, Record, Stamped, Usage, Yielded
from contrib.engine.worker import memoise
from contrib.engine.worker.messages import Outcome
from contrib.errors import UserError

_REASONS_KEPT = 3
_LARGEST_RECEIPT = 200


class InputChanged(UserError):
    """An input changed while its reader ran, so the result belongs to neither version."""


class Publisher:
    def __init__(self, plan: Plan, cleanup: StagingCleanup, display: Display) -> None:
        self._plan, self._journal, self._cleanup, self._say = plan, plan.journal, cleanup, display.say
        self.restorer = Restorer(plan)
        self.uses = RecordedUses(plan, display.note_once)
        self._state = folder("state")
        self._shared_looks: list[tuple[Node, Seen]] = []
        """For each published task, the inputs whose stamps came from a reused look. `recheck_folders` checks them."""

    def publish(self, turn: Turn, outcome: Outcome) -> None:
        """Rename the outputs into place, then write the journal."""
        node = turn.node
        if outcome.unseen_input:
            raise InputChanged(f"its input {outcome.unseen_input} changed, or its node sees another version")
        sidecars: list[str] = []
        if node.kind is Kind.TRACKED:
            if outcome.observation:
                self.uses.learn_hashes(outcome.observation)
            self._check_inputs(turn)
            if overrides.current and outcome.observation:
                overriding.refuse_plain_reads(node, outcome.observation.uses)
            self.restorer.keep_last_result(node, is_set_aside=True)
            sidecars = self._make_room(turn, outcome)
            outputs = self._put_in_place(turn, outcome)
        else:
            outputs = [(artifact.name, artifact.look(self._journal)[0]) for artifact in node.outputs]
        for artifact, sealed in zip(node.outputs, outcome.sealed or [""] * len(node.outputs), strict=False):
            pinned_files.release(artifact.name, folder=not sealed)
            self._plan.uses.forget([artifact.name] if sealed else [artifact.name, artifact.name + "/"])
        self._plan.uses.forget(sidecars)
        self._forget_written(outcome)
        record = self._record(turn, outcome, outputs)
        record.sidecars = [(name, local_file(name).look(self._journal)[0]) for name in sidecars]
        if node.kind is Kind.TRACKED and outcome.observation:
            record.is_reusable = is_reusable(node, record, outcome.observation)
            self._plan.kept.supersede(record)
        _restore_attributes(node, outcome)
        self._journal.add(record)
        self._plan.made.add(record)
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

    def _forget_written(self, outcome: Outcome) -> None:
        if outcome.observation and outcome.observation.written:
            self._plan.uses.forget(outcome.observation.written)
            for name in outcome.observation.written:
                pinned_files.release(name, folder=False)

    def _make_room(self, turn: Turn, outcome: Outcome) -> list[str]:
        """Save what the new outputs would push out, and move up the files left beside them. Return those files."""
        node, tag = turn.node, outcome.staged_as
        local = [artifact for artifact in node.outputs if isinstance(artifact, LocalArtifact)]
        old = self._journal.records.get(node.key)
        for artifact in local:
            if old and old.holds_moved_files:
                self._keep_last_result(node, artifact, tag)
                continue
            has_foreign_files = artifact in turn.foreign
            if not isinstance(artifact, InPlaceArtifact):
                has_foreign_files = is_foreign(self._plan, node, artifact)
            if has_foreign_files and (place := artifact.keep_lost_files(tag)):
                self._say(f"{artifact.name} held files that {node.key} had not made. They are now in {place}.")
        names = {artifact.name for artifact in local}
        sidecars = self._written_beside(local, outcome)
        for home in {artifact.staging_folder(tag) for artifact in local}:
            if outcome.observation and outcome.observation.moved_files:
                leftovers.forget_moved_files(home)
            sidecars += staging.publish_sidecars(home, names, self._plan.graph.is_declared)
        if old and old.sidecars:
            self._remove_old_sidecars(old, sidecars)
        return sidecars

    def _keep_last_result(self, node: Node, artifact: LocalArtifact, tag: str) -> None:
        if os.path.lexists(artifact.replaced_path()):
            place = f"{artifact.name}.kept-{tag}"
            os.rename(artifact.replaced_path(), place)
            self._say(f"{node.key} had moved files into {artifact.name}, so its last result is kept as {place}.")

    def _written_beside(self, outputs: list[LocalArtifact], outcome: Outcome) -> list[str]:
        """A tool that writes ref.fa.bwt in place also writes ref.fa.sa."""
        stems = tuple(os.path.splitext(item.name)[0] + "." for item in outputs if isinstance(item, InPlaceArtifact))
        if not stems or not outcome.observation:
            return []
        beside = [name for name in outcome.observation.written if name.startswith(stems) and os.path.isfile(name)]
        return [name for name in beside if not self._plan.graph.is_declared(name)]

    def _remove_old_sidecars(self, old: Record, new: list[str]) -> None:
        """An index of the last result must not stay beside the new one."""
        for name, made in old.sidecars:
            is_ours = self._plan.made.sidecar_owner(name) == old.key and not self._plan.graph.is_declared(name)
            if name not in new and is_ours and made and local_file(name).look(self._journal)[0] == made:
                os.unlink(name)

    def _put_in_place(self, turn: Turn, outcome: Outcome) -> list[Stamped]:
        node, tag = turn.node, outcome.staged_as
        local = [artifact for artifact in node.outputs if isinstance(artifact, LocalArtifact)]
        sealed_outputs = list(zip(node.outputs, outcome.sealed, strict=True))
        for output, sealed in sealed_outputs:
            if sealed != LEFT_OUT:
                output.publish_sidecars(tag, sealed, self._plan.graph.is_declared)
        outputs: list[Stamped] = []
        for output, sealed in sealed_outputs:
            if sealed == LEFT_OUT:
                output.leave_out(tag)
                outputs.append((output.name, None))
            else:
                outputs.append((output.name, output.publish(tag, sealed, self._journal)))
        if self._plan.has_temporaries and not all(outcome.sealed):
            self._copy_linked_temporaries(turn, local)
        if outcome.memoised:
            memoise.publish(memoise.table_path(self._state, node.key), tag)
        self._cleanup.add(node.outputs, tag)
        return outputs

    @staticmethod
    def _copy_linked_temporaries(turn: Turn, outputs: list[LocalArtifact]) -> None:
        temporaries = [item.name for source in turn.sources() for item in source.outputs if item.temporary]
        if temporaries:
            for artifact in outputs:
                staging.copy_linked(artifact.name, temporaries)

    def _record(self, turn: Turn, outcome: Outcome, outputs: list[Stamped]) -> Record:
        terms = TERMS if outcome.observation else 1  # a job that release 0.1.0 started has observed nothing
        record = self._plan.new_record(turn.node, stamps_of(turn.seen), outputs, _usage(turn, outcome), terms)
        record.announced = outcome.announced
        record.reasons = list(turn.node.reasons[:_REASONS_KEPT])
        record.commands = outcome.commands
        for keys in outcome.yields:
            record.yields.append([self._yielded(turn, turn.yielded[key], record) for key in keys])
        if turn.node.kind is not Kind.TRACKED:
            return record
        record.reads = [read for read in outcome.reads if not self.uses.is_declared(turn, read.file)]
        record.scripts = outcome.scripts
        if outcome.observation is None:
            record.facts = self._plan.fingerprints.facts(turn.node, turn.cluster, terms)
            return record
        record.facts = turn.facts
        record.overrides = overrides.shown()
        record.holds_moved_files = not all(map(self._plan.made.maker, outcome.observation.moved_files))
        self.uses.add_to(record, turn, outcome)
        if _only_says_done(turn.node, used_network=outcome.observation.used_network):
            yielded = [item.inputs for group in record.yields for item in group]
            record.effect = digest_of([turn.recipe, record.inputs, record.reads, record.uses, yielded])
        return record

    def _yielded(self, turn: Turn, node: Node, record: Record) -> Yielded:
        cls = type(node.task)
        record.defaults[node.family] = self._plan.fingerprints.codebase.defaults(cls)
        return Yielded(
            ClassName.of(cls), stored_parameters(node.task), node.key, stamps_of(turn.seen_yielded[node.key])
        )

    def recheck_folders(self) -> bool:
        """Withdraw each record whose input folder has changed since a reused look. Return whether there was one."""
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
            self._keep_moved_files(turn, tag)
            for artifact in node.outputs:
                artifact.undo(tag)
            memoise.discard(memoise.table_path(self._state, node.key), tag)
        elif turn.absent:
            for artifact in turn.absent:
                if not self._plan.graph.holds_outputs(artifact.name):
                    artifact.remove()
            if not any(artifact.exists() for artifact in turn.absent):
                self._journal.add(Forget(node.key))

    def _keep_moved_files(self, turn: Turn, tag: str) -> None:
        """After `mv {input} {output}`, the attempt's output is the only copy of the data."""
        local = [artifact for artifact in turn.node.outputs if isinstance(artifact, LocalArtifact)]
        folders = {artifact.staging_folder(tag) for artifact in local}
        file_view.look_again()
        for artifact in local:
            file_view.refresh_folder(os.path.dirname(artifact.name))
            leftovers.take_back_stable_folder(artifact.name, tag)
        gone = self._gone_input(turn)
        if not gone and not any(map(file_view.visible, map(leftovers.moved_marker, folders))):
            return
        leftovers.mark_as_holding_moved_files(folders)
        kept = [place for folder in folders for place in leftovers.keep_staged(folder)]
        kept += [f"{item.name}.kept-{tag}" for item in local if isinstance(item, InPlaceArtifact)]
        for place in kept:
            self._say(f"{gone or 'Some files'} went while {turn.node.key} ran. In case the task moved it, see {place}.")

    def _gone_input(self, turn: Turn) -> str | None:
        """Return a raw input that has lost a file. The task may have moved it without being observed."""
        for source in turn.sources():
            for artifact in source.outputs:
                if source.kind is not Kind.EXTERNAL or not isinstance(artifact, LocalArtifact):
                    continue
                if not artifact.exists():
                    return artifact.name
                if artifact in turn.input_files:
                    artifact.expire()
                    artifact.look(self._journal)
                    if artifact.file_count < turn.input_files[artifact]:
                        return artifact.name
        return None

    def record_failure(self, turn: Turn, outcome: Outcome) -> None:
        node = turn.node
        left = [artifact.name for artifact in turn.absent if artifact.exists()]
        self._journal.add(Failure(node.key, node.family, outcome.cause, self._plan.run, _usage(turn, outcome), left))


def _only_says_done(node: Node, *, used_network: bool) -> bool:
    """Say whether the task's real work is elsewhere, as in a database, so that equal outputs prove nothing."""
    local = [artifact for artifact in node.outputs if isinstance(artifact, LocalArtifact)]
    if any(getattr(artifact.target, "marker", False) for artifact in local):
        return True
    largest = _LARGEST_RECEIPT if used_network else 0
    return bool(local) and all(artifact.size is not None and artifact.size <= largest for artifact in local)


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
            declarations.note_own_attributes(node.task, [name])
