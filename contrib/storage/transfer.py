"""Copying whole files and folders between here and a server."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from contrib.errors import UserError
from contrib.files import make_parent, whole_path
from contrib.storage import listing, servers, urls
from contrib.storage.store import Entry, Missing, Start
from contrib.storage.stream import BLOCK, RemoteFile

_BATCH_FILES = 64
_BATCH_START = 256 << 10
"""A batch fetches this many bytes from the start of each of its files."""


def existing(url: str) -> Entry:
    if entry := listing.stat(url):
        return entry
    raise Missing(f"{url} does not exist.")


def beginning(url: str, length: int) -> Start:
    """Return what is at a URL, with any first bytes that cost no further request."""
    return servers.call(url, lambda store: store.read_start(url, length)) or (existing(url), b"")


def copy_to(url: str, path: str, start: Start | None = None) -> None:
    """Copy straight to a path. A fault may leave a part of the file there."""
    entry, first = start or beginning(url, BLOCK)
    if not entry.is_folder:
        _fetch(entry, path, servers.store_for(url).parallel, first)
        return
    os.makedirs(path, exist_ok=True)
    files = {file.location: file for file in listing.files_in(url)}
    places = {name: _place(path, file, url) for name, file in files.items()}

    def finish(name: str, start: Start | None) -> None:
        entry, first = start or (files[name], b"")
        _fetch(entry, places[name], 1, first)

    rest = _copy_small_files(places)
    list(servers.several_at_once(lambda pair: finish(*pair), rest, servers.store_for(url).parallel))


def copy_each(places: Mapping[str, str]) -> None:
    """Copy many URLs, each to its path."""
    rest = _copy_small_files(places)
    list(servers.several_at_once(lambda pair: copy_to(pair[0], places[pair[0]], pair[1]), rest, 8))


def _copy_small_files(places: Mapping[str, str]) -> Iterator[tuple[str, Start | None]]:
    """Copy the files that come whole in a batch. Yield the others, each with its first bytes if any came."""
    for _, group in itertools.groupby(places, lambda url: urls.split(url)[0]):
        while batch := list(itertools.islice(group, _BATCH_FILES)):
            starts = _starts_of(batch)
            for url in batch:
                if url in starts and len(starts[url][1]) == starts[url][0].size:
                    with open(places[url], "wb") as file:
                        file.write(starts[url][1])
                else:
                    yield url, starts.get(url)


def _starts_of(batch: list[str]) -> dict[str, Start]:
    return servers.call(batch[0], lambda store: store.read_starts(batch, _BATCH_START))


def download(url: str, path: str) -> None:
    make_parent(path)
    with whole_path(path) as draft:
        copy_to(url, draft)


def _place(folder: str, file: Entry, url: str) -> str:
    names = file.location[len(url) + 1 :].split("/")
    if ".." in names:
        raise UserError(f"{file.location} cannot be copied: its name leads out of the folder.")
    os.makedirs(os.path.join(folder, *names[:-1]), exist_ok=True)
    return os.path.join(folder, *names)


def _fetch(entry: Entry, path: str, width: int, first: bytes = b"") -> None:
    with open(path, "wb") as file:
        if stream := servers.call(entry.location, lambda store: store.open(entry.location)):
            with stream:
                shutil.copyfileobj(stream, file)
            return
        file.write(first)
        with RemoteFile(entry) as remote:
            blocks = [[(start, min(start + BLOCK, entry.size))] for start in range(len(first), entry.size, BLOCK)]
            for parts in servers.several_at_once(remote.fetch, blocks, min(4, width)):
                file.write(parts[0])


def require_writable(url: str) -> None:
    if not servers.store_for(url).can_write:
        raise UserError(f"{url} can only be read. An output may be on s3://, root:// or sftp://.")


def send(path: str, url: str, tag: str) -> Any:
    require_writable(url)
    return servers.call(url, lambda store: store.send(path, url, tag))


def commit(url: str, tag: str, sent: Any) -> Entry | None:
    return servers.call(url, lambda store: store.commit(url, tag, sent))


def discard(url: str, tag: str) -> None:
    """Try only once: things have already gone wrong, and the next upload clears up too."""
    with contextlib.suppress(Exception):
        servers.store_for(url).discard(url, tag)


def upload(path: str, url: str) -> None:
    tag = os.urandom(8).hex()
    try:
        commit(url, tag, send(path, url, tag))
    finally:
        discard(url, tag)


def remove(url: str) -> None:
    require_writable(url)
    with contextlib.suppress(Missing):
        servers.call(url, lambda store: store.remove(url))
