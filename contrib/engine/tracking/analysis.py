"""Finding all the code that a task class reaches, and the values that it holds."""

import sys

import luigi
import msgspec

from contrib.digests import digest_of
from contrib.engine.tracking import session_code
from contrib.engine.tracking.cache_validity import Met, Probe, Question, described, place_of
from contrib.engine.tracking.members import ignored_members
from contrib.engine.tracking.modules import Module, Modules
from contrib.engine.tracking.outline import Piece
from contrib.engine.tracking.reach import Reach

_CONTAINERS = {"dict", "list", "set", "int", "str", "float", "defaultdict", "OrderedDict", "Counter", "deque"}


class Findings(msgspec.Struct, array_like=True):
    id: str
    units: dict[str, str]
    libraries: list[str]
    """What it uses from libraries, as dotted names."""
    imports_by_name: bool
    """Whether it imports modules that cannot be known until it runs."""
    constants: list[tuple[str, str, str]]
    """The module, name and digest of each plain value that it uses."""
    globals: list[tuple[str, str]]
    """The module and name of each public global or class attribute that it uses."""
    words: list[str]
    modules: list[str]
    questions: list[Question]
    answers: str
    """Empty if these findings rest on more than the questions, and cannot be used again."""


def add_object(reach: Reach, met: Met, *, inside_value: bool = False) -> None:
    (home, qualified), module = met, reach.modules.get(met[0])
    if module is None:
        if not inside_value:
            reach.libraries.add(home)
    elif (name := qualified.partition(".")[0]) in module.by_name:
        # A method of a task is counted with its class, or not at all.
        if not (inside_value and qualified.count(".") == 1):
            reach.add_reference(module, ":" + name)
    elif not inside_value:
        reach.add_whole(module)


def _is_scratch(module: Module, name: str, terms: int) -> bool:
    """A global that functions fill as they go, such as a cache, has no value of its own."""
    if terms > 1 and name[0] != "_" and any(map(_is_computed, module.by_name.get(name, []))):
        return False
    pieces = [piece for statement in module.outline.pieces for piece in statement.members or [statement]]
    changers = [piece for piece in pieces if name in piece.mutates]
    called = (call for piece in pieces if piece.effect for call in piece.calls)
    return bool(changers) and {":" + name for piece in changers for name in piece.names}.isdisjoint(called)


def _is_computed(piece: Piece) -> bool:
    """Say whether a statement may give another value while its text stays the same."""
    names = (reference.rpartition(".")[2].lstrip(":") for reference in piece.references)
    return not all(name in _CONTAINERS or name in piece.names for name in names)


