"""Transactions that span several commands: changes are kept as requests, and applied together at the end."""

import json
import os
import time
import uuid
from typing import Any, NamedTuple

from contrib.account import user_name
from contrib.errors import UserError
from contrib.repos import changes
from contrib.repos.database import Database
from contrib.repos.propagation import changing

MAX_REQUESTS = 2000


class Request(NamedTuple):
    change: str
    arguments: dict[str, Any]


class Transaction(NamedTuple):
    id: str
    started: float
    requests: list[Request]


def _client() -> str:
    return os.environ.get("GREENPIPE_CLIENT") or user_name()


def active(db: Database) -> str | None:
    found: str | None = db.value("SELECT within FROM active WHERE client = ?", _client())
    return found


def get(db: Database, id: str | None) -> Transaction:
    """Return that transaction, or else the active one."""
    if not (id := id or active(db)):
        raise UserError("There is no active transaction. Use `start transaction` or `resume transaction`.")
    if (started := db.value("SELECT started FROM transactions WHERE id = ?", id)) is None:
        raise UserError(f"There is no transaction {id}.")
    rows = db.rows("SELECT change, arguments FROM requests WHERE within = ? ORDER BY serial", id)
    return Transaction(id, started, [Request(change, json.loads(arguments)) for change, arguments in rows])


def listed(db: Database) -> list[Transaction]:
    with db.reading():
        return [get(db, id) for id in db.column("SELECT id FROM transactions ORDER BY rowid DESC")]


def start(db: Database) -> str:
    with db.writing():
        if other := active(db):
            raise UserError(f"The transaction {other} is already active. Finish, stop or delete it first.")
        db.rows("INSERT INTO transactions VALUES (?, ?)", id := str(uuid.uuid4()), time.time())
        resume(db, id)
    return id


def resume(db: Database, id: str) -> None:
    with db.writing():
        db.rows("INSERT OR REPLACE INTO active VALUES (?, ?)", _client(), get(db, id).id)


def stop(db: Database) -> str:
    with db.writing():
        id = get(db, None).id
        db.rows("DELETE FROM active WHERE client = ?", _client())
    return id


def delete(db: Database, id: str | None) -> None:
    with db.writing():
        db.rows("DELETE FROM transactions WHERE id = ?", get(db, id).id)


def _replay(db: Database, transaction: Transaction) -> None:
    for number, request in enumerate(transaction.requests, 1):
        try:
            changes.BY_NAME[request.change](db, **request.arguments)
        except UserError as error:
            named = f"Request {number} ({request.change.replace('_', ' ')}) of the transaction {transaction.id}"
            raise UserError(f"{named} no longer applies, so nothing was changed. {error}") from None


def add(db: Database, id: str, request: Request) -> None:
    """Keep a request, once a dry run has shown that it can follow the earlier ones."""
    with db.writing():
        transaction = get(db, id)
        if len(transaction.requests) >= MAX_REQUESTS:
            raise UserError(f"A transaction holds at most {MAX_REQUESTS:,} requests. Put many files with -r or -i.")
        with db.writing(keep=False):
            _replay(db, transaction)
            changes.BY_NAME[request.change](db, **request.arguments)
        statement = "INSERT INTO requests (within, change, arguments) VALUES (?, ?, ?)"
        db.rows(statement, id, request.change, json.dumps(request.arguments))


def finish(db: Database, id: str | None) -> Transaction:
    with changing(db):
        transaction = get(db, id)
        _replay(db, transaction)
        delete(db, transaction.id)
    return transaction
