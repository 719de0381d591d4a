"""Garbage collection and fsck."""

import click

from contrib.cli.data.printing import size
from contrib.cli.data.verbs import ignored, reads, verb
from contrib.errors import UserError
from contrib.repos.api import Store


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
