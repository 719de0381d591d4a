"""The code of each task class, as a digest for each unit that it reaches."""

import glob
import inspect
import os
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import luigi

from contrib.digests import digest_of
from contrib.engine.base import pinned_files
from contrib.engine.base.naming import file_name
from contrib.engine.state import stamps
from contrib.engine.state.entries import TERMS
from contrib.engine.tracking import config, live_values, scripts
from contrib.engine.tracking.analysis import Analysis, Findings, add_object
from contrib.engine.tracking.cache_validity import Probe, place_of
from contrib.engine.tracking.disk_cache import DiskCache
from contrib.engine.tracking.modules import Modules
from contrib.engine.tracking.reach import Reach
from contrib.errors import UserError

_findings = DiskCache("families", Findings)


@dataclass(frozen=True)
class FamilyCode:
    id: str
    found: Findings
    scripts: dict[str, str]
    """The scripts that its strings name. They go with a job that shares no files, and count for an accepted output."""
    configs: list[str]
    """The YAML files that its strings name."""


def _is_method(item: Any) -> bool:
    """A method of another task counts through that task's outputs."""
    return isinstance(item, FunctionType) and item.__qualname__.count(".") == 1


class Codebase:
    """The project's code as it stands for one run."""

    def __init__(self) -> None:
        self.modules = Modules()
        self._probe = Probe(self.modules)
        self._families: dict[tuple[type, int], FamilyCode] = {}
        self._listed: dict[Any, str] = {}
        self._defaults: dict[type, str] = {}
        self._checked: set[str] = set()

    def of(self, cls: type[luigi.Task], terms: int = TERMS) -> FamilyCode:
        if (cls, terms) not in self._families:
            self._families[cls, terms] = self._look_at(cls, terms)
        return self._families[cls, terms]

    def may_yield(self, cls: type[luigi.Task]) -> set[str]:
        """Return the names of the task classes that its `run()` leads to, and of those that they may need."""
        reach = Reach(self.modules, TERMS)
        reach.attributes.update(("run", "requires"))
        for base in cls.__mro__:
            if module := self.modules.get(base.__module__):
                for piece in module.by_name.get(base.__qualname__, []):
                    reach.add_task_class(module, piece, {"requires"})
        reach.units()
        return {piece.names[0] for _, piece in reach.other_tasks.values()}

    def _look_at(self, cls: type[luigi.Task], terms: int) -> FamilyCode:
        key = digest_of([terms, *map(place_of, cls.__mro__)])
        found = _findings.get(key)
        if not (found and self._still_holds(found)):
            found = _findings.put(key, Analysis(self.modules, self._probe, terms).of(cls))
        for name in found.modules:
            if name not in self._checked and (module := self.modules.get(name)):
                live_values.check_loaded(module)
                self._checked.add(name)
        # Reading scripts and config now puts them into the snapshot, before anyone can edit them.
        named = {file_name(path): scripts.script(path).digest for _, path in scripts.named_scripts(found.words)}
        yaml = (os.path.abspath(word) for word in found.words if word.endswith(config.ENDINGS))
        configs = [file_name(path) for path in yaml if os.path.isfile(path) and pinned_files.read(path)]
        return FamilyCode(found.id, found, named, configs)

    def _still_holds(self, found: Findings) -> bool:
        try:
            return self._probe.answers(found.questions) == found.answers
        except UserError:  # a broken module that the family may no longer use
            return False

    def defaults(self, cls: type[luigi.Task]) -> str:
        if cls not in self._defaults:
            self._defaults[cls] = digest_of(live_values.parameter_defaults(cls))
        return self._defaults[cls]

    def listed(self, item: Any) -> tuple[str, str]:
        """The name and digest of something in a task's `code`: a path, a glob, a module, a function or a class."""
        is_path = isinstance(item, str | os.PathLike)
        if not is_path and not isinstance(inspect.unwrap(item), ModuleType | FunctionType | type):
            raise UserError(f"`code` lists {item!r}, which is not a path, a module, a function or a class.")
        if item not in self._listed:
            self._listed[item] = self._files_digest(os.fspath(item)) if is_path else self._object_digest(item)
        return file_name(item) if is_path else item.__name__, self._listed[item]

    def value_digest(self, value: Any) -> str:
        """Return a digest of a value, with the project's code for each function or class inside it."""
        met: list[Any] = []
        description = live_values.describe(value, met.append, by_state=True)
        code = [self.listed(item)[1] for item in met if self.modules.get(place_of(item)[0]) and not _is_method(item)]
        return digest_of([description, code])

    def _object_digest(self, item: Any) -> str:
        reach = Reach(self.modules)
        add_object(reach, place_of(inspect.unwrap(item)))
        return digest_of(sorted(reach.units().items()))

    @staticmethod
    def _files_digest(pattern: str) -> str:
        matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        if not matches:
            raise UserError(f"`code` lists {pattern}, which matches no file.")
        files = [path for match in matches if os.path.isdir(match) for path, _ in stamps.walk(match)]
        files += filter(os.path.isfile, matches)
        kept = sorted(os.path.abspath(path) for path in files if "__pycache__" not in path)
        return digest_of([(file_name(path), scripts.script(path).digest) for path in kept])
