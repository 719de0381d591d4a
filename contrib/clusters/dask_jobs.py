"""Dask workers as cluster jobs: a dask-jobqueue cluster with TLS, whose jobs go in through the cluster's plugin.

The plugin already knows the site's settings and why a job has died, so they hold for workers as for any task.
"""

import asyncio
import contextlib
import itertools
import math
import os
import re
import shlex
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any

from contrib.clusters import job_script
from contrib.clusters.dask import DaskTask, Pool
from contrib.clusters.dask import dask as dask_settings
from contrib.clusters.plugin import Full, JobId, JobState, Phase, Resources, Submission, Unreachable, find_plugin
from contrib.engine import attempt
from contrib.engine.display import log_tail
from contrib.engine.resources import parse_duration, parse_lines, parse_memory, request_of
from contrib.engine.settings import folder, greenpipe
from contrib.engine.snapshot import private
from contrib.errors import UserError

_SLOWEST_POLL = 30.0


def worker_request(name: str, task: DaskTask) -> Resources:
    """What each worker job asks for: the task's resources, or else those of the cluster's section."""
    config, request = find_plugin(name).settings(), request_of(task)
    if getattr(config, "transfer", False) or getattr(config, "login", ""):
        raise UserError(
            f"{task.get_task_family()}: Dask workers must share files with this machine and connect back to it, "
            f"which [{name}] `transfer` and `login` rule out. Run on the cluster's login node, or without --cluster."
        )
    try:
        memory = request.memory or parse_memory(config.memory or "2GB")
        walltime = request.walltime or (parse_duration(config.walltime) if config.walltime else None)
    except ValueError as error:
        raise UserError(f"[{name}] memory or walltime: {error}.") from None
    options = (*parse_lines(config.options), *request.cluster_options)
    cpus = request.cpus or config.cpus_for_all
    return Resources(cpus, math.ceil(memory / (1 << 20)), walltime, request.gpus, request.partition or "", options)


