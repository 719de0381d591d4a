"""A task that must run needs its temporary inputs. Those that are gone are made again."""

import collections
import time
from dataclasses import dataclass

from contrib.engine.planning.graph import Kind, Node, State, reads_all_of, temporaries_read, without_wrappers

_REVIVABLE = (State.FRESH, State.DONE, State.WAITING)


@dataclass
class _Check:
    """The last look at a wide node's temporary files. The next readers share it."""

    waits: list[Node]
    good_until: float

    def holds(self) -> bool:
        """Once all that it waited for has been made again, a new look may find more that is gone."""
        if time.monotonic() >= self.good_until:
            return False
        if not self.waits:
            return True
        while self.waits and self.waits[-1].complete:
            self.waits.pop()
        return bool(self.waits)


class Reviving:
    def __init__(self) -> None:
        self._checks: dict[Node, _Check] = {}
        self._checked_for: dict[Node, set[Node]] = collections.defaultdict(set)  # a source, and its wide readers

    def forget_all(self) -> None:
        self._checks.clear()
        self._checked_for.clear()

    def forget(self, source: Node) -> None:
        """This node's temporary outputs have been removed."""
        for dep in self._checked_for.pop(source, ()):
            self._checks.pop(dep, None)

    def revive(self, deps: list[Node], reader: Node | None) -> list[Node]:
        """Make stale the nodes whose temporary outputs are gone. Return all that the reader must wait for."""
        waits = _revive([dep for dep in deps if not reads_all_of(reader, dep)], reader)
        for dep in deps:
            if reads_all_of(reader, dep):
                waits += self._revive_wide(dep)
        return waits

    def _revive_wide(self, dep: Node) -> list[Node]:
        check = self._checks.get(dep)
        if check is None or not check.holds():
            began = time.monotonic()
            waits = _revive([dep], None)
            for source, _ in temporaries_read([dep]):
                self._checked_for[source].add(dep)
            check = self._checks[dep] = _Check(waits, began + 30 * (time.monotonic() - began))
        if not dep.complete:  # the reader is judged again when that has ended
            return [dep]
        waits = [source for source in check.waits if not source.complete]
        if waits and dep.kind is Kind.WRAPPER:  # it waits for its n members, so that n readers need not each do so
            dep.waits = waits
            dep.set(State.WAITING)
            return [dep]
        return waits


def _revive(nodes: list[Node], reader: Node | None) -> list[Node]:
    waits: list[Node] = []
    stack = [(waits, nodes, reader)]
    while stack:
        blockers, deps, reader = stack.pop()
        for source, artifact in temporaries_read(deps, reader):
            if artifact.optional and source.record and (artifact.name, None) in source.record.outputs:
                continue
            if source.state in _REVIVABLE and not artifact.exists():
                source.needed = True
                source.set(State.STALE, [f"its temporary output {artifact.name} is needed again"])
                source.waits = [dep for dep in source.deps if not dep.complete]
                stack.append((source.waits, source.deps, source))
        blockers += [source for source in without_wrappers(deps) if not source.complete]
    return waits
