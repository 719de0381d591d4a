"""Deleting each temporary output once everything that reads it has succeeded."""

import functools
from collections.abc import Iterable

from contrib.engine.planning.graph import Kind, Node, temporaries_read, upstream_of, without_wrappers
from contrib.engine.tracking.task_code import Codebase
from contrib.files import remove_path


def _has_temporary(node: Node) -> bool:
    return node.kind is Kind.TRACKED and any(artifact.temporary for artifact in node.outputs)


class Temporaries:
    def __init__(self, requested: Iterable[Node], codebase: Codebase) -> None:
        self._may_yield = functools.cache(codebase.may_yield)
        self._generators: set[Node] = set()
        self._kept: set[Node] = set()
        self._readers: dict[Node, list[Node]] = {}
        self._requested = list(requested)
        self.keep_requested()

    def keep_requested(self) -> None:
        self._kept.update(source for source, _ in temporaries_read(self._requested))

    def keep(self, node: Node) -> None:
        self._kept.add(node)

    def watch(self, reader: Node, deps: Iterable[Node]) -> None:
        if reader.kind is not Kind.WRAPPER:
            for source, _ in temporaries_read(deps, reader):
                self._readers.setdefault(source, []).append(reader)
        if reader not in self._generators and reader.kind is Kind.TRACKED and reader.is_generator:
            self._generators.add(reader)
            self._hold_for_yields(reader)

    def _hold_for_yields(self, reader: Node) -> None:
        """The tasks that it will yield are not known yet. Keep what its code shows that they may need."""
        names = self._may_yield(type(reader.task))
        for source in filter(_has_temporary, upstream_of(reader.deps)):
            if type(source.task).__name__ in names:
                self._readers.setdefault(source, []).append(reader)

    def release(self, nodes: Iterable[Node]) -> None:
        """Delete the temporary outputs of those of these nodes that nobody still needs."""
        for source in filter(_has_temporary, without_wrappers(nodes)):
            readers = self._readers.get(source, [])
            while readers and readers[-1].complete:
                readers.pop()
            if source.complete and not readers and source not in self._kept:
                _remove_temporary_outputs(source)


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
