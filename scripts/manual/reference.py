"""The text of the reference pages, taken from the code. Each public function gives the Markdown of one page."""

import enum
import importlib
import inspect
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click
import luigi
import msgspec
from msgspec import inspect as types

from contrib import cli, run_settings
from contrib.repos.spec import Spec
from tasks.hep.schema import Document, Shape
from tasks.metagenomics.study import StudyFile

SHIPPED = ["tasks.hep", "tasks.climate", "tasks.metagenomics", "tasks.query", "tasks.rebuild"]
MODULES = [
    "contrib",
    "contrib.query",
    "contrib.repos",
    "contrib.snakefiles",
    "contrib.storage.access",
    "contrib.clusters.dask",
    "contrib.clusters.plugin",
    "contrib.environments.containers",
    "contrib.erasure",
    "contrib.files",
    "contrib.stamps",
    "contrib.machine_code",
    "contrib.query.expression",
    "contrib.query.root_writer",
    "contrib.query.syntax",
    "contrib.query.tables",
    "contrib.query.task",
    "contrib.storage",
    "tasks.climate",
]
_FILES = {"An analysis file": Document, "A study": StudyFile, "A pipeline's spec": Spec}
_SCALARS = {
    types.StrType: "text",
    types.IntType: "whole number",
    types.FloatType: "number",
    types.BoolType: "true or false",
    types.DateTimeType: "time",
    types.StructType: "section",
}


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(["", *(" ".join(cell.split()) for cell in row), ""]) for row in rows]
    if not lines:
        return ""
    return "\n".join([" | ".join(["", *headings, ""]), "|---" * len(headings) + "|", *map(str.strip, lines)]).strip()


def _code(value: object) -> str:
    if value is None or value == "":
        return ""
    if isinstance(value, enum.Enum):
        value = value.value
    return f"`{value if isinstance(value, str) else json.dumps(value, default=str)}`"


def _public_names(module: Any) -> list[str]:
    if hasattr(module, "__all__"):
        return sorted(module.__all__, key=str.lower)
    own = (name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__)
    return [name for name in own if not name.startswith("_")]


def commands() -> str:
    top = click.Context(cli.main, info_name="greenpipe", help_option_names=[])
    return "\n\n".join(_commands_under(top, level=2))


def _commands_under(parent: click.Context, level: int) -> Iterator[str]:
    for name in parent.command.list_commands(parent):
        command = parent.command.get_command(parent, name)
        if command.hidden:
            continue
        context = click.Context(command, parent, info_name=name)
        yield f"{'#' * level} {context.command_path}"
        yield f"```text\n{context.command_path} {' '.join(command.collect_usage_pieces(context))}\n```"
        for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
            is_example = paragraph.startswith("\b")
            yield f"```text{paragraph[1:]}\n```" if is_example else paragraph
        options = [option for option in command.params if isinstance(option, click.Option) and not option.hidden]
        flags = [option.get_help_record(context) for option in options]
        yield _table(["flag", "meaning"], [(_code(flag), meaning) for flag, meaning in flags])
        if isinstance(command, click.Group):
            yield from _commands_under(context, level + 1)


def _parameters(cls: type[luigi.Task], flag_prefix: str) -> str:
    rows = []
    for name, parameter in cls.get_params():
        flag = f"--{flag_prefix}{name}".replace("_", "-")
        default = "required"
        if parameter.has_task_value(cls.task_family, name):
            default = _code(parameter.task_value(cls.task_family, name))
        rows.append([_code(name), _code(flag), default, parameter.description or ""])
    return _table(["key", "flag", "default", "meaning"], rows)


def settings() -> str:
    parts = []
    for section in sorted(run_settings.own_sections(), key=lambda cls: (cls.__name__ != "greenpipe", cls.__name__)):
        name = section.__name__
        parts += [f"## \\[{name}\\]", _parameters(section, "" if name == "greenpipe" else f"{name}-")]
    return "\n\n".join(parts)


def shipped_tasks() -> str:
    parts = []
    for module in map(importlib.import_module, SHIPPED):
        for name in _public_names(module):
            cls = getattr(module, name)
            if inspect.isclass(cls) and issubclass(cls, luigi.Task):
                parts += [f"## {name}", f"`from {module.__name__} import {name}`"]
                parts += [inspect.cleandoc(cls.__doc__ or ""), _parameters(cls, "")]
    return "\n\n".join(parts)


def file_keys() -> str:
    parts = []
    for title, schema in _FILES.items():
        parts += [f"## {title}", _table(["key", "type", "default"], _keys(types.type_info(schema), "", ()))]
    return "\n\n".join(parts)


def _keys(kind: types.Type, path: str, entered: tuple[type, ...]) -> Iterator[list[str]]:
    """Give a row for each key inside a value of this type. A section that holds itself is listed once."""
    if isinstance(kind, types.UnionType):
        for choice in kind.types:
            yield from _keys(choice, path, entered)
    elif isinstance(kind, types.DictType):
        yield from _keys(kind.value_type, f"{path}NAME.", entered)
    elif isinstance(kind, types.CollectionType):
        yield from _keys(kind.item_type, path, entered)
    elif isinstance(kind, types.StructType) and kind.cls not in entered:
        for field in kind.fields:
            if (kind.cls, field.name) == (Shape, "given"):  # in the file, its items stand beside `shape`
                yield [_code(f"{path}PARAMETER"), _type_in_words(field.type.value_type), ""]
                continue
            yield [_code(path + field.encode_name), _type_in_words(field.type), _default(field)]
            yield from _keys(field.type, f"{path}{field.encode_name}.", (*entered, kind.cls))


def _default(field: types.Field) -> str:
    if field.required:
        return "required"
    return "" if field.default is msgspec.NODEFAULT else _code(field.default)


def _type_in_words(kind: types.Type) -> str:
    if isinstance(kind, types.UnionType):
        return " or ".join(_type_in_words(choice) for choice in kind.types if not isinstance(choice, types.NoneType))
    if isinstance(kind, types.LiteralType):
        return " or ".join(map(_code, kind.values))
    if isinstance(kind, types.EnumType):
        return " or ".join(map(_code, kind.cls))
    if isinstance(kind, types.TupleType):
        return f"list of {len(kind.item_types)} values"
    if isinstance(kind, types.CollectionType):
        return f"list ({_type_in_words(kind.item_type)})"
    if isinstance(kind, types.DictType):
        return f"mapping ({_type_in_words(kind.value_type)})"
    return _SCALARS.get(type(kind), "any value")


def python_names() -> str:
    """mkdocstrings turns each `:::` line into that object's signature and docstring."""
    parts = []
    for module in map(importlib.import_module, MODULES):
        parts.append(f"## {module.__name__}")
        parts += [f"::: {module.__name__}.{name}" for name in _public_names(module)]
    return "\n\n".join(parts)
