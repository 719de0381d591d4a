"""A run reads each code or config file once, and keeps that text until it ends. Such a file is "pinned"."""

import contextlib
import os
from collections.abc import Iterator

UNOBSERVED = "/./."
"""An absolute path with this before it names the same file, but opening it does not count as a task's use."""
_pinned: dict[str, bytes | None] | None = None
generation = 0
"""Goes up whenever pinning starts afresh, as it does for each run."""
revision = 0
"""Goes up whenever the pinned files change."""


def on_disk(path: str, *, observed: bool = False) -> bytes | None:
    """The engine keeps its own account of code and config, so by default this read is not observed."""
    try:
        with open(path if observed else UNOBSERVED + os.path.abspath(path), "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def read(path: str) -> bytes | None:
    """Return the content of a file, by its absolute path, or None if there is none."""
    global revision
    if _pinned is None:
        return on_disk(path, observed=True)
    if path not in _pinned:
        _pinned[path] = on_disk(path)
        revision += 1
    return _pinned[path]


@contextlib.contextmanager
def pinning(files: dict[str, bytes | None] | None = None) -> Iterator[None]:
    """Pin files from now on, starting from `files`."""
    global _pinned, generation
    outer = _pinned
    if files is not None or outer is None:
        generation += 1
        _pinned = dict(files or {})
    try:
        yield
    finally:
        _pinned = outer


def pinned() -> dict[str, bytes | None]:
    return _pinned or {}


def release(name: str, *, folder: bool) -> None:
    """Forget the text of what a task has just replaced. A generated script or config must be read anew."""
    global revision
    if not _pinned:
        return
    path = os.path.abspath(name)
    replaced = [path]
    if folder:
        replaced = [held for held in _pinned if held.startswith(path + "/")]
    for held in replaced:
        if held in _pinned:
            del _pinned[held]
            revision += 1


def edited() -> list[str]:
    """Return the pinned files that have changed on disk."""
    return [path for path, content in pinned().items() if on_disk(path) != content]
