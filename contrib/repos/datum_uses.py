"""What datums were seen to use besides their inputs and code. A stored result counts only while all of that holds."""

import functools
import os

import msgspec

from contrib.digests import digest
from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import folder
from contrib.engine.planning.graph import Graph
from contrib.engine.planning.made_files import MadeFiles
from contrib.engine.state import file_view, stamps
from contrib.engine.state.entries import Use, UseKind, Uses
from contrib.engine.state.journal import Journal
from contrib.engine.tracking import uses
from contrib.repos.database import Database
from contrib.repos.datum_task import Datum
from contrib.repos.transforms import Code

NOTHING = ""
"""The id of an empty set of uses. The results that release 0.1.0 stored have this id too."""
_OF_THIS_MACHINE = (UseKind.PROGRAM, UseKind.VARIABLE)
_NOT_PATHS = (*_OF_THIS_MACHINE, UseKind.LIBRARY)


class DatumUses:
    """The store keeps each set of uses once. Its paths start from the spec's folder, so they hold from any other."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._sets: dict[str, bytes] = {}

    @functools.cached_property
    def _journal(self) -> Journal:
        return Journal(folder("state"))

    @functools.cached_property
    def _current(self) -> uses.CurrentUses:
        made, store = MadeFiles(self._journal, Graph()), file_name(self._db.folder) + "/"
        return uses.CurrentUses(self._journal, lambda name: store.startswith(name + "/") or made.is_made(name))

    def look_again(self) -> None:
        file_view.look_again()
        vars(self).pop("_current", None)

    def of_parcels(self, tasks: list[Datum]) -> dict[str, str]:
        """Return, by datum, the id of what it used to make its parcel. Leave out those whose record is not written."""
        self._journal.refresh()
        found = {}
        by_sets: dict[tuple[str, ...], str] = {}
        for task in tasks:
            record = self._journal.records.get(repr(task))
            if record is None or record.outputs[0][1] != _digest_of_file(task.parcel):
                continue
            sets = tuple(record.uses)
            if sets not in by_sets:
                by_sets[sets] = self._identify(list(uses.of_record(self._journal, record)), task.assignment.code)
            found[task.id] = by_sets[sets]
        return found

    def _identify(self, seen: list[Use], code: Code) -> str:
        scripts = set(map(os.path.realpath, code.scripts))
        kept = []
        for use in seen:
            if use.kind in _OF_THIS_MACHINE and code.image:
                continue
            if use.kind in _NOT_PATHS:
                kept.append(use)
            elif os.path.realpath(uses.path_of(use.name)) not in scripts:  # those are in the datum's id
                kept.append(_as_stored(use, code.home))
        if not kept:
            return NOTHING
        encoded = msgspec.json.encode(sorted(kept))
        self._sets[digest(encoded)] = encoded
        return digest(encoded)

    def save(self, ids: set[str]) -> None:
        rows = [(id, self._sets[id]) for id in ids - {NOTHING}]
        self._db.for_each("INSERT OR IGNORE INTO uses VALUES (?, ?)", rows)

    def changed(self, id: str, home: str) -> list[Use]:
        if id == NOTHING:
            return []
        if id not in self._sets:
            self._sets[id] = self._db.value("SELECT items FROM uses WHERE id = ?", id)
        stored = msgspec.json.decode(self._sets[id], type=list[Use])
        return self._current.changed_in(Uses(id + home, [_as_seen_from_here(use, home) for use in stored]))

    def holding(self, ids: set[str], home: str) -> set[str]:
        self.look_again()
        return {id for id in ids if not self.changed(id, home)}


def _digest_of_file(path: str) -> str:
    try:
        return stamps.hash_file(path)
    except FileNotFoundError:
        return ""


def _as_stored(use: Use, home: str) -> Use:
    path = uses.path_of(use.name)
    if os.path.isabs(path) and not (path + "/").startswith(home + "/"):
        return use
    return Use(use.kind, uses.storable(os.path.relpath(path, home)), use.stamp)


def _as_seen_from_here(use: Use, home: str) -> Use:
    if use.kind in _NOT_PATHS:
        return use
    path = os.path.normpath(os.path.join(home, uses.path_of(use.name)))
    return Use(use.kind, uses.storable(file_name(path)), use.stamp)
