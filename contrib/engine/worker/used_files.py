"""The scripts and small files that an attempt turns out to use, each with the digest that it had."""

import os
import sys
import time
from collections.abc import Iterable

from contrib.engine.base import pinned_files
from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import folder
from contrib.engine.tracking import scripts
from contrib.engine.tracking.modules import is_project
from contrib.engine.worker import snapshot
from contrib.files import STAGING_PREFIX

_CHANGED = "changed while it ran"
_TABLES = (*scripts.SETTINGS, ".xml", ".txt", ".csv", ".tsv")
_STARTERS = (
    *("multiprocessing.popen_fork", "multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver"),
    *("joblib.externals.loky.backend.popen_loky_posix", "loky.backend.popen_loky_posix"),
)
"""Modules that are imported only to start a pool's processes."""


def _changed_at(files: Iterable[str]) -> list[int | None]:
    return [os.stat(file).st_ctime_ns if os.path.exists(file) else None for file in files]


def _lies_in(name: str, places: set[str]) -> bool:
    while name and name not in places:
        name = name.rpartition("/")[0]
    return bool(name)


def has_started_pool() -> bool:
    """What other Python processes read for a task cannot be seen from here."""
    return any(name in sys.modules for name in _STARTERS)


class Witness:
    def __init__(self, snapshot_path: str = "", known: Iterable[str] = ()) -> None:
        """`known` names the files and folders that count anyway: inputs and outputs."""
        self._snapshot, self._known, self._home = snapshot_path, set(known), os.getcwd() + "/"
        self._watched: list[tuple[str, list[str], list[int | None]]] = []
        self._scripts: dict[str, str] = {}
        self._data: dict[str, tuple[str, list[int | None]]] = {}
        self._began_ns = time.time_ns() - 10_000_000  # file times are coarser than the clock
        self._counts_data = True
        self.counts_commands = True
        """False for a task that has already counted what its commands name."""
        self._new: set[str] = set()
        self.written: set[str] = set()
        """Scripts and settings that the attempt has written for itself. They are its work, and not its code."""

    def _name(self, path: str) -> str:
        """The task may have changed folder."""
        return path.removeprefix(self._home)

    def script(self, path: str, *, may_copy: bool = False) -> str | None:
        """Count a script. If it has been edited since the snapshot, give a copy of it as it was."""
        script, name = scripts.script(path), self._name(path)
        if name in self.written:
            for used in script.files:
                if self._name(used) not in self.written and os.path.isfile(used):
                    self.script(used)
            return None
        self._scripts.setdefault(name, script.digest)
        for mentioned in script.settings:
            self.data(mentioned)
        changed_at = _changed_at(script.files)
        if os.path.exists(path) and os.stat(path).st_ctime_ns > self._began_ns - 10**9:
            self._new.add(name)
        if all(pinned_files.on_disk(file) == content for file, content in script.files.items()):
            self._watched.append((name, list(script.files), changed_at))
        elif may_copy and script.files.get(path) is not None and (changed_at[0] or 0) < self._began_ns:
            copies = {file: snapshot.copy_of(self._snapshot, file, text) for file, text in script.files.items() if text}
            self._doubt_if_bypassed(script, name, path)
            return copies.get(path)
        else:
            self._scripts[name] = _CHANGED
        return None

    def _doubt_if_bypassed(self, script: scripts.Script, name: str, path: str) -> None:
        """A copy finds its imports beside it, but a script that it calls by path is still the live one."""
        for file, content in script.files.items():
            imported = file.endswith(".py") and os.path.dirname(file).startswith(os.path.dirname(path))
            called = not path.endswith(".py") or os.path.basename(file).encode() in (script.files[path] or b"")
            if file != path and (called or not imported) and pinned_files.on_disk(file) != content:
                self._scripts[name] = _CHANGED

    def writes(self, file: str) -> None:
        if STAGING_PREFIX not in file:
            self.written.add(self._name(path := os.path.abspath(file)))
            pinned_files.release(path, folder=False)

    def data(self, path: str) -> None:
        """Count a small file of the project that the task has not declared."""
        name = self._name(path)
        if (
            not self._counts_data
            or name == path
            or name in self._data
            or STAGING_PREFIX in name
            or name.startswith(".")
        ):
            return
        apart = {self._name(os.path.join(self._home, folder(kind))) for kind in ("scratch", "cache", "logs")}
        if not _lies_in(name, self._known) and not _lies_in(name, apart):
            changed_at = _changed_at([path])
            if os.path.isfile(path) and os.path.getsize(path) <= scripts.LARGEST:
                self._data[name] = scripts.data_digest(path), changed_at

    def listed(self, search: str, found: list[str]) -> None:
        """Count which files match a glob, unless they are all inputs."""
        if STAGING_PREFIX not in search and not (found and all(_lies_in(name, self._known) for name in found)):
            self._scripts[search] = scripts.listing_digest(found)

    def doubt_edited(self) -> None:
        """A pool's processes may have imported a file as it is now, and not as the snapshot has it."""
        self._scripts.update(dict.fromkeys(map(self._name, pinned_files.edited()), _CHANGED))

    def command(self, words: list[str], beside: str = "") -> dict[str, str]:
        """Count the settings files that a command names, and give the path of each word that names a script."""
        if not self.counts_commands:
            return {}
        for path in scripts.named_settings(words, beside):
            self.data(path)
        return dict(scripts.named_scripts(words, beside))

    def opened(self, file: str, modules: Iterable[str]) -> None:
        """The task's own Python has opened a file for reading. `modules` count through what it reaches in them."""
        if file.endswith(_TABLES) and "-packages/" not in file:
            self.data(os.path.abspath(file))
        elif file.endswith(".py") and (path := os.path.abspath(file)) not in modules:
            is_ours = path.startswith(self._home) and is_project("", path) and "/contrib/" not in path
            if is_ours and os.path.isfile(path):
                self.script(path)

    def imported(self) -> None:
        """Count every module of the project that is loaded."""
        paths = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
        for name, path in paths.items():
            if path and path.endswith(".py") and is_project(name, path) and os.path.isfile(path):
                self._scripts.setdefault(file_name(path), scripts.module_digest(path))

    def stop_counting_data(self) -> None:
        """A task that memoises its items stamps each of their files for itself."""
        self._counts_data = False

    def digests(self) -> dict[str, str]:
        for name, files, changed_at in self._watched:
            if _changed_at(files) != changed_at:
                self._scripts[name] = _CHANGED
        # A file that has changed meanwhile is most likely one that the task writes.
        data = {name: known for name, (known, changed_at) in self._data.items() if _changed_at([name]) == changed_at}
        return {name: known for name, known in (data | self._scripts).items() if name not in self.written}

    def own_scripts(self) -> list[str]:
        """Scripts that came and went during the attempt are part of its work, and not of its code."""
        return [name for name in self._new if not os.path.exists(name)]
