import click

from contrib.cli._planning import LUIGI_ARGUMENTS, module_option
from contrib.engine.state.run_history import Program, Request
from contrib.watch.report import write


@click.command(context_settings=LUIGI_ARGUMENTS)
@click.option("--output", "-o", default="report.html", show_default=True, help="The file to write.")
@click.option("--logs", is_flag=True, help="Include the end of failed tasks' logs.")
@module_option
@click.argument("arguments", metavar="[TASK [FLAG]...]", nargs=-1, type=click.UNPROCESSED)
def report(output: str, logs: bool, module: str, arguments: tuple[str, ...]) -> None:
    """Write this folder's page into one file. It has the results, their provenance, and the runs.

    Name a task to report only on it and on what it needs.
    """
    only = None
    if arguments and arguments[0].startswith("-"):
        raise click.NoSuchOption(arguments[0])
    if arguments:
        only = Request(Program.GREENPIPE, ["run", "--module", module, *arguments])
    write(output, only, logs=logs)
    click.echo(f"Wrote {output}.")
