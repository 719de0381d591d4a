"""Deciding whether a task gets another attempt after its job ran out of memory or time, or was lost."""

import collections
import signal

from msgspec.structs import replace

from contrib.clusters.batch.requests import SiteLimits
from contrib.clusters.plugin import Resources
from contrib.engine.worker.messages import Ending, Order, Outcome
from contrib.text import duration


class Retries:
    def __init__(self, limits: SiteLimits, most: int) -> None:
        self._limits, self._most = limits, most
        self._used: collections.Counter[str] = collections.Counter()

    def consider(self, order: Order, resources: Resources, outcome: Outcome) -> None:
        """Set `outcome.again` if the failure was the cluster's doing. Otherwise leave the outcome as it is."""
        # Under cgroups the kernel kills only the largest process, and the job itself lives to report that.
        if outcome.ending is Ending.OUT_OF_MEMORY or outcome.signal == signal.SIGKILL:
            self._with_more_memory(order, resources, outcome)
        elif outcome.ending is Ending.OUT_OF_TIME:
            self._with_more_time(order, resources, outcome)
        elif outcome.ending is Ending.LOST and self._may_retry(order, outcome):
            outcome.again = order.request

    def _may_retry(self, order: Order, outcome: Outcome) -> bool:
        outcome.ending = Ending.REFUSED  # so that --retries adds no further attempts
        self._used[order.key] += 1
        return self._used[order.key] <= self._most

    def _with_more_memory(self, order: Order, resources: Resources, outcome: Outcome) -> None:
        had = resources.megabytes << 20
        more = min(2 * had, self._limits.max_memory)
        if self._may_retry(order, outcome) and more > had:
            outcome.again = replace(order.request, memory=more)
            outcome.cause += f"; asking for {more >> 20} MB"
        else:
            outcome.cause += f"; it had {resources.megabytes} MB. Raise its memory."

    def _with_more_time(self, order: Order, resources: Resources, outcome: Outcome) -> None:
        had = resources.walltime or max(60, int(outcome.usage.wall))
        more = min(2 * had, self._limits.max_walltime)
        if self._may_retry(order, outcome) and more > had:
            outcome.again = replace(order.request, walltime=more)
            outcome.cause += f"; asking for {duration(more)}"
        else:
            outcome.cause += f"; it had {duration(had)}. Raise its walltime."
