import os
import time

import click

from contrib.clusters.registry import Clusters
from contrib.engine.base.settings import folder, greenpipe
from contrib.engine.run.executors import RunContext
from contrib.engine.state import progress
from contrib.engine.state.journal import Journal
from contrib.engine.state.run_locks import RunLock, command_line, runs_in
from contrib.errors import UserError

_PATIENCE = 120


@click.command()
@click.argument("processes", nargs=-1, type=int)
def cancel(processes: tuple[int, ...]) -> None:
    """Stop this folder's runs. Their jobs are cancelled, also those that a dead run left.

    With process ids, as `greenpipe status` shows them, stop only those runs.
    """
    journal = Journal(folder("state"))
    live = {holder.pid: run for run in runs_in(journal.folder) if run.is_alive() and (holder := run.read()[0])}
    for unknown in set(processes) - live.keys():
        raise UserError(f"No run in this folder has the process id {unknown}.")
    chosen = {pid: live[pid] for pid in processes or live}
    for run in chosen.values():
        progress.ask_to_stop(run.folder)
    deadline = time.monotonic() + _PATIENCE
    for pid, run in chosen.items():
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
