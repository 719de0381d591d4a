"""sftp://[user@]host[:port]/path."""

import contextlib
import itertools
import os
import stat
import threading
from collections.abc import Iterator, Mapping, Sequence

import paramiko
from paramiko.sftp import CMD_CLOSE, CMD_FSTAT, CMD_OPEN, CMD_READ, CMD_WRITE, int64

from contrib.errors import UserError
from contrib.storage import urls
from contrib.storage.openssh import Request, Session
from contrib.storage.renaming import RenamingStore
from contrib.storage.store import DANGLING, Entry, Handle, Range, Start, folder_entry, in_pieces, stat_entry

_TO_READ = paramiko.sftp.SFTP_FLAG_READ
_TO_WRITE = paramiko.sftp.SFTP_FLAG_WRITE | paramiko.sftp.SFTP_FLAG_CREATE | paramiko.sftp.SFTP_FLAG_TRUNC
_MOST_OPEN = 64


def _path(url: str) -> str:
    """`/~/` is the home folder, as with curl."""
    path = urls.split(url)[1] or "/"
    return "." + path[2:] if (path + "/").startswith("/~/") else path


def _entry(url: str, status: paramiko.SFTPAttributes) -> Entry:
    is_folder = stat.S_ISDIR(status.st_mode or 0)
    return folder_entry(url) if is_folder else stat_entry(url, status.st_size or 0, status.st_mtime or 0)


def _opening(url: str, flags: int) -> Request:
    return CMD_OPEN, _path(url), flags, paramiko.SFTPAttributes()


def _opened(ftp: Session, url: str, flags: int) -> bytes:
    [answer] = ftp.in_flight([_opening(url, flags)])
    return answer.get_binary()


def _open_each(ftp: Session, files: Sequence[str], flags: int) -> dict[str, bytes]:
    """Return the handles of the files that could be opened."""
    answers = zip(files, ftp.attempts(_opening(url, flags) for url in files), strict=True)
    return {url: answer.get_binary() for url, answer in answers if isinstance(answer, paramiko.Message)}


def _close(ftp: Session, *handles: bytes) -> None:
    """paramiko's own files ignore this answer, in which a full quota may first show."""
    for answer in list(ftp.attempts((CMD_CLOSE, handle) for handle in handles)):
        if isinstance(answer, Exception):
            raise answer


def _writes(path: str, handle: bytes, piece: int) -> Iterator[Request]:
    with open(path, "rb") as file:
        for start in range(0, os.fstat(file.fileno()).st_size, piece):
            yield CMD_WRITE, handle, int64(start), file.read(piece)


def _fill(ftp: Session, handles: Mapping[str, bytes]) -> None:
    """Write each local file to its handle, and close them all."""
    writes = (request for path, handle in handles.items() for request in _writes(path, handle, ftp.piece))
    try:
        for _ in ftp.in_flight(writes):
            pass
    finally:
        _close(ftp, *handles.values())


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

    def read_starts(self, files: Sequence[str], length: int) -> dict[str, Start]:
        with self.session() as ftp:
            handles = _open_each(ftp, files, _TO_READ)
            length = min(length, ftp.piece)
            statuses = list(ftp.attempts((CMD_FSTAT, handle) for handle in handles.values()))
            contents = list(ftp.attempts((CMD_READ, handle, int64(0), length) for handle in handles.values()))
            _close(ftp, *handles.values())
        found = {}
        for url, status, content in zip(handles, statuses, contents, strict=True):
            if isinstance(status, paramiko.Message) and isinstance(content, paramiko.Message):
                entry = _entry(url, paramiko.SFTPAttributes._from_msg(status))  # type: ignore[attr-defined]
                found[url] = entry, content.get_binary()
        return found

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
        with self.session() as ftp:
            _fill(ftp, {path: _opened(ftp, url, _TO_WRITE)})

    def put_each(self, files: Mapping[str, str]) -> None:
        waiting = iter(files.items())
        while batch := dict(itertools.islice(waiting, _MOST_OPEN)):
            with self.session() as ftp:
                handles = _open_each(ftp, list(batch.values()), _TO_WRITE)
                _fill(ftp, {path: handles[url] for path, url in batch.items() if url in handles})
            for path, url in batch.items():
                if url not in handles:  # the server may allow few open files
                    self.put(path, url)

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
