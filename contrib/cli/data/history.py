"""Repos, branches, tags and commits."""

import functools
from typing import Any

import click

from contrib.cli.data.printing import ago, inspection, printed, size, stamp, table
from contrib.cli.data.verbs import changes, forward, reads, runs_jobs, verb
from contrib.repos import records
from contrib.repos.api import JobsFailed, Store
from contrib.repos.records import Branch, Commit, Repo, Tag

_address = click.argument("address", metavar="REPO@REF")
_branch_address = click.argument("address", metavar="REPO@BRANCH")
_repo_name = click.argument("repo")
_description = click.option("-d", "--description", default="", help="What the repo holds.")
_force = click.option("-f", "--force", is_flag=True, help="Stop the pipelines that read it.")
_message = click.option("-m", "--message", "--description", default="", help="The commit's description.")

forward("create repo", _repo_name, _description)
forward("update repo", _repo_name, _description)
forward("delete repo", _repo_name, _force)
forward("delete branch", _branch_address, _force)
forward("finish commit", _address, _message)
forward("delete commit", _address)


def _repo(store: Store, repo: Repo) -> dict[str, Any]:
    branches = [branch.name for branch in store.list_branches(repo.name)]
    return repo._asdict() | {
        "created": stamp(repo.created),
        "size_bytes": store.size_of(repo.name),
        "branches": branches,
    }


@verb("list repo")
@printed
@reads
def list_repo(store: Store) -> None:
    """List the repos."""
    table(
        "NAME|CREATED|SIZE (MASTER)|DESCRIPTION",
        store.list_repos(),
        lambda repo: (repo.name, ago(repo.created), size(store.size_of(repo.name)), repo.description),
        functools.partial(_repo, store),
    )


inspection("repo", "REPO", "Show a repo.", lambda store, repo: _repo(store, store.inspect_repo(repo)))


@verb("create branch")
@_branch_address
@click.option("--head", default="", help="The branch or commit to point it at.")
@click.option("-t", "--trigger", help="Follow this branch whenever a condition holds.")
@click.option("--trigger-size", help="Condition: it has grown by this much, such as 100MB.")
@click.option("--trigger-commits", type=click.IntRange(1), help="Condition: it has this many new commits.")
@click.option("--trigger-all", is_flag=True, help="Both conditions must hold.")
@changes
def create_branch(store: Store, address: str, head: str, trigger: str | None, **conditions: Any) -> None:
    """Create a branch, or move one: `create branch edges@master --head dev`."""
    given = {name.removeprefix("trigger_"): value for name, value in conditions.items() if value}
    if given and not trigger:
        raise click.UsageError("Name the branch to follow with --trigger.")
    store.create_branch(address, head, trigger={"branch": trigger, **given} if trigger else None)


def _branch(branch: Branch) -> dict[str, Any]:
    return {
        "repo": branch.repo,
        "name": branch.name,
        "head": branch.head,
        "trigger": branch.trigger and str(branch.trigger),
    }


@verb("list branch")
@_repo_name
@printed
@reads
def list_branch(store: Store, repo: str) -> None:
    """List a repo's branches."""
    table("BRANCH|HEAD|TRIGGER", store.list_branches(repo), lambda item: (item.name, item.head, item.trigger), _branch)


inspection("branch", "REPO@BRANCH", "Show a branch.", lambda store, address: _branch(store.inspect_branch(address)))


_tag_address = click.argument("address", metavar="REPO@TAG")
forward(
    "create tag",
    _tag_address,
    click.option("--head", default="master", show_default=True, help="The branch or commit to name."),
    click.option("-m", "--message", default="", help="The tag's description."),
)
forward("delete tag", _tag_address, click.option("-f", "--force", is_flag=True, help="Yes, really."))


def _tag(tag: Tag) -> dict[str, Any]:
    return {
        "repo": tag.repo,
        "name": tag.name,
        "commit": tag.target,
        "author": tag.author,
        "created": stamp(tag.created),
        "description": tag.description,
    }


