"""Dask workers as cluster jobs. They join a scheduler in the task's process, over TLS.

The jobs go in through the cluster's plugin, so the site's settings hold for workers as for any task.
"""

import contextlib
import math
import os
import shlex
import socket
import tempfile
from collections.abc import Iterator
from typing import Any

import luigi

from contrib.clusters import settings
from contrib.clusters.batch import job_script
from contrib.clusters.batch.job_keeper import JobGroup, JobKeeper, job_label
from contrib.clusters.batch.requests import SiteLimits
from contrib.clusters.dask.plugin_process import PluginProcess
from contrib.clusters.dask.pool import Pool, ShowProgress
from contrib.clusters.plugin import JobId, JobState, Phase, Resources, Submission, find_plugin
from contrib.engine.base.resources import request_of
from contrib.engine.base.settings import folder, greenpipe
from contrib.engine.display.logs import log_tail
from contrib.engine.worker import attempt
from contrib.errors import UserError
from contrib.files import private


def worker_request(name: str, task: luigi.Task) -> Resources:
    """Return what each worker job asks for: the task's resources, or else those of the cluster's section."""
    config = find_plugin(name).settings()
    if getattr(config, "transfer", False) or getattr(config, "login", ""):
        raise UserError(
            f"{task.get_task_family()}: Dask workers must share files with this machine and connect back to it, "
            f"which [{name}] `transfer` and `login` rule out. Run on the cluster's login node, or without --cluster."
        )
    return SiteLimits(name, config).resources(request_of(task))


class _WorkerJobs(JobKeeper):
    """Keeps as many worker jobs alive as there is work for, and gives up when none can be."""

    def __init__(self, name: str, task: luigi.Task, home: str, show_progress: ShowProgress) -> None:
        self.plugin = PluginProcess(name, home)
        super().__init__(name, self.plugin, find_plugin(name).settings(), print)
        self._home, self._show_progress = home, show_progress
        self._label = job_label(task.get_task_family()) + ".dask"
        self.workers = self.group("dask", worker_request(name, task))
        self.size = min(settings.dask().workers, greenpipe().jobs)
        self._restarts = self.config.restarts * self.size
        self._submissions = 0
        self.scheduler: Any = None

    def tend(self, unfinished: int) -> None:
        wanted = min(self.size, math.ceil(unfinished / self.workers.resources.cpus))
        if self.tick() and wanted > len(self.workers.jobs):
            self.submit(self.workers, wanted - len(self.workers.jobs), self._send)
        if not self.scheduler.workers:
            self._show_progress(None, f"waiting for Dask workers on {self.name}")

    def _send(self, group: JobGroup, count: int) -> list[JobId]:
        self._submissions += 1
        name, wanted = f"{os.path.basename(self._home)}-{self._submissions}", group.resources
        return self.plugin.submit(
            Submission(name, self._label, count, wanted, wanted.walltime, self.logs, self._body())
        )

    def _body(self) -> str:
        wanted = self.workers.resources
        arguments = [
            self.scheduler.address,
            f"--nthreads={wanted.cpus}",
            f"--memory-limit={wanted.megabytes}MiB",
            "--death-timeout=60",
            f"--tls-ca-file={self._home}/cert.pem",
            f"--tls-cert={self._home}/cert.pem",
            f"--tls-key={self._home}/key.pem",
        ]
        environment = shlex.quote(os.path.join(self._home, "environment"))
        # In a subshell, because the SSH plugin knows a job by the shell that runs its script.
        lines = ["(", f"cd {shlex.quote(os.getcwd())} && . {environment} || exit 1"]
        return "\n".join([*lines, *job_script.ending(self.config, "dask.worker", shlex.join(arguments)), ")\n"])

    def is_needed(self) -> bool:
        return not self.scheduler.workers

    def on_refused(self, group: JobGroup, cause: str) -> None:
        raise UserError(cause)

    def on_ended(self, job: JobId, group: JobGroup, state: JobState) -> None:
        story = f"Dask worker job {job} on {self.name} {state}"
        log = os.path.join(self.logs, f"{job}.log")
        print(story, log_tail(log), sep="\n")
        any_joined = any(threads for _, threads in self.scheduler.total_nthreads_history)
        hopeless = state.phase in (Phase.STUCK, Phase.CANCELLED) or not (any_joined or state.phase is Phase.LOST)
        if hopeless or not self._restarts:
            self.size -= 1
        else:
            self._restarts -= 1
        if self.size and (group.jobs or not hopeless):
            return
        message = f"{story}, and no other is left."
        if os.path.exists(log):
            message += f" See {log}."
        if state.phase in (Phase.ENDED, Phase.FAILED) and not any_joined:
            message += f" Can nodes reach {self.scheduler.address}? If not, set [dask] host."
        raise UserError(message)


def _security(home: str) -> Any:
    """Make a key for this run alone, in a folder that only its owner can enter."""
    from distributed.security import Security

    made = Security.temporary().get_tls_config_for_role("worker")
    paths = {part: os.path.join(home, f"{part}.pem") for part in ("cert", "key")}
    for part, path in paths.items():
        with open(path, "w", opener=private) as file:
            file.write(made[part])
    files = {f"tls_{role}_{part}": paths[part] for role in ("client", "scheduler", "worker") for part in paths}
    return Security(require_encryption=True, tls_ca_file=paths["cert"], **files)


def _start_scheduler(home: str) -> Any:
    import distributed

    host, security = settings.dask().host or socket.gethostname(), _security(home)
    options = {"host": host, "port": 0, "protocol": "tls://", "security": security}
    options |= {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    try:
        return distributed.SpecCluster(scheduler={"cls": distributed.Scheduler, "options": options}, security=security)
    except (OSError, RuntimeError) as error:
        raise UserError(f"Dask's scheduler cannot listen on {host} ({error}). Set [dask] host.") from None


@contextlib.contextmanager
def worker_jobs(name: str, task: luigi.Task, show_progress: ShowProgress) -> Iterator[Pool]:
    os.makedirs(folder("state", "dask"), exist_ok=True)
    home = os.path.abspath(tempfile.mkdtemp(prefix="dask-", dir=folder("state", "dask")))
    if attempt.current:
        os.environ.update(attempt.current.order.job_environment)
    with open(os.path.join(home, "environment"), "w", errors="surrogateescape") as file:
        file.write(job_script.environment_script(find_plugin(name).settings()))
    jobs = _WorkerJobs(name, task, home, show_progress)  # it forks, so before Dask starts any thread

    import dask.config
    import distributed

    from contrib.clusters.dask.client import pool_on

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(jobs.plugin.close)
        cleanup.callback(jobs.finish_call)
        # The scheduler's pages have no login, and a login node has other users.
        cleanup.enter_context(
            dask.config.set({"distributed.scheduler.http.routes": [], "logging.distributed": "error"})
        )
        cluster = cleanup.enter_context(_start_scheduler(home))
        jobs.scheduler = cluster.scheduler
        client = cleanup.enter_context(distributed.Client(cluster, set_as_default=False))
        print(f"Dask's scheduler is at {cluster.scheduler_address}")
        yield pool_on(client, jobs.size * jobs.workers.resources.cpus, jobs.tend)
