"""The tree of verbs, and the flags and the store that its commands share."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import click

from contrib.repos import transactions
from contrib.repos.api import Store
from contrib.repos.browsing import explained
from contrib.repos.settings import has_store

Function = Callable[..., None]
_VERBS = {
    "copy": "Copy files within the store.",
    "create": "Create a repo, branch, tag, pipeline or secret.",
    "delete": "Delete a repo, branch, tag, commit, file, pipeline, job, secret or transaction.",
    "diff": "Compare files.",
    "finish": "Finish a commit or a transaction.",
    "flush": "Wait for all that follows from a commit.",
    "get": "Read files, or the code that made them.",
    "glob": "Show what a glob matches.",
    "inspect": "Show one thing in full.",
    "list": "List things, the newest first.",
    "put": "Store files.",
    "resume": "Make a transaction the active one.",
    "start": "Start a commit, a transaction or a stopped pipeline.",
    "stop": "Stop a job, a pipeline or a transaction.",
    "update": "Change a pipeline or a repo.",
}


def ignored(*names: str, is_flag: bool = True) -> Callable[[Function], Function]:
    """Return a flag of pachctl's that changes no result."""
    return click.option(*names, is_flag=is_flag, hidden=True, expose_value=False)


@click.group()
@click.option("--store", help="The store's folder; by default [repos] store in luigi.cfg, or ./repo-store.")
@ignored("--no-color")
def data(store: str | None) -> None:
    """Versioned data and the pipelines that follow it, with pachctl's verbs."""
    click.get_current_context().meta[__name__] = store


for _verb, _text in _VERBS.items():
    data.add_command(click.Group(_verb, help=_text))


@contextlib.contextmanager
def _store(defer: bool = False, quiet: bool = False, **flags: Any) -> Iterator[Store]:
    folder = click.get_current_context().meta[__name__]
    options = {name: value for name, value in {**flags, "quiet": quiet}.items() if value}
    with explained(), Store(folder, defer=defer, **options) as store:
        yield store


def reads(function: Function) -> Function:
    """Pass the store as the first argument."""

    @ignored("--no-color")
    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        with _store() as store:
            function(store, **arguments)

    return command


def runs_jobs(function: Function) -> Function:
    """Pass the store as the first argument, and add the flags that say how jobs run."""

    @click.option("--defer", is_flag=True, help="Only record jobs, and leave them to Rebuild or `greenpipe data run`.")
    @click.option("--cluster", help="Where datums run: local, slurm, htcondor or ssh.")
    @click.option("--workers", type=click.IntRange(1), help="Local cores to use.")
    @click.option("--quiet", is_flag=True, help="Print only failures.")
    @ignored("--no-color")
    @functools.wraps(function)
    def command(defer: bool, cluster: str | None, workers: int | None, quiet: bool, **arguments: Any) -> None:
        with _store(defer, quiet, cluster=cluster, workers=workers) as store:
            function(store, **arguments)

    return command


def changes(function: Function) -> Function:
    """Like `runs_jobs`, but the change joins the active transaction if there is one."""

    @functools.wraps(function)
    def command(store: Store, **arguments: Any) -> None:
        store.queue = transactions.active(store.db) if has_store(store.folder) else None
        function(store, **arguments)
        if store.queue:
            click.echo(f"Added to transaction: {store.queue}", err=True)

    return runs_jobs(command)


def verb(words: str) -> Callable[[Function], click.Command]:
    """Add the command `put file`, say."""
    action, _, noun = words.partition(" ")
    group = data.commands[action] if noun else data
    assert isinstance(group, click.Group)
    return group.command(noun or action)


def forward(words: str, *parameters: Callable[[Function], Function], kind: Callable[..., Function] = changes) -> None:
    """Add a command that only calls the `Store` method of its name, whose docstring is its help."""
    command = kind(getattr(Store, words.replace(" ", "_")))
    for add_parameter in reversed(parameters):
        command = add_parameter(command)
    verb(words)(command)
