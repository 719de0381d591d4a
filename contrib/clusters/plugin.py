"""What a cluster plugin is. It speaks only its cluster's language: packing, retrying and adopting are done above it."""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol

import msgspec

from contrib.clusters.settings import Batch
from contrib.errors import UserError, did_you_mean

JobId = str
ENTRY_POINTS = "greenpipe.clusters"


class Resources(msgspec.Struct, frozen=True):
    """What one job asks of the cluster."""

    cpus: int
    megabytes: int
    walltime: int | None
    """Seconds for one task, or None for the cluster's own limit."""
    gpus: int
    partition: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class Submission:
    """`count` identical jobs, each of which runs `body` in bash."""

    name: str
    """Safe in any file name or submit file. The submit file is kept as `folder/name.EXTENSION`."""
    label: str
    """The job name that people see. It is as safe to use as `name`."""
    count: int
    resources: Resources
    seconds: int | None
    """The time to ask for: a task's walltime, and the minute in which a job may start further tasks."""
    folder: str
    """An absolute path. Each job's own output goes to `folder/JOBID.log`."""
    body: str
    """Needs the variable GREENPIPE_JOB set to the job's id."""
    parcels: str | None = None
    """With no shared file system: job I gets the file `parcels/I.tar`, and `I.back.tar` must come back to there."""


class Phase(enum.Enum):
    """How far a job has come."""

    QUEUED = "queued"
    RUNNING = "running"
    ENDED = "ended"
    FAILED = "failed"
    CANCELLED = "was cancelled"
    OUT_OF_MEMORY = "ran out of memory"
    OUT_OF_TIME = "ran out of time"
    LOST = "was lost"
    """Preempted, or its node failed."""
    STUCK = "cannot start"
    """Held, or asking for what the cluster will never give."""


@dataclass(frozen=True)
class JobState:
    phase: Phase
    reason: str = ""
    """In the cluster's own words."""

    @property
    def has_ended(self) -> bool:
        return self.phase not in (Phase.QUEUED, Phase.RUNNING)

    def __str__(self) -> str:
        if self.reason:
            return f"{self.phase.value} ({self.reason})"
        return self.phase.value


class Unreachable(Exception):
    """The cluster did not answer. The call is made again later."""


class Full(Exception):
    """A limit on queued jobs has been reached. Fewer are submitted, later."""


class Cluster(Protocol):
    """Its methods are called one at a time, in a background thread. A `UserError` from `submit` fails the tasks.

    A plugin that keeps files of the spool open may also have a method `close`, which is called last.
    """

    settings: ClassVar[type[Batch]]

    def __init__(self, spool: str) -> None:
        """`spool` is a folder for the plugin's own files, which a run that adopts the jobs is given too."""

    def submit(self, submission: Submission) -> list[JobId]:
        """Submit some or all of the jobs."""

    def poll(self, ids: Collection[JobId]) -> Mapping[JobId, JobState]:
        """Ask once about all of these. A job that is left out has ended, for a reason that is no longer known."""

    def cancel(self, ids: Collection[JobId]) -> None: ...


def find_plugin(name: str) -> type[Cluster]:
    """Return the installed plugin that `--cluster NAME` means."""
    import importlib.metadata

    known = {entry.name: entry for entry in importlib.metadata.entry_points(group=ENTRY_POINTS)}
    if name not in known:
        advice = did_you_mean(name, ["local", *known]) or f" There are: {', '.join(['local', *sorted(known)])}."
        raise UserError(f"There is no cluster {name!r}.{advice}")
    plugin: type[Cluster] = known[name].load()
    return plugin
