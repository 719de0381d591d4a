"""Noticing that the kernel has killed one of this job's processes for its memory.

It kills only the largest process. The program that started it, such as HUMAnN, then fails with an ordinary exit code.
"""

import contextlib
import functools
import re
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


@functools.cache
def _counter() -> Path | None:
    """Return the file in which this process's memory cgroup counts its kills."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if "memory" in controllers.split(","):  # version 1
                top, name = _CGROUPS / "memory", "memory.oom_control"
            elif not controllers:  # version 2
                top, name = _CGROUPS, "memory.events"
            else:
                continue
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                if (top / folder / name).exists():
                    return top / folder / name
    return None


def so_far() -> int:
    counter = _counter()
    with contextlib.suppress(OSError):
        if counter and (found := re.search(r"^oom_kill (\d+)", counter.read_text(), re.MULTILINE)):
            return int(found[1])
    return 0
