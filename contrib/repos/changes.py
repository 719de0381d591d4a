"""Every change that a user can ask for. The arguments are plain values, so that a transaction can keep them."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from contrib.errors import UserError
from contrib.repos import records, splitting
from contrib.repos.addresses import check_tag_name, checked_name, joined, new_id, split_path
from contrib.repos.database import Database
from contrib.repos.globs import named
from contrib.repos.objects import Entry
from contrib.repos.propagation import add_commit, author, end_job, head_of, movers, set_head
from contrib.repos.records import UNFINISHED, Commit
from contrib.repos.spec import Spec, Trigger, decode_spec, decode_trigger, encoded

Change = TypeVar("Change", bound=Callable[..., Any])
BY_NAME: dict[str, Callable[..., Any]] = {}
"""The names and arguments are stored with open transactions, so they are part of the store's format."""


def _change(function: Change) -> Change:
    BY_NAME[function.__name__] = function
    return function


# Repos and branches


@_change
def create_repo(db: Database, repo: str, description: str) -> None:
    if records.repos(db, "name = ?", checked_name(repo, "repo")):
        raise UserError(f"The repo {repo} already exists.")
    db.rows("INSERT INTO repos VALUES (?, ?, ?)", repo, time.time(), description)


@_change
def update_repo(db: Database, repo: str, description: str) -> None:
    db.rows("UPDATE repos SET description = ? WHERE name = ?", description, records.repo(db, repo).name)


@_change
def delete_repo(db: Database, repo: str, force: bool) -> None:
    if records.pipelines(db, "name = ?", records.repo(db, repo).name):
        raise UserError(f"{repo} is a pipeline's output. Use `delete pipeline {repo}`.")
    _check_untagged(records.tags(db, "repo = ? AND NOT deleted", repo))
    _let_go(db, repo, None, force)
    db.rows("DELETE FROM repos WHERE name = ?", repo)


def _let_go(db: Database, repo: str, branch: str | None, force: bool) -> None:
    """Stop the pipelines that read what is about to be deleted."""
    for pipeline in records.pipelines(db):
        if any(source[0] == repo and branch in (None, source[1]) for source in pipeline.spec.sources):
            if not force:
                what = f"{repo}@{branch}" if branch else repo
                raise UserError(f"The pipeline {pipeline.name} reads {what}. Delete it first, or stop it with --force.")
            stop_pipeline(db, pipeline.name)


def check_not_output(db: Database, repo: str, branch: str) -> None:
    if any(pipeline.spec.output_branch == branch for pipeline in records.pipelines(db, "name = ?", repo)):
        raise UserError(f"{repo}@{branch} is a pipeline's output branch, which only its jobs can change.")


def _ensure_branch(db: Database, repo: str, branch: str) -> None:
    records.repo(db, repo)
    for tag in records.tags(db, "repo = ?", repo):
        if tag.name == branch:
            raise UserError(f"{repo}@{branch} is the name of a tag, which never moves. Give the branch another name.")
        if _hides(tag.name, branch):
            raise UserError(f"{repo} has the tag {tag.name}, which would read as a commit of a branch {branch}.")
    db.rows("INSERT OR IGNORE INTO branches (repo, name) VALUES (?, ?)", repo, checked_name(branch, "branch"))


def _set_trigger(db: Database, repo: str, branch: str, trigger: Trigger) -> None:
    check_not_output(db, repo, branch)
    _ensure_branch(db, repo, trigger.branch)
    seen = records.readable(db, head_of(db, repo, trigger.branch))
    statement = "UPDATE branches SET trigger = ?, tested = ? WHERE repo = ? AND name = ?"
    db.rows(statement, encoded(trigger), seen and seen.id, repo, branch)
    movers(db)


@_change
def create_branch(db: Database, repo: str, branch: str, head: str, trigger: str) -> None:
    commit = records.existing(db, repo, head) if head else None
    _ensure_branch(db, repo, branch)
    if commit and commit.id != head_of(db, repo, branch):
        check_not_output(db, repo, branch)
        set_head(db, repo, branch, commit.id)
    if trigger:
        _set_trigger(db, repo, branch, decode_trigger(trigger))


