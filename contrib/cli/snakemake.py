import os
import sys

import click

_GREENPIPE = "import sys; sys.argv[0] = 'greenpipe'; from contrib.cli import main; main()"


class _Unparsed(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Snakemake's parser must see every word, `--` included."""
        ctx.params["arguments"] = args
        return []


@click.command(cls=_Unparsed)
def snakemake(arguments: list[str]) -> None:
    """Run a Snakefile, with Snakemake's own flags."""
    if "PYTHONHASHSEED" not in os.environ:
        # Snakefiles often expand over a set. In a new order each time, its jobs would never be up to date.
        os.environ["PYTHONHASHSEED"] = "0"
        os.execv(sys.executable, [sys.executable, "-P", "-c", _GREENPIPE, "snakemake", *arguments])
    from contrib.snakefiles import command

    sys.exit(command.main(arguments))
