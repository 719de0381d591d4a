"""The dicts, lists and generators in which `requires()` and `output()` give their tasks and targets."""

from collections.abc import Iterable, Iterator
from typing import Any


def listed(structure: Any) -> Any:
    """Turn a generator into a list, so that it can be gone through twice."""
    return list(structure) if isinstance(structure, Iterator) else structure


def rebuilt(structure: Any, targets: Iterator[Any]) -> Any:
    """Return the same nesting of dicts and lists, with the next of `targets` in each place."""
    if isinstance(structure, dict):
        return {key: rebuilt(value, targets) for key, value in structure.items()}
    if isinstance(structure, list | tuple):
        values = [rebuilt(value, targets) for value in structure]
        return structure._make(values) if hasattr(structure, "_make") else type(structure)(values)
    if isinstance(structure, Iterator):  # flatten() has used it up
        return list(targets)
    if isinstance(structure, Iterable):
        return [rebuilt(value, targets) for value in structure]
    return None if structure is None else next(targets)
