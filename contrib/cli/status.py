import time

import click

from contrib.clusters import inheritance
from contrib.clusters.spool import Spool
from contrib.engine import progress
from contrib.engine.claims import runs_in
from contrib.engine.display import count, duration
from contrib.engine.journal import Journal
from contrib.engine.naming import log_name
from contrib.engine.settings import folder


@click.command()
def status() -> None:
    """Show the runs in this folder, their jobs, and what has failed or is stale."""
    journal = Journal(folder("state"))
    live = [run for run in runs_in(journal.folder) if run.is_alive()]
    for run in live:
        click.echo(f"Running: {run.read()[0]}")
        if news := progress.read(run.folder):
            for family, (ended, failed, total) in news.families.items():
                click.echo(f"  {family}: {ended:,} of {total:,} ended" + (f", {failed:,} failed" if failed else ""))
            click.echo(f"  {count(news.under_way, 'task')} under way")
            for key, text in news.tasks[:20]:
                click.echo(f"    {key}  {text}")
    if not live:
        click.echo("No run is active.")
    for spool in inheritance.abandoned(journal.folder):
        tasks = count(len({ticket.order.key for ticket, _ in Spool(spool).tickets()}), "task")
        click.echo(f"A run that died left {tasks} on {inheritance.cluster_of(spool)}.", nl=False)
        click.echo(" Run it again to take them over, or use `greenpipe cancel`.")
    for last in list(journal.runs.values())[-1:]:
        when, ending = (
            time.strftime("%Y-%m-%d %H:%M", time.localtime(last.started)),
            "succeeded" if last.succeeded else "failed",
        )
        click.echo(f"Last run: `{last.command}` at {when}, which {ending} after {duration(last.ended - last.started)}.")
    for key, failure in journal.failures.items():
        if not (live and failure.unfinished):
            click.echo(f"Failed: {key}: {failure.cause} (log: {folder('logs', log_name(key))})")
    for name in sorted(journal.marked):
        click.echo(f"Stale: {name}")
