import click
import luigi.cmdline

from contrib.cli._planning import LUIGI_ARGUMENTS, luigi_arguments, module_option, task_and_flags


@click.command(context_settings={**LUIGI_ARGUMENTS, "help_option_names": ["-h"]})
@module_option
@task_and_flags
def run(module: str, arguments: tuple[str, ...]) -> None:
    """Run a task: `luigi`, with the current folder importable.

    `greenpipe run TASK --help` lists the task's parameters and the flags of a run.
    """
    luigi.cmdline.luigi_run(luigi_arguments(module, arguments))
