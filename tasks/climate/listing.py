"""Which files a source holds: it is a file, a folder with any nesting, a glob, or a URL of one of these."""

import functools
import glob
import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

from contrib import UserError, stamps
from contrib.storage import is_remote

_DATA = re.compile(r"\.(?:(?:dly|csv|tar)(?:\.(?:gz|bz2|xz|zst|txt))?|tgz|tbz2?|txz|zip)$", re.IGNORECASE).search
"""Browsers add `.txt`. Zstandard cannot be read, and is listed so that it is refused and not left out."""
_ABOUT_THE_DATA = re.compile(r"ghcnd[-_](?:stations|inventory|countries|states)\b", re.IGNORECASE).match
STATIONS_FILE = "ghcnd-stations.txt"
_Found = tuple[str, os.stat_result]


class Listing(NamedTuple):
    sizes: dict[str, int]
    stamps: dict[str, str]


def is_data(name: str) -> bool:
    """Whether a path inside a folder or an archive holds observations. Hidden ones are editors' and backups' copies."""
    hidden = "/." in name or name[0] == "."
    if hidden and any(part[:1] == "." and part not in (".", "..") for part in name.split("/")):
        return False
    return name.endswith(".dly") or (bool(_DATA(name[-8:])) and not _ABOUT_THE_DATA(name, name.rfind("/") + 1))


def list_source(source: str) -> Listing:
    if is_remote(source):
        return _list_remote(source)
    sizes = {}

    def noted() -> Iterator[_Found]:  # 118,000 whole statuses would take 70 MB
        for path, status in _local_files(source):
            sizes[path] = status.st_size
            yield path, status

    return Listing(sizes, stamps.stat_stamps(noted()))


def existing_part(source: str) -> str:
    """A file or folder that exists is taken as it is, though its name has brackets."""
    home = source
    while home and not os.path.exists(home):
        home = os.path.dirname(home)
    return home


def _matches(source: str) -> Iterator[str]:
    home = existing_part(source)
    return glob.iglob(glob.escape(home) + source[len(home) :], recursive=True)


def _refuse_dangling(top: int, path: str) -> None:
    """Refuse a broken link, as to an unmounted disk, or its stations would vanish. The source ends at `top`."""
    name = path[top:]
    if "." not in os.path.basename(path):  # it may have been a folder of data
        name += "/any.dly"
    if os.path.islink(path) and is_data(name):
        raise UserError(f"{path} is a link to {os.readlink(path)}, which does not exist.")


def _local_files(source: str) -> Iterator[_Found]:
    matches = list(_matches(source))
    others, any_data = [], False
    for match in map(os.path.normpath, matches):
        try:
            status = os.stat(match)
        except FileNotFoundError:
            _refuse_dangling(match.rfind("/") + 1, match)
            continue
        if not stat.S_ISDIR(status.st_mode):
            if is_data(os.path.basename(match)):
                any_data = True
                yield match, status
            else:
                others.append((match, status))
        elif len(matches) == 1 or "**" not in source:  # or the pattern has reached its files by itself
            top = len(match)
            for file in stamps.walk(match, absent=functools.partial(_refuse_dangling, top)):
                if is_data(file[0][top:]):
                    any_data = True
                    yield file
    # `*` takes what a folder would give. Files that are all named otherwise were plainly asked for.
    if not any_data:
        yield from others


def _list_remote(source: str) -> Listing:
    from contrib.storage import access

    if access.has_wildcards(source):
        named = access.glob(source)
        files = [entry for entry in named if is_data(entry.location.rpartition("/")[2])] or named
    elif (found := access.stat(source)) and found.is_folder:
        files = [entry for entry in access.list_files(source) if is_data(entry.location[len(source.rstrip("/")) :])]
    else:
        files = [found] if found else []
    return Listing({entry.location: entry.size for entry in files}, {entry.location: entry.stamp for entry in files})


def exists(source: str) -> bool:
    if not is_remote(source):
        return any(_matches(source))
    from contrib.storage import access

    return bool(access.glob(source) if access.has_wildcards(source) else access.stat(source))


def required_listing(source: str) -> Listing:
    listing = list_source(source)
    if not listing.sizes:
        cause = "holds no .dly, .csv, .tar or .zip files, plain or compressed" if exists(source) else "does not exist"
        raise UserError(f"{source} {cause}.")
    return listing


def stations_file_near(source: str) -> str:
    """NOAA's list of stations, if it lies in a local source's folder or beside that folder."""
    home = existing_part(source)
    home = home if os.path.isdir(home) else os.path.dirname(home)
    places = [] if is_remote(source) else [home, os.path.join(home, "..")]
    found = (os.path.normpath(os.path.join(place, STATIONS_FILE)) for place in places)
    return next(filter(os.path.isfile, found), "")
