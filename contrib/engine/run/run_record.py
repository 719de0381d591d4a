"""What is kept about a whole run: its entry in the history, and in the journal the failures that still apply."""

import collections
import contextlib
import os
import time
from collections.abc import Iterable

import luigi
from luigi.parameter import ParameterVisibility

from contrib.engine.base.masking import fit_to_share, looks_secret, private_values
from contrib.engine.base.settings import folder
from contrib.engine.display.tally import Tally
from contrib.engine.planning.graph import Node
from contrib.engine.run.executors import RunContext
from contrib.engine.scheduler import projects
from contrib.engine.state import progress, run_history, secret_digests
from contrib.engine.state.entries import Forget, Run
from contrib.engine.state.file_makers import FileMakers
from contrib.engine.state.host_locks import this_process
from contrib.engine.state.journal import Journal
from contrib.engine.state.journal_index import By
from contrib.engine.state.run_history import Jobs, Outcome, Request, RunState

ROOTS_KEPT = 20
_JOBS_LISTED = 8
_SHARE_EVERY = 0.4
"""Seconds between two writes of a live run's file."""

JobStates = dict[str, dict[str, tuple[str, str]]]
"""For each cluster, the state of each live job and the cluster's reason for it."""


def new_run_id() -> str:
    return time.strftime("%m%d%H%M%S") + os.urandom(3).hex()


class RunRecorder:
    """Keeps one run's file in the history up to date."""

    def __init__(self, run: str, command: str, started: float) -> None:
        self._state = os.path.abspath(folder("state"))
        self._run = RunState(run, command, started, started, os.uname()[1], os.getpid())
        self._run.process = str(this_process())
        self._secrets: set[str] = set()
        self._is_begun = False
        self._share_at = 0.0
        self.tally = Tally()
        self.is_asked_to_pause = False

    def begin(self, request: Request | None) -> None:
        self._is_begun = True
        if request:
            self._run.request = run_history.write_request(self._state, request)
        run_history.write(self._state, self._run)

    def planned(self, requested: list[Node], nodes: list[Node]) -> None:
        self._run.roots = [node.key for node in requested[:ROOTS_KEPT]]
        self.tally.count(nodes)

    def remember_secrets(self, journal: Journal, nodes: Iterable[Node]) -> None:
        """Call this before these nodes run, so that what they print can be masked."""
        variables = (value for name, value in os.environ.items() if looks_secret(name, value))
        secrets = {value for value in variables if fit_to_share(value) != value}
        secrets |= private_values_of(nodes)
        if new := secrets - self._secrets:
            self._secrets |= new
            with journal.locked():
                secret_digests.remember(self._state, new)

    def share(self, context: RunContext, *, is_held_back: bool) -> None:
        """From time to time, tell other processes how far the run has come, and see what they ask of it."""
        if time.monotonic() < self._share_at:
            return
        self._share_at = time.monotonic() + _SHARE_EVERY
        context.lock.require_held()
        wishes = progress.wishes(context.lock.folder)
        if progress.Wish.STOP in wishes:
            raise KeyboardInterrupt
        self.is_asked_to_pause = progress.Wish.PAUSE in wishes
        is_paused = self.is_asked_to_pause or is_held_back
        self.update(Outcome.PAUSED if is_paused else Outcome.RUNNING, jobs=context.jobs)

    def update(self, outcome: Outcome, message: str = "", jobs: JobStates | None = None) -> None:
        run, tally = self._run, self.tally
        run.outcome = outcome
        run.message = fit_to_share(message, self._secrets)
        run.stages, run.active, run.problems = tally.stages(), tally.active(), tally.problems()
        for stage in run.stages:  # the name of an input may hold a private value
            stage.reasons = [(fit_to_share(text, self._secrets), number) for text, number in stage.reasons]
        run.jobs = _grouped(jobs or {})
        run.seconds_left = tally.seconds_left() if outcome is Outcome.RUNNING else None
        run_history.write(self._state, run)

    def end(self, outcome: Outcome, message: str) -> None:
        if self._is_begun:
            self.tally.close()
            self.update(outcome, message)
            run_history.prune(self._state)

    def discard(self) -> None:
        run_history.remove(self._state, self._run)


def private_values_of(nodes: Iterable[Node]) -> set[str]:
    tasks = [node.task for node in nodes]
    classes = set(filter(_has_private_parameters, set(map(type, tasks))))
    return {value for task in tasks if type(task) in classes for value in private_values(task)}


def _has_private_parameters(cls: type[luigi.Task]) -> bool:
    return any(parameter.visibility is not ParameterVisibility.PUBLIC for _, parameter in cls.get_params())


def record_failed_start(command: str, request: Request | None, cause: str, secret: list[str]) -> None:
    """Record a run that ended before it could plan. `secret` names variables that must not be stored."""
    with contextlib.suppress(Exception):  # the folders' own settings may be what is wrong
        recorder = RunRecorder(new_run_id(), command, time.time())
        recorder.begin(request)
        recorder.end(Outcome.NOT_STARTED, cause)
        projects.enter(secret)


def _grouped(jobs: JobStates) -> list[Jobs]:
    groups = collections.defaultdict(list)
    for cluster, states in jobs.items():
        for job, (state, reason) in sorted(states.items()):
            groups[cluster, state, reason].append(job)
    return [Jobs(*group, ids[:_JOBS_LISTED], len(ids)) for group, ids in sorted(groups.items())]


def settle_failures(journal: Journal, run: Run, nodes: list[Node]) -> None:
    """A failure no longer applies if its task is complete again, or if the same request has succeeded without it."""
    if not journal.failures or not nodes:
        return
    complete = {node.key for node in nodes if node.complete}
    makers = FileMakers(journal, By.OUTPUT)
    superseded = set()
    if run.succeeded:
        superseded = {earlier.id for earlier in journal.runs.values() if earlier.roots == run.roots}
    for key, failure in list(journal.failures.items()):
        record = journal.records.get(key)
        if key in complete:
            journal.add(record or Forget(key))
        elif failure.run in superseded and not failure.unfinished:
            # Added again, a record would pass for the maker of files that another task has made since.
            if record and all(makers.get(name) == record for name, _ in record.outputs):
                journal.add(record)
            else:
                journal.add(Forget(key))
