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


def resolve(sources: list[str], tree: str | None, catalogue: str | None = None) -> list[DataFile]:
    """The files in order. Each is read once, unless it is named twice with no pattern."""
    if not sources or not all(sources):
        raise UserError("No files were given, or a name is empty.")
    files, named = [], dict[tuple[str, str | None], bool]()
    for source in sources:
        for pattern, own_tree in _patterns(source, tree, catalogue):
            for entry in _entries(pattern):
                key, outright = (_identity(entry.location), own_tree), entry.location == pattern
                if key not in named or (outright and named[key]):
                    files.append(DataFile(entry.location, own_tree, entry.stamp))
                named[key] = outright or named.get(key, False)
    return files


def refuse_input(target: str | None, files: Iterable[DataFile]) -> None:
    """A result must not replace a file that it is made from."""
    if target and _identity(target) in (_identity(file.location) for file in files):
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
    for key in entry.keys() - {"files", "tree"}:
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
