"""Sending the probe to a cluster as one job, as a run would send its own, and playing the driver's part beside it."""

import contextlib
import fcntl
import os
import shlex
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from typing import ClassVar

import msgspec

from contrib.clusters import probe
from contrib.clusters.batch import job_script
from contrib.clusters.batch.job_keeper import JobGroup, JobKeeper
from contrib.clusters.batch.requests import SiteLimits
from contrib.clusters.plugin import Cluster, JobId, JobState, Phase, Submission, Unreachable, find_plugin
from contrib.clusters.settings import Batch
from contrib.engine.base.resources import Request
from contrib.engine.base.settings import folder
from contrib.engine.display.logs import log_tail
from contrib.engine.state import host_locks
from contrib.engine.state.file_view import visible
from contrib.errors import UserError
from contrib.files import private, write_whole

_WALLTIME = 600
_SEEN_WITHIN = 10
"""Seconds for which the findings of a job that has ended may take to show."""


class _ThisMachine:
    """Stands in for a plugin where the cluster is `local`."""

    settings: ClassVar[type[Batch]] = Batch

    def __init__(self, spool: str) -> None:
        pass

    def submit(self, submission: Submission) -> list[JobId]:
        with open(os.path.join(submission.folder, "probe.log"), "wb") as log:
            self._process = subprocess.Popen(["bash", "-c", submission.body], stdout=log, stderr=log)
        return ["probe"]

    def poll(self, ids: Collection[JobId]) -> Mapping[JobId, JobState]:
        return {job: JobState(Phase.RUNNING) for job in ids if self._process.poll() is None}

    def cancel(self, ids: Collection[JobId]) -> None:
        self._process.terminate()
        self._process.wait()


class _ProbeJob(JobKeeper):
    def __init__(self, name: str, home: str, gpus: int, note: Callable[[str], None]) -> None:
        plugin: type[Cluster] = _ThisMachine
        if name != "local":
            plugin = find_plugin(name)
        try:
            self._cluster = plugin(home)
        except Unreachable as error:
            raise UserError(f"{name} does not answer: {error}") from None
        super().__init__(name, self._cluster, plugin.settings(), note)
        self._home = home
        self._by_transfer = getattr(self.config, "transfer", False)
        self._probes = self.group("probe", SiteLimits(name, self.config).resources(Request(gpus=gpus)))
        self._submitted_jobs: list[JobId] = []
        self._ending = ""
        self._give_up_at = float("inf")

    def _path(self, *parts: str) -> str:
        return os.path.join(self._home, *parts)

    def _body(self) -> str:
        if self._by_transfer:
            with tarfile.open(self._path("0.tar"), "w") as parcel:
                parcel.add(self._path("environment"), "environment")
            return "\n".join([*job_script.PARCEL_START, *job_script.ending(self.config, "probe", '"$1.back.tar"')])
        arguments = shlex.join([self._path("0.back.tar"), self._home])
        start = job_script.shared_start(self._home, self._path("environment"))
        return "\n".join([*start, *job_script.ending(self.config, "probe", arguments)])

    def _send(self, group: JobGroup, count: int) -> list[JobId]:
        name = f"{os.path.basename(self._home)}-1"
        seconds = min(_WALLTIME, group.resources.walltime or _WALLTIME)
        resources = msgspec.structs.replace(group.resources, walltime=seconds)
        parcels = self._home if self._by_transfer else None
        submission = Submission(name, "doctor", 1, resources, seconds, self.logs, self._body(), parcels)
        self._submitted_jobs = self._cluster.submit(submission)
        return self._submitted_jobs

    def on_submitted(self, group: JobGroup, jobs: list[JobId]) -> None:
        super().on_submitted(group, jobs)
        if self.name != "local":
            self._note(f"Waiting for {self.name} job {jobs[0]}. Ctrl-C cancels it.")

    def on_refused(self, group: JobGroup, cause: str) -> None:
        raise UserError(f"{self.name} refused the job: {cause}")

    def on_ended(self, job: JobId, group: JobGroup, state: JobState) -> None:
        log = os.path.join(self.logs, f"{job}.log")
        self._ending = f"Job {job} {state}, and reported nothing."
        if visible(log) and (said := log_tail(log).strip()):
            self._ending += f" The end of {os.path.relpath(log)}:\n{said}"
        elif state.phase in (Phase.FAILED, Phase.ENDED, Phase.LOST):
            self._ending += f" It left no log. Do the nodes see {os.getcwd()}?"
        self._give_up_at = time.monotonic()
        if state.phase is Phase.ENDED:
            self._give_up_at += _SEEN_WITHIN

    def _answer(self) -> None:
        if host_locks.listed(self._path("talk")) == ["looked"]:
            write_whole(self._path("files", "replaced"), probe.NEW)
            write_whole(self._path("files", "created"), b"")
            write_whole(self._path("talk", "changed"), b"")

    def _findings(self) -> probe.Findings | None:
        if "0.back.tar" in host_locks.listed(self._home):
            with contextlib.suppress(msgspec.DecodeError), open(self._path("0.back.tar"), "rb") as file:
                return msgspec.json.decode(file.read(), type=probe.Findings)
        return None

    def follow(self, patience: float) -> probe.Findings:
        deadline = time.monotonic() + patience
        while not (findings := self._findings()):
            if time.monotonic() > self._give_up_at:
                raise UserError(self._ending)
            if time.monotonic() > deadline:
                raise UserError(f"The job has not reported within {patience:.0f} s. If the queue is long, use --wait.")
            if self.tick() and not self._submitted_jobs:
                self.submit(self._probes, 1, self._send)
            self._answer()
            time.sleep(0.1)
        self._submitted_jobs = []  # it ends by itself
        return findings

    def close(self) -> None:
        self.finish_call()
        if self._submitted_jobs:
            with contextlib.suppress(Unreachable):
                self._cluster.cancel(self._submitted_jobs)


def examine(
    cluster: str, *, gpus: int, variables: Mapping[str, str], patience: float, note: Callable[[str], None]
) -> probe.Findings:
    """Run the probe on a cluster. `variables` are added to its environment. A `UserError` says why that failed."""
    state = os.path.abspath(folder("state"))
    os.makedirs(state, exist_ok=True)
    with contextlib.ExitStack() as cleanup:
        home = cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="doctor-", dir=state, ignore_cleanup_errors=True)
        )
        for name in ("files", "talk"):
            os.mkdir(os.path.join(home, name))
        write_whole(os.path.join(home, "files", "replaced"), probe.OLD)
        lock = cleanup.enter_context(open(os.path.join(home, "lock"), "wb"))
        host_locks.flock_if_possible(lock.fileno(), fcntl.LOCK_EX)
        job = cleanup.enter_context(contextlib.closing(_ProbeJob(cluster, home, gpus, note)))
        with open(os.path.join(home, "environment"), "w", errors="surrogateescape", opener=private) as file:
            file.write(job_script.environment_script(job.config, variables))
        return job.follow(patience)
