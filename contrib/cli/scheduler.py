import os
import sys

import click

from contrib.engine.base.settings import folder
from contrib.engine.scheduler import projects
from contrib.engine.scheduler.client import Address, own_address
from contrib.errors import UserError
from contrib.watch import luigid, notify


@click.group()
def scheduler() -> None:
    """Run the central scheduler, which serves the page. Runs find it by themselves."""


def _directions(address: Address) -> None:
    if not address.token:
        raise UserError("It is from greenpipe 0.1.0, and lets anyone in. Replace it: `greenpipe scheduler start`.")
    if not luigid.socket_path(address):
        click.echo(f"Open {luigid.link(address)}")
    click.echo(f"From another computer: {luigid.tunnel(address)}")
    click.echo(f"and then open {luigid.link(address)}")
    click.echo("Whoever has this link can see and stop your runs.")


@scheduler.command()
@click.option("--port", type=click.IntRange(0, 65535), help="On loopback. By default 8082, or the next that is free.")
@click.option(
    "--socket",
    is_flag=False,
    flag_value="",
    metavar="[PATH]",
    help="Listen on a unix socket, which other users of this machine cannot reach.",
)
def start(port: int | None, socket: str | None) -> None:
    """Start it in the background."""
    if port is not None and socket is not None:
        raise UserError("Give --port or --socket, not both.")
    address, is_new = luigid.start(port, socket)
    if os.path.isdir(folder("state")):
        projects.enter(notify.settings_from(notify.take_section()).variables)
    path = luigid.socket_path(address)
    elsewhere = (socket is not None and not path) or (port and not address.url.endswith(f":{port}"))
    if not is_new and elsewhere:
        raise UserError(f"The scheduler already runs at {address.url}. Run `greenpipe scheduler stop` first.")
    click.echo(f"The scheduler {'has started' if is_new else 'is already running'} (process {address.pid}).")
    _directions(address)


@scheduler.command()
def stop() -> None:
    """Stop it. Runs go on without it."""
    click.echo("The scheduler has stopped." if luigid.stop() else "The scheduler was not running.")


@scheduler.command()
def url() -> None:
    """Print the `scheduler_url`, with its token, for workers that do not import greenpipe."""
    if not (address := own_address()):
        raise UserError("The scheduler is not running on this host. Start it with `greenpipe scheduler start`.")
    click.echo(luigid.worker_url(address))


@scheduler.command()
def status() -> None:
    """Say where it is and what it shows. Exits 1 if it is not running."""
    if not (address := own_address()):
        click.echo("The scheduler is not running on this host. Start it with `greenpipe scheduler start`.")
        sys.exit(1)
    activity = luigid.activity(address)
    click.echo(f"The scheduler is {'paused' if activity.paused else 'running'} (process {address.pid}).")
    click.echo("On Luigi's page: " + ", ".join(f"{number:,} {state}" for state, number in activity.tasks.items()))
    _directions(address)
