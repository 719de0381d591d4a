"""Functions and classes from a notebook or a prompt. They have no file, so they count by their bytecode."""

import dis
import functools
import sys
import uuid
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from contrib.engine.tracking.members import ALWAYS_RESOURCES
from contrib.engine.tracking.modules import is_project
from contrib.engine.tracking.outline import FIELD, PANDAS_NAME, REFLECTION
from contrib.engine.tracking.reach import DECLARATIONS, NOT_CODE

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_LAYOUT = ("NOP", "RESUME", "EXTENDED_ARG")


def has_no_file(module: str) -> bool:
    home = getattr(sys.modules.get(module, sys), "__dict__", {})
    return not home.get("__spec__") and not home.get("__file__")


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of a function, and of each function inside it."""
    for instruction in dis.get_instructions(code):
        if instruction.opname not in _LAYOUT:
            yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)


def behaviour(code: CodeType) -> list[Any]:
    """Describe what code does. Comments, docstrings and line numbers play no part."""
    arguments = code.co_varnames, code.co_argcount, code.co_kwonlyargcount, code.co_exceptiontable
    steps: list[Any] = [arguments]
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, CodeType):
            value = behaviour(value)
        elif isinstance(value, frozenset):
            value = sorted(map(repr, value))
        if instruction.opname not in _LAYOUT:
            steps.append((instruction.opname, repr(value)))
    return steps


def globals_used(function: FunctionType) -> dict[str, Any]:
    """Return the globals that a function names. Of a project's module, `module.name` gives just that name."""
    steps, scope = list(_instructions(function.__code__)), function.__globals__
    found: dict[str, Any] = {}
    package = ""
    for position, step in enumerate(steps):
        if step.opname in _GLOBAL_LOADS and step.argval in scope:
            name, value = _followed(step.argval, scope[step.argval], steps[position + 1 :])
            found[name] = value
        elif step.opname in _GLOBAL_LOADS and step.argval in REFLECTION:
            found[step.argval] = uuid.uuid4().hex  # it may use anything
        elif step.opname == "IMPORT_NAME":
            package = step.argval
            found[f"import {package}"] = ModuleType(package)
        elif step.opname == "IMPORT_FROM" and f"{package}.{step.argval}" in sys.modules:
            found[f"import {package}.{step.argval}"] = sys.modules[f"{package}.{step.argval}"]
        elif isinstance(step.argval, str):
            found.update({name: scope[name] for name in PANDAS_NAME.findall(step.argval) if name in scope})
    return found


def _followed(name: str, value: Any, later: list[dis.Instruction]) -> tuple[str, Any]:
    for step in later:
        is_own_module = isinstance(value, ModuleType) and is_project(value.__name__, vars(value).get("__file__") or "")
        if not is_own_module or step.opname not in _ATTRIBUTE_LOADS or step.argval not in vars(value):
            break
        name, value = f"{name}.{step.argval}", vars(value)[step.argval]
    return name, value


def task_members(cls: type, *, is_its_own: bool) -> dict[str, Any]:
    """Return the members of a task's class that count. Another task's `run()` counts through its outputs."""
    found = members(cls)
    ignored = {*NOT_CODE, *DECLARATIONS} - (_attributes_taken(cls) - {"output", *ALWAYS_RESOURCES})
    if not is_its_own:
        ignored.add("run")
    return {name: member for name, member in found.items() if name not in ignored}


def _attributes_taken(cls: type) -> set[str]:
    """Return the attributes that a task's methods take, and the fields that their commands name."""
    taken = set()
    for base in cls.__mro__:
        for name, member in members(base).items():
            if has_no_file(base.__module__) and isinstance(member, FunctionType) and name not in DECLARATIONS:
                for step in _instructions(member.__code__):
                    if step.opname in _ATTRIBUTE_LOADS:
                        taken.add(step.argval)
                    elif isinstance(step.argval, str):
                        taken.update(FIELD.findall(step.argval))
    return taken


def members(cls: type) -> dict[str, Any]:
    """Return what a class statement has defined. A property or a static method is given as its function."""
    found = {}
    for name, member in vars(cls).items():
        if isinstance(member, property):
            if member.fset:
                found[f"{name}.setter"] = member.fset
            member = member.fget
        elif isinstance(member, functools.cached_property):
            member = member.func
        elif isinstance(member, staticmethod | classmethod):
            member = member.__func__
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
            found[name] = member
    return found
