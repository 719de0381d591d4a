"""Stamps of local files: a digest of their content, or for bulk data a signature of their stat."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator

from blake3 import blake3

from contrib.digests import digest
from contrib.engine.state.journal import Hash, Journal
from contrib.files import STAGING_PREFIX

BULK_BYTES = 64 << 20
"""External data larger than this is known by its stat, and never read just to be hashed."""
_BLOCK = 1 << 20

Listing = list[tuple[str, os.stat_result]]


def hash_file(path: str) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        hasher = blake3()
        while block := os.read(descriptor, _BLOCK // 8):
            hasher.update(block)
        return hasher.hexdigest(16)
    finally:
        os.close(descriptor)


def _unsettled_for(status: os.stat_result) -> float:
    """Return the seconds until a write is sure to change the times of this file. Lustre keeps whole seconds."""
    tick = 0.02 if status.st_ctime_ns % 1_000_000_000 else 2.0
    return min(tick, status.st_ctime + tick - time.time())


def remember(journal: Journal, name: str, status: os.stat_result, content: str) -> None:
    # A small file may be rewritten within one tick of the clock, unseen; it is cheap to hash again.
    if status.st_size > _BLOCK or _unsettled_for(status) <= 0:
        journal.add(Hash(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, content))


def content_stamp(journal: Journal, name: str, status: os.stat_result) -> str:
    known = journal.hashes.get(name)
    if known and (known.ctime, known.mtime, known.size) == (status.st_ctime_ns, status.st_mtime_ns, status.st_size):
        return known.digest
    if not stat.S_ISREG(status.st_mode):
        return "special"
    settled = _unsettled_for(status) <= 0
    content = hash_file(name)
    if settled:
        remember(journal, name, status, content)
    return content


def stat_stamps(files: Iterable[tuple[str, os.stat_result]]) -> dict[str, str]:
    """Stamp each file by its stat. This waits until any later write is sure to give another stamp."""
    stamps, newest = {}, None
    for name, status in files:
        stamps[name] = f"stat:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        if newest is None or status.st_ctime_ns > newest.st_ctime_ns:
            newest = status
    if newest:
        time.sleep(max(0, _unsettled_for(newest)))
    return stamps


def combined(stamps: dict[str, str]) -> str:
    return digest("\0".join([f"{name}\0{stamps[name]}" for name in sorted(stamps)]).encode(errors="surrogateescape"))


def walk(
    folder: str,
    folders: list[str] | None = None,
    _above: tuple[tuple[int, int], ...] = (),
    *,
    absent: Callable[[str], object] = str,
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield every file under a folder. Links are followed, but not round a loop. `folders` collects the subfolders.

    `absent` is called with each dangling link, and each file that was removed just now.
    """
    here = os.stat(folder)
    if (here.st_dev, here.st_ino) in _above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                if not entry.is_dir():
                    yield entry.path, entry.stat()
                elif not entry.name.startswith(STAGING_PREFIX):
                    if folders is not None:
                        folders.append(entry.path)
                    yield from walk(entry.path, folders, (*_above, (here.st_dev, here.st_ino)), absent=absent)
            except FileNotFoundError:
                absent(entry.path)
