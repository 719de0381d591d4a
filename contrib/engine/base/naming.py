"""How tasks and files are named in the journal, in logs and between processes."""

import ast
import importlib
import json
import os
import re

import luigi
import msgspec
from luigi.parameter import ParameterVisibility

from contrib.digests import digest_of
from contrib.engine.base import luigi_patches, salt
from contrib.engine.base.masking import masked_urls
from contrib.errors import UserError

_PLAIN = re.compile(r"[\w./:@+-]+").fullmatch
_UNSAFE_IN_FILE_NAME = re.compile(r"[^A-Za-z0-9_.,=+-]")


def parameters(task: luigi.Task) -> dict[str, str]:
    """Return the significant parameters as text. A secret is replaced by a salted digest."""
    values = {}
    for name, parameter in task.get_params():
        if not parameter.significant:
            continue
        text = str(parameter.serialize(task.param_kwargs[name]))
        if text.startswith("{") and isinstance(parameter, luigi.DictParameter):
            text = json.dumps(json.loads(text), sort_keys=True)
        if parameter.visibility is not ParameterVisibility.PUBLIC:
            text = salt.salted(text)[:12]
        elif "://" in text and masked_urls(text) != text:
            text = f"{masked_urls(text)} {salt.salted(text)[:12]}"
        values[name] = text
    return values


def first_key(task: luigi.Task) -> str:
    """Return the key that release 0.1.0 gave a task. It differs for a dict, a signed URL or a private value."""
    values = {}
    for name, parameter in task.get_params():
        if parameter.significant:
            text = str(parameter.serialize(task.param_kwargs[name]))
            values[name] = text if parameter.visibility is ParameterVisibility.PUBLIC else digest_of(text)[:12]
    return task_key(task.get_task_family(), values)


def stored_parameters(task: luigi.Task) -> dict[str, str]:
    """Return the parameters from which a later run can make the task again. Secrets are encrypted."""
    values = {}
    for name, parameter in task.get_params():
        text = parameter.serialize(task.param_kwargs[name])
        if parameter.visibility is not ParameterVisibility.PUBLIC or masked_urls(str(text)) != str(text):
            text = salt.sealed(str(text))
        if task.param_kwargs[name] is not None or not parameter.has_task_value(task.get_task_family(), name):
            values[name] = text
    return values


def from_stored_parameters(cls: type[luigi.Task], values: dict[str, str]) -> luigi.Task:
    task: luigi.Task = cls.from_str_params({name: salt.unsealed(text) for name, text in values.items()})
    return task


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
