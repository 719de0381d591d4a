import sys

import click

from contrib.cli._planning import LUIGI_ARGUMENTS, module_option, planned, task_and_flags
from contrib.engine.display import explain


@click.command(context_settings=LUIGI_ARGUMENTS)
@module_option
@task_and_flags
def why(module: str, arguments: tuple[str, ...]) -> None:
    """Say exactly why a task, and those above it, would run."""
    with planned(module, arguments) as (plan, goals):
        click.echo(explain.why(explain.in_order(goals.requested), goals.requested, plan.journal))
    sys.exit(bool(plan.errors))
