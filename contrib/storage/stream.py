"""A remote file as a seekable stream, which picks up where it was after a passing fault."""

import bisect
import contextlib
import io
import os
import threading
from collections.abc import Sequence
from typing import Any

from contrib.storage import servers
from contrib.storage.store import Changed, Entry, Handle, Range, Store

BLOCK = 8 << 20
_GAP = 16 << 10
"""Reading this much that nobody wants is cheaper than another request."""


class RemoteFile(io.RawIOBase):
    def __init__(self, entry: Entry, start: bytes = b"") -> None:
        self.entry, self.name = entry, entry.location
        self._handle: Handle | None = None
        self._opening = threading.Lock()
        self._position = self._held_from = 0
        self._held = start
        self._interrupted = False

    def fetch(self, ranges: Sequence[Range]) -> list[bytes]:
        """Read ranges inside the file, in as few requests as the server allows. This is safe from several threads."""

        def request(store: Store) -> list[bytes]:
            with self._opening:
                handle = self._handle = self._handle or self._reopened(store)
            try:
                parts = handle.read(ranges)
                if [len(part) for part in parts] != [stop - start for start, stop in ranges]:
                    raise ConnectionError(f"{self.name} ended early")
            except Exception:
                self._drop(handle)
                raise
            return parts

        return servers.call(self.name, request)

    def _reopened(self, store: Store) -> Handle:
        if self._interrupted:
            now = store.stat(self.name)
            if not now or now.stamp != self.entry.stamp:
                raise Changed.at(self.name)
        return store.handle(self.entry)

    def _drop(self, handle: Handle) -> None:
        with self._opening:
            if self._handle is handle:
                self._handle, self._interrupted = None, True
                with contextlib.suppress(Exception):
                    handle.close()

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        """Read any ranges. Near ones are fetched together, and those past the end are cut short."""
        size = self.entry.size
        wanted = [(min(start, size), max(min(start, size), min(stop, size))) for start, stop in ranges]
        spans: list[Range] = []
        for start, stop in sorted(span for span in wanted if span[1] > span[0]):
            if spans and start < spans[-1][1] + (_GAP if stop - spans[-1][0] <= BLOCK else 0):
                spans[-1] = (spans[-1][0], max(stop, spans[-1][1]))
            else:
                spans.append((start, stop))
        parts, starts = self.fetch(spans) if spans else [], [start for start, _ in spans]

        def cut(start: int, stop: int) -> bytes:
            index = bisect.bisect(starts, start) - 1
            return parts[index][start - starts[index] : stop - starts[index]] if stop > start else b""

        return [cut(*span) for span in wanted]

    def readinto(self, buffer: Any) -> int:
        start, offset = self._position, self._position - self._held_from
        if start >= self.entry.size or not len(buffer):
            return 0
        if not 0 <= offset < len(self._held):
            # A reader that keeps going forward gets ever larger blocks; one that jumps gets what it asks for.
            ahead = min(BLOCK, 4 * len(self._held)) if offset == len(self._held) else 0
            stop = min(self.entry.size, start + max(min(len(buffer), 8 * BLOCK), ahead))
            self._held, self._held_from, offset = self.fetch([(start, stop)])[0], start, 0
        part = memoryview(self._held)[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def readall(self) -> bytes:
        held = self._held[self._position - self._held_from :] if self._position >= self._held_from else b""
        starts = range(self._position + len(held), self.entry.size, BLOCK)
        self._position = max(self._position, self.entry.size)
        return b"".join([held, *(self.fetch([(start, min(start + BLOCK, self.entry.size))])[0] for start in starts)])

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = int(offset) + (0, self._position, self.entry.size)[whence]
        if position < 0:
            raise OSError(22, "Invalid argument")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if self._handle:
            self._drop(self._handle)
        self._held = b""
        super().close()
