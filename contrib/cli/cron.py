import datetime
import os
import shlex

import click

from contrib.cli._planning import LUIGI_ARGUMENTS, luigi_arguments, module_option, task_and_flags
from contrib.engine.base import luigi_patches
from contrib.engine.base.masking import masked_arguments
from contrib.engine.base.settings import folder, greenpipe
from contrib.errors import UserError
from contrib.watch import cron_entries, crontab, notify
from contrib.watch.cron_entries import Entry


@click.group()
def cron() -> None:
    """Run a task on a schedule. Only greenpipe's own lines of the crontab are touched."""


def _checked_family(module: str, arguments: tuple[str, ...]) -> str:
    """Refuse a command that could not run, and return what it asks for."""
    if arguments[:1] == ("snakemake",):
        from contrib.snakefiles import options

        given = options.read(list(arguments[1:]))
        family, is_for_terminal = "snakemake", given.detach or given.debug or given.dryrun
    else:
        with luigi_patches.command_line(luigi_arguments(module, arguments)) as task:
            family = task.get_task_family()
            is_for_terminal = greenpipe().detach or greenpipe().debug or greenpipe().dry_run
    if is_for_terminal:
        raise UserError("--detach, --debug and --dry-run are for a run from a terminal, and not for cron.")
    return family


@cron.command(context_settings=LUIGI_ARGUMENTS)
@click.argument("schedule")
@module_option
@click.option("--scrontab", is_flag=True, help="Print an entry for Slurm's scrontab, and leave the crontab alone.")
@click.option("--keep-variable", "keep", multiple=True, metavar="NAME", help="Store it though it looks like a secret.")
@task_and_flags
def install(schedule: str, module: str, scrontab: bool, keep: tuple[str, ...], arguments: tuple[str, ...]) -> None:
    """Run a task from this folder, with this environment.

    For example: greenpipe cron install "15 2 * * *" Rebuild
    """
    schedule = crontab.parse_schedule(schedule)
    if unset := min(set(keep) - os.environ.keys(), default=""):
        raise UserError(
            f"--keep-variable takes the name of a variable that is set, which {unset.split('=')[0]} is not."
        )
    section = notify.take_section()
    if (notifications := notify.settings_from(section)).mistake:
        raise UserError(notifications.mistake)
    variables, left_out = cron_entries.environment({*keep, *notifications.variables})
    name = cron_entries.name_for(_checked_family(module, arguments), module, list(arguments))
    log = os.path.abspath(folder("logs", "cron", f"{name}.log"))
    entry = Entry(name, schedule, os.getcwd(), module, list(arguments), "" if scrontab else os.uname()[1], log)
    entry.shown, entry.notify = shlex.join(["greenpipe", *masked_arguments(entry.command)]), section
    cron_entries.install(entry, variables)
    if scrontab:
        click.echo("\n".join(cron_entries.scrontab_lines(entry)))
        click.echo("Add these lines with `scrontab -e`. Set --time, and whatever else your site asks for.", err=True)
    else:
        first = crontab.next_time(schedule, datetime.datetime.now())
        click.echo(f"Installed {name}. It first runs at {first:%H:%M on %a %d %b %Y}.")
    click.echo(f"Log: {log}\nTry it now: sh {shlex.quote(str(entry.script))}", err=scrontab)
    if not notify.usable_urls(notifications):
        click.echo("A failure will reach you only if cron can send you mail. See [notify] in luigi.cfg.", err=True)
    if left_out:
        advice = "If the run needs one, install again with --keep-variable NAME."
        click.echo(f"Not stored, because they look like secrets: {', '.join(left_out)}. {advice}", err=True)


@cron.command("list")
def list_entries() -> None:
    """Show your entries, of every folder, and how each last ended."""
    lines, entries = cron_entries.in_crontab(), cron_entries.stored()
    for entry in entries:
        if entry.name in lines:
            when = lines[entry.name]
        elif entry.host == os.uname()[1]:
            when = "not in the crontab: install it again, or remove it"
        else:
            when = f"{entry.schedule}  ({f'in the crontab of {entry.host}' if entry.host else 'for scrontab'})"
        click.echo(f"{entry.name}  {when}\n  runs: {entry.shown}")
        click.echo(f"  in:   {entry.folder}\n  last: {entry.last_turn()}\n  log:  {entry.log}")
        if due := entry.missed_turn():
            click.echo(
                f"  It has missed every turn since {due:%Y-%m-%d %H:%M}. Try: sh {shlex.quote(str(entry.script))}"
            )
    for name in sorted(lines.keys() - {entry.name for entry in entries}):
        click.echo(f"{name}  {lines[name]}\n  Its script is not in {cron_entries.home()}.")
    if not lines and not entries:
        click.echo("There are no greenpipe entries.")


@cron.command()
@click.argument("name", required=False)
def remove(name: str | None) -> None:
    """Remove an entry, given its name or its task. With neither, this folder's only entry."""
    name = cron_entries.find(name)
    entry = cron_entries.remove(name)
    click.echo(f"Removed {name}.{' Delete its lines with `scrontab -e`.' if entry and not entry.host else ''}")