@_change
def delete_branch(db: Database, repo: str, branch: str, force: bool) -> None:
    check_not_output(db, repo, records.branch(db, repo, branch).name)
    _let_go(db, repo, branch, force)
    for other in records.branches(db, "repo = ?", repo):
        if other.trigger and other.trigger.branch == branch:
            if not force:
                raise UserError(f"The trigger of {repo}@{other.name} watches {branch}. Remove it with --force.")
            db.rows("UPDATE branches SET trigger = NULL WHERE repo = ? AND name = ?", repo, other.name)
    db.rows("DELETE FROM branches WHERE repo = ? AND name = ?", repo, branch)


# Tags


def _hides(tag: str, branch: str) -> bool:
    """Say whether a tag's name also means something on a branch, as v1.2 means the second commit of v1."""
    stem, _, number = tag.partition(".")
    return tag == branch or (stem == branch and number.isdecimal() and not number.startswith("0"))


def _check_untagged(tags: list[records.Tag]) -> None:
    if tags:
        name = f"{tags[0].repo}@{tags[0].name}"
        raise UserError(f"That would delete the commit of the tag {name}. Use `delete tag {name} --force` first.")


@_change
def create_tag(db: Database, repo: str, tag: str, head: str, description: str) -> None:
    check_tag_name(tag)
    commit = records.existing(db, repo, head)
    if not commit.is_readable:
        raise UserError(f"{repo}@{head} cannot be tagged: {records.why_unreadable(commit)}.")
    for branch in records.branches(db, "repo = ?", repo):
        if _hides(tag, branch.name):
            raise UserError(f"{repo}@{tag} already names a commit of the branch {branch.name}. Choose another name.")
    for earlier in records.tags(db, "repo = ? AND name = ?", repo, tag):
        if earlier.target != commit.id:
            raise UserError(f"The tag {repo}@{tag} was given to {earlier.target}, and a tag never moves.")
        if not earlier.deleted:
            return
    row = records.Tag(repo, tag, commit.id, author(), time.time(), description, deleted=False)
    db.rows("INSERT OR REPLACE INTO tags VALUES (?, ?, ?, ?, ?, ?, ?)", *row)


@_change
def delete_tag(db: Database, repo: str, tag: str, force: bool) -> None:
    records.tag(db, repo, tag)
    if not force:
        raise UserError(f"Others may cite {repo}@{tag}, and its name can never be used again. Pass --force.")
    db.rows("UPDATE tags SET deleted = 1 WHERE repo = ? AND name = ?", repo, tag)


# Commits and files


@_change
def start_commit(db: Database, repo: str, branch: str, id: str, parent: str, description: str) -> None:
    records.repo(db, repo)
    if branch:
        _ensure_branch(db, repo, branch)
        check_not_output(db, repo, branch)
    before = records.existing(db, repo, parent).id if parent else head_of(db, repo, branch)
    last = records.commit(db, before) if before else None
    if last and not last.finished:
        why = records.why_unreadable(last)
        raise UserError(f"{repo}@{parent or branch} is at {before}, and {why}. Finish it first.")
    tree = records.root_of(records.readable(db, before)).stamp
    add_commit(db, Commit(id, repo, branch, before, tree, time.time(), None, description, None, ""))


def _open_commit(db: Database, repo: str, ref: str) -> Commit:
    commit = records.existing(db, repo, ref)
    if commit.finished:
        raise UserError(f"{repo}@{commit.id} is already finished.")
    if commit.epoch:
        raise UserError(f"{repo}@{ref} is the output of a job that has not finished. Run `greenpipe data run`.")
    return commit


@_change
def finish_commit(db: Database, repo: str, ref: str, description: str) -> None:
    commit = _open_commit(db, repo, ref)
    statement = "UPDATE commits SET finished = ?, description = ? WHERE id = ?"
    db.rows(statement, time.time(), description or commit.description, commit.id)


