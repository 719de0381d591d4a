"""Which files tasks have made, in this graph or in any earlier run."""

import functools
import os

from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import folder
from contrib.engine.planning.graph import Graph, Node
from contrib.engine.state.entries import Record
from contrib.engine.state.file_makers import FileMakers
from contrib.engine.state.journal import Journal
from contrib.engine.state.journal_index import By


class MadeFiles:
    def __init__(self, journal: Journal, graph: Graph) -> None:
        self._graph = graph
        self._makers = {by: FileMakers(journal, by) for by in (By.OUTPUT, By.FOLDER, By.SIDECAR)}

    def add(self, record: Record) -> None:
        for makers in self._makers.values():
            makers.add(record)

    @functools.cached_property
    def _own_folders(self) -> set[str]:
        return {file_name(folder(kind)) for kind in ("state", "logs", "cache", "scratch", "results")}

    def is_made(self, name: str) -> bool:
        """Say whether this is an output, a folder that holds one, or a folder of our own."""
        if self._graph.is_made(name) or name in self._own_folders:
            return True
        return any(makers.get(name) for makers in self._makers.values())

    def sidecar_owner(self, name: str) -> str | None:
        """Return the key of the task that last left this file beside its outputs."""
        record = self._makers[By.SIDECAR].get(name)
        return record.key if record else None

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
