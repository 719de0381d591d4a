"""What the loaded modules really hold, where their text cannot tell."""

import argparse
import configparser
import dataclasses
import datetime
import enum
import functools
import importlib.machinery
import inspect
import numbers
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MappingProxyType, MethodType
from typing import Any

from contrib.digests import digest, digest_of
from contrib.engine.base import luigi_patches, pinned_files
from contrib.engine.base.naming import file_name
from contrib.engine.tracking.config import Config
from contrib.engine.tracking.modules import Module, is_project
from contrib.errors import UserError

_STARTED = time.time()
snapshot_folder = ""
"""In a job that has a copy of the project: where the project really is."""


class OldBytecode(UserError):
    """Python took a stale .pyc, which has now been removed."""


def describe(value: Any, met: Callable[[Any], None], depth: int = 0) -> Any:
    """Data as something with a stable repr. Each function or class inside it is passed to `met`."""
    if isinstance(value, str):
        return value.replace(os.getcwd(), ".").replace(snapshot_folder or "\0", ".")
    if isinstance(value, int | float | complex | bytes | range | datetime.date | datetime.timedelta | enum.Enum | None):
        return value
    if isinstance(value, os.PathLike):
        return describe(file_name(value), met).removeprefix("./")
    if isinstance(value, Config):
        return value.file
    if depth > 20:
        return None
    if isinstance(value, dict | configparser.RawConfigParser | configparser.SectionProxy | MappingProxyType):
        return [describe(item, met, depth + 1) for item in value.items()]
    if isinstance(value, re.Pattern):
        return value.pattern, value.flags
    if isinstance(value, numbers.Number):
        return repr(value)
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords], met, depth + 1)
    if isinstance(value, MethodType):
        return describe([value.__func__, value.__self__], met, depth + 1)
    if hasattr(type(value), "cache_info"):
        return describe(value.__wrapped__, met, depth + 1)
    if isinstance(value, list | tuple | set | frozenset):
        items = [describe(item, met, depth + 1) for item in value]
        return items if isinstance(value, list | tuple) else sorted(map(repr, items))
    if isinstance(value, FunctionType):
        cells = [cell for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)]
        held = [cell.cell_contents for cell in cells if "empty" not in repr(cell)]
        met(value)
        return value.__qualname__, describe([value.__defaults__, value.__kwdefaults__, held], met, depth + 7)
    if isinstance(value, type):
        met(value)
        return value.__qualname__
    kind = type(value)
    if kind.__module__ == "numpy" and hasattr(value, "tobytes"):
        return describe(value.tolist(), met, depth + 1) if value.dtype.hasobject else digest(value.tobytes())
    if kind.__module__.startswith("pandas") and hasattr(value, "to_csv"):
        return digest(value.to_csv().encode())
    if kind.__module__.startswith("polars") and hasattr(value, "write_csv"):
        return digest(value.write_csv().encode())
    home = getattr(sys.modules.get(kind.__module__), "__file__", None)
    is_record = dataclasses.is_dataclass(kind) or kind.__name__ in ("SimpleNamespace", "Namespace")
    if is_record or (home and is_project(kind.__module__, home)):
        fields = getattr(value, "__dict__", None) or {
            name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())
        }
        return describe(fields, met, depth + 5)
    return kind.__qualname__


def value_of(module: str, name: str) -> Any:
    """A global, or as "Class.member" a member of a class."""
    owner, _, member = name.rpartition(".")
    scope = getattr(sys.modules.get(module), "__dict__", {})
    return getattr(scope.get(owner), "__dict__", {}).get(member) if owner else scope.get(name)


def constant(module: str, name: str) -> str:
    """A digest of a public global that holds plain data, for a job to check that it has the same. Otherwise empty."""
    value = value_of(module, name)
    is_plain = isinstance(value, str | int | float | list | tuple | dict | set | argparse.Namespace | None)
    is_table = type(value).__module__.startswith(("numpy", "pandas", "polars"))
    private = name.rpartition(".")[2].startswith("_")
    return digest_of(describe(value, lambda _: None)) if (is_plain or is_table) and not private else ""


def _behaviour(code: CodeType) -> tuple[Any, ...]:
    constants = tuple(_behaviour(item) if isinstance(item, CodeType) else item for item in code.co_consts)
    return code.co_qualname, code.co_code, code.co_names, constants


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def check_loaded(module: Module) -> None:
    """Refuse to credit a file's text with results that an older version of it would compute.

    That happens in a long-lived process, and when Python takes a stale .pyc: it compares only size and whole seconds.
    """
    loaded = sys.modules.get(module.name)
    if not module.path or type(getattr(loaded, "__loader__", None)) is not importlib.machinery.SourceFileLoader:
        return
    changed_at = os.stat(module.path).st_ctime
    cached = getattr(loaded, "__cached__", None)
    suspect = cached and os.path.exists(cached) and os.stat(cached).st_mtime <= changed_at
    if not suspect and changed_at < _STARTED - 60 and luigi_patches.is_command():
        return
    compiled = compile(pinned_files.read(module.path) or b"", module.path, "exec", dont_inherit=True)
    if cached and suspect and _behaviour(loaded.__loader__.get_code(module.name)) != _behaviour(compiled):  # type: ignore[union-attr]
        os.unlink(cached)
        raise OldBytecode(f"Python loaded an old .pyc file for {file_name(module.path)}. Start again.")
    values = list(vars(loaded).values())
    values += [item for value in values if isinstance(value, type) for item in vars(value).values()]
    functions = [inspect.unwrap(value) for value in values if isinstance(value, FunctionType | staticmethod)]
    codes = [item.__code__ for item in functions if isinstance(item, FunctionType)]
    written = set(map(_behaviour, _nested(compiled)))
    if any(os.path.abspath(code.co_filename) == module.path and _behaviour(code) not in written for code in codes):
        raise UserError(f"{file_name(module.path)} has changed since Python loaded it. Start again, or reload it.")
