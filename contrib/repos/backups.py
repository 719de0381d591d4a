"""Copying a store into a backup while others write to it."""

import datetime
import gzip
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from contrib.errors import UserError
from contrib.repos import code_copies, records, transforms, upkeep
from contrib.repos.backup_files import FORMAT, Backup, Pack, Snapshot, entry_of
from contrib.repos.database import Database, write_empty_database
from contrib.repos.objects import SMALL, Entry
from contrib.repos.spec import encoded
from contrib.repos.trees import EMPTY
from contrib.storage import servers

_PACK_BYTES = 32 << 20
_DIGEST_BYTES = 32
_COPIES_AT_ONCE = 8


class Receipt(NamedTuple):
    snapshot: str
    files: int
    """How many files were copied and read back."""
    size: int


def _copy_history(db: Database, path: str) -> dict[str, str]:
    """Copy all tables but the content, as they are at one moment. Return the trees that they refer to."""
    write_empty_database(path)
    db.rows("ATTACH ? AS copy", path)
    try:
        db.rows("PRAGMA copy.synchronous = OFF")
        with db.reading():
            db.rows("PRAGMA defer_foreign_keys = ON")
            db.rows("DELETE FROM copy.identity")
            tables = db.column("SELECT name FROM copy.sqlite_master WHERE type = 'table'")
            for table in tables:
                if table not in ("objects", "views"):
                    db.rows(f"INSERT INTO copy.{table} SELECT * FROM main.{table} ORDER BY rowid")
            return upkeep.roots(db)
    finally:
        db.rows("DETACH copy")


def _code_to_keep(db: Database, pipeline: records.Pipeline) -> str | None:
    """Return the pipeline's code as it is now. If that is gone, return the code that its last job ran."""
    last = None
    query = "SELECT code_tree FROM commits WHERE repo = ? AND code_tree IS NOT NULL ORDER BY serial DESC LIMIT 1"
    for tree in db.column(query, pipeline.name):
        about = code_copies.about(db, tree)
        if about.spec["transform"] != msgspec.json.decode(encoded(pipeline.spec.transform)):
            continue
        last = tree
        if not about.lies_in(transforms.home_of(pipeline, db.folder)):
            return str(tree)
    try:
        return transforms.store_copy(db, pipeline, transforms.sources_of(pipeline, db.folder))
    except UserError:
        return last


class _Copier:
    """It sends what the backup lacks. A file that an earlier snapshot names was read back then, and is trusted."""

    def __init__(self, backup: Backup, present: set[str], trusted: set[str], scratch: str) -> None:
        self._backup = backup
        self._present = present
        self._trusted = trusted & present
        self._scratch = scratch
        self.copied: list[int] = []

    def has(self, stamp: str) -> bool:
        return stamp in self._trusted or (stamp in self._present and self._backup.is_sound(stamp))

    def send(self, path: str, stamp: str) -> str:
        if not self.has(stamp):
            self._backup.add(path, stamp)
            self.copied.append(Entry.from_stamp(stamp).size)
        return stamp

    def send_file(self, path: str) -> str:
        with open(path, "rb") as file:
            return self.send(path, entry_of(file).stamp)

    def send_bytes(self, content: bytes) -> str:
        path = os.path.join(self._scratch, "pack")
        with open(path, "wb") as file:
            file.write(content)
        return self.send_file(path)


def _batches(db: Database, digests: set[bytes]) -> Iterator[dict[bytes, bytes]]:
    batch = {}
    size = 0
    for digest in sorted(digests):
        batch[digest] = db.objects.small(digest)
        size += len(batch[digest]) + _DIGEST_BYTES
        if size > _PACK_BYTES:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _send_small(db: Database, backup: Backup, copier: _Copier, wanted: set[bytes], earlier: list[Pack]) -> list[Pack]:
    """Return the packs that hold these objects. Only those that no earlier pack holds are sent."""
    missing = set(wanted)
    packs = []
    usable = [pack for pack in earlier if copier.has(pack.content) and copier.has(pack.index)]
    indexes = servers.several_at_once(lambda pack: b"".join(backup.blocks(pack.index)), usable, _COPIES_AT_ONCE)
    for pack, index in zip(usable, indexes, strict=True):
        held = {index[start : start + _DIGEST_BYTES] for start in range(0, len(index), _DIGEST_BYTES)}
        if not missing.isdisjoint(held):
            missing -= held
            packs.append(pack)
    for batch in _batches(db, missing):
        content = copier.send_bytes(msgspec.msgpack.encode(list(batch.values())))
        packs.append(Pack(content, copier.send_bytes(b"".join(batch))))
    return packs


def _compressed(path: str) -> str:
    with open(path, "rb") as source, gzip.GzipFile(path + ".gz", "wb", compresslevel=1, mtime=0) as file:
        shutil.copyfileobj(source, file)
    return path + ".gz"


def _previous(backup: Backup, identity: str, *, verify: bool) -> Snapshot | None:
    if not backup.has_snapshot():
        return None
    try:
        previous = backup.snapshot()
    except UserError:
        if verify:
            return None
        raise
    if previous.store != identity:
        raise UserError(f"{backup.location} is the backup of another store. Name a new folder.")
    return previous


def back_up(db: Database, location: str, *, verify: bool) -> Receipt:
    """With `verify`, the files that earlier backups sent are read too, and the damaged ones are sent again."""
    if db.in_transaction:
        raise UserError("A backup cannot be made inside a transaction.")
    backup = Backup(location)
    with db.holding_objects(), tempfile.TemporaryDirectory() as scratch:  # garbage collection waits meanwhile
        present = backup.prepare(db.folder)
        identity = db.value("SELECT id FROM identity")
        previous = _previous(backup, identity, verify=verify)
        trusted = previous.stamps() if previous and not verify else set()
        copier = _Copier(backup, present, trusted, scratch)

        history = os.path.join(scratch, "history")
        roots = _copy_history(db, history)
        code = {pipeline.name: tree for pipeline in records.pipelines(db) if (tree := _code_to_keep(db, pipeline))}
        roots |= {tree: f"the code of {name}" for name, tree in code.items()}

        large: list[Entry] = []

        def note(file: Entry) -> None:
            if file.size > SMALL:
                large.append(file)

        def refuse(fault: str) -> None:
            raise UserError(f"No backup was made, because the store is damaged. {fault}")

        def send_large(file: Entry) -> str:
            return copier.send(db.objects.path(file.digest), file.stamp)

        small = upkeep.reach(db, roots, note, refuse) - {file.digest for file in large} - {EMPTY.digest}
        snapshot = Snapshot(
            format=FORMAT,
            name=datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H-%M-%S.%fZ"),
            store=identity,
            large=sorted(servers.several_at_once(send_large, large, _COPIES_AT_ONCE)),
            packs=_send_small(db, backup, copier, small, previous.packs if previous else []),
            history=copier.send_file(_compressed(history)),
            code=code,
        )
        if previous and previous == msgspec.structs.replace(snapshot, name=previous.name):
            snapshot = previous
        else:
            backup.publish(snapshot, scratch)
    return Receipt(snapshot.name, len(copier.copied), sum(copier.copied))
