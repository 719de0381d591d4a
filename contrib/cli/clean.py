import sys

import click

from contrib.engine.base.settings import folder
from contrib.engine.run.cleaning import Cleaning
from contrib.engine.state.journal import Journal
from contrib.text import count


@click.command()
@click.argument("families", nargs=-1)
@click.option(
    "--logs", "days", type=click.FloatRange(0), metavar="DAYS", help="Remove logs at least this many days old."
)
@click.option("--orphans", is_flag=True, help="Forget tasks whose outputs are gone or were replaced, and old failures.")
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
@click.option("--module", hidden=True, expose_value=False)
def clean(families: tuple[str, ...], days: float | None, orphans: bool, yes: bool) -> None:
    """Remove families' outputs, old logs or orphaned records. It lists them first.

    Inputs, protected outputs, and files that greenpipe did not make or that have changed since are never removed.
    """
    if not families and days is None and not orphans:
        raise click.UsageError("Name a family, or give --logs or --orphans.")
    cleaning = Cleaning(Journal(folder("state")))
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
