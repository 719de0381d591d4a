"""A task's fingerprint, and how it differs from the record of its last success."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from contrib.digests import digest_of
from contrib.engine.base import extensions, resources
from contrib.engine.base.settings import greenpipe
from contrib.engine.planning.graph import Node, without_wrappers
from contrib.engine.planning.tracked_task import TrackedTask
from contrib.engine.state.entries import TERMS, Code, Read, Record, Stamped
from contrib.engine.state.file_makers import FileMakers
from contrib.engine.state.journal import Journal
from contrib.engine.state.journal_index import By
from contrib.engine.tracking import config, scripts
from contrib.engine.tracking.modules import is_project
from contrib.engine.tracking.reach import NOT_CODE
from contrib.engine.tracking.task_code import Codebase
from contrib.errors import SET_ADVICE

SETTING = "setting "


def settings_facts(task: TrackedTask) -> dict[str, str]:
    return {SETTING + name: digest_of(value) for name, value in task.derived_settings().items()}


def _options(target: Any) -> tuple[tuple[str, Any], ...]:
    """Return the plain settings of a target of the project's own class. Its path counts in another way."""
    if not is_project(type(target).__module__, getattr(sys.modules.get(type(target).__module__), "__file__", "") or ""):
        return ()
    plain = (item for item in vars(target).items() if isinstance(item[1], str | int | float))
    return tuple(item for item in plain if item[0] not in ("path", "name"))


class Fingerprints:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._cluster = journal, greenpipe().cluster
        self.codebase = Codebase()
        self._code_changes: dict[tuple[str, str], list[str]] = {}
        self._makers = FileMakers(journal, By.OUTPUT)

    def code(self, node: Node, terms: int = TERMS) -> Code:
        code = self.codebase.of(type(node.task), terms)
        return Code(code.id, code.found.units)

    def facts(self, node: Node, cluster: str = "", terms: int = TERMS) -> dict[str, str]:
        """Return a digest, by name, of each thing besides its code that is known of a task before it runs."""
        assert isinstance(node.task, TrackedTask)
        facts = settings_facts(node.task)
        if listed := resources.member(node.task, "code"):
            facts.update(map(self.codebase.listed, listed if isinstance(listed, list | tuple | set) else [listed]))
        for extension in extensions.active:
            facts.update(extension.facts(node.task, cluster or self._cluster))
        if terms > 1:
            self._add_declared(node, facts)
        return facts

    def _add_declared(self, node: Node, facts: dict[str, str]) -> None:
        if node.layout:
            facts["the nesting of its inputs and outputs"] = node.layout
        if node.given:
            for name in node.given.keys() - NOT_CODE:
                facts[f"its attribute {name}"] = self.codebase.value_digest(node.given[name])
        if node.unusual_targets:
            facts["the kind of its outputs"] = self._kinds_digest(node.unusual_targets)
        if inputs := [target for dep in node.deps for target in dep.unusual_targets]:
            facts["the kind of its inputs"] = self._kinds_digest(inputs)

    def _kinds_digest(self, targets: Sequence[Any]) -> str:
        kinds = {(type(target), id(getattr(target, "format", None)), _options(target)): target for target in targets}
        described = [[kind[0], kind[2], getattr(target, "format", None)] for kind, target in kinds.items()]
        return digest_of(sorted(set(map(self.codebase.value_digest, described))))

    def recipe(self, node: Node, facts: dict[str, str], terms: int = TERMS) -> str:
        return digest_of([node.key, self.codebase.of(type(node.task), terms).id, sorted(facts.items())])

    def changes(self, node: Node, record: Record) -> list[str]:
        """Return what has changed in the task itself: its code, environment and config values."""
        found: list[str] = []
        if self.codebase.of(type(node.task), record.terms).id != record.code:
            found += self._changed_code(self.code(node, record.terms), record.code)
        facts = self.facts(node, record.usage.cluster, record.terms)  # the cluster that it ran on
        if facts != record.facts:
            found += _changed_names(record.facts, facts)
        if record.reads or record.scripts:
            found += changed_uses(record, node.deps)
        return found

    def _changed_code(self, code: Code, old: str) -> list[str]:
        if (code.id, old) not in self._code_changes:
            before = self._journal.codes.get(old)
            changes = [f"code: {change}" for change in _changed_names(before.units, code.units)] if before else []
            # An edited constant has a new text and a new value: say so once.
            once = [change for change in changes if change.replace("the value of ", "") not in set(changes) - {change}]
            self._code_changes[code.id, old] = once or ["code changed"]
        return self._code_changes[code.id, old]

    def maker(self, name: str) -> Record | None:
        """Return the record of the task that made a file, as the journal stood when this run first asked."""
        return self._makers.get(name)

    def why_new(self, node: Node) -> list[str]:
        """Explain why a task has no record. Its output may have been made under other parameters."""
        for artifact in node.outputs:
            if maker := self.maker(artifact.name):
                if maker.family != node.family:
                    return [f"{artifact.name} was made by {maker.key}"]
                return [
                    f"parameter {name} changed from {maker.parameters.get(name)} to {node.parameters.get(name)}"
                    for name in maker.parameters | node.parameters
                    if maker.parameters.get(name) != node.parameters.get(name)
                ]
        return ["never run"]


def changed_uses(record: Record, deps: Sequence[Node] = ()) -> list[str]:
    """Return the changes to the config values and scripts that a task used while it ran."""

    def is_spent_input(name: str) -> bool:
        """A script that another task made as a temporary output counts as an input, also once it is gone."""
        given = (item.name for source in without_wrappers(deps) for item in source.outputs)
        return not os.path.exists(name) and (name in dict(record.inputs) or name in given)

    found = list(dict.fromkeys(_changed_read(read) for read in record.reads if not config.still_true(read)))
    for name, known in record.scripts.items():
        if not scripts.is_unchanged(name, known) and not is_spent_input(name):
            found.append(scripts.change(name, known))
    return found


def _changed_names(old: dict[str, str], new: dict[str, str]) -> list[str]:
    changed = [f"{name} changed" for name in sorted(new) if old.get(name, new[name]) != new[name]]
    added = [f"{name} is new" for name in sorted(new.keys() - old.keys())]
    return changed + added + [f"{name} is no longer used" for name in sorted(old.keys() - new.keys())]


def _changed_read(read: Read) -> str:
    return f"config {read.file}: {'.'.join(config.shown_keys(read.keys)) or 'its content'} changed"


def changed_inputs(old: list[Stamped], new: list[Stamped]) -> Iterator[str]:
    before, now = dict(old), dict(new)
    for name, stamp in now.items():
        if name not in before:
            yield f"input {name} is new"
        elif stamp != before[name]:
            yield f"input {name} changed"
    yield from (f"input {name} is no longer used" for name in before if name not in now)
    if before == now and old != new:
        yield f"its inputs are in another order.{SET_ADVICE}".removesuffix(".")
