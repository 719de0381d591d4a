"""A project's own `tasks.py` hides the package of the shipped analyses. This lets it import them all the same."""

import importlib.abc
import importlib.machinery
import os
import sys
from collections.abc import Sequence
from types import ModuleType

_NAME = "tasks"


def _with_ours(folders: Sequence[str] | None) -> list[str]:
    ours = os.path.join(os.path.dirname(os.path.dirname(__file__)), _NAME)
    return list(dict.fromkeys([*(folders or []), ours]))


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name) if name == _NAME else None
        if spec is None or not spec.has_location:
            return None
        spec.submodule_search_locations = _with_ours(spec.submodule_search_locations)
        return spec


def install() -> None:
    """Make Python look for `tasks.hep` and the others in our folder, after any folder of the project's."""
    sys.meta_path.insert(0, _Finder())
    if loaded := sys.modules.get(_NAME):  # it is what imports greenpipe
        loaded.__path__ = _with_ours(getattr(loaded, "__path__", None))
