"""At the end of an attempt, its notes become stamps. This is done on the node that read the files."""

import contextlib
import os
import stat

from contrib.engine.observing import variables
from contrib.engine.observing.messages import Observation
from contrib.engine.observing.recorder import Opened, Recorder
from contrib.engine.state import file_view, stamps
from contrib.engine.state.entries import Hash, Use, UseKind
from contrib.engine.tracking import system, uses
from contrib.engine.tracking.uses import storable

_LARGEST_SCRIPT = 1 << 20
_FREE_BYTES = 512 << 20
_BYTES_A_SECOND = 60 << 20
"""Large files are hashed only within this allowance, which costs a long task about 3% of its time."""
_LEAST_COST = 1 << 18
_MOST_WRITTEN = 1000


class Summariser:
    """It lasts as long as a task's process, and so hashes each file once for all of that process's tasks."""

    def __init__(self) -> None:
        self._hashes: dict[str, Hash] = {}
        self._libraries: dict[str, str] = {}

    def observation(self, notes: Recorder, seconds: float) -> Observation:
        for thread in list(notes.imports.undecided):
            notes.imports.decide(thread)
        self._notes, self._seen = notes, Observation()
        self._allowance = _FREE_BYTES + seconds * _BYTES_A_SECOND
        for path, opened in notes.opened.items():
            self._add_file(path, opened)
        for path, stamp in notes.looked.items():
            if path not in notes.opened and not notes.is_its_own(path) and not self._is_start_up(path, stamp):
                self._add(UseKind.PRESENCE, path, stamp)
        for path, names in notes.listings.items():
            if not notes.is_its_own(path) or path not in notes.made:
                self._add_listing(path, names)
        for library in notes.libraries:
            if library not in self._libraries:
                self._libraries[library] = uses.library_stamp(library)
            self._seen.uses.append(Use(UseKind.LIBRARY, library, self._libraries[library]))
        for path in notes.scripts:
            self._add_variables(path)
        for path in notes.unhashed:
            self._hash_input(path)
        return self._completed()

    def _is_start_up(self, path: str, stamp: str) -> bool:
        """As a program starts, it looks for its own folders, and for shared libraries in many places."""
        if self._notes.places.is_in_project(path):
            return False
        return stamp == "folder" or bool(system.is_searched_at_start(path))

    def _completed(self) -> Observation:
        notes, seen = self._notes, self._seen
        seen.variables.update(dict.fromkeys(notes.variables, ""))
        for main, modules in notes.imported_for.items():
            seen.imported_for[main and self._name(main)] = sorted(map(self._name, modules))
        seen.programs = sorted(map(storable, notes.programs))
        written = sorted(path for path in notes.written if path not in notes.outputs and os.path.lexists(path))
        seen.written = [self._name(path) for path in written[:_MOST_WRITTEN]]
        seen.moved_files = list(map(self._name, notes.moved_files))
        seen.removed_files = notes.removed_files
        seen.used_network, seen.escaped = notes.used_network, notes.escaped
        seen.may_have_cached = any(not notes.is_its_own(path) for path in notes.cached)
        return seen

    def _name(self, path: str) -> str:
        return storable(self._notes.places.name(path))

    def _add(self, kind: UseKind, path: str, stamp: str) -> None:
        self._seen.uses.append(Use(kind, self._name(path), stamp))

    def _add_file(self, path: str, opened: Opened) -> None:
        if self._notes.is_its_own(path):
            return
        try:
            stamp = self._stamp(path, opened)
            is_unchanged = _is_same(opened.status, file_view.fresh_stat(path))
        except OSError:
            if self._notes.places.is_passing(path):
                return
            is_unchanged = False
        if is_unchanged:
            self._add(opened.kind, path, stamp)
        elif opened.may_write:
            self._notes.written.add(path)
        else:
            self._add(opened.kind, path, uses.CHANGED)

    def _stamp(self, path: str, opened: Opened) -> str:
        if opened.kind is UseKind.PYTHON:
            with open(path, "rb") as file:
                return uses.syntax_stamp(file.read())
        status = os.stat(path)
        if status.st_size <= stamps.BULK_BYTES:
            return self._hashed(path, status).digest
        self._hash_if_affordable(path, status)
        return stamps.stat_stamp(status)

    def _hashed(self, path: str, status: os.stat_result) -> Hash:
        known = self._hashes.get(path)
        if known is None or not stamps.describes(known, status):
            known = stamps.new_hash(self._name(path), status, stamps.hash_file(path))
            if stamps.is_settled(status) and stamps.describes(known, os.stat(path)):
                self._hashes[path] = known
                self._seen.hashes.append(known)
        return known

    def _hash_if_affordable(self, path: str, status: os.stat_result) -> bool:
        cost = max(status.st_size, _LEAST_COST)
        if cost > self._allowance:
            return False
        self._allowance -= cost
        self._hashed(path, status)
        return True

    def _hash_input(self, path: str) -> None:
        """With a digest, a later `chmod` or copy of a large input can be told from a rewrite."""
        with contextlib.suppress(OSError):
            status = os.stat(path)
            files = stamps.walk(path) if stat.S_ISDIR(status.st_mode) else [(path, status)]
            for file, status in files:
                if stat.S_ISREG(status.st_mode) and not self._hash_if_affordable(file, status):
                    return

    def _add_listing(self, folder: str, names: list[str]) -> None:
        """The listing is recorded as the attempt has left it, so that its own files do not rerun it."""
        present = set(names)
        for path in self._notes.written:
            parent, name = os.path.split(path)
            if parent != folder:
                continue
            if os.path.lexists(path):
                present.add(name)
            else:
                present.discard(name)
        self._seen.listings[self._name(folder)] = [storable(name) for name in present]

    def _add_variables(self, path: str) -> None:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            text = file.read(_LARGEST_SCRIPT)
            if b"\0" not in text:
                self._seen.variables.update(dict.fromkeys(variables.named_in(text.decode(errors="replace")), ""))


def _is_same(before: os.stat_result, after: os.stat_result) -> bool:
    if (before.st_size, before.st_mtime_ns, before.st_ino) != (after.st_size, after.st_mtime_ns, after.st_ino):
        return False
    was_linked_or_protected = (before.st_nlink, before.st_mode) != (after.st_nlink, after.st_mode)
    return was_linked_or_protected or before.st_ctime_ns == after.st_ctime_ns
