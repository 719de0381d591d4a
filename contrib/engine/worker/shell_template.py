"""Filling in a shell command so that every value stays one word of text."""

import functools
import os
import re
import shlex
import string
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import luigi

from contrib.errors import UserError

_HARMLESS = re.compile(r"[\w@%+=:,./-]+", re.ASCII).fullmatch
_CD = re.compile(r"(?:^|[\s;&(])(?:cd|pushd) +\S+\s*[;&\n]")
_STEP = re.compile(r"\.(\w+)|\[([^\]]+)\]")
_QUOTING = re.compile(r"""\\.|\$\(|<<-?\s*\\?['"]?\w+['"]?|(?:(?<=\s)|^)#[^\n]*|['"()\n]""", re.DOTALL)


class Command(NamedTuple):
    script: str
    """What bash runs. An awkward value goes in through a variable, so no mistake about quoting can run it."""
    shown: str
    """The same, as a person would type it."""


class _Field(NamedTuple):
    before: str
    name: str | None
    spec: str
    quote: str
    """The quote that is open at this place; "<" in a here-document."""


def _quote_at(text: str) -> str:
    """Return the quote that is still open at the end of this shell text, or an empty text."""
    opened, ending, position = [""], None, 0
    while match := _QUOTING.search(text, position):
        token, position, quote = match[0], match.end(), opened[-1]
        if quote == "'" or (quote == '"' and token[0] in "#<"):
            if token == "'":
                opened.pop()
            position = match.start() + 1
        elif token == quote or (token == ")" and quote == "("):
            opened.pop()
        elif token == "$(" or (token in "'\"(" and quote != '"'):
            opened.append(token[-1])
        elif token.startswith("<<") and text[match.start() - 1] != "<":
            ending = token
        elif token == "\n" and ending:
            word = re.sub(r"\W", "", ending)
            end = re.compile(rf"^\t*{word}$", re.MULTILINE).search(text, position)
            if end is None:
                return "<'" if re.search(r"['\"\\]", ending) else "<"
            ending, position = None, end.end()
    return opened[-1].strip("(")


@functools.lru_cache(maxsize=256)
def _fields(template: str) -> list[_Field]:
    fields, text = [], ""
    try:
        for before, name, spec, _ in string.Formatter().parse(template):
            text += before
            fields.append(_Field(before, name, spec or "", _quote_at(text) if name is not None else ""))
            if name is not None:
                text += "x"
    except ValueError as error:
        raise UserError(f"In the command {template!r}: {error}. Write a literal brace twice.") from None
    return fields


def _value(field: str, lookup: Callable[[str], Any]) -> Any:
    if field.isidentifier():
        return lookup(field)
    root = re.split(r"[.\[]", field)[0]
    value = lookup(root)
    for attribute, index in _STEP.findall(field[len(root) :]):
        if isinstance(value, Mapping) and not (index.isdigit() and int(index) in value):
            value = value[attribute or index]
        elif index:
            value = value[int(index)]
        else:
            value = getattr(value, attribute)
    return value


def _words(value: Any, spec: str) -> list[str]:
    if isinstance(value, luigi.Target):
        local: Callable[[], str] | None = getattr(value, "local_path", None)
        return [local() if local else os.fspath(value.path)]  # type: ignore[attr-defined]
    if value is None:
        raise UserError("It is None.")
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        items = list(value.values() if isinstance(value, Mapping) else value)
        if fetch := next((item.fetch_together for item in items if hasattr(type(item), "fetch_together")), None):
            fetch(items)
        return [word for item in items for word in _words(item, spec)]
    return [os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else format(value, spec)]


def _is_files(value: Any) -> bool:
    return all(isinstance(item, luigi.Target) for item in luigi.task.flatten(value))


def fill(template: str, lookup: Callable[[str], Any]) -> Command:
    variables: list[str] = []
    script = shown = ""
    for before, name, spec, quote in _fields(template):
        script, shown = script + before, shown + before
        if name is None:
            continue
        try:
            value = _value(name, lookup)
            words = _words(value, spec)
        except (LookupError, AttributeError, ValueError) as error:
            advice = error if isinstance(error, UserError) else "Write a literal brace twice: {{ }}."
            raise UserError(f"The command {template!r} has {{{name}}}, which has no value. {advice}") from None
        if _CD.search(script) and script[-1] in " =<>'\"" and _is_files(value):  # it has left the project's folder
            words = [os.path.abspath(word) for word in words]
        places = []
        for word in words:
            if _HARMLESS(word):
                places.append(word)
                continue
            if quote == "<'" or "\0" in word:
                raise UserError(f"{{{name}}} is {word!r}, which cannot be passed at that place in a command.")
            reference = f"${{_greenpipe{len(variables)}}}"
            variables.append(f"_greenpipe{len(variables)}={shlex.quote(word)}; ")
            places.append({"": f'"{reference}"', "'": f"'\"{reference}\"'"}.get(quote, reference))
        script += " ".join(places)
        shown += " ".join(words) if quote else shlex.join(words)
    return Command("".join(variables) + script, shown)
