"""Copying whole files and folders between here and a server."""

import contextlib
import os
import shutil
from typing import Any

from contrib.errors import UserError
from contrib.files import make_parent, whole_path
from contrib.storage import listing, servers
from contrib.storage.store import Entry, Missing
from contrib.storage.stream import BLOCK, RemoteFile


def existing(url: str) -> Entry:
    if entry := listing.stat(url):
        return entry
    raise Missing(f"{url} does not exist.")


def beginning(url: str, length: int) -> tuple[Entry, bytes]:
    """Return what is at a URL, with any first bytes that cost no further request."""
    return servers.call(url, lambda store: store.read_start(url, length)) or (existing(url), b"")


def copy_to(url: str, path: str) -> None:
    """Copy straight to a path. A fault may leave a part of the file there."""
    (entry, start), width = beginning(url, BLOCK), servers.store_for(url).parallel
    if entry.is_folder:
        os.makedirs(path, exist_ok=True)
        files = [(file, _place(path, file, url)) for file in listing.files_in(url)]
        list(servers.several_at_once(lambda pair: _fetch(*pair, width=1), files, width))
    else:
        _fetch(entry, path, width, start)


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
