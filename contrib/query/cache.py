"""Decompressed columns, file descriptions and compiled loops, in a folder of capped size.

An entry's name is the digest of all that it depends on, so it never goes stale. The cache
is an aid: if it is damaged, full or read-only, a query is slower and still right.
"""

import contextlib
import glob
import os
import shutil
import struct
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from contrib.digests import digest_of
from contrib.files import read_checked, write_checked
from contrib.query.arrays import Array

FORMAT = 3
_HEADER = struct.Struct("<Q")
"""The number of arrays. An `_ARRAY` for each follows, then each, padded to 8 bytes."""
_ARRAY = np.dtype([("size", "<u8"), ("type", "S8")])
_lock = threading.Lock()
_room: dict[tuple[str, int], int] = {}
"""How much this process may add to a folder before it measures the folder again."""


@dataclass(frozen=True)
class Cache:
    folder: str
    limit: int
    """Bytes. 0 stores nothing."""

    def _path(self, key: Sequence[object]) -> str:
        name = digest_of(key)
        return os.path.join(self.folder, f"v{FORMAT}", name[0], name)

    def get(self, key: Sequence[object]) -> list[Array] | None:
        """The arrays stored under the key."""
        if not self.limit:
            return None
        path = self._path(key)
        content = read_checked(path, xxh3_128_hexdigest)
        if content is None:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        data = np.frombuffer(content, np.uint8)
        position, arrays = _HEADER.size + _ARRAY.itemsize * _HEADER.unpack_from(content)[0], []
        for size, type in data[_HEADER.size : position].view(_ARRAY).tolist():
            arrays.append(data[position : position + size].view(type.decode()))
            position += size + -size % 8
        return arrays

    def put(self, key: Sequence[object], arrays: Sequence[Array]) -> None:
        if not self.limit:
            return
        listing = np.array([(array.nbytes, array.dtype.str) for array in arrays], _ARRAY)
        pieces: list[Any] = [len(arrays).to_bytes(8, "little"), listing.tobytes()]
        for array in arrays:
            pieces += [np.ascontiguousarray(array).view(np.uint8), bytes(-array.nbytes % 8)]
        with contextlib.suppress(OSError):
            if self._reserve(_on_disk(sum(map(len, pieces)))):
                write_checked(self._path(key), b"".join(pieces), xxh3_128_hexdigest)

    def _reserve(self, size: int) -> bool:
        if size > self.limit // 4:
            return False
        with _lock:
            if _room.get((self.folder, self.limit), 0) < size:
                _room[self.folder, self.limit] = self._evict(size)
            _room[self.folder, self.limit] -= size
            return _room[self.folder, self.limit] >= 0

    def _evict(self, size: int) -> int:
        """Remove what was used longest ago, and give the bytes that may now be added."""
        entries = []
        for path in glob.iglob(os.path.join(glob.escape(self.folder), "v*", "*", "*"), include_hidden=True):
            with contextlib.suppress(OSError):  # older formats count too, and so they go first
                status = os.stat(path)
                entries.append((status.st_mtime_ns, _on_disk(status.st_size), path))
        os.makedirs(self.folder, exist_ok=True)
        # A cache that filled the disk would make the query's own result, and other work, fail.
        used = sum(size for _, size, _ in entries)
        limit = min(self.limit, (used + shutil.disk_usage(self.folder).free) // 2)
        wanted = max(size, limit // 16) if size <= limit // 4 else 0
        excess = used + wanted - limit
        for _, taken, path in sorted(entries):
            if excess <= 0:
                break
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            excess -= taken
        return wanted


def _on_disk(size: int) -> int:
    return size + -size % 4096
