"""A Luigi target for a file or folder on a server."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import luigi
from luigi.target import AtomicLocalFile

from contrib.engine.worker import attempt
from contrib.engine.worker.scratch import scratch_folder
from contrib.errors import UserError
from contrib.storage import access, catalogue, copies, listing, transfer, urls
from contrib.storage.artifact import RemoteArtifact


class RemoteTarget(luigi.Target):
    staged_at: str | None = None
    """While a task writes this output: the local path that is uploaded when `run()` returns. It is `path` too."""

    def __init__(self, url: str) -> None:
        self.path = self.url = urls.normal(url)

    def __repr__(self) -> str:
        return self.url

    def artifact(self, *, external: bool) -> RemoteArtifact:
        return RemoteArtifact(self.path, self, external=external)

    def exists(self) -> bool:
        if self.staged_at:
            return os.path.exists(self.staged_at)
        entry = access.stat(self.path)
        return entry is not None and not (entry.is_folder and listing.is_unfinished(self.path))

    def remove(self) -> None:
        transfer.remove(self.path)
        catalogue.of(self.path).note(self.path, None)

    def local_path(self) -> str:
        """For an input, return a copy that lasts as long as the attempt. For an output, return the file to write."""
        if self.staged_at:
            return self.staged_at
        running = attempt.current
        if running is None:
            raise UserError(f"{self.path}: local_path() is for use while a task runs. Use access.download().")
        if self.path in running.order.outputs:
            raise UserError(f"{self.path}: a plain Luigi task writes it through open('w') or temporary_path().")
        return copies.of(running).fetched(self.path)

    @staticmethod
    def fetch_together(targets: Iterable[object]) -> None:
        """Make the copies of a list of inputs side by side."""
        if running := attempt.current:
            wanted = {item.path for item in targets if isinstance(item, RemoteTarget) and not item.staged_at}
            copies.of(running).fetch_all(wanted.difference(running.order.outputs))

    def open(self, mode: str = "r") -> IO[Any]:
        """Open it as text, unless the mode has a "b". Reading streams, and what is written appears on closing."""
        if mode.strip("bt") not in ("r", "w"):
            raise UserError(f"{self.path} can be opened with the modes r, rb, w and wb, not {mode}.")
        if self.staged_at:
            return open(self.staged_at, mode, encoding=None if "b" in mode else "utf-8")
        if "r" in mode:
            stream = access.open_binary(self.path)
            return stream if "b" in mode else io.TextIOWrapper(stream, encoding="utf-8")
        transfer.require_writable(self.path)
        return _Upload(self.path) if "b" in mode else luigi.format.UTF8.pipe_writer(_Upload(self.path))

    @contextlib.contextmanager
    def temporary_path(self) -> Iterator[str]:
        """Give a local path to write, which is uploaded if the block ends without an error."""
        if self.staged_at:
            yield self.staged_at
            return
        with scratch_folder() as folder:
            path = os.path.join(folder, urls.base_name(self.path))
            yield path
            access.upload(path, self.path)


class _Upload(AtomicLocalFile):
    def move_to_final_destination(self) -> None:
        try:
            access.upload(self.tmp_path, self.path)
        finally:
            os.unlink(self.tmp_path)
