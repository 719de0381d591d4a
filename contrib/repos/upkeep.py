"""Garbage collection and fsck."""

import contextlib
import graphlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator

from contrib.errors import UserError
from contrib.repos import records
from contrib.repos.addresses import Parts, is_id, joined
from contrib.repos.database import Database
from contrib.repos.objects import Entry
from contrib.repos.propagation import head_of, work_folder
from contrib.repos.records import UNFINISHED

_LEFTOVERS_KEPT = 30 * 86400


def roots(db: Database) -> dict[str, str]:
    """Return every tree that something refers to, with the name of one such thing."""
    with db.reading():
        requests = [(json.loads(text), id) for text, id in db.rows("SELECT arguments, within FROM requests")]
        return {
            **dict(db.rows("SELECT tree, 'what a run wrote to ' || repo FROM views")),
            **dict(db.rows("SELECT log, 'a log of job ' || job FROM attempted WHERE log != ''")),
            **dict(db.rows("SELECT tree, 'the output of a datum of ' || pipeline FROM results")),
            **{arguments["tree"]: f"transaction {id}" for arguments, id in requests if "tree" in arguments},
            **dict(db.rows("SELECT code_tree, 'the code of ' || repo FROM commits WHERE code_tree IS NOT NULL")),
            **dict(db.rows("SELECT tree, repo || '@' || id FROM commits")),
        }


def reach(
    db: Database, trees: dict[str, str], on_file: Callable[[Entry], object], on_fault: Callable[[str], object]
) -> set[bytes]:
    """Visit each file in these trees once. Return the digests of all their objects."""
    nodes: set[bytes] = set()
    files: set[bytes] = set()
    for stamp, owner in trees.items():
        stack: list[tuple[Parts, Entry]] = [((), Entry.from_stamp(stamp))]
        while stack:
            parts, entry = stack.pop()
            seen = nodes if entry.is_folder else files
            if entry.digest in seen:
                continue
            seen.add(entry.digest)
            try:
                if entry.is_folder:
                    node = db.trees.read_node(entry.digest)
                    stack += [(parts, Entry(shard.digest, shard.size, True)) for shard in node.shards.values()]
                    stack += [((*parts, name), inner) for name, inner in node.entries.items()]
                else:
                    on_file(entry)
            except UserError as error:
                on_fault(f"{owner}:{joined(parts)}: {str(error).partition(' Run `')[0]}")
    return nodes | files


def in_use(db: Database) -> set[bytes]:
    def refuse(fault: str) -> None:
        raise UserError(f"Nothing was removed, because the store is damaged. {fault}")

    return reach(db, roots(db), lambda entry: None, refuse)


def drop_small_objects(db: Database, live: set[bytes]) -> list[int]:
    """Remove all others than these from the database. Return their sizes."""
    rows = [row for row in db.rows("SELECT digest, length(content) FROM objects") if row[0] not in live]
    with db.writing():
        db.for_each("DELETE FROM objects WHERE digest = ?", [row[:1] for row in rows])
    db.give_back_free_pages()
    return [size for _, size in rows]


def collect_garbage(db: Database) -> tuple[int, int]:
    """Remove what nothing refers to. Return the number of objects removed, and their bytes."""
    if db.in_transaction:
        raise UserError("Garbage cannot be collected inside a transaction.")
    with db.holding_objects(alone=True):
        with db.writing():
            db.rows("DELETE FROM views WHERE written < ?", time.time() - _LEFTOVERS_KEPT)
            # A running job has already counted on the results that it found.
            db.rows("""DELETE FROM results WHERE job NOT IN (SELECT id FROM jobs)
                AND pipeline NOT IN (SELECT pipeline FROM jobs WHERE state = 'running')""")
            db.rows("DELETE FROM uses WHERE id NOT IN (SELECT uses FROM results UNION SELECT uses FROM job_uses)")
        live = in_use(db)
        sizes = drop_small_objects(db, live)
        kept = {db.objects.path(digest) for digest in live}
        for name in ("blobs", "incoming"):
            for top, _, files in os.walk(f"{db.folder}/{name}"):
                for path in {f"{top}/{file}" for file in files} - kept:
                    sizes.append(os.path.getsize(path))
                    os.unlink(path)
        _sweep_work(db)
    return len(sizes), sum(sizes)