@_change
def delete_commit(db: Database, repo: str, ref: str) -> None:
    commit = records.existing(db, repo, ref)
    if commit.epoch and records.inputs_of(db, commit.id):
        raise UserError(f"{repo}@{commit.id} was made by a pipeline. Delete the input commit that it came from.")
    derived = """WITH RECURSIVE derived(id) AS (SELECT ? UNION SELECT output FROM provenance JOIN derived ON input = id)
        SELECT id FROM derived"""
    for id in db.column(derived, commit.id):
        _check_untagged(records.tags(db, "target = ? AND NOT deleted", id))
        parent = records.commit(db, id).parent
        db.rows("UPDATE branches SET head = ? WHERE head = ?", parent, id)
        db.rows("UPDATE commits SET parent = ? WHERE parent = ?", parent, id)
        db.rows("DELETE FROM commits WHERE id = ?", id)


def edit_files(db: Database, repo: str, ref: str, description: str, edit: Callable[[Entry], Entry]) -> str:
    """Change the open commit, or else make one finished commit. Return its id."""
    check_not_output(db, repo, ref)
    if records.untagged(db, repo, ref) != ref:
        raise UserError(f"{repo}@{ref} is a tag, whose files never change. Write to a branch.")
    head = head_of(db, repo, ref)
    is_open = head is not None and records.commit(db, head).finished is None
    finished = None
    if records.is_branch(db, repo, ref) and not is_open:
        start_commit(db, repo, ref, new_id(), "", description)
        finished = time.time()
    commit = _open_commit(db, repo, ref)
    statement = "UPDATE commits SET tree = ?, finished = ?, description = ? WHERE id = ?"
    db.rows(statement, edit(commit.root).stamp, finished, description or commit.description, commit.id)
    return commit.id


@_change
def put_file(
    db: Database,
    repo: str,
    ref: str,
    tree: str,
    append: bool,
    description: str,
    whole: Sequence[str] = (),
    split: bool = False,
) -> str:
    """Each folder in `whole` replaces what lay at its path. With `split`, those folders hold the pieces of files."""

    def laid_over(root: Entry) -> Entry:
        new = Entry.from_stamp(tree)
        for parts in map(split_path, whole):
            if split:
                splitting.check_place(db.trees, root, parts, append=append)
            if append:
                new = splitting.numbered_after(db.trees, root, new, parts)
            else:
                root = db.trees.replaced(root, parts, None)
        return db.trees.overlaid(root, new, append=append)

    return edit_files(db, repo, ref, description, laid_over)


@_change
def delete_file(db: Database, repo: str, ref: str, path: str) -> str:
    def without(root: Entry) -> Entry:
        if not (doomed := named(db.trees, root, path)):
            raise UserError(f"{repo}@{ref} has no file {joined(split_path(path))}.")
        by_folder: dict[tuple[str, ...], dict[str, None]] = {}
        for parts, _ in doomed:
            if not parts:
                return db.trees.replaced(root, (), None)
            by_folder.setdefault(parts[:-1], {})[parts[-1]] = None
        for parts, names in by_folder.items():
            if folder := db.trees.find(root, parts):
                root = db.trees.replaced(root, parts, db.trees.changed(folder, names))
        return root

    records.existing(db, repo, ref)
    return edit_files(db, repo, ref, "", without)


# Pipelines and jobs


def _kill_jobs(db: Database, pipeline: str, reason: str) -> None:
    for job in records.jobs(db, f"pipeline = ? AND {UNFINISHED}", pipeline):
        end_job(db, job, "killed", reason)


def _connect(db: Database, spec: Spec) -> None:
    """Make the branches that a pipeline reads and writes."""
    _ensure_branch(db, *spec.output)
    output = records.branch(db, *spec.output)
    if output.trigger or (output.head and not records.commit(db, output.head).epoch):
        raise UserError(
            f"{output.repo}@{output.name} has commits or a trigger of its own, so no pipeline can write it."
        )
    for cron in spec.input.crons():
        if not records.repos(db, "name = ?", cron.repo):
            create_repo(db, cron.repo, f"Cron tick repo for pipeline {spec.pipeline.name}.")
        check_not_output(db, cron.repo, "master")
    for leaf in spec.input.leaves():
        _ensure_branch(db, *leaf.source)
        if leaf.trigger and leaf.trigger != records.branch(db, *leaf.source).trigger:
            _set_trigger(db, *leaf.source, leaf.trigger)
    movers(db)


def _has_own_commits(db: Database, repo: str) -> bool:
    return bool(db.value("SELECT 1 FROM commits WHERE repo = ? AND epoch IS NULL LIMIT 1", repo))


