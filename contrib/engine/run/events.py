"""What Luigi's users expect to be told of a run: its events, and the history behind the execution summary."""

import contextlib
import pickle
from collections.abc import Collection

import luigi
from luigi import Event

from contrib.engine.base import luigi_patches
from contrib.engine.planning.graph import Kind, Node, State
from contrib.engine.worker.messages import Ending, Outcome


def trigger_planned(nodes: list[Node], errors: dict[Node, BaseException]) -> None:
    if not luigi_patches.has_event_handlers():
        return
    for node in nodes:
        task = node.task
        if node.complete:
            task.trigger_event(Event.DEPENDENCY_PRESENT, task)
            continue
        if node.state is State.BROKEN:
            task.trigger_event(Event.BROKEN_TASK, task, errors[node])
        elif node.state is State.MISSING:
            task.trigger_event(Event.DEPENDENCY_MISSING, task)
        for dep in node.deps:
            task.trigger_event(Event.DEPENDENCY_DISCOVERED, task, dep.task)


def trigger_failure(task: luigi.Task, outcome: Outcome) -> None:
    if outcome.ending is Ending.TIMEOUT:
        task.trigger_event(Event.TIMEOUT, task, outcome.cause)
    elif outcome.ending is Ending.DIED:
        task.trigger_event(Event.PROCESS_FAILURE, task, outcome.cause)
    else:
        error: BaseException = RuntimeError(outcome.cause)
        with contextlib.suppress(Exception):
            error = pickle.loads(outcome.exception)
        task.trigger_event(Event.FAILURE, task, error)


def history(requested: list[Node], nodes: list[Node], ran: Collection[Node]) -> luigi_patches.History:
    """Describe a run as Luigi's summary reads it. As in Luigi, what lies behind a complete task is not counted."""
    entries: luigi_patches.History = []
    busy = [*(node for node in nodes if not node.complete), *ran]
    met = [other for node in busy for other in node.upstream]
    for node in dict.fromkeys([*requested, *busy, *met]):
        if node.state is State.BROKEN:
            entries.append((node.task, "UNKNOWN", False))
            continue
        complete = node.complete or node.state is State.UNSEEN  # the last plan had no need to look at it
        if node in ran or not complete:
            entries.append((node.task, "PENDING", node.kind is not Kind.EXTERNAL))
        if complete:
            entries.append((node.task, "DONE", False))
        elif node.state is State.FAILED:
            entries.append((node.task, "FAILED", False))
    return entries
