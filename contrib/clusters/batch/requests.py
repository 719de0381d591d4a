"""From what a task asks for to what its job asks of the cluster, and to a larger request when that was too small."""

import math

from contrib.clusters.plugin import Resources
from contrib.clusters.settings import Batch
from contrib.engine.base.resources import Request, parse_duration, parse_lines, parse_memory
from contrib.errors import UserError

_DEFAULT_MEMORY = 2 << 30


class SiteLimits:
    """The defaults and limits in a cluster's section of luigi.cfg. Memory is in bytes, and time in seconds."""

    def __init__(self, name: str, config: Batch, most_cpus: int | None = None) -> None:
        self._name, self._config = name, config
        self._all_cpus = min(config.cpus_for_all, most_cpus or config.cpus_for_all)
        self._memory = self._parsed("memory") or _DEFAULT_MEMORY
        self._walltime = self._parsed("walltime")
        self.max_memory = self._parsed("max_memory")
        self.max_walltime = self._parsed("max_walltime")

    def _parsed(self, key: str) -> int:
        text = getattr(self._config, key)
        parse = parse_memory if key.endswith("memory") else parse_duration
        try:
            return parse(text) if text else 0
        except ValueError as error:
            raise UserError(f"[{self._name}] {key} = {text}: {error}.") from None

    def resources(self, request: Request) -> Resources:
        return Resources(
            cpus=request.cpus or self._all_cpus,
            megabytes=math.ceil((request.memory or self._memory) / (1 << 20)),
            walltime=request.walltime or self._walltime or None,
            gpus=request.gpus,
            partition=request.partition or "",
            options=(*parse_lines(self._config.options), *request.cluster_options),
        )
