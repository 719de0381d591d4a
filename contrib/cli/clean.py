import os
import sys

import click

from contrib.engine.base.settings import folder
from contrib.engine.run.cleaning import Cleaning
from contrib.engine.state.journal import Journal
from contrib.engine.state.kept_store import KeptStore
from contrib.text import count


@click.command()
@click.argument("families", nargs=-1)
@click.option(
    "--logs", "days", type=click.FloatRange(0), metavar="DAYS", help="Remove logs at least this many days old."
)
@click.option("--orphans", is_flag=True, help="Forget tasks whose outputs are gone or were replaced, and old failures.")
@click.option("--kept", is_flag=True, help="Remove the replaced results that are kept to be restored.")
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
@click.option("--module", hidden=True, expose_value=False)
def clean(families: tuple[str, ...], days: float | None, orphans: bool, kept: bool, yes: bool) -> None:
    """Remove families' outputs, old logs, orphaned records or kept results. It lists them first.

    Inputs, protected outputs, and files that greenpipe did not make or that have changed since are never removed.
    """
    store = KeptStore()
    amount_kept = f"Kept results: {len(store.records()):,}, in {store.size / 2**20:,.1f} of {store.limit >> 20:,} MB."
    if not families and days is None and not orphans and not kept:
        raise click.UsageError(f"Name a family, or give --logs, --orphans or --kept. {amount_kept}")
    cleaning = Cleaning(Journal(folder("state")))
    if kept:
        click.echo(amount_kept)
        cleaning.files += filter(os.path.exists, [folder("state", "kept")])
    for family in families:
        cleaning.add_outputs(family)
    if days is not None:
        cleaning.add_logs(days)
    if orphans:
        cleaning.add_orphans()
    for verb, names in (("keep", cleaning.kept), ("remove", cleaning.files), ("forget", cleaning.records)):
        for name in names:
            click.echo(f"{verb} {name}")
    amount = f"{count(len(cleaning.files), 'file')} and {count(len(cleaning.records), 'record')}"
    if not cleaning.files and not cleaning.records:
        click.echo("Nothing to remove.")
    elif yes or (sys.stdin.isatty() and click.confirm(f"Remove {amount}?")):
        cleaning.carry_out()
        click.echo(f"Removed {amount}.")
    else:
        click.echo("Nothing was removed. Give --yes to remove these.")
