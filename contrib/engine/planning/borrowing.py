"""A task may read another task's output without requiring that task. We then treat it as if it did."""

from collections.abc import Iterable

from contrib.engine.planning.graph import Node, upstream_of
from contrib.engine.planning.made_files import MadeFiles


class Borrowing:
    def __init__(self, made: MadeFiles) -> None:
        self._made = made
        self._above: dict[Node, set[Node]] = {}

    def follows(self, later: Node, node: Node) -> bool:
        """Say whether `later` needs `node`, so that `node` cannot wait for it."""
        if later not in self._above:
            self._above[later] = set(upstream_of([later]))
        return node in self._above[later]

    def add_edges(self, node: Node, makers: Iterable[Node]) -> list[Node]:
        """Make a node wait for these from now on. Return those that are new to it."""
        new = [maker for maker in dict.fromkeys(makers) if maker not in node.implied and not self.follows(maker, node)]
        for maker in new:
            node.imply(maker)
        if new:
            self._above = {later: above for later, above in self._above.items() if node not in above}
        return new

    def restore_edges(self, nodes: Iterable[Node]) -> bool:
        """Add the edges that earlier runs have found. Return whether any is new."""
        found = False
        for node in nodes:
            if node.record and node.record.borrowed:
                makers = [maker for name in node.record.borrowed for maker in self._made.makers_of(name, node)]
                found |= bool(self.add_edges(node, makers))
        return found
