"""The base of a task that uses a pool of Dask workers."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, ClassVar

from contrib.clusters import settings
from contrib.clusters.dask.pool import Pool, Threads
from contrib.engine.base.settings import greenpipe
from contrib.engine.task import Task
from contrib.errors import UserError


class DaskTask(Task):
    """A task that stays on this machine, while `--cluster` decides where its Dask workers run."""

    cluster: ClassVar[Any] = "local"
    cpus: ClassVar[Any] = "all"
    starts_jobs = True

    def check(self) -> None:
        cluster = _cluster_for_workers()
        if cluster != "local":
            from contrib.clusters.dask.jobs import worker_request

            worker_request(cluster, self)

    def show_progress(self, percent: float | None, text: str) -> None:
        """Show progress on the live display and in the web view. Outside a run it does nothing."""
        for name, value in (("set_progress_percentage", percent), ("set_status_message", text)):
            tell = getattr(self, name, None)
            if tell and value is not None:
                tell(value)

    @contextlib.contextmanager
    def pool(self) -> Iterator[Pool]:
        """Give `run()` its workers. No job is submitted before the first item, and none outlasts the block."""
        address, cluster = settings.dask().scheduler, _cluster_for_workers()
        if address:
            from contrib.clusters.dask.remote import connect

            with connect(address, self.threads, self.show_progress) as pool:
                yield pool
        elif cluster != "local":
            from contrib.clusters.dask.jobs import worker_jobs

            with worker_jobs(cluster, self, self.show_progress) as pool:
                yield pool
        else:
            yield Threads(self.threads)


def _cluster_for_workers() -> str:
    if settings.dask().workers < 1:
        raise UserError("[dask] workers must be 1 or more.")
    # A task that was itself sent to a node uses that node's cores: nodes often may not submit.
    if settings.dask().scheduler or greenpipe().debug or "GREENPIPE_JOB" in os.environ:
        return "local"
    return greenpipe().cluster
