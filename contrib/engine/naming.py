"""How tasks and files are named in the journal, in logs and between processes."""

import ast
import functools
import importlib
import os
import pickle
import re
from typing import Any

import luigi
import msgspec
from blake3 import blake3
from luigi.parameter import ParameterVisibility

from contrib.engine import luigi_private
from contrib.engine.secrecy import masked_urls
from contrib.errors import UserError

_PLAIN = re.compile(r"[\w./:@+-]+").fullmatch
_UNSAFE_IN_FILE_NAME = re.compile(r"[^A-Za-z0-9_.,=+-]")


def digest(data: bytes) -> str:
    return blake3(data).hexdigest(16)


def digest_of(value: object) -> str:
    return digest(repr(value).encode())


def parameters(task: luigi.Task) -> dict[str, str]:
    """The significant parameters as text. One that is not public stands as its digest."""
    values = {}
    for name, parameter in task.get_params():
        if parameter.significant:
            text = str(parameter.serialize(task.param_kwargs[name]))
            values[name] = text if parameter.visibility is ParameterVisibility.PUBLIC else digest_of(text)[:12]
    return values


def task_key(family: str, values: dict[str, str]) -> str:
    """`Select(index=3)`. Luigi's own ids keep 40 bits of a hash, which collide in a large graph."""
    listed = [f"{name}={text}" if _PLAIN(text) else f"{name}={text!r}" for name, text in values.items()]
    return f"{family}({', '.join(listed)})"


def split_key(key: str) -> tuple[str, dict[str, str]]:
    family, _, listed = key[:-1].partition("(")
    pairs = re.findall(r"""(\w+)=('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,]*)""", listed)
    return family, {name: text if _PLAIN(text) else ast.literal_eval(text) for name, text in pairs}


def key_of(task: luigi.Task) -> str:
    return task_key(task.get_task_family(), parameters(task))


def log_name(key: str) -> str:
    """`Select/index=3.log`, shortened and made safe, with a digest wherever that lost something."""
    family, _, listed = key[:-1].partition("(")
    exact = listed.replace(", ", ",") or family
    safe = _UNSAFE_IN_FILE_NAME.sub("_", masked_urls(exact))[:120]
    return f"{family}/{safe}.log" if safe == exact else f"{family}/{safe}-{digest_of(key)[:10]}.log"


def file_name(path: str | os.PathLike[str]) -> str:
    """One spelling for a path: relative when it lies in the current folder, so that a project can be moved."""
    name = os.fspath(path)
    # Folding away ".." would name another file when it follows a symbolic link.
    name = os.path.realpath(name) if "/../" in name else os.path.normpath(name)
    return (name + "/").removeprefix(os.getcwd() + "/")[:-1] or "." if name[0] == "/" else name


class ClassName(msgspec.Struct, array_like=True, frozen=True):
    module: str
    qualname: str

    @classmethod
    def of(cls, task_class: type) -> "ClassName":
        return cls(task_class.__module__, task_class.__qualname__)


def find_class(name: ClassName, identity: int = 0) -> type[luigi.Task]:
    """The newest task class of that name; in a forked process, the very one with that `id`."""
    for _ in range(2):
        named = [cls for cls in luigi_private.registered_classes() if ClassName.of(cls) == name]
        if named:
            return next((cls for cls in named if id(cls) == identity), named[-1])
        importlib.import_module(name.module)
    raise UserError(f"Importing {name.module} does not define {name.qualname}. Define it at the top of a module.")


_class_for_packed = functools.cache(find_class)


class Packed(msgspec.Struct, array_like=True):
    """A task on its way to another process. Its values are pickled: not every parameter survives as text."""

    name: ClassName
    identity: int
    values: bytes

    @classmethod
    def of(cls, task: luigi.Task) -> "Packed":
        return cls(ClassName.of(type(task)), id(type(task)), pickle.dumps(task.param_kwargs))

    def unpack(self) -> tuple[type[luigi.Task], dict[str, Any]]:
        return _class_for_packed(self.name, self.identity), pickle.loads(self.values)
