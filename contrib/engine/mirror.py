"""Keeps a central scheduler's picture of a run true, from a thread of its own.

The driver only changes cards. The thread sends what a card says by the time it gets to it, so a slow scheduler costs
the run nothing, and one that has forgotten everything is sent every card again.
"""

import collections
import contextlib
import getpass
import html
import json
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

import luigi.configuration

from contrib.engine.central import Central, Unreachable
from contrib.engine.claims import runs_in
from contrib.engine.messages import Letter
from contrib.engine.naming import digest_of

T = TypeVar("T")

_GATHERING = 0.1
"""Changes wait this long to be sent, so that a short task costs one call and not two."""
_HEAD_START = 3.0
"""After a restart, the time that other runs get to say again which resources they hold."""


def as_text(value: object) -> str:
    """For what Luigi's page takes as HTML: status messages, replies, and the names of families and resources."""
    return html.escape(str(value), quote=False)


@dataclass(eq=False, slots=True)
class Card:
    """What the web view should say of one task."""

    name: str
    """The same for this task in every run of this project."""
    facts: dict[str, Any]
    resources: dict[str, int]
    external: bool
    status: str = "PENDING"
    deps: list["Card"] = field(default_factory=list)
    explanation: str = ""
    url: str | None = None
    message: str | None = None
    progress: float | None = None
    ready: bool = False
    """It waits only for its resources."""
    untouched: bool = True
    """It has been up to date all through this run."""
    sticky: bool = False
    """The scheduler may have it as running or done, and would then ignore that it is pending."""
    sent: tuple[Any, Any, Any] = (None, None, None)


