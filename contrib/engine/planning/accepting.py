"""Calling a result up to date on the user's word: one that has no record, or one whose change is harmless."""

import os
import re

import msgspec

from contrib.engine.base import pinned_files
from contrib.engine.base.naming import file_name
from contrib.engine.planning.graph import Node, State
from contrib.engine.planning.verdicts import Verdicts
from contrib.engine.state.entries import Record, Stamped, Usage, Use, UseKind
from contrib.engine.tracking import config, scripts, uses
from contrib.errors import UserError

_ACCEPTED = "accepted unseen"


def take_on_trust(plan: Verdicts, node: Node, command: str = "") -> Record | None:
    """Record existing outputs that have no record. What the task would read is unknown, so all that it names counts."""
    outputs: list[Stamped] = []
    for artifact in node.outputs:
        stamp = artifact.look(plan.journal)[0]
        if stamp is None and artifact.temporary:
            stamp = _ACCEPTED
        if stamp is None and not artifact.optional:
            return None
        outputs.append((artifact.name, stamp))
    if not any(stamp for _, stamp in outputs) or node.is_generator or plan.fingerprints.why_new(node) != ["never run"]:
        return None
    record = plan.new_record(node, plan.inputs(node), outputs, Usage())
    record.facts = plan.fingerprints.facts(node)
    named = [os.path.abspath(text) for text in node.parameters.values() if os.path.isfile(text)]
    files = [*(path for path, content in pinned_files.pinned().items() if content), *named]
    record.reads = [config.whole_file(file_name(path)) for path in files if path.endswith(config.ENDINGS)]
    record.scripts = plan.fingerprints.codebase.of(type(node.task)).scripts
    record.uses = uses.store(plan.journal, _named_files(plan, command))
    plan.journal.add(record)
    plan.has_accepted = True
    return record


def _named_files(plan: Verdicts, command: str) -> list[Use]:
    """Return the undeclared files that a command names, and those that its scripts import or name."""
    words = list(scripts.words(command))
    paths = {word for word in words if os.path.isfile(word)}
    for _, script in scripts.named_scripts(words):
        for path in scripts.script(script).files:
            paths.add(path)
            paths.update(_files_named_in(path))
    found = []
    for name in set(map(file_name, paths)):
        if not plan.graph.is_declared(name) and not plan.made.maker(name):
            kind = UseKind.PYTHON if name.endswith(".py") else UseKind.FILE
            found.append(Use(kind, uses.storable(name), plan.uses.stamp(kind, uses.storable(name))))
    return found


def _files_named_in(script: str) -> list[str]:
    text = (pinned_files.read(script) or b"").decode(errors="replace")
    return [word for word in set(re.findall(r"[\w./+-]+", text)) if os.path.isfile(word)]


def accept_changes(plan: Verdicts, node: Node) -> list[str]:
    """Record a stale task as if it had run just now and given the same outputs. Return the changes accepted."""
    old = node.record
    if old is None or node.state is not State.STALE:
        return []
    outputs = [(artifact.name, plan.look(node, artifact)[0]) for artifact in node.outputs]
    if outputs != old.outputs:
        raise UserError(
            f"{node.key}: its outputs are not those that it made, so it must run. {'; '.join(node.reasons)}."
        )
    new = plan.new_record(node, _inputs_now(plan, node, old), outputs, old.usage)
    record = msgspec.structs.replace(
        old,
        code=new.code,
        terms=new.terms,
        inputs=new.inputs,
        facts=plan.fingerprints.facts(node, old.usage.cluster),
        reads=[config.read_again(read) for read in old.reads],
        scripts={name: scripts.digest_now(name, known) for name, known in old.scripts.items()},
        uses=uses.store(plan.journal, [_use_now(plan, use) for use in uses.of_record(plan.journal, old)]),
        accepted=list(dict.fromkeys([*old.accepted, *node.reasons])),
    )
    plan.journal.add(record)
    return list(node.reasons)


def _inputs_now(plan: Verdicts, node: Node, old: Record) -> list[Stamped]:
    """An input whose own task must still run keeps its recorded stamp, so a real change in it will be seen."""
    before = dict(old.inputs)
    inputs: list[Stamped] = []
    for dep in node.deps:
        for name, stamp in plan.provided(dep):
            inputs.append((name, stamp if dep.complete else before.get(name, stamp)))
    return inputs


def _use_now(plan: Verdicts, use: Use) -> Use:
    if use.kind is UseKind.NODE_FILE or plan.made.is_spent(use.name):
        return use
    return Use(use.kind, use.name, plan.uses.stamp(use.kind, use.name))
