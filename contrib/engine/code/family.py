"""The code of a task class, as a digest for each unit that it reaches."""

import glob
import inspect
import os
import sys
import uuid
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import luigi

from contrib.engine import config, luigi_private, sources, stamps
from contrib.engine.code import live, scripts
from contrib.engine.code.modules import Module, Modules
from contrib.engine.code.outline import Piece
from contrib.engine.code.reach import NOT_CODE, Reach
from contrib.engine.naming import digest_of, file_name
from contrib.errors import UserError

_RUN_SETTINGS = {"core", "worker", "scheduler", "resources", "retcode", "greenpipe", "slurm", "htcondor", "ssh", "dask"}


@dataclass(frozen=True)
class FamilyCode:
    id: str
    units: dict[str, str]
    libraries: list[str]
    """What it uses from libraries, as dotted names."""
    imports_by_name: bool
    """Whether it imports modules that cannot be known until it runs."""
    scripts: dict[str, str]
    """The scripts that its strings name. Which of them count is seen when it runs."""
    configs: list[str]
    """The YAML files that its strings name."""
    constants: list[tuple[str, str, str]]
    """The module, name and digest of each plain value that it uses."""
    changes_globals: bool


def _parameter_defaults(cls: type[luigi.Task], only: set[str] | None = None) -> dict[str, str]:
    """What a class's significant parameters are when not given: from flags, luigi.cfg or the class."""
    family = cls.get_task_family()
    return {
        name: parameter.serialize(parameter.task_value(family, name))
        for name, parameter in cls.get_params()
        if parameter.significant and (only is None or name in only) and parameter.has_task_value(family, name)
    }


