"""How a project stands: the plans of its requests, merged into one table of tasks."""

import collections
import functools
import os

import msgspec

from contrib.engine.base.settings import folder
from contrib.engine.display.verdict import Verdict, first_reason
from contrib.engine.planning.graph import Kind
from contrib.engine.run.run_record import ROOTS_KEPT
from contrib.engine.state.entries import Failure
from contrib.engine.state.journal import Journal
from contrib.engine.state.run_history import Request, RunState
from contrib.watch.model import replanning
from contrib.watch.model.rows import Survey, Table, TaskRow

MOST_REQUESTS = 12
_NOT_TASKS = (Kind.WRAPPER.value, Kind.EXTERNAL.value)


class Unplanned(msgspec.Struct):
    command: str
    cause: str
    is_latest: bool


class Standing:
    """Making one plans the project in the current folder, which takes as long as `greenpipe why` does."""

    def __init__(self, only: Request | None = None) -> None:
        """With `only`, plan that request, and not those of the folder's runs."""
        self.journal = Journal(folder("state"))
        self.runs = replanning.all_runs(self.journal)
        self.table = Table()
        self.roots: list[TaskRow] = []
        self.unplanned: list[Unplanned] = []
        self.makers: dict[str, TaskRow] = {}
        self.places: dict[str, int] = {}
        self.requests_left_out = 0
        self.private: set[str] = set()
        self.withheld: set[str] = set()
        if only:
            survey = replanning.plan(only)
            self._merge(survey)
            if survey.problem:
                self.unplanned.append(Unplanned("", survey.problem, is_latest=True))
        else:
            self._plan_requests()

    def _plan_requests(self) -> None:
        planned = 0
        for run in replanning.standing_runs(self.runs):
            request = replanning.request_of(self.journal.folder, run)
            has_all_roots = 0 < len(run.roots) < ROOTS_KEPT
            if request is None or (has_all_roots and all(map(self._is_covered, run.roots))):
                continue
            if planned == MOST_REQUESTS:
                self.requests_left_out += 1
                continue
            survey = replanning.plan_again(request, run)
            if survey.is_excluded:
                continue
            if survey.problem and (not planned or self._has_left_files(run)):
                self.unplanned.append(Unplanned(run.command, survey.problem, is_latest=not planned))
            if not survey.problem or not planned:
                self._merge(survey)
            planned += 1

    def _is_covered(self, key: str) -> bool:
        """A later request has this task, or has another that writes its outputs."""
        if key in self.places:
            return True
        record = self.journal.records.get(key)
        return bool(record and record.outputs and all(name in self.makers for name, _ in record.outputs))

    def _has_left_files(self, run: RunState) -> bool:
        """An old request that can no longer be planned matters only while something that it made is still there."""
        records = [self.journal.records.get(key) for key in run.roots]
        if not any(records):  # its roots are wrappers
            records = [record for record in self.journal.records.values() if record.run == run.id]
        names = (name for record in records if record for name, _ in record.outputs)
        return any(name not in self.makers and os.path.exists(name) for name in names)

    def _merge(self, survey: Survey) -> None:
        """Add the tasks of an older request. Where two requests have a task or a file, the later one decides."""
        table, new = self.table, survey.table
        moved: list[int] = []
        added = []
        for row in new.tasks:
            identity = _identity(row)
            rivals = [self.makers[name] for name, _ in row.outputs if name in self.makers and does_work(row)]
            if identity in self.places or rivals:
                moved.append(self.places[identity if identity in self.places else rivals[0].key])
                continue
            moved.append(len(table.tasks))
            self.places[identity] = len(table.tasks)
            table.tasks.append(row)
            added.append(row)
        for row in added:
            row.needs = [moved[place] for place in row.needs]
            row.request = len(table.reruns)
            if row.recipe is not None:
                row.recipe += len(table.recipes)
            if does_work(row):
                self.makers.update((name, row) for name, _ in row.outputs)
        self.roots += [table.tasks[moved[place]] for place in survey.roots]
        table.recipes += new.recipes
        self.private |= survey.private
        self.withheld |= survey.withheld
        table.codes |= new.codes
        table.reruns += new.reruns

    @property
    def cannot_be_planned(self) -> bool:
        return any(request.is_latest for request in self.unplanned)

    def failed(self) -> list[TaskRow]:
        return [row for row in self.table.tasks if row.verdict is Verdict.FAILED and not self._is_running(row)]

    def _is_running(self, row: TaskRow) -> bool:
        """A plain task stands as failed while it runs, in case it is killed."""
        failure = self.journal.failures.get(row.key)
        return bool(failure and failure.unfinished and failure.run in self._live)

    @functools.cached_property
    def _live(self) -> set[str]:
        return {run.id for run in self.runs if run.outcome.is_live}

    def older_failures(self) -> list[Failure]:
        """Return the failures of tasks that no planned request has."""
        return [failure for key, failure in self.journal.failures.items() if key not in self.places]

    def counts(self) -> collections.Counter[Verdict]:
        return collections.Counter(row.verdict for row in self.table.tasks if row.kind != Kind.WRAPPER.value)

    def first_cause(self, row: TaskRow) -> str:
        """Follow a waiting task up to the first one that has a reason of its own."""
        tasks, seen = self.table.tasks, {row.key}
        while row.verdict is Verdict.WAITING:
            unsettled = (tasks[place] for place in row.needs if not is_settled(tasks[place]))
            above = next((other for other in unsettled if other.key not in seen), None)
            if above is None:
                break
            seen.add(above.key)
            row = above
        if row.verdict is Verdict.FAILED and row.attempt:
            return f"{row.key} failed: {row.attempt.cause}"
        return f"{row.key}: {first_reason(row.reasons) if row.reasons else row.verdict}"


def _identity(row: TaskRow) -> str:
    """An input may have the key of a task: `luigi.task.externalize` makes such a pair."""
    return f"input {row.key}" if row.kind == Kind.EXTERNAL.value else row.key


def does_work(row: TaskRow) -> bool:
    return row.kind not in _NOT_TASKS


def is_settled(row: TaskRow) -> bool:
    return row.verdict is Verdict.CURRENT or row.verdict is Verdict.INPUT
