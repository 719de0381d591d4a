"""Tables, sizes and times as pachctl prints them, or JSON with --raw."""

import datetime
import json
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import click

from contrib.cli.data.verbs import Function, ignored, reads, verb
from contrib.repos.api import Store

T = TypeVar("T")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_UNITS = [("year", 365 * 86400, 2), ("month", 30 * 86400, 2), ("week", 7 * 86400, 2), ("day", 86400, 2)]
_UNITS += [("hour", 3600, 1), ("minute", 60, 1), ("second", 1, 1)]


def _remember(context: click.Context, flag: click.Parameter, value: bool) -> None:
    context.meta[f"{__name__}.{flag.name}"] = value


def _given(flag: str) -> bool:
    return bool(click.get_current_context().meta.get(f"{__name__}.{flag}"))


def is_raw() -> bool:
    return _given("raw")


def printed(function: Function) -> Function:
    for flag, text in (
        ("--full-timestamps", "Print dates instead of ages."),
        ("--raw", "Print a line of JSON for each."),
    ):
        function = click.option(flag, is_flag=True, expose_value=False, callback=_remember, help=text)(function)
    return ignored("--no-pager")(function)


def size(count: float) -> str:
    power = next((power for power in range(5) if count < 1024 ** (power + 1)), 5)
    return f"{count / 1024**power:.4g}{('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def duration(seconds: float) -> str:
    for unit, length, least in _UNITS:
        if (count := int(seconds // length)) >= least:
            one = {"hour": "About an hour", "minute": "About a minute"}.get(unit, f"1 {unit}")
            return f"{count} {unit}s" if count > 1 else one
    return "Less than a second"


def stamp(moment: float | None) -> str | None:
    return datetime.datetime.fromtimestamp(moment, datetime.UTC).isoformat() if moment else None


def ago(moment: float | None) -> str:
    if not moment:
        return "-"
    return str(stamp(moment)) if _given("full_timestamps") else f"{duration(time.time() - moment)} ago"


def _plain(value: object) -> str:
    """Users' text cannot steer the terminal, or break a table's lines."""
    return _CONTROL.sub(" ", "-" if value is None else str(value))


def as_json(record: Mapping[str, Any]) -> str:
    return json.dumps(record, ensure_ascii=False)


def table(
    header: str, items: Iterable[T], row: Callable[[T], Sequence[object]], record: Callable[[T], Mapping[str, Any]]
) -> None:
    if is_raw():
        lines = [as_json(record(item)) for item in items]
    else:
        rows = [header.split("|"), *([_plain(cell) for cell in row(item)] for item in items)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [" ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows]
    if lines:
        click.echo("\n".join(lines))


def _details(record: Mapping[str, Any]) -> None:
    """Print the fields of --raw for people to read."""
    if is_raw():
        click.echo(as_json(record))
        return
    for key, value in record.items():
        if key in ("created", "started", "finished") and value:
            value = ago(datetime.datetime.fromisoformat(value).timestamp())
        elif key.endswith("_bytes"):
            value = size(value)
        elif isinstance(value, list | dict):
            value = as_json(value) if isinstance(value, dict) else ", ".join(value)
        if value != "":
            click.echo(f"{key.removesuffix('_bytes').replace('_', ' ').capitalize()}: {_plain(value)}")


def inspection(noun: str, argument: str, text: str, record: Callable[[Store, str], Mapping[str, Any]]) -> None:
    """Add the command `inspect NOUN`. An argument in brackets may be left out."""

    def command(store: Store, name: str) -> None:
        _details(record(store, name))

    command.__doc__ = text
    named = click.argument("name", metavar=argument, required=not argument.startswith("["))
    verb(f"inspect {noun}")(named(printed(reads(command))))
