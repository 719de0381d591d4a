"""What `greenpipe clean` may remove: only what a task made and nobody has changed since."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import luigi

from contrib.engine.base.naming import log_name
from contrib.engine.base.settings import folder
from contrib.engine.outputs.artifacts import LocalArtifact
from contrib.engine.run.stale_marks import SUFFIX
from contrib.engine.state.entries import Forget, Marked
from contrib.engine.state.journal import Journal
from contrib.engine.state.run_locks import RunLock, command_line, runs_in
from contrib.engine.worker import memoise
from contrib.errors import UserError, did_you_mean
from contrib.files import remove_path

_RUN_FILE = re.compile(r"\d{10}[0-9a-f]{6}-\d+\.(sbatch|sub|sh)|run-\d{8}-\d{6}\.log")
_JOB_LOG = re.compile(r"(\d+([_.]\d+)?|.+:\d+:\d+)\.log")


@dataclass
class Cleaning:
    journal: Journal
    files: list[str] = field(default_factory=list)
    records: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """What is left alone, and why."""

    def add_outputs(self, family: str) -> None:
        records = [record for record in self.journal.records.values() if record.family == family]
        if not records:
            known = {record.family for record in self.journal.records.values()}
            raise UserError(f"No task {family!r} has run in this folder.{did_you_mean(family, known)}")
        makers = self.journal.makers()
        for record in records:
            for name, made in (*record.outputs, *record.sidecars):
                if "://" in name:
                    self.kept.append(f"{name}: it is remote")
                elif makers.get(name, record) is not record or not os.path.lexists(name):
                    continue
                elif name in record.protected:
                    self.kept.append(f"{name}: it is protected")
                elif record.holds_moved_files:
                    self.kept.append(f"{name}: its task moved files that it had not made, which may be only here")
                elif not record.usage.started:
                    self.kept.append(f"{name}: greenpipe found it and did not make it")
                elif LocalArtifact(luigi.LocalTarget(name), external=False).look(self.journal)[0] != made:
                    self.kept.append(f"{name}: it has changed since {record.key} made it")
                else:
                    self.files.append(name)

    def add_logs(self, days: float) -> None:
        oldest = time.time() - days * 86400
        self.files += sorted(path for path in self._logs() if os.path.getmtime(path) <= oldest)

    def _logs(self) -> Iterator[str]:
        """Yield only files with the names that greenpipe gives. The folder may hold other programs' logs too."""
        stems = {log_name(key).removesuffix(".log") for key in (*self.journal.records, *self.journal.failures)}
        for top, _, names in os.walk(folder("logs")):
            inside = os.path.relpath(top, folder("logs"))
            of_jobs = inside != "." and any(map(_RUN_FILE.fullmatch, names))
            for name in names:
                stem = f"{inside}/{name.removesuffix('.log')}"
                of_task = name.endswith(".log") and (stem in stems or stem.rpartition(".")[0] in stems)
                if of_task or _RUN_FILE.fullmatch(name) or (of_jobs and _JOB_LOG.fullmatch(name)):
                    yield os.path.join(top, name)

    def add_orphans(self) -> None:
        """Add the records that can never make a task fresh again, and old failures."""
        makers = self.journal.makers()
        for key, record in self.journal.records.items():
            made = [name for name, stamp in record.outputs if stamp]
            lasting = [name for name in made if name not in record.temporary and ":" not in name]
            if lasting and all(makers[name] is not record or not os.path.lexists(name) for name in lasting):
                self.records.append(key)
        failures = self.journal.failures.items()
        self.records += [key for key, failure in failures if key not in self.journal.records and not failure.unfinished]

    def carry_out(self) -> None:
        journal = self.journal
        claim = RunLock(journal, f"clean-{os.getpid()}", command_line())
        busy = next((run for run in runs_in(journal.folder) if run.is_alive()), None)
        if busy or claim.extend(self.files, []) or journal.refresh():
            claim.release()
            raise UserError("A run is using this folder, so nothing was removed. Try again when it has ended.")
        try:
            for name in self.files:
                remove_path(name)
                if name in journal.marked:
                    remove_path(name + SUFFIX)
                    journal.add(Marked(name, False))
            for key in self.records:
                journal.add(Forget(key))
                remove_path(memoise.table_path(journal.folder, key))
            journal.compact(always=True)
        finally:
            claim.release()
