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
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import luigi

from contrib.digests import digest, digest_of
from contrib.engine.base import luigi_patches, pinned_files
from contrib.engine.base.naming import file_name, key_of
from contrib.engine.tracking import session_code
from contrib.engine.tracking.config import Config
from contrib.engine.tracking.modules import Module, is_project
from contrib.errors import UserError

_PLAIN = int | float | complex | bytes | range | datetime.date | datetime.timedelta | enum.Enum | None
_WITHOUT_VALUE = ("random", "numpy.random", "luigi.parameter", "logging", "tempfile", "numba", "os", "uuid", "contrib.")
"""The state of these modules' objects differs from run to run, or counts in another way."""
_STARTED = time.time()
snapshot_folder = ""
"""In a job that has a copy of the project: where the project really is."""


class OldBytecode(UserError):
    """Python took a stale .pyc, which has now been removed."""


def describe(value: Any, met: Callable[[Any], None], *, by_state: bool = False) -> Any:
    """Return data as something with a stable repr. Each function or class inside it is passed to `met`.

    With `by_state`, a library's object counts by what pickling it would store. Otherwise only its class counts.
    """
    return _Describer(met, by_state).of(value, 0)


@dataclasses.dataclass
class _Describer:
    met: Callable[[Any], None]
    by_state: bool
    entered: set[int] = dataclasses.field(default_factory=set)
    """The functions and classes with no file that have been described. They may call each other."""

    def of(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return value.replace(os.getcwd(), ".").replace(snapshot_folder or "\0", ".")
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, os.PathLike):
            return self.of(file_name(value), 0).removeprefix("./")
        if isinstance(value, Config):
            return value.file
        if depth > 20:
            return None
        if isinstance(value, dict | configparser.RawConfigParser | configparser.SectionProxy | MappingProxyType):
            return [self.of((key, value[key]), depth + 1) for key in value]
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, numbers.Number):
            return repr(value)
        if isinstance(value, functools.partial):
            return self.of([value.func, value.args, value.keywords], depth + 1)
        if isinstance(value, MethodType):
            return self.of([value.__func__, value.__self__], depth + 1)
        if hasattr(type(value), "cache_info"):
            return self.of(value.__wrapped__, depth + 1)
        if isinstance(value, list | tuple) or (self.by_state and isinstance(value, KeysView | ValuesView | ItemsView)):
            return [self.of(item, depth + 1) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.of(item, depth + 1)) for item in value)
        if isinstance(value, FunctionType | type) and self._enters(value):
            return self._without_file(value)
        if isinstance(value, FunctionType):
            held = [cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)]
            self.met(value)
            return value.__qualname__, self.of([value.__defaults__, value.__kwdefaults__, held], depth + 7)
        if isinstance(value, type):
            self.met(value)
            return value.__qualname__
        return self._object(value, depth)

    def _enters(self, value: FunctionType | type) -> bool:
        if not self.by_state or id(value) in self.entered or not session_code.has_no_file(value.__module__):
            return False
        self.entered.add(id(value))
        return True

    def _without_file(self, value: FunctionType | type) -> Any:
        if isinstance(value, FunctionType):
            used = session_code.globals_used(value)
            for name, item in used.items():
                self._meet_global(value.__module__, name, item)
            return session_code.behaviour(value.__code__), self.of(used, 0), self.of(value, 0)
        if not issubclass(value, luigi.Task):
            return self.of([value.__bases__, session_code.members(value)], 0)
        members = session_code.task_members(value, is_its_own=False)
        return self.of([value.__bases__, members, parameter_defaults(value)], 0)

    def _meet_global(self, module: str, name: str, value: Any) -> None:
        self.met(SimpleNamespace(__module__=module, __qualname__=name))
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        if not isinstance(home, str) or session_code.has_no_file(home):
            return
        if isinstance(value, ModuleType) or not is_project(home, getattr(sys.modules.get(home), "__file__", "") or ""):
            self.met(ModuleType(home))

    def _object(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind.__module__ is None:  # its class was defined by `exec`
            return self.of([kind, getattr(value, "__dict__", None)], depth + 5)
        if kind.__module__ == "numpy" and hasattr(value, "tobytes"):
            content = self.of(value.tolist(), depth + 1) if value.dtype.hasobject else digest(value.tobytes())
            return (content, value.shape, str(value.dtype)) if self.by_state else content
        if kind.__module__.startswith("pandas") and hasattr(value, "to_csv"):
            return digest(value.to_csv().encode())
        if kind.__module__.startswith("polars") and hasattr(value, "write_csv"):
            return digest(value.write_csv().encode())
        if self.by_state and isinstance(value, luigi.Task):
            return key_of(value)
        home = getattr(sys.modules.get(kind.__module__), "__file__", None)
        is_record = dataclasses.is_dataclass(kind) or kind.__name__ in ("SimpleNamespace", "Namespace")
        if is_record or (home and is_project(kind.__module__, home)):
            slots = getattr(kind, "__slots__", ())
            fields = getattr(value, "__dict__", None) or {name: getattr(value, name, None) for name in slots}
            return self.of(fields, depth + 5)
        if self.by_state and not kind.__module__.startswith(_WITHOUT_VALUE):
            return self._state(value, depth)
        return kind.__qualname__

    def _state(self, value: Any, depth: int) -> Any:
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # a connection or a lock has no value
            return type(value).__qualname__
        if isinstance(reduced, str):
            return reduced
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]
        return type(value).__qualname__, self.of(parts, depth + 1)


def parameter_defaults(cls: type[luigi.Task]) -> dict[str, str]:
    """Return the defaults of a class's significant parameters. They come from flags, luigi.cfg or the class."""
    family = cls.get_task_family()
    return {
        name: parameter.serialize(parameter.task_value(family, name))
        for name, parameter in cls.get_params()
        if parameter.significant and parameter.has_task_value(family, name)
    }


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
    """Refuse a module whose loaded code is older than its file. Its results would be recorded under the new text.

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
