"""Luigi's schedulers, as the driver uses them: told about tasks, and asked in bulk which may start.

The embedded scheduler hands out tasks a family at a time. A central one, if there is one, shows each task as it really
is, pauses the run, and hands out the tasks that need resources, since it knows what other runs hold.
"""

import contextlib
import math
from collections.abc import Iterable
from typing import Any

from contrib.engine import luigi_private
from contrib.engine.central import Central
from contrib.engine.graph import Kind, Node, State
from contrib.engine.messages import Letter
from contrib.engine.mirror import Card, Mirror, as_text
from contrib.engine.naming import digest_of
from contrib.engine.secrecy import fit_to_share, masked_urls, private_values
from contrib.engine.settings import folder

_WORKER = "greenpipe"
_LONGEST_TEXT = 20_000
_FAILED = (State.FAILED, State.BROKEN, State.MISSING)


class _Embedded:
    """It is told only of tasks that are ready, because it is slower for each task that it holds."""

    def __init__(self, workers: int) -> None:
        self.scheduler = luigi_private.embedded_scheduler()
        self.scheduler.add_worker(_WORKER, {"workers": workers})
        self.ids: dict[Node, str] = {}
        self._nodes: list[Node] = []
        self._batchers: set[str] = set()

    def offer(self, node: Node) -> None:
        if node.family not in self._batchers:
            self._batchers.add(node.family)
            self.scheduler.add_task_batcher(_WORKER, node.family, ["id"], math.inf)
        # A new id each time, since Luigi ignores an offer of a task that has just ended.
        identity = self.ids[node] = str(len(self._nodes))
        self._nodes.append(node)
        resources = node.task.process_resources()
        self.scheduler.add_task(
            worker=_WORKER,
            task_id=identity,
            priority=node.task.priority,
            family=node.family,
            params={"id": identity},
            resources=resources,
            batchable=not resources,  # a batch would count the resources of one member only
        )

    def claim(self) -> list[Node]:
        answer = self.scheduler.get_work(worker=_WORKER)
        return [
            self._nodes[int(identity)] for identity in answer.get("batch_task_ids") or [answer["task_id"]] if identity
        ]

    def release(self, node: Node) -> None:
        if identity := self.ids.pop(node, None):
            self.scheduler.add_task(worker=_WORKER, task_id=identity, status="DONE", runnable=False)


