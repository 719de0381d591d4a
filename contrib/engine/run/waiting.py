"""Which tasks of a run still wait for others, and which are free to start."""

from collections.abc import Iterable

from contrib.engine.planning.graph import Node, State

_HOPELESS = (State.FAILED, State.BLOCKED, State.MISSING, State.BROKEN)


class WaitingTasks:
    def __init__(self) -> None:
        self.open: dict[Node, int] = {}
        """The nodes that have not ended, each with the number that it waits for."""
        self.freed: list[Node] = []
        self.blocked: list[Node] = []
        self._waiters: dict[Node, list[Node]] = {}
        self.priority: dict[Node, float] = {}

    def unlisted(self, nodes: Iterable[Node]) -> list[Node]:
        """Return the incomplete nodes that have not been added yet, among these and all that they wait for."""
        found = dict.fromkeys(node for node in nodes if not node.complete and node not in self.open)
        stack = list(found)
        while stack:
            node = stack.pop()
            if node.state in _HOPELESS:
                continue
            for other in node.waits:
                if not other.complete and other not in self.open and other not in found:
                    found[other] = None
                    stack.append(other)
        return list(found)

    def add(self, nodes: list[Node]) -> None:
        hopeful = [node for node in nodes if node.state not in _HOPELESS]
        self.open.update(dict.fromkeys(hopeful, 1))
        for node in hopeful:
            if node.task.priority:
                self._raise_priority(node, node.task.priority)
        for node in hopeful:
            if node in self.open:
                self.hold(node, node.waits)

    def _raise_priority(self, node: Node, priority: float) -> None:
        """As in Luigi, what an urgent task waits for is as urgent."""
        self.priority[node] = max(priority, self.priority.get(node, priority))
        stack = list(node.waits)
        while stack:
            other = stack.pop()
            if self.priority.get(other, other.task.priority) < priority:
                self.priority[other] = priority
                stack += other.waits

    def hold(self, node: Node, waits: Iterable[Node]) -> None:
        """Keep a node until these have ended."""
        unfinished = [other for other in dict.fromkeys(waits) if not other.complete]
        if any(other not in self.open and self._needs(node, other) for other in unfinished):
            self._block(node)
            self.end(node)
            return
        unfinished = [other for other in unfinished if other in self.open]
        self.open[node] = len(unfinished)
        for other in unfinished:
            self._waiters.setdefault(other, []).append(node)
        if not unfinished:
            self.freed.append(node)

    @staticmethod
    def _needs(node: Node, other: Node) -> bool:
        return other not in node.after or other in node.upstream

    def _block(self, node: Node) -> None:
        node.set(State.BLOCKED, node.reasons)
        self.blocked.append(node)

    def end(self, node: Node) -> None:
        """Note that a node is complete or has failed. Free or block the nodes that wait for it."""
        stack = [node]
        self.open.pop(node, None)
        while stack:
            ended = stack.pop()
            for waiter in self._waiters.pop(ended, ()):
                if waiter not in self.open:
                    continue
                if not ended.complete and self._needs(waiter, ended):
                    self._block(waiter)
                    del self.open[waiter]
                    stack.append(waiter)
                    continue
                self.open[waiter] -= 1
                if not self.open[waiter]:
                    self.freed.append(waiter)
