"""Memoised items: the results of a task's very many small pieces, in one table that Luigi never sees."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping

import msgspec

from contrib.engine import config
from contrib.engine.code.scripts import is_unchanged
from contrib.engine.journal import Read
from contrib.engine.naming import digest, digest_of

FORMAT = 1
Compute = Callable[[list[str]], Iterable[tuple[str, bytes]]]


class _Table(msgspec.Struct):
    format: int
    recipe: str
    reads: list[Read]
    scripts: dict[str, str]
    items: dict[str, tuple[str, bytes]]


def table_path(state: str, key: str) -> str:
    return os.path.join(state, "items", digest_of(key))


class Items:
    """One attempt's table. It is staged like an output, so only a success replaces the last one."""

    def __init__(self, path: str, recipe: str, *, forced: bool) -> None:
        self._path = path
        self._new = _Table(FORMAT, recipe, [], {}, {})
        self._old: dict[str, tuple[str, bytes]] = {}
        table = None if forced else self._load()
        if (
            table
            and (table.format, table.recipe) == (FORMAT, recipe)
            and all(map(config.still_true, table.reads))
            and all(is_unchanged(name, known) for name, known in table.scripts.items())
        ):
            self._old, self._new.reads, self._new.scripts = table.items, table.reads, table.scripts

    def _load(self) -> _Table | None:
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError), open(self._path, "rb") as file:
            check, content = file.read(32), file.read()
            return msgspec.msgpack.decode(content, type=_Table) if check == digest(content).encode() else None
        return None

    def get(self, stamps: Mapping[str, str], compute: Compute) -> dict[str, bytes]:
        kept, stale = self._new.items, []
        for key, stamp in stamps.items():
            known = self._old.pop(key, None) or kept.get(key)
            if known and known[0] == stamp:
                kept[key] = known
            else:
                stale.append(key)
                kept.pop(key, None)
        for key, value in compute(stale) if stale else ():
            kept[key] = stamps[key], value
        return {key: kept[key][1] for key in stamps}

    def stage(self, tag: str, reads: set[Read], scripts: dict[str, str]) -> None:
        """Write the table out. What the reused items once read is added to `reads` and `scripts`: it still counts."""
        reads.update(self._new.reads)
        scripts.update(self._new.scripts | scripts)
        self._new.reads, self._new.scripts = config.counted(reads), scripts
        content = msgspec.msgpack.encode(self._new)
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        with open(f"{self._path}.{tag}", "wb") as file:
            file.write(digest(content).encode())
            file.write(content)


def settle(path: str, tag: str, *, keep: bool) -> None:
    """In the driver: take over an attempt's table, or drop it."""
    with contextlib.suppress(FileNotFoundError):
        os.replace(f"{path}.{tag}", path) if keep else os.unlink(f"{path}.{tag}")
