"""Which paths can count for a task, by where they lie."""

import os
import sys

from contrib.engine.observing.messages import Setting
from contrib.engine.tracking import system
from contrib.files import STAGING_PREFIX

_ENGINE = os.path.abspath(os.path.join(os.path.dirname(__file__), "../.."))
_SHARED_TEMPORARY = ("/tmp", "/var/tmp")


def lies_in(path: str, places: set[str]) -> bool:
    """Say whether a path is one of these, or is inside one."""
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path)


class Places:
    def __init__(self, setting: Setting) -> None:
        self.home = os.fsdecode(setting.home).rstrip("/") + "/"
        self._modules = set(map(os.fsdecode, setting.modules))
        self.import_folders = list(map(os.fsdecode, setting.import_folders))
        self.search_path = set(map(os.fsdecode, setting.search_path))
        self._copies = os.fsdecode(setting.copies)
        self._ignored = {_ENGINE, *map(os.fsdecode, setting.ignored)}
        temporary = os.fsdecode(setting.temporary)
        if temporary not in _SHARED_TEMPORARY and not self.home.startswith(temporary + "/"):
            self._ignored.add(temporary)

    def name(self, path: str) -> str:
        """Return the name that the journal has for an absolute path."""
        path = path.removeprefix(self._copies)
        if path + "/" == self.home:
            return "."
        return path.removeprefix(self.home)

    def is_module(self, path: str) -> bool:
        return path.removeprefix(self._copies) in self._modules

    def is_in_project(self, path: str) -> bool:
        return (path + "/").startswith(self.home)

    def never_counts(self, path: str) -> bool:
        path = path.removeprefix(self._copies)
        if STAGING_PREFIX in path or lies_in(path, self._ignored) or system.is_python_itself(path):
            return True
        if self.is_in_project(path):
            return bool(system.is_cache_or_credential(path[len(self.home) - 1 :]))
        return bool(system.is_system_file(path) or system.is_cache_or_credential(path))

    def is_passing(self, path: str) -> bool:
        """In /tmp, names come and go. Only a file that is read there counts, unless the project lies there too."""
        if path.startswith(self._copies):
            return True
        for temporary in _SHARED_TEMPORARY:
            if path.startswith(temporary + "/"):
                top = path[len(temporary) + 1 :].partition("/")[0]
                return not self.home.startswith(f"{temporary}/{top}/")
        return False

    @staticmethod
    def library(path: str) -> str | None:
        """For a file of an installed Python library, return the library's name. It is empty if that does not count."""
        match = system.installed_package(path)
        if not match:
            return None
        folder, top = match[1], (match[2] or "").partition(".")[0]
        is_code = match[2] == top or path.endswith((".py", ".so"))
        if not is_code or not top.isidentifier() or top[0] == "_" or top == "contrib":
            return ""
        return top if folder in sys.path else f"{folder}/{top}"
