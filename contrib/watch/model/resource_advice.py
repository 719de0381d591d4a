"""What each family used against what it asked for, and what it should ask for."""

import collections
import math
import re
import statistics
from dataclasses import dataclass

from contrib.engine.state.entries import Failure, Record, Usage

_MB = 1 << 20
_MEMORY_MARGIN = 1.25
_JOB_OVERHEAD = 100 * _MB
"""A job also holds the processes that start the task."""
_TIME_MARGIN = 2
_LEAST_MINUTES = 5
_SHORTEST_JUDGED = 5
"""In a shorter task, starting up hides how many cores the work can use."""
_OUT_OF_MEMORY = re.compile(r"MemoryError\b|(?!\w[\w.]*: ).*\b(ran|was it) out of memory")
"""A cause that begins with the name of another exception is the task's own text, whatever words it holds."""


@dataclass(frozen=True)
class Demand:
    family: str
    tasks: int
    median_wall: float
    longest_wall: float
    cpu: float
    cores: float
    """The most that one task kept busy on average."""
    peak_memory: int
    cpus: int
    memory: int | None
    walltime: int | None
    suggested: dict[str, str]
    """Lines for the family's section of luigi.cfg."""


def _memory_text(size: float) -> str:
    megabytes = 100 * max(1, math.ceil(size / _MB / 100))
    return f"{megabytes}MB" if megabytes <= 2000 else f"{math.ceil(size / _MB / 512) / 2:g}GB"


def _time_text(seconds: float) -> str:
    minutes = _LEAST_MINUTES * max(1, math.ceil(seconds / 60 / _LEAST_MINUTES))
    return f"{minutes}m" if minutes < 120 else f"{math.ceil(minutes / 60)}h"


def _cores(used: list[Usage]) -> float:
    return max((usage.cpu / usage.wall for usage in used if usage.wall), default=0)


def _suggestion(entries: list[Record | Failure]) -> dict[str, str]:
    finished = [entry.usage for entry in entries if isinstance(entry, Record)]
    # Release 0.1.0 measured only a task's largest process, so advice from its records could be far too low.
    is_whole = all(entry.is_observed or not entry.code for entry in entries if isinstance(entry, Record))
    memory = [_MEMORY_MARGIN * usage.peak_memory + _JOB_OVERHEAD for usage in finished if is_whole]
    seconds = [_TIME_MARGIN * usage.wall for usage in finished]
    # What a task that was stopped at a limit needs is unknown, except that it is more.
    for failure in (entry for entry in entries if isinstance(entry, Failure)):
        usage, cause = failure.usage, failure.cause
        if usage.memory and _OUT_OF_MEMORY.match(cause):
            memory.append(2 * usage.memory)
        if usage.walltime and (cause.endswith("Raise its walltime.") or usage.wall >= usage.walltime):
            seconds.append(2 * usage.walltime)
    lines = {}
    if memory:
        lines["memory"] = _memory_text(max(memory))
    if seconds:
        lines["walltime"] = _time_text(max(seconds))
    if long := [usage for usage in finished if usage.wall >= _SHORTEST_JUDGED]:
        enough = max(1, math.ceil(1.5 * _cores(long) - 0.6))
        if enough < max(usage.cpus for usage in long):
            lines["cpus"] = str(enough)
    return lines


def demands(entries: list[Record | Failure]) -> list[Demand]:
    """The family that took longest in all comes first."""
    families: dict[str, list[Record | Failure]] = collections.defaultdict(list)
    for entry in entries:
        families[entry.family].append(entry)
    found = []
    for family, members in sorted(families.items(), key=lambda item: -sum(entry.usage.wall for entry in item[1])):
        used = [entry.usage for entry in members]
        walls = [usage.wall for usage in used]
        demand = Demand(
            family=family,
            tasks=len({entry.key for entry in members}),  # a task may have both a last success and a failure
            median_wall=statistics.median(walls),
            longest_wall=max(walls),
            cpu=sum(usage.cpu for usage in used),
            cores=_cores(used),
            peak_memory=max(usage.peak_memory for usage in used),
            cpus=max(usage.cpus for usage in used),
            memory=max(usage.memory or 0 for usage in used) or None,
            walltime=max(usage.walltime or 0 for usage in used) or None,
            suggested=_suggestion(members),
        )
        found.append(demand)
    return found
