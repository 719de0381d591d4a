import sys

import click

from contrib.engine.scheduler.client import Address, own_address
from contrib.errors import UserError
from contrib.watch import luigid


@click.group()
def scheduler() -> None:
    """Run Luigi's central scheduler, for its web view. Runs find it by themselves."""


def _directions(address: Address) -> None:
    command, page = luigid.tunnel(address)
    click.echo(f"URL: {address.url}")
    click.echo(f"From another computer: {command}")
    click.echo(f"and then open {page}")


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
def status() -> None:
    """Say where it is and what it shows. Exits 1 if it is not running."""
    if not (address := own_address()):
        click.echo("The scheduler is not running on this host. Start it with `greenpipe scheduler start`.")
        sys.exit(1)
    activity = luigid.activity(address)
    click.echo(f"The scheduler is {'paused' if activity.paused else 'running'} (process {address.pid}).")
    click.echo("Tasks: " + ", ".join(f"{number:,} {state}" for state, number in activity.tasks.items()))
    _directions(address)
