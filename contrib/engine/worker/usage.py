"""Measuring what one attempt uses, in a process that runs many."""

import contextlib
import functools
import os
import resource
import sys
import time

from contrib.engine.state.entries import Usage

_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@functools.cache
def _io_counters(pid: int) -> int:
    return os.open("/proc/self/io", os.O_RDONLY)


class Meter:
    def __init__(self) -> None:
        self._started = time.time()
        self._counters = self._read()

    @staticmethod
    def _read() -> tuple[float, int, int, int]:
        own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
        read = written = 0
        # These counters include the children that have ended.
        with contextlib.suppress(OSError, ValueError, IndexError):
            fields = os.pread(_io_counters(os.getpid()), 128, 0).split()
            read, written = int(fields[1]), int(fields[3])
        cpu = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
        return cpu, read, written, max(own.ru_maxrss, children.ru_maxrss) * _MAXRSS_UNIT

    def stop(self) -> Usage:
        cpu, read, written, peak = self._read()
        before = self._counters
        wall = time.time() - self._started
        return Usage(self._started, wall, cpu - before[0], peak, read - before[1], written - before[2], os.uname()[1])
