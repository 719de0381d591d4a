"""The snapshot that tasks run from: the project's code, scripts and config as they were fingerprinted."""

import functools
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import CodeType, ModuleType
from typing import Any

import msgspec

from contrib.digests import digest
from contrib.engine.base import globbing, luigi_patches, overrides, pinned_files, salt
from contrib.engine.tracking.modules import Modules, is_project, package_folders
from contrib.files import make_parent, private, write_whole


class Snapshot(msgspec.Struct):
    files: dict[str, bytes | None]
    modules: dict[str, str]
    """The file of each module of the project."""
    search_path: list[str]
    folder: str
    settings: dict[str, Any]
    listings: dict[str, list[str]] = {}
    salt: bytes = b""
    packages: dict[str, list[str]] = {}
    """The folders in which each of the modules has its submodules."""
    set_values: tuple[overrides.Override, ...] = ()


class SnapshotWriter:
    def __init__(self, folder: str, modules: Modules) -> None:
        self.folder, self._modules = folder, modules
        self._revision, self._path = -1, ""

    def current(self) -> str:
        """The path of a snapshot that holds every file pinned so far."""
        if self._revision != pinned_files.revision:
            if self._revision < 0:  # a job imports all that the driver did, and not only what its task reaches
                for name, loaded in list(sys.modules.items()):
                    if (path := getattr(loaded, "__dict__", {}).get("__file__")) and is_project(name, path):
                        self._modules.get(name)
            modules = {name: module.path for name, module in self._modules.project.items() if module and module.path}
            search_path = [os.path.abspath(entry) for entry in sys.path]
            snapshot = Snapshot(
                pinned_files.pinned(), modules, search_path, os.getcwd(), luigi_patches.export_settings()
            )
            snapshot.salt = salt.key
            snapshot.set_values = overrides.current
            snapshot.packages = {name: folders for name in modules if (folders := package_folders(name))}
            content = msgspec.msgpack.encode(snapshot, enc_hook=str)
            self._revision, self._path = (
                pinned_files.revision,
                os.path.join(self.folder, f"snapshot-{digest(content)}"),
            )
            if not os.path.exists(self._path):
                with open(self._path, "wb", opener=private) as file:
                    file.write(content)
        return self._path


def copy_of(snapshot_path: str, path: str, content: bytes) -> str:
    """Write a pinned file out beside the snapshot, at the same place in a copy of the tree."""
    copy = f"{snapshot_path}.files{path}"
    unobserved = pinned_files.UNOBSERVED + os.path.abspath(copy)
    if not os.path.exists(unobserved):
        make_parent(unobserved)
        write_whole(unobserved, content, mode=0o700)
    return copy


class _Loader(importlib.machinery.SourceFileLoader):
    """Runs the pinned text. `__file__` stays the real path, so that data beside the module is found."""

    def get_code(self, fullname: str) -> CodeType:
        content = _finder.snapshot.files[self.path] or b""
        # Tracebacks and numba's cache go by the code's file name, which must therefore hold this very text.
        shown = self.path if pinned_files.on_disk(self.path) == content else copy_of(_finder.path, self.path, content)
        return compile(content, shown, "exec", dont_inherit=True)


class _Finder(importlib.abc.MetaPathFinder):
    path = ""
    snapshot = Snapshot({}, {}, [], "", {})

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        file = self.snapshot.modules.get(name, "")
        if not file.endswith(".py") or self.snapshot.files.get(file) is None:
            return None
        spec = importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file))
        if spec and name in self.snapshot.packages:
            spec.submodule_search_locations = list(self.snapshot.packages[name])
        return spec


_finder = _Finder()


@functools.lru_cache(maxsize=2)
def load(path: str) -> Snapshot:
    with open(path, "rb") as file:
        return msgspec.msgpack.decode(file.read(), type=Snapshot)


def activate(path: str) -> Snapshot:
    """Import the project's modules from this snapshot from now on."""
    if _finder.path != path:
        _finder.path, _finder.snapshot = path, load(path)
        salt.key = _finder.snapshot.salt or salt.key
        overrides.current = _finder.snapshot.set_values
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    return _finder.snapshot


def deactivate() -> None:
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)


def enter(path: str, module: str) -> None:
    """In a cluster job: take over the driver's settings and search path, and import the task's module."""
    snapshot = activate(path)
    sys.path[:] = [*snapshot.search_path, *(entry for entry in sys.path if entry not in snapshot.search_path)]
    luigi_patches.import_settings(snapshot.settings)
    globbing.given = snapshot.listings
    with pinned_files.pinning(snapshot.files):
        if given := snapshot.settings["flags"].get("core_module"):
            importlib.import_module(given)
        if module != "__main__":
            importlib.import_module(module)
        elif file := snapshot.modules.get(module):
            # Under another name, so that its main block does not run.
            main = sys.modules["__greenpipe_main__"] = sys.modules[module] = ModuleType("__greenpipe_main__")
            main.__file__ = file
            exec(_Loader(module, file).get_code(module), vars(main))
            for cls in luigi_patches.registered_classes():
                if cls.__module__ == main.__name__:
                    cls.__module__ = module
