import click
import luigi.cmdline

from contrib import launch
from contrib.cli._planning import LUIGI_ARGUMENTS, luigi_arguments, module_option, task_and_flags


@click.command(context_settings={**LUIGI_ARGUMENTS, "help_option_names": ["-h"]})
@module_option
@task_and_flags
def run(module: str, arguments: tuple[str, ...]) -> None:
    """Run a task, or the tasks that make some files. It is `luigi`, with the current folder importable.

    -n says what would run, and -j N uses N cores.

    `greenpipe run TASK --help` lists the task's parameters and the flags of a run.
    """
    launch.prints_luigis_summary = False
    luigi.cmdline.luigi_run(luigi_arguments(module, arguments))
