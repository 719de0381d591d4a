"""Finding modules without importing them, and telling the project's from libraries."""

import contextlib
import functools
import importlib.machinery
import importlib.util
import os
import re
import site
import sys
import sysconfig
from dataclasses import dataclass

import luigi
import msgspec

from contrib.digests import digest
from contrib.engine.base import extensions, pinned_files
from contrib.engine.base.naming import file_name
from contrib.engine.tracking.disk_cache import DiskCache, salted_checksum
from contrib.engine.tracking.outline import Outline, Piece, outline
from contrib.errors import UserError
from contrib.files import read_checked, write_checked

_outlines = DiskCache("outlines", Outline)
# Found at import, because these calls read variables, and an observed read of a variable calls `is_project`.
_PYTHON_FOLDERS = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("platstdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)


@dataclass(eq=False)
class Module:
    """A module of the project. A namespace package has no file."""

    name: str
    path: str | None
    folders: list[str]
    label: str

    @functools.cached_property
    def text(self) -> str:
        return digest(pinned_files.read(self.path) or b"") if self.path else ""

    @functools.cached_property
    def outline(self) -> Outline:
        if self.path is None:
            return Outline([], {}, [], [])
        if self.path.endswith((".pyc", *importlib.machinery.EXTENSION_SUFFIXES)):  # it counts by its bytes
            return Outline([Piece([], self.text, [], [], [], [], False, [], effect=True)], {}, [], [])
        return _outline_of(self.path)

    @functools.cached_property
    def by_name(self) -> dict[str, list[Piece]]:
        pieces: dict[str, list[Piece]] = {}
        for piece in self.outline.pieces:
            for name in piece.names:
                pieces.setdefault(name, []).append(piece)
        return pieces

    def absolute(self, path: str) -> str:
        """An import's path with its leading dots resolved."""
        rest = path.lstrip(".")
        if rest == path:
            return path
        parts = self.name.split(".")
        kept = len(parts) - (len(path) - len(rest)) + bool(self.folders)
        return ".".join([*parts[: max(kept, 0)], rest])


def _outline_of(path: str) -> Outline:
    source = pinned_files.read(path) or b""
    try:
        return _outlines.get(key := digest(source)) or _outlines.put(key, _new_outline(source, path))
    except SyntaxError as error:
        raise UserError(f"{file_name(path)}, line {error.lineno}: {error.msg}.") from None


def _new_outline(source: bytes, path: str) -> Outline:
    """A module outside the project serves many projects, so its outline is also kept beside its bytecode."""
    if file_name(path) != path:
        return outline(source, path)
    kept = os.path.join(os.path.dirname(path), "__pycache__", os.path.basename(path) + ".outline")

    def checksum(content: bytes) -> str:
        return salted_checksum(source + content)

    if content := read_checked(kept, checksum):
        return msgspec.msgpack.decode(content, type=Outline)
    made = outline(source, path)
    with contextlib.suppress(OSError):
        write_checked(kept, msgspec.msgpack.encode(made), checksum)
    return made


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = list(_PYTHON_FOLDERS)
    beside_luigi = os.path.dirname(os.path.dirname(luigi.__file__))  # as after `pip install --target`
    if not (os.getcwd() + "/").startswith(beside_luigi + "/"):
        folders.append(beside_luigi)
    return tuple(os.path.join(folder, "") for folder in folders)


def is_project(name: str, path: str) -> bool:
    """Say whether a module counts by its code. A library counts by its version."""
    for extension in extensions.active:
        if any(f"{name}.".startswith(package + ".") for package in extension.counted_packages):
            return True
    if name.partition(".")[0] == "contrib":
        return False
    return not path.startswith(_installed_folders()) and not re.search(r"/(site|dist)-packages/", path)


def package_folders(name: str) -> list[str]:
    """Where a loaded module has its submodules. That can be more than the folder of its file."""
    return list(getattr(sys.modules.get(name), "__dict__", {}).get("__path__", []))


class Modules:
    """The modules that one program sees. A script also sees those in `folders`."""

    def __init__(self, folders: tuple[str, ...] = ()) -> None:
        self._folders = folders
        self._specs: dict[str, importlib.machinery.ModuleSpec | None] = {}
        self.project: dict[str, Module | None] = {}
        self.asked: set[tuple[str, ...]] = set()

    def spec(self, name: str) -> importlib.machinery.ModuleSpec | None:
        if name not in self._specs:
            self._specs[name] = self._search(name)
        return self._specs[name]

    def _search(self, name: str) -> importlib.machinery.ModuleSpec | None:
        parent, _, base = name.rpartition(".")
        if parent:
            above = self.spec(parent)
            folders = list(above.submodule_search_locations or []) if above else []
            return self._in_folders(name, base, list(dict.fromkeys([*folders, *package_folders(parent)])))
        beside = self._in_folders(name, name, list(self._folders[:1]))
        if beside and beside.origin:
            return beside
        if path := getattr(sys.modules.get(name), "__file__", None):
            return importlib.util.spec_from_file_location(name, os.path.abspath(path))
        installed = importlib.util.find_spec(name) if name and name not in sys.modules else None
        return installed or self._in_folders(name, name, list(self._folders))

    @staticmethod
    def _in_folders(name: str, base: str, folders: list[str]) -> importlib.machinery.ModuleSpec | None:
        for folder in folders:
            for ending in ("/__init__.py", *importlib.machinery.EXTENSION_SUFFIXES, ".py"):
                path = os.path.abspath(os.path.join(folder, base + ending))
                if os.path.isfile(path) or pinned_files.pinned().get(path) is not None:
                    return importlib.util.spec_from_file_location(name, path)
        namespace = importlib.machinery.ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = [
            os.path.join(folder, base) for folder in folders if base and os.path.isdir(os.path.join(folder, base))
        ]
        return namespace if namespace.submodule_search_locations else None

    def get(self, name: str) -> Module | None:
        """The project's module of that name, if there is one."""
        self.asked.add(("module", name))
        if name not in self.project:
            self.project[name] = self._load(name)
        return self.project[name]

    def _load(self, name: str) -> Module | None:
        loaded = getattr(sys.modules.get(name), "__file__", None)
        if loaded and not self._folders:
            spec = importlib.util.spec_from_file_location(name, os.path.abspath(loaded))
        else:
            spec = self.spec(name)
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or [])
        path = spec.origin if spec.has_location else None
        if not (path or folders) or not is_project(name, path or folders[0] + "/"):
            return None
        if path:
            pinned_files.read(path)  # pins it
        # A file that is run as a script today may be imported by name tomorrow.
        label = os.path.basename(path).removesuffix(".py") if path and name == "__main__" else name
        return Module(name, path, folders, label)

    def script(self, path: str) -> Module:
        """A file as it is when run: part of its package, if it lies in one."""
        name, folder = "__main__", os.path.dirname(path)
        while os.path.isfile(os.path.join(folder, "__init__.py")) and folder != "/":
            folder, package = os.path.split(folder)
            name = f"{package}.{name}"
        return Module(name, path, [], file_name(path))

    def version(self, top: str) -> str | None:
        """The version of the library that provides a top-level module, or None if it is not installed."""
        self.asked.add(("version", top))
        spec = self.spec(top)
        if spec is None:
            return None
        place = next(iter(spec.submodule_search_locations or []), spec.origin or "")
        return installed_version(os.path.dirname(place), top)


def installed_version(folder: str, top: str) -> str:
    # importlib.metadata.packages_distributions() would read every package's file list: a third of a second.
    installed = _distributions(folder, os.stat(folder).st_mtime_ns) if os.path.isdir(folder) else {}
    if top.lower() in installed:
        return installed[top.lower()][0]
    likely = sorted(installed, key=lambda name: (top.lower()[-4:] not in name, name))
    entry = re.compile(rb"^%b[/.]" % re.escape(top.encode()), re.MULTILINE)
    for name in likely:
        version, info = installed[name]
        if entry.search(pinned_files.on_disk(os.path.join(folder, info, "RECORD")) or b""):
            return version
    return f"in {folder}"


@functools.cache
def _distributions(folder: str, changed: int) -> dict[str, tuple[str, str]]:
    matches = (re.fullmatch(r"(.+?)-(.+)\.(?:dist|egg)-info", entry) for entry in os.listdir(folder))
    return {match[1].lower(): (match[2], match[0]) for match in matches if match}
