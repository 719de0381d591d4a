"""Making a store from a backup. The store appears only after it is checked, so a killed restore can be repeated."""

import contextlib
import itertools
import os
import zlib

import msgspec

from contrib.errors import UserError
from contrib.files import remove_path
from contrib.repos import code_copies, records, transforms, upkeep
from contrib.repos.backup_files import Backup, Snapshot, entry_of
from contrib.repos.database import Database, draft_database, founding, install_database
from contrib.repos.objects import Entry
from contrib.repos.settings import has_store
from contrib.storage import servers

_COPIES_AT_ONCE = 8
_GZIP = 16 + zlib.MAX_WBITS


def _fetch_history(backup: Backup, snapshot: Snapshot, path: str) -> None:
    compressed = b"".join(backup.blocks(snapshot.history))
    with open(path, "xb") as file:
        file.write(zlib.decompress(compressed, _GZIP))
        file.flush()
        os.fsync(file.fileno())


def _fetch_content(backup: Backup, snapshot: Snapshot, db: Database) -> None:
    def fetch_large(stamp: str) -> None:
        with (
            contextlib.suppress(FileNotFoundError),
            open(db.objects.path(Entry.from_stamp(stamp).digest), "rb") as file,
        ):
            if entry_of(file).stamp == stamp:
                return
        blocks = backup.blocks(stamp)
        db.objects.add(lambda _: next(blocks, b""))

    list(servers.several_at_once(fetch_large, snapshot.large, _COPIES_AT_ONCE))
    with db.writing():
        for pack in snapshot.packs:
            for content in msgspec.msgpack.decode(b"".join(backup.blocks(pack.content)), type=list[bytes]):
                db.objects.add_small(content)


def _new_folder(stem: str) -> str:
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name))


def _restore_code(db: Database, snapshot: Snapshot) -> list[str]:
    """Give each pipeline whose scripts are not here a folder with copies of them. Return what the user should know."""
    notices = []
    for pipeline in records.pipelines(db):
        tree = snapshot.code.get(pipeline.name)
        if not tree:
            notices.append(f"The backup has no code for {pipeline.name}. Use `update pipeline` with its spec.")
            continue
        about = code_copies.about(db, tree)
        if about.lies_in(transforms.home_of(pipeline, db.folder)):
            continue
        folder = _new_folder(f"{db.folder}-code/{pipeline.spec.pipeline.name}")
        home = code_copies.check_out(db, tree, folder)
        db.rows("UPDATE pipelines SET home = ? WHERE name = ?", transforms.home_for(db.folder, home), pipeline.name)
        notices.append(f"The scripts of {pipeline.name} were not here. It now runs their copies in {home}.")
        if about.left_out:
            notices.append(f"These were private, so you must put them back yourself: {', '.join(about.left_out)}.")
    return notices


def restore(location: str, folder: str, name: str = "") -> list[str]:
    """Return what the user should know."""
    backup = Backup(location)
    snapshot = backup.snapshot(name)
    _check_absent(folder)
    with founding(folder):
        _check_absent(folder)
        draft = draft_database(folder)
        try:
            _fetch_history(backup, snapshot, draft)
            with contextlib.closing(Database(folder, draft)) as db:
                _fetch_content(backup, snapshot, db)
                faults = upkeep.check(db)
                if faults:
                    raise UserError("\n".join(["The backup is damaged, so nothing was restored.", *faults]))
                notices = _restore_code(db, snapshot)
                upkeep.drop_small_objects(db, upkeep.in_use(db))  # a pack may also hold what was deleted later
            install_database(draft, folder)
        finally:
            remove_path(draft)
    return [f"Restored the snapshot {snapshot.name} into {folder}.", *notices]


def _check_absent(folder: str) -> None:
    if has_store(folder):
        raise UserError(f"{folder} is already a store, and is never overwritten. Name a new folder with --store.")
