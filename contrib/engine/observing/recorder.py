"""The supervisor's notes on one attempt: what it has read, listed, looked for and written. Paths are absolute."""

import contextlib
import os
import re
import stat
from dataclasses import dataclass

from contrib.engine.observing import processes
from contrib.engine.observing.messages import Begin, How
from contrib.engine.observing.places import Places, lies_in
from contrib.engine.observing.python_imports import ImportListings
from contrib.engine.state import file_view, leftovers
from contrib.engine.state.entries import UseKind
from contrib.engine.tracking import system, uses

_BYTECODE = re.compile(r"(.*)/__pycache__/([^/.]+)\.[^/]*\.pyc").fullmatch
_INTERPRETER = re.compile(r"(ba|da|z|k|t?c)?sh|R|Rscript|perl[.\d]*|[gm]?awk|julia|ruby[.\d]*|node|make").fullmatch


@dataclass(slots=True)
class Opened:
    kind: UseKind
    status: os.stat_result
    """The file when it was first opened."""
    may_write: bool = False


class Recorder:
    def __init__(self, places: Places, begin: Begin, worker: int) -> None:
        self.places, self._worker = places, worker
        self.declared = set(map(os.fsdecode, begin.declared))
        self.outputs = set(map(os.fsdecode, begin.outputs))
        self.unhashed = list(map(os.fsdecode, begin.unhashed))
        self._staging = list(map(os.fsdecode, begin.staging))
        self.ignored: set[str] = set()
        self.counts_data = True
        self.opened: dict[str, Opened] = {}
        self.scripts: set[str] = set()
        """The scripts that were run, declared ones too. The variables that they name count."""
        self._mains: dict[int, str] = {}
        self.imported_for: dict[str, set[str]] = {}
        self.looked: dict[str, str] = {}
        self.listings: dict[str, list[str]] = {}
        self.libraries: set[str] = set()
        self.programs: set[str] = set()
        self.variables: set[str] = set()
        self.written: set[str] = set()
        self.made: set[str] = set()
        """The folders that it has made or moved into place. All that is inside them is its own."""
        self.cached: set[str] = set()
        """What the task's own process has used, and may therefore keep in memory."""
        self.made_links = False
        self.used_network = False
        self.moved_files: list[str] = []
        self.removed_files = False
        self.escaped = False
        self.imports = ImportListings(places.import_folders, self._note_listing)

    def is_its_own(self, path: str) -> bool:
        return path in self.written or lies_in(path, self.made) or lies_in(path, self.outputs)

    def _may_count(self, path: str) -> bool:
        return not (self.places.never_counts(path) or self.is_its_own(path) or lies_in(path, self.ignored))

    def _counts(self, thread: int, path: str) -> bool:
        if not self._may_count(path):
            return False
        if thread == self._worker:
            return not self.places.is_module(path)
        return self.places.is_in_project(path) or not processes.is_setting_up(thread, path)

    def _is_undeclared_data(self, thread: int, path: str) -> bool:
        return self.counts_data and not lies_in(path, self.declared) and self._counts(thread, path)

    def _note_user(self, thread: int, path: str) -> None:
        if processes.is_thread_of(thread, self._worker):
            self.cached.add(path)

    # What it reads

    def read(self, thread: int, path: str, *, may_write: bool = False) -> None:
        if self.made_links and not self._counts(thread, path):  # its own link may lead to somebody's file
            path = os.path.realpath(path)
        library = self.places.library(path)
        if library is not None:
            if library and library not in self.libraries and self._is_library_of_child(thread, path):
                self.libraries.add(library)
        elif bytecode := _BYTECODE(path):
            self._import(thread, f"{bytecode[1]}/{bytecode[2]}.py", path)
        elif (path not in self.opened or path in self.scripts) and self._counts(thread, path):
            self._open(thread, path, self._kind_of(thread, path), may_write=may_write)

    def _is_library_of_child(self, thread: int, path: str) -> bool:
        return not processes.is_thread_of(thread, self._worker) and not processes.is_setting_up(thread, path)

    def _kind_of(self, thread: int, path: str) -> UseKind:
        program = processes.program_name(thread)
        if _INTERPRETER(program) and processes.is_text_script(thread, path):
            return UseKind.SCRIPT
        if thread == self._worker or not system.is_python_program(program):
            return UseKind.FILE
        if processes.main_script(thread) != os.path.basename(path):
            return UseKind.FILE
        self._mains[thread] = path
        return UseKind.PYTHON

    def _import(self, thread: int, source: str, bytecode: str) -> None:
        if not self._counts(thread, source):
            return
        main = self._mains.get(thread, "")
        if os.path.basename(main) != processes.main_script(thread):  # the process has become another program
            main = ""
        self.imported_for.setdefault(main, set()).add(source)
        if source in self.opened:
            return
        # Python trusts bytecode if the source has the same size and was changed in the same second.
        with contextlib.suppress(OSError):
            if os.stat(bytecode).st_mtime <= os.stat(source).st_ctime:
                os.unlink(bytecode)
        self._open(thread, source, UseKind.PYTHON)

    def _open(self, thread: int, path: str, kind: UseKind, *, may_write: bool = False) -> None:
        if path in self.opened:
            return
        if kind is not UseKind.FILE:
            self.scripts.add(path)
        elif not self.counts_data:
            return
        if lies_in(path, self.declared):
            return
        try:
            status = file_view.fresh_stat(path)
        except OSError:
            self.look(thread, path)
            return
        if stat.S_ISDIR(status.st_mode):
            self._note_listing(thread, path)
        elif stat.S_ISREG(status.st_mode):
            self.opened[path] = Opened(kind, status, may_write)
            self._note_user(thread, path)

    def run(self, thread: int, path: str) -> None:
        folder, name = os.path.split(path)
        if folder in self.places.search_path:
            self.programs.add(name)
        else:
            self.look(thread, path)
        if system.is_launcher(name):
            self.escaped = True
        if system.is_system_program(path) or not os.access(path, os.F_OK) or not self._counts(thread, path):
            return
        interpreter = processes.interpreter_of(path)
        is_python = system.is_python_program(os.path.basename(interpreter[-1])) if interpreter else False
        self._open(thread, path, UseKind.PYTHON if is_python else UseKind.SCRIPT)
        if interpreter and interpreter[0] != path:  # the kernel opens it, with no call that we see
            self.run(thread, interpreter[0])

    def look(self, thread: int, path: str) -> None:
        folder, name = os.path.split(path)
        if folder in self.places.search_path and folder + "/" != self.places.home:
            self.programs.add(name)
        elif path in self.opened or self.places.home.startswith(path + "/") or self.places.is_passing(path):
            return
        elif self._is_undeclared_data(thread, path) and self.places.library(path) is None:
            # The last look counts, because a task may wait for a file to come or go.
            self.looked[path] = uses.presence_stamp(path, self.places.home)

    def list_folder(self, thread: int, path: str, *, by_absolute_path: bool) -> None:
        program = processes.program_name(thread)
        if system.is_runtime(program):  # it opens folders only to enter or mount them
            return
        if by_absolute_path and system.is_python_program(program):
            self.imports.listed(thread, path)
        else:
            self._note_listing(thread, path)

    def _note_listing(self, thread: int, path: str) -> None:
        if path in self.listings or self.places.is_passing(path) or self.places.library(path) is not None:
            return
        if path in self.places.search_path and not self.places.is_in_project(path):  # it looks for a program
            return
        if self._is_undeclared_data(thread, path):
            self.look(thread, path)
            with contextlib.suppress(OSError):
                self.listings[path] = os.listdir(path)
                self._note_user(thread, path)

    def seen_by_worker(self, path: str, how: How) -> None:
        """Take a note from the task's own process, where the kernel cannot tell us."""
        if how is How.WRITTEN:
            self.write(self._worker, path)
        elif how is How.LISTED:
            self._note_listing(self._worker, path)
        elif how is How.RUN:
            self.run(self._worker, path)
        elif how is How.READ:
            self.read(self._worker, path)
        elif path not in self.opened and self._may_count(path) and self.places.library(path) is None:
            is_python = path.endswith(".py")
            self._open(0, path, UseKind.PYTHON if is_python else UseKind.FILE, may_write=not is_python)
            self.scripts.update(filter(processes.has_script_ending, [path]))

    # What it changes

    def write(self, thread: int, path: str) -> None:
        if not self.places.never_counts(path):
            self.written.add(path)

    def make_folder(self, thread: int, path: str) -> None:
        if not self.places.never_counts(path):
            self.written.add(path)
            if not os.path.lexists(path):
                self.made.add(path)

    def remove(self, thread: int, path: str) -> None:
        if path in self.opened or lies_in(path, self.declared):  # as after `gzip raw`, or a move to another disk
            self._note_moved(thread, path)
        self.removed_files = self.removed_files or (self._counts(thread, path) and os.path.lexists(path))
        self.write(thread, path)

    def rename(self, thread: int, source: str, destination: str) -> None:
        self._note_moved(thread, source)
        self.write(thread, source)
        self.write(thread, destination)
        self.made.add(destination)

    def _note_moved(self, thread: int, path: str) -> None:
        if self._counts(thread, path) and os.path.lexists(path):
            if not self.moved_files:
                leftovers.mark_as_holding_moved_files(self._staging)
            self.moved_files.append(path)
