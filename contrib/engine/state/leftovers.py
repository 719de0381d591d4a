"""What an unfinished attempt leaves on disk, and how to clear it away without losing anything.

Beside an output NAME there may be, each with STAGING_PREFIX before it:

    TAG/             the attempt's staging folder
    of-DIGEST        the same folder while the task runs, under a name that is the same in every attempt
    previous-DIGEST  for an `in_place` output: the last good result
    open-DIGEST      for an `in_place` output: the tag of the attempt that is writing it
"""

import contextlib
import os
import shutil
from collections.abc import Iterable

from contrib.digests import digest
from contrib.files import STAGING_PREFIX, remove_path, write_whole

_MOVED = ".holds-moved-files"


def _tag(name: str, role: str) -> str:
    return f"{role}-{digest(os.fsencode(os.path.basename(name)))[:12]}"


def _beside(name: str, role: str) -> str:
    return staging_folder(name, _tag(name, role))


def staging_folder(name: str, tag: str) -> str:
    return os.path.join(os.path.dirname(name), STAGING_PREFIX + tag)


def stable_tag(name: str) -> str:
    return _tag(name, "of")


def stable_folder(name: str) -> str:
    return _beside(name, "of")


def previous_path(name: str) -> str:
    return _beside(name, "previous")


# Staged outputs


def moved_marker(folder: str) -> str:
    return os.path.join(folder, _MOVED)


def mark_as_holding_moved_files(folders: Iterable[str]) -> None:
    """The attempt is about to move or remove somebody's file, so what it has staged may become the only copy."""
    for folder in folders:
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            open(moved_marker(folder), "w").close()


def holds_moved_files(folder: str) -> bool:
    return os.path.exists(moved_marker(folder))


def forget_moved_files(folder: str) -> None:
    remove_path(moved_marker(folder))


def keep_staged(folder: str) -> list[str]:
    """Move all that a staging folder holds up beside it, as NAME.kept-TAG. Return the new paths."""
    parent, tag = os.path.dirname(folder), os.path.basename(folder).removeprefix(STAGING_PREFIX)
    kept = []
    with contextlib.suppress(FileNotFoundError):
        for name in sorted(set(os.listdir(folder)) - {_MOVED}):
            kept.append(os.path.join(parent, f"{name}.kept-{tag}"))
            os.rename(os.path.join(folder, name), kept[-1])
    return kept


def take_back_stable_folder(name: str, tag: str) -> None:
    """An attempt was killed while its folder had the stable name. Give the folder the attempt's name again."""
    with contextlib.suppress(OSError):
        os.rename(stable_folder(name), staging_folder(name, tag))


# Outputs that are written in place


def is_open(name: str) -> bool:
    return os.path.lexists(_beside(name, "open"))


def open_in_place(name: str, tag: str) -> None:
    """Set the last good result aside, and note that the output is incomplete from now on."""
    if is_open(name):  # what is there comes from an attempt that was killed
        _clear_partial(name, _opened_by(name))
    elif os.path.lexists(name):
        remove_path(previous_path(name))
        os.rename(name, previous_path(name))
    write_whole(_beside(name, "open"), tag.encode())


def close_in_place(name: str) -> None:
    remove_path(_beside(name, "open"))
    remove_path(previous_path(name))


def undo_in_place(name: str, tag: str) -> None:
    """Remove what this attempt wrote, and put the last good result back."""
    if is_open(name) and _opened_by(name) != tag:
        return
    if is_open(name):
        _clear_partial(name, tag)
        os.unlink(_beside(name, "open"))
    if os.path.lexists(previous_path(name)) and not os.path.lexists(name):
        os.rename(previous_path(name), name)


def _opened_by(name: str) -> str:
    with open(_beside(name, "open")) as file:
        return file.read()


def _clear_partial(name: str, tag: str) -> None:
    if holds_moved_files(staging_folder(name, tag)) and os.path.lexists(name):
        os.rename(name, f"{name}.kept-{tag}")
    remove_path(name)


def sweep(run: str, outputs: Iterable[str], busy: set[str]) -> None:
    """Clear away what a dead run has left beside these outputs. A live run is writing those that are `busy`."""
    by_folder: dict[str, list[str]] = {}
    for name in outputs:
        by_folder.setdefault(os.path.dirname(name), []).append(name)
    for parent, names in by_folder.items():
        with contextlib.suppress(OSError):
            left = {os.path.join(parent, name) for name in os.listdir(parent or ".") if name.startswith(STAGING_PREFIX)}
            if left:
                _sweep_folder(run + "-", [name for name in names if name not in busy], left)


def _sweep_folder(start: str, outputs: list[str], left: set[str]) -> None:
    for name in outputs:
        if _beside(name, "open") in left and _opened_by(name).startswith(start):
            undo_in_place(name, _opened_by(name))
        elif previous_path(name) in left:
            undo_in_place(name, start)
        if stable_folder(name) in left:
            tag = start + os.urandom(4).hex()
            take_back_stable_folder(name, tag)
            left.add(staging_folder(name, tag))
    for folder in left:
        if os.path.basename(folder).startswith(STAGING_PREFIX + start):
            if holds_moved_files(folder):
                keep_staged(folder)
            shutil.rmtree(folder, ignore_errors=True)
