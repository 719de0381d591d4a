"""Transactions that span several commands."""

from typing import Any

import click

from contrib.cli.data.printing import ago, inspection, printed, stamp, table
from contrib.cli.data.verbs import reads, runs_jobs, verb
from contrib.repos import transactions
from contrib.repos.api import Store
from contrib.repos.transactions import Request, Transaction

_id = click.argument("id", required=False)


@verb("start transaction")
@reads
def start_transaction(store: Store) -> None:
    """Keep your changes, `put file` included, until `finish transaction`."""
    store.create()
    click.echo(f"Started new transaction: {transactions.start(store.db)}")


@verb("finish transaction")
@_id
@runs_jobs
def finish_transaction(store: Store, id: str | None) -> None:
    """Make all of its changes or none, with one job for each pipeline that they reach."""
    finished = transactions.finish(store.db, id)
    click.echo(f"Completed transaction with {len(finished.requests)} requests: {finished.id}")
    store.follow_up()


@verb("stop transaction")
@reads
def stop_transaction(store: Store) -> None:
    """Set the active transaction aside."""
    click.echo(f"Cleared active transaction: {transactions.stop(store.db)}")


@verb("resume transaction")
@click.argument("id")
@reads
def resume_transaction(store: Store, id: str) -> None:
    """Make a transaction the active one."""
    transactions.resume(store.db, id)
    click.echo(f"Resuming existing transaction: {id}")


@verb("delete transaction")
@_id
@reads
def delete_transaction(store: Store, id: str | None) -> None:
    """Drop a transaction and its changes."""
    transactions.delete(store.db, id)


def _request(request: Request) -> str:
    given = request.arguments
    named = [given[name] for name in ("pipeline", "repo", "branch", "tag", "ref") if given.get(name)]
    return f"{request.change.replace('_', ' ')} {'@'.join(named)}"


def _transaction(transaction: Transaction) -> dict[str, Any]:
    return {
        "id": transaction.id,
        "started": stamp(transaction.started),
        "requests": [*map(_request, transaction.requests)],
    }


@verb("list transaction")
@printed
@reads
def list_transaction(store: Store) -> None:
    """List the open transactions."""
    listed = transactions.listed(store.db)
    table(
        "TRANSACTION|CREATED|OPS", listed, lambda item: (item.id, ago(item.started), len(item.requests)), _transaction
    )


inspection(
    "transaction",
    "[ID]",
    "Show a transaction, by default the active one.",
    lambda store, id: _transaction(transactions.get(store.db, id)),
)
