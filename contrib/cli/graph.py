import os
from typing import TextIO

import click

from contrib.cli._planning import LUIGI_ARGUMENTS, module_option, planned, task_and_flags
from contrib.engine.display import drawing, explain
from contrib.errors import UserError

_FORMATS = {"dot": drawing.dot, "mermaid": drawing.mermaid, "svg": drawing.svg}
_MOST_DRAWN = 200
_BY_ENDING = {".svg": "svg", ".mmd": "mermaid", ".dot": "dot", ".gv": "dot", "": "dot"}


@click.command(context_settings=LUIGI_ARGUMENTS)
@module_option
@click.option("--stages", is_flag=True, help="One box for each family, instead of one for each task.")
@click.option("--format", "form", type=click.Choice(list(_FORMATS)), help="By default from the output's name, or dot.")
@click.option(
    "--output", "-o", type=click.File("w", "utf-8", "replace", lazy=True), default="-", help="A file to write."
)
@task_and_flags
def graph(module: str, stages: bool, form: str | None, output: TextIO, arguments: tuple[str, ...]) -> None:
    """Draw the graph above a task, coloured by state."""
    form = form or _BY_ENDING.get(os.path.splitext(output.name)[1].lower())
    if form is None:
        raise UserError(f"--output {output.name}: name it .svg, .dot or .mmd, or give --format.")
    with planned(module, arguments) as (plan, goals):
        for node in plan.errors:
            raise UserError("\n".join(node.reasons))
        nodes = explain.in_order(goals.requested)
        if form == "svg" and len(nodes) > _MOST_DRAWN and not stages:
            click.echo(f"{len(nodes):,} tasks are too many to read, so each box is a family.", err=True)
            stages = True
        output.write(_FORMATS[form](*explain.picture(nodes, plan.journal, stages=stages)))