@verb("list tag")
@_repo_name
@printed
@reads
def list_tag(store: Store, repo: str) -> None:
    """List a repo's tags."""

    def row(tag: Tag) -> tuple[object, ...]:
        return tag.name, tag.target, ago(tag.created), tag.author, tag.description

    table("TAG|COMMIT|CREATED|AUTHOR|DESCRIPTION", store.list_tags(repo), row, _tag)


inspection("tag", "REPO@TAG", "Show a tag.", lambda store, address: _tag(store.inspect_tag(address)))


@verb("start commit")
@click.argument("address", metavar="REPO[@BRANCH]")
@click.option("-p", "--parent", default="", help="The parent, if not the branch's head.")
@_message
@changes
def start_commit(store: Store, address: str, parent: str, message: str) -> None:
    """Open a commit and print its id. No job starts until it is finished."""
    click.echo(store.start_commit(address, parent=parent, message=message))


def _commit(store: Store, commit: Commit) -> dict[str, Any]:
    return {
        **{name: getattr(commit, name) for name in ("id", "repo", "branch", "parent", "description", "failure")},
        "author": commit.author,
        "tags": [tag.name for tag in records.tags(store.db, "target = ? AND NOT deleted", commit.id)],
        "code": commit.code or "",
        "started": stamp(commit.started),
        "finished": stamp(commit.finished),
        "size_bytes": commit.root.size,
        "provenance": [f"{other.repo}@{other.id}" for other in store.provenance(commit)],
    }


def _commit_row(commit: Commit) -> tuple[object, ...]:
    return (
        commit.repo,
        commit.branch or None,
        commit.id,
        ago(commit.finished),
        size(commit.root.size),
        commit.author or None,
        commit.description or commit.failure,
    )


def _print_commits(store: Store, commits: list[Commit]) -> None:
    header = "REPO|BRANCH|COMMIT|FINISHED|SIZE|AUTHOR|DESCRIPTION"
    table(header, commits, _commit_row, functools.partial(_commit, store))


def check_succeeded(commits: list[Commit]) -> None:
    failures = [f"{commit.repo}@{commit.id} has no data: {commit.failure}." for commit in commits if commit.failure]
    if failures:
        raise JobsFailed("\n".join(failures))


flushed_commits = click.argument("addresses", metavar="REPO@REF...", nargs=-1, required=True)


@verb("flush commit")
@flushed_commits
@click.option("-r", "--repos", multiple=True, help="Only the commits in this repo.")
@printed
@runs_jobs
def flush_commit(store: Store, addresses: tuple[str, ...], repos: tuple[str, ...]) -> None:
    """Run or wait for the jobs that derive from all of these commits, and list their outputs."""
    commits = store.flush_commit(*addresses, repos=repos)
    _print_commits(store, commits)
    check_succeeded(commits)


@verb("list commit")
@click.argument("address", metavar="REPO[@REF]")
@click.option("-f", "--from", "since", default="", help="Only the commits after this one.")
@click.option("-n", "--number", type=click.IntRange(0), default=0, help="At most this many.")
@printed
@reads
def list_commit(store: Store, address: str, since: str, number: int) -> None:
    """List a repo's commits, or a branch's history."""
    _print_commits(store, store.list_commits(address, since=since, number=number))


inspection(
    "commit",
    "REPO@REF",
    "Show a commit, with every commit that it derives from.",
    lambda store, address: _commit(store, store.inspect_commit(address)),
)


def _code(store: Store, address: str) -> dict[str, Any]:
    about, files = store.inspect_code(address)
    return {
        "code": store.inspect_commit(address).code,
        "files": {name: entry.digest.hex() for name, entry in files.items()},
        "left_out": about.left_out,
        "image": about.image,
        "image_identity": about.image_identity,
        "spec": about.spec,
    }


inspection("code", "REPO@REF", "Show the spec, scripts and image that made a commit.", _code)


@verb("get code")
@_address
@click.option("-o", "--output", required=True, help="A new or empty folder.")
@reads
def get_code(store: Store, address: str, output: str) -> None:
    """Copy out the scripts and spec that made a commit, and print the spec's path."""
    click.echo(store.get_code(address, output))
    left_out = store.inspect_code(address)[0].left_out
    if left_out:
        click.echo(f"These were private, so the store has no copy: {', '.join(left_out)}.", err=True)
