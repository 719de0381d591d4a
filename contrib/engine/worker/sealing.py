"""After `run()`: check that the task has made its outputs, and note in the outcome what the driver needs of them."""

import luigi

from contrib.engine.outputs.artifacts import LEFT_OUT, Artifact, InPlaceArtifact, LocalArtifact
from contrib.engine.outputs.stable_paths import StablePaths
from contrib.engine.worker.messages import Order, Outcome
from contrib.errors import UserError


def check_plain(task: luigi.Task, artifacts: list[Artifact], outcome: Outcome) -> None:
    for artifact in artifacts:
        if artifact.exists():
            outcome.sealed.append("")
        elif not task.complete():
            raise UserError(f"it returned without writing {artifact.name}.")


def seal(artifacts: list[Artifact], stable: StablePaths, order: Order, outcome: Outcome) -> None:
    assert outcome.observation
    for artifact in artifacts:
        tag = stable.tag_of(artifact)
        sealed = artifact.seal(tag)
        if sealed is None:
            _require_optional(artifact, outcome.observation.written)
            sealed = LEFT_OUT
        outcome.sealed.append(sealed)
        if not isinstance(artifact, LocalArtifact):
            continue
        if sealed == LEFT_OUT:
            outcome.left_out.append(artifact.staged_path(order.tag))
        elif order.files_written and not sealed:
            outcome.observation.hashes += artifact.hashes_inside(tag)


def _require_optional(artifact: Artifact, written: list[str]) -> None:
    """The artifact is not at the path that the task was given."""
    if artifact.optional and artifact.name not in written:
        return
    advice = f'If a tool chooses that path by itself, declare the output as in_place("{artifact.name}").'
    if isinstance(artifact, InPlaceArtifact) or not isinstance(artifact, LocalArtifact):
        raise UserError(f"it returned without writing {artifact.name}.")
    if artifact.name in written:
        raise UserError(f"it wrote {artifact.name} directly, and not at the path that output() gives. {advice}")
    raise UserError(f"it returned without writing {artifact.name}. Write to the path that output() gives. {advice}")
