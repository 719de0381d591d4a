"""The command `greenpipe withdraw`."""

import datetime
import sys

import click

from contrib import count
from tasks.metagenomics.withdrawal import plan_withdrawal


@click.command()
@click.argument("sample")
@click.option("--config", default="metagenomics.yml", show_default=True, help="The study's analysis file.")
@click.option("--leave", multiple=True, metavar="PLACE", help="Give up on removing the upload at this place.")
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
def withdraw(sample: str, config: str, leave: tuple[str, ...], yes: bool) -> None:
    """Remove all that a metagenomics study has made from one sample, and print a receipt.

    That is its results, uploads and logs, and the joined tables that hold it. All of the project's kept results go
    too. No later run analyses the sample again.
    """
    withdrawal = plan_withdrawal(config, sample, leave)
    amount = count(len(withdrawal.files), "item")
    if not yes:
        for location in withdrawal.files:
            click.echo(f"remove {withdrawal.described(location)}", err=True)
        question = f"Withdraw {withdrawal.sample} and remove {amount}? This cannot be undone."
        if not (sys.stdin.isatty() and click.confirm(question, err=True)):
            sys.exit("Nothing was removed. Give --yes to remove these.")
    removed = withdrawal.carry_out()

    now = datetime.datetime.now(datetime.UTC)
    click.echo(f"Withdrawal of sample {withdrawal.sample} from {withdrawal.study.file}, {now:%Y-%m-%d %H:%M:%S} UTC")
    for location in removed:
        click.echo(f"removed {withdrawal.described(location)}")
    for location, why in withdrawal.left.items():
        click.echo(f"left {location}: {why}")
    for failure in withdrawal.failures:
        click.echo(f"NOT REMOVED {failure}")
    click.echo(f"Removed {len(removed):,} of {amount}. {withdrawal.study.withdrawals_file} keeps it out of later runs.")
    if withdrawal.failures:
        sys.exit(
            "The withdrawal is not complete. Remove the cause, and run this command again. "
            "To give up on an upload that can never be removed, add --leave PLACE."
        )
    click.echo("Run the study again to make the joined tables without it.", err=True)
