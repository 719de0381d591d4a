"""sftp://[user@]host[:port]/path, logged in to as `ssh` would be."""

import contextlib
import os
import stat
import threading
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from contrib.clusters import transport
from contrib.errors import UserError
from contrib.storage import urls
from contrib.storage.renaming import RenamingStore
from contrib.storage.settings import storage
from contrib.storage.store import Entry, Handle, Range, ServerError, folder_entry, stat_entry


class _System(SFTPFileSystem):  # type: ignore[misc]
    """fsspec's own login trusts any host key, and reads no SSH config."""

    def _connect(self) -> None:
        try:
            self.client = transport.connect(self.host, storage().ssh_config, self.ssh_kwargs["port"])
        except UserError as error:
            raise ServerError(f"sftp://{error}") from None
        self.ftp = paramiko.SFTPClient.from_transport(self.client.get_transport(), window_size=16 << 20)  # type: ignore[arg-type]
        assert self.ftp
        self.ftp.sock.settimeout(storage().timeout)


def _path(url: str) -> str:
    """`/~/` is the home folder, as with curl."""
    path = urls.split(url)[1] or "/"
    return "." + path[2:] if (path + "/").startswith("/~/") else path


def _entry(url: str, status: paramiko.SFTPAttributes) -> Entry:
    is_folder = stat.S_ISDIR(status.st_mode or 0)
    return folder_entry(url) if is_folder else stat_entry(url, status.st_size or 0, status.st_mtime or 0)


class SFTPStore(RenamingStore):
    parallel = 1

    def __init__(self) -> None:
        self._system: _System | None = None
        self.turn = threading.RLock()
        """paramiko's client gives one thread's answer to another."""

    @contextlib.contextmanager
    def session(self) -> Iterator[paramiko.SFTPClient]:
        with self.turn:
            if self._system is None:
                try:
                    address = urlsplit(self.server)
                    user, port = f"{address.username}@" if address.username else "", address.port
                except ValueError:
                    raise ServerError(f"{self.server} is not an address. Write sftp://user@host:port/path.") from None
                self._system = _System(f"{user}{address.hostname}", port=port, skip_instance_cache=True)
            assert self._system.ftp
            yield self._system.ftp

    def reconnect(self) -> None:
        with self.turn:
            if self._system:
                self._system.client.close()
            self._system = None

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
            if entry := self._found(child) if stat.S_ISLNK(status.st_mode or 0) else _entry(child, status):
                yield entry

    def handle(self, entry: Entry) -> Handle:
        with self.session() as ftp:
            return _File(self, ftp.open(_path(entry.location), "rb"))

    def make_folders(self, url: str) -> None:
        with self.session() as ftp:
            try:
                ftp.mkdir(_path(url))
            except FileNotFoundError:
                if not self._found(parent := url.rpartition("/")[0]):
                    self.make_folders(parent)
                with contextlib.suppress(OSError):  # another task may be making it too
                    ftp.mkdir(_path(url))
            except OSError:
                if not self._found(url):
                    raise

    def put(self, path: str, url: str) -> None:
        with self.session() as ftp, open(path, "rb") as file:
            ftp.putfo(file, _path(url), os.path.getsize(path))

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
    def __init__(self, store: SFTPStore, file: Any) -> None:
        self._store, self._file = store, file

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        piece = self._file.MAX_REQUEST_SIZE  # paramiko joins the pieces of a longer range in quadratic time
        cuts = [range(start, stop, piece) for start, stop in ranges]
        with self._store.turn:
            fetched = self._file.readv([(start, min(piece, cut.stop - start)) for cut in cuts for start in cut])
            return [b"".join([next(fetched) for _ in cut]) for cut in cuts]

    def close(self) -> None:
        with self._store.turn:
            self._file.close()
