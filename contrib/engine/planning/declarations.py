"""What a task declares, apart from its parameters and the names of its files. It counts by value, and not as code."""

import functools
import pickle
from collections.abc import Iterable, Mapping
from typing import Any

import luigi
import luigi.format

from contrib.engine.tracking import live_values
from contrib.errors import UserError

_LUIGIS_ATTRIBUTES = {"param_kwargs", "set_tracking_url", "set_status_message", "set_progress_percentage", "task_id"}
_OWN = "_own_attributes"
_DEFAULT_FORMAT = luigi.format.get_default_format()
_NESTED = (dict, list, tuple)


def nesting(structure: Any) -> object:
    """Describe the dicts and lists round some tasks or targets. Return None for a single one or a flat list."""
    if isinstance(structure, Mapping):
        return [(key, _inner_nesting(value)) for key, value in structure.items()]
    if not isinstance(structure, list | tuple):
        return None
    if hasattr(structure, "_fields"):
        return nesting(dict(zip(structure._fields, structure, strict=True)))
    if any(item is None or isinstance(item, _NESTED) for item in structure):
        return list(map(_inner_nesting, structure))
    return None


def _inner_nesting(item: Any) -> object:
    if isinstance(item, _NESTED):
        return nesting(item) or len(item)
    return item is None


def unusual_targets(targets: Iterable[Any]) -> list[Any]:
    """Return the targets that may do more than name a file: they have a format, or a class that is not Luigi's."""
    return [
        target
        for target in targets
        if getattr(target, "format", _DEFAULT_FORMAT) is not _DEFAULT_FORMAT
        or not type(target).__module__.startswith(("luigi.", "contrib."))
    ]


def given_attributes(task: luigi.Task) -> dict[str, Any]:
    """Return the attributes that other code has set on a task, as a `requires()` may do."""
    held = vars(task)
    if len(held) <= len(task.param_kwargs) + 4:
        return {}
    names = held.keys() - task.param_kwargs.keys() - _LUIGIS_ATTRIBUTES - held.get(_OWN, set())
    names = {name for name in names if name[0] != "_"}
    names = {name for name in names if not isinstance(getattr(type(task), name, None), functools.cached_property)}
    if not names:
        return {}
    twin = vars(type.__call__(type(task), **task.param_kwargs))  # it has what __init__ sets
    return {name: held[name] for name in sorted(names) if name not in twin or _differ(held[name], twin[name])}


def _differ(one: Any, other: Any) -> bool:
    return bool(live_values.describe(one, lambda _: None) != live_values.describe(other, lambda _: None))


def note_own_attributes(task: luigi.Task, names: Iterable[str]) -> None:
    """The task has set these itself. Luigi keeps the object, so a later run in this process will find them."""
    vars(task).setdefault(_OWN, set()).update(names)


def pickled(attributes: dict[str, Any]) -> bytes:
    try:
        return pickle.dumps(attributes) if attributes else b""
    except Exception as error:
        names = ", ".join(attributes)
        raise UserError(f"the attributes set on it ({names}) cannot be sent to its process: {error}") from None
