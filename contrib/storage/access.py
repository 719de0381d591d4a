"""Reading, listing and copying files in the same way whether a location is a local path or a URL."""

import contextlib
import glob as local_glob
import io
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from stat import S_ISDIR
from typing import Any, BinaryIO

from contrib.engine.planning import plan
from contrib.engine.state import stamps
from contrib.engine.worker import attempt
from contrib.errors import UserError
from contrib.files import make_parent, remove_path, whole_path
from contrib.storage import catalogue, listing, servers, transfer, urls
from contrib.storage.store import Entry, Missing, Range, folder_entry, refuse_dangling
from contrib.storage.stream import RemoteFile
from contrib.storage.urls import has_wildcards, is_remote
from contrib.text import natural_order

__all__ = [
    "Entry",
    "Missing",
    "download",
    "glob",
    "has_wildcards",
    "is_remote",
    "list_files",
    "local_path",
    "open_binary",
    "read_bytes",
    "read_many",
    "read_ranges",
    "remove",
    "stat",
    "upload",
]


def _is_planning() -> bool:
    """Only a plan shares answers. A task, or anybody else, is told what is there now."""
    return plan.is_planning() and attempt.current is None


def _listed(folder: str, question: str, ask: Callable[[], list[Entry]]) -> list[Entry]:
    return catalogue.of(folder).listed(folder, question, ask) if _is_planning() else listing.settled(ask)


def _in_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: natural_order(entry.location))


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Missing(f"{path} does not exist.") from None
    except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise UserError(f"{error.filename or path}: {error.strerror}.") from None


def _gone(path: str) -> None:
    if os.path.islink(path):
        refuse_dangling(path)


def _local_statuses(paths: Iterable[str], absent: Callable[[str], object] = _gone) -> stamps.Listing:
    found = []
    for path in paths:
        with _explained(path):
            try:
                found.append((path, os.stat(path)))
            except (FileNotFoundError, NotADirectoryError):
                absent(path)
    return found


def _local_files(found: stamps.Listing) -> list[Entry]:
    files = [(path, status) for path, status in found if not S_ISDIR(status.st_mode)]
    stamped = stamps.stat_stamps(files)
    return _in_order(Entry(path, status.st_size, stamped[path], False, status.st_mtime) for path, status in files)


def stat(location: str) -> Entry | None:
    """Return a file or folder, or None if there is neither."""
    if not is_remote(location):
        found = _local_statuses([location], absent=str)
        return (_local_files(found) or [folder_entry(location)])[0] if found else None
    url = urls.tidy(location)
    return catalogue.of(url).entry(url) if _is_planning() else listing.settled_stat(url)


def glob(pattern: str) -> list[Entry]:
    """Return the files that match `*`, `?`, `[..]` and `**`, in natural order."""
    if not has_wildcards(pattern) or os.path.isfile(pattern):
        return [entry] if (entry := stat(pattern)) and not entry.is_folder else []
    if is_remote(pattern):
        return _in_order(_listed(urls.split(pattern)[0], pattern, lambda: listing.matching(pattern)))
    above = pattern
    while has_wildcards(above := os.path.dirname(above)):  # a link that leads nowhere may stand for a folder of matches
        _local_statuses(local_glob.glob(above, recursive=True))
    return _local_files(_local_statuses(dict.fromkeys(local_glob.glob(pattern, recursive=True))))


def list_files(folder: str, *, recursive: bool = True) -> list[Entry]:
    """Return the files in a folder, in natural order."""
    if is_remote(folder):
        url, kind = urls.tidy(folder), "beneath" if recursive else "inside"
        return _in_order(_listed(url, kind, lambda: listing.files_in(url, recursive=recursive)))
    with _explained(folder):
        if recursive:
            return _local_files(list(stamps.walk(folder, absent=_gone)))
        return _local_files(_local_statuses(os.path.join(folder, name) for name in os.listdir(folder)))


def open_binary(location: str) -> BinaryIO:
    """Return a seekable stream. Of a remote file, only what is read is fetched."""
    if not is_remote(location):
        with _explained(location):
            return open(location, "rb")
    url = urls.tidy(location)
    if stream := servers.call(url, lambda store: store.open(url)):
        return stream
    entry, start = transfer.beginning(url, 32 << 10)
    if entry.is_folder:
        raise UserError(f"{url} is a folder.")
    return io.BufferedReader(RemoteFile(entry, start), 32 << 10)


def read_bytes(location: str) -> bytes:
    """Return the content of a file or URL."""
    if is_remote(location) and (data := servers.call(location, lambda store: store.read_whole(location))) is not None:
        return data
    with open_binary(location) as stream:
        return stream.read()


def read_many(locations: Iterable[str]) -> Iterator[bytes]:
    """Yield the bytes of each file in turn. Remote ones are fetched several at a time."""
    for remote, group in itertools.groupby(locations, is_remote):
        yield from servers.several_at_once(read_bytes, group, 16 if remote else 1)


def read_ranges(source: str | BinaryIO, ranges: Sequence[Range]) -> list[bytes]:
    """Return the bytes from start to stop of each range, from a location or from a stream that `open_binary` gave."""
    with open_binary(source) if isinstance(source, str) else contextlib.nullcontext(source) as stream:
        if isinstance(remote := getattr(stream, "raw", None), RemoteFile):
            return remote.read_ranges(ranges)
        parts = []
        for start, stop in ranges:
            stream.seek(start)
            parts.append(stream.read(max(0, stop - start)))
        return parts


def download(location: str, path: str) -> None:
    """Copy a file or folder to a local path, where it appears whole or not at all."""
    if is_remote(location):
        transfer.download(urls.tidy(location), path)
        return
    make_parent(path)
    with whole_path(path) as draft, _explained(location):
        copy = shutil.copytree if os.path.isdir(location) else shutil.copyfile
        copy(location, draft)


def upload(path: str, location: str) -> None:
    """Copy a local file to a location, where it appears whole or not at all."""
    with _explained(path), open(path, "rb"):
        pass
    if not is_remote(location):
        urls.refuse_lost_slash(location)
        download(path, location)
        return
    url = urls.tidy(location)
    transfer.upload(path, url)
    catalogue.of(url).doubt(url)


def remove(location: str) -> None:
    """Remove a file or folder for good, with its unfinished uploads and old versions. It may be absent."""
    if not is_remote(location):
        with _explained(location):
            remove_path(location)
        return
    url = urls.tidy(location)
    if not urls.split(url)[1].strip("/~"):
        raise UserError(f"{url} is a whole server or bucket. Name a file or folder in it.")
    servers.call(url, lambda store: store.erase(url))
    catalogue.of(url).doubt(url)


def local_path(target: Any) -> str:
    """Return the path at which a running task reads or writes a target, whether that is local or remote."""
    return str(target.local_path() if hasattr(target, "local_path") else target.path)
