"""What the analysis of code keeps on disk between runs. Losing it costs only time."""

import functools
import os
import sys
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from contrib.digests import digest
from contrib.files import read_checked, write_checked

T = TypeVar("T")
_KEPT = 500


@functools.cache
def _salt() -> bytes:
    """Another Python, or another version of this analysis, may find something else in the same text."""
    own = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return digest(own + sys.version.encode()).encode()


def salted_checksum(content: bytes) -> str:
    return digest(_salt() + content)


class DiskCache(Generic[T]):
    def __init__(self, name: str, kind: type[T]) -> None:
        self._name, self._kind = name, kind
        self._saved: dict[str, msgspec.Raw] = {}
        self._decoded: dict[str, T] = {}
        self._has_new = False
        _caches.append(self)

    def get(self, key: str) -> T | None:
        if key not in self._decoded and key in self._saved:
            self._decoded[key] = msgspec.msgpack.decode(self._saved[key], type=self._kind)
        return self._decoded.get(key)

    def put(self, key: str, value: T) -> T:
        self._decoded[key], self._has_new = value, True
        return value

    def load(self, folder: str) -> None:
        if content := read_checked(os.path.join(folder, self._name), salted_checksum):
            self._saved = msgspec.msgpack.decode(content, type=dict[str, msgspec.Raw])

    def save(self, folder: str) -> None:
        if self._has_new:
            older = [item for item in self._saved.items() if item[0] not in self._decoded][-_KEPT:]
            content = msgspec.msgpack.encode(dict(older) | self._decoded)
            write_checked(os.path.join(folder, self._name), content, salted_checksum)
            self._has_new = False


_caches: list[DiskCache[Any]] = []


def load_all(folder: str) -> None:
    for cache in _caches:
        cache.load(folder)


def save_all(folder: str) -> None:
    for cache in _caches:
        cache.save(folder)
