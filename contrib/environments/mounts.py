"""Which folders a container must see, so that every path means the same inside as outside."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

_THE_IMAGE_S_OWN = re.compile(
    r"/|/(bin|sbin|lib\w*|etc|opt|var|run|dev|proc|sys|srv|usr(/local)?(/(s?bin|lib\w*|share|include|local))?)"
).fullmatch
_MOST = 100
_MOST_LINKS = 40


class Mount(NamedTuple):
    source: str
    target: str
    writable: bool = False


def spellings(path: str) -> Iterator[str]:
    """Yield a path, and what it becomes as each link in it is followed. A link may lead out of any mount."""
    path = os.path.abspath(path)
    for _ in range(_MOST_LINKS):
        yield path
        link = next(filter(os.path.islink, [*map(str, PurePath(path).parents[::-1]), path]), None)
        if link is None:
            return
        path = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)) + path[len(link) :])


def _links_in(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield entry.path
            elif entry.is_dir():
                yield from _links_in(entry.path)


def places_of(inputs: Iterable[str]) -> set[str]:
    """A file comes with its folder, where tools look for its index, unless that would hide the image's programs."""
    places, pending, seen = set(), list(inputs), set()
    while pending:
        for path in spellings(pending.pop()):
            parent, is_folder = os.path.dirname(path), os.path.isdir(path)
            places.add(path if is_folder or _THE_IMAGE_S_OWN(parent) else parent)
        if is_folder and path not in seen:
            seen.add(path)
            pending += _links_in(path)
    return places


def in_place(readable: Iterable[str], writable: Iterable[str], *, insisted: Collection[str] = ()) -> list[Mount]:
    """Return the fewest mounts, outer ones first, that show each of these folders and files at its own path."""
    written = {path for given in writable for path in spellings(given)}
    wanted = {path for given in readable for path in spellings(given)} | written
    mounts: dict[str, Mount] = {}
    hiding = set(filter(_THE_IMAGE_S_OWN, wanted)).difference(map(os.path.abspath, insisted))
    for path in sorted(filter(os.path.exists, wanted - hiding)):
        real = os.path.realpath(path)
        outer = next((mounts[str(parent)] for parent in PurePath(path).parents if str(parent) in mounts), None)
        # Past a link inside an outer mount, the next spelling is the one to mount.
        if not outer or (path in written and not outer.writable and real == outer.source + path[len(outer.target) :]):
            mounts[path] = Mount(real, path, path in written)
    read = {path for path, mount in mounts.items() if not mount.writable}
    deepest = max((path.count("/") for path in read), default=0)
    fewer = {_widened(path) if path.count("/") == deepest else path for path in read}
    return in_place(fewer, written, insisted=insisted) if len(read) > _MOST and fewer != read else list(mounts.values())


def _widened(path: str) -> str:
    return path if _THE_IMAGE_S_OWN(parent := os.path.dirname(path)) else parent