def _sweep_work(db: Database) -> None:
    """Remove the parcels that killed commands left. A task's may wait for days for its driver to come back."""
    for name in os.listdir(work_folder(db.folder, "")):
        path = work_folder(db.folder, name)
        with contextlib.suppress(FileNotFoundError):
            if is_id(name):
                is_left_over = not records.jobs(db, f"id = ? AND {UNFINISHED}", name)
            else:
                is_left_over = time.time() - os.path.getmtime(path) > _LEFTOVERS_KEPT
            if is_left_over:
                shutil.rmtree(path, ignore_errors=True)


def check(db: Database) -> list[str]:
    """Return every fault in the store. It reads all content."""

    def read(entry: Entry) -> None:
        size = sum(map(len, db.objects.blocks(entry)))
        if size != entry.size:
            raise UserError(f"it has {size} bytes, and should have {entry.size}.")

    with db.holding_objects():
        with db.reading():
            faults = [f"database: {line}" for line in db.column("PRAGMA integrity_check") if line != "ok"]
            for table, row, other, _ in db.rows("PRAGMA foreign_key_check"):
                faults.append(f"database: row {row} of {table} refers to one that is not in {other}.")
            faults = faults or list(_history_faults(db))
        reach(db, roots(db), read, faults.append)
    return faults


_MUST_BE_EMPTY = {
    "SELECT repo || '@' || name FROM tags WHERE NOT deleted AND target NOT IN (SELECT id FROM commits)": (
        "the commit of this tag is gone"
    ),
    "SELECT b.repo || '@' || name FROM branches b JOIN commits c ON c.id = head WHERE c.repo != b.repo": (
        "its head is in another repo"
    ),
    "SELECT c.repo || '@' || c.id FROM commits c JOIN commits p ON p.id = c.parent WHERE p.repo != c.repo": (
        "its parent is in another repo"
    ),
    """SELECT repo || '@' || id FROM commits WHERE epoch IS NOT NULL AND finished IS NULL
        AND id NOT IN (SELECT output_commit FROM jobs)""": "it is open, and no job will finish it",
    f"""SELECT 'job ' || j.id FROM jobs j JOIN commits c ON c.id = output_commit
        WHERE ({UNFINISHED}) != (c.finished IS NULL) OR (state IN ('failure', 'killed')) != (failure != '')""": (
        "its state disagrees with its output commit"
    ),
    """SELECT 'job ' || j.id FROM jobs j WHERE state != 'killed' AND (state = 'held') != EXISTS (
        SELECT 1 FROM provenance JOIN commits c ON c.id = input
        WHERE output = output_commit AND c.finished IS NULL)""": ("its state disagrees with its input commits"),
}


def _history_faults(db: Database) -> Iterator[str]:
    for query, fault in _MUST_BE_EMPTY.items():
        yield from (f"{name}: {fault}." for name in db.column(query))
    try:
        graphlib.TopologicalSorter({id: [parent] for id, parent in db.rows("SELECT id, parent FROM commits")}).prepare()
    except graphlib.CycleError as error:
        yield f"commit {error.args[1][0]}: it is its own ancestor."
        return
    for branch in records.branches(db):
        found = records.readable(db, branch.head)
        if records.head_at(db, branch.repo, branch.name) != (found and found.id):
            yield f"{branch.repo}@{branch.name}: repo:// would read another commit than its head."
    for pipeline in records.pipelines(db, "NOT stopped"):
        heads = {source: head for source in pipeline.spec.sources if (head := head_of(db, *source))}
        output = head_of(db, *pipeline.spec.output)
        if heads and (not output or records.inputs_of(db, output) != heads):
            yield f"pipeline {pipeline.name}: it has no job for the heads of its inputs."
