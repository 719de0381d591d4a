"""The stamps of the things that tasks were seen to use, and whether they still hold.

Many tasks use the same few hundred files. So the journal stores each set once, and a plan checks each set once.
"""

import ast
import os
import shutil
import stat
import sys
import urllib.parse
from collections.abc import Callable, Iterable, Iterator

from contrib.digests import digest, digest_of
from contrib.engine.base import pinned_files, salt
from contrib.engine.base.naming import file_name
from contrib.engine.state import file_view, stamps
from contrib.engine.state.entries import Record, Use, UseKind, Uses
from contrib.engine.state.journal import Journal
from contrib.engine.tracking import system
from contrib.engine.tracking.disk_cache import DiskCache
from contrib.engine.tracking.modules import Modules, installed_version
from contrib.engine.tracking.outline import drop_docstrings
from contrib.engine.tracking.reach import Reach
from contrib.errors import UserError
from contrib.files import STAGING_PREFIX

ABSENT = "absent"
CHANGED = "changed while it ran"
CODE = (UseKind.PYTHON, UseKind.IMPORTS, UseKind.SCRIPT, UseKind.PROGRAM, UseKind.LIBRARY, UseKind.VARIABLE)
_NOT_UTF8 = "\N{REPLACEMENT CHARACTER}"
_syntax = DiskCache("syntax", str)


def storable(path: str) -> str:
    """The journal holds UTF-8, and a file's name may not be."""
    if path.isascii() or path.encode(errors="replace").decode() == path:
        return path
    return _NOT_UTF8 + urllib.parse.quote(os.fsencode(path))


def path_of(name: str) -> str:
    if name.startswith(_NOT_UTF8):
        return os.fsdecode(urllib.parse.unquote_to_bytes(name[1:]))
    return name


def syntax_stamp(source: bytes) -> str:
    """Return a digest of Python code that comments, docstrings and layout do not change."""
    key = digest(source)
    if known := _syntax.get(key):
        return known
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # it is written for another Python
        return key
    if b"__doc__" not in source:
        drop_docstrings(tree)
    return _syntax.put(key, digest_of(ast.dump(tree)))


def presence_stamp(path: str, home: str) -> str:
    """Describe what can be learnt about a path without reading it. `home` is the project's folder, with a slash."""
    try:
        status = file_view.fresh_stat(path)
    except OSError:
        return ABSENT
    stamp = "folder" if stat.S_ISDIR(status.st_mode) else f"{status.st_size} bytes"
    real = os.path.realpath(path)
    if real != path:
        stamp += f" at {storable(real.removeprefix(home))}"
    return stamp


def library_stamp(name: str) -> str:
    """A library of this Python is named by its top module, and one of another Python by its path."""
    folder, top = os.path.split(name)
    if folder:
        return installed_version(folder, top)
    return Modules().version(top) or ABSENT


def variable_stamp(name: str, digested: Callable[[str], str] = salt.salted) -> str:
    value = os.environ.get(name)
    if value is None:
        return ABSENT
    return digested(value.replace(os.getcwd(), "."))


def seen_from_here(use: Use, folder: str) -> list[Use]:
    """A project in `folder` used a file. If it may have got there through "..", return the use that we would make."""
    if not _is_near(use, folder):
        return []
    path = os.path.abspath(os.path.relpath(use.name, folder))
    return [Use(use.kind, file_name(path), use.stamp)]


def _is_near(use: Use, folder: str) -> bool:
    top = folder.split("/")[1]
    return use.name.startswith(f"/{top}/") and use.kind is not UseKind.NODE_FILE


def of_record(journal: Journal, record: Record) -> Iterator[Use]:
    for identity in record.uses:
        if identity in journal.uses:
            yield from journal.uses[identity].items


def listed(journal: Journal, record: Record) -> list[tuple[str, str, str]]:
    """Return the kind, name and stamp of all that a task was seen to use, for provenance."""
    return [(use.kind.value, use.name, use.stamp) for use in of_record(journal, record)]


