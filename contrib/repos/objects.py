"""Content, addressed by its BLAKE3 digest: small objects in the database, large ones as read-only files."""

import contextlib
import fcntl
import io
import itertools
import mmap
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, Protocol

import msgspec
from blake3 import blake3

from contrib.engine.state.file_view import visible
from contrib.errors import UserError
from contrib.repos import sharing

SMALL = 256 << 10
"""The largest object that is kept in the database."""
THREADS = 16
"""Syncs that wait at the same time share one write of the file system's journal."""
_BLOCK = 1 << 20
_DIRECT_BLOCK = 4 << 20
_PAGE = 4096
_BATCH_BYTES = 32 << 20


class Entry(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A file, or a folder with all that is in it."""

    digest: bytes
    size: int
    is_folder: bool = False

    @property
    def stamp(self) -> str:
        return f"{'folder' if self.is_folder else 'file'}:{self.digest.hex()}:{self.size}"

    @classmethod
    def from_stamp(cls, stamp: str) -> "Entry":
        kind, digest, size = stamp.split(":")
        return cls(bytes.fromhex(digest), int(size), kind == "folder")


def sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Joined(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._blocks, b""))
        count = min(len(rest), len(buffer))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


class _Checked(io.FileIO):
    """A stored file. Whoever reads it from start to end has it checked against its digest."""

    def __init__(self, path: str, entry: Entry, fault: UserError) -> None:
        super().__init__(path)
        self._entry, self._fault, self._hasher, self._hashed = entry, fault, blake3(), 0
        if os.fstat(self.fileno()).st_size != entry.size:
            self.close()
            raise fault

    def readall(self) -> bytes:
        content = bytearray()
        block = bytearray(_BLOCK)
        while count := self.readinto(block):
            content += block[:count]
        return bytes(content)

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), super().readinto(buffer) or 0
        if start <= self._hashed < start + count:
            self._hasher.update(memoryview(buffer).cast("B")[self._hashed - start : count])
            self._hashed = start + count
        if self._hashed == self._entry.size and self._hasher.digest() != self._entry.digest:
            raise self._fault
        return count


_of_thread = threading.local()


def _buffers() -> Iterator[memoryview]:
    """The first buffer is kept for the thread's next file, because clearing new memory costs more than filling it."""
    if not hasattr(_of_thread, "buffer"):
        _of_thread.buffer = mmap.mmap(-1, _DIRECT_BLOCK, mmap.MAP_PRIVATE)
    yield memoryview(_of_thread.buffer)
    memory = mmap.mmap(-1, 2 * _DIRECT_BLOCK, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # large pages are slow to clear, but make for fewer requests to the disk
        memory.madvise(mmap.MADV_HUGEPAGE)
    yield from itertools.cycle((memoryview(memory)[:_DIRECT_BLOCK], memoryview(memory)[_DIRECT_BLOCK:]))


def _aligned_blocks(source: io.RawIOBase) -> Iterator[memoryview]:
    """Yield page-aligned blocks, all full but the last. Each block's memory is reused two blocks later."""
    for block in _buffers():
        filled = 0
        while filled < _DIRECT_BLOCK and (count := source.readinto(block[filled:])):
            filled += count
        yield block[:filled]
        if filled < _DIRECT_BLOCK:
            return


def _write(descriptor: int, block: memoryview) -> None:
    """What has to be synced anyway reaches the disk twice as fast if it bypasses the page cache."""
    direct = len(block) - len(block) % _PAGE
    with contextlib.suppress(OSError):  # not every file system can, and a real fault shows again below
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
        block = block[os.write(descriptor, block[:direct]) :]
    if block:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
    while block:
        block = block[os.write(descriptor, block) :]


class Objects:
    """A place for new content. Large files are drafted in `drafts`, which is on the store's file system."""

    def __init__(self, store: str, drafts: str) -> None:
        self.store, self._drafts = store, drafts
        self._unsynced: set[str] = set()
        self.is_abandoned = False
        """While this is true, the threads that are storing large files stop."""

    def path(self, digest: bytes) -> str:
        raise NotImplementedError

    def add_small(self, content: bytes) -> bytes:
        raise NotImplementedError

    def small(self, digest: bytes) -> bytes:
        raise NotImplementedError

    def blocks(self, entry: Entry) -> Iterator[bytes]:
        raise NotImplementedError

    def add(self, read: Callable[[int], bytes]) -> Entry:
        return self.settled(self.taken(read))

    def settled(self, taken: Entry | bytes) -> Entry:
        return taken if isinstance(taken, Entry) else Entry(self.add_small(taken), len(taken))

    def taken(self, read: Callable[[int], bytes]) -> Entry | bytes:
        """Store large content, and return small content unstored. Unlike `add`, this is safe in any thread."""
        start = b""
        while len(start) <= SMALL:
            if not (block := read(SMALL + 1)):
                return start
            start += block
        return self.add_large(_Joined(itertools.chain([start], iter(lambda: read(_BLOCK), b""))))

    def add_large(self, source: io.RawIOBase) -> Entry:
        """Hash the very bytes that are written, and read on while the disk is busy. This is safe in any thread."""
        draft = os.path.join(self._drafts, os.urandom(16).hex())
        hasher, size = blake3(), 0
        try:
            with (
                open(draft, "xb", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o444)) as file,
                ThreadPoolExecutor(1) as writer,
            ):
                under_way: list[Future[None]] = []
                for block in _aligned_blocks(source):
                    if self.is_abandoned:
                        raise InterruptedError
                    if under_way:
                        under_way.pop().result()
                    if len(block) == _DIRECT_BLOCK:
                        under_way.append(writer.submit(_write, file.fileno(), block))
                    else:  # the last
                        _write(file.fileno(), block)
                    hasher.update(block)
                    size += len(block)
                sharing.share(file.fileno(), self.store)
                os.fsync(file.fileno())
            self.adopt(draft, hasher.digest())
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
        return Entry(hasher.digest(), size)

    def adopt(self, file: str, digest: bytes) -> None:
        """Move in a large file that is already synced."""
        folder = os.path.dirname(self.path(digest))
        if folder not in self._unsynced:
            sharing.make_folder(folder, self.store)
        os.replace(file, self.path(digest))
        self._unsynced.update((folder, os.path.dirname(folder)))

    def concatenate(self, *entries: Entry) -> Entry:
        blocks = (block for entry in entries for block in self.blocks(entry) if block)
        return self.add(lambda _: next(blocks, b""))


class ObjectTable(Protocol):
    """What stored objects need from the store's database."""

    folder: str

    def writing(self) -> contextlib.AbstractContextManager[object]: ...
    def for_each(self, statement: str, rows: Any, /) -> None: ...
    def value(self, statement: str, /, *arguments: Any) -> Any: ...


class StoredObjects(Objects):
    """What is added becomes durable with the next transaction."""

    def __init__(self, database: ObjectTable) -> None:
        super().__init__(database.folder, os.path.join(database.folder, "incoming"))
        self._database = database
        self._pending: dict[bytes, bytes] = {}
        self._pending_bytes = 0

    def path(self, digest: bytes) -> str:
        name = digest.hex()
        return f"{self._database.folder}/blobs/{name[:2]}/{name}"

    def add_small(self, content: bytes) -> bytes:
        digest = blake3(content).digest()
        self._pending[digest] = content
        self._pending_bytes += len(content)
        if self._pending_bytes > _BATCH_BYTES:
            with self._database.writing():
                self.flush()
        return digest

    def flush(self) -> None:
        """Make all that was added durable. Call this inside a transaction."""
        if self._unsynced:
            with ThreadPoolExecutor(THREADS) as pool:
                list(pool.map(sync_folder, [self._unsynced.pop() for _ in range(len(self._unsynced))]))
        if self._pending:
            # Putting a file again mends a damaged copy of it.
            statement = """INSERT INTO objects VALUES (?, ?)
                ON CONFLICT (digest) DO UPDATE SET content = excluded.content WHERE content != excluded.content"""
            self._database.for_each(statement, self._pending.items())
            self._pending, self._pending_bytes = {}, 0

    def _fault(self, digest: bytes, state: str) -> UserError:
        return UserError(
            f"Object {digest.hex()[:16]} in {self._database.folder} is {state}. Run `greenpipe data fsck`."
        )

    def small(self, digest: bytes) -> bytes:
        content = self._pending.get(digest)
        if content is None:
            content = self._database.value("SELECT content FROM objects WHERE digest = ?", digest)
            if content is None or blake3(content).digest() != digest:
                raise self._fault(digest, "missing" if content is None else "damaged")
        return content

    def open(self, entry: Entry) -> BinaryIO:
        if entry.size <= SMALL:
            return io.BytesIO(self.small(entry.digest))
        path = self.path(entry.digest)
        if not visible(path):
            raise self._fault(entry.digest, "missing")
        return io.BufferedReader(_Checked(path, entry, self._fault(entry.digest, "damaged")))

    def blocks(self, entry: Entry) -> Iterator[bytes]:
        with self.open(entry) as file:
            yield from iter(lambda: file.read(_BLOCK), b"")
