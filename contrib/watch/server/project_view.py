"""What the page asks about one project. All of it is read from the project's folder, so a crash here loses nothing."""

import contextlib
import datetime
import os
import threading
import time
from typing import Any

from contrib.engine.scheduler.projects import Project
from contrib.engine.state import progress, run_history
from contrib.engine.state.journal import Journal
from contrib.engine.state.run_history import RunState
from contrib.errors import UserError
from contrib.watch import cron_entries, crontab
from contrib.watch.model.log_reader import LogReader
from contrib.watch.model.rows import attempt_of
from contrib.watch.server.checker import Checker

_RUNS_LISTED = 200
_CRON_GRACE = datetime.timedelta(minutes=5)


class ProjectView:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.checker = Checker()
        self._state = os.fsdecode(project.state)
        self._logs = LogReader(os.fsdecode(project.logs), self._state)
        self._ended: dict[str, RunState] = {}
        self._journal: Journal | None = None
        self._journal_lock = threading.Lock()

    def _runs(self, most: int = _RUNS_LISTED) -> list[RunState]:
        """Return the runs, the latest first. The file of one that has ended is read only once."""
        runs, ended = [], {}
        for name in run_history.names(self._state)[:most]:
            if run := self._ended.get(name) or run_history.read(self._state, name):
                runs.append(run)
                # A run on another host that is taken for killed may only have been slow to plan.
                if not run.outcome.is_live and run.outcome is not run_history.Outcome.KILLED:
                    ended[name] = run
        self._ended = ended
        return runs

    def summary(self) -> dict[str, Any]:
        runs = self._runs()
        folder = os.fsdecode(self.project.folder)
        return {
            "id": self.project.id,
            "name": os.path.basename(folder),
            "folder": folder,
            "run": _foremost(runs),
            "recent": [{"outcome": run.outcome, "started": run.started} for run in runs[:20]],
            "cron": _cron_turns(folder),
        }

    def news(self, chosen: str, *, wants_verdicts: bool, wants_history: bool, at_once: bool) -> dict[str, Any]:
        runs = self._runs()
        live = [run for run in runs if run.outcome.is_live]
        basis = [(run.id, run.outcome.is_live) for run in runs[:20]], None if live else self._journal_stamp()
        # Watching a run needs no plan, and planning a large project would take a core from the run.
        if wants_verdicts or not live:
            self.checker.keep_fresh(self.project, basis, during_run=bool(live), at_once=at_once)
        check = self.checker.last
        folder = os.fsdecode(self.project.folder)
        return {
            "name": os.path.basename(folder),
            "folder": folder,
            "left_out": self.project.left_out,
            "cron": _cron_turns(folder),
            "live": live,
            "run": next((run for run in runs if run.id == chosen), None) if chosen else _foremost(runs),
            "runs": runs if wants_history else [],
            "check": check and {"began": check.began, "version": check.version},
            "is_recent": self.checker.is_recent(basis, during_run=bool(live)),
            "is_checking": self.checker.is_busy,
        }

    def _journal_stamp(self) -> int:
        with contextlib.suppress(OSError):
            return os.stat(os.path.join(self._state, "journal")).st_mtime_ns
        return 0

    def _fresh_journal(self) -> Journal:
        if self._journal is None:
            self._journal = Journal(self._state)
        self._journal.refresh()
        return self._journal

    def task(self, key: str) -> dict[str, Any]:
        with self._journal_lock:
            attempt = attempt_of(self._fresh_journal(), key)
        if attempt:
            attempt.reasons = list(map(self._logs.masked, attempt.reasons))
        return {"key": key, "attempt": attempt, "log": self._logs.tail(key)}

    def ended_since_check(self) -> dict[str, str]:
        """Return the tasks that a live run has ended since the last check began, each with how it ended."""
        since = self.checker.last.began if self.checker.last else time.time()
        live = {run.id for run in self._runs() if run.outcome.is_live}
        ended = {}
        with self._journal_lock:
            journal = self._fresh_journal()
            for record in journal.records.values():
                if record.run not in live:
                    continue
                if record.is_restored:
                    ended[record.key] = "restored"
                elif record.usage.started + record.usage.wall > since - 5:
                    ended[record.key] = "done"
            for failure in journal.failures.values():
                if failure.run in live and not failure.unfinished:
                    ended[failure.key] = "failed"
        return ended

    def control(self, run: str, action: str) -> None:
        if run not in {known.id for known in self._runs() if known.outcome.is_live}:
            raise UserError("That run has already ended.")
        folder = os.path.join(self._state, "runs", run)
        if action == "resume":
            progress.withdraw(folder, progress.Wish.PAUSE)
        else:
            progress.ask(folder, progress.Wish(action))


def _foremost(runs: list[RunState]) -> RunState | None:
    """Return the latest live run, or else the one that ended last."""
    live = [run for run in runs if run.outcome.is_live]
    return live[0] if live else max(runs, key=lambda run: run.updated, default=None)


def _cron_turns(folder: str) -> list[dict[str, Any]]:
    turns = []
    now = datetime.datetime.now()
    with contextlib.suppress(UserError, OSError):
        for entry in cron_entries.stored():
            if entry.folder == folder:
                due = entry.first_turn_not_taken()
                missed = due.timestamp() if due + _CRON_GRACE < now else None
                following = crontab.next_time(entry.schedule, now).timestamp()
                turns.append({"command": entry.shown, "next": following, "missed": missed, "last": entry.last_turn()})
    return turns
