"""Tasks that spread their own work over Dask: threads here, a running scheduler, or worker jobs on a cluster."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Protocol, TypeVar

import luigi

from contrib.engine.settings import greenpipe
from contrib.engine.task import Task
from contrib.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")


class dask(luigi.Config):
    """The [dask] section of luigi.cfg. Each key is also a flag: `--dask-scheduler`."""

    scheduler = luigi.Parameter(default="", description="The address of a running Dask scheduler to use")
    workers = luigi.IntParameter(default=4, description="With --cluster, the most worker jobs")
    host = luigi.Parameter(default="", description="This machine's name or address, as the cluster's nodes reach it")


class Pool(Protocol):
    slots: int
    """How many calls can run at once, when every worker has started."""
    in_process: bool
    """Whether calls run in this process. If not, functions, items and results are pickled."""

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], take: Callable[[int, Result], object]
    ) -> None:
        """Call `function` on each item, earlier ones first, and `take(index, result)` in this thread as each ends.

        No result is kept. The first exception is raised here, and nothing more starts.
        """


class Threads:
    in_process = True

    def __init__(self, slots: int) -> None:
        self.slots = slots

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], take: Callable[[int, Result], object]
    ) -> None:
        from dask.threaded import get

        # Dask would keep every result until the end and choose its own order, so its tasks are only turns.
        waiting, finished = iter(enumerate(items)), []

        def turn() -> None:
            index, item = next(waiting)
            finished.append((index, function(item)))

        def after(*_: object) -> None:
            while finished:
                take(*finished.pop(0))

        graph = {("turn", number): (turn,) for number in range(len(items))}
        with ThreadPoolExecutor(self.slots) as threads:
            get(graph, list(graph), pool=threads, callbacks=[(None, None, None, after, None)])


class DaskTask(Task):
    """A task that stays on this machine, while `--cluster` decides where its Dask workers run."""

    cluster: ClassVar[Any] = "local"
    cpus: ClassVar[Any] = "all"
    starts_jobs = True

    def check(self) -> None:
        if (name := _cluster_for_workers()) != "local":
            from contrib.clusters.dask_jobs import worker_request

            worker_request(name, self)

    def show_progress(self, percent: float | None, text: str) -> None:
        """On the live display and in Luigi's web view. Outside a run it does nothing."""
        for name, value in (("set_progress_percentage", percent), ("set_status_message", text)):
            if value is not None and (tell := getattr(self, name, None)):
                tell(value)

    @contextlib.contextmanager
    def pool(self) -> Iterator[Pool]:
        """Workers for `run()`. No job is submitted before the first item, and none outlasts the block."""
        if address := dask().scheduler:
            from contrib.clusters.dask_remote import connect

            with connect(address, self) as pool:
                yield pool
        elif (name := _cluster_for_workers()) != "local":
            from contrib.clusters.dask_jobs import worker_jobs

            with worker_jobs(name, self) as pool:
                yield pool
        else:
            yield Threads(self.threads)


def _cluster_for_workers() -> str:
    if dask().workers < 1:
        raise UserError("[dask] workers must be 1 or more.")
    # A task that was itself sent to a node uses that node's cores: nodes often may not submit.
    here = dask().scheduler or greenpipe().debug or "GREENPIPE_JOB" in os.environ
    return "local" if here else greenpipe().cluster
