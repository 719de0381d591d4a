"""Finding and removing every trace of some tasks, for data that may no longer be kept."""

import contextlib
import glob
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import luigi
import msgspec

from contrib.engine.base.naming import key_of, log_name, split_key
from contrib.engine.base.settings import folder
from contrib.engine.run.cleaning import Cleaning
from contrib.engine.run.stale_marks import SUFFIX
from contrib.engine.state import run_history
from contrib.engine.state.entries import Forget, Marked, Record
from contrib.engine.state.journal import Journal
from contrib.engine.state.kept_store import KeptStore
from contrib.engine.state.run_locks import RunLock, command_line, runs_in
from contrib.engine.state.shared_store import SharedStore
from contrib.engine.worker import memoise, scratch
from contrib.errors import UserError
from contrib.files import remove_path

Choice = Callable[[str, Mapping[str, str]], bool]
"""Says from a task's family and parameters whether it is meant."""


class Excluded(UserError):
    """Raise this while planning, if a request is for data that may not be used. No page or report then shows it."""


@dataclass
class Traces:
    """What some tasks have left in this project."""

    journal: Journal
    keys: set[str]

    @classmethod
    def of(cls, is_chosen: Choice, tasks: Iterable[luigi.Task] = ()) -> "Traces":
        """Look in the journal. Name in `tasks` those that may have left a log and no record, as a killed one does."""
        journal = Journal(folder("state"))
        recorded = {key for key in (*journal.records, *journal.failures) if is_chosen(*split_key(key))}
        return cls(journal, recorded | set(map(key_of, tasks)))

    def copies(self, names: Collection[str]) -> list[str]:
        """Return these tasks' results in the lab's shared store, and what has been saved beside these files."""
        store = SharedStore.configured()
        beside = [path for name in names for path in glob.glob(f"{glob.escape(name)}.kept-*")]
        return [*(store.results_of(self.keys) if store else []), *beside]

    def kept_results(self) -> str | None:
        """Return the folder of the project's kept results, if it has any. Any may have been made from these tasks'."""
        top = folder("state", "kept")
        if KeptStore().records() or any(Path(top).glob("files/*")):
            return top
        return None

    def outputs(self) -> list[str]:
        """Return the files and URLs that these tasks were the last to make."""
        return [name for name, record in self.journal.makers().items() if record.key in self.keys]

    def inputs(self) -> list[str]:
        records = [self.journal.records[key] for key in self.keys & self.journal.records.keys()]
        return sorted({name for record in records for name, _ in record.inputs})

    def made_by_others(self, names: Collection[str]) -> dict[str, str]:
        """Return what other tasks have made from these files, directly or not, each with the task that made it."""
        reached = set(names)
        found: dict[str, str] = {}
        waiting = [record for key, record in self.journal.records.items() if key not in self.keys]
        while readers := [record for record in waiting if not reached.isdisjoint(_read_by(record))]:
            for record in readers:
                waiting.remove(record)
                found.update((name, record.key) for name, _ in record.outputs)
            reached.update(found)
        return found

    def logs(self, words: Collection[str]) -> list[str]:
        """Return the tasks' own logs, and the logs and histories of whole runs and jobs that hold any of the words."""
        known = {*self.journal.records, *self.journal.failures}
        of_others = {folder("logs", log_name(key)) for key in known - self.keys}
        found = []
        for key in self.keys:
            stem = folder("logs", log_name(key)).removesuffix(".log")
            # After the stem comes `.log`, or `.NAME.log` for a further log.
            paths = glob.glob(f"{glob.escape(stem)}.*log")
            found += [path for path in paths if path.removeprefix(stem).count(".") <= 2 and path not in of_others]
        every_log = Cleaning(self.journal)
        every_log.add_logs(0)
        families = {folder("logs", key.partition("(")[0]) for key in known}
        shared = [path for path in every_log.files if os.path.dirname(path) not in families]
        shared += map(str, Path(run_history.folder_of(folder("state"))).glob("*"))
        return sorted({*found, *(path for path in shared if _mentions(Path(path).read_bytes(), words))})

    @contextlib.contextmanager
    def locked(self, names: Collection[str]) -> Iterator[None]:
        """Keep runs away from these files. Afterwards, remove what killed runs have left half written."""
        lock = RunLock(self.journal, f"erase-{os.getpid()}", command_line())
        runs = runs_in(self.journal.folder)
        try:
            if any(run.is_alive() for run in runs) or lock.extend(names, []) or self.journal.refresh():
                raise UserError("A run is using this folder, so nothing was removed. Try again when it has ended.")
            if any(os.path.exists(os.path.join(run.folder, "jobs")) for run in runs):
                raise UserError(
                    "An earlier run left jobs on a cluster, so nothing was removed. Run `greenpipe cancel`."
                )
            yield
        finally:
            lock.release()
        scratch.sweep()

    def clear_state(self, removed: Collection[str]) -> None:
        """Remove what the engine keeps of these tasks and files, apart from the journal, which holds only names."""
        if not self.kept_results():
            KeptStore().empty()  # its index may still name them
        for key in self.keys:
            remove_path(memoise.table_path(self.journal.folder, key))
        for name in self.journal.marked.intersection(removed):
            remove_path(name + SUFFIX)
            self.journal.add(Marked(name, False))
        self.journal.flush()

    def forget(self, removed: Collection[str], words: Collection[str]) -> None:
        """Rewrite the journal without these tasks, the files that were removed, and the runs that hold the words."""
        journal = self.journal
        gone = {*removed, *self.outputs()}  # an earlier try may have removed some
        names = {*gone, *self.inputs()}
        for key in self.keys:
            journal.add(Forget(key))
        journal.flush()
        names.difference_update(name for record in journal.records.values() for name, _ in record.inputs)
        names.difference_update(journal.makers())
        inside = tuple(f"{name}/" for name in gone)
        for name in list(journal.hashes):
            if name in names or name.startswith(inside) or _mentions(os.fsencode(name), words):
                del journal.hashes[name]
        for record in journal.records.values():
            record.reasons = [reason for reason in record.reasons if not _mentions(reason.encode(), words)]
        for run in list(journal.runs.values()):
            if _mentions(msgspec.json.encode(run), words):
                del journal.runs[run.id]
        journal.compact(always=True)


def _read_by(record: Record) -> list[str]:
    return [*dict(record.inputs), *record.borrowed]


def _mentions(content: bytes, words: Iterable[str]) -> bool:
    return any(word.encode() in content for word in words)
