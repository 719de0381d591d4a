"""Finding a kept result that a stale task can have back, so that it need not run."""

import os

from contrib.engine.base.resources import member
from contrib.engine.outputs.artifacts import LocalArtifact
from contrib.engine.planning.graph import Node
from contrib.engine.planning.tracked_task import TrackedTask, has_own_complete
from contrib.engine.planning.verdicts import Verdicts
from contrib.engine.state.journal import Record
from contrib.engine.state.kept_store import files_of

WILL_BE_RESTORED = "an earlier result will be restored"


def keeps_results(node: Node) -> bool:
    return member(node.task, "keep_results") is not False


def has_only_plain_outputs(node: Node) -> bool:
    return bool(node.outputs) and all(isinstance(item, LocalArtifact) and not item.temporary for item in node.outputs)


def find_kept(plan: Verdicts, node: Node) -> Record | None:
    """Return a kept result for which the task's fingerprint, and all that it was seen to use, match again."""
    results = plan.kept.results_of(node.key)
    if not results or node.forced or not keeps_results(node) or not has_only_plain_outputs(node):
        return None
    assert isinstance(node.task, TrackedTask)
    if has_own_complete(node.task) or node.task.reasons_to_run():
        return None
    inputs = plan.inputs(node)
    return next((kept for kept in reversed(results) if kept.inputs == inputs and _matches(plan, node, kept)), None)


def _matches(plan: Verdicts, node: Node, kept: Record) -> bool:
    if [artifact.name for artifact in node.outputs] != [name for name, _ in kept.outputs]:
        return False
    sets = plan.kept.uses_of(kept)
    if sets is None or plan.fingerprints.changes(node, kept):
        return False
    if not all(plan.uses.holds(use) for entry in sets for use in entry.items):
        return False
    in_place_now = files_of(node.record) if node.record else []
    return all(file in in_place_now or os.path.exists(plan.kept.path_of(*file)) for file in files_of(kept))
