"""A task with very many small pieces keeps their results in one table, and computes only the stale ones."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping

import msgspec

from contrib.digests import digest_of
from contrib.engine.state import file_view, stamps
from contrib.engine.state.entries import Read, Use, UseKind
from contrib.engine.tracking import config, uses
from contrib.engine.tracking.scripts import is_unchanged
from contrib.engine.worker.messages import Order
from contrib.files import read_checked, write_checked

FORMAT = 1
Compute = Callable[[list[str]], Iterable[tuple[str, bytes]]]


class _Table(msgspec.Struct):
    format: int
    recipe: str
    reads: list[Read]
    scripts: dict[str, str]
    items: dict[str, tuple[str, bytes]]
    files: list[Use] = []
    """The files on which all items depend."""
    run: str = ""
    """The run that made it. Only that run's record tells which variables, scripts and programs the items used."""


def _is_file(use: Use) -> bool:
    """Say whether this is a file that was read, or was looked for and absent."""
    return use.kind is UseKind.FILE or (use.kind, use.stamp) == (UseKind.PRESENCE, uses.ABSENT)


def _holds(use: Use) -> bool:
    path = uses.path_of(use.name)
    try:
        status = file_view.fresh_stat(path)
        if status.st_size > stamps.BULK_BYTES:
            return use.stamp == stamps.stat_stamp(status)
        return use.stamp == stamps.hash_file(path)
    except OSError:
        return use.stamp == uses.ABSENT


def table_path(state: str, key: str) -> str:
    return os.path.join(state, "items", digest_of(key))


def _load(path: str) -> _Table | None:
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.msgpack.decode(read_checked(path) or b"", type=_Table)
    return None


class MemoisedItems:
    """One attempt's table. It is staged like an output, so only a success replaces the last one."""

    def __init__(self, order: Order) -> None:
        self._path = order.items
        self._new = _Table(FORMAT, order.recipe, [], {}, {}, run=order.run)
        self._old: dict[str, tuple[str, bytes]] = {}
        table = _load(self._path) if order.reuse_items and not order.forced else None
        if (
            table
            and (table.format, table.recipe) == (FORMAT, order.recipe)
            and table.run in (order.last_run, "")  # release 0.1.0 did not note it
            and all(map(config.still_true, table.reads))
            and all(is_unchanged(name, known) for name, known in table.scripts.items())
            and all(map(_holds, table.files))
        ):
            self._old, self._new.reads, self._new.scripts = table.items, table.reads, table.scripts
            self._new.files = table.files

    def get(self, wanted: Mapping[str, str], compute: Compute) -> dict[str, bytes]:
        kept, stale = self._new.items, []
        for key, stamp in wanted.items():
            known = self._old.pop(key, None) or kept.get(key)
            if known and known[0] == stamp:
                kept[key] = known
            else:
                stale.append(key)
                kept.pop(key, None)
        if stale:
            for key, value in compute(stale):
                kept[key] = wanted[key], value
        return {key: kept[key][1] for key in wanted}

    def depend_on(self, seen: list[Use]) -> None:
        """Let all items depend on the files in `seen`. Those that the reused items once read are added to it."""
        names = {use.name for use in seen}
        seen += [use for use in self._new.files if use.name not in names]
        self._new.files = list(filter(_is_file, seen))

    def stage(self, tag: str, reads: set[Read], scripts: dict[str, str]) -> None:
        """Write the table out. What the reused items once read is added to `reads` and `scripts`: it still counts."""
        reads.update(self._new.reads)
        scripts.update(self._new.scripts)
        self._new.reads = config.counted(reads)
        write_checked(f"{self._path}.{tag}", msgspec.msgpack.encode(self._new))


def publish(path: str, tag: str) -> None:
    """In the driver: make an attempt's table the current one."""
    with contextlib.suppress(FileNotFoundError):
        os.replace(f"{path}.{tag}", path)


def hand_on(path: str, old_run: str, new_run: str) -> bool:
    """In the driver: let the table that belongs to one run's record belong to another's. Say whether there is one."""
    table = _load(path)
    if table is None or table.run != old_run:
        return False
    table.run = new_run
    write_checked(path, msgspec.msgpack.encode(table))
    return True


def discard(path: str, tag: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{path}.{tag}")
