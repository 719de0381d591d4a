"""Deleting each temporary output once everything that reads it has succeeded."""

from collections.abc import Iterable

from contrib.engine.planning.graph import Kind, Node, without_wrappers


def _has_temporary(node: Node) -> bool:
    return node.kind is Kind.TRACKED and any(artifact.temporary for artifact in node.outputs)


class Temporaries:
    def __init__(self, requested: Iterable[Node]) -> None:
        self._kept = set(without_wrappers(requested))
        self._readers: dict[Node, list[Node]] = {}

    def keep(self, node: Node) -> None:
        self._kept.add(node)

    def watch(self, reader: Node, deps: Iterable[Node]) -> None:
        if reader.kind is not Kind.WRAPPER:
            for source in filter(_has_temporary, without_wrappers(deps)):
                self._readers.setdefault(source, []).append(reader)

    def release(self, nodes: Iterable[Node]) -> None:
        """Delete the temporary outputs of those of these nodes that nobody still needs."""
        for source in filter(_has_temporary, without_wrappers(nodes)):
            readers = self._readers.get(source, [])
            while readers and readers[-1].complete:
                readers.pop()
            if source.complete and not readers and source not in self._kept:
                for artifact in source.outputs:
                    if artifact.temporary and not artifact.protected and artifact.exists():
                        artifact.remove()
