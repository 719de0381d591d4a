"""The greenpipe command: argument parsing and printing only."""

import importlib
import os
import pkgutil
import sys
from typing import Any

import click

from contrib.cli._project import start_again_in_project
from contrib.errors import UserError


def _names() -> list[str]:
    """Each module here defines the command of its own name, and is imported only when that is needed."""
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def _added() -> Any:
    """Return the entry points through which other packages add commands."""
    from importlib.metadata import entry_points

    return entry_points(group="greenpipe.commands")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*_names(), *_added().names})

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        command: click.Command | None = None
        if name in _names():
            command = getattr(importlib.import_module(f"contrib.cli.{name}"), name)
        elif name in _added().names:
            command = _added()[name].load()
        return command

    def invoke(self, ctx: click.Context) -> Any:
        if os.path.basename(sys.argv[0]) == "greenpipe":
            start_again_in_project()
        try:
            return super().invoke(ctx)
        except UserError as error:
            sys.exit(str(error))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="greenpipe")
def main() -> None:
    """Luigi workflows that rerun exactly what changed."""
