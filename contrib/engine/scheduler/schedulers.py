"""The driver's link to Luigi's schedulers.

A central scheduler, if there is one, shows each task, can pause the run, and grants `resources`, because it knows what
other runs hold. Without one, `LocalResources` grants them. A task with no resources never waits for a scheduler.
"""

import contextlib
import functools
import math
from collections.abc import Iterable
from typing import Any

from contrib.digests import digest_of
from contrib.engine.base.masking import fit_to_share, masked_urls, private_values
from contrib.engine.base.settings import folder
from contrib.engine.planning.graph import Kind, Node, State
from contrib.engine.scheduler.client import SchedulerClient
from contrib.engine.scheduler.local_resources import LocalResources
from contrib.engine.scheduler.web_view import WebView, WebViewRow, as_text
from contrib.engine.worker.messages import UserMessage

_LONGEST_TEXT = 20_000
_MOST_ROWS = 5000
"""Luigi's page cannot show more. In a larger run, a task gets a row only if it fails or needs the scheduler."""
_FAILED = (State.FAILED, State.BROKEN, State.MISSING)


class Schedulers:
    def __init__(self, run: str, central: SchedulerClient | None) -> None:
        self.central = central
        self._view = WebView(central, run, folder("state")) if central else None
        self._rows: dict[Node, WebViewRow] = {}
        self._nodes: dict[WebViewRow, Node] = {}
        self._status_lines: dict[Node, dict[str, str]] = {}
        self._holding: set[Node] = set()
        self._started: set[Node] = set()
        self._has_started = False
        self._is_large = False
        self.stopping = False
        """Someone has disabled this worker in the web view."""
        self.paused = bool(central and central.paused)

    @functools.cached_property
    def _local(self) -> LocalResources:
        return LocalResources()

    # Resources

    def must_wait_for_resources(self, node: Node) -> bool:
        return node.does_work and node not in self._holding and bool(node.task.process_resources())

    def request(self, node: Node, priority: float) -> None:
        """Ask for the resources of a node that is otherwise ready."""
        if self._view:
            self._change(node, status="PENDING", ready=True)
        else:
            self._local.request(node, priority)

    def grant(self) -> Node | None:
        """Return a node that has just been given its resources, if there is one."""
        if self._view:
            row = self._view.grant()
            node = self._nodes[row] if row else None
        else:
            node = self._local.grant()
        if node:
            self._holding.add(node)
        return node

    def _release(self, node: Node) -> None:
        self._started.discard(node)
        self._holding.discard(node)
        if "_local" in vars(self):
            self._local.release(node)

    def totals(self) -> dict[str, int]:
        return self._view.totals() if self._view else self._local.totals()

    # The web view

    def _row(self, view: WebView, node: Node) -> WebViewRow:
        if node in self._rows:
            return self._rows[node]
        task = node.task
        facts = {
            "family": as_text(node.family),
            "module": task.task_module,
            "params": {name: masked_urls(str(text)) for name, text in task.to_str_params(only_public=True).items()},
            "priority": task.priority,
            "accepts_messages": bool(task.accepts_messages),
        }
        resources = task.process_resources() if node.does_work else {}
        name = task.task_id
        if masked_urls(node.key) != node.key:  # Luigi's id begins with the parameters' values
            name = f"{node.family}_{digest_of(node.key)}"
        row = view.add(name, facts, resources, external=node.kind is Kind.EXTERNAL)
        self._rows[node] = row
        self._nodes[row] = node
        return row

    def _gets_row(self, node: Node) -> bool:
        if node in self._rows or (len(self._rows) < _MOST_ROWS and not self._is_large):
            return True
        if node.state in _FAILED:
            return len(self._rows) < 2 * _MOST_ROWS
        if node.complete or not node.does_work:
            return False
        return bool(node.task.accepts_messages or node.task.process_resources())

    def show(self, nodes: list[Node]) -> None:
        """Put nodes in the web view as they stand."""
        if not self._view:
            return
        self._is_large |= sum(not node.complete for node in nodes) > _MOST_ROWS
        rows = {node: self._row(self._view, node) for node in nodes if self._gets_row(node)}
        for node, row in rows.items():
            row.untouched &= node.complete
            if node.complete:
                row.status = "DONE"
            elif node.state in _FAILED:
                row.status = "FAILED"
                row.explanation = row.explanation or masked_urls("\n".join(node.reasons))
            else:
                row.status = "PENDING"
            self._link(node, row, node.waits)
        self._view.post(list(rows.values()))

    def show_unchanged(self, requested: list[Node], nodes: list[Node]) -> None:
        """Show a run that had nothing to do. If an earlier run left the graph on the page, the roots are enough."""
        self.show(requested)
        requested = [node for node in requested if node in self._rows]
        if self._view and not all(self._view.is_shown_done(self._rows[node]) for node in requested):
            self.show(nodes)

    def _link(self, node: Node, row: WebViewRow, waits: Iterable[Node]) -> None:
        # Luigi would show a task that is only ordered after a failed one as failed upstream.
        needs = [*node.upstream, *(other for other in waits if other not in node.after or row.resources)]
        row.deps = [self._rows[other] for other in dict.fromkeys(needs) if other in self._rows]

    def _change(self, node: Node, **changes: Any) -> None:
        if not self._view or not self._gets_row(node):
            return
        row = self._row(self._view, node)
        row.untouched = False
        for name, value in changes.items():
            setattr(row, name, value)
        self._view.changed(row)

    def started(self, node: Node, cluster: str = "local") -> None:
        """On a cluster, a task is shown as pending until a job takes it, unless it holds resources meanwhile."""
        if not self._view or not self._gets_row(node):
            return
        self._has_started = True
        self._started.add(node)
        is_queued = cluster != "local"
        status = "PENDING" if is_queued and node not in self._holding else "RUNNING"
        self._change(node, status=status, explanation="")
        if is_queued:
            self._set_status_line(node, "job", f"queued on {cluster}")

    def ended(self, node: Node, explanation: str = "") -> None:
        self._release(node)
        if node.state is State.FAILED and node not in self._rows:
            self.show([node])
        if node not in self._rows:
            return
        self._link(node, self._rows[node], ())
        if explanation:
            explanation = fit_to_share(explanation, private_values(node.task))[-_LONGEST_TEXT:]
        self._change(node, status="DONE" if node.complete else "FAILED", ready=False, explanation=explanation)

    def put_back(self, node: Node, waits: list[Node]) -> None:
        """A node has turned out to need these first. Its resources are free meanwhile."""
        self._release(node)
        if node in self._rows:
            self._link(node, self._rows[node], waits)
            self._change(node, status="PENDING")

    def _set_status_line(self, node: Node, kind: str, text: object) -> None:
        lines = self._status_lines.setdefault(node, {"job": ""})
        lines[kind] = str(text or "")[:_LONGEST_TEXT]
        self._change(node, message="\n".join(filter(None, lines.values())))

    def pass_on(self, node: Node, kind: str, value: Any) -> None:
        """Pass on a running task's call to the scheduler. The kind "job" names the cluster job that runs it."""
        view, row = self._view, self._rows.get(node)
        if not view or not row:
            if kind == "decrease_resources":
                self._local.decrease(node, value)
        elif kind == "decrease_resources":
            amounts = {as_text(name): amount for name, amount in value.items()}
            view.tell("decrease_running_task_resources", row, decrease_resources=amounts)
        elif kind == "tracking_url" and str(value).lower().startswith(("http://", "https://")):
            self._change(node, url=str(value))
        elif kind in ("job", "status_message"):
            self._set_status_line(node, kind, fit_to_share(str(value or ""), private_values(node.task)))
            if node in self._started:
                self._change(node, status="RUNNING")
        elif kind == "progress_percentage":
            with contextlib.suppress(TypeError, ValueError):
                percent = round(float(value), 1)
                self._change(node, progress=percent if math.isfinite(percent) else None)
        elif kind == "response":
            view.tell("add_scheduler_message_response", row, message_id=value[0], response=as_text(value[1]))

    def poll(self) -> list[tuple[Node, UserMessage]]:
        """Take in what the user has asked for in the web view. Return the messages for running tasks."""
        if not self._view or not self.central:
            return []
        self.paused = self.central.paused
        self.stopping = self._view.disabled
        messages = []
        while self._view.messages:
            row, message = self._view.messages.popleft()
            messages.append((self._nodes[row], message))
        return messages

    def close(self) -> None:
        if not self._view:
            return
        for node, row in self._rows.items():
            was_left_waiting = row.status == "PENDING" and node.state in (State.STALE, State.WAITING)
            if row.status == "RUNNING" or (was_left_waiting and self._has_started):
                self._change(node, status="FAILED", ready=False, explanation="The run was stopped.")
        if self._rows and all(node.complete for node in self._rows):
            self._view.forget_failures({as_text(node.family) for node in self._rows})
        self._view.close()
