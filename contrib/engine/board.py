"""Luigi's scheduler, as the driver uses it: told about tasks, and asked in bulk which may start.

The journal is the truth and the scheduler is told. Ids carry a tag for the run, so that nothing another run or project
left there can affect this one.
"""

import getpass
import os
import time
from collections.abc import Iterable
from typing import Any

from luigi.parameter import ParameterVisibility

from contrib.engine import luigi_private
from contrib.engine.central import Central
from contrib.engine.graph import Kind, Node, State
from contrib.engine.messages import Letter

_SCOPE = "greenpipe_run"
_CENTRAL_BATCH = 2000
"""luigid searches all claimed tasks at each report, so larger batches make it quadratic."""
_STATUS_OF = {State.FRESH: "DONE", State.DONE: "DONE", State.FAILED: "FAILED", State.BROKEN: "UNKNOWN"}


class Board:
    def __init__(self, run: str, central: Central | None, workers: int) -> None:
        self.central = central
        self._run = run
        self._worker = f"greenpipe-{run}"
        self._info = {"workers": workers, "host": os.uname()[1], "pid": os.getpid(), "folder": os.getcwd()}
        self._scheduler: Any = luigi_private.remote_scheduler(central.request) if central else None
        self._ids: dict[Node, str] = {}
        self._nodes: dict[str, Node] = {}
        self._told: dict[Node, list[Node]] = {}
        self._batchers: set[str] = set()
        self._running: dict[Node, str | None] = {}
        self._claimed: set[Node] = set()
        self._explained: dict[Node, str] = {}
        self._pinged = time.monotonic()
        self.stopping = False
        """Someone has disabled this worker in the web view."""

    def _id(self, node: Node) -> str:
        if node not in self._ids:
            identity = f"{node.task.task_id}_{self._run}"
            identity += f"_{len(self._ids)}" if identity in self._nodes else ""
            self._ids[node], self._nodes[identity] = identity, node
        return self._ids[node]

    def _introduce(self, first: Node) -> None:
        self._scheduler = self._scheduler or luigi_private.embedded_scheduler()
        info = {**self._info, "username": getpass.getuser(), "first_task": self._id(first)}
        self._scheduler.add_worker(self._worker, info)

    def show(self, nodes: Iterable[Node]) -> None:
        """Put nodes in the web view. The embedded scheduler has none, and is slower for each task that it holds."""
        if self.central:
            nodes = list(nodes)
            known = {*nodes, *self._told}
            for node in nodes:
                self._tell(node, [other for other in (*node.upstream, *node.after, *node.waits) if other in known])

    def _tell(self, node: Node, deps: list[Node]) -> None:
        if not self._told:
            self._introduce(node)
        task, details = node.task, luigi_private.scheduling_details(node.task)
        values = task.to_str_params(only_public=True) if self.central else dict(node.parameters)
        if node.family not in self._batchers:
            self._batchers.add(node.family)
            limit = _CENTRAL_BATCH if self.central else 1 << 60
            self._scheduler.add_task_batcher(self._worker, node.family, list(values), limit)
        status = _STATUS_OF.get(node.state, "PENDING")
        if node in self._told and status == "PENDING":  # a task that was DONE ten seconds ago would stay so
            self._scheduler.add_task(worker=self._worker, task_id=self._id(node), status="UNKNOWN", runnable=False)
        self._told[node] = deps
        self._scheduler.add_task(
            worker=self._worker,
            task_id=self._id(node),
            status=status,
            deps=[self._id(dep) for dep in deps],
            runnable=node.kind is not Kind.EXTERNAL,
            priority=task.priority,
            family=node.family,
            module=task.task_module,
            # Only tasks that agree on what is not batched are claimed together, which keeps other runs' tasks out.
            params={**values, _SCOPE: self._run},
            param_visibilities={_SCOPE: ParameterVisibility.HIDDEN.value},
            # A batch would count the resources of one member only.
            batchable=not details["resources"],
            expl=self._explained.get(node) or "\n".join(node.reasons) or None,
            **details,
        )

    def offer(self, node: Node) -> None:
        """Nothing holds this node back any more, as far as the driver knows."""
        deps = self._told.get(node)
        if node not in self._claimed and (not self.central or deps is None or not all(dep.complete for dep in deps)):
            self._tell(node, [dep for dep in deps or [] if dep.complete] if self.central else [])

    def claim(self) -> list[Node]:
        """The next tasks that the scheduler lets this run start: one, or all that are ready in a family."""
        answer = self._scheduler.get_work(worker=self._worker, host=self._info["host"])
        if answer is None:
            return []
        self.stopping |= answer.get("worker_state") == "disabled"
        ids = answer.get("batch_task_ids") or filter(None, [answer["task_id"]])
        nodes = [self._nodes[identity] for identity in ids]
        self._claimed.update(nodes)
        return nodes

    def holds(self, node: Node) -> bool:
        return node in self._claimed

    def _report(self, node: Node, status: str, **more: Any) -> None:
        # With its own id as its batch, a member's end does not end the whole batch.
        identity, details = self._id(node), luigi_private.scheduling_details(node.task)
        alone = {} if details["resources"] else {"batch_id": identity}
        self._scheduler.add_task(
            worker=self._worker, task_id=identity, status=status, runnable=None, **alone, **details, **more
        )

    def started(self, node: Node, url: str | None = None) -> None:
        self._running[node] = url
        if self.central:
            self._report(node, "RUNNING", tracking_url=url)

    def ended(self, node: Node, explanation: str = "") -> None:
        url = self._running.pop(node, None)
        if explanation:
            self._explained[node] = explanation
        if node in self._claimed or (self.central and node in self._told):
            self._report(node, "DONE" if node.complete else "FAILED", expl=explanation or None, tracking_url=url)
        self._claimed.discard(node)

    def put_back(self, node: Node, waits: list[Node]) -> None:
        """A claimed node has turned out to need these first. Its resources are free meanwhile."""
        self._running.pop(node, None)
        self._claimed.discard(node)
        self._told[node] = [*self._told.get(node, []), *waits] if self.central else []
        self._report(node, "PENDING", new_deps=[self._id(other) for other in (waits if self.central else waits[:1])])

    def pass_on(self, node: Node, kind: str, value: Any) -> None:
        """A running task's call to the scheduler."""
        identity = self._id(node)
        if kind == "decrease_resources":
            self._scheduler.decrease_running_task_resources(identity, value)
        elif not self.central:
            return
        elif kind == "tracking_url":
            self.started(node, value)
        elif kind == "status_message":
            self._scheduler.set_task_status_message(identity, value)
        elif kind == "progress_percentage":
            self._scheduler.set_task_progress_percentage(identity, value)
        elif kind == "response":
            self._scheduler.add_scheduler_message_response(identity, *value)

    def totals(self) -> dict[str, int]:
        return {entry["name"]: entry["num_total"] for entry in self._scheduler.resource_list() or []}

    def keep_in_touch(self) -> list[tuple[Node, Letter]]:
        """Once a second: say that the run lives, and bring a restarted scheduler up to date. Gives tasks' letters."""
        silence = time.monotonic() - self._pinged
        if not self.central or not self._told or silence < 1:
            return []
        self._pinged = time.monotonic()
        # A scheduler forgets a worker that was suspended for a minute.
        if (self.central.lost or silence > 30) and self.central.reconnect():
            self._tell_again()
        if not self.central.is_idle():
            return []
        messages = (self._scheduler.ping(worker=self._worker) or {}).get("rpc_messages", [])
        letters = [message["kwargs"] for message in messages if message["name"] == "dispatch_scheduler_message"]
        return [
            (self._nodes[letter["task_id"]], Letter(letter["message_id"], letter["content"]))
            for letter in letters
            if letter["task_id"] in self._nodes
        ]

    def _tell_again(self) -> None:
        told, self._told = self._told, {}
        self._batchers.clear()
        for node, deps in told.items():
            self._tell(node, deps)
            if node in self._claimed:  # or it would be handed out again
                self._scheduler.add_task(
                    worker=self._worker,
                    task_id=self._id(node),
                    status="RUNNING",
                    tracking_url=self._running.get(node),
                    **luigi_private.scheduling_details(node.task),
                )

    def close(self) -> None:
        if self.central:
            for node in list(self._claimed):
                self.ended(node, "The run was stopped.")
            self.central.close()
