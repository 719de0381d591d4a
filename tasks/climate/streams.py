"""The text inside a file: decompressed, and for an archive member by member, with nothing unpacked to disk."""

import bz2
import collections
import contextlib
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from isal import igzip, igzip_threaded, isal_zlib

from contrib import UserError
from contrib.storage import is_remote
from tasks.climate.listing import is_data

Fill = Callable[[memoryview], int]
"""Reads into a buffer until that is full or the text has ended, and gives the number of bytes."""
DAMAGE: tuple[Any, ...] = (
    OSError,
    EOFError,
    zlib.error,
    isal_zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
)
_WORTH_A_THREAD, _WORTH_STREAMING = 8 << 20, 2 << 20
_DEEPEST = 4
_PACKED = re.compile(rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|PK\x03\x04").match


def describe_damage(place: str, error: Exception) -> UserError:
    if isinstance(error, UserError):
        return error
    if isinstance(error, OSError) and error.strerror:
        return UserError(f"{place}: {error.strerror}.")
    return UserError(f"{place} is damaged or cut short ({str(error).rstrip('.')}). Download it again.")


def open_file(path: str) -> BinaryIO:
    if is_remote(path):
        from contrib.storage import access

        return access.open_binary(path)
    return open(path, "rb", buffering=0)


class Opener:
    """Opens files in a known order. Small remote ones are fetched ahead, or each would wait for a round trip."""

    def __init__(self, files: Iterable[tuple[str, int]]) -> None:
        self._ahead = collections.deque(path for path, size in files if size < _WORTH_STREAMING and is_remote(path))
        if self._ahead:
            from contrib.storage import access

            self._contents = access.read_many(list(self._ahead))

    def __call__(self, path: str) -> BinaryIO:
        if not self._ahead or self._ahead[0] != path:
            return open_file(path)
        self._ahead.popleft()
        return io.BytesIO(next(self._contents))


def _is_packed(start: bytes) -> bool:
    """Judge by a file's first 512 bytes. Names are no guide: browsers decompress downloads and keep the `.gz`."""
    return bool(_PACKED(start)) or start[257:262] == b"ustar"


class Stream(io.RawIOBase):
    """At most `size` bytes of another stream, after some that were already read from it. It seeks only forward."""

    def __init__(self, source: Any, start: bytes = b"", size: int = 1 << 62) -> None:
        self._source, self._start, self._size, self._at = source, start, size, 0
        self.last_read = b""

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: self._size - self._at]
        filled = min(len(self._start), len(view))
        view[:filled], self._start = self._start[:filled], self._start[filled:]
        while filled < len(view) and (count := self._source.readinto(view[filled:])):
            filled += count
        self._at += filled
        if filled < len(view) and self._size < 1 << 62:
            raise EOFError("it ends inside a member")
        return filled

    def read(self, size: int = -1) -> bytes:
        buffer = bytearray(min(size, 1 << 20))
        self.last_read = bytes(memoryview(buffer)[: self.readinto(buffer)])
        return self.last_read

    def peek(self) -> bytes:
        start = self.read(512)
        self._start, self._at = start + self._start, self._at - len(start)
        return start

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        while offset > self._at and self.read(offset - self._at):
            pass
        return self._at


def texts(place: str, file: BinaryIO, size: int) -> Iterator[tuple[str, Fill]]:
    """The name and reader of each text in a file. Each must be read before the next."""
    start = file.read(512)
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if is_data(member.filename):
                    with archive.open(member) as content:
                        yield from _unpack(f"{place}: {member.filename}", Stream(content), 0, 1)
    else:
        yield from _unpack(place, Stream(file, start), size, 0)


def _unpack(place: str, stream: Stream, size: int, depth: int) -> Iterator[tuple[str, Fill]]:
    start = stream.peek()
    if not _is_packed(start):
        yield place, stream.readinto
    elif depth == _DEEPEST or start.startswith(b"PK"):
        raise UserError(f"{place} is packed too deeply. Unpack the outer archive first.")
    elif start[257:262] == b"ustar":
        yield from _members(place, stream, depth)
    else:
        with _decompressed(stream, start, size) as content:
            yield from _unpack(place, Stream(content), 0, depth + 1)


def _decompressed(stream: Any, start: bytes, size: int) -> contextlib.AbstractContextManager[Any]:
    if start.startswith(b"\x1f\x8b"):
        return igzip_threaded.open(stream) if size > _WORTH_A_THREAD else igzip.IGzipFile(fileobj=stream, mode="rb")
    return bz2.BZ2File(stream) if start.startswith(b"BZh") else lzma.LZMAFile(stream)


def _members(place: str, stream: Any, depth: int) -> Iterator[tuple[str, Fill]]:
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if member.issym() and is_data(member.name):
                raise UserError(f"{place}: {member.name} is only a link. Pack the archive with `tar --dereference`.")
            if member.isfile() and is_data(member.name):
                yield from _unpack(f"{place}: {member.name}", Stream(stream, size=member.size), 0, depth + 1)
    # tarfile takes a damaged or missing header for the end. Reading on also checks the compression's checksum.
    ended = stream.last_read == bytes(512)
    while ended and (rest := stream.read(1 << 20)):
        ended = not rest.strip(b"\0")
    if not ended:
        raise EOFError("its members do not end as a tar file's should")
