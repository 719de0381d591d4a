"""sftp://[user@]host[:port]/path."""

import contextlib
import os
import stat
import threading
from collections.abc import Iterator, Sequence

import paramiko
from paramiko.sftp import CMD_CLOSE, CMD_OPEN, CMD_READ, CMD_WRITE, int64

from contrib.errors import UserError
from contrib.storage import urls
from contrib.storage.openssh import Session
from contrib.storage.renaming import RenamingStore
from contrib.storage.store import DANGLING, Entry, Handle, Range, folder_entry, in_pieces, stat_entry

_TO_READ = paramiko.sftp.SFTP_FLAG_READ
_TO_WRITE = paramiko.sftp.SFTP_FLAG_WRITE | paramiko.sftp.SFTP_FLAG_CREATE | paramiko.sftp.SFTP_FLAG_TRUNC


def _path(url: str) -> str:
    """`/~/` is the home folder, as with curl."""
    path = urls.split(url)[1] or "/"
    return "." + path[2:] if (path + "/").startswith("/~/") else path


def _entry(url: str, status: paramiko.SFTPAttributes) -> Entry:
    is_folder = stat.S_ISDIR(status.st_mode or 0)
    return folder_entry(url) if is_folder else stat_entry(url, status.st_size or 0, status.st_mtime or 0)


def _opened(ftp: Session, url: str, flags: int) -> bytes:
    [answer] = ftp.in_flight([(CMD_OPEN, _path(url), flags, paramiko.SFTPAttributes())])
    return answer.get_binary()


def _close(ftp: Session, handle: bytes) -> None:
    """paramiko's own files ignore this answer, in which a full quota may first show."""
    list(ftp.in_flight([(CMD_CLOSE, handle)]))


class SFTPStore(RenamingStore):
    parallel = 2
    """One thread uses the connection while the other uses the disk."""

    def __init__(self) -> None:
        self._session: Session | None = None
        self._turn = threading.RLock()
        """paramiko's client gives one thread's answer to another."""

    @contextlib.contextmanager
    def session(self, begun: Session | None = None) -> Iterator[Session]:
        """Give the current session, or the one in which a file was opened. A broken one is not used again."""
        with self._turn:
            if begun is None:
                begun = self._session = self._session or Session(self.server)
            try:
                yield begun
            except BaseException as error:
                if begun is self._session and not (isinstance(error, Exception) and self.explain(error, self.server)):
                    self._session = None
                    begun.close()
                raise

    def explain(self, error: Exception, url: str) -> Exception | None:
        if isinstance(error, FileNotFoundError):
            return error
        if isinstance(error, PermissionError):
            return UserError(f"{url}: permission denied.")
        if type(error) is OSError and str(error) == "Failure":
            return UserError(f"{url}: the server refused. Is its disk full, or a file in the way of a folder?")
        return None if isinstance(error, OSError | EOFError | paramiko.SSHException | paramiko.SFTPError) else error

    def stat(self, url: str) -> Entry | None:
        with self.session() as ftp:
            return _entry(url, ftp.stat(_path(url)))

    def _listed(self, url: str) -> list[tuple[str, paramiko.SFTPAttributes]]:
        with self.session() as ftp:
            return [(f"{url}/{status.filename}", status) for status in ftp.listdir_attr(_path(url))]

    def contents(self, url: str) -> list[Entry]:
        return [_entry(*pair) for pair in self._listed(url)]

    def children(self, url: str) -> Iterator[Entry]:
        for child, status in self._listed(url):
            is_link = stat.S_ISLNK(status.st_mode or 0)
            yield (self._found(child) or Entry(child, 0, DANGLING)) if is_link else _entry(child, status)

    def handle(self, entry: Entry) -> Handle:
        with self.session() as ftp:
            return _File(self, ftp, _opened(ftp, entry.location, _TO_READ))

    def make_folders(self, url: str) -> None:
        with self.session() as ftp:
            try:
                ftp.mkdir(_path(url))
            except FileNotFoundError:
                parent = url.rpartition("/")[0]
                above = self._found(parent)
                if not above:
                    self.make_folders(parent)
                elif not above.is_folder:
                    raise UserError(f"{parent} is a file, so nothing can be written beneath it.") from None
                with contextlib.suppress(OSError):  # another task may be making it too
                    ftp.mkdir(_path(url))
            except OSError:
                if not self._found(url):
                    raise

    def put(self, path: str, url: str) -> None:
        with self.session() as ftp, open(path, "rb") as file:
            handle, starts = _opened(ftp, url, _TO_WRITE), range(0, os.path.getsize(path), ftp.piece)
            writes = ((CMD_WRITE, handle, int64(start), file.read(ftp.piece)) for start in starts)
            try:
                for _ in ftp.in_flight(writes):
                    pass
            finally:
                _close(ftp, handle)

    def rename(self, old: str, new: str) -> None:
        with self.session() as ftp:
            ftp.posix_rename(_path(old), _path(new))

    def remove_file(self, url: str) -> None:
        with self.session() as ftp:
            ftp.remove(_path(url))

    def remove_empty_folder(self, url: str) -> None:
        with self.session() as ftp:
            ftp.rmdir(_path(url))


class _File(Handle):
    def __init__(self, store: SFTPStore, ftp: Session, handle: bytes) -> None:
        self._store, self._ftp, self._handle = store, ftp, handle

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        def fetch(pieces: list[Range]) -> Iterator[bytes]:
            reads = ((CMD_READ, self._handle, int64(start), length) for start, length in pieces)
            return (answer.get_binary() for answer in self._ftp.in_flight(reads))

        with self._store.session(self._ftp):
            return in_pieces(ranges, self._ftp.piece, fetch)

    def close(self) -> None:
        with self._store.session(self._ftp):
            _close(self._ftp, self._handle)
