"""Results that were replaced are kept for a while, in case their tasks come to need them again.

`.greenpipe/kept/files` holds each file or folder under a digest of its name and stamp. A journal beside it has their
records. All of this is a cache: if anything is missing or damaged, a task runs again, and that is all.
"""

import contextlib
import functools
import os
import shutil
from collections.abc import Callable, Iterable

import msgspec

from contrib.digests import digest_of
from contrib.engine.base.naming import task_key
from contrib.engine.base.resources import parse_memory
from contrib.engine.base.settings import folder, greenpipe
from contrib.engine.state.entries import Forget, Record, Stamped, Uses
from contrib.engine.state.journal import Journal
from contrib.errors import UserError
from contrib.files import make_parent, remove_path

_SHARE_OF_FREE_SPACE = 0.1
_MOST_RESULTS = 20_000
_BLOCK = 4096


def files_of(record: Record) -> list[Stamped]:
    """Return the files that a task made. An optional output that it left out is not among them."""
    return [(name, stamp) for name, stamp in (*record.outputs, *record.sidecars) if stamp]


def key_of_kept(record: Record) -> str:
    return task_key(record.family, record.parameters)


def _identity(record: Record) -> str:
    """Records with one identity came from the same fingerprint. Only the newest of them is worth keeping."""
    parts = [record.code, sorted(record.facts.items()), record.inputs, record.reads, record.scripts, record.uses]
    return digest_of([key_of_kept(record), parts])


def size_on_disk(path: str) -> int:
    if not os.path.isdir(path):
        return os.lstat(path).st_size + _BLOCK
    return sum(os.lstat(os.path.join(top, name)).st_size + _BLOCK for top, _, names in os.walk(path) for name in names)


class KeptStore:
    def __init__(self) -> None:
        self._folder = folder("state", "kept")
        self._has_folder = False
        self._has_changed = False

    @functools.cached_property
    def _index(self) -> Journal:
        """Here a record's key is its identity, and `usage.written` is the size of its files."""
        return Journal(self._folder)

    @functools.cached_property
    def _by_task(self) -> dict[str, dict[str, Record]]:
        found: dict[str, dict[str, Record]] = {}
        for identity, record in self._index.records.items():
            found.setdefault(key_of_kept(record), {})[identity] = record
        return found

    @functools.cached_property
    def limit(self) -> int:
        """The most bytes to keep: the setting, but never more than a tenth of the free space."""
        text = greenpipe().kept_size.strip()
        try:
            most = 0 if text == "0" else parse_memory(text)
        except ValueError as error:
            raise UserError(f"[greenpipe] kept_size = {text}: {error}.") from None
        try:
            return min(most, int(_SHARE_OF_FREE_SPACE * shutil.disk_usage(".").free))
        except OSError:  # some file systems do not say
            return 0

    @functools.cached_property
    def size(self) -> int:
        return sum(record.usage.written for record in self.records())

    def records(self) -> list[Record]:
        return list(self._index.records.values())

    def results_of(self, key: str) -> list[Record]:
        return list(self._by_task.get(key, {}).values())

    def uses_of(self, record: Record) -> list[Uses] | None:
        known = self._index.uses
        if not all(identity in known for identity in record.uses):
            return None
        return [known[identity] for identity in record.uses]

    def path_of(self, name: str, stamp: str | None) -> str:
        return os.path.join(self._folder, "files", digest_of([name, stamp]))

    def add(self, record: Record, uses: Iterable[Uses], places: dict[str, str]) -> None:
        """Keep a result whose files lie at these places. A file is linked, and a folder is moved."""
        with contextlib.suppress(OSError):  # the store is on another disk, say
            size = sum(map(size_on_disk, places.values()))
            if size > self.limit or self.size + size > 2 * self.limit:
                return
            for name, stamp in files_of(record):
                self._take(places[name], self.path_of(name, stamp))
            kept = msgspec.structs.replace(record, key=_identity(record))
            kept.usage = msgspec.structs.replace(record.usage, written=size)
            for entry in uses:
                if entry.id not in self._index.uses:
                    self._index.add(entry)
            self._by_task.setdefault(record.key, {})[kept.key] = kept
            self._index.add(kept)
            self.size += size
            self._has_changed = True

    def _take(self, place: str, path: str) -> None:
        if not self._has_folder:
            make_parent(path)
            self._has_folder = True
        if os.path.isdir(place):
            remove_path(path)
            os.rename(place, path)
            return
        with contextlib.suppress(FileExistsError):  # another result has the same file
            os.link(place, path)

    def supersede(self, record: Record) -> None:
        """This is now the result of its fingerprint, so an older one with that fingerprint must not come back."""
        if record.key in self._by_task:
            self.drop(self._by_task[record.key].get(_identity(record)))

    def drop(self, kept: Record | None) -> None:
        if kept and self._by_task[key_of_kept(kept)].pop(kept.key, None):
            self._index.add(Forget(kept.key))
            self.size -= kept.usage.written
            self._has_changed = True

    def erase(self, is_chosen: Callable[[Record], bool]) -> None:
        """Remove these results at once, and every trace of them in the index."""
        chosen = list(filter(is_chosen, self.records()))
        for kept in chosen:
            self.drop(kept)
        if chosen:
            self._index.must_compact = True
            self.save()

    def flush(self) -> None:
        """Write the new entries, so that a run that is killed loses none."""
        if self._has_changed:
            with contextlib.suppress(OSError):
                self._index.flush()

    def save(self) -> None:
        """Get within the limits by dropping what is cheapest to make again for its size, and write the index."""
        if not self._has_changed:
            return
        records = sorted(self.records(), key=lambda record: record.usage.wall / max(1, record.usage.written))
        for position, kept in enumerate(records):
            if self.size <= self.limit and len(records) - position <= _MOST_RESULTS:
                break
            self.drop(kept)
        self._has_changed = False
        self._index.compact()
        self._index.refresh()
        wanted = {self.path_of(*file) for record in self.records() for file in files_of(record)}
        with contextlib.suppress(FileNotFoundError):
            for entry in os.scandir(os.path.join(self._folder, "files")):
                if entry.path not in wanted:
                    remove_path(entry.path)

    def empty(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        for cached in ("_index", "_by_task", "size"):
            vars(self).pop(cached, None)
        self._has_folder = self._has_changed = False
