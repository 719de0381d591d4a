"""Fanning out over `{sample}/{year}/{index}` patterns, or over the files that match one."""

import glob
import itertools
import re
import string
from collections.abc import Iterable
from typing import Any, TypeVar, overload

import luigi

from contrib.engine.base import globbing
from contrib.engine.worker import attempt
from contrib.errors import UserError, did_you_mean
from contrib.text import natural_order

T = TypeVar("T", bound=luigi.Task)


@overload
def expand(what: str, /, **values: Any) -> list[str]: ...
@overload
def expand(what: type[T], /, **values: Any) -> list[T]: ...
def expand(what: Any, /, **values: Any) -> list[Any]:
    """A path, or a task, for every combination of the values: `expand(Select, year=[2012, 2018], index=range(3))`."""
    choices = [
        value if isinstance(value, Iterable) and not isinstance(value, str) else [value] for value in values.values()
    ]
    make = what.format if isinstance(what, str) else what
    return [make(**dict(zip(values, chosen, strict=True))) for chosen in itertools.product(*choices)]


def _paths(search: str) -> list[str]:
    """A listing of a local folder is observed. One at a URL, or one that the driver has made for us, is not."""
    found = globbing.paths(search)
    if attempt.current and ("://" in search or search in globbing.given):
        attempt.current.note_remote_listing(search, found)
    return found


def wildcards(pattern: str, /, **constraints: str) -> list[dict[str, str]]:
    """The wildcards' values for each existing path that matches, in natural order.

    A wildcard matches within one folder or file name. A constraint is a regular expression that it must match.
    """
    search, expression, names = "", "", set()
    for text, name, _, _ in string.Formatter().parse(pattern):
        search += glob.escape(text) + ("*" if name else "")
        expression += re.escape(text)
        if name:
            expression += f"(?P={name})" if name in names else f"(?P<{name}>{constraints.get(name, '[^/]+')})"
            names.add(name)
    if unknown := constraints.keys() - names:
        name = min(unknown)
        raise UserError(f"{pattern} has no wildcard {name!r}.{did_you_mean(name, names)}")
    matches = (re.fullmatch(expression, path) for path in sorted(_paths(search), key=natural_order))
    return [{name: match[name] for name in sorted(names)} for match in matches if match]


def matching(cls: type[T], pattern: str, /, **fixed: Any) -> list[T]:
    """A task for each existing path that matches: `matching(Select, "raw/{year}/{index}.root")`.

    Wildcards are parsed as the parameters of the same names. `fixed` gives other parameters, or pins a wildcard.
    """
    known = dict(cls.get_params())
    fields = {name for _, name, _, _ in string.Formatter().parse(pattern) if name}
    if unknown := fields - known.keys():
        name = min(unknown)
        raise UserError(f"{pattern}: {cls.get_task_family()} has no parameter {name!r}.{did_you_mean(name, known)}")
    constraints = {name: r"-?\d+" for name in fields if isinstance(known[name], luigi.IntParameter)}
    constraints |= {name: re.escape(str(fixed[name])) for name in fields & fixed.keys()}
    tasks = []
    for found in wildcards(pattern, **constraints):
        values = {name: known[name].parse(text) for name, text in found.items()}
        for name, text in found.items():
            if known[name].serialize(values[name]) != text:
                raise UserError(f"{pattern}: {name} is {text}, which would be read as {values[name]}. Use a Parameter.")
        tasks.append(cls(**values | fixed))
    if not tasks:
        raise UserError(f"No file matches {pattern}.")
    return tasks
