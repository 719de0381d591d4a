"""root://host//path."""

import contextlib
import errno
import re
from collections.abc import Iterator, Sequence
from typing import Any

from fsspec_xrootd import XRootDFileSystem
from XRootD.client.env import EnvPutInt
from XRootD.client.file import File
from XRootD.client.filesystem import FileSystem
from XRootD.client.flags import AccessMode, OpenFlags

from contrib.engine.outputs import staging
from contrib.errors import UserError
from contrib.storage import credentials, urls
from contrib.storage.renaming import RenamingStore
from contrib.storage.settings import storage
from contrib.storage.store import Entry, Handle, Range, ServerError, folder_entry, in_pieces, stat_entry
from contrib.storage.stream import BLOCK

_NOT_FOUND, _NOT_AUTHORISED, _EXISTS, _AUTH_FAILED = 3011, 3010, 3018, 3030
_PASSING = {3003, 3007, 3008, 3012, 3014, 3019, 3024, 3034, 3035}
"""Locked, I/O error, no memory, server error, no server, checksum error, overloaded, timed out, timer expired."""
_VECTOR_PIECES, _VECTOR_PIECE = 1024, (2 << 20) - 16
_FILE_MODE = AccessMode.UR | AccessMode.UW | AccessMode.GR | AccessMode.OR


def _code(error: BaseException) -> int:
    """The server's error number. fsspec-xrootd passes on only the message."""
    match = re.search(r"\[(3\d\d\d)\]", str(error))
    return int(match[1]) if match else 0


def _checked(answer: tuple[Any, Any]) -> Any:
    status, value = answer
    if not status.ok:
        raise OSError(status.message)
    return value


@contextlib.contextmanager
def _absence() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if _code(error) == _NOT_FOUND or "not a directory" in str(error).lower():
            raise FileNotFoundError(errno.ENOENT, str(error)) from None
        raise


def _path(url: str) -> str:
    return "/" + urls.split(url)[1].lstrip("/")


def _entry(url: str, details: dict[str, Any]) -> Entry:
    return folder_entry(url) if details["type"] == "directory" else stat_entry(url, details["size"], details["mtime"])


class XRootDStore(RenamingStore):
    def __init__(self) -> None:
        # By default a dead server costs ten minutes, and is then shunned for thirty. XRD_ variables still win.
        seconds = storage().timeout
        patience = {"ConnectionWindow": min(seconds, 15), "ConnectionRetry": 1, "StreamErrorWindow": 0}
        for name, value in (patience | {"StreamTimeout": seconds}).items():
            EnvPutInt(name, value)
        self._system: XRootDFileSystem | None = None

    @property
    def system(self) -> XRootDFileSystem:
        if self._system is None:
            try:
                system = XRootDFileSystem(
                    self.server.partition("://")[2], use_listings_cache=False, skip_instance_cache=True
                )
            except ValueError:
                raise ServerError(f"{self.server} is not the address of a server.") from None
            system._myclient = FileSystem(self.server)  # its own would turn roots:// into root://
            self._system = system
        return self._system

    def explain(self, error: Exception, url: str) -> Exception | None:
        code, text = _code(error), " ".join(str(error).split())
        if isinstance(error, FileNotFoundError) or code == _NOT_FOUND:
            return FileNotFoundError()
        if code == _AUTH_FAILED or re.search("Auth failed|Login failed|TLS error", text):
            cause = text.rpartition("] ")[2].rstrip(".")
            return ServerError(f"{self.server}: the login was refused ({cause}). {credentials.advice()}")
        if code and code not in _PASSING:
            advice = f" {credentials.advice()}" if code == _NOT_AUTHORISED else ""
            return UserError(f"{url}: {text.partition(f'[{code}] ')[2].rstrip('.')}.{advice}")
        return None if isinstance(error, OSError) and not error.errno else error

    def stat(self, url: str) -> Entry | None:
        with _absence():
            return _entry(url, self.system.info(_path(url)))

    def children(self, url: str) -> Iterator[Entry]:
        path = _path(url)
        with _absence():
            listed = self.system.ls(path, detail=True)
        for details in listed:
            if details["name"] != path:  # a file lists itself
                yield _entry(f"{url}/{details['name'].rpartition('/')[2]}", details)

    def _opened(self, url: str, flags: int, mode: int = 0) -> Any:
        """fsspec-xrootd keeps files open after use, and would go on reading one that has since been replaced."""
        file = File()
        _checked(file.open(f"{self.server}/{_path(url)}", flags, mode))
        return file

    def handle(self, entry: Entry) -> Handle:
        return _File(self._opened(entry.location, OpenFlags.READ))

    def make_folders(self, url: str) -> None:
        try:
            self.system.mkdir(_path(url), create_parents=True)
        except OSError as error:
            if _code(error) != _EXISTS:
                raise

    def send(self, path: str, url: str, tag: str) -> Any:
        inside = [file for file in staging.entries(path) if "?" in file[len(path) :]]
        if inside or "?" in urls.without_query(url):
            raise UserError(f"{url}{inside[0][len(path) :] if inside else ''}: XRootD ends a file's name at a `?`.")
        return super().send(path, url, tag)

    def put(self, path: str, url: str) -> None:
        # With POSC the server itself removes a file whose writer has died.
        remote = self._opened(url, OpenFlags.DELETE | OpenFlags.POSC, _FILE_MODE)
        try:
            with open(path, "rb") as file:
                while block := file.read(BLOCK):
                    _checked(remote.write(block, file.tell() - len(block), len(block)))
        finally:
            closed = remote.close()
        _checked(closed)

    def rename(self, old: str, new: str) -> None:
        try:
            self.system.mv(_path(old), _path(new))
        except OSError as error:
            if _code(error) != _EXISTS and "exists" not in str(error):
                raise
            self.remove_file(new)  # some storage systems will not rename over a file
            self.system.mv(_path(old), _path(new))

    def remove_file(self, url: str) -> None:
        with _absence():
            self.system.rm_file(_path(url))

    def remove_empty_folder(self, url: str) -> None:
        self.system.rmdir(_path(url))


class _File(Handle):
    def __init__(self, file: Any) -> None:
        self._file = file

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        if len(ranges) == 1:
            return [_checked(self._file.read(ranges[0][0], ranges[0][1] - ranges[0][0]))]
        return in_pieces(ranges, _VECTOR_PIECE, self._fetch)

    def _fetch(self, pieces: list[Range]) -> Iterator[bytes]:
        vectors = (pieces[first : first + _VECTOR_PIECES] for first in range(0, len(pieces), _VECTOR_PIECES))
        return (chunk.buffer for vector in vectors for chunk in _checked(self._file.vector_read(vector)))

    def close(self) -> None:
        self._file.close()
