"""Once an attempt is published, its staging folder is given to a later attempt or removed."""

import contextlib
import itertools
import os
from concurrent.futures import Future, ThreadPoolExecutor

from contrib.engine.outputs.artifacts import Artifact, LocalArtifact

_MOST_LEFT = 64


class StagingCleanup:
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

    def hand_on(self, artifact: Artifact, tag: str) -> bool:
        """Give an attempt an empty folder, if there is one. Making and removing one is a tenth of a very short task."""
        neighbours = self._left.get(artifact.name.rpartition("/")[0])
        if not neighbours or not isinstance(artifact, LocalArtifact):
            return False
        old = artifact.staging_folder(neighbours[-1][1])
        with contextlib.suppress(OSError):
            if not os.listdir(old):
                os.rename(old, artifact.staging_folder(tag))
                neighbours.pop()
                self._count -= 1
                return True
        return False

    def sweep(self) -> Future[None]:
        """Remove the folders in the background, because on some file systems each removal waits for the disk."""
        left, self._left, self._count = self._left, {}, 0

        def discard() -> None:
            for artifact, tag in itertools.chain(*left.values()):
                artifact.discard(tag)

        return self._thread.submit(discard)

    def close(self) -> None:
        self.sweep()
        self._thread.shutdown()