class _Keeper:
    """The plugin, in a process that outlives this one just long enough to cancel every job that it submitted.

    A task's process is killed outright on Ctrl-C, so it cannot do that itself.
    """

    def __init__(self, name: str, home: str) -> None:
        self._pipe, theirs = Pipe()
        self._lock = threading.Lock()
        if child := os.fork():
            theirs.close()
            os.waitpid(child, 0)
            return
        try:
            os.setsid()
            if not os.fork():
                os.closerange(3, theirs.fileno())
                os.closerange(theirs.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
                self._keep(name, home, theirs)
        finally:
            os._exit(0)

    @staticmethod
    def _keep(name: str, home: str, pipe: Connection) -> None:
        plugin, jobs = None, list[JobId]()
        with contextlib.suppress(EOFError, OSError):
            while True:
                method, argument = pipe.recv()
                try:
                    plugin = plugin or find_plugin(name)(home)
                    answer = getattr(plugin, method)(argument)
                    jobs += answer if method == "submit" else []
                except Exception as error:
                    answer = error
                pipe.send(answer)
        try:
            for pause in (1, 5, 30, 0) if plugin and jobs else ():
                with contextlib.suppress(Unreachable):
                    assert plugin
                    plugin.cancel(jobs)
                    break
                time.sleep(pause)
        finally:
            shutil.rmtree(home, ignore_errors=True)  # without the keys in it, a job that starts late ends at once

    def ask(self, method: str, argument: Any) -> Any:
        with self._lock:
            self._pipe.send((method, argument))
            answer = self._pipe.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        with self._lock, self._pipe, socket.socket(fileno=os.dup(self._pipe.fileno())) as end:
            end.shutdown(socket.SHUT_WR)
            self._pipe.poll(60)


class _Crew:
    """Keeps as many worker jobs alive as there is work for, and gives up when none can be."""

    def __init__(self, name: str, task: DaskTask, home: str) -> None:
        self._name, self._task, self._home = name, task, home
        self._config, self.resources = find_plugin(name).settings(), worker_request(name, task)
        self.size = min(dask_settings().workers, greenpipe().jobs)
        self.keeper = _Keeper(name, home)
        self.cluster: Any = None
        self._logs = os.path.abspath(folder("logs", name))
        self._jobs: dict[str, JobId | Exception] = {}
        self._restarts = self._config.restarts * self.size
        self._poll_at, self._interval = 0.0, self._config.status_interval
        self._heard_at = time.monotonic()

    def submit(self, worker: str, arguments: str) -> None:
        label = re.sub(r"\W", "_", self._task.get_task_family(), flags=re.ASCII)
        name, wanted = f"{os.path.basename(self._home)}-{worker.rpartition('-')[2]}", self.resources
        body = self._body(arguments)
        try:
            os.makedirs(self._logs, exist_ok=True)
            submission = Submission(name, f"{label}.dask", 1, wanted, wanted.walltime, self._logs, body)
            (self._jobs[worker],) = self.keeper.ask("submit", submission)
        except Exception as error:  # dask-jobqueue would only log it
            self._jobs[worker] = error

    def _body(self, arguments: str) -> str:
        environment = shlex.quote(os.path.join(self._home, "environment"))
        # In a subshell, because the SSH plugin knows a job by the shell that runs its script.
        lines = ["(", f"cd {shlex.quote(os.getcwd())} && . {environment} || exit 1"]
        return "\n".join([*lines, *job_script.ending(self._config, "dask_worker", arguments), ")\n"])

    def tend(self, unfinished: int) -> None:
        now = time.monotonic()
        if now < self._poll_at:
            return
        self._poll_at, self._interval = now + self._interval, max(min(self._interval * 1.2, _SLOWEST_POLL), 0.1)
        joined = len(self.cluster.scheduler.workers)
        try:
            self._review()
            self._heard_at = now
        except Unreachable as error:
            if not joined and now - self._heard_at > self._config.patience:
                raise UserError(f"{self._name} has not answered for {now - self._heard_at:.0f} s: {error}") from None
        wanted = min(self.size, math.ceil(unfinished / self.resources.cpus))
        if wanted > len(self.cluster.worker_spec):
            self.cluster.scale(jobs=wanted)
        if not joined:
            self._task.show_progress(None, f"waiting for Dask workers on {self._name}")

    def _review(self) -> None:
        jobs = dict(self._jobs)
        errors = {worker: error for worker, error in jobs.items() if isinstance(error, Exception)}
        for worker, error in errors.items():
            if not isinstance(error, Full | Unreachable):
                raise error
            self._drop(worker)
        ids = {worker: job for worker, job in jobs.items() if isinstance(job, str)}
        states = self.keeper.ask("poll", list(ids.values())) if ids else {}
        for worker, job in ids.items():
            state = states.get(job, JobState(Phase.ENDED))
            if state.phase not in (Phase.QUEUED, Phase.RUNNING):
                self._drop(worker)
                self._mourn(job, state)
        if silent := [error for error in errors.values() if isinstance(error, Unreachable)]:
            raise silent[0]

    def _drop(self, worker: str) -> None:
        del self._jobs[worker]
        self.cluster.worker_spec.pop(worker, None)

    def _mourn(self, job: JobId, state: JobState) -> None:
        story = f"Dask worker job {job} on {self._name} {state.phase.value}" + f" ({state.reason})" * bool(state.reason)
        log = os.path.join(self._logs, f"{job}.log")
        print(story, log_tail(log), sep="\n")
        any_joined = any(threads for _, threads in self.cluster.scheduler.total_nthreads_history)
        hopeless = state.phase in (Phase.STUCK, Phase.CANCELLED) or not (any_joined or state.phase is Phase.LOST)
        if hopeless or not self._restarts:
            self.size -= 1
        else:
            self._restarts -= 1
        if not self.size or (hopeless and not self.cluster.worker_spec):
            never_joined = state.phase in (Phase.ENDED, Phase.FAILED) and not any_joined
            hint = f" Can nodes reach {self.cluster.scheduler_address}? If not, set [dask] host." * never_joined
            raise UserError(f"{story}, and no other is left.{f' See {log}.' * os.path.exists(log)}{hint}")


def _security(home: str) -> Any:
    """A key for this run alone, in a folder that only its owner can enter."""
    from distributed.security import Security

    made, paths = Security.temporary().get_tls_config_for_role("worker"), {}
    for part in ("cert", "key"):
        paths[part] = os.path.join(home, f"{part}.pem")
        with open(paths[part], "w", opener=private) as file:
            file.write(made[part])
    files = {f"tls_{role}_{part}": paths[part] for role in ("client", "scheduler", "worker") for part in paths}
    return Security(require_encryption=True, tls_ca_file=paths["cert"], **files)


def _start_cluster(crew: _Crew, home: str) -> Any:
    from dask_jobqueue.core import Job, JobQueueCluster
    from distributed.deploy.spec import ProcessInterface

    class PluginJob(Job):
        config_name = "local"

        def __init__(self, scheduler: str, name: str, security: Any, **options: Any) -> None:
            keys = security.get_tls_config_for_role("worker")
            words = [f"--tls-{key.replace('_', '-')}={keys[key]}" for key in ("ca_file", "cert", "key")]
            super().__init__(scheduler, name, worker_extra_args=[shlex.join(words)], worker_command="|", **options)

        async def start(self) -> None:
            await asyncio.to_thread(crew.submit, self.name, self._command_template.rpartition(" -m |")[2])
            await ProcessInterface.start(self)

        async def close(self) -> None:
            await ProcessInterface.close(self)

    numbers = itertools.count()

    class PluginCluster(JobQueueCluster):
        def _new_worker_name(self, worker_number: int) -> str:
            # Dask would give a replacement the dead worker's name, and then take it for started.
            return f"worker-{next(numbers)}"

    host = dask_settings().host or socket.gethostname()
    try:
        return PluginCluster(
            job_cls=PluginJob,  # type: ignore[arg-type]
            security=_security(home),
            shebang="",
            scheduler_options={"host": host, "port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"},
            cores=crew.resources.cpus,
            processes=1,
            memory=f"{crew.resources.megabytes}MiB",
            death_timeout=60,
        )
    except (OSError, RuntimeError) as error:
        raise UserError(f"Dask's scheduler cannot listen on {host} ({error}). Set [dask] host.") from None


@contextlib.contextmanager
def worker_jobs(name: str, task: DaskTask) -> Iterator[Pool]:
    os.makedirs(folder("state", "dask"), exist_ok=True)
    home = os.path.abspath(tempfile.mkdtemp(prefix="dask-", dir=folder("state", "dask")))
    os.environ.update(attempt.current.order.job_environment if attempt.current else {})
    with open(os.path.join(home, "environment"), "w", errors="surrogateescape") as file:
        file.write(job_script.environment_script(find_plugin(name).settings()))
    crew = _Crew(name, task, home)  # it forks, so before Dask starts any thread

    import dask.config
    import distributed

    from contrib.clusters.dask_client import pool_on

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(crew.keeper.close)
        # The scheduler's pages have no login, and a login node has other users.
        cleanup.enter_context(dask.config.set({"distributed.scheduler.http.routes": []}))
        crew.cluster = cleanup.enter_context(_start_cluster(crew, home))
        client = cleanup.enter_context(distributed.Client(crew.cluster, set_as_default=False))
        print(f"Dask's scheduler is at {crew.cluster.scheduler_address}")
        yield pool_on(client, crew.size * crew.resources.cpus, crew.tend)
