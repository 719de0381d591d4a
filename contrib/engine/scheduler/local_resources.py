"""Granting Luigi's `resources` when there is no central scheduler. A scheduler inside this process keeps the count."""

import luigi.scheduler

from contrib.engine.planning.graph import Node

_WORKER = "greenpipe"


class LocalResources:
    def __init__(self) -> None:
        self._scheduler = luigi.scheduler.Scheduler(record_task_history=False)
        self._ids: dict[Node, str] = {}
        self._nodes: list[Node] = []

    def request(self, node: Node, priority: float) -> None:
        # A new id each time, since Luigi ignores an offer of a task that has just ended.
        self._ids[node] = str(len(self._nodes))
        self._nodes.append(node)
        resources = node.task.process_resources()
        self._scheduler.add_task(worker=_WORKER, task_id=self._ids[node], priority=priority, resources=resources)

    def grant(self) -> Node | None:
        """Return the most urgent task whose resources are free. It holds them until `release`."""
        identity = self._scheduler.get_work(worker=_WORKER)["task_id"]
        if identity is None:
            return None
        return self._nodes[int(identity)]

    def decrease(self, node: Node, amounts: dict[str, int]) -> None:
        if node in self._ids:
            self._scheduler.decrease_running_task_resources(self._ids[node], amounts)

    def release(self, node: Node) -> None:
        if node in self._ids:
            self._scheduler.add_task(worker=_WORKER, task_id=self._ids.pop(node), status="DONE", runnable=False)

    def totals(self) -> dict[str, int]:
        return {entry["name"]: entry["num_total"] for entry in self._scheduler.resource_list()}
