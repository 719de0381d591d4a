"""Tools such as samtools write their arguments into their output. So a staged path must be the same in every run.

A staging folder is named after its attempt, so that two attempts never share one. While the task works, the folder
has a name that depends only on the output.
"""

import contextlib
import os
from typing import Any

from contrib.engine.outputs.artifacts import Artifact, LocalArtifact
from contrib.engine.state import leftovers
from contrib.files import STAGING_PREFIX


def can_be_stable(artifact: Artifact) -> bool:
    return type(artifact) is LocalArtifact


class StablePaths:
    def __init__(self, tag: str, *, has_folder: bool) -> None:
        """With `has_folder`, the driver has handed on an empty staging folder."""
        self._tag, self._has_folder = tag, has_folder
        self._tags: dict[str, str] = {}
        """For each folder of outputs, the tag that its staging folder has now."""
        self._targets: list[tuple[Any, str]] = []

    def stage(self, artifact: Artifact) -> Any:
        parent = os.path.dirname(artifact.name)
        if parent not in self._tags:
            self._tags[parent] = self._claim(artifact.name)
        target = artifact.stage(self._tags[parent])
        self._targets.append((target, self._tags[parent]))
        return target

    def _claim(self, name: str) -> str:
        """Return the stable tag, or the attempt's own if another attempt may still be writing under that one."""
        stable = leftovers.stable_folder(name)
        try:
            if self._has_folder and not os.path.lexists(stable):
                os.rename(leftovers.staging_folder(name, self._tag), stable)
            else:
                os.makedirs(stable)
        except OSError:
            return self._tag
        return leftovers.stable_tag(name)

    def tag_of(self, artifact: Artifact) -> str:
        """Return the tag under which an artifact is staged now."""
        if not can_be_stable(artifact):
            return self._tag
        return self._tags.get(os.path.dirname(artifact.name), self._tag)

    def folder_of(self, name: str) -> str:
        return leftovers.staging_folder(name, self._tags.get(os.path.dirname(name), self._tag))

    def give_back(self) -> None:
        own = STAGING_PREFIX + self._tag
        for parent, tag in self._tags.items():
            with contextlib.suppress(FileNotFoundError):
                os.rename(os.path.join(parent, STAGING_PREFIX + tag), os.path.join(parent, own))
        for target, tag in self._targets:
            target.path = target.path.replace(STAGING_PREFIX + tag, own)
        self._tags, self._targets = {}, []
