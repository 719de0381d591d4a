"""Content, addressed by its BLAKE3 digest: small objects in the database, large ones as read-only files."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO

import msgspec
from blake3 import blake3

from contrib.errors import UserError

if TYPE_CHECKING:
    from contrib.repos.database import Database

SMALL = 256 << 10
"""The largest object that is kept in the database."""
_BLOCK = 1 << 20
_WRITE_BEHIND = 8 << 20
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


class Objects:
    """A place for new content. Large files are drafted in `drafts`, which is on the store's file system."""

    def __init__(self, store: str, drafts: str) -> None:
        self.store, self._drafts = store, drafts
        self._unsynced: set[str] = set()

    def path(self, digest: bytes) -> str:
        raise NotImplementedError

    def add_small(self, content: bytes) -> bytes:
        raise NotImplementedError

    def small(self, digest: bytes) -> bytes:
        raise NotImplementedError

    def blocks(self, entry: Entry) -> Iterator[bytes]:
        raise NotImplementedError

    def add(self, read: Callable[[int], bytes]) -> Entry:
        start = b""
        while len(start) <= SMALL:
            if not (block := read(SMALL + 1)):
                return Entry(self.add_small(start), len(start))
            start += block
        return self.add_large(read, start)

    def add_large(self, read: Callable[[int], bytes], start: bytes = b"") -> Entry:
        """Safe in any thread. It hashes the very bytes that it writes, so a source may change meanwhile."""
        draft = os.path.join(self._drafts, os.urandom(16).hex())
        hasher, size, sent = blake3(), 0, 0
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o444)) as file:
                while block := start or read(_BLOCK):
                    hasher.update(block)
                    size, start = size + file.write(block), b""
                    if size - sent >= _WRITE_BEHIND and hasattr(os, "posix_fadvise"):
                        # This starts the disk on what is written so far, so that the fsync has little left to do.
                        os.posix_fadvise(file.fileno(), 0, size, os.POSIX_FADV_DONTNEED)
                        sent = size
                file.flush()
                os.fsync(file.fileno())
            if size <= SMALL:
                raise UserError("A file shrank while it was being stored. Try again once nothing writes to it.")
            self.adopt(draft, hasher.digest())
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
        return Entry(hasher.digest(), size)

    def adopt(self, file: str, digest: bytes) -> None:
        """Move in a large file that is already synced."""
        folder = os.path.dirname(self.path(digest))
        os.makedirs(folder, exist_ok=True)
        os.replace(file, self.path(digest))
        self._unsynced.update((folder, os.path.dirname(folder)))

    def concatenate(self, first: Entry, second: Entry) -> Entry:
        blocks = (block for entry in (first, second) for block in self.blocks(entry) if block)
        return self.add(lambda _: next(blocks, b""))


class StoredObjects(Objects):
    """What is added becomes durable with the next transaction."""

    def __init__(self, database: "Database") -> None:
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
        """Inside a transaction."""
        while self._unsynced:
            sync_folder(self._unsynced.pop())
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
        try:
            if os.path.getsize(self.path(entry.digest)) != entry.size:
                raise self._fault(entry.digest, "damaged")
            return open(self.path(entry.digest), "rb")
        except FileNotFoundError:
            raise self._fault(entry.digest, "missing") from None

    def blocks(self, entry: Entry) -> Iterator[bytes]:
        """The whole content, checked against its digest."""
        if entry.size <= SMALL:
            yield self.small(entry.digest)
            return
        hasher = blake3()
        with self.open(entry) as file:
            while block := file.read(_BLOCK):
                hasher.update(block)
                yield block
        if hasher.digest() != entry.digest:
            raise self._fault(entry.digest, "damaged")
