import os

import click

from contrib.errors import UserError
from contrib.watch.model import overview
from contrib.watch.model.standing import Standing
from contrib.watch.settings_file import set_values


@click.command()
@click.argument("families", nargs=-1)
@click.option(
    "--apply", "should_apply", is_flag=True, help="Write them into luigi.cfg. Its other lines stay as they are."
)
def advice(families: tuple[str, ...], should_apply: bool) -> None:
    """Suggest memory, time and cores for each family, from what its tasks used."""
    demands = overview.advice(Standing())
    sections = {demand.family: demand.suggested for demand in demands if demand.suggested}
    if unknown := set(families) - sections.keys():
        raise UserError(f"There is no advice for {min(unknown)}. It is known for: {', '.join(sections) or 'none'}.")
    if not sections:
        raise UserError("There is no advice: no task of this folder's graph has run. See `greenpipe status`.")
    chosen = {family: sections[family] for family in families or sections}
    for family, values in chosen.items():
        click.echo(f"[{family}]")
        for name, value in values.items():
            click.echo(f"{name} = {value}")
    if should_apply:
        set_values("luigi.cfg", chosen)
        click.echo("These are now in luigi.cfg.")
        if other := os.environ.get("LUIGI_CONFIG_PATH"):
            click.echo(f"Where {other} sets the same keys, it wins.", err=True)
    else:
        click.echo("To put these into luigi.cfg, add --apply.", err=True)