class Analysis:
    def __init__(self, modules: Modules, probe: Probe, terms: int) -> None:
        self._modules, self._probe, self._terms = modules, probe, terms
        self._reach = Reach(modules, terms)
        self._globals: list[tuple[str, str]] = []
        self._values = {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}
        self._constants: list[tuple[str, str, str]] = []

    def of(self, cls: type[luigi.Task]) -> Findings:
        self._modules.asked.clear()
        reach, is_written = self._reach, self._add_class(cls)
        loaded = self._loaded_with([module for base in cls.__mro__ if (module := self._modules.get(base.__module__))])
        units = self._add_values(loaded)
        self._add_settings(loaded)
        units |= self._values
        questions = sorted(self._modules.asked)
        return Findings(
            id=digest_of(sorted(units.items())),
            units=units,
            libraries=sorted(reach.libraries),
            imports_by_name=reach.imports_by_name,
            constants=sorted(self._constants),
            globals=sorted(self._globals),
            words=sorted(reach.words),
            modules=sorted({module.name for module, _ in reach.named}),
            questions=questions,
            answers=self._probe.answers(questions) if is_written else "",
        )

    def _add_class(self, cls: type[luigi.Task]) -> bool:
        """Add a class and its bases. Return whether all of them are plain class statements in files."""
        homes = [(base, self._modules.get(base.__module__)) for base in cls.__mro__]
        written = [
            (module, piece)
            for base, module in homes
            if module
            for piece in module.by_name.get(base.__qualname__, [])
            if piece.members is not None
        ]
        members = [member for _, piece in written for member in piece.members or []]
        kept = {name for name, _ in cls.get_params()}
        kept.update(name for base, module in homes if module is None for name in vars(base))
        ignored = ignored_members(members, kept, self._terms)
        for module, piece in written:
            self._reach.add_task_class(module, piece, ignored)
        unwritten = {}
        for base, home in homes:
            if home is None and session_code.has_no_file(base.__module__):
                unwritten[base.__qualname__] = self._class_without_file(base)
            elif home is None:
                self._reach.libraries.add(base.__module__)
            elif not any(module is home and piece.names == [base.__qualname__] for module, piece in written):
                add_object(self._reach, place_of(base))
                attributes = {name: item for name, item in vars(base).items() if name[0] != "_"}
                unwritten[f"{home.label}.{base.__qualname__}"] = self._value(*described(attributes, self._terms))
        self._values |= unwritten
        return not unwritten

    def _class_without_file(self, cls: type) -> str:
        if self._terms == 1:  # release 0.1.0 did not fingerprint such a class
            return ""
        members = session_code.task_members(cls, is_its_own=True)
        return self._value(*described(members, self._terms))

    def _loaded_with(self, modules: list[Module]) -> set[Module]:
        """Return the modules that importing these is sure to load. Whether others are loaded varies from run to run."""
        found, queue = set(modules), list(modules)
        while queue:
            module = queue.pop()
            for path in (module.name, *module.outline.imported):
                parts = module.absolute(path).split(".")
                for name in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
                    other = self._modules.get(name)
                    if other is None and name != "contrib":
                        break
                    if other and other not in found and self._probe.ask("is_imported", name):
                        found.add(other)
                        queue.append(other)
        return found

    def _value(self, known: str, inside: list[Met]) -> str:
        for met in inside:
            module, name = met
            if session_code.has_no_file(module):
                self._globals.append(met)
            else:
                add_object(self._reach, met, inside_value=bool(name))
        return known

    def _add_values(self, loaded: set[Module]) -> dict[str, str]:
        """Add the values of the globals reached, and return all units. A value may lead to further functions."""
        done: set[tuple[Module, str]] = set()
        units = self._reach.units()
        while fresh := self._reach.named - done:
            done |= fresh
            for module, name in fresh:
                if name in module.outline.aliases:
                    continue
                if not name.rpartition(".")[2].startswith("_"):  # a private one is taken for a cache
                    self._globals.append((module.name, name))
                if module in loaded and not _is_scratch(module, name, self._terms):
                    known, inside, constant = self._probe.ask("value", module.name, name, str(self._terms))
                    self._values[f"the value of {module.label}.{name}"] = self._value(known, inside)
                    if constant:
                        self._constants.append((module.name, name, constant))
            units = self._reach.units()
        return units

    def _add_settings(self, loaded: set[Module]) -> None:
        for module, piece in self._reach.other_tasks.values():
            for name, text in self._settings_of(module, piece, is_loaded=module in loaded).items():
                self._values[f"the setting [{piece.names[0]}] {name}"] = digest_of(text)
        for (module, _), piece in self._reach.counted.items():
            if module not in loaded:
                continue
            for line, name, known in self._probe.ask("read_on_import", module.path or ""):
                if piece.lines[0] <= line <= piece.lines[1]:
                    self._values[name] = known
        if any(name.startswith("luigi.configuration") for name in self._reach.libraries):
            self._values |= self._probe.ask("sections")

    def _settings_of(self, module: Module, piece: Piece, *, is_loaded: bool) -> dict[str, str]:
        """Return all the settings of a `luigi.Config`. For another task, return the defaults that the code reads."""
        if not is_loaded:
            is_config = any(base.endswith("Config") for base in piece.bases)
            return dict(self._probe.ask("given", piece.names[0])) if is_config else {}
        is_config, defaults = self._probe.ask("defaults", module.name, piece.names[0])
        return {name: text for name, text in defaults.items() if is_config or name in self._reach.attributes}
