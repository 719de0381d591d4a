"""What repo:// means during a run: each branch as it was when the run began, plus the run's own outputs."""

import contextlib
import functools
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from contrib.engine.worker import attempt
from contrib.errors import UserError
from contrib.repos import changes, records
from contrib.repos.addresses import Address, is_id, new_id
from contrib.repos.browsing import to_stderr
from contrib.repos.database import Database
from contrib.repos.locks import LocksUnsafe
from contrib.repos.objects import Entry
from contrib.repos.propagation import changing, head_of
from contrib.repos.settings import PIN, store_folder
from contrib.repos.trees import EMPTY

_connections: dict[tuple[int, int, str], Database] = {}
"""The key is a process, a thread and a store. A forked child must not close its parent's: that drops its own locks."""


class _Pin(NamedTuple):
    store: str
    moment: int
    run: str
    refusal: str = ""
    """Why the store could not be opened when the run began. This stops only the tasks that use it."""


class View(NamedTuple):
    commit: str
    root: Entry


@functools.lru_cache(4)
def _parsed(text: str) -> _Pin:
    return _Pin(*json.loads(text))


def _pin() -> _Pin | None:
    return _parsed(os.environ[PIN]) if PIN in os.environ else None


@contextlib.contextmanager
def pinned(folder: str) -> Iterator[None]:
    """Until this ends, nobody else's commits show through repo://."""
    try:
        with contextlib.closing(Database(folder)) as db:
            pin = _Pin(folder, db.value("SELECT max(serial) FROM readable_heads") or 0, new_id())
    except LocksUnsafe as error:
        pin = _Pin(folder, 0, "", str(error))
    outer = os.environ.get(PIN)
    os.environ[PIN] = json.dumps(pin)
    try:
        yield
    finally:
        if outer:
            os.environ[PIN] = outer
        else:
            del os.environ[PIN]
        if not pin.refusal:
            _forget_view(pin)
        for key in list(_connections):
            _disconnect(key)


def _forget_view(pin: _Pin) -> None:
    with contextlib.suppress(UserError), contextlib.closing(Database(pin.store)) as db:
        if not db.value("SELECT 1 FROM views WHERE run = ?", pin.run):
            return
        db.rows("DELETE FROM views WHERE run = ?", pin.run)
        pending = records.jobs(db, "state = 'starting'")
        if pending:
            names = ", ".join(sorted({job.pipeline for job in pending}))
            to_stderr(f"Jobs of {names} are pending. `greenpipe data run` or the next Rebuild runs them.")


def _disconnect(key: tuple[int, int, str]) -> None:
    if key[0] == os.getpid() and key in _connections:
        _connections.pop(key).close()


def store() -> str:
    return pin.store if (pin := _pin()) else store_folder()


def hide_store() -> None:
    """A task's repo:// files count by their digests. The store's own files change with every commit, and must not."""
    if attempt.current:
        attempt.current.ignore(store())


def database() -> Database:
    hide_store()
    key = os.getpid(), threading.get_ident(), store()
    if key not in _connections:
        pin = _pin()
        if pin and pin.refusal:
            raise LocksUnsafe(pin.refusal)
        _connections[key] = Database(key[2])
        if attempt.current:  # a worker may end at any moment, and other hosts must not wait for it then
            attempt.current.cleanup.callback(_disconnect, key)
    return _connections[key]


def _finished(db: Database, repo: str, ref: str, moment: int) -> View | None:
    with db.reading():
        ref = records.untagged(db, repo, ref)
        base = records.split_ref(ref)[0]
        if is_id(base):
            commit = records.resolve(db, repo, ref)
        else:
            head = records.head_at(db, repo, base, moment)
            commit = records.follow(db, repo if head else records.repo(db, repo).name, ref, head)
    if commit and not commit.is_readable:
        raise UserError(f"repo://{repo}@{ref} has no data: {records.why_unreadable(commit)}.")
    return View(commit.id, commit.root) if commit else None


@functools.lru_cache(1024)
def _at_start(pin: _Pin, repo: str, ref: str) -> View | None:
    db = database()
    view = _finished(db, repo, ref, pin.moment)
    if not attempt.current and (head := head_of(db, repo, ref)):
        for newest in records.commits(db, "id = ? AND epoch IS NOT NULL AND (finished IS NULL OR failure != '')", head):
            instead = f"its last good output, commit {view.commit}" if view else "nothing there"
            to_stderr(f"repo://{repo}@{ref}: {records.why_unreadable(newest)}. This run reads {instead}.")
    return view


def view_of(repo: str, ref: str) -> View | None:
    """Return what this run reads at a ref, or None for a branch that has no finished commit."""
    db, pin = database(), _pin()
    if pin is None:
        return _finished(db, repo, ref, records.NOW)
    for head, tree in db.rows("SELECT head, tree FROM views WHERE (run, repo, branch) = (?, ?, ?)", pin.run, repo, ref):
        return View(head, Entry.from_stamp(tree))
    return _at_start(pin, repo, ref)


def commit_of(url: str) -> str:
    repo, ref, _ = Address.of_file(url)
    if view := view_of(repo, ref):
        return view.commit
    raise UserError(f"repo://{repo}@{ref} has no finished commit.")


def entry_at(url: str) -> Entry | None:
    address = Address.of_file(url)
    view = view_of(address.repo, address.ref)
    return database().trees.find(view.root, address.parts) if view else None


def check_writable(url: str) -> None:
    repo, ref, _ = Address.of_file(url)
    if not records.is_branch(database(), repo, ref):
        raise UserError(f"{url} names a commit or a tag, which cannot change. An output goes on a branch.")
    changes.check_not_output(database(), records.repo(database(), repo).name, ref)


def write(entries: Mapping[str, Entry | None], message: str) -> None:
    """Put these at their URLs, or with None remove what is there: one atomic step, with one commit for each branch."""
    db, pin = database(), _pin()
    by_branch: dict[tuple[str, str], dict[Address, Entry | None]] = {}
    for url, entry in entries.items():
        check_writable(url)
        address = Address.of_file(url)
        by_branch.setdefault(address[:2], {})[address] = entry

    def edited(wanted: dict[Address, Entry | None], root: Entry) -> Entry:
        for address, entry in wanted.items():
            root = db.trees.replaced(root, address.parts, entry)
        return root

    with changing(db):
        for (repo, branch), wanted in by_branch.items():
            edit, head = functools.partial(edited, wanted), head_of(db, repo, branch)
            view = view_of(repo, branch)
            root = records.commit(db, head).root if head else EMPTY
            if not head or edit(root) != root:
                head = changes.edit_files(db, repo, branch, message, edit)
            if pin:
                row = pin.run, repo, branch, head, edit(view.root if view else EMPTY).stamp, time.time()
                db.rows("INSERT OR REPLACE INTO views VALUES (?, ?, ?, ?, ?, ?)", *row)
    db.due.clear()
