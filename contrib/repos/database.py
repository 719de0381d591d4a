"""The store's SQLite database: its tables, its transactions, and the lock that keeps garbage collection apart."""

import contextlib
import fcntl
import os
import sqlite3
import weakref
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from contrib.errors import UserError
from contrib.files import remove_path
from contrib.repos import schema, sharing
from contrib.repos.locks import Presence, Reach, locked
from contrib.repos.objects import StoredObjects, sync_folder
from contrib.repos.settings import DATABASE, has_store
from contrib.repos.trees import Trees

_PATIENCE = 3600
_FOLDERS = ("locks", "blobs", "incoming", "work")
_JOURNAL = f"{DATABASE}-journal"


def write_empty_database(path: str) -> None:
    open(path, "x").close()  # SQLite would keep a group from writing, whatever the umask
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA synchronous = OFF;" + schema.FIRST_TABLES)
        connection.executescript(";".join(["PRAGMA synchronous = FULL", "BEGIN", *schema.UPGRADE, "COMMIT"]))


@contextlib.contextmanager
def founding(folder: str) -> Iterator[None]:
    """Lay out a store's folder, and keep all other writers out of it until the block ends."""
    ours = {*_FOLDERS, ".gitignore", DATABASE, _JOURNAL}
    if os.path.isdir(folder) and not ours.issuperset(os.listdir(folder)):
        raise UserError(f"{folder} holds other files. Set [repos] store to a new or empty folder.")
    sharing.make_folder(folder, folder)
    for name in _FOLDERS:
        sharing.make_folder(os.path.join(folder, name), folder)
    with contextlib.ExitStack() as held:
        presence = Presence(folder)
        presence.enter()
        held.callback(presence.leave)
        held.enter_context(locked(folder, "objects", fcntl.LOCK_EX))
        yield


def draft_database(folder: str) -> str:
    return os.path.join(folder, "incoming", os.urandom(8).hex())


def install_database(draft: str, folder: str) -> None:
    """Make the folder a store. Call this inside `founding`."""
    remove_path(os.path.join(folder, _JOURNAL))  # SQLite would apply a lost database's journal to the new one
    with contextlib.suppress(FileExistsError), open(os.path.join(folder, ".gitignore"), "x") as file:
        file.write("*\n")
    remove_path(f"{draft}-journal")
    sharing.share(draft, folder)
    os.rename(draft, os.path.join(folder, DATABASE))
    sync_folder(folder)
    sync_folder(os.path.dirname(folder))


def create_store(folder: str) -> None:
    """Make an empty store, unless there is one. The database appears whole or not at all."""
    if has_store(folder):
        return
    with founding(folder):
        if has_store(folder):
            return
        if os.listdir(os.path.join(folder, "blobs")):
            raise UserError(f"{folder} holds data, but its {DATABASE} is gone. Use `greenpipe data restore`.")
        draft = draft_database(folder)
        write_empty_database(draft)
        install_database(draft, folder)


class Database:
    """One connection, for one thread of one process."""

    def __init__(self, folder: str, draft: str = "") -> None:
        """A `draft` is a database that is not installed yet. Open it only inside `founding`."""
        if not draft and not has_store(folder):
            raise UserError(f"There is no store in {folder}. Run `greenpipe data create repo`, or set [repos] store.")
        self.folder = folder
        self.due: set[str] = set()
        """The jobs that changes made through this connection have recorded or released."""
        self._file = draft or os.path.join(folder, DATABASE)
        self._held = bool(draft)
        self.objects = StoredObjects(self)
        self.trees = Trees(self.objects)
        presence = Presence(folder)
        self.is_on_network = presence.reach is not Reach.DISK
        self._leave = weakref.finalize(self, presence.leave)
        presence.enter()
        address = f"file:{quote(self._file)}?mode=rw"  # a reader too may have to undo a killed write
        with self._explaining():
            self._connection = sqlite3.connect(
                address, timeout=_PATIENCE, isolation_level=None, uri=True, check_same_thread=False
            )
        # With a rollback journal, only EXTRA makes the journal's removal, and so the commit, outlast a power cut.
        self.rows("PRAGMA synchronous = EXTRA")
        if self.is_on_network:
            # NFS remembers whether a name exists, so a journal that comes and goes misleads the other hosts.
            self.rows("PRAGMA journal_mode = PERSIST")
            self.rows("PRAGMA journal_size_limit = 512")
        self.rows("PRAGMA foreign_keys = ON")
        self.rows("PRAGMA cache_size = -65536")  # KiB: the index of a million objects
        found = self.value("PRAGMA user_version")
        if found == schema.OLDEST_FORMAT:
            self._upgrade()
        elif found != schema.FORMAT:
            raise UserError(
                f"{folder} is a store of format {found}, and this greenpipe reads formats {schema.OLDEST_FORMAT} "
                f"to {schema.FORMAT}."
            )

    def _upgrade(self) -> None:
        needed = (self.folder, self._file, os.path.join(self.folder, "locks", "objects"))
        if any(os.path.exists(path) and not os.access(path, os.W_OK) for path in needed):
            for statement in schema.READ_AS_UPGRADED:
                self.rows(statement)
            return
        if sharing.is_shared(self.folder):  # format 2 left permissions to each member's umask
            sharing.share_all(self.folder, os.stat(self.folder).st_gid)
        with self.writing():
            if self.value("PRAGMA user_version") == schema.OLDEST_FORMAT:  # another command may have been quicker
                for statement in schema.UPGRADE:
                    self.rows(statement)

    def close(self) -> None:
        self._connection.close()
        self._leave()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) not in (sqlite3.DatabaseError, sqlite3.OperationalError):
                raise
            raise UserError(f"{self._file}: {error}.") from None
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
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(locked(self.folder, "objects", fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
            except PermissionError:
                advice = "Its owner can allow that with `greenpipe data share GROUP`."
                raise UserError(f"You may not change the store {self.folder}. {advice}") from None
            self._held = True
            try:
                yield
            finally:
                self._held = False

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Let several queries see one moment. Writers wait meanwhile, so keep the block short."""
        self.rows("SAVEPOINT reading")
        try:
            yield
        finally:
            if self.in_transaction:
                self.rows("RELEASE reading")

    @contextlib.contextmanager
    def writing(self, *, keep: bool = True) -> Iterator[None]:
        """Keep all of the block's changes or none, also when it is nested. Without `keep` it is a dry run."""
        with self.holding_objects():
            nested = self.in_transaction
            if nested:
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
                    self._undo(nested)

    def _undo(self, nested: bool) -> None:
        if nested:
            self.rows("ROLLBACK TO writing")
            self.rows("RELEASE writing")
        else:
            self.rows("ROLLBACK")
