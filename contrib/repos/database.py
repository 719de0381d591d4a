"""The store's SQLite database: its tables, its transactions, and the lock that keeps garbage collection apart."""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from contrib.errors import UserError
from contrib.repos.objects import StoredObjects, sync_folder
from contrib.repos.settings import DATABASE, has_store
from contrib.repos.trees import Trees

FORMAT = 2
_PATIENCE = 3600
_SCHEMA = f"""
PRAGMA page_size = 8192;
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
PRAGMA user_version = {FORMAT};
CREATE TABLE objects (digest BLOB NOT NULL UNIQUE, content BLOB NOT NULL);
CREATE TABLE repos (name TEXT PRIMARY KEY, created REAL NOT NULL, description TEXT NOT NULL);
CREATE TABLE commits (
    serial INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, repo TEXT NOT NULL REFERENCES repos ON DELETE CASCADE,
    branch TEXT NOT NULL, parent TEXT REFERENCES commits (id), tree TEXT NOT NULL, started REAL NOT NULL,
    finished REAL, description TEXT NOT NULL, epoch TEXT, failure TEXT NOT NULL, code TEXT
);
CREATE INDEX commits_by_repo ON commits (repo);
CREATE INDEX commits_by_parent ON commits (parent);
CREATE TABLE branches (
    repo TEXT NOT NULL REFERENCES repos ON DELETE CASCADE, name TEXT NOT NULL, head TEXT REFERENCES commits (id),
    trigger TEXT, tested TEXT, PRIMARY KEY (repo, name)
);
CREATE TABLE readable_heads (serial INTEGER PRIMARY KEY, repo TEXT NOT NULL, branch TEXT NOT NULL, head TEXT);
CREATE INDEX readable_heads_by_branch ON readable_heads (repo, branch, serial);
CREATE TRIGGER branch_deleted AFTER DELETE ON branches BEGIN
    INSERT INTO readable_heads (repo, branch) VALUES (old.repo, old.name);
END;
CREATE TABLE views (
    run TEXT NOT NULL, repo TEXT NOT NULL, branch TEXT NOT NULL, head TEXT NOT NULL, tree TEXT NOT NULL,
    written REAL NOT NULL, PRIMARY KEY (run, repo, branch)
);
CREATE TABLE provenance (
    output TEXT NOT NULL REFERENCES commits (id) ON DELETE CASCADE, repo TEXT NOT NULL, branch TEXT NOT NULL,
    input TEXT NOT NULL REFERENCES commits (id) ON DELETE CASCADE, PRIMARY KEY (output, repo, branch)
);
CREATE INDEX provenance_by_input ON provenance (input);
CREATE TABLE pipelines (
    name TEXT PRIMARY KEY REFERENCES repos, version INTEGER NOT NULL, spec TEXT NOT NULL, created REAL NOT NULL,
    salt TEXT NOT NULL, epoch TEXT NOT NULL, stopped INTEGER NOT NULL DEFAULT 0, home TEXT NOT NULL
);
CREATE TABLE jobs (
    serial INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, pipeline TEXT NOT NULL REFERENCES pipelines ON DELETE CASCADE,
    version INTEGER NOT NULL, output_commit TEXT NOT NULL UNIQUE REFERENCES commits (id) ON DELETE CASCADE,
    state TEXT NOT NULL, reason TEXT NOT NULL DEFAULT '', started REAL, finished REAL, restarts INTEGER DEFAULT 0,
    processed INTEGER DEFAULT 0, skipped INTEGER DEFAULT 0, recovered INTEGER DEFAULT 0, failed INTEGER DEFAULT 0,
    total INTEGER DEFAULT 0, bytes_in INTEGER DEFAULT 0, bytes_out INTEGER DEFAULT 0
);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_by_pipeline ON jobs (pipeline, state);
CREATE TABLE attempted (
    job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE, datum TEXT NOT NULL, state TEXT NOT NULL,
    files TEXT NOT NULL, log TEXT NOT NULL, PRIMARY KEY (job, datum)
);
CREATE TABLE results (
    pipeline TEXT NOT NULL REFERENCES pipelines ON DELETE CASCADE, datum TEXT NOT NULL, tree TEXT NOT NULL,
    job TEXT NOT NULL, PRIMARY KEY (pipeline, datum)
);
CREATE TABLE transactions (id TEXT PRIMARY KEY, started REAL NOT NULL);
CREATE TABLE requests (
    serial INTEGER PRIMARY KEY, within TEXT NOT NULL REFERENCES transactions ON DELETE CASCADE, change TEXT NOT NULL,
    arguments TEXT NOT NULL
);
CREATE TABLE active (client TEXT PRIMARY KEY, within TEXT NOT NULL REFERENCES transactions ON DELETE CASCADE);
COMMIT;
"""


