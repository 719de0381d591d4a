"""Keeping a project's verdicts fresh while somebody looks at them. The planning is done in another process."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from contrib.digests import digest
from contrib.engine.scheduler.projects import Project
from contrib.engine.state.run_history import encode
from contrib.text import printable
from contrib.watch.model.overview import CANNOT_BE_PLANNED, Overview
from contrib.watch.model.rows import Table
from contrib.watch.model.standing import Unplanned

_SHORTEST_REST = 3
_RESTS = 10
"""A login node is shared, so after a check the checker rests for this many times as long as the check took."""
_RESTS_DURING_A_RUN = 40


@dataclass(frozen=True)
class Check:
    began: float
    seconds: float
    basis: object
    """What the project's runs had written when the check began."""
    overview: bytes
    table: bytes
    version: str

    @property
    def ended(self) -> float:
        return self.began + self.seconds


class Checker:
    def __init__(self) -> None:
        self.last: Check | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._busy = threading.Lock()
        self._is_asked_for = False

    def is_recent(self, basis: object, *, during_run: bool) -> bool:
        """Say whether the last check may still be shown as true."""
        last = self.last
        if last is None or last.basis != basis:
            return False
        return time.time() < last.began + 2 * (last.seconds + _rest(last, during_run)) + 10

    def keep_fresh(self, project: Project, basis: object, *, during_run: bool, at_once: bool) -> None:
        last = self.last
        self._is_asked_for |= at_once  # a check that is under way may have begun before the user's edit
        is_due = last is None or last.basis != basis or time.time() > last.ended + _rest(last, during_run)
        if (is_due or self._is_asked_for) and self._busy.acquire(blocking=False):
            self._is_asked_for = False
            threading.Thread(target=self._check, args=(project, basis), daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return self._busy.locked()

    def _check(self, project: Project, basis: object) -> None:
        began = time.time()
        try:
            try:
                overview, table = self._plan(project)
            except OSError as error:
                overview, table = _unplanned(f"{error.filename}: {error.strerror}.")
            self.last = Check(began, time.time() - began, basis, overview, table, digest(overview) + digest(table))
        finally:
            self._busy.release()

    def _plan(self, project: Project) -> tuple[bytes, bytes]:
        with tempfile.TemporaryDirectory() as private:
            self._process = process = subprocess.Popen(
                [project.python, b"-P", b"-m", b"contrib.watch.model.overview", private],
                cwd=project.folder,
                env=project.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                process_group=0,
            )
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, process.pid, 10)
            complaint = process.communicate()[1].decode(errors="replace")
            if process.returncode:
                return _unplanned("\n".join(printable(complaint).splitlines()[-10:]))
            return Path(private, "overview").read_bytes(), Path(private, "table").read_bytes()

    def close(self) -> None:
        if self._process and self._process.poll() is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGINT)


def _rest(last: Check, during_run: bool) -> float:
    return max(_SHORTEST_REST, last.seconds * (_RESTS_DURING_A_RUN if during_run else _RESTS))


def _unplanned(cause: str) -> tuple[bytes, bytes]:
    return encode(Overview(CANNOT_BE_PLANNED, [Unplanned("", cause, is_latest=True)])), encode(Table())
