"""The staging folders of attempts that have been published: handed on to later attempts, or removed."""

import contextlib
import itertools
import os
from concurrent.futures import Future, ThreadPoolExecutor

from contrib.engine.artifacts import Artifact, LocalArtifact

_MOST_LEFT = 64


class Sweeper:
    def __init__(self) -> None:
        self._left: dict[str, list[tuple[Artifact, str]]] = {}
        """By the folder that they lie in."""
        self._count = 0
        self._thread = ThreadPoolExecutor(1)

    def add(self, artifacts: list[Artifact], tag: str) -> None:
        for artifact in artifacts:
            self._left.setdefault(artifact.name.rpartition("/")[0], []).append((artifact, tag))
        self._count += len(artifacts)
        if self._count >= _MOST_LEFT:
            self.sweep()

    def hand_on(self, artifact: Artifact, tag: str) -> None:
        """Making and removing a folder is a tenth of a very short task. Renaming an empty one costs far less."""
        if isinstance(artifact, LocalArtifact) and (near := self._left.get(artifact.name.rpartition("/")[0])):
            with contextlib.suppress(OSError):
                if not os.listdir(old := artifact.staging_folder(near[-1][1])):
                    os.rename(old, artifact.staging_folder(tag))
                    near.pop()
                    self._count -= 1

    def sweep(self) -> Future[None]:
        """In the background: on some file systems removing a folder waits for the disk."""
        left, self._left, self._count = self._left, {}, 0

        def discard() -> None:
            for artifact, tag in itertools.chain(*left.values()):
                artifact.discard(tag)

        return self._thread.submit(discard)

    def close(self) -> None:
        self.sweep()
        self._thread.shutdown()
