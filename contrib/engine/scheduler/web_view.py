"""Keeps a central scheduler's picture of a run true, from a thread of its own.

The driver only changes rows. The thread sends what a row says by the time it gets to it, so a slow scheduler costs
the run nothing, and one that has forgotten everything is sent every row again.
"""

import collections
import contextlib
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

from contrib.account import user_name
from contrib.digests import digest_of
from contrib.engine.scheduler.client import SchedulerClient, Unreachable
from contrib.engine.state.run_locks import runs_in
from contrib.engine.worker.messages import UserMessage

T = TypeVar("T")

_GATHERING = 0.1
"""Changes wait this long to be sent, so that a short task costs one call and not two."""
_HEAD_START = 3.0
"""After a restart, the time that other runs get to say again which resources they hold."""


def as_text(value: object) -> str:
    """Escape what Luigi's page takes as HTML: status messages, replies, and the names of families and resources."""
    return html.escape(str(value), quote=False)


@dataclass(eq=False, slots=True)
class WebViewRow:
    """What the web view should say of one task."""

    name: str
    """The same for this task in every run of this project."""
    facts: dict[str, Any]
    resources: dict[str, int]
    external: bool
    status: str = "PENDING"
    deps: list["WebViewRow"] = field(default_factory=list)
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


class WebView:
    def __init__(self, client: SchedulerClient, run: str, state: str) -> None:
        self._client, self._run, self._state = client, run, os.path.abspath(state)
        self._project = digest_of([os.uname()[1], os.path.realpath(state)])[:8]
        self._worker = f"{re.sub(r'[^A-Za-z0-9.-]', '-', os.path.basename(os.getcwd()))}-{run}"
        # Only this second worker asks for work, so that it is never handed a task that needs no resources.
        self._asker = f"{self._worker}-resources"
        self._totals = luigi.configuration.get_config().getintdict("resources") if client.own else {}
        self.rows: dict[str, WebViewRow] = {}
        self.messages: collections.deque[tuple[WebViewRow, UserMessage]] = collections.deque()
        self.disabled = False
        self._calls: collections.deque[Callable[[], object]] = collections.deque()
        self._news: collections.deque[WebViewRow] = collections.deque()
        self._backlog: collections.deque[WebViewRow] = collections.deque()
        self._introduced: set[str] = set()
        self._searched: set[str] = set()
        self._earlier: dict[str, dict[str, str]] = {}
        self._beat_at = self._grants_from = 0.0
        self._wake = threading.Event()
        self._closing = False
        self._settled_families: set[str] = set()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    # The driver's side

    def add(self, task_id: str, facts: dict[str, Any], resources: dict[str, int], *, external: bool) -> WebViewRow:
        name = re.sub(r"[^\w.-]", "_", task_id)
        # Luigi's ids leave out private parameters and keep 40 bits of a hash, so two tasks can share one.
        if f"{name}_{self._project}" in self.rows:
            name += f"_{len(self.rows)}"
        escaped = {as_text(resource): amount for resource, amount in resources.items()}
        row = WebViewRow(f"{name}_{self._project}", facts, escaped, external)
        self.rows[row.name] = row
        return row

    def post(self, rows: list[WebViewRow]) -> None:
        """Send these when there is no news to send."""
        self._backlog.extend(rows)
        if not self._thread.ident:
            self._thread.start()

    def changed(self, row: WebViewRow) -> None:
        if row.resources:  # what it holds or wants must be known before the next question
            self._calls.append(lambda: self._send(row))
        else:
            self._news.append(row)

    def tell(self, method: str, row: WebViewRow, **arguments: Any) -> None:
        self._calls.append(lambda: self._client.call(method, task_id=self._id(row), **arguments))

    def forget_failures(self, families: set[str]) -> None:
        """This run has succeeded, so what earlier runs left unfinished in these families has left the graph."""
        self._settled_families = families

    def grant(self) -> WebViewRow | None:
        """Return a ready row that the scheduler has just granted its resources, if there is one."""
        return self._ask(self._get_work) if time.monotonic() >= self._grants_from else None

    def totals(self) -> dict[str, int]:
        listed = self._ask(lambda: self._client.call("resource_list")) or []
        return {html.unescape(entry["name"]): entry["num_total"] for entry in listed}

    def is_shown_done(self, row: WebViewRow) -> bool:
        """Say whether an earlier run has left this task on the page as done. Assume so on someone else's scheduler."""
        return not self._client.own or bool(self._ask(lambda: self._id(row) in self._left_by_ended_runs(row)))

    def _ask(self, question: Callable[[], T]) -> T | None:
        answer: Future[T | None] = Future()

        def call() -> None:
            try:
                answer.set_result(question())
            except Unreachable:
                answer.set_result(None)
            except Exception as error:
                answer.set_exception(error)

        self._calls.append(call)
        self._wake.set()
        while self._thread.is_alive() and not self._client.lost:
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
        with contextlib.closing(self._client):
            while not self._closing:
                self._catch_up()
                self._wake.wait(_GATHERING)
                self._wake.clear()
            self._catch_up()
            if self._client.lost or self.disabled:
                self._beat_at = 0
                self._catch_up(afresh=True)
            if self._client.own and self._settled_families:
                with contextlib.suppress(Unreachable):
                    self._forget_unfinished()

    def _forget_unfinished(self) -> None:
        alive = self._live_runs()
        for status in ("FAILED", "PENDING"):
            found = self._client.call("task_list", status=status, limit=False) or {}
            for identity, row in found.items():
                name, _, run = identity.rpartition("_")
                if name.endswith(self._project) and run not in alive and row["name"] in self._settled_families:
                    self._forget(identity, self._worker)
        self._client.flush()

    def _forget(self, identity: str, worker: str) -> None:
        """Luigi has no call that removes a task, but it drops a batch that has failed."""
        as_batch = {"status": "FAILED", "batch_id": identity, "batchable": False, "expl": '""'}
        self._client.tell("add_task", worker=worker, task_id=identity, deps=[], new_deps=[identity], **as_batch)

    def _live_runs(self) -> set[str]:
        return {self._run, *(os.path.basename(run.folder) for run in runs_in(self._state) if run.is_alive())}

    def _catch_up(self, *, afresh: bool = False) -> None:
        with contextlib.suppress(Unreachable):
            if afresh and self.disabled:  # the scheduler ignores most of what a disabled worker says
                self._worker = self._asker = f"{self._worker}-stopped"
                self._start_again([row for row in self.rows.values() if row.status in ("DONE", "FAILED")])
            # News that comes meanwhile waits for the next round, unless there is a backlog for it to overtake.
            due = len(self._news)
            while True:
                if time.monotonic() >= self._beat_at:
                    self._beat()
                if self._calls:
                    self._calls.popleft()()
                elif self._news and (due or self._closing):
                    due = max(0, due - 1)
                    self._send(self._news.popleft())
                elif self._backlog:
                    self._send(self._backlog.popleft())
                    due = 0 if len(self._backlog) % 100 else len(self._news)
                else:
                    self._client.flush()
                    return
        # All of it is sent again when the scheduler is back.
        self._news.clear()
        self._backlog.clear()
        self._calls.clear()

    def _beat(self) -> None:
        """Tell the scheduler that the run is alive, and fetch what the user has asked for in the web view."""
        began, client = time.monotonic(), self._client
        self._beat_at = began + 1
        if client.lost and client.reconnect():
            self._start_again(list(self.rows.values()))
        if not self._introduced:
            return
        known = {worker["name"]: worker for worker in client.call("worker_list", include_running=False) or []}
        for name in self._introduced:
            self.disabled |= known.get(name, {}).get("state") == "disabled"
            for message in client.call("ping", worker=name)["rpc_messages"]:
                letter = message["kwargs"]
                if message["name"] == "dispatch_scheduler_message" and (row := self._row(letter["task_id"])):
                    self.messages.append((row, UserMessage(letter["message_id"], str(letter["content"]))))
        client.paused = client.call("is_paused")["paused"]
        # A scheduler forgets a worker that was suspended for a minute, and fails its tasks.
        if any("pid" not in known.get(name, ()) for name in self._introduced):
            self._start_again(list(self.rows.values()))
        # The list of workers costs the scheduler a walk over all its tasks.
        self._beat_at = time.monotonic() + min(10, max(1, 20 * (time.monotonic() - began)))

    def _start_again(self, rows: list[WebViewRow]) -> None:
        self._grants_from = time.monotonic() + _HEAD_START
        self._introduced, self._searched, self._earlier = set(), set(), {}
        for row in rows:
            row.sent, row.sticky = (None, None, None), row.sticky or row.ready
            if row.ready or row.status == "RUNNING":
                self.changed(row)
        self._backlog.extend(rows)

    def _introduce(self, worker: str) -> None:
        if worker == self._asker and self._totals:
            self._client.call("update_resources", **{as_text(name): total for name, total in self._totals.items()})
        root = next(iter(self.rows.copy().values()))
        info = {"host": os.uname()[1], "pid": os.getpid(), "username": user_name()}
        self._client.call("add_worker", worker=worker, info=info | {"first_task": self._id(root)})
        self._introduced.add(worker)

    def _get_work(self) -> WebViewRow | None:
        answer = self._client.call("get_work", worker=self._asker, host=os.uname()[1]) or {}
        if row := self._row(answer.get("task_id") or ""):
            row.status, row.ready, row.sticky = "RUNNING", False, True
            self._news.append(row)
        return row

    def _row(self, identity: str) -> WebViewRow | None:
        return self.rows.get(identity.removesuffix(f"_{self._run}"))

    def _id(self, row: WebViewRow) -> str:
        """Ids carry a tag for the run, so that nothing another run or project left in the scheduler affects this one.

        A task that is still up to date keeps the row of the run that made it.
        """
        if row.untouched:
            for identity, status in self._left_by_ended_runs(row).items():
                if status == "DONE":
                    return identity
        return f"{row.name}_{self._run}"

    def _left_by_ended_runs(self, row: WebViewRow) -> dict[str, str]:
        wanted = row.name if len(self.rows) == 1 else self._project
        if self._client.own and wanted not in self._searched:
            self._searched.add(wanted)
            found = self._client.call("task_search", task_str=wanted) or {}
            alive = self._live_runs()
            for status, rows in found.items():
                for identity in rows:
                    name, _, run = identity.rpartition("_")
                    if run not in alive:
                        self._earlier.setdefault(name, {})[identity] = status
        return self._earlier.get(row.name, {})

    def _send(self, row: WebViewRow) -> None:
        tell, identity = self._client.tell, self._id(row)
        worker = self._asker if row.resources else self._worker
        if worker not in self._introduced:
            self._introduce(worker)
        earlier = self._left_by_ended_runs(row)
        for old in [old for old in earlier if old != identity]:
            del earlier[old]
            self._forget(old, worker)
        if identity in earlier:
            return
        state = status, ready, deps, explanation, url = row.status, row.ready, row.deps, row.explanation, row.url
        message, progress = row.message, row.progress
        if state != row.sent[0]:
            if status == "PENDING" and row.sticky:  # only a report with new dependencies moves it from any state
                tell("add_task", worker=worker, task_id=identity, status="UNKNOWN", new_deps=[identity], runnable=False)
            row.sticky = status != "PENDING"
            tell(
                "add_task",
                worker=worker,
                task_id=identity,
                status=status,
                # The driver has found that its dependencies are met, whatever the scheduler has heard so far.
                deps=[] if ready else [self._id(dep) for dep in deps],
                runnable=ready if row.resources else not row.external,
                resources=row.resources,
                tracking_url=url,
                expl=json.dumps(explanation),
                **row.facts,
            )
        if message != row.sent[1]:
            tell("set_task_status_message", task_id=identity, status_message=message and as_text(message))
        if progress != row.sent[2]:
            tell("set_task_progress_percentage", task_id=identity, progress_percentage=progress)
        row.sent = state, message, progress
