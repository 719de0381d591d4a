"""YAML config and sheets, of which only the values that a task reads count in its fingerprint."""

import contextlib
import functools
import inspect
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from contrib.digests import digest_of
from contrib.engine.base import overrides, pinned_files, tables
from contrib.engine.base.naming import file_name
from contrib.engine.state.entries import Aspect, Read
from contrib.engine.tracking.cached_reads import may_cache
from contrib.errors import UserError, did_you_mean

ENDINGS = (".yml", ".yaml")
_ROW, _ROWS = "\0row", "\0rows"
_ABSENT = object()
_recording_process = 0
_current: set[Read] | None = None
_remembered: set[Read] = set()
"""Reads whose values this process may have cached. Later tasks can use those without reading again."""
read_on_import: dict[str, set[tuple[int, Read]]] = {}
"""For each file, what its statements read outside any attempt, each with the statement's line."""
_CALLERS = ("engine.worker.attempt", "engine.planning.plan", "engine.run.session")
"""The modules that call a task's code. The search for a function that may cache a read stops at them."""


class MissingKey(UserError, KeyError):
    __str__ = UserError.__str__


class _Source(NamedTuple):
    """All that a config's values come from."""

    file: str
    data: bytes
    overrides: tuple[overrides.Override, ...]


@functools.lru_cache(maxsize=64)
def _overridden(source: _Source) -> Any:
    document = _parsed(source.data, source.file)
    return overrides.applied(document, source.file, source.overrides)


@functools.lru_cache(maxsize=64)
def _parsed(data: bytes, file: str) -> Any:
    from contrib.engine.base.yaml_loader import parse_yaml

    document = parse_yaml(data, file)
    if not isinstance(document, dict | None):
        raise UserError(f"{file}: expected lines of `key: value`.")
    return document or {}


@functools.lru_cache(maxsize=16)
def _table(data: bytes, file: str, form: str) -> Any:
    kind, _, key = form.partition(" by ")
    return tables.rows_by_key(data, file, key, repeated=kind == _ROWS)


def _is_table(keys: tuple[Any, ...]) -> bool:
    """The first key of a read from a sheet says how the sheet was read, such as "\\0row by sample"."""
    return bool(keys) and isinstance(keys[0], str) and keys[0].startswith("\0")


def shown_keys(keys: tuple[Any, ...]) -> list[str]:
    return [str(key) for key in keys[1 if _is_table(keys) else 0 :]]


def _source(file: str, path: str) -> _Source:
    data = pinned_files.read(path)
    if data is None:
        raise UserError(f"{file}: no such config file.")
    return _Source(file, data, overrides.current if file.endswith(ENDINGS) else ())


def as_written(file: str) -> Any:
    """Return a YAML file's content without what `--set` changes."""
    return _parsed(_source(file, os.path.abspath(file)).data, file)


def _lookup(source: _Source, keys: tuple[Any, ...]) -> Any:
    if _is_table(keys):
        value, keys = _table(source.data, source.file, keys[0]), keys[1:]
    else:
        value = _overridden(source)
    for key in keys:
        value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


@functools.lru_cache(maxsize=256)
def _pickled(source: _Source, keys: tuple[Any, ...]) -> bytes:
    """Each reader gets a copy of its own, and this is the quickest way to one."""
    return pickle.dumps(_lookup(source, keys))


@functools.lru_cache(maxsize=256)
def _digest(source: _Source, keys: tuple[Any, ...], aspect: Aspect) -> str:
    value = _lookup(source, keys)
    if value is _ABSENT:
        return "absent"
    if aspect is Aspect.KIND:
        return "section" if isinstance(value, dict) else "value"
    if aspect is Aspect.KEYS and isinstance(value, dict):
        return digest_of(list(value))
    return digest_of(value)


def still_true(read: Read) -> bool:
    try:
        return read_again(read) == read
    except UserError:
        return False


def read_again(read: Read) -> Read:
    source = _source(read.file, os.path.abspath(read.file))
    return Read(read.file, read.keys, read.aspect, _digest(source, read.keys, read.aspect))


def whole_file(file: str) -> Read:
    source = _source(file, os.path.abspath(file))
    return Read(file, (), Aspect.VALUE, _digest(source, (), Aspect.VALUE))


