"""Cron inputs. There is no daemon, so the ticks that have come due are committed whenever all pending jobs are run."""

import datetime
import functools
from collections.abc import Iterator

from contrib.errors import UserError
from contrib.repos import changes, records
from contrib.repos.database import Database
from contrib.repos.objects import Entry
from contrib.repos.propagation import changing
from contrib.repos.records import Pipeline
from contrib.repos.spec import Cron
from contrib.repos.trees import EMPTY

_NAME = "%Y-%m-%dT%H:%M:%SZ"
_MOST_JOBS = 100
"""When more ticks than this were missed, they share one commit and one job."""
_MOST_TICKS = 100_000


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


def _last_tick(db: Database, pipeline: Pipeline, cron: Cron) -> datetime.datetime:
    root = records.root_of(records.resolve(db, cron.repo, "master"))
    for name in reversed(db.trees.children(root)):
        try:
            return datetime.datetime.strptime(name, _NAME).replace(tzinfo=datetime.UTC)
        except ValueError:
            continue
    return cron.start or datetime.datetime.fromtimestamp(int(pipeline.created), datetime.UTC)


def due(db: Database, pipeline: Pipeline, cron: Cron) -> Iterator[datetime.datetime]:
    """Yield the ticks that have passed and are not committed, the oldest first."""
    moment = _last_tick(db, pipeline, cron)
    now = _now()
    for _ in range(_MOST_TICKS):
        moment = cron.after(moment)
        if moment > now:
            return
        yield moment


def _with_ticks(db: Database, cron: Cron, moments: list[datetime.datetime], root: Entry) -> Entry:
    if cron.overwrite:
        root = EMPTY
        moments = moments[-1:]
    empty_file = db.objects.settled(b"")
    return db.trees.changed(root, {moment.astimezone(datetime.UTC).strftime(_NAME): empty_file for moment in moments})


def _commit(db: Database, cron: Cron, moments: list[datetime.datetime]) -> None:
    changes.edit_files(db, cron.repo, "master", records.TICK, functools.partial(_with_ticks, db, cron, moments))


def commit_due(db: Database) -> None:
    """Give each tick that has come due a commit of its own, and so a job."""
    for pipeline in records.pipelines(db, "NOT stopped"):
        for cron in pipeline.spec.input.crons():
            while any(due(db, pipeline, cron)):
                with changing(db):
                    moments = list(due(db, pipeline, cron))  # another command may have been quicker
                    if len(moments) <= _MOST_JOBS:
                        moments = moments[:1]
                    if moments:
                        _commit(db, cron, moments)


def tick_now(db: Database, name: str) -> None:
    pipeline = records.pipeline(db, name)
    crons = list(pipeline.spec.input.crons())
    if not crons:
        raise UserError(f"The pipeline {name} has no cron input. Use `run pipeline {name}`.")
    for cron in crons:
        _commit(db, cron, [*due(db, pipeline, cron), _now()])
