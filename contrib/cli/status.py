import os
import time

import click

from contrib.clusters.batch import adoption
from contrib.clusters.batch.spool import Spool
from contrib.engine.base.masking import fit_to_share
from contrib.engine.base.naming import log_name
from contrib.engine.base.settings import folder
from contrib.engine.display.verdict import Verdict
from contrib.engine.state import run_history
from contrib.engine.state.run_history import Active, Outcome, RunState
from contrib.text import count, duration, printable
from contrib.watch.model import overview, results
from contrib.watch.model.standing import Standing

_MOST_LISTED = 20


def _cut(lines: list[str], *, everything: bool = False) -> list[str]:
    if everything or len(lines) <= _MOST_LISTED:
        return lines
    return [*lines[:_MOST_LISTED], f"and {len(lines) - _MOST_LISTED:,} more; --all lists them"]


def _active_line(task: Active) -> str:
    percent = "" if task.percent is None else f"{task.percent:g}%"
    parts = [task.key, duration(time.time() - task.since), percent, task.job or task.state, task.message]
    return "    " + "  ".join(filter(None, parts)).replace("\n", " ")


def _live_lines(run: RunState) -> list[str]:
    since = time.strftime("%H:%M", time.localtime(run.started))
    lines = [f"{run.outcome.capitalize()}: `{run.command}` (process {run.pid} on {run.host}, since {since})"]
    if run.message:
        lines.append(f"  {run.message}")
    for stage in run.stages:
        lines.append(f"  {stage.name}: " + ", ".join(f"{number:,} {state}" for state, number in stage.counts.items()))
    under_way = sum(stage.counts.get(state, 0) for stage in run.stages for state in ("running", "queued"))
    lines.append(f"  {count(under_way, 'task')} under way")
    lines += map(_active_line, run.active[:_MOST_LISTED])
    for jobs in run.jobs:
        reason = f" ({jobs.reason})" if jobs.reason else ""
        lines.append(f"  {jobs.cluster}: {count(jobs.count, 'job')} {jobs.state}{reason}")
    for problem in run.problems:
        more = f" (and {problem.count - 1:,} more like it)" if problem.count > 1 else ""
        lines.append(f"Failed: {problem.keys[0]}: {problem.cause}{more}")
    return lines


def _last_run_lines(run: RunState) -> list[str]:
    when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(run.started))
    ending = "succeeded with nothing to do" if run.outcome is Outcome.NOTHING_TO_DO else run.outcome
    line = f"Last run: `{run.command}` at {when}, which {ending} after {duration(run.updated - run.started)}."
    return [line, *(f"  {text}" for text in run.message.splitlines())]


def _failure_line(key: str, cause: str) -> str:
    log = folder("logs", log_name(key))
    return f"Failed: {key}: {cause}" + (f" (log: {log})" if os.path.exists(log) else "")


def _verdict_lines(standing: Standing, *, everything: bool) -> list[str]:
    lines = []
    for request in standing.unplanned:
        lines.append(f"`{request.command}` cannot be planned:")
        lines += [f"  {text}" for text in request.cause.splitlines()]
    lines += [_failure_line(row.key, row.attempt.cause) for row in standing.failed() if row.attempt]
    older = standing.older_failures()
    if everything or standing.cannot_be_planned or not standing.table.tasks:
        lines += [_failure_line(failure.key, failure.cause) for failure in older]
    elif older:
        advice = "--all lists such failures, and `greenpipe clean --orphans` forgets them."
        lines.append(f"Left out: {count(len(older), 'older failure')} of tasks that have left the graph. {advice}")
    missing = (row for row in standing.table.tasks if row.verdict is Verdict.MISSING)
    lines += _cut([f"Missing: {row.key}: {'; '.join(row.reasons)}" for row in missing], everything=everything)
    stale = (result for result in results.gather(standing) if result.mark is results.Mark.OUT_OF_DATE)
    lines += _cut(sorted(f"Stale: {result.name} ({result.cause})" for result in stale), everything=everything)
    return [*lines, *overview.notes(standing)]


def _abandoned_lines(state: str) -> list[str]:
    lines = []
    for spool in adoption.abandoned(state):
        tasks = count(len({ticket.order.key for ticket, _ in Spool(spool).tickets()}), "task")
        advice = "Run it again to take them over, or use `greenpipe cancel`."
        lines.append(f"A run that died left {tasks} on {adoption.cluster_of(spool)}. {advice}")
    return lines


@click.command()
@click.option("--all", "everything", is_flag=True, help="Cut no list short, and add failures that no longer apply.")
@click.option("--module", hidden=True, expose_value=False)
def status(everything: bool) -> None:
    """Show this folder's live runs. If there is none, say what has failed or is out of date."""
    state = os.path.abspath(folder("state"))
    live = [run for run in run_history.read_all(state) if run.outcome.is_live]
    lines = [line for run in live for line in _live_lines(run)] or ["No run is active."]
    lines += _abandoned_lines(state)
    private: set[str] = set()
    if not live:
        standing = Standing()
        private = standing.private
        if standing.runs:
            lines.insert(0, overview.headline(standing).text)
            lines += _last_run_lines(max(standing.runs, key=lambda run: run.updated))
        lines += _verdict_lines(standing, everything=everything)
    click.echo(printable(fit_to_share("\n".join(lines), private)))
