"""A cluster plugin in a process of its own, which cancels every job that it submitted when its caller goes away.

A task's process is killed outright on Ctrl-C, so it cannot cancel its Dask workers itself.
"""

import contextlib
import os
import shutil
import socket
import time
from collections.abc import Collection, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any

from contrib.clusters.plugin import Cluster, JobId, JobState, Submission, Unreachable, find_plugin

_PAUSES_BETWEEN_CANCELS = (1, 5, 30, 0)


class PluginProcess:
    def __init__(self, name: str, home: str) -> None:
        self._pipe, theirs = Pipe()
        if child := os.fork():
            theirs.close()
            os.waitpid(child, 0)
            return
        try:
            os.setsid()
            if not os.fork():
                os.closerange(3, theirs.fileno())
                os.closerange(theirs.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
                _serve(name, home, theirs)
        finally:
            os._exit(0)

    def _ask(self, method: str, argument: Any) -> Any:
        self._pipe.send((method, argument))
        answer = self._pipe.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def submit(self, submission: Submission) -> list[JobId]:
        return list(self._ask("submit", submission))

    def poll(self, ids: Collection[JobId]) -> Mapping[JobId, JobState]:
        return dict(self._ask("poll", ids))

    def cancel(self, ids: Collection[JobId]) -> None:
        self._ask("cancel", ids)

    def close(self) -> None:
        """Wait until the jobs are cancelled."""
        with self._pipe, socket.socket(fileno=os.dup(self._pipe.fileno())) as end:
            end.shutdown(socket.SHUT_WR)
            self._pipe.poll(60)


def _serve(name: str, home: str, pipe: Connection) -> None:
    plugin = None
    jobs: list[JobId] = []
    with contextlib.suppress(EOFError, OSError):
        while True:
            method, argument = pipe.recv()
            try:
                plugin = plugin or find_plugin(name)(home)
                answer = getattr(plugin, method)(argument)
                if method == "submit":
                    jobs += answer
            except Exception as error:
                answer = error
            pipe.send(answer)
    try:
        if plugin and jobs:
            _cancel(plugin, jobs)
    finally:
        shutil.rmtree(home, ignore_errors=True)  # without the keys in it, a job that starts late ends at once


def _cancel(plugin: Cluster, jobs: list[JobId]) -> None:
    for pause in _PAUSES_BETWEEN_CANCELS:
        try:
            plugin.cancel(jobs)
            return
        except Unreachable:
            time.sleep(pause)
