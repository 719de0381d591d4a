"""Tasks that are ready to start wait here, most urgent first, until their cluster has room.

A task with Luigi's `resources` must be granted them before it joins the queue.
"""

import collections
import heapq
import itertools
import time
from collections.abc import Iterator

from contrib.engine.planning.graph import Graph, Kind, Node, State
from contrib.engine.run.executors import Executors
from contrib.engine.run.turn import Turn
from contrib.engine.scheduler.schedulers import Schedulers
from contrib.errors import UserError

_PATIENCE_WITH_SCHEDULER = 600
_ASK_EVERY = 0.5


class ReadyQueue:
    def __init__(self, graph: Graph, schedulers: Schedulers, executors: Executors, priority: dict[Node, float]) -> None:
        self._graph, self._schedulers, self._executors, self._priority = graph, schedulers, executors, priority
        self.wanting_resources: dict[Node, Turn] = {}
        self._queues: dict[str, list[tuple[float, int, Turn]]] = collections.defaultdict(list)
        """A heap for each cluster."""
        self._batches: dict[str, list[Turn]] = {}
        """Plain tasks that Luigi's `batch_method` can combine. Only the first of each list is in a heap."""
        self._serial = itertools.count()
        self._ask_at = 0.0
        self._stalled_since: float | None = None

    def offer(self, turn: Turn) -> None:
        """Add a task that no other task holds back any more."""
        if self._schedulers.must_wait_for_resources(turn.node):
            self.wanting_resources[turn.node] = turn
            self._schedulers.request(turn.node, self._urgency(turn))
            self.ask_again()
        else:
            self._admit(turn)

    def _admit(self, turn: Turn) -> None:
        if key := _batch_key(turn):
            batch = self._batches.setdefault(key, [])
            batch.append(turn)
            if len(batch) > 1:
                return
        self.enqueue(turn)

    def enqueue(self, turn: Turn) -> None:
        heapq.heappush(self._queues[turn.cluster], (-self._urgency(turn), next(self._serial), turn))

    def _urgency(self, turn: Turn) -> float:
        return self._priority.get(turn.node, 0)

    def has_queued(self) -> bool:
        return any(self._queues.values())

    def startable(self) -> Iterator[Turn]:
        """Yield tasks for as long as their clusters have room."""
        self._ask_for_resources()
        for cluster, queue in list(self._queues.items()):
            while queue and self._executors[cluster].has_room(queue[0][2].request):
                turn = heapq.heappop(queue)[2]
                yield self._combined(turn) if self._batches else turn

    def _combined(self, first: Turn) -> Turn:
        """Combine a task with those that can share its batch, as Luigi would."""
        key = _batch_key(first)
        if not key or self._batches.get(key, [None])[0] is not first:
            return first
        task = first.node.task
        batch = self._batches.pop(key)
        size = int(min(task.max_batch_size, len(batch)))
        for later in batch[size:]:
            self._admit(later)
        members = [turn.node for turn in batch[:size]]
        texts = [member.task.to_str_params() for member in members]
        batched = {name: [text[name] for text in texts] for name in task.batch_param_names()}
        node = self._graph.node(type(task).from_str_params(texts[0] | batched))
        node.set(State.STALE)
        return Turn(node, first.cluster, first.request, [member for member in members if member is not node])

    # Resources

    def ask_again(self) -> None:
        """Something has changed that may let the scheduler grant more."""
        self._ask_at = 0

    def should_ask(self) -> bool:
        """Ask only for a task that could start at once, since it holds its resources from then on."""
        if not self.wanting_resources or time.monotonic() < self._ask_at:
            return False
        return any(map(self._would_be_next, self.wanting_resources.values()))

    def _would_be_next(self, turn: Turn) -> bool:
        queue = self._queues[turn.cluster]
        if queue and self._urgency(queue[0][2]) >= self._urgency(turn):
            return False
        return self._executors[turn.cluster].has_room()

    def _ask_for_resources(self) -> None:
        while self.should_ask():
            node = self._schedulers.grant()
            if node is None:
                self._ask_at = time.monotonic() + _ASK_EVERY
                return
            self._stalled_since = None
            if node in self.wanting_resources:
                self._admit(self.wanting_resources.pop(node))

    def hopeless(self) -> dict[Node, str]:
        """Nothing runs and nothing is granted. Withdraw the tasks that never will be, and return each one's cause."""
        central = self._schedulers.central
        if self._stalled_since is None:
            self._stalled_since = time.monotonic()
            if not (central and central.lost):
                return self._withdraw_too_greedy()
        stalled = time.monotonic() - self._stalled_since
        if central and stalled > 3:
            state = "is down; waiting for it" if central.lost else "says that others hold the resources; waiting"
            self._executors.context.note(f"The scheduler at {central.shown} {state}.")
            if central.lost and stalled > _PATIENCE_WITH_SCHEDULER:
                raise UserError(f"The scheduler at {central.shown} has been down for ten minutes.")
        return {}

    def _withdraw_too_greedy(self) -> dict[Node, str]:
        totals = self._schedulers.totals()
        causes = {}
        for node in self.wanting_resources:
            for name, amount in node.task.process_resources().items():
                total = totals.get(name, 1)
                if amount > total:
                    causes[node] = f"it needs {amount} of the resource {name!r}; [resources] allows {total}"
        for node in causes:
            del self.wanting_resources[node]
        return causes


def _batch_key(turn: Turn) -> str:
    """Return a text that is equal for tasks that can be combined, and empty for a task that cannot."""
    node, task = turn.node, turn.node.task
    if node.kind is not Kind.PLAIN or not task.batchable or turn.yielded:
        return ""
    fixed = [item for item in task.to_str_params().items() if item[0] not in task.batch_param_names()]
    return repr([node.family, fixed])
