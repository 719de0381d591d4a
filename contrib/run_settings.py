"""The settings of one run: from luigi.cfg and its profile, the flags, and the keywords of `luigi.build`."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import luigi
import luigi.interface
import msgspec
from luigi.cmdline_parser import CmdlineParser

from contrib.engine.base import luigi_cfg, luigi_patches, overrides
from contrib.engine.base.settings import greenpipe
from contrib.engine.task import Task
from contrib.errors import UserError, did_you_mean

Texts = dict[tuple[str, str], str]
"""The value of each (section, key)."""
_runs: list[tuple[overrides.Override, ...]] = []
"""For each run that is under way in this process: the overrides from before it."""


def own_sections() -> list[type[luigi.Config]]:
    """Our own sections of luigi.cfg."""
    configs = (cls for cls in luigi_patches.registered_classes() if issubclass(cls, luigi.Config))
    return [cls for cls in configs if cls.__module__.startswith("contrib.") and cls.__name__.islower()]


def _typed(flag: str) -> list[str]:
    """Return each value that the command line gives for a flag of ours."""
    spellings = (f"--{flag}", f"--greenpipe-{flag}")
    values = []
    for before, word in zip(sys.argv, sys.argv[1:], strict=False):
        name, equals, value = word.partition("=")
        if before in spellings:
            values.append(word)
        elif equals and name in spellings:
            values.append(value)
    return values


def load_on_import() -> None:
    """The user's module may read settings as it is imported, which is before Luigi has parsed the flags.

    A task may have a parameter `set` or `profile` of its own, so only values that look like ours are taken.
    """
    is_greenpipe = os.path.basename(sys.argv[0] if sys.argv else "") == "greenpipe"
    profiles: list[str] = []
    with contextlib.suppress(UserError):  # the run will report it
        if luigi_patches.is_command() or (is_greenpipe and sys.argv[1:2] != ["snakemake"]):
            profiles = list(filter(luigi_cfg.has_profile, _typed("profile")))
            overrides.current = overrides.parsed(text for text in _typed("set") if "=" in text)
    luigi_cfg.load(own_sections(), *profiles[-1:])
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        shell.events.register("pre_run_cell", _load_before_cell)


def _load_before_cell(cell: object) -> None:
    with contextlib.suppress(UserError):
        luigi_cfg.load(own_sections())


def take_flags() -> None:
    """Luigi has parsed the command line, so it is known whether `--profile` and `--set` were meant for us."""
    parser = CmdlineParser.get_instance()
    flags = vars(parser.known_args) if parser else {}
    if profile := flags.get("greenpipe_profile"):
        luigi_cfg.load(own_sections(), profile)
    luigi_cfg.check_profile()
    families = (cls for cls in luigi_patches.registered_classes() if issubclass(cls, Task))
    luigi_cfg.check([*families, *own_sections()])
    texts = str(greenpipe().set).splitlines()
    if flags.get("greenpipe_set") and flags["greenpipe_set"] in _typed("set"):
        texts = _typed("set")
    overrides.current = overrides.parsed(filter(None, texts))


@contextlib.contextmanager
def in_force(keywords: Mapping[str, Any], tasks: list[luigi.Task]) -> Iterator[dict[str, Any]]:
    """Make the keywords of `luigi.build` the settings that tasks and their jobs see. Give those of Luigi's [core]."""
    core = {name: keywords[name] for name in luigi.interface.core.get_param_names(True) if name in keywords}
    ours = {name: value for name, value in keywords.items() if name not in core}
    texts = _as_texts(ours)
    _refuse_late_parameters(texts, tasks)
    with contextlib.ExitStack() as undo:
        if not _runs:  # a run that is a part of another keeps that one's profile
            undo.enter_context(_files_read_again(keywords.get("profile", "")))
        _runs.append(overrides.current)
        undo.callback(_end_run)
        for (section, key), text in texts.items():
            undo.enter_context(_setting(section, key, text))
        take_flags()
        yield core


def _end_run() -> None:
    overrides.current = _runs.pop()


@contextlib.contextmanager
def _files_read_again(profile: str) -> Iterator[None]:
    if profile or not CmdlineParser.get_instance():
        luigi_cfg.load(own_sections(), profile)
    try:
        yield
    finally:
        if profile:
            luigi_cfg.load(own_sections())


def _as_texts(keywords: Mapping[str, Any]) -> Texts:
    if not keywords:
        return {}
    classes = {cls.get_task_family(): cls for cls in luigi_patches.registered_classes()}
    known = {name: ("greenpipe", name, parameter) for name, parameter in greenpipe.get_params()}
    for family, cls in classes.items():
        known.update({f"{family}_{name}": (family, name, parameter) for name, parameter in cls.get_params()})
    texts = {}
    for keyword, value in keywords.items():
        if keyword not in known:
            names = [*known, *luigi.interface.core.get_param_names(True)]
            raise UserError(f"luigi.build has no keyword {keyword!r}.{did_you_mean(keyword, names)}")
        section, key, parameter = known[keyword]
        if key == "set" and section == "greenpipe" and not isinstance(value, str):
            value = "\n".join(_override_texts(value))
        texts[section, key] = value if isinstance(value, str) else parameter.serialize(value)
    return texts


def _override_texts(values: Any) -> list[str]:
    """`set=` takes a list of texts as the flag has them, or a dict of values."""
    if not isinstance(values, Mapping):
        return list(values)
    return [f"{path}={msgspec.json.encode(value).decode()}" for path, value in values.items()]


def _refuse_late_parameters(texts: Texts, tasks: list[luigi.Task]) -> None:
    for task in tasks:
        family = task.get_task_family()
        for name, parameter in task.get_params():
            text = texts.get((family, name))
            if text is not None and text != parameter.serialize(task.param_kwargs[name]):
                raise UserError(
                    f"{family}_{name} comes too late for a task that is made already. Give it to {family}()."
                )


@contextlib.contextmanager
def _setting(section: str, key: str, text: str) -> Iterator[None]:
    config = luigi.configuration.get_config()
    values = luigi_patches.raw_section(config, section)
    before = values.get(key)
    values[key] = text.replace("%", "%%") if isinstance(config, luigi.configuration.LuigiConfigParser) else text
    try:
        yield
    finally:
        values.pop(key, None)
        if before is not None:
            values[key] = before
