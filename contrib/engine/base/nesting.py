"""The dicts, lists and generators in which `requires()` and `output()` give their tasks and targets."""

from collections.abc import Iterable, Iterator
from typing import Any


def listed(structure: Any) -> Any:
    """Turn each generator into a list, so that the structure can be gone through twice."""
    if isinstance(structure, Iterator):
        structure = list(structure)
    if not isinstance(structure, dict | list | tuple):
        return structure
    values = structure.values() if isinstance(structure, dict) else structure
    if not any(issubclass(kind, dict | list | tuple | Iterator) for kind in set(map(type, values))):
        return structure
    return _with_values(structure, list(map(listed, values)))


def _with_values(structure: Any, values: list[Any]) -> Any:
    if isinstance(structure, dict):
        return dict(zip(structure, values, strict=True))
    return structure._make(values) if hasattr(structure, "_make") else type(structure)(values)


def rebuilt(structure: Any, targets: Iterator[Any]) -> Any:
    """Return a `listed` structure with the next of `targets` in each place."""
    if isinstance(structure, dict | list | tuple):
        values = structure.values() if isinstance(structure, dict) else structure
        return _with_values(structure, [rebuilt(value, targets) for value in values])
    if isinstance(structure, Iterable):
        return [rebuilt(value, targets) for value in structure]
    return None if structure is None else next(targets)
