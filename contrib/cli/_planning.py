"""For the commands that name a task: Luigi's own command line, with the current folder importable."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence

import click

from contrib.cli._arguments import spelled_out
from contrib.engine.base import luigi_patches, pinned_files
from contrib.engine.base.settings import greenpipe
from contrib.engine.planning.goals import Goals
from contrib.engine.planning.plan import Plan, open_plan, paused_collector
from contrib.errors import UserError

LUIGI_ARGUMENTS = {"ignore_unknown_options": True}
task_and_flags = click.argument("arguments", metavar="[TASK | FILE...] [FLAG]...", nargs=-1, type=click.UNPROCESSED)
module_option = click.option("--module", default="tasks", show_default=True, help="The module that defines the tasks.")


def luigi_arguments(module: str, arguments: Sequence[str]) -> list[str]:
    sys.path.insert(0, os.getcwd())
    module = os.path.relpath(module or ".").removesuffix(".py").replace(os.sep, ".")  # as a shell completes it
    if module.startswith("."):
        raise UserError("--module takes a file in or below this folder, or the name of an installed module.")
    try:
        __import__(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise UserError(
            f"--module {module}: there is no {error.name}.py in this folder, and none is installed."
        ) from None
    return ["--module", module, *spelled_out(module, arguments)]


@contextlib.contextmanager
def planned(module: str, arguments: Sequence[str]) -> Iterator[tuple[Plan, Goals]]:
    """Give the plan that a run with these arguments would make."""
    with (
        luigi_patches.command_line(luigi_arguments(module, arguments)) as task,
        pinned_files.pinning(),
        paused_collector(),
    ):
        plan = open_plan()
        goals = Goals(plan, [task], greenpipe())
        goals.judge()
        yield plan, goals