class Config(Mapping[Any, Any]):
    """A read-only view of a YAML file, or of a section in it. Sections come as views, all else as plain values."""

    def __init__(self, path: str, keys: tuple[Any, ...] = ()) -> None:
        self._path, self._keys = os.path.abspath(path), keys
        self.file = file_name(path)

    def _read(self, keys: tuple[Any, ...], aspect: Aspect | None) -> Any:
        source = _source(self.file, self._path)
        value = _lookup(source, keys)
        if aspect is None:
            aspect = Aspect.KIND if isinstance(value, dict) else Aspect.VALUE
        if not all(isinstance(key, str | int | float | None) for key in keys):  # a date: the journal cannot name it
            _note(whole_file(self.file))
        else:
            _note(Read(self.file, keys, aspect, _digest(source, keys, aspect)))
        return value

    def _copy(self, keys: tuple[Any, ...]) -> Any:
        return pickle.loads(_pickled(_source(self.file, self._path), keys))

    def __getitem__(self, key: Any) -> Any:
        section = self.peek()
        if key not in section:  # the parameter "2016" should find the key 2016, and the other way round
            key = next((other for other in section if self._spelling(other) == self._spelling(key)), key)
        keys = (*self._keys, key)
        value = self._read(keys, None)
        if value is _ABSENT:
            self._note_other_spellings_absent()
            if str(key).isdigit():
                self._read((*self._keys, int(key) if isinstance(key, str) else str(key)), Aspect.KIND)
            place = "".join(f"{name}: " for name in (self.file, *shown_keys(self._keys)))
            raise MissingKey(f"{place}no key {key!r}.{did_you_mean(str(key), map(str, section))}")
        return Config(self._path, keys) if isinstance(value, dict) else self._copy(keys)

    @property
    def _is_row(self) -> bool:
        return _is_table(self._keys) and len(self._keys) == 2

    def _spelling(self, key: object) -> str:
        return tables.simplified(str(key)) if self._is_row else str(key)

    def _note_other_spellings_absent(self) -> None:
        """A column that a row lacks may be added in any spelling, so the names of all its columns count."""
        if self._is_row:
            self._read(self._keys, Aspect.KEYS)

    def __contains__(self, key: object) -> bool:
        spellings = [key]
        if _is_table(self._keys) and key not in self.peek():
            spellings += [other for other in self.peek() if self._spelling(other) == self._spelling(key)]
        if isinstance(key, str | int) and str(key).isdigit():
            spellings += [str(key), int(key)]
        if any(self._read((*self._keys, spelling), Aspect.KIND) is not _ABSENT for spelling in spellings):
            return True
        self._note_other_spellings_absent()
        return False

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._read(self._keys, Aspect.KEYS)))

    def __len__(self) -> int:
        return len(self._read(self._keys, Aspect.KEYS))

    def __repr__(self) -> str:
        return repr(self.plain())

    def plain(self) -> dict[Any, Any]:
        """The whole section as a dict. All of it counts."""
        self._read(self._keys, Aspect.VALUE)
        section: dict[Any, Any] = self._copy(self._keys)
        return section

    def peek(self) -> Mapping[Any, Any]:
        """The whole section, none of it counted. For validation only: never let a result depend on it."""
        section = _lookup(_source(self.file, self._path), self._keys)
        return section if isinstance(section, dict) else {}

    def resolve(self, path: str) -> str:
        """A path as written in the file, which is relative to the file. A URL stays as it is."""
        if "://" in path:
            return path
        return file_name(os.path.join(os.path.dirname(self.file), os.path.expanduser(path)))


def load_config(path: str | os.PathLike[str]) -> Config:
    """Return a read-only mapping of a YAML file. A task depends only on the values that it reads from it."""
    config = Config(os.fspath(path))
    config.peek()
    return config


def load_table(path: str | os.PathLike[str], key: str, *, repeated: bool = False) -> Config:
    """Read a CSV or TSV sheet as a mapping from each `key` to its row. Only the cells that a task reads count.

    Every cell is text. With `repeated`, a key may have several rows, and gives a list of them.
    """
    table = Config(os.fspath(path), (f"{_ROWS if repeated else _ROW} by {key}",))
    table.peek()
    return table


@contextlib.contextmanager
def recording() -> Iterator[set[Read]]:
    global _current, _recording_process
    _current, _recording_process = set(), os.getpid()
    try:
        yield _current
    finally:
        _current = None


def counted(reads: set[Read]) -> list[Read]:
    """Return the reads that an attempt depends on: its own, and those whose values it may have found cached."""
    return sorted(reads | _remembered, key=repr)


def _note(read: Read) -> None:
    if _current is not None:
        _current.add(read)
        if os.getpid() != _recording_process:  # a pool's process cannot report keys, so the whole file must count
            pinned_files.on_disk(read.file, observed=True)
    frame: FrameType | None = sys._getframe(2)
    while frame and read not in _remembered and not frame.f_globals.get("__name__", "").endswith(_CALLERS):
        if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:  # the top level of a module or of a class
            if _current is None:
                read_on_import.setdefault(os.path.abspath(frame.f_code.co_filename), set()).add((frame.f_lineno, read))
                return
            _remembered.add(read)
        elif may_cache(frame):
            _remembered.add(read)
        frame = frame.f_back