@contextlib.contextmanager
def locked(path: str, how: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may hold the descriptor too
        os.close(descriptor)


def pipeline_lock(store: str, pipeline: str) -> str:
    """Whoever runs one of a pipeline's jobs holds this."""
    return os.path.join(store, "locks", f"pipeline-{pipeline}")


def create_store(folder: str) -> None:
    """Make an empty store, unless there is one. The database appears whole or not at all."""
    if has_store(folder):
        return
    ours = {"blobs", "incoming", "locks", "work", ".gitignore", DATABASE, f"{DATABASE}-journal"}
    if os.path.isdir(folder) and not ours.issuperset(os.listdir(folder)):
        raise UserError(f"{folder} holds other files. Set [repos] store to a new or empty folder.")
    for name in ("locks", "blobs", "incoming", "work"):
        os.makedirs(os.path.join(folder, name), exist_ok=True)
    with locked(os.path.join(folder, "locks", "objects"), fcntl.LOCK_EX):
        if has_store(folder):
            return
        if os.listdir(os.path.join(folder, "blobs")):
            raise UserError(f"{folder} holds data, but its {DATABASE} is gone. Restore that from a backup.")
        with open(os.path.join(folder, ".gitignore"), "w") as file:
            file.write("*\n")
        draft = os.path.join(folder, "incoming", os.urandom(8).hex())
        open(draft, "x").close()  # SQLite would keep a group from writing, whatever the umask
        with contextlib.closing(sqlite3.connect(draft)) as connection:
            connection.executescript(_SCHEMA)
        os.rename(draft, os.path.join(folder, DATABASE))
        sync_folder(folder)
        sync_folder(os.path.dirname(folder))


class Database:
    """One connection, for one thread of one process."""

    def __init__(self, folder: str) -> None:
        if not has_store(folder):
            raise UserError(f"There is no store in {folder}. Run `greenpipe data create repo`, or set [repos] store.")
        self.folder = folder
        self.due: set[str] = set()
        """The jobs that changes made through this connection have recorded or released."""
        self._held = False
        address = (
            f"file:{quote(os.path.join(folder, DATABASE))}?mode=rw"  # a reader too may have to undo a killed write
        )
        with self._explaining():
            self._connection = sqlite3.connect(
                address, _PATIENCE, isolation_level=None, uri=True, check_same_thread=False
            )
        if (found := self.value("PRAGMA user_version")) != FORMAT:
            raise UserError(f"{folder} is a store of format {found}, and this greenpipe reads format {FORMAT}.")
        # With a rollback journal, only EXTRA makes the journal's removal, and so the commit, outlast a power cut.
        self.rows("PRAGMA synchronous = EXTRA")
        self.rows("PRAGMA foreign_keys = ON")
        self.rows("PRAGMA cache_size = -65536")  # KiB: the index of a million objects
        self.objects = StoredObjects(self)
        self.trees = Trees(self.objects)

    def close(self) -> None:
        self._connection.close()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) not in (sqlite3.DatabaseError, sqlite3.OperationalError):
                raise
            raise UserError(f"{os.path.join(self.folder, DATABASE)}: {error}.") from None
        except UnicodeEncodeError as error:
            raise UserError(f"{error.object!r} is not UTF-8 text.") from None

    def rows(self, statement: str, *values: Any) -> list[Any]:
        with self._explaining():
            return self._connection.execute(statement, values).fetchall()

    def column(self, statement: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.rows(statement, *values)]

    def value(self, statement: str, *values: Any) -> Any:
        return next(iter(self.column(statement, *values)), None)

    def for_each(self, statement: str, rows: Any) -> None:
        with self._explaining():
            self._connection.executemany(statement, rows)

    def give_back_free_pages(self) -> None:
        with self._explaining():
            self._connection.executescript("PRAGMA incremental_vacuum")

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    @contextlib.contextmanager
    def holding_objects(self, *, alone: bool = False) -> Iterator[None]:
        """Writers hold this from storing an object until something refers to it. Garbage collection holds it alone."""
        if self._held:
            yield
            return
        with locked(os.path.join(self.folder, "locks", "objects"), fcntl.LOCK_EX if alone else fcntl.LOCK_SH):
            self._held = True
            try:
                yield
            finally:
                self._held = False

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Several queries that see one moment. Writers wait meanwhile, so keep it short."""
        self.rows("SAVEPOINT reading")
        try:
            yield
        finally:
            if self.in_transaction:
                self.rows("RELEASE reading")

    @contextlib.contextmanager
    def writing(self, *, keep: bool = True) -> Iterator[None]:
        """All or nothing, also when nested. Without `keep` it is a dry run."""
        with self.holding_objects():
            if nested := self.in_transaction:
                self.objects.flush()  # these must outlast a rollback of the inner part
            self.rows("SAVEPOINT writing" if nested else "BEGIN IMMEDIATE")
            kept = False
            try:
                yield
                if keep:
                    self.objects.flush()
                    self.rows("RELEASE writing" if nested else "COMMIT")
                    kept = True
            finally:
                if not kept and self.in_transaction:
                    for statement in ("ROLLBACK TO writing", "RELEASE writing") if nested else ("ROLLBACK",):
                        self.rows(statement)
