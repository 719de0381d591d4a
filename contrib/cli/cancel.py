import os
import time

import click

from contrib.clusters.registry import Clusters
from contrib.engine.base.settings import folder, greenpipe
from contrib.engine.run.executors import RunContext
from contrib.engine.state import progress
from contrib.engine.state.journal import Journal
from contrib.engine.state.run_locks import OtherRun, RunLock, command_line, runs_in
from contrib.errors import UserError

_PATIENCE = 120


def _live_runs(journal: Journal) -> list[tuple[int, OtherRun]]:
    """Return each live run with its process id. Runs on two hosts may have the same id."""
    holders = [(run.read()[0], run) for run in runs_in(journal.folder) if run.is_alive()]
    return [(holder.pid, run) for holder, run in holders if holder]


@click.command()
@click.argument("processes", nargs=-1, type=int)
def cancel(processes: tuple[int, ...]) -> None:
    """Stop this folder's runs. Their jobs are cancelled, also those that a dead run left.

    With process ids, as `greenpipe status` shows them, stop only those runs.
    """
    journal = Journal(folder("state"))
    chosen = _live_runs(journal)
    if processes:
        unknown = set(processes) - {pid for pid, _ in chosen}
        if unknown:
            raise UserError(f"No run in this folder has the process id {min(unknown)}.")
        chosen = [(pid, run) for pid, run in chosen if pid in processes]
    for _, run in chosen:
        progress.ask_to_stop(run.folder)
    deadline = time.monotonic() + _PATIENCE
    for pid, run in chosen:
        while run.is_alive():
            if time.monotonic() > deadline:
                raise UserError(f"Process {pid} has not stopped. Is it suspended?")
            time.sleep(0.1)
        click.echo(f"Stopped the run in process {pid}.")
    left = []
    if not processes and runs_in(journal.folder):
        lock = RunLock(journal, f"cancel-{os.getpid()}", command_line())
        lock.extend([], [])
        left = Clusters().inherit(
            RunContext(f"cancel{os.getpid()}", lock, greenpipe(), 1, click.echo, lambda *_: False), None
        )
        for cluster, executor in left:
            executor.close()
            click.echo(f"Cancelled the jobs that a dead run left on {cluster}.")
        lock.release()
    if not chosen and not left:
        click.echo("Nothing to cancel.")
