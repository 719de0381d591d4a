"""Following references from module to module, to find all the code that something can run."""

import re
import sys
from collections.abc import Callable, Iterator
from functools import partial

from contrib.digests import digest_of
from contrib.engine.base import resources
from contrib.engine.tracking.modules import Module, Modules
from contrib.engine.tracking.outline import EVERYTHING, Piece

DECLARATIONS = {"requires", "output"}
"""These members are judged by what they return."""
NOT_CODE = {
    *resources.NAMES,
    "keep_results",
    "observe",
    *("after", "check", "priority", "resources", "process_resources", "worker_timeout", "retry_count", "owner_email"),
}
"""Members of a task class that say how it is run and not what it makes."""

Found = tuple[Module, Piece, list[str]]
"""A statement that a reference leads to, and the attributes that the reference goes on to take."""


def _position_among_peers(module: Module, piece: Piece) -> int:
    """The order of statements matters when they bind the same name, or when they bind no name and only act."""
    if piece.names:
        peers = module.by_name[piece.names[0]]
    else:
        peers = [peer for peer in module.outline.pieces if not peer.names and not peer.main]
    for position, peer in enumerate(peers):
        if peer is piece:
            return position
    return 0


def _may_handle_tasks(module: Module) -> bool:
    """In a module of ours that never imports Luigi, `program.run` cannot mean the `run` of a task."""
    return not module.name.startswith("contrib.") or "luigi" in module.outline.imported


