"""Finding out whether a task has changed a global, which the next task in the same process would then see."""

import functools
import pickle
import sys
import time
from types import FunctionType, ModuleType
from typing import Any

import luigi

from contrib.digests import digest
from contrib.engine.tracking import live_values
from contrib.engine.tracking.config import Config
from contrib.engine.tracking.modules import Modules

_UNCHANGING = (str, int, float, bytes, type(None), type, FunctionType, ModuleType, property, luigi.Parameter, Config)
_LONGEST_LOOK = 0.02
"""Seconds. If comparing the values takes longer, a new process for each task is cheaper."""


class SharedState:
    def __init__(self) -> None:
        self._before: dict[tuple[str, str], object] = {}
        self._noted: list[tuple[str, str]] = []
        self._is_slow = False

    def note(self, names: list[tuple[str, str]]) -> None:
        """Remember the values that these globals have before the first task that uses them."""
        if names == self._noted:
            return
        self._noted = names
        began = time.process_time()
        for module, name in names:
            if (module, name) not in self._before and module in sys.modules:
                self._before[module, name] = _state(live_values.value_of(module, name))
        self._is_slow |= time.process_time() - began > _LONGEST_LOOK

    def has_changed(self, names: list[tuple[str, str]]) -> bool:
        if self._is_slow:
            return True
        return any(self._differs(module, name) for module, name in names)

    def _differs(self, module: str, name: str) -> bool:
        now = live_values.value_of(module, name)
        if (module, name) in self._before:
            return bool(_state(now) != self._before[module, name])
        # The task has imported this module, so only its text can say whether the value is still the first.
        return name in _changed_by_functions(module)


@functools.cache
def _changed_by_functions(name: str) -> set[str]:
    module = Modules().get(name) if name in sys.modules else None
    if module is None:
        return set()
    pieces = [piece for statement in module.outline.pieces for piece in statement.members or [statement]]
    return {changed for piece in pieces for changed in piece.mutates}


def _state(value: Any) -> object:
    if isinstance(value, _UNCHANGING):
        return value
    try:
        return id(value), digest(pickle.dumps(value))
    except Exception:
        return id(value), repr(live_values.describe(value, lambda _: None))
