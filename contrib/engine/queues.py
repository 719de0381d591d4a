"""Ready tasks on their way to a slot: offered to Luigi's scheduler, claimed from it in bulk, and queued by priority."""

import collections
import heapq
import itertools
import time
from collections.abc import Iterator

from contrib.engine.board import Board
from contrib.engine.fleet import Fleet
from contrib.engine.graph import Graph, Kind, Node, State
from contrib.engine.publish import Job
from contrib.errors import UserError

_PATIENCE_WITH_SCHEDULER = 600


class Queues:
    def __init__(self, graph: Graph, board: Board, fleet: Fleet, priority: dict[Node, float]) -> None:
        self._graph, self._board, self._fleet, self._priority = graph, board, fleet, priority
        self.offered: dict[Node, Job] = {}
        self._claimed: dict[str, list[tuple[float, int, Job]]] = collections.defaultdict(list)
        self._unclaimed: collections.Counter[str] = collections.Counter()
        self._most_urgent: dict[str, float] = {}
        self._serial = itertools.count()
        self._ask_at = 0.0
        self._stalled_since: float | None = None

    def offer(self, job: Job) -> None:
        if self._board.holds(job.node):
            self.enqueue(job)
            return
        self.offered[job.node] = job
        self._unclaimed[job.cluster] += 1
        priority = self._priority.get(job.node, 0)
        self._most_urgent[job.cluster] = max(priority, self._most_urgent.get(job.cluster, priority))
        self._board.offer(job.node)
        self.ask_again()

    def enqueue(self, job: Job) -> None:
        heapq.heappush(self._claimed[job.cluster], (-self._priority.get(job.node, 0), next(self._serial), job))

    def ask_again(self) -> None:
        """Something has changed that may let the scheduler grant more."""
        self._ask_at = 0

    def has_claimed(self) -> bool:
        return any(self._claimed.values())

    def should_ask(self) -> bool:
        """Each question sorts every pending task, so ask only when a slot would otherwise go to waste."""
        if not self.offered or time.monotonic() < self._ask_at:
            return False
        return any(
            count and (not (queue := self._claimed[cluster]) or -queue[0][0] < self._most_urgent[cluster])
            for cluster, count in self._unclaimed.items()
            if self._fleet[cluster].has_room()
        )

    def startable(self) -> Iterator[Job]:
        """Claim what the scheduler grants, and give jobs for as long as their clusters have room."""
        self._claim()
        for cluster, queue in list(self._claimed.items()):
            while queue and self._fleet[cluster].has_room(queue[0][2].request):
                yield heapq.heappop(queue)[2]

    def _take(self, node: Node) -> Job:
        job = self.offered.pop(node)
        self._unclaimed[job.cluster] -= 1
        return job

    def _claim(self) -> None:
        while self.should_ask():
            nodes = self._board.claim()
            if not nodes:  # held back by resources: ask again on a timer, or when something ends
                self._ask_at = time.monotonic() + 0.5
                return
            self._stalled_since = None
            for job in self._combined([self._take(node) for node in nodes if node in self.offered]):
                self.enqueue(job)
            if self._priority:
                self._most_urgent = dict.fromkeys(self._most_urgent, float("-inf"))
                for node, job in self.offered.items():
                    self._most_urgent[job.cluster] = max(self._priority.get(node, 0), self._most_urgent[job.cluster])

    def _combined(self, jobs: list[Job]) -> Iterator[Job]:
        """Plain tasks with a `batch_method` run as one combined task, as Luigi would have it."""
        groups: dict[str, list[Job]] = {}
        for job in jobs:
            task = job.node.task
            if job.node.kind is Kind.PLAIN and job.node.state is State.STALE and task.batchable and not job.yielded:
                rest = [item for item in task.to_str_params().items() if item[0] not in task.batch_param_names()]
                groups.setdefault(repr(rest), []).append(job)
            else:
                yield job
        for group in groups.values():
            task = group[0].node.task
            size = int(min(task.max_batch_size, len(group)))
            for members in (group[start : start + size] for start in range(0, len(group), size)):
                texts = [member.node.task.to_str_params() for member in members]
                batched = {name: [text[name] for text in texts] for name in task.batch_param_names()}
                node = self._graph.node(type(task).from_str_params(texts[0] | batched))
                node.set(State.STALE)
                others = [member.node for member in members if member.node is not node]
                yield Job(node, members[0].cluster, members[0].request, others)

    def hopeless(self) -> list[tuple[Node, str]]:
        """When nothing runs and nothing is granted: withdraw the tasks that never will be, each with the cause."""
        central, found = self._board.central, {}
        if self._stalled_since is None:
            self._stalled_since = time.monotonic()
            totals = None if central and central.lost else self._board.totals()
            for node in self.offered:
                for name, amount in node.task.process_resources().items():
                    if totals is not None and amount > (total := totals.get(name, 1)):
                        found[node] = f"it needs {amount} of the resource {name!r}; [resources] allows {total}"
        elif central and (stalled := time.monotonic() - self._stalled_since) > 3:
            held = "is down; waiting for it" if central.lost else "says that others hold the resources; waiting"
            self._fleet.site.note(f"The scheduler at {central.shown} {held}.")
            if central.lost and stalled > _PATIENCE_WITH_SCHEDULER:
                raise UserError(f"The scheduler at {central.shown} has been down for ten minutes.")
        return [(self._take(node).node, cause) for node, cause in found.items()]