class Codebase:
    """The project's code as it stands for one run."""

    def __init__(self) -> None:
        self.modules = Modules()
        self._families: dict[type, FamilyCode] = {}
        self._listed: dict[Any, str] = {}
        self._defaults: dict[type, str] = {}
        self._checked: set[Module] = set()

    def of(self, cls: type[luigi.Task]) -> FamilyCode:
        if cls not in self._families:
            self._families[cls] = self._analyse(cls)
        return self._families[cls]

    def _analyse(self, cls: type[luigi.Task]) -> FamilyCode:
        reach, values = Reach(self.modules), {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}
        homes = [(base, self.modules.get(base.__module__)) for base in cls.__mro__]
        written = [
            (module, piece)
            for base, module in homes
            if module
            for piece in module.by_name.get(base.__qualname__, [])
            if piece.members is not None
        ]
        members = [member for _, piece in written for member in piece.members or []]
        used = {name for member in members if not NOT_CODE.issuperset(member.names) for name in member.own_attributes}
        for module, piece in written:
            reach.add_task_class(module, piece, used)
        for base, home in homes:
            if home is None and not getattr(sys.modules.get(base.__module__), "__spec__", None):
                values[f"{base.__qualname__}, which has no source file,"] = uuid.uuid4().hex
            elif home is None:
                reach.libraries.add(base.__module__)
            elif not any(module is home and piece.names == [base.__qualname__] for module, piece in written):
                self._add_object(reach, base)
                attributes = {name: item for name, item in vars(base).items() if name[0] != "_"}
                values[f"{home.label}.{base.__qualname__}"] = self._value(reach, attributes)
        loaded = self._loaded_with([module for _, module in homes if module])
        units = self._with_values(reach, loaded, values)
        # Reading scripts and config now puts them into the snapshot, before anyone can edit them.
        named = {file_name(path): scripts.script(path).digest for _, path in scripts.named_scripts(sorted(reach.words))}
        yaml = (os.path.abspath(word) for word in sorted(reach.words) if word.endswith(config.ENDINGS))
        configs = [file_name(path) for path in yaml if os.path.isfile(path) and sources.read(path)]
        constants = sorted(
            (module.name, name, known)
            for module, name in reach.named
            if f"the value of {module.label}.{name}" in units and (known := live.constant(module.name, name))
        )
        changes = any(
            name in module.by_name and name[0] != "_"  # a private one is taken for a cache
            for (module, _), piece in reach.counted.items()
            for name in (piece.mutates if piece.names and not piece.calls else ())  # event handlers run in the driver
        )
        identity = digest_of(sorted(units.items()))
        return FamilyCode(
            identity, units, sorted(reach.libraries), reach.imports_by_name, named, configs, constants, changes
        )

    def _loaded_with(self, modules: list[Module]) -> set[Module]:
        """The modules that importing these is sure to load. Whether others are loaded varies from run to run."""
        found, queue = set(modules), list(modules)
        while queue:
            module = queue.pop()
            for path in (module.name, *module.outline.imported):
                parts = module.absolute(path).split(".")
                for name in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
                    other = self.modules.get(name) if name in sys.modules else None
                    if other and other not in found:
                        found.add(other)
                        queue.append(other)
        return found

    def _with_values(self, reach: Reach, loaded: set[Module], values: dict[str, str]) -> dict[str, str]:
        """The text of `CUT = float(os.environ["CUT"])` stays the same while its value changes."""
        described: set[tuple[Module, str]] = set()
        units = reach.units()
        while fresh := reach.named - described:
            described |= fresh
            for module, name in fresh:
                if module in loaded and name not in module.outline.aliases and not self._is_scratch(module, name):
                    values[f"the value of {module.label}.{name}"] = self._value(reach, live.value_of(module.name, name))
            units = reach.units()
        for module, piece in reach.other_tasks.values():
            values |= self._settings_used(reach, module, piece, is_loaded=module in loaded)
        for (module, _), piece in reach.counted.items():
            for line, read in config.read_on_import.get(module.path or "", ()) if module in loaded else ():
                if piece.lines[0] <= line <= piece.lines[1] and read.aspect != "kind":
                    values[f"config {read.file}: {'.'.join(map(str, read.keys))}"] = read.digest
        if any(name.startswith("luigi.configuration") for name in reach.libraries):
            for section, options in luigi_private.export_settings()["sections"].items():
                if section not in _RUN_SETTINGS:
                    kept = sorted(item for item in options.items() if item[0] not in NOT_CODE)
                    values[f"the settings in [{section}]"] = digest_of(kept)
        for module in {module for module, _ in reach.named} - self._checked:
            live.check_loaded(module)
            self._checked.add(module)
        return units | values

    @staticmethod
    def _settings_used(reach: Reach, module: Module, piece: Piece, *, is_loaded: bool) -> dict[str, str]:
        """What luigi.cfg and flags give a `luigi.Config`, or those of another task's parameters that are looked at."""
        family = piece.names[0]
        if not is_loaded:
            is_config = any(base.endswith("Config") for base in piece.bases)
            settings = luigi_private.export_settings() if is_config else {"sections": {}, "flags": {}}
            flags = {name: text for name, text in settings["flags"].items() if name.startswith(family + "_")}
            given = settings["sections"].get(family, {}) | flags
        elif isinstance(other := getattr(sys.modules.get(module.name), family, None), type) and issubclass(
            other, luigi.Task
        ):
            given = _parameter_defaults(other, None if issubclass(other, luigi.Config) else reach.attributes)
        else:
            given = {}
        return {f"the setting [{family}] {name}": digest_of(text) for name, text in given.items()}

    @staticmethod
    def _is_scratch(module: Module, name: str) -> bool:
        """A global that functions change as they go, such as a cache, has no value of its own."""
        pieces = [piece for statement in module.outline.pieces for piece in statement.members or [statement]]
        changers = [piece for piece in pieces if name in piece.mutates]
        called = {call for piece in pieces if piece.effect for call in piece.calls}
        return bool(changers) and called.isdisjoint(":" + name for piece in changers for name in piece.names)

    def _value(self, reach: Reach, value: Any) -> str:
        return digest_of(live.describe(value, lambda met: self._add_object(reach, met, inside_value=True)))

    def _add_object(self, reach: Reach, thing: Any, *, inside_value: bool = False) -> None:
        is_module = isinstance(thing, ModuleType)
        home = thing.__name__ if is_module else thing.__module__ or ""
        module, name = self.modules.get(home), "" if is_module else thing.__qualname__.partition(".")[0]
        if module is None:
            reach.libraries.update([] if inside_value else [home])
        elif name in module.by_name:
            # A method of a task is counted with its class, or not at all.
            if not (inside_value and thing.__qualname__.count(".") == 1):
                reach.add_reference(module, ":" + name)
        elif not inside_value:
            reach.add_whole(module)

    def defaults(self, cls: type[luigi.Task]) -> str:
        if cls not in self._defaults:
            self._defaults[cls] = digest_of(_parameter_defaults(cls))
        return self._defaults[cls]

    def listed(self, item: Any) -> tuple[str, str]:
        """The name and digest of something in a task's `code`: a path, a glob, a module, a function or a class."""
        is_path = isinstance(item, str | os.PathLike)
        if not is_path and not isinstance(inspect.unwrap(item), ModuleType | FunctionType | type):
            raise UserError(f"`code` lists {item!r}, which is not a path, a module, a function or a class.")
        if item not in self._listed:
            self._listed[item] = self._files_digest(os.fspath(item)) if is_path else self._object_digest(item)
        return file_name(item) if is_path else item.__name__, self._listed[item]

    def _object_digest(self, item: Any) -> str:
        reach = Reach(self.modules)
        self._add_object(reach, inspect.unwrap(item))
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
