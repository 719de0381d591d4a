"""Stamps of local files. A stamp is a digest of the content or, for bulk data, the file's size and times.

The driver does not read bulk data just to hash it. The jobs that read it do, if they have time. With such a digest, a
file that was only copied, linked or given another mode keeps the stamp that it had.
"""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator

from blake3 import blake3

from contrib.digests import digest
from contrib.engine.state import file_view
from contrib.engine.state.entries import Hash
from contrib.engine.state.journal import Journal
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


def is_settled(status: os.stat_result) -> bool:
    return _unsettled_for(status) <= 0


def new_hash(name: str, status: os.stat_result, content: str) -> Hash:
    return Hash(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, content)


def describes(known: Hash, status: os.stat_result) -> bool:
    return (known.ctime, known.mtime, known.size) == (status.st_ctime_ns, status.st_mtime_ns, status.st_size)


def remember(journal: Journal, name: str, status: os.stat_result, content: str) -> None:
    # A small file may be rewritten within one tick of the clock, unseen; it is cheap to hash again.
    if status.st_size > _BLOCK or is_settled(status):
        journal.add(new_hash(name, status, content))


def learn(journal: Journal, found: Hash) -> None:
    """Take over a digest that a task's process has computed, unless a later version of the file is known."""
    known = journal.hashes.get(found.name)
    if known is None or known.ctime < found.ctime:
        if known and known.digest == found.digest:
            found.first_stamp = known.bulk_stamp
        journal.add(found)


def content_stamp(journal: Journal, name: str, status: os.stat_result) -> str:
    known = journal.hashes.get(name)
    if known and describes(known, status):
        return known.digest
    if not stat.S_ISREG(status.st_mode):
        return "special"
    settled = is_settled(status)
    content = hash_file(name)
    if settled:
        remember(journal, name, status, content)
    return content


def stat_stamp(status: os.stat_result) -> str:
    return f"stat:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def bulk_stamps(journal: Journal, files: Listing) -> dict[str, str]:
    """Stamp files by their stat. One is read only if its times have changed and it may still be the same."""
    found = stat_stamps(files)
    for name, status in files:
        known = journal.hashes.get(name)
        if known is None or known.size != status.st_size:
            continue
        if not describes(known, status):
            now = new_hash(name, status, hash_file(name))
            if now.digest == known.digest:
                now.first_stamp = known.bulk_stamp
            journal.add(now)
        found[name] = journal.hashes[name].bulk_stamp
    return found


def file_stamp(journal: Journal, name: str, status: os.stat_result) -> str:
    """Stamp a file that no task has made."""
    if status.st_size > BULK_BYTES:
        return bulk_stamps(journal, [(name, status)])[name]
    return content_stamp(journal, name, status)


def stat_stamps(files: Iterable[tuple[str, os.stat_result]]) -> dict[str, str]:
    """Stamp each file by its stat. This waits until any later write is sure to give another stamp."""
    stamps, newest = {}, None
    for name, status in files:
        stamps[name] = stat_stamp(status)
        if newest is None or status.st_ctime_ns > newest.st_ctime_ns:
            newest = status
    if newest:
        time.sleep(max(0, _unsettled_for(newest)))
    return stamps


def combined(stamps: dict[str, str]) -> str:
    """Return one stamp for many files. It changes when any name or stamp does."""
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
    here = file_view.fresh_stat(folder)
    if (here.st_dev, here.st_ino) in _above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(STAGING_PREFIX):
                continue
            try:
                if not entry.is_dir():
                    status = entry.stat()
                    yield entry.path, file_view.fresh_stat(entry.path) if file_view.is_cached(status) else status
                else:
                    if folders is not None:
                        folders.append(entry.path)
                    yield from walk(entry.path, folders, (*_above, (here.st_dev, here.st_ino)), absent=absent)
            except FileNotFoundError:
                absent(entry.path)
