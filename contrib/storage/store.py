"""What each kind of server provides. Retrying, globbing, buffering and caching live above it, once."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from contrib.engine.base.masking import masked_urls
from contrib.errors import UserError
from contrib.files import STAGING_PREFIX

Range = tuple[int, int]
DANGLING = "dangling"
"""The stamp of a link that leads nowhere."""
UNFINISHED = f"/{STAGING_PREFIX}unfinished"
"""On a flat store, a folder holds a file of this name while its files are being replaced."""


class Entry(NamedTuple):
    location: str
    size: int
    stamp: str
    """Changes whenever the content does."""
    is_folder: bool = False
    modified: float = 0
    """Seconds since 1970 by the server's clock, or 0."""


Start = tuple[Entry, bytes]
"""A file's details, and its first bytes."""


def folder_entry(location: str) -> Entry:
    return Entry(location, 0, "folder", True)


def stat_entry(location: str, size: int, modified: float) -> Entry:
    return Entry(location, size, f"stat:{size}:{int(modified)}", False, modified)


def refuse_dangling(link: str) -> None:
    """Leaving it out would give a smaller result in silence. A hidden one is an editor's lock."""
    if not os.path.basename(link).startswith("."):
        raise UserError(f"{link} is a link to something that does not exist. Is a disk not mounted?")


def in_pieces(ranges: Sequence[Range], most: int, fetch: Callable[[list[Range]], Iterator[bytes]]) -> list[bytes]:
    """Read ranges from a server that limits a request's length. `fetch` gets each piece's start and length."""
    cuts = [range(start, stop, most) for start, stop in ranges]
    fetched = fetch([(start, min(most, cut.stop - start)) for cut in cuts for start in cut])
    return [b"".join([next(fetched) for _ in cut]) for cut in cuts]


def is_staged(location: str) -> bool:
    return f"/{STAGING_PREFIX}" in location


class _Unsigned(UserError):
    """A message that may quote a signed URL."""

    def __init__(self, message: str) -> None:
        super().__init__(masked_urls(message))


class Missing(_Unsigned, FileNotFoundError):
    """No such file or folder."""


class Hidden(UserError):
    """The server does not say whether a file is absent or forbidden."""


class Unfinished(UserError):
    """A folder holds only some of its files."""


class Changed(_Unsigned):
    """A file was replaced under its reader."""

    @classmethod
    def at(cls, url: str) -> "Changed":
        return cls(f"{url} changed while it was being read. Run again.")


class ServerError(_Unsigned):
    """The server refuses the login or cannot be reached. That holds for all of its files, so it is said once."""


class Handle:
    """An open file, read by ranges."""

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        raise NotImplementedError

    def close(self) -> None:
        pass


class Store:
    """One server, in one process. Every method takes whole URLs.

    A store that only reads needs `stat`, `children`, and `open` or `handle`.
    """

    server = ""
    """The scheme and host, or bucket."""
    parallel = 8
    """How many requests may be in flight."""
    is_flat = False
    """Whether listing all that lies beneath a folder is as cheap as listing the folder."""
    can_list = True
    can_write = False

    def explain(self, error: Exception, url: str) -> Exception | None:
        """Return what to raise for an error from one of the methods, or None for a fault that may pass."""
        return error

    def stat(self, url: str) -> Entry | None:
        raise NotImplementedError

    def children(self, url: str) -> Iterable[Entry]:
        """Return the files and folders directly inside a folder."""
        raise NotImplementedError

    def walk(self, url: str) -> Iterator[Entry]:
        """Yield every file beneath a folder."""
        folders = [url]
        while folders:
            for entry in self.children(folders.pop()):
                if not entry.is_folder:
                    yield entry
                elif entry.location.count("/") > url.count("/") + 30:
                    raise UserError(f"{entry.location}: folders are more than 30 deep. Is there a loop of links?")
                elif not is_staged(entry.location):
                    folders.append(entry.location)

    def page(self, prefix: str, token: str) -> tuple[list[Entry], str]:
        """Return some of a flat store's files whose URLs start so, and the token for the next ones, if any."""
        raise NotImplementedError

    def open(self, url: str) -> BinaryIO | None:
        """Return a seekable stream, or None if the file is to be read through `handle`."""
        return None

    def handle(self, entry: Entry) -> Handle:
        raise NotImplementedError

    def read_start(self, url: str, length: int) -> Start | None:
        """Return a file's details and first bytes, where one request can fetch both."""
        return None

    def read_starts(self, files: Sequence[str], length: int) -> dict[str, Start]:
        """Do `read_start` for many files, where that is faster than asking for each. Any of them may be left out."""
        return {}

    def read_whole(self, url: str) -> bytes | None:
        """Return a file's bytes, where one request can fetch them."""
        return None

    def send(self, path: str, url: str, tag: str) -> Any:
        """Upload a file or folder where nobody sees it yet. Return plain data for `commit`."""
        raise NotImplementedError

    def commit(self, url: str, tag: str, sent: Any) -> Entry | None:
        """Make an upload appear. Return what is now there, if that takes no further request."""
        raise NotImplementedError

    def discard(self, url: str, tag: str) -> None:
        """Remove what `send` left."""
        raise NotImplementedError

    def remove(self, url: str) -> None:
        raise NotImplementedError

    def erase(self, url: str) -> None:
        """Remove a file or folder together with its old versions and unfinished uploads. It may be absent."""
        raise UserError(f"{url} cannot be removed for good: that place keeps its history, or can only be read.")

    def check_upload(self, url: str) -> None:
        """Raise an error if an upload to a hidden file would be refused."""
