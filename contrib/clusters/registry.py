"""Finding the executor for a cluster's name. Each is imported only when a run needs it."""

import functools
import os

import luigi

from contrib.clusters import settings
from contrib.digests import digest_of
from contrib.engine.base.extensions import Extension
from contrib.engine.base.resources import parse_lines, setting
from contrib.engine.run.executors import RunContext
from contrib.engine.state.file_view import visible
from contrib.engine.worker.messages import Executor


class Clusters(Extension):
    """Opens executors for the driver, and counts a cluster's `setup` lines in fingerprints."""

    run_sections = ("slurm", "htcondor", "ssh", "dask")

    def open(self, name: str, context: RunContext, spool: str | None = None) -> Executor:
        if name == "local" and context.settings.debug:
            from contrib.clusters.local.debug import DebugExecutor

            return DebugExecutor(context)
        if name == "local":
            from contrib.clusters.local.executor import LocalExecutor

            return LocalExecutor(context.workers)
        from contrib.clusters.batch.executor import BatchExecutor
        from contrib.clusters.plugin import find_plugin

        return BatchExecutor(name, find_plugin(name), context, spool)

    def inherit(self, context: RunContext, writes: set[str] | None) -> list[tuple[str, Executor]]:
        """Take over what dead runs left on clusters, if those runs wanted any of `writes`. Return the executors."""
        spools = os.path.join(context.lock.state, "spools")
        if not visible(spools):
            return []
        from contrib.clusters.batch.adoption import abandoned, cluster_of, remove_ended

        remove_ended(spools)
        return [
            (cluster_of(spool), self.open(cluster_of(spool), context, spool))
            for spool in abandoned(context.lock.state, writes)
        ]

    def run_started(self) -> None:
        _setup.cache_clear()
        _pinned.cache_clear()

    def facts(self, task: luigi.Task, cluster: str) -> dict[str, str]:
        varies = isinstance(getattr(type(task), "cluster", None), property | luigi.Parameter) or "cluster" in vars(task)
        pinned = setting(task, "cluster") if varies else _pinned(type(task))
        return _setup(pinned or cluster)


def setup_of(family: type[luigi.Task], cluster: str) -> dict[str, str]:
    """Return the part of a family's fingerprint that comes from the cluster on which it would run."""
    return _setup(_pinned(family) or cluster)


@functools.cache
def _pinned(cls: type[luigi.Task]) -> str | None:
    return luigi.configuration.get_config().get(cls.get_task_family(), "cluster", getattr(cls, "cluster", None))  # type: ignore[no-any-return]


def settings_of(cluster: str) -> settings.Batch:
    if cluster in ("slurm", "htcondor", "ssh"):
        section: settings.Batch = getattr(settings, cluster)()
        return section
    from contrib.clusters.plugin import find_plugin

    return find_plugin(cluster).settings()


@functools.cache
def _setup(cluster: str) -> dict[str, str]:
    if cluster == "local":
        return {}
    config = settings_of(cluster)
    lines = (*parse_lines(config.setup), *parse_lines(getattr(config, "environment", "")), *parse_lines(config.python))
    return {"the cluster's setup": digest_of(lines)} if lines else {}