class Reach:
    """Collects the code that is reached from the classes and modules that are added to it."""

    def __init__(self, modules: Modules, terms: int = 1) -> None:
        self.modules, self._terms = modules, terms
        self.libraries: set[str] = set()
        self.words: set[str] = set()
        self.entered: set[Module] = set()
        self.named: set[tuple[Module, str]] = set()
        """The globals, and as "Class.member" the members of classes, that count."""
        self.other_tasks: dict[int, tuple[Module, Piece]] = {}
        self.imports_by_name = False
        self.unfound: set[str] = set()
        self.attributes: set[str] = set()
        """The attributes that the code takes from objects of unknown type."""
        self.counted: dict[tuple[Module, int], Piece] = {}
        self._spare: list[tuple[Module, Piece, Piece]] = []
        """Members of the task's class that count only if a function takes them from an object of unknown type."""
        self._units: dict[str, list[str]] = {}
        self._followed: set[tuple[Module, str]] = set()
        self._later: list[Callable[[], None]] = []

    def units(self) -> dict[str, str]:
        """Follow everything that has been added, and return a digest for each thing that is reached."""
        while self._later:
            while self._later:
                self._later.pop()()
            # Another task counts through its outputs. Its code matters only where an attribute of it is used.
            for module, piece in list(self.other_tasks.values()):
                for member in piece.members or []:
                    if self.attributes.intersection(member.names):
                        self.attributes.update(member.own_attributes)
                        self._count(module, member, piece.names[0])
            for module, piece, member in self._spare:
                if self.attributes.intersection(member.names) - DECLARATIONS:
                    self.attributes.update(member.own_attributes)
                    self._count(module, member, piece.names[0])
        units = {name: parts[0] if len(parts) == 1 else digest_of(sorted(parts)) for name, parts in self._units.items()}
        for top in {library.partition(".")[0] for library in self.libraries} - sys.stdlib_module_names - {"contrib"}:
            version = self.modules.version(top)
            units[f"library {top}"] = version or "not installed"
            if version is None:  # it may turn up once the task has changed sys.path
                self.imports_by_name = True
                self.unfound.add(top)
        return units

    def add_whole(self, module: Module, *, as_script: bool = False) -> None:
        if (module, EVERYTHING) in self._followed:
            return
        if not as_script:
            self._followed.add((module, EVERYTHING))
        self.enter(module)
        for piece in module.outline.pieces:
            if as_script or not piece.main:
                self._count_statement(module, piece)
        self._note(f"{module.label}: order", digest_of([piece.names for piece in module.outline.pieces if piece.names]))
        if as_script:  # nobody takes names from a script, so an import that it does not use is only loaded
            self._note(f"{module.label}: imports", digest_of(module.outline.imported))
            for path in module.outline.imported:
                self.add_reference(module, path + ".")
            return
        for name in module.outline.aliases:
            self.add_reference(module, ":" + name)
        for star in module.outline.stars:
            self.add_reference(module, star.removesuffix(".") if star.strip(".") else star)

    def add_task_class(self, module: Module, piece: Piece, ignored: set[str]) -> None:
        """Add the task's class or one of its bases, without the members that are `ignored`."""
        self.enter(module)
        self._count(module, piece)
        for member in piece.members or []:
            if not member.names or not ignored.issuperset(member.names):
                self._count(module, member, piece.names[0])
            elif not NOT_CODE.issuperset(member.names):
                self._spare.append((module, piece, member))
        for other in module.by_name[piece.names[0]]:
            if other.members is None:
                self._count(module, other)

    def add_reference(self, module: Module, reference: str) -> None:
        if (module, reference) not in self._followed and reference != EVERYTHING:
            self._followed.add((module, reference))
            self._later.append(partial(self._follow, module, reference))
        elif reference == EVERYTHING:
            self._later.append(partial(self.add_whole, module))

    def enter(self, module: Module) -> None:
        """Count what importing a module does."""
        if module in self.entered:
            return
        self.entered.add(module)
        for path in (module.name.rpartition(".")[0], *module.outline.imported):
            parts = module.absolute(path).split(".")
            for length in range(1, len(parts) + 1):
                if parts[0] not in sys.stdlib_module_names and (found := self.modules.get(".".join(parts[:length]))):
                    self._later.append(partial(self.enter, found))
        for piece in module.outline.pieces:
            if not piece.main and (piece.effect or any(self._registers(module, call) for call in piece.calls)):
                self._count_statement(module, piece)

    def _registers(self, module: Module, call: str) -> bool:
        """Whether this call stores its argument where code can find it without its name."""
        return any(
            piece.mutates or (call[0] == "@" and rest and not self._is_task(home, piece))
            for home, piece, rest in Reach(self.modules).resolve(module, call.lstrip("@"))
        )

    def _note(self, unit: str, part: str) -> None:
        if part not in self._units.setdefault(unit, []):
            self._units[unit].append(part)

    def _count_statement(self, module: Module, piece: Piece) -> None:
        self._count(module, piece)
        for member in piece.members or []:
            self._count(module, member, piece.names[0])

    def _count(self, module: Module, piece: Piece, owner: str = "") -> None:
        if (module, id(piece)) in self.counted:
            return
        self.counted[module, id(piece)] = piece
        names = [f"{owner}.{name}" if owner else name for name in piece.names]
        position = 0 if owner else _position_among_peers(module, piece)
        self._note(f"{module.label}.{', '.join(names) or owner or '(top level)'}", f"{position or ''}{piece.digest}")
        self.named.update((module, name) for name in names)
        self.words.update(piece.words)
        if _may_handle_tasks(module):
            self.attributes.update(piece.attributes)
        self.imports_by_name |= piece.imports_by_name
        for reference in piece.references:
            self.add_reference(module, reference)
        self._later.append(partial(self.enter, module))

    def _follow(self, module: Module, reference: str) -> None:
        for home, piece, rest in self.resolve(module, reference):
            self.attributes.update(rest)
            if piece.main:  # only the value that it gives this name counts
                self.named.update((home, name) for name in piece.names if name in re.split("[:.]", reference))
            elif not self._is_task(home, piece):
                self._count_statement(home, piece)
            elif id(piece) not in self.other_tasks:
                self.other_tasks[id(piece)] = home, piece
                for base in piece.bases:
                    self.add_reference(home, base)

    def _is_task(self, module: Module, piece: Piece, depth: int = 0) -> bool:
        probe = Reach(self.modules, self._terms)
        bases = [(home, base) for name in piece.bases for home, base, _ in probe.resolve(module, name)]
        return any(
            name.startswith(("luigi.", "contrib.")) and name.endswith(("Task", "Config")) for name in probe.libraries
        ) or any(base is not piece and depth < 50 and self._is_task(home, base, depth + 1) for home, base in bases)

    def resolve(self, module: Module, reference: str, seen: set[tuple[Module, str]] | None = None) -> Iterator[Found]:
        """Yield the statements that a reference means. Libraries, aliases and whole modules are counted on the way."""
        seen = set() if seen is None else seen
        if (module, reference) in seen or reference.count(".") > 30:  # modules that import from each other
            return
        seen.add((module, reference))
        if reference[0] != ":":
            yield from self._resolve_import(module.absolute(reference), seen)
            return
        name, *rest = reference[1:].split(".")
        for piece in module.by_name.get(name, []):
            yield module, piece, rest
        for target in module.outline.aliases.get(name, []):
            self._note(f"{module.label}.{name}", f"import {module.absolute(target)}")
            yield from self.resolve(module, ".".join([target, *rest]), seen)
        for star in module.outline.stars:
            source = self.modules.get(module.absolute(star).strip("."))
            if source is None:
                library = module.absolute(star).strip(".")
                is_from_there = self._terms > 1 and name not in module.by_name and name.endswith(("Task", "Config"))
                self.libraries.add(f"{library}.{name}" if is_from_there else library)
            elif source is not module:
                yield from self.resolve(source, reference, seen)

    def _resolve_import(self, path: str, seen: set[tuple[Module, str]]) -> Iterator[Found]:
        parts = path.removesuffix(".").split(".")
        start = 2 if parts[0] == "contrib" else 1
        module = self.modules.get(".".join(parts[:start]))
        if module is None:
            self.libraries.add(".".join(parts))
            return
        for index in range(start, len(parts)):
            self._later.append(partial(self.enter, module))
            name, inner = parts[index], self.modules.get(".".join(parts[: index + 1]))
            defined = name in module.by_name or name in module.outline.aliases
            if not path.endswith(".") and (defined or inner is None):
                if not defined and not module.outline.stars:
                    self._later.append(partial(self.add_whole, module))
                    self.imports_by_name |= "__getattr__" in module.by_name
                yield from self.resolve(module, ":" + ".".join(parts[index:]), seen)
            if inner is None:
                return
            module = inner
        self._later.append(partial(self.enter if path.endswith(".") else self.add_whole, module))
