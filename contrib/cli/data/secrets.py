"""Secrets for pipelines."""

import click

from contrib.cli.data.printing import printed, table
from contrib.cli.data.verbs import verb
from contrib.repos.browsing import explained


@verb("create secret")
@click.option("-f", "--file", required=True, help="A Kubernetes Secret in JSON or YAML, or - for standard input.")
def create_secret(file: str) -> None:
    """Keep a secret in a private folder of yours, outside the store."""
    from contrib.repos import secret_files

    with explained(), click.open_file(file, "rb") as stream:
        secret_files.create(stream.read(), file)


@verb("list secret")
@printed
def list_secret() -> None:
    """List the names of your secrets."""
    from contrib.repos import secret_files

    table("NAME", secret_files.names(), lambda name: [name], lambda name: {"name": name})


@verb("delete secret")
@click.argument("name")
def delete_secret(name: str) -> None:
    """Delete one of your secrets."""
    from contrib.repos import secret_files

    with explained():
        secret_files.delete(name)