class Board:
    def __init__(self, run: str, central: Central | None, workers: int) -> None:
        self.central = central
        self._embedded = _Embedded(workers)
        self._mirror = Mirror(central, run, folder("state")) if central else None
        self._cards: dict[Node, Card] = {}
        self._nodes: dict[Card, Node] = {}
        self._messages: dict[Node, dict[str, str]] = {}
        self._claimed: set[Node] = set()
        self._wanting: set[Node] = set()
        self.stopping = False
        """Someone has disabled this worker in the web view."""
        self.paused = bool(central and central.paused)

    def _card(self, mirror: Mirror, node: Node) -> Card:
        if node not in self._cards:
            task = node.task
            facts = {
                "family": as_text(node.family),
                "module": task.task_module,
                "params": {name: masked_urls(str(text)) for name, text in task.to_str_params(only_public=True).items()},
                "priority": task.priority,
                "accepts_messages": bool(task.accepts_messages),
            }
            resources = task.process_resources() if node.kind in (Kind.OURS, Kind.PLAIN) else {}
            # Luigi's id begins with the parameters' values.
            name = f"{node.family}_{digest_of(node.key)}" if masked_urls(node.key) != node.key else task.task_id
            card = mirror.add(name, facts, resources, external=node.kind is Kind.EXTERNAL)
            self._cards[node], self._nodes[card] = card, node
        return self._cards[node]

    def show(self, nodes: Iterable[Node]) -> None:
        """Put nodes in the web view as they stand."""
        if mirror := self._mirror:
            cards = {node: self._card(mirror, node) for node in nodes}
            for node, card in cards.items():
                card.untouched &= node.complete
                card.status = "DONE" if node.complete else "FAILED" if node.state in _FAILED else "PENDING"
                card.explanation = card.explanation or masked_urls(
                    "\n".join(node.reasons if node.state in _FAILED else ())
                )
                self._link(node, card, node.waits)
            mirror.post(list(cards.values()))

    def show_unchanged(self, requested: list[Node], nodes: list[Node]) -> None:
        """After a run with nothing to do, the rest needs showing only if no finished run has left it on the page."""
        self.show(requested)
        if self._mirror and not all(self._mirror.is_shown_done(self._cards[node]) for node in requested):
            self.show(nodes)

    def _link(self, node: Node, card: Card, waits: Iterable[Node]) -> None:
        # Luigi would show a task that is only ordered after a failed one as failed upstream.
        needs = [*node.upstream, *(other for other in waits if other not in node.after or card.resources)]
        card.deps = [self._cards[other] for other in dict.fromkeys(needs) if other in self._cards]

    def _change(self, node: Node, **changes: Any) -> None:
        if mirror := self._mirror:
            card = self._card(mirror, node)
            card.untouched = False
            for name, value in changes.items():
                setattr(card, name, value)
            mirror.changed(card)

    def offer(self, node: Node) -> None:
        """Nothing holds this node back any more, as far as the driver knows."""
        if self._mirror and self._card(self._mirror, node).resources:
            self._wanting.add(node)
            self._change(node, status="PENDING", ready=True)
        else:
            self._embedded.offer(node)

    def claim(self) -> list[Node]:
        """The next tasks that may start: one, or all that are ready in a family."""
        nodes = self._embedded.claim()
        if not nodes and self._mirror and self._wanting and (card := self._mirror.grant()):
            nodes = [self._nodes[card]]
            self._wanting.difference_update(nodes)
        self._claimed.update(nodes)
        return nodes

    def holds(self, node: Node) -> bool:
        return node in self._claimed

    def _release(self, node: Node) -> None:
        self._claimed.discard(node)
        self._wanting.discard(node)
        self._embedded.release(node)

    def started(self, node: Node, cluster: str = "local") -> None:
        """On a cluster it is pending until a job takes it, unless it holds resources meanwhile."""
        if self._mirror:
            queued = cluster != "local"
            running = not queued or self._card(self._mirror, node).resources
            self._change(node, status="RUNNING" if running else "PENDING", explanation="")
            if queued:
                self._say(node, "job", f"queued on {cluster}")

    def ended(self, node: Node, explanation: str = "") -> None:
        self._release(node)
        if card := self._cards.get(node):
            self._link(node, card, ())
            status = "DONE" if node.complete else "FAILED"
            explanation = explanation and fit_to_share(explanation, private_values(node.task))[-_LONGEST_TEXT:]
            self._change(node, status=status, ready=False, explanation=explanation)

    def put_back(self, node: Node, waits: list[Node]) -> None:
        """A claimed node has turned out to need these first. Its resources are free meanwhile."""
        self._release(node)
        if card := self._cards.get(node):
            self._link(node, card, waits)
            self._change(node, status="PENDING")

    def _say(self, node: Node, kind: str, text: object) -> None:
        lines = self._messages.setdefault(node, {"job": ""})
        lines[kind] = str(text or "")[:_LONGEST_TEXT]
        self._change(node, message="\n".join(filter(None, lines.values())))

    def pass_on(self, node: Node, kind: str, value: Any) -> None:
        """A running task's call to the scheduler, or with "job" the name of the cluster job that has taken it."""
        mirror, card = self._mirror, self._cards.get(node)
        if kind == "decrease_resources" and node in self._embedded.ids:
            self._embedded.scheduler.decrease_running_task_resources(self._embedded.ids[node], value)
        elif not mirror or not card:
            return
        elif kind == "decrease_resources":
            amounts = {as_text(name): amount for name, amount in value.items()}
            mirror.tell("decrease_running_task_resources", card, decrease_resources=amounts)
        elif kind == "tracking_url" and str(value).lower().startswith(("http://", "https://")):
            self._change(node, url=str(value))
        elif kind in ("job", "status_message"):
            self._say(node, kind, value if kind == "job" else fit_to_share(str(value or ""), private_values(node.task)))
            if node in self._claimed:
                self._change(node, status="RUNNING")
        elif kind == "progress_percentage":
            with contextlib.suppress(TypeError, ValueError):
                self._change(node, progress=round(float(value), 1) if math.isfinite(float(value)) else None)
        elif kind == "response":
            mirror.tell("add_scheduler_message_response", card, message_id=value[0], response=as_text(value[1]))

    def totals(self) -> dict[str, int]:
        if self._mirror:
            return self._mirror.totals()
        return {entry["name"]: entry["num_total"] for entry in self._embedded.scheduler.resource_list()}

    def keep_in_touch(self) -> list[tuple[Node, Letter]]:
        """Take in what has been asked in the web view. Gives tasks' letters."""
        if not self._mirror or not self.central:
            return []
        self.paused, self.stopping = self.central.paused, self._mirror.disabled
        letters = [self._mirror.letters.popleft() for _ in range(len(self._mirror.letters))]
        return [(self._nodes[card], letter) for card, letter in letters]

    def close(self) -> None:
        if self._mirror:
            for node, card in self._cards.items():
                if card.status == "RUNNING":
                    self._change(node, status="FAILED", explanation="The run was stopped.")
            self._mirror.close()
