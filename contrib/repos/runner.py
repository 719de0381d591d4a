"""Running pending jobs, with no daemon. Each round takes the oldest ready job of each pipeline through the engine."""

import collections
import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator
from typing import Any

import luigi

import contrib.public  # noqa: F401  `greenpipe data` has started without the engine
from contrib import launch
from contrib.clusters import registry
from contrib.engine.base import extensions, luigi_cfg
from contrib.engine.base.settings import folder, greenpipe
from contrib.engine.state.entries import Forget
from contrib.engine.state.journal import Journal
from contrib.engine.tracking import uses
from contrib.errors import UserError
from contrib.repos import changes, records, ticks, transforms
from contrib.repos.browsing import to_stderr
from contrib.repos.database import Database
from contrib.repos.datum_task import Datum
from contrib.repos.datum_uses import DatumUses
from contrib.repos.execution import Execution
from contrib.repos.locks import pipeline_locked
from contrib.repos.propagation import changing, head_of
from contrib.repos.records import UNFINISHED, Job

_MOST_ROUNDS = 5
"""The limit for one job. A job begins again when its script is edited, or another job in its round is stopped."""


class _Gate(extensions.Extension):
    """Stops the engine from starting or retrying anything more once a job is interrupted."""

    closed = False

    def before_start(self, task: luigi.Task, cluster: str) -> None:
        if isinstance(task, Datum) and (why := task.assignment.interruption()):
            self.closed = True
            raise UserError(why)


