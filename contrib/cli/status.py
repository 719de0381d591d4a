import os
import time

import click

from contrib.clusters.batch import adoption
from contrib.clusters.batch.spool import Spool
from contrib.engine.base.naming import log_name
from contrib.engine.base.settings import folder
from contrib.engine.run.run_record import replaced_runs
from contrib.engine.state import progress
from contrib.engine.state.journal import Journal, Run
from contrib.engine.state.run_locks import OtherRun, runs_in
from contrib.text import count, duration, printable


def _live_lines(run: OtherRun) -> list[str]:
    lines = [f"Running: {run.read()[0]}"]
    if news := progress.read(run.folder):
        for family, (ended, failed, total) in news.families.items():
            lines.append(f"  {family}: {ended:,} of {total:,} ended" + (f", {failed:,} failed" if failed else ""))
        lines.append(f"  {count(news.under_way, 'task')} under way")
        lines += [f"    {key}  {text}" for key, text in news.tasks[:20]]
    return lines


def _last_run_lines(run: Run) -> list[str]:
    when, took = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)), duration(run.ended - run.started)
    lines = [f"Last run: `{run.command}` at {when}, which {'succeeded' if run.succeeded else 'failed'} after {took}."]
    return [*lines, *(f"  {cause}" for cause in run.obstacles)]


def _failure_lines(journal: Journal, live: set[str], *, everything: bool) -> list[str]:
    # A plain task stands as failed while it runs, in case it is killed.
    failures = [one for one in journal.failures.values() if not (one.unfinished and one.run in live)]
    replaced, logs = set() if everything else replaced_runs(journal), folder("logs")
    lines = []
    for failure in (one for one in failures if one.unfinished or one.run not in replaced):
        log = os.path.join(logs, log_name(failure.key))
        lines.append(f"Failed: {failure.key}: {failure.cause}" + (f" (log: {log})" if os.path.exists(log) else ""))
    if older := len(failures) - len(lines):
        advice = "--all lists such failures, and `greenpipe clean --orphans` forgets them."
        lines.append(f"Left out: {count(older, 'older failure')} under other parameters. {advice}")
    return lines


@click.command()
@click.option("--all", "everything", is_flag=True, help="Also list older failures under other parameters.")
@click.option("--module", hidden=True, expose_value=False)
def status(everything: bool) -> None:
    """Show this folder's runs. With their jobs, and what has failed or is stale."""
    journal = Journal(folder("state"))
    live = [run for run in runs_in(journal.folder) if run.is_alive()]
    lines = [line for run in live for line in _live_lines(run)] or ["No run is active."]
    for spool in adoption.abandoned(journal.folder):
        tasks = count(len({ticket.order.key for ticket, _ in Spool(spool).tickets()}), "task")
        advice = "Run it again to take them over, or use `greenpipe cancel`."
        lines.append(f"A run that died left {tasks} on {adoption.cluster_of(spool)}. {advice}")
    for last in list(journal.runs.values())[-1:]:
        lines += _last_run_lines(last)
    lines += _failure_lines(journal, {os.path.basename(run.folder) for run in live}, everything=everything)
    lines += [f"Stale: {name}" for name in sorted(journal.marked) if os.path.lexists(name)]
    click.echo(printable("\n".join(lines)))
