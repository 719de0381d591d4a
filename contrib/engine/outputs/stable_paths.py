"""Tools such as samtools write their arguments into their output. So a staged path must be the same in every run.

A staging folder is named after its attempt, so that two attempts never share one. While `run()` lasts, the folder
takes a name that depends only on the output.
"""

import contextlib
import os
from typing import Any

from contrib.engine.state import leftovers


class StablePaths:
    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._renamed: dict[str, str] = {}
        self._paths: list[tuple[Any, str]] = []

    def take(self, staged: dict[str, Any]) -> None:
        """Give stable paths to these staged targets. The keys are their outputs' names."""
        for name, target in staged.items():
            own, stable = leftovers.staging_folder(name, self._tag), leftovers.stable_folder(name)
            if own not in self._renamed:
                if os.path.lexists(stable):  # another attempt may still be writing there
                    stable = own
                os.rename(own, stable)
                self._renamed[own] = stable
            self._paths.append((target, target.path))
            target.path = target.path.replace(os.path.basename(own), os.path.basename(self._renamed[own]))

    def folder_of(self, name: str) -> str:
        own = leftovers.staging_folder(name, self._tag)
        return self._renamed.get(own, own)

    def give_back(self) -> None:
        for own, stable in self._renamed.items():
            with contextlib.suppress(FileNotFoundError):
                os.rename(stable, own)
        for target, path in self._paths:
            target.path = path
        self._renamed, self._paths = {}, []
