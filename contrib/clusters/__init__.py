"""Where tasks run. Each cluster is a plugin, found by entry point; the local one is built in."""

import functools
import os

import luigi

from contrib.clusters import settings
from contrib.engine.extensions import Extension
from contrib.engine.fleet import Site
from contrib.engine.messages import Executor
from contrib.engine.naming import digest_of
from contrib.engine.resources import parse_lines, setting


class Clusters(Extension):
    """Opens executors for the driver, and counts a cluster's `setup` lines in fingerprints."""

    def open(self, name: str, site: Site, spool: str | None = None) -> Executor:
        if name == "local" and site.settings.debug:
            from contrib.clusters.inline import Inline

            return Inline(site)
        if name == "local":
            from contrib.clusters.local import Local

            return Local(site.workers)
        from contrib.clusters.batch import Batch
        from contrib.clusters.plugin import find_plugin

        return Batch(name, find_plugin(name), site, spool)

    def inherit(self, site: Site, writes: set[str] | None) -> list[tuple[str, Executor]]:
        """Executors that have taken over what dead runs left on clusters, if those runs wanted any of `writes`."""
        if not os.path.isdir(os.path.join(site.claim.state, "spools")):
            return []
        from contrib.clusters.inheritance import abandoned, cluster_of

        return [
            (cluster_of(spool), self.open(cluster_of(spool), site, spool))
            for spool in abandoned(site.claim.state, writes)
        ]

    def run_started(self) -> None:
        _setup.cache_clear()
        _pinned.cache_clear()

    def facts(self, task: luigi.Task, cluster: str) -> dict[str, str]:
        varies = isinstance(getattr(type(task), "cluster", None), property | luigi.Parameter) or "cluster" in vars(task)
        return _setup((setting(task, "cluster") if varies else _pinned(type(task))) or cluster)


def setup_of(family: type[luigi.Task], cluster: str) -> dict[str, str]:
    """What a family's results owe to the cluster that it would run on."""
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