@_change
def create_pipeline(db: Database, pipeline: str, spec: str, home: str) -> None:
    if records.pipelines(db, "name = ?", pipeline):
        raise UserError(f"The pipeline {pipeline} already exists. Use `update pipeline`.")
    if _has_own_commits(db, pipeline):
        raise UserError(f"The repo {pipeline} already holds data. Give the pipeline another name.")
    if not records.repos(db, "name = ?", pipeline):
        create_repo(db, pipeline, f"Output repo for pipeline {pipeline}.")
    statement = "INSERT INTO pipelines (name, version, spec, created, salt, epoch, home) VALUES (?, 1, ?, ?, ?, ?, ?)"
    db.rows(statement, pipeline, spec, time.time(), new_id(), new_id(), home)
    _connect(db, decode_spec(spec))


@_change
def update_pipeline(db: Database, pipeline: str, spec: str, home: str, reprocess: bool) -> None:
    if not records.pipelines(db, "name = ?", pipeline):
        create_pipeline(db, pipeline, spec, home)
        return
    _kill_jobs(db, pipeline, "the pipeline was updated")
    statement = "UPDATE pipelines SET version = version + 1, spec = ?, home = ?, epoch = ? WHERE name = ?"
    db.rows(statement, spec, home, new_id(), pipeline)
    if reprocess:
        db.rows("UPDATE pipelines SET salt = ? WHERE name = ?", new_id(), pipeline)
        db.rows("DELETE FROM results WHERE pipeline = ?", pipeline)
    _connect(db, decode_spec(spec))


@_change
def delete_pipeline(db: Database, pipeline: str, keep_repo: bool, force: bool) -> None:
    spec = records.pipeline(db, pipeline).spec
    _kill_jobs(db, pipeline, "the pipeline was deleted")
    if not keep_repo and not force and _has_own_commits(db, pipeline):
        raise UserError(f"The repo {pipeline} also holds commits that no job made. Pass --keep-repo or --force.")
    db.rows("DELETE FROM pipelines WHERE name = ?", pipeline)
    if not keep_repo:
        delete_repo(db, pipeline, force)
        for cron in spec.input.crons():
            if _is_unused_tick_repo(db, cron.repo):
                delete_repo(db, cron.repo, force=False)


def _is_unused_tick_repo(db: Database, repo: str) -> bool:
    """Say whether a repo holds only cron ticks, which no pipeline reads."""
    if any(source[0] == repo for other in records.pipelines(db) for source in other.spec.sources):
        return False
    is_tagged = records.tags(db, "repo = ? AND NOT deleted", repo)
    holds_more = records.commits(db, "repo = ? AND description != ?", repo, records.TICK)
    return bool(records.repos(db, "name = ?", repo)) and not is_tagged and not holds_more


@_change
def stop_pipeline(db: Database, pipeline: str) -> None:
    _kill_jobs(db, records.pipeline(db, pipeline).name, "the pipeline was stopped")
    db.rows("UPDATE pipelines SET stopped = 1 WHERE name = ?", pipeline)


@_change
def start_pipeline(db: Database, pipeline: str) -> None:
    spec = records.pipeline(db, pipeline).spec
    _connect(db, spec)
    db.rows("UPDATE pipelines SET stopped = 0 WHERE name = ?", pipeline)
    if (head := head_of(db, *spec.output)) and records.commit(db, head).failure:
        run_pipeline(db, pipeline)


@_change
def run_pipeline(db: Database, pipeline: str) -> None:
    if records.pipeline(db, pipeline).stopped:
        raise UserError(f"The pipeline {pipeline} is stopped. Use `start pipeline {pipeline}`.")
    db.rows("UPDATE pipelines SET epoch = ? WHERE name = ?", new_id(), pipeline)


@_change
def stop_job(db: Database, job: str) -> None:
    if (found := records.job(db, job)).finished:
        raise UserError(f"Job {job} has already ended.")
    end_job(db, found, "killed", records.STOPPED)


@_change
def delete_job(db: Database, job: str) -> None:
    if not records.job(db, job).finished:
        stop_job(db, job)
    db.rows("DELETE FROM jobs WHERE id = ?", job)
