"""Looking after a store: backups, sharing, garbage collection and fsck."""

import click

from contrib.cli.data.printing import printed, size, table
from contrib.cli.data.verbs import forward, ignored, reads, verb
from contrib.errors import UserError
from contrib.repos.api import Store
from contrib.repos.schema import FORMAT
from contrib.text import count

_location = click.argument("location", metavar="FOLDER_OR_URL")

forward("share", click.argument("group"), kind=reads)


@verb("backup")
@_location
@click.option("--verify", is_flag=True, help="Also read what earlier backups sent, and mend any damage.")
@reads
def backup(store: Store, location: str, verify: bool) -> None:
    """Copy what is new in the store to a folder or URL, and read it back. Others can write meanwhile."""
    receipt = store.backup(location, verify=verify)
    copied = f"{count(receipt.files, 'file')}, {size(receipt.size)}"
    click.echo(f"The snapshot {receipt.snapshot} is complete. Copied and checked {copied}.")


@verb("restore")
@_location
@click.option("--snapshot", default="", help="A name from `list backup`; by default the latest.")
@reads
def restore(store: Store, location: str, snapshot: str) -> None:
    """Make a new store from a backup, and check all of it."""
    click.echo("\n".join(store.restore(location, snapshot=snapshot)))


@verb("list backup")
@_location
@printed
def list_backup(location: str) -> None:
    """List a backup's snapshots, which are named by their time in UTC."""
    from contrib.repos.backup_files import Backup

    names = Backup(location).snapshot_names()
    if not names:
        raise UserError(f"There is no backup at {location}.")
    table("SNAPSHOT", names, lambda name: [name], lambda name: {"snapshot": name})


@verb("version")
@click.option("--client-only", is_flag=True, help="Print only the number.")
@ignored("--timeout", is_flag=False)
@printed
def version(client_only: bool) -> None:
    """Print the version of greenpipe, and the format in which it writes stores."""
    import importlib.metadata

    number = importlib.metadata.version("greenpipe")
    if client_only:
        click.echo(number)
        return
    rows = [("greenpipe", number), ("store format", str(FORMAT))]
    table("COMPONENT|VERSION", rows, list, lambda row: {"component": row[0], "version": row[1]})


@verb("garbage-collect")
@ignored("-m", "--memory", is_flag=False)
@reads
def garbage_collect(store: Store) -> None:
    """Free the space of all that has been deleted. Jobs can go on meanwhile."""
    objects, freed = store.garbage_collect()
    click.echo(f"Removed {objects:,} objects, {size(freed)}.")


@verb("fsck")
@reads
def fsck(store: Store) -> None:
    """Check the history, and all content against its digests."""
    if faults := store.fsck():
        raise UserError("\n".join(faults))
    click.echo("No errors found.")