class Runner:
    def __init__(self, db: Database, options: dict[str, Any], *, nested: bool) -> None:
        """`options` are keywords of `luigi.build`. A `nested` runner leaves hooks and notifications to its run."""
        luigi_cfg.check([greenpipe])
        self._db, self._options, self._nested = db, options, nested
        self._uses = DatumUses(db)
        self.problems: list[str] = []
        self._stuck: set[str] = set()
        """Pipelines whose jobs cannot run now, through no fault of their datums."""
        self._rounds: collections.Counter[str] = collections.Counter()
        self._last_wanted: dict[str, str] = {}
        """The newest job of each pipeline that this command should run."""
        self._seen: dict[str, None] = {}
        self._ran: list[str] = []

    @property
    def is_stuck(self) -> bool:
        """Whether a job had to be left pending."""
        return bool(self._stuck)

    def _setting(self, name: str) -> Any:
        return self._options.get(name, getattr(greenpipe, name).task_value("greenpipe", name))

    def _say(self, text: str) -> None:
        if not self._setting("quiet"):
            to_stderr(text)

    def _setup(self) -> dict[str, str]:
        return registry.setup_of(Datum, self._setting("cluster"))

    def _code_digest(self, pipeline: records.Pipeline) -> str:
        sources = transforms.sources_of(pipeline, self._db.folder)
        return transforms.code_of(pipeline, sources, self._setup()).digest

    def _changed_use(self, pipeline: records.Pipeline, output: str) -> str:
        """Name a change in what the datums of an output commit used, if there is one."""
        home = transforms.home_of(pipeline, self._db.folder)
        query = "SELECT uses FROM job_uses JOIN jobs ON id = job WHERE output_commit = ?"
        for id in self._db.column(query, output):
            if changed := self._uses.changed(id, home):
                return uses.reason(changed[0])
        return ""

    def outdated(self) -> Iterator[tuple[str, str]]:
        """Yield the pipelines that need a job although their inputs have not moved, each with the reason."""
        db = self._db
        for pipeline in records.pipelines(db, "NOT stopped"):
            head = head_of(db, *pipeline.spec.output)
            if not head or not (output := records.commit(db, head)).finished:
                continue
            try:
                if output.failure not in ("", records.STOPPED):
                    yield pipeline.name, "its last job failed"
                elif output.code and output.code != self._code_digest(pipeline):
                    yield pipeline.name, "its script, settings, image or cluster's setup changed"
                elif output.code and not db.column("SELECT id FROM jobs WHERE output_commit = ?", head):
                    yield pipeline.name, "its last job was deleted, and with it the list of the files that it used"
                elif change := self._changed_use(pipeline, head):
                    yield pipeline.name, change
            except UserError as error:
                self.problems.append(f"The pipeline {pipeline.name} cannot be checked: {error}")

    def run_all(self) -> list[str]:
        """Bring every pipeline up to date. Return what went wrong."""
        db = self._db
        ticks.commit_due(db)
        if names := [name for name, _ in self.outdated()]:
            with changing(db):
                for pipeline in records.pipelines(db, "NOT stopped"):
                    if pipeline.name in names:
                        changes.run_pipeline(db, pipeline.name)
        db.due.update(job.id for job in records.jobs(db, UNFINISHED))
        return self.run_due()

    def run_due(self) -> list[str]:
        """Run the jobs that this connection's changes gave, and those that they wait for. Return what went wrong."""
        while ready := self._ready() or self._survey():
            with contextlib.ExitStack() as held:
                if jobs := [job for job in ready if self._lock(held, job)]:
                    self._round(jobs)
                    continue
            self._say(f"Waiting for another command, which is running a job of {ready[0].pipeline}.")
            with pipeline_locked(self._db.folder, ready[0].pipeline, fcntl.LOCK_SH):
                pass
        self._db.due.clear()
        _forget(self._ran)
        for job in (job for id in self._seen for job in records.jobs(self._db, "id = ?", id)):
            if job.state == "success":
                self._say(f"{job.pipeline}: job {job.id} succeeded: {job.progress}")
            elif job.finished:
                verb = "failed" if job.state == "failure" else "was killed"
                logs = f" See `greenpipe data logs --job {job.id}`." if job.failed else ""
                self.problems.append(f"{job.pipeline}: job {job.id} {verb}: {job.reason}.{logs}")
        return self.problems

    def _ready(self) -> list[Job]:
        """Return each pipeline's oldest job that can run and is wanted."""
        where = """serial = (SELECT min(serial) FROM jobs WHERE pipeline = ? AND state IN ('starting', 'running'))
            AND serial <= (SELECT serial FROM jobs WHERE id = ?)"""
        wanted = (item for item in reversed(self._last_wanted.items()) if item[0] not in self._stuck)
        return [job for item in wanted for job in records.jobs(self._db, where, *item)]

    def _survey(self) -> list[Job]:
        """Find out again which jobs are wanted, and give those that are ready."""
        db = self._db
        with db.reading():
            unfinished = records.jobs(db, UNFINISHED)
            inputs = collections.defaultdict[str, set[str]](set)
            query = f"SELECT id, input FROM jobs JOIN provenance ON output = output_commit WHERE {UNFINISHED}"
            for id, commit in db.rows(query):
                inputs[id].add(commit)
        commits: set[str] = set()
        for job in reversed(unfinished):  # those that were held for an open commit follow it too
            if job.id in db.due or commits & inputs[job.id]:
                db.due.add(job.id)
                commits.add(job.output_commit)
        self._last_wanted, wanted = {}, []
        for job in unfinished:  # newest first, and a job is newer than all that it waits for
            if job.id in db.due or job.output_commit in commits or job.pipeline in self._last_wanted:
                commits |= inputs[job.id]
                self._last_wanted.setdefault(job.pipeline, job.id)
                wanted.append(job.id)
        self._seen.update(dict.fromkeys([*wanted[::-1], *sorted(db.due)]))
        return self._ready()

    def _lock(self, held: contextlib.ExitStack, job: Job) -> bool:
        try:
            held.enter_context(pipeline_locked(self._db.folder, job.pipeline, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True

    def _give_up(self, job: Job, why: str) -> None:
        self._stuck.add(job.pipeline)
        self.problems.append(f"{job.pipeline}: job {job.id} is left pending: {why}")

    def _round(self, jobs: list[Job]) -> None:
        with contextlib.ExitStack() as cleanup:
            begun = []
            for job in jobs:
                execution = Execution(self._db, job, self._uses)
                cleanup.callback(execution.release)
                try:
                    if self._rounds[job.id] == _MOST_ROUNDS:
                        raise UserError(
                            f"it has begun {_MOST_ROUNDS} times. Does it write to a file that it also needs?"
                        )
                    if execution.begin(self._setup()):
                        begun.append(execution)
                except UserError as error:
                    self._give_up(job, str(error))
                self._rounds[job.id] += 1
            try:
                failures, problem = self._build(task for execution in begun for task in execution.tasks)
            finally:
                for execution in begun:
                    execution.collect()
            if not problem:
                second, problem = self._build(task for execution in begun for task in execution.recoveries(failures))
                failures = {} if "run" in second else failures
            for execution in begun:
                execution.conclude({} if problem else failures)
                if problem and records.jobs(self._db, f"id = ? AND {UNFINISHED}", execution.job.id):
                    self._give_up(execution.job, "the run of its datums stopped. Use `greenpipe data run` to go on.")

    def _build(self, datums: Iterable[Datum]) -> tuple[dict[str, str], bool]:
        """Return the cause for each task that failed, and whether the engine stopped for a reason of its own."""
        if not (tasks := list[luigi.Task](datums)):
            return {}, False
        self._ran += map(repr, tasks)
        extensions.active.append(gate := _Gate())
        try:
            session = launch.run_part(tasks, dict(self._options), reported=not self._nested)
        except (UserError, ValueError) as error:
            self.problems.append(str(error))
            return {}, True
        finally:
            extensions.active.remove(gate)
        if session.interrupted:
            raise KeyboardInterrupt
        return session.report(tasks, False).failures, bool(session.problem) and not gate.closed


def _forget(keys: list[str]) -> None:
    """The store keeps datums' results and logs, for every folder that uses it. In the journal they would pile up."""
    if keys and os.path.isdir(folder("state")):
        journal = Journal(folder("state"))
        for key in keys:
            journal.add(Forget(key))
        journal.compact(always=2 * len(keys) > len(journal.records) + 20)
