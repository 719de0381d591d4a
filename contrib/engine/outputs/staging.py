"""The steps that move an output out of its staging folder: mend its paths and links, and take along its index."""

import os
import re
import shutil
from collections.abc import Callable, Iterator

from contrib.digests import digest
from contrib.engine.state import stamps
from contrib.files import STAGING_PREFIX, write_whole

_LARGEST_TEXT = 4 << 20
_STAGED = re.compile(re.escape(STAGING_PREFIX) + r"[\w-]+/")


def entries(path: str) -> Iterator[str]:
    """Yield a file or link itself, or all that is inside a folder. Links are not followed."""
    if os.path.islink(path) or not os.path.isdir(path):
        yield path
        return
    for top, folders, files in os.walk(path):
        yield from (os.path.join(top, name) for name in folders + files)


def unstaged(text: str) -> str:
    """Turn each staged path in a text into the path that it will have."""
    return _STAGED.sub("", text)


def sealed_file(path: str, size: int) -> str:
    """Return the digest of a staged file. If it is a small text, first remove the staging folder from its paths."""
    if size > _LARGEST_TEXT:
        return stamps.hash_file(path)
    with open(path, "rb", buffering=0) as file:
        content = file.read()
    if STAGING_PREFIX.encode() in content and b"\0" not in content and not content.startswith(b"%PDF"):
        content = re.sub(_STAGED.pattern.encode(), b"", content)
        write_whole(path, content, os.stat(path).st_mode)
    return digest(content)


def repoint(link: str) -> None:
    """Keep a symbolic link true once it, or what it points to, has moved up out of the staging folder."""
    if not os.path.exists(link):
        return
    points_to = os.readlink(link)
    folder = os.path.realpath(os.path.dirname(link))
    final = unstaged(os.path.normpath(os.path.join(folder, points_to)))
    if not os.path.isabs(points_to):
        final = os.path.relpath(final, unstaged(folder + "/"))
    os.unlink(link)
    os.symlink(final, link)


def copy_linked(path: str, passing: list[str]) -> None:
    """Turn links to these temporary files into copies, since the files will go."""
    starts = tuple(os.path.realpath(name) + "/" for name in passing)
    for link in filter(os.path.islink, list(entries(path))):
        source = os.path.realpath(link)
        if not (source + "/").startswith(starts):
            continue
        os.unlink(link)
        if os.path.isdir(source):
            shutil.copytree(source, link)
        else:
            shutil.copy(source, link)


def publish_sidecars(folder: str, outputs: set[str], is_taken: Callable[[str], object]) -> list[str]:
    """Tools write an index beside their output (a.bam.bai), and the next tool looks for it there. Return the names."""
    published = []
    for name in os.listdir(folder):
        final = os.path.join(os.path.dirname(folder), name)
        is_junk = name[0] == "." or "-luigi-tmp-" in name
        if not (final in outputs or is_junk or is_taken(final) or os.path.isdir(final)):
            os.replace(os.path.join(folder, name), final)
            published.append(final)
    return published


def keep(files: list[str], inside: str, place: str) -> None:
    """Move these files out of a folder that is about to be removed."""
    for path in files:
        kept = os.path.normpath(os.path.join(place, os.path.relpath(path, inside)))
        os.makedirs(os.path.dirname(kept) or ".", exist_ok=True)
        os.rename(path, kept)
