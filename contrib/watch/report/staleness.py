"""Which tasks' outputs are out of date, as far as the journal and the folder tell without planning a run."""

import collections
import contextlib
import functools
import importlib
import os
import re
import sys
from collections.abc import Iterator

import luigi

from contrib.engine.base import luigi_patches
from contrib.engine.base.naming import key_of
from contrib.engine.outputs.artifacts import LocalArtifact
from contrib.engine.planning.fingerprint import changed_uses, settings_facts
from contrib.engine.state.journal import Journal, Record
from contrib.engine.tracking.task_code import Codebase
from contrib.watch import notify
from contrib.watch.report.provenance import Ledger, Made, settings_of


def stamp_now(journal: Journal, name: str, *, external: bool) -> str | None:
    with contextlib.suppress(OSError):
        return LocalArtifact(luigi.LocalTarget(name), external).look(journal)[0]
    return None


def _task_classes(journal: Journal) -> dict[str, list[type[luigi.Task]]]:
    """From the modules that this folder's runs have named. The report must also be had while those are broken."""
    sys.path.insert(0, os.getcwd())
    notify.take_section()  # as a run does
    commands = (run.command for run in journal.runs.values())
    for name in dict.fromkeys(["tasks", *re.findall(r"--module[ =]([\w.]+)", " ".join(commands))]):
        with contextlib.suppress(Exception, SystemExit):
            importlib.import_module(name)
    classes = collections.defaultdict(list)
    for cls in luigi_patches.registered_classes():
        classes[cls.get_task_family()].append(cls)
    return classes


class _Inspector:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._journal = ledger, ledger.journal
        self._classes, self._codebase = _task_classes(ledger.journal), Codebase()
        self._edited_code = functools.cache(self._find_edited_code)
        self._stamp = functools.cache(functools.partial(stamp_now, ledger.journal, external=True))
        self.unchecked: set[str] = set()

    def _class(self, family: str, code: str) -> type[luigi.Task]:
        """Two modules may each have a family of this name."""
        units, named = self._journal.codes[code].units, self._classes[family]
        return next((cls for cls in named if f"{cls.__module__}.{cls.__qualname__}" in units), named[-1])

    def _find_edited_code(self, family: str, code: str) -> str | None:
        try:
            before, now = self._journal.codes[code].units, self._codebase.of(self._class(family, code)).found.units
        except Exception:
            self.unchecked.add(family)
            return None
        # Values and settings may have come from that run's flags and environment.
        texts = (name for name in before if not name.startswith(("the value of ", "the setting")))
        return next((name for name in texts if before[name] != now.get(name)), None)

    def _changed_settings(self, record: Record) -> list[str]:
        if not (before := settings_of(record)):
            return []
        try:
            task = self._class(record.family, record.code).from_str_params(record.parameters)
            now = settings_facts(task) if key_of(task) == record.key else before  # a private parameter is not on record
        except Exception:
            self.unchecked.add(record.family)
            return []
        return [name for name in before | now if before.get(name) != now.get(name)]

    def reasons(self, task: Made) -> Iterator[str]:
        record = task.record
        if record.key in self._journal.failures:
            yield "a later attempt failed"
        if record.code and (unit := self._edited_code(record.family, record.code)):
            yield f"{unit} has changed"
        yield from changed_uses(record)
        for name in self._changed_settings(record):
            yield f"{name} has changed"
        for name, stamp in task.sources:
            if name in self._ledger.makers or name in self._ledger.tasks or name in self._journal.members:
                yield f"its input {name} has been made again"
            elif "://" not in name and stamp not in ("exists", None) and self._stamp(name) not in (stamp, None):
                yield f"its input {name} has changed"


def find_doubts(ledger: Ledger) -> tuple[dict[Made, str], set[str]]:
    """The first cause for each task that is out of date, and the families whose code could not be loaded."""
    inspector = _Inspector(ledger)
    doubts: dict[Made, str] = {}
    below: dict[Made, list[Made]] = collections.defaultdict(list)
    for task in ledger.tasks.values():
        if reason := next(inspector.reasons(task), None):
            doubts[task] = f"{task.record.key}: {reason}"
        for other in task.above:
            below[other].append(task)
    queue = list(doubts)
    for task in queue:
        for other in below[task]:
            if other not in doubts:
                doubts[other] = doubts[task]
                queue.append(other)
    return doubts, inspector.unchecked
