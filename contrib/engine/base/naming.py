"""How tasks and files are named in the journal, in logs and between processes."""

import ast
import importlib
import os
import re

import luigi
import msgspec
from luigi.parameter import ParameterVisibility

from contrib.digests import digest_of
from contrib.engine.base import luigi_patches
from contrib.engine.base.masking import masked_urls
from contrib.errors import UserError

_PLAIN = re.compile(r"[\w./:@+-]+").fullmatch
_UNSAFE_IN_FILE_NAME = re.compile(r"[^A-Za-z0-9_.,=+-]")


def parameters(task: luigi.Task) -> dict[str, str]:
    """Return the significant parameters as text. A parameter that is not public is replaced by its digest."""
    values = {}
    for name, parameter in task.get_params():
        if parameter.significant:
            text = str(parameter.serialize(task.param_kwargs[name]))
            values[name] = text if parameter.visibility is ParameterVisibility.PUBLIC else digest_of(text)[:12]
    return values


def task_key(family: str, values: dict[str, str]) -> str:
    """Return a key such as `Select(index=3)`. Luigi's own ids keep 40 bits of a hash, and collide in a large graph."""
    listed = [f"{name}={text}" if _PLAIN(text) else f"{name}={text!r}" for name, text in values.items()]
    return f"{family}({', '.join(listed)})"


def split_key(key: str) -> tuple[str, dict[str, str]]:
    family, _, listed = key[:-1].partition("(")
    pairs = re.findall(r"""(\w+)=('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,]*)""", listed)
    return family, {name: text if _PLAIN(text) else ast.literal_eval(text) for name, text in pairs}


def key_of(task: luigi.Task) -> str:
    return task_key(task.get_task_family(), parameters(task))


def log_name(key: str) -> str:
    """Return a name such as `Select/index=3.log`. If it had to be shortened or made safe, it ends in a digest."""
    family, _, listed = key[:-1].partition("(")
    exact = listed.replace(", ", ",") or family
    safe = _UNSAFE_IN_FILE_NAME.sub("_", masked_urls(exact))[:120]
    if safe != exact:
        safe += "-" + digest_of(key)[:10]
    return f"{family}/{safe}.log"


def file_name(path: str | os.PathLike[str]) -> str:
    """Return the one spelling that we use for a path. Inside the project it is relative, so a project can be moved."""
    name = os.fspath(path)
    # Folding away ".." would name another file when it follows a symbolic link.
    name = os.path.realpath(name) if "/../" in name else os.path.normpath(name)
    if name[0] != "/":
        return name
    project = os.getcwd()
    if name == project:
        return "."
    return name.removeprefix(project + "/")


class ClassName(msgspec.Struct, array_like=True, frozen=True):
    module: str
    qualname: str

    @classmethod
    def of(cls, task_class: type) -> "ClassName":
        return cls(task_class.__module__, task_class.__qualname__)


def find_class(name: ClassName, identity: int = 0) -> type[luigi.Task]:
    """Return the newest task class of that name. In a forked process, `identity` picks the class by its `id`."""
    for _ in range(2):
        named = [cls for cls in luigi_patches.registered_classes() if ClassName.of(cls) == name]
        if named:
            return next((cls for cls in named if id(cls) == identity), named[-1])
        importlib.import_module(name.module)
    raise UserError(f"Importing {name.module} does not define {name.qualname}. Define it at the top of a module.")
