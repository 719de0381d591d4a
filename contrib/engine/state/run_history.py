"""The history of a folder's runs: one small file for each run, which its driver rewrites while the run lasts.

So the same file shows a live run, and is all that is left of a killed one. It lies beside the journal, and not in it,
because the journal of a large project takes a second to read.
"""

import contextlib
import enum
import json
import os
import time
from typing import TypeVar

import msgspec

from contrib.digests import digest
from contrib.engine.base.masking import masked_urls
from contrib.engine.state.host_locks import Process, listed
from contrib.engine.state.run_locks import OtherRun
from contrib.files import write_whole

FORMAT = 1
_KEPT = 100
"""This many of the latest runs are kept, and as many of the latest that did something."""
_LONGEST_PLANNING = 600
"""Seconds. A run on another host holds no lock while it plans, so for this long it is taken to be alive."""

T = TypeVar("T")


class Outcome(enum.StrEnum):
    PLANNING = "planning"
    RUNNING = "running"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    NOTHING_TO_DO = "had nothing to do"
    FAILED = "failed"
    NOT_STARTED = "could not start"
    STOPPED = "was stopped"
    KILLED = "was killed"

    @property
    def is_live(self) -> bool:
        return self in (Outcome.PLANNING, Outcome.RUNNING, Outcome.PAUSED)

    @property
    def is_success(self) -> bool:
        return self in (Outcome.SUCCEEDED, Outcome.NOTHING_TO_DO)


class Stage(msgspec.Struct):
    """The tasks of one family."""

    name: str
    needs: list[str]
    counts: dict[str, int]
    reasons: list[tuple[str, int]] = []
    """Why its tasks had to run, each with how many it applies to."""


class Active(msgspec.Struct):
    """A task that is running, or is queued on a cluster."""

    key: str
    state: str
    since: float
    job: str = ""
    message: str = ""
    percent: float | None = None


class Problem(msgspec.Struct):
    """A cause of failure, with the first few of the tasks that it struck."""

    cause: str
    keys: list[str]
    count: int


class Jobs(msgspec.Struct):
    """The jobs on a cluster that are in one state for one reason."""

    cluster: str
    state: str
    reason: str
    ids: list[str]
    count: int


class RunState(msgspec.Struct):
    id: str
    command: str
    started: float
    updated: float
    host: str
    pid: int
    outcome: Outcome = Outcome.PLANNING
    request: str = ""
    """The id of its `Request`, if it can be planned again."""
    roots: list[str] = []
    """The keys of the first few tasks that were asked for."""
    message: str = ""
    """What stopped it or holds it up, if that is no task's failure."""
    stages: list[Stage] = []
    active: list[Active] = []
    problems: list[Problem] = []
    jobs: list[Jobs] = []
    seconds_left: float | None = None
    process: str = ""
    """The name of its `Process`."""
    format: int = FORMAT


class Program(enum.StrEnum):
    LUIGI = "luigi"
    GREENPIPE = "greenpipe"
    PYTHON = "python"
    """A script or a notebook called `luigi.build`. Running it again could do anything, so its tasks are kept."""


class Request(msgspec.Struct):
    """What a run was asked for, in a form that can be planned again. Private values are masked or left out."""

    program: Program
    arguments: list[str]
    paths: list[str] = []
    """The folders from which its tasks' modules were imported."""
    script: str = ""
    tasks: list[tuple[str, str, dict[str, str]]] = []
    """For `Program.PYTHON`: each task's module, class and parameters."""
    options: dict[str, str] = {}


def folder_of(state: str) -> str:
    return os.path.join(state, "history")


def _write(state: str, name: str, content: bytes) -> None:
    """A run in a folder that cannot be written goes on without a history."""
    with contextlib.suppress(OSError):
        os.makedirs(folder_of(state), exist_ok=True)
        write_whole(os.path.join(folder_of(state), name), content)


def _read(state: str, name: str, kind: type[T]) -> T | None:
    try:
        with open(os.path.join(folder_of(state), name), "rb") as file:
            return msgspec.json.decode(file.read(), type=kind)
    except (OSError, msgspec.DecodeError):
        return None


def encode(value: object) -> bytes:
    """Return JSON, with the secrets in its URLs masked."""
    try:
        text = msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # it holds a file name that is not UTF-8
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
    return masked_urls(text).encode(errors="replace")


def _file_name(run: RunState) -> str:
    return f"run-{run.started:017.6f}-{run.id}"


def write(state: str, run: RunState) -> None:
    run.updated = time.time()
    _write(state, _file_name(run), encode(run))


def remove(state: str, run: RunState) -> None:
    with contextlib.suppress(OSError):
        os.unlink(os.path.join(folder_of(state), _file_name(run)))


def write_request(state: str, request: Request) -> str:
    """Store a request, and return its id."""
    content = encode(request)
    identity = digest(content)
    if not os.path.exists(os.path.join(folder_of(state), f"request-{identity}")):
        _write(state, f"request-{identity}", content)
    return identity


def read_request(state: str, identity: str) -> Request | None:
    return _read(state, f"request-{identity}", Request)


def names(state: str) -> list[str]:
    """Return the names of the runs' files, the latest first."""
    try:
        return sorted((name for name in listed(folder_of(state)) if name.startswith("run-")), reverse=True)
    except OSError:
        return []


def read(state: str, name: str) -> RunState | None:
    """Read a run's file. A run that never wrote its end, and is no longer alive, was killed."""
    run = _read(state, name, RunState)
    if run is None or run.format != FORMAT:
        return None
    if not run.outcome.is_live or _is_alive(state, run):
        return run
    run = _read(state, name, RunState)  # it may have ended just now
    if run and run.outcome.is_live:
        run.outcome = Outcome.KILLED
        run.active, run.jobs, run.seconds_left = [], [], None
        for stage in run.stages:
            unfinished = sum(stage.counts.pop(state, 0) for state in ("running", "queued", "waiting"))
            if unfinished:
                stage.counts["not run"] = stage.counts.get("not run", 0) + unfinished
    return run


def read_all(state: str) -> list[RunState]:
    """Return the runs, the latest first."""
    return [run for name in names(state) if (run := read(state, name))]


def _is_alive(state: str, run: RunState) -> bool:
    process = Process.named(run.process)
    if process.is_here:
        return not process.has_ended
    is_planning = run.outcome is Outcome.PLANNING and time.time() - run.updated < _LONGEST_PLANNING
    return is_planning or OtherRun(os.path.join(state, "runs", run.id)).is_alive()


def prune(state: str) -> None:
    """Remove old runs, once there are many. The latest run of a request stays as long as one that did something."""
    if len(names(state)) <= 4 * _KEPT:
        return
    runs = read_all(state)
    busy = [run for run in runs if run.outcome is not Outcome.NOTHING_TO_DO]
    latest = {run.request: run for run in reversed(runs)}
    requested = sorted(latest.values(), key=lambda run: run.started, reverse=True)
    live = [run for run in runs if run.outcome.is_live]
    kept = [*live, *runs[:_KEPT], *busy[:_KEPT], *requested[:_KEPT]]
    wanted = {_file_name(run) for run in kept} | {f"request-{run.request}" for run in kept}
    for name in [*map(_file_name, runs), *(f"request-{identity}" for identity in latest)]:
        if name not in wanted:
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(folder_of(state), name))
