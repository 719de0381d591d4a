"""Finding an earlier result that a stale task can have, so that it need not run."""

import os
from dataclasses import dataclass

from contrib.engine.base.resources import member
from contrib.engine.outputs.artifacts import LocalArtifact
from contrib.engine.planning import shared_entries
from contrib.engine.planning.graph import Node
from contrib.engine.planning.tracked_task import TrackedTask, has_own_complete
from contrib.engine.planning.verdicts import Verdicts
from contrib.engine.state.entries import Record, Uses
from contrib.engine.state.kept_store import files_of
from contrib.engine.state.shared_store import DAMAGE, SharedStore
from contrib.engine.tracking.uses import as_sets

WILL_BE_RESTORED = "an earlier result will be restored"
_MOST_SHARED_TRIED = 100


@dataclass
class EarlierResult:
    record: Record
    uses: list[Uses]
    shared_at: str = ""
    """Its place in the shared store. It is empty for a result that this project has kept."""


def keeps_results(node: Node) -> bool:
    return member(node.task, "keep_results") is not False


def has_only_plain_outputs(node: Node) -> bool:
    return bool(node.outputs) and all(isinstance(item, LocalArtifact) and not item.temporary for item in node.outputs)


def find(plan: Verdicts, node: Node) -> EarlierResult | None:
    """Return a result for which the task's fingerprint, and all that it was seen to use, match again."""
    kept = plan.kept.results_of(node.key)
    if not (kept or plan.shared) or not _may_be_restored(node):
        return None
    for record in reversed(kept):
        sets = plan.kept.uses_of(record)
        if sets is None or not _matches(plan, node, record) or any(map(plan.uses.changed_in, sets)):
            continue
        in_place_now = files_of(node.record) if node.record else []
        if all(file in in_place_now or os.path.exists(plan.kept.path_of(*file)) for file in files_of(record)):
            return EarlierResult(record, sets)
    if plan.shared and shared_entries.may_share(node):
        return _find_shared(plan, plan.shared, node)
    return None


def _may_be_restored(node: Node) -> bool:
    assert isinstance(node.task, TrackedTask)
    if node.forced or not keeps_results(node) or not has_only_plain_outputs(node):
        return False
    return not has_own_complete(node.task) and not node.task.reasons_to_run()


def _matches(plan: Verdicts, node: Node, record: Record) -> bool:
    if record.inputs != plan.inputs(node):
        return False
    if [artifact.name for artifact in node.outputs] != [name for name, _ in record.outputs]:
        return False
    if not all(stamp or artifact.optional for artifact, (_, stamp) in zip(node.outputs, record.outputs, strict=True)):
        return False
    return not plan.fingerprints.changes(node, record)


def _find_shared(plan: Verdicts, store: SharedStore, node: Node) -> EarlierResult | None:
    code = plan.fingerprints.code(node).id
    for location in store.locations(node.family, code, node.key, plan.inputs(node))[:_MOST_SHARED_TRIED]:
        try:
            entry = store.read(location)
            used = shared_entries.uses_here(entry, plan.uses)
            if entry.record.key == node.key and used is not None and _matches(plan, node, entry.record):
                return EarlierResult(entry.record, as_sets(used), location)
        except DAMAGE:
            store.pass_over(location)
    return None