class Mirror:
    def __init__(self, central: Central, run: str, state: str) -> None:
        self._central, self._run, self._state = central, run, os.path.abspath(state)
        self._project = digest_of([os.uname()[1], os.path.realpath(state)])[:8]
        self._worker = f"{re.sub(r'[^A-Za-z0-9.-]', '-', os.path.basename(os.getcwd()))}-{run}"
        # Only this second worker asks for work, so that it is never handed a task that needs no resources.
        self._asker = f"{self._worker}-resources"
        self._totals = luigi.configuration.get_config().getintdict("resources") if central.own else {}
        self.cards: dict[str, Card] = {}
        self.letters: collections.deque[tuple[Card, Letter]] = collections.deque()
        self.disabled = False
        self._errands: collections.deque[Callable[[], object]] = collections.deque()
        self._news: collections.deque[Card] = collections.deque()
        self._backlog: collections.deque[Card] = collections.deque()
        self._introduced: set[str] = set()
        self._searched: set[str] = set()
        self._earlier: dict[str, dict[str, str]] = {}
        self._beat_at = self._grants_from = 0.0
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)

    # The driver's side

    def add(self, task_id: str, facts: dict[str, Any], resources: dict[str, int], *, external: bool) -> Card:
        name = re.sub(r"[^\w.-]", "_", task_id)
        # Luigi's ids leave out private parameters and keep 40 bits of a hash, so two tasks can share one.
        name += f"_{len(self.cards)}" if f"{name}_{self._project}" in self.cards else ""
        escaped = {as_text(resource): amount for resource, amount in resources.items()}
        card = Card(f"{name}_{self._project}", facts, escaped, external)
        self.cards[card.name] = card
        return card

    def post(self, cards: list[Card]) -> None:
        """Send these when there is no news to send."""
        self._backlog.extend(cards)
        if not self._thread.ident:
            self._thread.start()

    def changed(self, card: Card) -> None:
        if card.resources:  # what it holds or wants must be known before the next question
            self._errands.append(lambda: self._send(card))
        else:
            self._news.append(card)

    def tell(self, method: str, card: Card, **arguments: Any) -> None:
        self._errands.append(lambda: self._central.call(method, task_id=self._id(card), **arguments))

    def grant(self) -> Card | None:
        """A ready card whose resources the scheduler has just given it."""
        return self._ask(self._get_work) if time.monotonic() >= self._grants_from else None

    def totals(self) -> dict[str, int]:
        listed = self._ask(lambda: self._central.call("resource_list")) or []
        return {html.unescape(entry["name"]): entry["num_total"] for entry in listed}

    def is_shown_done(self, card: Card) -> bool:
        """Whether an earlier run's row says so. Taken for granted where old rows are not ours to look through."""
        return not self._central.own or bool(self._ask(lambda: self._id(card) in self._left_by_ended_runs(card)))

    def _ask(self, question: Callable[[], T]) -> T | None:
        answer: Future[T | None] = Future()

        def errand() -> None:
            try:
                answer.set_result(question())
            except Unreachable:
                answer.set_result(None)
            except Exception as error:
                answer.set_exception(error)

        self._errands.append(errand)
        self._wake.set()
        while self._thread.is_alive() and not self._central.lost:
            with contextlib.suppress(TimeoutError):
                return answer.result(1)
        return None

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        if self._thread.ident:
            self._thread.join()

    # The thread's side

    def _serve(self) -> None:
        with contextlib.closing(self._central):
            while not self._closing:
                self._catch_up()
                self._wake.wait(_GATHERING)
                self._wake.clear()
            self._catch_up()
            if self._central.lost or self.disabled:
                self._beat_at = 0
                self._catch_up(afresh=True)

    def _catch_up(self, *, afresh: bool = False) -> None:
        with contextlib.suppress(Unreachable):
            if afresh and self.disabled:  # the scheduler ignores most of what a disabled worker says
                self._worker = self._asker = f"{self._worker}-stopped"
                self._start_again([card for card in self.cards.values() if card.status in ("DONE", "FAILED")])
            # News that comes meanwhile waits for the next round, unless there is a backlog for it to overtake.
            due = len(self._news)
            while True:
                if time.monotonic() >= self._beat_at:
                    self._beat()
                if self._errands:
                    self._errands.popleft()()
                elif self._news and (due or self._closing):
                    due = max(0, due - 1)
                    self._send(self._news.popleft())
                elif self._backlog:
                    self._send(self._backlog.popleft())
                    due = 0 if len(self._backlog) % 100 else len(self._news)
                else:
                    self._central.flush()
                    return
        # All of it is sent again when the scheduler is back.
        self._news.clear()
        self._backlog.clear()
        self._errands.clear()

    def _beat(self) -> None:
        """Say that the run lives, and hear what has been asked of it in the web view."""
        began, central = time.monotonic(), self._central
        self._beat_at = began + 1
        if central.lost and central.reconnect():
            self._start_again(list(self.cards.values()))
        if not self._introduced:
            return
        known = {worker["name"]: worker for worker in central.call("worker_list", include_running=False) or []}
        for name in self._introduced:
            self.disabled |= known.get(name, {}).get("state") == "disabled"
            for message in central.call("ping", worker=name)["rpc_messages"]:
                letter = message["kwargs"]
                if message["name"] == "dispatch_scheduler_message" and (card := self._card(letter["task_id"])):
                    self.letters.append((card, Letter(letter["message_id"], str(letter["content"]))))
        central.paused = central.call("is_paused")["paused"]
        # A scheduler forgets a worker that was suspended for a minute, and fails its tasks.
        if any("pid" not in known.get(name, ()) for name in self._introduced):
            self._start_again(list(self.cards.values()))
        # The list of workers costs the scheduler a walk over all its tasks.
        self._beat_at = time.monotonic() + min(10, max(1, 20 * (time.monotonic() - began)))

    def _start_again(self, cards: list[Card]) -> None:
        self._grants_from = time.monotonic() + _HEAD_START
        self._introduced, self._searched, self._earlier = set(), set(), {}
        for card in cards:
            card.sent, card.sticky = (None, None, None), card.sticky or card.ready
            if card.ready or card.status == "RUNNING":
                self.changed(card)
        self._backlog.extend(cards)

    def _introduce(self, worker: str) -> None:
        if worker == self._asker and self._totals:
            self._central.call("update_resources", **{as_text(name): total for name, total in self._totals.items()})
        root = next(iter(self.cards.copy().values()))
        info = {"host": os.uname()[1], "pid": os.getpid(), "username": getpass.getuser()}
        self._central.call("add_worker", worker=worker, info=info | {"first_task": self._id(root)})
        self._introduced.add(worker)

    def _get_work(self) -> Card | None:
        answer = self._central.call("get_work", worker=self._asker, host=os.uname()[1]) or {}
        if card := self._card(answer.get("task_id") or ""):
            card.status, card.ready, card.sticky = "RUNNING", False, True
            self._news.append(card)
        return card

    def _card(self, identity: str) -> Card | None:
        return self.cards.get(identity.removesuffix(f"_{self._run}"))

    def _id(self, card: Card) -> str:
        """Ids carry a tag for the run, so that nothing another run or project left in the scheduler affects this one.

        A task that is still up to date keeps the row of the run that made it.
        """
        if card.untouched:
            for identity, status in self._left_by_ended_runs(card).items():
                if status == "DONE":
                    return identity
        return f"{card.name}_{self._run}"

    def _left_by_ended_runs(self, card: Card) -> dict[str, str]:
        wanted = card.name if len(self.cards) == 1 else self._project
        if self._central.own and wanted not in self._searched:
            self._searched.add(wanted)
            found = self._central.call("task_search", task_str=wanted) or {}
            alive = {self._run, *(os.path.basename(run.folder) for run in runs_in(self._state) if run.is_alive())}
            for status, rows in found.items():
                for identity in rows:
                    name, _, run = identity.rpartition("_")
                    if run not in alive:
                        self._earlier.setdefault(name, {})[identity] = status
        return self._earlier.get(card.name, {})

    def _send(self, card: Card) -> None:
        tell, identity = self._central.tell, self._id(card)
        worker = self._asker if card.resources else self._worker
        if worker not in self._introduced:
            self._introduce(worker)
        earlier = self._left_by_ended_runs(card)
        for old in [old for old in earlier if old != identity]:
            del earlier[old]
            # Luigi has no call that removes a task, but it drops a batch that has failed.
            forget = {"status": "FAILED", "batch_id": old, "batchable": False, "expl": '""'}
            tell("add_task", worker=worker, task_id=old, deps=[], new_deps=[old], **forget)
        if identity in earlier:
            return
        state = status, ready, deps, explanation, url = card.status, card.ready, card.deps, card.explanation, card.url
        message, progress = card.message, card.progress
        if state != card.sent[0]:
            if status == "PENDING" and card.sticky:  # only a report with new dependencies moves it from any state
                tell("add_task", worker=worker, task_id=identity, status="UNKNOWN", new_deps=[identity], runnable=False)
            card.sticky = status != "PENDING"
            tell(
                "add_task",
                worker=worker,
                task_id=identity,
                status=status,
                # The driver has found that its dependencies are met, whatever the scheduler has heard so far.
                deps=[] if ready else [self._id(dep) for dep in deps],
                runnable=ready if card.resources else not card.external,
                resources=card.resources,
                tracking_url=url,
                expl=json.dumps(explanation),
                **card.facts,
            )
        if message != card.sent[1]:
            tell("set_task_status_message", task_id=identity, status_message=message and as_text(message))
        if progress != card.sent[2]:
            tell("set_task_progress_percentage", task_id=identity, progress_percentage=progress)
        card.sent = state, message, progress
