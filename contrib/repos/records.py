"""What the database says of repos, commits, branches, pipelines and jobs."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from contrib.errors import UserError, did_you_mean
from contrib.repos.addresses import is_id
from contrib.repos.database import Database
from contrib.repos.objects import Entry
from contrib.repos.spec import Spec, Trigger, decode_spec, decode_trigger
from contrib.repos.trees import EMPTY

T = TypeVar("T")
_REF = re.compile(r"([^.^~]+)(?:(\^+|~+)|[\^~]([0-9]{1,9})|\.([1-9][0-9]{0,8}))?").fullmatch
NOW = 1 << 62
UNFINISHED = "state IN ('held', 'starting', 'running')"
"""A job is held, and not listed, until all its input commits are finished."""
STOPPED = "it was stopped"
TICK = "A cron tick"
"""The description of each commit that a cron input makes."""


class Repo(NamedTuple):
    name: str
    created: float
    description: str


class Commit(NamedTuple):
    id: str
    repo: str
    branch: str
    """The branch that it was made on."""
    parent: str | None
    tree: str
    started: float
    finished: float | None
    description: str
    epoch: str | None
    """For a pipeline's output, the pipeline's epoch at the time."""
    failure: str
    """Why its job gave it no data."""
    code: str | None = None
    """A digest of the transform, scripts and image that its job ran."""
    author: str = ""
    """Who made it, or made the change that started its job. Release 0.1.0 recorded nobody."""
    code_tree: str | None = None
    """The copy of the spec and scripts that its job ran."""

    @property
    def root(self) -> Entry:
        return Entry.from_stamp(self.tree)

    @property
    def is_readable(self) -> bool:
        return self.finished is not None and not self.failure


class Branch(NamedTuple):
    repo: str
    name: str
    head: str | None
    trigger: Trigger | None
    tested: str | None
    """The last commit that its trigger was tested on."""


class Tag(NamedTuple):
    repo: str
    name: str
    target: str
    """The id of its commit."""
    author: str
    created: float
    description: str
    deleted: bool
    """A deleted tag is remembered, so that its name never means another commit."""


class Pipeline(NamedTuple):
    name: str
    version: int
    spec: Spec
    created: float
    salt: str
    """Part of every datum's identity: a new one reprocesses them all."""
    epoch: str
    """Part of every output's provenance: a new one gives a job on the same inputs."""
    stopped: bool
    home: str
    """The folder that the paths in its spec start from. A relative one starts from the store's parent."""


class Job(NamedTuple):
    id: str
    pipeline: str
    version: int
    output_commit: str
    state: str
    reason: str
    started: float | None
    finished: float | None
    restarts: int
    processed: int
    skipped: int
    recovered: int
    failed: int
    total: int
    bytes_in: int
    bytes_out: int

    @property
    def progress(self) -> str:
        recovered = f" + {self.recovered}" if self.recovered else ""
        return f"{self.processed} + {self.skipped}{recovered} / {self.total}"


def _select(db: Database, table: str, fields: Iterable[str], where: str, values: tuple[Any, ...]) -> list[Any]:
    """Return the matching rows, the newest first."""
    return db.rows(f"SELECT {', '.join(fields)} FROM {table} WHERE {where} ORDER BY rowid DESC", *values)


def repos(db: Database, where: str = "1", *values: Any) -> list[Repo]:
    return [Repo(*row) for row in _select(db, "repos", Repo._fields, where, values)]


def commits(db: Database, where: str = "1", *values: Any) -> list[Commit]:
    return [Commit(*row) for row in _select(db, "commits", Commit._fields, where, values)]


def branches(db: Database, where: str = "1", *values: Any) -> list[Branch]:
    rows = _select(db, "branches", Branch._fields, where, values)
    return [Branch(repo, name, head, text and decode_trigger(text), tested) for repo, name, head, text, tested in rows]


def tags(db: Database, where: str = "1", *values: Any) -> list[Tag]:
    return [Tag(*row) for row in _select(db, "tags", Tag._fields, where, values)]


def tag(db: Database, repo_name: str, name: str) -> Tag:
    def known() -> list[str]:
        return [other.name for other in tags(db, "repo = ? AND NOT deleted", repo(db, repo_name).name)]

    found = tags(db, "repo = ? AND name = ? AND NOT deleted", repo_name, name)
    return _the(found, f"{repo_name} has no tag {name!r}", name, known)


def pipelines(db: Database, where: str = "1", *values: Any) -> list[Pipeline]:
    found = [Pipeline(*row) for row in _select(db, "pipelines", Pipeline._fields, where, values)]
    return [item._replace(spec=decode_spec(item.spec), stopped=bool(item.stopped)) for item in found]


def jobs(db: Database, where: str = "1", *values: Any) -> list[Job]:
    return [Job(*row) for row in _select(db, "jobs", Job._fields, where, values)]


def _the(found: list[T], missing: str, name: str = "", known: Callable[[], list[str]] = list) -> T:
    if not found:
        raise UserError(f"{missing}.{did_you_mean(name, known())}")
    return found[0]


def repo(db: Database, name: str) -> Repo:
    return _the(repos(db, "name = ?", name), f"There is no repo {name!r}", name, lambda: [r.name for r in repos(db)])


def pipeline(db: Database, name: str) -> Pipeline:
    found = pipelines(db, "name = ?", name)
    return _the(found, f"There is no pipeline {name!r}", name, lambda: [other.name for other in pipelines(db)])


