"""Leaving a staging folder: what an output says of its own place, what lies beside it, and what it replaces."""

import os
import shutil
from collections.abc import Callable, Iterator

from contrib.engine import stamps
from contrib.engine.naming import digest

_LARGEST_TEXT = 4 << 20


def entries(path: str) -> Iterator[str]:
    """A file or link itself, or all that is inside a folder. Links are not followed."""
    if os.path.islink(path) or not os.path.isdir(path):
        yield path
        return
    for top, folders, files in os.walk(path):
        yield from (os.path.join(top, name) for name in folders + files)


def sealed_file(path: str, size: int, tag: str) -> str:
    """The digest of a staged file. A list of files, say, first loses the staging folder from the paths in it."""
    if size > _LARGEST_TEXT:
        return stamps.hash_file(path)
    with open(path, "rb", buffering=0) as file:
        content, marker = file.read(), f"{stamps.STAGING_PREFIX}{tag}/".encode()
    if marker in content and b"\0" not in content and not content.startswith(b"%PDF"):
        content = content.replace(marker, b"")
        with open(path + ".new", "wb") as new:
            new.write(content)
        shutil.copymode(path, new.name)
        os.replace(new.name, path)
    return digest(content)


def repoint(link: str, tag: str) -> None:
    """Keep a symbolic link true once it, or what it points to, has moved up out of the staging folder."""
    points_to, marker = os.readlink(link), f"{stamps.STAGING_PREFIX}{tag}/"
    if os.path.exists(link):
        final = os.path.join(os.path.realpath(os.path.dirname(link)), points_to)
        final = os.path.normpath(final).replace(marker, "")
        home = (os.path.realpath(os.path.dirname(link)) + "/").replace(marker, "")
        os.unlink(link)
        os.symlink(final if os.path.isabs(points_to) else os.path.relpath(final, home), link)


def copy_linked(path: str, passing: list[str]) -> None:
    """Turn links to these temporary files into copies, since the files will go."""
    starts = tuple(os.path.realpath(name) + "/" for name in passing)
    for link in filter(os.path.islink, list(entries(path))):
        if ((source := os.path.realpath(link)) + "/").startswith(starts):
            os.unlink(link)
            shutil.copytree(source, link) if os.path.isdir(source) else shutil.copy(source, link)


def publish_sidecars(folder: str, outputs: set[str], is_taken: Callable[[str], object]) -> None:
    """Tools write an index beside their output (a.bam.bai), and the next tool looks for it there."""
    for name in os.listdir(folder):
        final = os.path.join(os.path.dirname(folder), name)
        is_junk = name[0] == "." or "-luigi-tmp-" in name
        if not (final in outputs or is_junk or is_taken(final) or os.path.isdir(final)):
            os.replace(os.path.join(folder, name), final)


def keep(files: list[str], inside: str, place: str) -> None:
    """Move these files out of a folder that is about to be removed."""
    for path in files:
        kept = os.path.normpath(os.path.join(place, os.path.relpath(path, inside)))
        os.makedirs(os.path.dirname(kept) or ".", exist_ok=True)
        os.rename(path, kept)
