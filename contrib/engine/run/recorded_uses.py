"""This turns what an attempt was seen to use into the uses in its record. It needs the graph to do so."""

import os
from collections.abc import Callable

from contrib.digests import digest_of
from contrib.engine.base.resources import member
from contrib.engine.observing.messages import Observation
from contrib.engine.planning.graph import Kind, Node, without_wrappers
from contrib.engine.planning.plan import Plan
from contrib.engine.run.turn import Turn
from contrib.engine.state import stamps
from contrib.engine.state.entries import Record, Use, UseKind
from contrib.engine.tracking import uses
from contrib.engine.worker.messages import Outcome

_CLOCK_SKEW = 2


class RecordedUses:
    def __init__(self, plan: Plan, note: Callable[[str], None]) -> None:
        self._plan, self._note = plan, note
        self._members: dict[Node, set[Node]] = {}
        self._advised: set[tuple[str, str]] = set()

    def is_declared(self, turn: Turn, name: str) -> bool:
        provider = self._plan.graph.provider(name)
        return provider is not None and self._is_source(turn, provider)

    def _is_source(self, turn: Turn, other: Node) -> bool:
        if turn.sources_seen is None:
            turn.sources_seen = {*turn.node.deps, *turn.yielded.values()}
        if other in turn.sources_seen:
            return True
        for wrapper in turn.sources_seen:
            if wrapper.kind is Kind.WRAPPER:
                if wrapper not in self._members:
                    self._members[wrapper] = set(without_wrappers([wrapper]))
                if other in self._members[wrapper]:
                    return True
        return False

    def _is_later(self, turn: Turn, maker: Node) -> bool:
        return maker is turn.node or self._plan.borrowing.follows(maker, turn.node)

    def borrowed(self, turn: Turn, seen: Observation) -> dict[str, list[Node]]:
        """Return the files and folders in which it found other tasks' outputs, with the tasks that make them."""
        names = [use.name for use in seen.uses if not _is_incidental(use, seen)]
        own_folders = {".", *(os.path.dirname(artifact.name) for artifact in turn.node.outputs)}
        names += [folder + "/" for folder in seen.listings if folder not in own_folders]
        names += [folder for folder in seen.listings if self._plan.graph.maker(folder)]
        found = {}
        turn.sources_seen = None
        for name in names:
            makers = self._plan.made.makers_of(name, turn.node)
            makers = [maker for maker in makers if not self._is_source(turn, maker) and not self._is_later(turn, maker)]
            if makers:
                found[name] = makers
        return found

    def wait_for_makers(self, turn: Turn, seen: Observation) -> list[Node] | None:
        """Add edges for the outputs that it borrowed. If it came too early, return the tasks that it must wait for."""
        borrowed = self.borrowed(turn, seen) if seen.uses or seen.listings else {}
        if not borrowed:
            return None
        for name, makers in borrowed.items():
            self._advise(turn.node, name, makers[0])
        new = self._plan.borrowing.add_edges(turn.node, [maker for makers in borrowed.values() for maker in makers])
        ended_since = (maker.record and maker.record.run == self._plan.run for maker in new)
        if all(maker.complete for maker in new) and not (any(ended_since) and self._has_changed(seen, borrowed)):
            return self._plan.revive(new, turn.node) or None
        return [maker for maker in new if not maker.complete]

    def _has_changed(self, seen: Observation, borrowed: dict[str, list[Node]]) -> bool:
        if any(use.name in borrowed and not self._plan.uses.holds(self._known(use)) for use in seen.uses):
            return True
        listed = ((folder, names) for folder, names in seen.listings.items() if folder + "/" in borrowed)
        return not all(self._plan.uses.holds(self._listing(folder, names, is_full=True)) for folder, names in listed)

    def _advise(self, node: Node, name: str, maker: Node) -> None:
        if (node.family, maker.family) not in self._advised:
            self._advised.add((node.family, maker.family))
            advice = member(node.task, "how_to_require") or "Add that task to its requires()."
            self._note(f"{node.key} uses {name}, which {maker.key} makes. {advice}")

    def add_to(self, record: Record, turn: Turn, outcome: Outcome) -> None:
        seen = outcome.observation
        assert seen
        current, journal = self._plan.uses, self._plan.journal
        found = [Use(UseKind.PROGRAM, name, current.stamp(UseKind.PROGRAM, name)) for name in seen.programs]
        found += [self._variable(name, value, outcome) for name, value in seen.variables.items()]
        if seen.uses or seen.listings:
            borrowed = self.borrowed(turn, seen)
            record.borrowed = sorted(borrowed)
            files = [self._known(use) for use in seen.uses if self._counts(turn, use, seen)]
            for folder, names in seen.listings.items():
                if self._counts(turn, Use(UseKind.LISTING, folder, ""), seen):
                    is_full = folder + "/" in borrowed or folder in borrowed
                    files.append(self._listing(folder, names, is_full=is_full))
            if turn.cluster != "local":
                files = [_as_the_driver_sees(use, current, outcome) for use in files]
            found += self._narrowed(files, seen) if seen.imported_for else files
        if outcome.memoised and turn.reuses_items and turn.node.record:  # the items that it reused still need these
            new = {(use.kind, use.name) for use in found}
            old = uses.of_record(journal, turn.node.record)
            found += [use for use in old if use.kind in uses.CODE and (use.kind, use.name) not in new]
        record.uses = uses.store(journal, found)
        record.is_observed = True
        if seen.obstacle and turn.is_observed:
            self._note(
                f"Tasks on {outcome.usage.host} cannot be fully observed: {seen.obstacle}. "
                "Only the files that their Python opens and their commands name are seen."
            )

    def _narrowed(self, files: list[Use], seen: Observation) -> list[Use]:
        """Count only the code that each script reaches in its modules, so that another function can be edited."""
        current = self._plan.uses
        unchanged = {use.name for use in files if use.stamp == current.stamp(use.kind, use.name)}
        whole, narrowed, scripts = set(seen.imported_for), set(), []
        for script, modules in seen.imported_for.items():
            reached = current.reached_modules(script) if script and unchanged >= {script, *modules} else set()
            whole.update(set(modules) - reached)
            narrowed.update(reached)
            if reached:
                scripts.append(Use(UseKind.IMPORTS, script, current.stamp(UseKind.IMPORTS, script)))
        narrowed -= whole
        return scripts + [use for use in files if use.kind is not UseKind.PYTHON or use.name not in narrowed]

    def learn_hashes(self, seen: Observation) -> None:
        for found in seen.hashes:
            stamps.learn(self._plan.journal, found)

    def _counts(self, turn: Turn, use: Use, seen: Observation) -> bool:
        if use.kind is UseKind.LIBRARY:
            return True
        if self.is_declared(turn, use.name):
            return False
        maker = self._plan.made.maker(use.name)
        if use.kind is UseKind.PRESENCE and self._plan.made.is_made(use.name):
            # With no maker, it is a folder that holds outputs.
            return maker is not None and not _is_incidental(use, seen) and not self._is_later(turn, maker)
        return maker is None or not self._is_later(turn, maker)

    def _known(self, use: Use) -> Use:
        """A large file that was copied or given another mode keeps its first stamp."""
        known = self._plan.journal.hashes.get(use.name)
        if known and use.stamp == f"stat:{known.size}:{known.mtime}:{known.ctime}":
            return Use(use.kind, use.name, known.bulk_stamp)
        return use

    def _listing(self, folder: str, names: list[str], *, is_full: bool) -> Use:
        kind = UseKind.FULL_LISTING if is_full else UseKind.LISTING
        return Use(kind, folder, self._plan.uses.listing_stamp(kind, uses.path_of(folder), map(uses.path_of, names)))

    def _variable(self, name: str, value: str, outcome: Outcome) -> Use:
        """A job gets its variables from its driver. An adopted job had another driver, whose values may differ."""
        if outcome.staged_as != outcome.tag and value != digest_of(os.environb.get(os.fsencode(name))):
            return Use(UseKind.VARIABLE, name, uses.CHANGED)
        return Use(UseKind.VARIABLE, name, self._plan.uses.stamp(UseKind.VARIABLE, name))


def _is_incidental(use: Use, seen: Observation) -> bool:
    """A program such as `ls` looks at every file in a folder that it lists."""
    return use.kind is UseKind.PRESENCE and (os.path.dirname(use.name) or ".") in seen.listings


def _as_the_driver_sees(use: Use, current: uses.CurrentUses, outcome: Outcome) -> Use:
    """A file outside the project that differs here, and has not changed since the attempt began, is the node's own."""
    if use.name[0] != "/" or use.stamp == uses.CHANGED or current.holds(use):
        return use
    path = uses.path_of(use.name)
    changed_at = max(os.stat(path).st_ctime, os.lstat(path).st_ctime) if os.path.exists(path) else 0
    if changed_at > outcome.usage.started - _CLOCK_SKEW:
        return use
    return Use(UseKind.NODE_FILE, use.name, use.stamp)