def unobserved(journal: Journal) -> list[str]:
    """Return the keys of the tasks whose results were made by release 0.1.0, or taken on trust."""
    return [key for key, record in journal.records.items() if record.code and not record.is_observed]


def as_sets(uses: Iterable[Use]) -> list[Uses]:
    """Divide uses into two sets. The one with programs and outside files is often the same for many tasks."""
    shared: list[Use] = []
    own: list[Use] = []
    for use in sorted(uses):
        is_shared = use.kind in CODE or use.name[0] == "/"
        (shared if is_shared else own).append(use)
    return [_as_set(items) for items in (shared, own) if items]


def _as_set(items: list[Use]) -> Uses:
    folder = os.getcwd()
    if any(_is_near(use, folder) for use in items):
        return Uses(digest_of([items, folder]), items, folder)
    return Uses(digest_of(items), items)


def store(journal: Journal, uses: Iterable[Use]) -> list[str]:
    """Store uses, and return the ids of their sets."""
    sets = as_sets(uses)
    for entry in sets:
        if entry.id not in journal.uses:
            journal.add(entry)
    return [entry.id for entry in sets]


def _reach_of(script: str) -> tuple[str, set[str]]:
    path = os.path.abspath(script)
    reach = Reach(Modules((os.path.dirname(path),)))
    try:
        reach.add_whole(reach.modules.script(path), as_script=True)
        units = {name: stamp for name, stamp in reach.units().items() if not name.startswith("library ")}
    except UserError:  # it is written for another Python
        return ABSENT, set()
    modules = {file_name(module.path) for module in reach.entered if module.path}
    return digest_of(sorted(units.items())), set() if reach.imports_by_name else modules


def _stamp_when_pinned(use: Use) -> str | None:
    """A run keeps to the text that a script had when the run began, as it does for the tasks' own code."""
    content = pinned_files.pinned().get(os.path.abspath(use.name)) if use.kind in CODE else None
    if content is None:
        return None
    if use.kind is UseKind.IMPORTS:
        return _reach_of(use.name)[0]
    return syntax_stamp(content) if use.kind is UseKind.PYTHON else digest(content)


