"""Which files tasks have made, in this graph or in any earlier run."""

import os

from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import folder
from contrib.engine.planning.graph import Graph, Node
from contrib.engine.state.journal import Journal, Record


class MadeFiles:
    def __init__(self, journal: Journal, graph: Graph) -> None:
        self._journal, self._graph = journal, graph
        self._names: set[str] | None = None
        self._sidecars: dict[str, str] | None = None

    def add(self, record: Record) -> None:
        if self._names is not None:
            self._add_names(self._names, record)
        if self._sidecars is not None:
            self._sidecars.update((name, record.key) for name, _ in record.sidecars)

    @staticmethod
    def _add_names(names: set[str], record: Record) -> None:
        for name, _ in (*record.outputs, *record.sidecars):
            while name and name not in names:
                names.add(name)
                name = name.rpartition("/")[0]

    def is_made(self, name: str) -> bool:
        """Say whether this is an output, a folder that holds one, or a folder of our own."""
        if self._names is None:
            self._names = set()
            for kind in ("state", "logs", "cache", "scratch", "results"):
                self._names.add(file_name(folder(kind)))
            for record in self._journal.records.values():
                self._add_names(self._names, record)
        return name in self._names or self._graph.is_made(name)

    def sidecar_owner(self, name: str) -> str | None:
        """Return the key of the task that last left this file beside its outputs."""
        if self._sidecars is None:
            records = self._journal.records.values()
            self._sidecars = {name: record.key for record in records for name, _ in record.sidecars}
        return self._sidecars.get(name)

    def maker(self, name: str) -> Node | None:
        return self._graph.maker(name) or self._graph.nodes.get(self.sidecar_owner(name) or "")

    def makers_of(self, name: str, reader: Node) -> list[Node]:
        """Return the maker of a file. For "FOLDER/", return the tasks of other families that write in it."""
        if name.endswith("/"):
            return [node for node in self._graph.makers_in(name[:-1]) if node.family != reader.family]
        maker = self.maker(name)
        return [maker] if maker else []

    def is_spent(self, name: str) -> bool:
        """Say whether this file belonged to a temporary output, and has been removed."""
        if os.path.lexists(name):
            return False
        maker = self.maker(name)
        return maker is not None and any(artifact.temporary for artifact in maker.outputs)
