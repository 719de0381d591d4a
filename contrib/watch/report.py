"""The report: the scheduler's page for one project, frozen into a file.

It is made to be passed on. So it shows the contents only of current results, and nothing of tasks that have left the
graph. An analysis that has just been blinded, or a sample that has just been excluded, so stays hidden.
"""

import os
import re
import time
from pathlib import Path

from contrib.engine.base.settings import folder
from contrib.engine.display.verdict import Verdict
from contrib.engine.planning.plan import paused_collector
from contrib.engine.state.run_history import Problem, Request, RunState
from contrib.errors import UserError
from contrib.files import write_whole
from contrib.watch import page
from contrib.watch.model.log_reader import LogReader
from contrib.watch.model.overview import overview
from contrib.watch.model.rows import TaskRow
from contrib.watch.model.standing import Standing
from contrib.watch.model.withholding import withhold

_RUNS = 50
_LOGS = 100
_NAMED_FILE = re.compile(r"((?<=\binput )|(?<=\bfile )).+?(?= (changed|is new|is no longer used)\b)")
_GONE = "(left out: it is not in the planned graph)"
_EARLIER = "An earlier request is left out. `greenpipe status` says why it cannot be planned."


class _Departed:
    """Takes the names of tasks and files that have left the graph out of what earlier runs recorded."""

    def __init__(self, standing: Standing) -> None:
        tasks = standing.table.tasks
        self._present = {row.key for row in tasks} | {name for row in tasks for name, _ in row.outputs}
        current = {row.recipe for row in tasks if row.verdict is Verdict.CURRENT}
        for place, recipe in enumerate(standing.table.recipes):
            if place in current:
                self._present.update(name for _, name, _ in recipe.used)
            else:
                recipe.used = []

    def reason(self, text: str) -> str:
        return _NAMED_FILE.sub(lambda found: found[0] if found[0] in self._present else "(left out)", text)

    def problem(self, problem: Problem) -> Problem:
        keys = [key for key in problem.keys if key in self._present]
        cause = problem.cause if problem.keys[0] in self._present else _GONE
        return Problem(cause, keys, problem.count)

    def clean_task(self, row: TaskRow) -> None:
        row.reasons = list(map(self.reason, row.reasons))
        if row.attempt:
            row.attempt.reasons = list(map(self.reason, row.attempt.reasons))
            if row.verdict is not Verdict.CURRENT:  # its commands name the inputs that it had then
                row.attempt.commands = []

    def clean_run(self, run: RunState) -> None:
        run.problems = [self.problem(problem) for problem in run.problems]
        run.active = [task for task in run.active if task.key in self._present]
        if not self._present.issuperset(run.roots):
            run.command, run.message = _GONE, ""
        run.roots = []
        for stage in run.stages:
            stage.reasons = [(self.reason(text), number) for text, number in stage.reasons]


def _contents(standing: Standing, *, logs: bool) -> dict[str, object]:
    runs = standing.runs[:_RUNS]
    withhold(standing)
    for request in standing.unplanned:
        if not request.is_latest:  # it may name a sample that has gone since
            request.command, request.cause = "", _EARLIER
    departed = _Departed(standing)
    # Without a plan nothing is known to be in the graph, but the last run may tell what went wrong.
    for run in runs[1:] if standing.cannot_be_planned else runs:
        departed.clean_run(run)
    for row in standing.table.tasks:
        departed.clean_task(row)
    summary = overview(standing, for_others=True)
    summary.earlier_runs = []
    reader = LogReader(folder("logs"), standing.journal.folder)
    failed = [key for problem in summary.problems for key in problem.keys]
    return {
        "name": os.path.basename(os.getcwd()),
        "written": time.time(),
        "runs": runs,
        "overview": summary,
        "table": standing.table,
        "logs": {key: reader.tail(key) for key in failed[:_LOGS] if logs},
    }


def write(output: str, only: Request | None, *, logs: bool) -> None:
    target = Path(output)
    try:
        if target.exists():
            with open(target, "rb") as file:
                if (start := file.read(1000)) and page.MARK not in start:
                    raise UserError(f"{output} is not an earlier report. Remove it, or give another --output.")
        with paused_collector():
            standing = Standing(only)
            if not standing.runs and not standing.journal.records:
                raise UserError("No task has run in this folder.")
            text = page.html(_contents(standing, logs=logs))
        target.parent.mkdir(parents=True, exist_ok=True)
        write_whole(target, text)
    except OSError as error:
        raise UserError(f"{output}: {error.strerror}.") from None