class CurrentUses:
    """The stamps of files, programs and variables as the driver sees them now."""

    def __init__(self, journal: Journal, is_output: Callable[[str], bool]) -> None:
        self._journal, self._is_output = journal, is_output
        self._home = os.getcwd() + "/"
        self._stamps: dict[tuple[UseKind, str], str] = {}
        self._changed: dict[str, list[Use]] = {}
        self._reached: dict[str, set[str]] = {}

    def forget_all(self) -> None:
        self._stamps.clear()
        self._reached.clear()
        self._changed.clear()

    def forget(self, names: Iterable[str]) -> None:
        """A task has just written these files or folders."""
        if not self._stamps:
            return
        for name in names:
            stale = [(kind, name) for kind in UseKind]
            stale += [(kind, os.path.dirname(name) or ".") for kind in (UseKind.LISTING, UseKind.FULL_LISTING)]
            stale.append((UseKind.PROGRAM, os.path.basename(name)))
            if name.endswith(".py"):
                self._reached.clear()
                stale += [key for key in self._stamps if key[0] is UseKind.IMPORTS]
            if name[-1] == "/":
                stale += [key for key in self._stamps if (key[1] + "/").startswith(name)]
            for key in stale:
                if self._stamps.pop(key, None):
                    self._changed.clear()

    def changed(self, record: Record) -> list[Use]:
        found = []
        for identity in record.uses:
            if identity not in self._changed:
                lost = Uses(identity, [Use(UseKind.FILE, "the record of what it used", CHANGED)])
                self.changed_in(self._journal.uses.get(identity, lost))
            found += self._changed[identity]
        return found

    def changed_in(self, entry: Uses) -> list[Use]:
        if entry.id not in self._changed:
            found = [use for use in entry.items if not self.holds(use)]
            if entry.folder and entry.folder + "/" != self._home:
                moved = (other for use in entry.items for other in seen_from_here(use, entry.folder))
                found += filter(self.is_contradicted, moved)
            self._changed[entry.id] = found
        return self._changed[entry.id]

    def is_contradicted(self, use: Use) -> bool:
        """Say whether there is something else at that place."""
        return self.stamp(use.kind, use.name) not in (ABSENT, use.stamp)

    def holds(self, use: Use) -> bool:
        if use.kind is UseKind.NODE_FILE:
            return True
        stamp = self.stamp(use.kind, use.name)
        # A shell whose PATH lacks a program could not run the task at all. The program's file is still checked.
        if stamp == use.stamp or (use.kind is UseKind.PROGRAM and stamp == ABSENT):
            return True
        return use.stamp == _stamp_when_pinned(use)

    def reached_modules(self, script: str) -> set[str]:
        """Return the modules of which a Python script uses only what parsing shows."""
        if script not in self._reached:
            with pinned_files.pinning({}):  # as the files are now
                self._stamps[UseKind.IMPORTS, script], self._reached[script] = _reach_of(path_of(script))
        return self._reached[script]

    def stamp(self, kind: UseKind, name: str) -> str:
        if (kind, name) not in self._stamps:
            try:
                self._stamps[kind, name] = self._look(kind, path_of(name))
            except OSError:
                self._stamps[kind, name] = ABSENT
        return self._stamps[kind, name]

    def _look(self, kind: UseKind, path: str) -> str:
        if kind is UseKind.VARIABLE:
            return variable_stamp(path)
        if kind is UseKind.LIBRARY:
            return library_stamp(path)
        if kind is UseKind.PROGRAM:
            return self._program_stamp(path)
        if kind is UseKind.IMPORTS:
            with pinned_files.pinning({}):
                return _reach_of(path)[0]
        if kind is UseKind.PRESENCE:
            return presence_stamp(os.path.abspath(path), self._home)
        status = file_view.fresh_stat(path)
        if kind in (UseKind.LISTING, UseKind.FULL_LISTING):
            return self.listing_stamp(kind, path, os.listdir(path))
        if kind is UseKind.PYTHON:
            with open(path, "rb") as file:
                return syntax_stamp(file.read())
        if storable(path) != path:  # the journal cannot keep its digest
            return stamps.hash_file(path) if status.st_size <= stamps.BULK_BYTES else stamps.stat_stamp(status)
        return stamps.file_stamp(self._journal, path, status)

    def _program_stamp(self, name: str) -> str:
        search = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
        path = shutil.which(name, path=search)
        if path is None:
            return ABSENT
        if system.is_system_program(path):
            return "system"
        with open(path, "rb") as file:
            is_python = b"python" in file.readline(200)
        return self.stamp(UseKind.PYTHON if is_python else UseKind.SCRIPT, storable(file_name(path)))

    def listing_stamp(self, kind: UseKind, folder: str, names: Iterable[str]) -> str:
        start = "" if folder == "." else folder + "/"
        counted = (name for name in names if not name.startswith((STAGING_PREFIX, ".nfs", "__pycache__")))
        counted = (name for name in counted if not name.endswith(".STALE"))
        if kind is UseKind.LISTING:
            counted = (name for name in counted if not self._is_output(start + name))
        return digest_of(sorted(counted))


def reason(use: Use) -> str:
    """Say in words that this use no longer holds."""
    if use.kind in (UseKind.LISTING, UseKind.FULL_LISTING):
        return f"the names in the folder {use.name} changed"
    if use.kind is UseKind.PRESENCE and use.stamp == ABSENT:
        return f"{use.name}, which it looked for, exists now"
    if use.kind is UseKind.PRESENCE:
        return f"{use.name}, which it looked for, changed"
    if use.kind in (UseKind.PYTHON, UseKind.SCRIPT):
        return f"{'program' if use.name[0] == '/' else 'script'} {use.name} changed"
    if use.kind is UseKind.IMPORTS:
        return f"script {use.name}, or code that it imports, changed"
    return f"{use.kind.value} {use.name} changed"
