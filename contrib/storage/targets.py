"""A Luigi target for a file or folder on a server."""

import contextlib
import functools
import io
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import luigi
from luigi.target import AtomicLocalFile

from contrib.engine import attempt
from contrib.engine.naming import digest_of
from contrib.engine.scratch import scratch_folder
from contrib.errors import UserError
from contrib.storage import access, catalogue, servers, transfer, urls
from contrib.storage.artifact import RemoteArtifact


class RemoteTarget(luigi.Target):
    staged_at: str | None = None
    """While a task writes this output: the local path that is uploaded when `run()` returns. It is `path` too."""

    def __init__(self, url: str) -> None:
        self.path = self.url = urls.tidy(url)

    def __repr__(self) -> str:
        return self.url

    def artifact(self, *, external: bool) -> RemoteArtifact:
        return RemoteArtifact(self.path, self)

    def exists(self) -> bool:
        return os.path.exists(self.staged_at) if self.staged_at else access.stat(self.path) is not None

    def remove(self) -> None:
        transfer.remove(self.path)
        catalogue.of(self.path).note(self.path, None)

    def local_path(self) -> str:
        """Of an input, a copy that lasts as long as the attempt. Of an output, the file to write."""
        if self.staged_at:
            return self.staged_at
        running = attempt.current
        if running is None:
            raise UserError(f"{self.path}: local_path() is for use while a task runs. Use access.local_copy().")
        if self.path in running.order.outputs:
            raise UserError(f"{self.path}: a plain Luigi task writes it through open('w') or temporary_path().")
        return _copies(running).of(self.path)

    @staticmethod
    def fetch_together(targets: Iterable[object]) -> None:
        """Make the copies of a list of inputs side by side."""
        if running := attempt.current:
            wanted = {item.path for item in targets if isinstance(item, RemoteTarget) and not item.staged_at}
            list(servers.several_at_once(_copies(running).of, wanted.difference(running.order.outputs), 8))

    def open(self, mode: str = "r") -> IO[Any]:
        """Text unless the mode has a "b". Reading streams; what is written appears once the file is closed."""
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
        """A local path to write, which is uploaded if the block ends without an error."""
        if self.staged_at:
            yield self.staged_at
            return
        with scratch_folder() as folder:
            path = os.path.join(folder, urls.base_name(self.path))
            yield path
            access.upload(path, self.path)


class _Copies:
    """Of one attempt's inputs. Neighbours on the server are neighbours here, so a tool finds a file's index."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._made: dict[str, str] = {}

    def of(self, url: str) -> str:
        if url not in self._made:
            # Two URLs that differ only in their query, or in how a name is encoded, have one base name.
            is_plain = url.endswith("/" + (name := urls.base_name(url)))
            path = os.path.join(self._home, digest_of(url.rpartition("/")[0] if is_plain else [url])[:12], name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            transfer.copy_to(url, path)
            self._made[url] = path
        return self._made[url]


@functools.lru_cache(maxsize=1)
def _copies(running: attempt.Attempt) -> _Copies:
    return _Copies(running.cleanup.enter_context(scratch_folder()))


class _Upload(AtomicLocalFile):
    def move_to_final_destination(self) -> None:
        try:
            access.upload(self.tmp_path, self.path)
        finally:
            os.unlink(self.tmp_path)
