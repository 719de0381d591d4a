"""ROOT files whose bytes depend only on their content. uproot's own hold a UUID, the time and the file's name."""

import contextlib
import io
import os
import struct
import uuid
from collections.abc import Iterator
from typing import Any

import deflate
import uproot

_DATE = struct.pack(">I", (2000 - 1995) << 26 | 1 << 22 | 1 << 17)
"""1 January 2000, as ROOT stores it."""
_KEYS = {4: struct.Struct(">14xH2xI"), 1004: struct.Struct(">14xH2xQ")}
"""By its version, where a key holds its own length, and its place in the file."""
_DIRECTORIES = {5: struct.Struct(">18xI"), 1005: struct.Struct(">18xQ")}
"""By its version, where a directory's header holds the place of the directory's key."""
_LONGEST_FIELDS = 26


class _Zlib(uproot.ZLIB):  # type: ignore[misc]
    """The same format from libdeflate, in half the time. Its level 1 would make files a tenth larger."""

    code_pair = uproot.ZLIB(1).code_pair

    def compress(self, data: bytes) -> bytes:
        return bytes(deflate.zlib_compress(data, 2))


class _Undated(io.BufferedRandom):
    """Replaces the time in each key and directory header, as uproot writes it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(io.FileIO(path, "w+"))
        self._keys: set[int] = set()

    def write(self, data: Any) -> int:
        record = bytearray(data)
        if not self._undate_keys(record, 0) and not self._undate_keys(record, 4):  # a list of keys starts with a count
            self._undate_directory(record)
        return super().write(record)

    def _undate_keys(self, record: bytearray, start: int) -> bool:
        """Replace the date in each key. A key holds its own file position or, in a directory, an earlier key's."""
        found = False
        while start + _LONGEST_FIELDS <= len(record):
            fields = _KEYS.get(int.from_bytes(record[start + 4 : start + 6]))
            if fields is None:
                break
            length, place = fields.unpack_from(record, start)
            is_here = place == self.tell() + start
            if not is_here and place not in self._keys:
                break
            record[start + 10 : start + 14] = _DATE
            found = True
            if is_here:  # its object follows
                self._keys.add(place)
                break
            start += max(length, 1)
        return found

    def _undate_directory(self, record: bytearray) -> None:
        fields = _DIRECTORIES.get(int.from_bytes(record[:2]))
        if fields and len(record) >= _LONGEST_FIELDS and fields.unpack_from(record)[0] in self._keys:
            record[2:10] = _DATE * 2


@contextlib.contextmanager
def create(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Open a new file as `uproot.recreate` does, but with a fixed UUID and date."""
    options = {"compression": _Zlib(1), "uuid_function": lambda: uuid.UUID(int=1)}
    with _Undated(path) as stream, uproot.recreate(stream, **options) as file:
        yield file
