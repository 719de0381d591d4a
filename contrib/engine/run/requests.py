"""Describing what a run was asked for, so that another process can plan it again."""

import os
import sys
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser

from contrib.engine.base import luigi_patches, overrides
from contrib.engine.base.masking import masked_arguments, masked_urls
from contrib.engine.base.naming import file_name
from contrib.engine.state.run_history import Program, Request

_PLANNING_OPTIONS = ("cluster", "until", "profile")
"""The run settings that can change a verdict."""
_RUNNING_COMMANDS = (["run"], ["snakemake"])


def request_of(tasks: list[luigi.Task], options: dict[str, Any]) -> Request:
    classes = dict.fromkeys(type(task) for task in tasks)
    paths = sorted({path for cls in classes if (path := _import_folder(cls.__module__))})
    if program := command_program():
        return Request(program, masked_arguments(sys.argv[1:]), paths)
    request = Request(Program.PYTHON, general_flags(), paths)
    if any(cls.__module__ == "__main__" for cls in classes):
        request.script = file_name(getattr(sys.modules["__main__"], "__file__", "."))
    for task in tasks:
        values = {name: str(text) for name, text in task.to_str_params(only_public=True).items()}
        request.tasks.append((type(task).__module__, type(task).__qualname__, values))
    request.options = {name: str(options[name]) for name in _PLANNING_OPTIONS if name in options}
    for cls in luigi_patches.registered_classes():
        for name, parameter in cls.get_params():
            keyword = f"{cls.get_task_family()}_{name}"
            if keyword in options and parameter.visibility is luigi.parameter.ParameterVisibility.PUBLIC:
                value = options[keyword]
                request.options[keyword] = masked_urls(value if isinstance(value, str) else parameter.serialize(value))
    if overrides.current:
        request.options["set"] = "\n".join(overrides.shown())
    return request


def command_program() -> Program | None:
    """Return the program that this process is, if it does nothing but one run."""
    if sys.argv and os.path.basename(sys.argv[0]) == "greenpipe":
        return Program.GREENPIPE if sys.argv[1:2] in _RUNNING_COMMANDS else None
    return Program.LUIGI if luigi_patches.is_command() else None


def _import_folder(module: str) -> str:
    """Return the entry of `sys.path` in which a module was found, unless it is installed."""
    file = getattr(sys.modules.get(module.partition(".")[0]), "__file__", None)
    if not file or file.startswith(sys.prefix + os.sep):
        return ""
    return file_name(os.path.dirname(os.path.abspath(file).removesuffix(os.sep + "__init__.py")))


def general_flags() -> list[str]:
    """Return the command line's flags that set a value for a whole class or section, such as `--Select-cut=3`."""
    parser = CmdlineParser.get_instance()
    if parser is None:
        return []
    flags = []
    for cls in luigi_patches.registered_classes():
        family = cls.get_task_family()
        for name, _ in cls.get_params():
            value = getattr(parser.known_args, f"{family}_{name}", None)
            is_run_setting = family in ("core", "greenpipe")
            if not value or (is_run_setting and name not in ("cluster", "profile")):
                continue
            flag = f"--{name}" if is_run_setting else f"--{family}-{name}".replace("_", "-")
            flags.append(flag if value is True else f"{flag}={value}")
    return masked_arguments(list(dict.fromkeys(flags)))
