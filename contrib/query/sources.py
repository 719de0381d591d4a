"""The files that a path, glob, folder, URL or `scope:name` stands for."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from contrib.engine.tracking.config import load_config
from contrib.errors import UserError, did_you_mean
from contrib.query.settings import catalogue_path
from contrib.storage import access, urls
from contrib.storage.store import Entry

_DATASET_NAME = re.compile(r"(?:rucio://)?([\w.-]+:[^/\s]\S*)")
_WITH_TREE = re.compile(r"(.+\.root):([^:]+)")
_DATA_FILE = re.compile(r".*\.(root(\.\d+)?|parquet|parq|pq)", re.IGNORECASE | re.DOTALL)
_CSV_FILE = re.compile(r".*\.[ct]sv(\.gz)?", re.IGNORECASE | re.DOTALL)
_SET_ASIDE = re.compile(r"/(\.|(_temporary|__MACOSX)/)")
"""Copies that Jupyter, Spark and macOS leave, whose events would count twice."""


class DataFile(NamedTuple):
    location: str
    tree: str | None
    stamp: str
    friends: tuple["DataFile", ...] = ()
    name: str = ""
    """What a query calls it, if it is a friend and the user gave it a name."""


class Friend(NamedTuple):
    """Files that hold more columns for a dataset's events. The source `:name` is another tree of the same files."""

    name: str
    sources: list[str]

    @staticmethod
    def parse(text: str) -> "Friend":
        """Read `source` or `name=source`."""
        name, sign, source = text.partition("=")
        if sign and name.isidentifier() and not os.path.exists(text):
            return Friend(name, [source])
        return Friend("", [text])


def resolve(
    sources: list[str], tree: str | None, catalogue: str | None = None, friends: Iterable[Friend] = ()
) -> list[DataFile]:
    """Return the files in order. Each is read once, unless it is named twice with no pattern."""
    if not sources or not all(sources):
        raise UserError("No files were given, or a name is empty.")
    files = []
    named_outright: dict[tuple[str, str | None], bool] = {}
    for source in sources:
        for pattern, own_tree in _patterns(source, tree, catalogue):
            for entry in _entries(pattern):
                key = _identity(entry.location), own_tree
                outright = entry.location == pattern
                if key not in named_outright or (outright and named_outright[key]):
                    files.append(DataFile(entry.location, own_tree, entry.stamp))
                named_outright[key] = outright or named_outright.get(key, False)
    for friend in friends:
        files = _befriended(files, friend, catalogue)
    return files


def _befriended(files: list[DataFile], friend: Friend, catalogue: str | None) -> list[DataFile]:
    if len(friend.sources) == 1 and friend.sources[0].startswith(":"):
        others = [DataFile(file.location, friend.sources[0][1:], file.stamp) for file in files]
    else:
        others = resolve(friend.sources, None, catalogue)
    if len(others) != len(files):
        counts = f"has {len(others):,} file(s), and the dataset has {len(files):,}"
        raise UserError(f"The friend {friend.name or friend.sources[0]} {counts}. Each file needs its own friend.")
    pairs = zip(files, others, strict=True)
    return [file._replace(friends=(*file.friends, other._replace(name=friend.name))) for file, other in pairs]


def refuse_input(target: str | None, files: Iterable[DataFile]) -> None:
    """A result must not replace a file that it is made from."""
    inputs = (_identity(own.location) for file in files for own in (file, *file.friends))
    if target and _identity(target) in inputs:
        raise UserError(f"{target} is also one of the query's inputs. Write the result elsewhere.")


def _identity(location: str) -> str:
    return location if urls.is_remote(location) else os.path.realpath(location)


def _patterns(source: str, tree: str | None, catalogue: str | None) -> Iterator[tuple[str, str | None]]:
    source = os.path.expanduser(source.removeprefix("file://"))
    if os.path.exists(source):
        yield source, tree
    elif match := _WITH_TREE.fullmatch(source):
        yield match[1], match[2]
    elif match := _DATASET_NAME.fullmatch(source):
        yield from ((pattern, tree or own) for pattern, own in _listed(match[1], catalogue or catalogue_path()))
    else:
        yield source, tree


def _listed(name: str, path: str) -> Iterator[tuple[str, str | None]]:
    if not os.path.exists(path := os.path.expanduser(path)):
        raise UserError(f"{name} is not a file, and there is no catalogue {path} to look it up in.")
    catalogue = load_config(path)
    if name not in catalogue:
        raise UserError(f"{path}: no dataset {name!r}.{did_you_mean(name, map(str, catalogue.peek()))}")
    entry: Any = catalogue[name]
    entry = dict(entry) if isinstance(entry, Mapping) else {"files": entry}
    if unknown := entry.keys() - {"files", "tree"}:
        key = unknown.pop()
        raise UserError(f"{path}: {name}: unknown key {key!r}.{did_you_mean(str(key), ['files', 'tree'])}")
    patterns, tree = entry.get("files"), entry.get("tree")
    patterns = [patterns] if isinstance(patterns, str) else patterns
    if not patterns or not isinstance(patterns, list) or not all(isinstance(x, str) for x in (*patterns, tree or "")):
        raise UserError(f"{path}: {name}: expected a path, glob or URL, a list of them, or `files:` and `tree:`.")
    return ((catalogue.resolve(pattern), tree) for pattern in patterns)


def _entries(pattern: str) -> list[Entry]:
    if found := access.glob(pattern):
        return found
    if urls.has_wildcards(pattern):
        raise UserError(f"No file matches {pattern}.")
    if access.stat(pattern) is None:
        folder = os.path.dirname(pattern)
        siblings = (
            [os.path.join(folder, name) for name in os.listdir(folder or ".")] if os.path.isdir(folder or ".") else []
        )
        raise UserError(f"{pattern} does not exist.{did_you_mean(pattern, siblings)}")
    beneath = []
    for entry in access.list_files(pattern):
        if not _SET_ASIDE.search("/" + os.path.relpath(entry.location, pattern)):
            beneath.append(entry)
    # A CSV file beside ROOT files is usually a note about them, and not more events.
    for kind in (_DATA_FILE, _CSV_FILE):
        if found := [entry for entry in beneath if kind.fullmatch(entry.location)]:
            return found
    raise UserError(f"{pattern} holds no .root, .parquet or .csv file.")
