import os
import shutil
import sys

import click

from contrib.engine.base.naming import log_name, split_key
from contrib.engine.base.settings import folder
from contrib.engine.display.logs import log_tail
from contrib.engine.state import run_history
from contrib.engine.state.journal import Journal
from contrib.errors import UserError, did_you_mean

_MOST_SHOWN = 20


def _known_tasks() -> list[str]:
    """Return the tasks' keys: first those that failed, then those under way, then the rest."""
    journal = Journal(folder("state"))
    active = [task.key for run in run_history.read_all(journal.folder) for task in run.active]
    return list(dict.fromkeys([*journal.failures, *active, *journal.records]))


def _wanted(words: tuple[str, ...]) -> dict[str, str]:
    """Read parameters that are written as `--index 3`, `--index=3` or `index=3`."""
    wanted, rest = {}, iter(words)
    for word in rest:
        name, equals, value = word.removeprefix("--").partition("=")
        wanted[name.replace("-", "_")] = value if equals else next(rest, "True")
    return wanted


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--log", "name", help="One of the task's further, named logs.")
@click.option("--path", "only_path", is_flag=True, help="Print where the logs are.")
@click.option("--module", hidden=True, expose_value=False)
@click.argument("task")
@click.argument("parameters", nargs=-1, type=click.UNPROCESSED)
def logs(name: str | None, only_path: bool, task: str, parameters: tuple[str, ...]) -> None:
    """Print a task's log. If several tasks match, the end of each.

    For example: greenpipe logs Select --index 3
    """
    known, wanted = _known_tasks(), _wanted(parameters)
    keys = [
        key
        for key in known
        if key == task or (split_key(key)[0] == task and wanted.items() <= split_key(key)[1].items())
    ]
    paths = {
        key: folder("logs", log_name(key).removesuffix("log") + (f"{name}.log" if name else "log")) for key in keys
    }
    paths = {key: path for key, path in paths.items() if os.path.exists(path)}
    if not paths:
        families = {split_key(key)[0] for key in known}
        advice = "" if task in families else did_you_mean(task, families)
        raise UserError(
            f"There is no log{f' {name!r}' if name else ''} of {' '.join([task, *parameters])} in this folder.{advice}"
        )
    if only_path:
        click.echo("\n".join(paths.values()))
    elif len(paths) == 1:
        with open(min(paths.values()), "rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
    else:
        for key, path in list(paths.items())[:_MOST_SHOWN]:
            click.echo(f"==> {key} <==\n{log_tail(path)}\n")
        if len(paths) > _MOST_SHOWN:
            click.echo(f"and {len(paths) - _MOST_SHOWN:,} more; give parameters to choose among them")
