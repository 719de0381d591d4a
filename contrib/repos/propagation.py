"""What follows from a change, in the same atomic step: branch triggers, output commits and jobs."""

import contextlib
import graphlib
import itertools
import os
import time
from collections.abc import Iterator

from contrib.account import user_name
from contrib.errors import UserError
from contrib.repos import records
from contrib.repos.addresses import is_id, new_id
from contrib.repos.database import Database
from contrib.repos.records import Branch, Commit, Pipeline
from contrib.repos.trees import EMPTY


@contextlib.contextmanager
def changing(db: Database) -> Iterator[None]:
    """Run a transaction. Only the outermost one propagates, so that many changes give one job."""
    outermost = not db.in_transaction
    with db.writing():
        yield
        if outermost:
            _propagate(db)
    if outermost:
        _signal_stopped_jobs(db)


def work_folder(store: str, name: str) -> str:
    """Where the tasks of a job, or one attempt at another task, leave their parcels."""
    return os.path.join(store, "work", name)


def running_marker(store: str, job: str) -> str:
    """Return a file that exists while a job should go on. Datums watch it, so that they need not query the database."""
    return os.path.join(work_folder(store, job), "running")


def _signal_stopped_jobs(db: Database) -> None:
    for job in filter(is_id, os.listdir(work_folder(db.folder, ""))):
        if not records.jobs(db, f"id = ? AND {records.UNFINISHED}", job):
            # The change is already made. A job that does not hear of it has its results dropped.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                os.unlink(running_marker(db.folder, job))


def movers(db: Database) -> list[Pipeline | Branch]:
    """Return the pipelines, and the branches that have triggers, each after all that it follows."""
    by_branch: dict[tuple[str, str], Pipeline | Branch] = {}
    order: graphlib.TopologicalSorter[tuple[str, str]] = graphlib.TopologicalSorter()
    for pipeline in reversed(records.pipelines(db)):
        by_branch[pipeline.spec.output] = pipeline
        order.add(pipeline.spec.output, *pipeline.spec.sources)
    for branch in records.branches(db, "trigger IS NOT NULL"):
        assert branch.trigger
        by_branch[branch.repo, branch.name] = branch
        order.add((branch.repo, branch.name), (branch.repo, branch.trigger.branch))
    try:
        return [by_branch[key] for key in order.static_order() if key in by_branch]
    except graphlib.CycleError as error:
        raise UserError(f"That would make a loop: {' -> '.join(map('@'.join, error.args[1]))}.") from None


def _propagate(db: Database) -> None:
    for mover in movers(db):
        if isinstance(mover, Branch):
            _test_trigger(db, mover)
        elif not mover.stopped:
            _follow_inputs(db, mover)
    _release_jobs(db)
    _note_readable_heads(db)


def head_of(db: Database, repo: str, branch: str) -> str | None:
    head: str | None = db.value("SELECT head FROM branches WHERE repo = ? AND name = ?", repo, branch)
    return head


def set_head(db: Database, repo: str, branch: str, head: str | None) -> None:
    statement = (
        "INSERT INTO branches (repo, name, head) VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET head = excluded.head"
    )
    db.rows(statement, repo, branch, head)


def author() -> str:
    return os.environ.get("GREENPIPE_AUTHOR") or user_name()


def add_commit(db: Database, commit: Commit) -> None:
    commit = commit._replace(author=author())
    db.rows(f"INSERT INTO commits ({', '.join(Commit._fields)}) VALUES ({', '.join('?' * len(commit))})", *commit)
    if commit.branch:
        set_head(db, commit.repo, commit.branch, commit.id)


def _test_trigger(db: Database, branch: Branch) -> None:
    trigger = branch.trigger
    assert trigger
    watched = records.readable(db, head_of(db, branch.repo, trigger.branch))
    head = records.commit(db, branch.head) if branch.head else None
    if not watched or watched.id == branch.tested or (head and not head.finished and not head.epoch):
        return
    db.rows("UPDATE branches SET tested = ? WHERE repo = ? AND name = ?", watched.id, branch.repo, branch.name)
    newer = list(itertools.takewhile(lambda commit: commit.id != branch.head, records.ancestry(db, watched.id)))
    if newer and not newer[-1].parent:  # the two branches have parted
        held = {commit.id for commit in records.ancestry(db, branch.head)}
        newer = [commit for commit in newer if commit.id not in held]
    growth = watched.root.size - records.root_of(records.readable(db, branch.head)).size
    amounts = [(growth, trigger.bytes), (sum(commit.is_readable for commit in newer), trigger.commits)]
    reached = [amount >= needed for amount, needed in amounts if needed]
    is_due = all(reached) if trigger.all else any(reached)
    if newer and is_due:
        set_head(db, branch.repo, branch.name, watched.id)


def _follow_inputs(db: Database, pipeline: Pipeline) -> None:
    heads = {source: head for source in pipeline.spec.sources if (head := head_of(db, *source))}
    last = head_of(db, *pipeline.spec.output)
    if not heads:
        return
    if last and records.commit(db, last).epoch == pipeline.epoch and records.inputs_of(db, last) == heads:
        return
    output, job = new_id(), new_id()
    add_commit(db, Commit(output, *pipeline.spec.output, last, EMPTY.stamp, time.time(), None, "", pipeline.epoch, ""))
    db.for_each("INSERT INTO provenance VALUES (?, ?, ?, ?)", [(output, *key, head) for key, head in heads.items()])
    statement = "INSERT INTO jobs (id, pipeline, version, output_commit, state) VALUES (?, ?, ?, ?, 'held')"
    db.rows(statement, job, pipeline.name, pipeline.version, output)
    db.due.add(job)


def _release_jobs(db: Database) -> None:
    unblocked = """state = 'held' AND NOT EXISTS (SELECT 1 FROM provenance JOIN commits ON commits.id = input
        WHERE output = output_commit AND commits.finished IS NULL)"""
    while jobs := records.jobs(db, unblocked):
        for job in jobs:
            inputs = [records.commit(db, id) for id in records.inputs_of(db, job.output_commit).values()]
            if failed := next((commit for commit in inputs if commit.failure), None):
                end_job(db, job, "failure", f"its input {failed.repo}@{failed.id} failed")
            else:
                db.rows("UPDATE jobs SET state = 'starting' WHERE id = ?", job.id)
                db.due.add(job.id)


def end_job(db: Database, job: records.Job, state: str, reason: str = "", tree: str = EMPTY.stamp) -> None:
    now = time.time()
    statement = "UPDATE jobs SET state = ?, reason = ?, started = coalesce(started, ?), finished = ? WHERE id = ?"
    db.rows(statement, state, reason, now, now, job.id)
    db.rows("UPDATE commits SET tree = ?, failure = ?, finished = ? WHERE id = ?", tree, reason, now, job.output_commit)


def _note_readable_heads(db: Database) -> None:
    """Keep a log of what each branch reads as, so that one number pins every branch for a run."""
    query = """SELECT * FROM (SELECT repo, name, head, (SELECT head FROM readable_heads AS log
        WHERE log.repo = branches.repo AND branch = name ORDER BY serial DESC LIMIT 1) AS noted FROM branches)
        WHERE head IS NOT noted"""
    for repo, branch, head, noted in db.rows(query):
        found = records.readable(db, head)
        now = found.id if found else None
        if now != noted:
            db.rows("INSERT INTO readable_heads (repo, branch, head) VALUES (?, ?, ?)", repo, branch, now)
