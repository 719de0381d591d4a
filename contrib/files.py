"""Writing files so that a reader sees all of the new content or none of it."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from contrib.digests import digest

STAGING_PREFIX = ".greenpipe-staged-"
"""The name of every unfinished file or folder starts with this, so that listings can leave it out."""
_CHECKSUM_LENGTH = 32
Checksum = Callable[[Any], str]


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read. Config and the environment can hold passwords."""
    return os.open(path, flags, 0o600)


def remove_path(path: str) -> None:
    """Remove a file, a link or a whole folder, if it is there."""
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


@contextlib.contextmanager
def whole_path(path: str | os.PathLike[str]) -> Iterator[str]:
    """Give a hidden name beside `path`. What the block makes there is renamed to `path` if the block succeeds."""
    draft = os.path.join(os.path.dirname(path), STAGING_PREFIX + os.urandom(8).hex())
    try:
        yield draft
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            remove_path(draft)
        raise


@contextlib.contextmanager
def whole_file(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a file for writing. It appears at `path` only if the block succeeds."""
    with whole_path(path) as draft, open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        yield file


def write_whole(path: str | os.PathLike[str], content: bytes, mode: int = 0o666) -> None:
    """Write a file so that it appears whole or not at all."""
    with whole_file(path, mode) as file:
        file.write(content)


def make_parent(path: str | os.PathLike[str]) -> None:
    """Make the folder in which this path lies."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)


def write_checked(path: str, content: bytes, checksum: Checksum = digest) -> None:
    """Write a cache file. It is not synced, so it carries a checksum that shows damage from a crash."""
    make_parent(path)
    with whole_file(path) as file:
        file.write(checksum(content).encode())
        file.write(content)


def read_checked(path: str, checksum: Checksum = digest) -> bytes | None:
    """Return what `write_checked` wrote, or None if the file is missing or damaged."""
    try:
        with open(path, "rb", buffering=0) as file:
            expected = file.read(_CHECKSUM_LENGTH)
            content = file.read()
    except OSError:
        return None
    if checksum(content).encode() != expected:
        return None
    return content
