"""The project's code and config files, each pinned at its first reading for as long as a run lasts."""

import contextlib
import os
from collections.abc import Iterator

_pinned: dict[str, bytes | None] | None = None
revision = 0
"""Goes up whenever the pinned files change."""


def on_disk(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def read(path: str) -> bytes | None:
    """The content of a file, by its absolute path, or None if there is none."""
    global revision
    if _pinned is None:
        return on_disk(path)
    if path not in _pinned:
        _pinned[path] = on_disk(path)
        revision += 1
    return _pinned[path]


@contextlib.contextmanager
def pinning(files: dict[str, bytes | None] | None = None) -> Iterator[None]:
    """Pin files from now on, starting from `files`."""
    global _pinned
    outer = _pinned
    if files is not None or outer is None:
        _pinned = dict(files or {})
    try:
        yield
    finally:
        _pinned = outer


def pinned() -> dict[str, bytes | None]:
    return _pinned or {}


def release(name: str, *, folder: bool) -> None:
    """Let go of what a task has just replaced: a generated script or config is data, and must be read anew."""
    global revision
    if _pinned:
        path = os.path.abspath(name)
        for held in [held for held in _pinned if held.startswith(path + "/")] if folder else [path]:
            if _pinned.pop(held, False) is not False:
                revision += 1


def edited() -> list[str]:
    """The pinned files that are no longer as they were."""
    return [path for path, content in pinned().items() if on_disk(path) != content]
