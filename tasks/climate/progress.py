"""How much of a source has been read."""

import threading
import time
from collections.abc import Callable

from contrib import count


class Progress:
    """Counts the bytes that have been read, and tells `show` a few times a second."""

    def __init__(self, show: Callable[[float, str], None]) -> None:
        self._show = show
        self._lock = threading.Lock()
        self._under_way: dict[int, int] = {}
        self._began = self._shown = self._seconds = 0.0
        self._expected = self._done = self._files = self._files_again = 0

    def expect(self, size: int, files: int, *, again: bool) -> None:
        if again:
            self._files_again += files
        else:
            self._files += files
        self._expected += size
        self._began = time.perf_counter() - self._seconds

    def advance(self, position: int) -> None:
        """This thread has come so far in its current file."""
        self._update(position, 0)

    def finish(self, size: int) -> None:
        """A whole partition of this size has been read."""
        self._update(0, size)

    def _update(self, under_way: int, finished: int) -> None:
        with self._lock:
            self._under_way[threading.get_ident()] = under_way
            self._done += finished
            self._seconds = time.perf_counter() - self._began
            if self._seconds - self._shown > 0.2:
                self._shown = self._seconds
                done = self._done + sum(self._under_way.values())
                text = f"{_amount(done)} of {_amount(self._expected)}, {_amount(done / self._seconds)}/s"
                self._show(min(100, 100 * done // max(self._expected, 1)), text)

    def remarks(self, sizes: dict[str, int], why_again: str) -> list[str]:
        """Say what was read of the files that have these sizes."""
        read = f"Read {self._files:,} of {count(len(sizes), 'file')}"
        if self._files_again:
            read += f", {self._files_again:,} again {why_again}"
        speed = self._done / max(self._seconds, 1e-6)
        remarks = [f"{read}: {_amount(self._done)} in {self._seconds:.2f} s, {_amount(speed)}/s."]
        if empty := [path for path, size in sizes.items() if not size]:
            remarks.append(f"{count(len(empty), 'file')} of no bytes, such as {min(empty)}.")
        return remarks


def _amount(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.2f} GB"
    if size >= 1e5:
        return f"{size / 1e6:.1f} MB"
    return f"{size / 1e3:.1f} kB"