def job(db: Database, id: str) -> Job:
    return _the(jobs(db, "id = ?", id), f"There is no job {id!r}")


def commit(db: Database, id: str) -> Commit:
    return _the(commits(db, "id = ?", id), f"Commit {id} has been deleted")


def branch(db: Database, repo_name: str, name: str) -> Branch:
    def known() -> list[str]:
        return [other.name for other in branches(db, "repo = ?", repo(db, repo_name).name)]

    found = branches(db, "repo = ? AND name = ?", repo_name, name)
    return _the(found, f"{repo_name} has no branch {name!r}", name, known)


def ancestry(db: Database, id: str | None) -> Iterator[Commit]:
    """Yield a commit, its parent, and so on."""
    while id:
        yield (found := commit(db, id))
        id = found.parent


def readable(db: Database, id: str | None) -> Commit | None:
    """Return the commit, or the last one before it that is finished and did not fail."""
    query = """WITH RECURSIVE back(id) AS (
        SELECT ? UNION ALL SELECT parent FROM back JOIN commits USING (id) WHERE finished IS NULL OR failure != '')
        SELECT id FROM back"""
    return next(iter(commits(db, f"id IN ({query}) AND finished IS NOT NULL AND failure = ''", id)), None)


def head_at(db: Database, repo_name: str, name: str, moment: int = NOW) -> str | None:
    """Return the commit that a branch read as at a moment, which is a serial number of `readable_heads`."""
    query = "SELECT head FROM readable_heads WHERE repo = ? AND branch = ? AND serial <= ? ORDER BY serial DESC LIMIT 1"
    head: str | None = db.value(query, repo_name, name, moment)
    return head


def root_of(found: Commit | None) -> Entry:
    return found.root if found else EMPTY


def untagged(db: Database, repo_name: str, ref: str) -> str:
    """If a ref starts with a tag, put the id of the tag's commit in its place."""
    name = re.split(r"[\^~]", ref)[0]
    for found in tags(db, "repo = ? AND name = ?", repo_name, name):
        if found.deleted:
            raise UserError(f"The tag {repo_name}@{name} was deleted. It named the commit {found.target}.")
        return found.target + ref.removeprefix(name)
    if "." in name and not _REF(name):
        tag(db, repo_name, name)  # no branch has such a name, so say that the tag is missing
    return ref


def split_ref(ref: str) -> tuple[str, str]:
    """Return the branch or id, and the ancestry marks after it."""
    match = _REF(ref)
    if not match:
        raise UserError(f"{ref!r} is not a branch or a commit. Ancestors are written master^, master~2 or master.1.")
    return match[1], ref[len(match[1]) :]


def is_branch(db: Database, repo_name: str, ref: str) -> bool:
    ref = untagged(db, repo_name, ref)
    return not split_ref(ref)[1] and not is_id(ref)


def follow(db: Database, repo_name: str, ref: str, start: str | None) -> Commit | None:
    """Return the commit that the marks of `ref` lead to from `start`."""
    if not (marks := split_ref(ref)[1]):
        return commit(db, start) if start else None
    steps = int(marks[1:]) if marks[-1].isdigit() else len(marks)
    history = reversed(list(ancestry(db, start))) if marks[0] == "." else ancestry(db, start)
    for step, found in enumerate(history, marks[0] == "."):
        if step == steps:
            return found
    raise UserError(f"{repo_name}@{ref}: the history is not that long.")


def resolve(db: Database, repo_name: str, ref: str) -> Commit | None:
    """Return the commit that a ref names, or None for a branch that has no head."""
    ref = untagged(db, repo_name, ref)
    base = split_ref(ref)[0]
    if not is_id(base):
        return follow(db, repo_name, ref, branch(db, repo_name, base).head)
    if not commits(db, "id = ? AND repo = ?", base, repo(db, repo_name).name):
        raise UserError(f"{repo_name} has no commit {base}.")
    return follow(db, repo_name, ref, base)


def existing(db: Database, repo_name: str, ref: str) -> Commit:
    if found := resolve(db, repo_name, ref):
        return found
    raise UserError(f"{repo_name}@{ref} has no commit yet.")


def why_unreadable(found: Commit) -> str:
    if found.failure:
        return f"its job failed: {found.failure}"
    return "its job has not finished" if found.epoch else "it is still open"


def inputs_of(db: Database, output: str) -> dict[tuple[str, str], str]:
    """Return the commit of each (repo, branch) that an output commit was made from."""
    rows = db.rows("SELECT repo, branch, input FROM provenance WHERE output = ?", output)
    return {(repo_name, name): id for repo_name, name, id in rows}


def provenance(db: Database, id: str) -> list[Commit]:
    """Return every commit that this one derives from."""
    above = """WITH RECURSIVE above(id) AS (
        SELECT input FROM provenance WHERE output = ? UNION SELECT input FROM provenance JOIN above ON output = id)"""
    return commits(db, f"id IN ({above} SELECT id FROM above)", id)


def derived(db: Database, ids: list[str]) -> list[Commit]:
    """Return the commits that derive from every one of these, the oldest first."""
    below = """WITH RECURSIVE below(id) AS (
        SELECT output FROM provenance WHERE input = ? UNION SELECT output FROM provenance JOIN below ON input = id)"""
    where = " AND ".join([f"id IN ({below} SELECT id FROM below)"] * len(ids))
    return commits(db, where or "0", *ids)[::-1]
