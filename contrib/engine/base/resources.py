"""What a task asks of the machine. None of it counts in a fingerprint."""

import re
from typing import Any

import luigi
import luigi.configuration
import msgspec

from contrib.errors import UserError, did_you_mean

NAMES = ("cpus", "memory", "walltime", "gpus", "partition", "cluster", "cluster_options", "retries")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class Request(msgspec.Struct, array_like=True, frozen=True):
    """None leaves the choice to the cluster's section of luigi.cfg."""

    cpus: int | None = 1
    """None is "all"."""
    memory: int | None = None
    walltime: int | None = None
    gpus: int = 0
    partition: str | None = None
    cluster: str | None = None
    cluster_options: tuple[str, ...] = ()
    retries: int | None = None


def parse_memory(value: object) -> int:
    """Return bytes, from "2GB", "1.5G" or "512 MiB". Units are powers of 1024, as on clusters; a bare number is MB."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(?:i?b)?)?", str(value).strip().lower())
    if not match or not float(match[1]):
        raise ValueError('write it like "2GB" or "500MB"')
    return int(float(match[1]) * (1 << 10 * (1 + "kmgt".index(match[2] or "m"))))


def parse_duration(value: object) -> int:
    """Return seconds, from "30m", "1h30m", "48:00:00" or "2-00:00:00". A bare number is minutes, as in Slurm."""
    text, seconds = str(value).strip().lower(), 0.0
    part = r"(\d+\.?\d*)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
    if clock := re.fullmatch(r"(?:(\d+)(?:-| days?, ))?(\d+):(\d\d):(\d\d)", text):
        seconds = sum(int(count or 0) * unit for count, unit in zip(clock.groups(), _SECONDS.values(), strict=True))
    elif re.fullmatch(f"(?:{part})+", text):
        seconds = sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(part, text))
    elif text.isdigit():
        seconds = 60 * int(text)
    if seconds < 1:
        raise ValueError('write it like "30m", "2h" or "48:00:00"')
    return int(seconds)


def parse_lines(value: Any) -> tuple[str, ...]:
    lines = value.splitlines() if isinstance(value, str) else value
    return tuple(line.strip() for line in lines if line.strip())


def _count(value: Any, least: int = 0) -> int:
    if not str(value).isdigit() or int(value) < least:
        raise ValueError(f"expected a whole number, {least} or more")
    return int(value)


_PARSERS: dict[str, Any] = {
    "cpus": lambda value: None if value == "all" else _count(value, 1),
    "memory": parse_memory,
    "walltime": parse_duration,
    "gpus": _count,
    "partition": str,
    "cluster": str,
    "cluster_options": parse_lines,
    "retries": _count,
}


def member(task: luigi.Task, name: str) -> Any:
    """Return one of `Task`'s own members, or None if a parameter has taken its name."""
    return None if name in task.param_kwargs else getattr(task, name, None)


def setting(task: luigi.Task, name: str) -> Any:
    """Return a setting from the family's section of luigi.cfg, or else from the task's attribute."""
    declared = getattr(type(task), name, None)
    if isinstance(declared, luigi.Parameter):
        # A significant parameter called `cluster` is somebody's galaxy cluster.
        return None if declared.significant and name != "cpus" else getattr(task, name)
    config, family = luigi.configuration.get_config(), task.get_task_family()
    return config.get(family, name) if config.has_option(family, name) else getattr(task, name, None)


by_class: dict[type, Request | None] = {}
"""What all tasks of a class ask for, or None where that varies. Each run starts it afresh."""
_SOURCES = frozenset([*NAMES, "retry_count"])


def request_of(task: luigi.Task) -> Request:
    cls = type(task)
    if not _SOURCES.isdisjoint(vars(task)):
        return _read_request(task)
    if cls not in by_class:
        members = (getattr(cls, name, None) for name in _SOURCES)
        varies = any(hasattr(member, "__get__") and member is not luigi.Task.retry_count for member in members)
        by_class[cls] = None if varies else _read_request(task)
    return by_class[cls] or _read_request(task)


def _read_request(task: luigi.Task) -> Request:
    values, config, family = {}, luigi.configuration.get_config(), task.get_task_family()
    if config.has_section(family):
        for key in config[family]:
            if key in NAMES or key in task.param_kwargs:
                continue
            if advice := did_you_mean(key, NAMES, closeness=0.8):
                raise UserError(f"luigi.cfg: [{family}] has no key {key!r}.{advice}")
    for name, parse in _PARSERS.items():
        if (value := setting(task, name)) is not None:
            try:
                values[name] = parse(value)
            except (ValueError, TypeError) as error:
                raise UserError(f"{task.get_task_family()}: {name} = {value!r}: {error}.") from None
    if "retries" not in values and task.retry_count:
        values["retries"] = task.retry_count - 1
    return Request(**values)
