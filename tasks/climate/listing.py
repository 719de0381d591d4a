"""Which files a source holds: it is a file, a folder with any nesting, a glob, or a URL of one of these."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

from contrib.engine import stamps
from contrib.errors import UserError

_DATA = re.compile(r"\.(?:(?:dly|csv|tar)(?:\.(?:gz|bz2|xz))?|tgz|zip)$", re.IGNORECASE).search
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


def is_remote(source: str) -> bool:
    return "://" in source


def list_source(source: str) -> Listing:
    if is_remote(source):
        return _list_remote(source)
    sizes = {}

    def noted() -> Iterator[_Found]:  # 118,000 whole statuses would take 70 MB
        for path, status in _local_files(source):
            sizes[path] = status.st_size
            yield path, status

    return Listing(sizes, stamps.stat_stamps(noted()))


def _local_files(source: str) -> Iterator[_Found]:
    matches = [source] if os.path.exists(source) else glob.glob(source, recursive=True)
    others, any_data = [], False
    for match in map(os.path.normpath, matches):
        try:
            status = os.stat(match)
        except FileNotFoundError:
            continue
        if not stat.S_ISDIR(status.st_mode):
            if is_data(os.path.basename(match)):
                any_data = True
                yield match, status
            else:
                others.append((match, status))
        elif len(matches) == 1 or "**" not in source:  # or the pattern has reached its files by itself
            top = len(match)
            for file in stamps.walk(match):
                if is_data(file[0][top:]):
                    any_data = True
                    yield file
    # `*` takes what a folder would give. Files that are all named otherwise were plainly asked for.
    yield from () if any_data else others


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
        return os.path.exists(source) or next(glob.iglob(source, recursive=True), None) is not None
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
    home = source
    while home and not is_remote(source) and not os.path.isdir(home):
        home = os.path.dirname(home)
    places = [] if is_remote(source) else [home, os.path.join(home, "..")]
    found = (os.path.normpath(os.path.join(place, STATIONS_FILE)) for place in places)
    return next(filter(os.path.isfile, found), "")
