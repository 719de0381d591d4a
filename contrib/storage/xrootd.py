"""root://host//path."""

import contextlib
import errno
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from fsspec_xrootd import XRootDFileSystem
from XRootD.client.env import EnvPutInt
from XRootD.client.file import File
from XRootD.client.filesystem import FileSystem
from XRootD.client.flags import AccessMode, DirListFlags, HostTypes, OpenFlags, StatInfoFlags

from contrib.engine.outputs import staging
from contrib.errors import UserError
from contrib.storage import credentials, servers, urls
from contrib.storage.renaming import RenamingStore
from contrib.storage.settings import storage
from contrib.storage.store import Entry, Handle, Range, ServerError, folder_entry, in_pieces, stat_entry
from contrib.storage.stream import BLOCK

_NOT_FOUND, _NOT_AUTHORISED, _EXISTS, _AUTH_FAILED = 3011, 3010, 3018, 3030
_PASSING = {3003, 3007, 3008, 3012, 3014, 3019, 3024, 3034, 3035}
"""Locked, I/O error, no memory, server error, no server, checksum error, overloaded, timed out, timer expired."""
_VECTOR_PIECES, _VECTOR_PIECE = 1024, (2 << 20) - 16
_BY_NAME = 256
"""kXR_prefname: a Kerberos or TLS login needs the name of a server, and not its address."""
_FILE_MODE = AccessMode.UR | AccessMode.UW | AccessMode.GR | AccessMode.OR
Request = Callable[[Any], tuple[Any, Any]]


def _code(error: BaseException) -> int:
    """Return the server's error number. fsspec-xrootd passes on only the message."""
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


def _listed_entry(url: str, status: Any) -> Entry:
    if status is None:
        raise OSError(f"{url} was listed without its size")
    if status.flags & StatInfoFlags.IS_DIR:
        return folder_entry(url)
    return stat_entry(url, status.size, status.modtime)


def _move(server: Any, old: str, new: str) -> tuple[Any, Any]:
    answer: tuple[Any, Any] = server.mv(old, new)
    if answer[0].errno == _EXISTS or (not answer[0].ok and "exists" in answer[0].message):
        _checked(server.rm(new))  # some storage systems will not rename over a file
        answer = server.mv(old, new)
    return answer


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
        with contextlib.suppress(FileNotFoundError), _absence():
            return _entry(url, self.system.info(_path(url)))
        # A redirector may have sent us to a server from which the file has moved.
        if not self._is_redirector or not self.system._myclient.locate(_path(url), OpenFlags.NONE)[0].ok:
            return None
        self._relocate(url)
        with _absence():
            return _entry(url, self.system.info(_path(url)))

    def _relocate(self, url: str) -> None:
        """Make a redirector forget where a file was, and ask its servers again."""
        self.system._myclient.locate(_path(url), OpenFlags.REFRESH)

    @functools.cached_property
    def _is_redirector(self) -> bool:
        return not _checked(self.system._myclient.protocol()).hostinfo & HostTypes.IS_SERVER

    def _data_servers(self, url: str) -> list[Any]:
        """A redirector sends a request to one of its servers, although a folder's files are spread over all."""
        client = self.system._myclient
        if not self._is_redirector:
            return [client]
        status, places = client.deeplocate("*" + _path(url), _BY_NAME)
        _checked((status, places))
        if status.code:
            raise OSError("some of its data servers did not answer")
        scheme = self.server.partition("://")[0]
        addresses = [f"{scheme}://{place.address}" for place in places]
        return [FileSystem(address) for address in addresses] if len(addresses) > 1 else [client]

    def _ask_each(self, data_servers: list[Any], request: Request, width: int = 1) -> list[tuple[Any, Any]]:
        """Return each server that has the path in question, with its answer."""

        def ask(server: Any) -> list[tuple[Any, Any]]:
            with contextlib.suppress(FileNotFoundError), _absence():
                return [(server, _checked(request(server)))]
            return []

        answers = list(itertools.chain.from_iterable(servers.several_at_once(ask, data_servers, width)))
        if not answers:
            raise FileNotFoundError(errno.ENOENT, "No server has it")
        return answers

    def children(self, url: str) -> Iterable[Entry]:
        """XRootD's own merged listing does not tell a server that lacks the folder from one that failed."""
        is_redirector = self._is_redirector
        try:
            with _absence():
                data_servers = self._data_servers(url)
            answers = self._ask_each(data_servers, lambda server: server.dirlist(_path(url), DirListFlags.STAT), 8)
        except FileNotFoundError:
            if self._found(url):  # it is a file
                return []
            raise
        except OSError as error:
            if is_redirector and not self.explain(error, url):  # its files can still be asked about one by one
                raise UserError(f"{url} cannot be listed whole: {' '.join(str(error).split())}.") from None
            raise
        found: dict[str, Entry] = {}
        for item in itertools.chain.from_iterable(listed for _, listed in answers):
            entry = _listed_entry(f"{url}/{item.name}", item.statinfo)
            if item.name not in found or found[item.name].modified < entry.modified:  # a file may have replicas
                found[item.name] = entry
        return found.values()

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
        holders = self._data_servers(old)
        if len(holders) > 1:
            everyone = holders
            answers = self._ask_each(everyone, lambda server: server.stat(_path(old)), 8)
            holders = [server for server, _ in answers]
            if not answers[0][1].flags & StatInfoFlags.IS_DIR:  # an older file on another server would still be read
                others = [server for server in everyone if server not in holders]
                with contextlib.suppress(FileNotFoundError):
                    self._ask_each(others, lambda server: server.rm(_path(new)), 8)
        self._ask_each(holders, lambda server: _move(server, _path(old), _path(new)))
        if self._is_redirector:
            self._relocate(new)

    def remove_file(self, url: str) -> None:
        self._ask_each(self._data_servers(url), lambda server: server.rm(_path(url)))

    def remove_empty_folder(self, url: str) -> None:
        self._ask_each(self._data_servers(url), lambda server: server.rmdir(_path(url)))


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
