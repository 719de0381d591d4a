"""Deleting each temporary output once everything that reads it has succeeded."""

import collections
import functools
from collections.abc import Iterable

from contrib.engine.planning.graph import Kind, Node, reads_all_of, temporaries_read, upstream_of, without_wrappers
from contrib.engine.planning.verdicts import Verdicts
from contrib.files import remove_path


def _has_temporary(node: Node) -> bool:
    return node.kind is Kind.TRACKED and any(artifact.temporary for artifact in node.outputs)


class _Readers:
    """The tasks that still need something. All readers of a wide node count as one for each of its files."""

    def __init__(self) -> None:
        self.left: list[Node | _Readers] = []

    @property
    def complete(self) -> bool:
        while self.left and self.left[-1].complete:
            self.left.pop()
        return not self.left


class Temporaries:
    def __init__(self, requested: Iterable[Node], plan: Verdicts) -> None:
        self._may_yield = functools.cache(plan.fingerprints.codebase.may_yield)
        self._reviving = plan.reviving
        self._generators: set[Node] = set()
        self._kept: set[Node] = set()
        self._readers: dict[Node, _Readers] = collections.defaultdict(_Readers)
        self._readers_of_wide: dict[Node, _Readers] = collections.defaultdict(_Readers)
        self._requested = list(requested)
        self.keep_requested()

    def keep_requested(self) -> None:
        self._kept.update(source for source, _ in temporaries_read(self._requested))

    def keep(self, node: Node) -> None:
        self._kept.add(node)

    def watch(self, reader: Node, deps: Iterable[Node]) -> None:
        if reader.kind is not Kind.WRAPPER:
            deps = list(deps)
            for source, _ in temporaries_read([dep for dep in deps if not reads_all_of(reader, dep)], reader):
                self._readers[source].left.append(reader)
            for dep in deps:
                if reads_all_of(reader, dep):
                    self._watch_wide(reader, dep)
        if reader not in self._generators and reader.kind is Kind.TRACKED and reader.is_generator:
            self._generators.add(reader)
            self._hold_for_yields(reader)

    def _watch_wide(self, reader: Node, dep: Node) -> None:
        readers = self._readers_of_wide[dep]
        if readers.complete:
            for source in dict(temporaries_read([dep])):
                self._readers[source].left.append(readers)
        readers.left.append(reader)

    def _hold_for_yields(self, reader: Node) -> None:
        """The tasks that it will yield are not known yet. Keep what its code shows that they may need."""
        names = self._may_yield(type(reader.task))
        for source in filter(_has_temporary, upstream_of(reader.deps)):
            if type(source.task).__name__ in names:
                self._readers[source].left.append(reader)

    def release(self, nodes: Iterable[Node]) -> None:
        """Delete the temporary outputs of those of these nodes that nobody still needs."""
        unread = [node for node in nodes if not node.is_wide or self._readers_of_wide[node].complete]
        for source in filter(_has_temporary, without_wrappers(unread)):
            if source.complete and self._readers[source].complete and source not in self._kept:
                _remove_temporary_outputs(source)
                self._reviving.forget(source)


def _remove_temporary_outputs(node: Node) -> None:
    if node.record and node.record.holds_moved_files:
        return
    spent = [item for item in node.outputs if item.temporary and not item.protected and not item.dispensable]
    for artifact in spent:
        if artifact.exists():
            artifact.remove()
    if node.record and spent == node.outputs:
        for name, _ in node.record.sidecars:
            remove_path(name)
