"""One job, from cutting its datums to its output commit."""

import contextlib
import json
import math
import os
import shutil
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from contrib.digests import digest
from contrib.engine.base.naming import log_name
from contrib.engine.base.settings import folder
from contrib.errors import UserError
from contrib.repos import extracts, parcels, records, secret_files, sharing, transforms
from contrib.repos.addresses import joined
from contrib.repos.database import Database
from contrib.repos.datum_task import Assignment, Datum, DatumRecovery
from contrib.repos.datum_uses import NOTHING, DatumUses
from contrib.repos.datums import Matches, datums_of, label
from contrib.repos.objects import Entry
from contrib.repos.propagation import changing, end_job, running_marker, work_folder
from contrib.repos.records import Job
from contrib.repos.spec import decode_spec, encoded, seconds
from contrib.repos.trees import EMPTY
from contrib.text import count

_SAVE_SECONDS = 1
_IS_READY = "id = ? AND state IN ('starting', 'running')"
_TALLY = """UPDATE jobs SET (processed, recovered, failed) = (
    SELECT total(state = 'success'), total(state = 'recovered'), total(state = 'failed') FROM attempted WHERE job = ?1),
    bytes_in = bytes_in + ?2, bytes_out = bytes_out + ?3 WHERE id = ?1"""


def _log_of(task: Datum) -> str:
    return folder("logs", log_name(repr(task)))


class _Result(NamedTuple):
    tree: str
    uses: str


