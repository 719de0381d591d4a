"""On a network file system, the driver copies the small objects that a job's datums need into a file of their own.

That file never changes, so nodes read it without locks, and never open the store's database.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn
from urllib.parse import quote

from contrib.engine.state.file_view import visible
from contrib.errors import UserError
from contrib.repos import upkeep
from contrib.repos.database import Database
from contrib.repos.datums import Matches
from contrib.repos.objects import StoredObjects


def _digests(db: Database, datums: Iterable[Matches]) -> set[bytes]:
    """A damaged folder is left for its datum to report."""
    full: dict[str, str] = {}
    empty: dict[str, str] = {}
    for datum in datums:
        for match in datum:
            trees = empty if match.empty else full
            trees[match.entry.stamp] = match.repo
    unread: set[bytes] = set()
    folders = upkeep.reach(db, empty, lambda file: unread.add(file.digest), lambda fault: None) - unread
    return folders | upkeep.reach(db, full, lambda file: None, lambda fault: None)


def write(db: Database, datums: Iterable[Matches], folder: str) -> str:
    """Return the new file's path."""
    path = os.path.join(folder, f"inputs-{os.urandom(8).hex()}")
    query = "SELECT digest, content FROM objects WHERE digest = ?"
    rows = (row for digest in sorted(_digests(db, datums)) for row in db.rows(query, digest))
    try:
        with contextlib.closing(sqlite3.connect(path)) as extract, extract:
            extract.execute("PRAGMA journal_mode = OFF")
            extract.execute("CREATE TABLE objects (digest BLOB NOT NULL UNIQUE, content BLOB NOT NULL)")
            extract.executemany("INSERT INTO objects VALUES (?, ?)", rows)
    except sqlite3.OperationalError as error:
        raise UserError(f"{path}: {error}.") from None
    return path


class _Extract:
    """It stands in for the database, to read objects only."""

    def __init__(self, store: str, connection: sqlite3.Connection) -> None:
        self.folder = store
        self._connection = connection

    def value(self, statement: str, /, *arguments: Any) -> Any:
        row = self._connection.execute(statement, arguments).fetchone()
        return row[0] if row else None

    def writing(self) -> NoReturn:
        raise TypeError("An extract cannot be written.")

    def for_each(self, statement: str, rows: Any, /) -> None:
        self.writing()


@contextlib.contextmanager
def objects_in(store: str, extract: str) -> Iterator[StoredObjects]:
    """Read from the extract. If there is none, read from the store's database."""
    if not extract:
        with contextlib.closing(Database(store)) as db:
            yield db.objects
        return
    if not visible(extract):
        raise UserError(f"{os.uname().nodename} cannot see {extract}.")
    with contextlib.closing(sqlite3.connect(f"file:{quote(extract)}?mode=ro&immutable=1", uri=True)) as connection:
        yield StoredObjects(_Extract(store, connection))