class Execution:
    """The caller holds the pipeline's lock. Any other command may stop or delete the job at any moment."""

    def __init__(self, db: Database, job: Job, uses: DatumUses) -> None:
        self._db, self.job, self._uses = db, job, uses
        self.tasks: list[Datum] = []
        """The datums that have no result yet."""
        self._waiting: dict[str, Datum] = {}
        self._made: dict[str, Datum] = {}
        self._saved_at = time.monotonic()
        self._datums: dict[str, Matches] = {}

    def begin(self, setup: Mapping[str, str]) -> bool:
        """Cut the job into datums and mark it as running. Return False if it has already ended."""
        db, job = self._db, self.job
        with db.reading():
            if not records.jobs(db, _IS_READY, job.id):
                return False
            pipeline, commits = records.pipeline(db, job.pipeline), records.inputs_of(db, job.output_commit)
            roots = {source: records.commit(db, id).root for source, id in commits.items()}
        spec = pipeline.spec
        sources = transforms.sources_of(pipeline, db.folder)
        code = transforms.code_of(pipeline, sources, setup)
        secret_files.variables(spec.transform.secrets)  # without them the job stays pending, and does not fail
        deadline = time.time() + (seconds(spec.job_timeout) or math.inf)
        self.assignment = Assignment(db.folder, job.id, job.output_commit, encoded(spec), code, commits, deadline)
        salt = pipeline.salt + code.digest
        if spec.reprocess_spec == "every_job":
            salt += job.id
        try:
            self._datums = {_identity(salt, datum): datum for datum in datums_of(spec.input, db.trees, roots)}
        except UserError as error:
            self._end("failure", str(error).rstrip("."))
            return False
        self._results()  # this hashes outside files now, and not while the store is locked
        with changing(db):
            if not records.jobs(db, _IS_READY, job.id):
                return False
            copy = transforms.store_copy(db, pipeline, sources, code)
            db.rows("UPDATE commits SET code = ?, code_tree = ? WHERE id = ?", code.digest, copy, job.output_commit)
            known = self._take_stock()
        self._waiting = {id: self._task(Datum, id) for id in self._datums if id not in known}
        self.collect()
        self.tasks = list(self._waiting.values())
        if self.tasks and db.is_on_network:
            self.assignment.extract = extracts.write(db, (task.matches for task in self.tasks), self.assignment.folder)
        for task in self.tasks:
            task._on_made = self._note_made
        return True

    def _results(self) -> dict[str, _Result]:
        """Return the result of each of its datums that has succeeded, in any job, if what it used is unchanged."""
        query = "SELECT datum, tree, uses FROM json_each(?) CROSS JOIN results ON pipeline = ? AND datum = value"
        rows = self._db.rows(query, json.dumps(list(self._datums)), self.job.pipeline)
        holding = self._uses.holding({uses for _, _, uses in rows}, self.assignment.code.home)
        return {id: _Result(tree, uses) for id, tree, uses in rows if uses in holding}

    def _take_stock(self) -> set[str]:
        """Mark the job as running, and give the datums that have results."""
        db, job = self._db, self.job
        known = set(self._results())
        earlier = db.column("SELECT datum FROM attempted WHERE job = ?", job.id)
        void = {id for id in earlier if id not in known}
        db.for_each("DELETE FROM attempted WHERE job = ? AND datum = ?", [(job.id, id) for id in void])
        skipped = len(known.difference(earlier))
        statement = """UPDATE jobs SET state = 'running', restarts = restarts + (started IS NOT NULL),
            started = coalesce(started, ?), skipped = ?, total = ? WHERE id = ?"""
        db.rows(statement, time.time(), skipped, len(self._datums), job.id)
        db.rows(_TALLY, job.id, 0, 0)
        sharing.make_folder(self.assignment.folder, db.folder)
        with contextlib.suppress(FileExistsError):
            open(running_marker(db.folder, job.id), "x").close()
        return known

    def _task(self, kind: type[Datum], id: str) -> Datum:
        matches = self._datums[id]
        named: dict[str, Any] = {"pipeline": self.job.pipeline, "files": label(matches), "id": id}
        return kind(**named, assignment=self.assignment, matches=matches)

    # Taking results in

    def _note_made(self, task: Datum) -> None:
        if task.id in self._waiting:  # the engine may run a task a second time
            self._made[task.id] = task
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._save(list(self._made.values()))
            self._made = {id: task for id, task in self._made.items() if id in self._waiting}
            self._saved_at = time.monotonic()

    def _save(self, tasks: list[Datum]) -> None:
        """Pass over a parcel if what it was made from has changed, or is unknown. The engine then runs it again."""
        db, job = self._db, self.job
        used = self._uses.of_parcels(tasks)
        holding = self._uses.holding(set(used.values()), self.assignment.code.home)
        tasks = [task for task in tasks if used.get(task.id) in holding]
        with db.holding_objects():
            made = []
            for task in tasks:
                try:
                    made.append((task, parcels.unpack(db, task.parcel, self.assignment.folder)))
                except (parcels.DamagedParcel, FileNotFoundError):
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(task.parcel)
            with db.writing():
                if records.jobs(db, "id = ?", job.id):
                    self._uses.save(holding)
                    rows = [(job.pipeline, task.id, tree.stamp, job.id, used[task.id]) for task, tree in made]
                    db.for_each("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)", rows)
                    self._record([task for task, _ in made], "success", sum(tree.size for _, tree in made))
        for task, _ in made:
            del self._waiting[task.id]
            with contextlib.suppress(FileNotFoundError):
                os.unlink(_log_of(task))

    def _record(self, tasks: list[Datum], state: str, bytes_out: int = 0) -> None:
        db, rows = self._db, []
        for task in tasks:
            files = json.dumps([[match.repo, joined(match.parts)] for match in task.matches])
            ran = [task] if state == "success" else [task, self._task(DatumRecovery, task.id)]
            rows.append((self.job.id, task.id, state, files, self._stored_log(list(map(_log_of, ran)))))
        db.for_each("INSERT OR REPLACE INTO attempted VALUES (?, ?, ?, ?, ?)", rows)
        bytes_in = sum(match.entry.size for task in tasks for match in task.matches if not match.empty)
        db.rows(_TALLY, self.job.id, bytes_in, bytes_out)

    def _stored_log(self, paths: list[str]) -> str:
        objects, parts = self._db.objects, []
        for path in paths:
            with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_size:
                    parts.append(objects.add(file.read))
        if len(parts) > 1:
            return objects.concatenate(*parts).stamp
        return parts[0].stamp if parts else ""

    def collect(self) -> None:
        """Store all that has been made, also by an earlier command that was killed."""
        self._made = {}
        if made := [task for task in self._waiting.values() if os.path.exists(task.parcel)]:
            self._save(made)

    # Ending

    def recoveries(self, failures: Mapping[str, str]) -> list[Datum]:
        failed = [task for task in self._waiting.values() if repr(task) in failures and task.spec.transform.err_cmd]
        return [] if self.assignment.interruption() else [self._task(DatumRecovery, task.id) for task in failed]

    def conclude(self, failures: Mapping[str, str]) -> None:
        """End the job if every datum has had its turn, or its time is up. Otherwise it is left to begin again."""
        if self._waiting and time.time() > self.assignment.deadline:
            self._end("killed", "it ran past its job_timeout")
        elif not self._waiting or (
            not self.assignment.interruption() and all(repr(task) in failures for task in self._waiting.values())
        ):
            self._close(failures)

    def _close(self, failures: Mapping[str, str]) -> None:
        db, waiting = self._db, list(self._waiting.values())
        recovered = {task.id: task for task in waiting if os.path.exists(self._task(DatumRecovery, task.id).parcel)}
        failed = [task for task in waiting if task.id not in recovered]
        if waiting:
            with db.writing():
                if records.jobs(db, "id = ?", self.job.id):
                    self._record(list(recovered.values()), "recovered")
                    self._record(failed, "failed")
        if failed:
            others = f" (and {count(len(failed) - 1, 'other')})" if len(failed) > 1 else ""
            self._end("failure", f"the datum {failed[0].files}{others} failed: {failures[repr(failed[0])].rstrip('.')}")
            return
        with db.holding_objects():
            results = self._results()
            wanted = [id for id in self._datums if id not in recovered]
            if not all(id in results for id in wanted):  # the job has been stopped, or a file that they used changed
                return
            outputs = [(label(self._datums[id]), Entry.from_stamp(results[id].tree)) for id in wanted]
            try:
                tree = db.trees.merged(outputs, join_files=decode_spec(self.assignment.spec).merge_outputs)
            except UserError as error:
                self._end("failure", str(error).rstrip("."))
            else:
                self._end("success", "", tree, {results[id].uses for id in wanted} - {NOTHING})

    def _end(self, state: str, reason: str, tree: Entry = EMPTY, uses: Iterable[str] = ()) -> None:
        with changing(self._db):
            if records.jobs(self._db, _IS_READY, self.job.id):
                self._db.for_each("INSERT INTO job_uses VALUES (?, ?)", [(self.job.id, id) for id in uses])
                end_job(self._db, self.job, state, reason, tree.stamp)

    def release(self) -> None:
        """Make an unfinished job pending again, or remove the work folder of a job that has ended."""
        db = self._db
        if records.jobs(db, _IS_READY, self.job.id):
            with db.writing():
                db.rows("UPDATE jobs SET state = 'starting' WHERE id = ? AND state = 'running'", self.job.id)
        else:
            shutil.rmtree(work_folder(db.folder, self.job.id), ignore_errors=True)


def _identity(salt: str, datum: Matches) -> str:
    """No commit or branch is in it, so a datum is skipped wherever its files turn up again."""
    return digest(msgspec.msgpack.encode([salt, *(msgspec.structs.replace(match, branch="") for match in datum)]))
