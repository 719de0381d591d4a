"""Choosing the requests that make up a project, and planning each again in a process of its own."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from contrib.engine.base.masking import fit_to_share
from contrib.engine.state import run_history
from contrib.engine.state.entries import Run
from contrib.engine.state.journal import Journal
from contrib.engine.state.run_history import Outcome, Program, Request, RunState
from contrib.text import printable
from contrib.watch.failed_starts import SURVEY
from contrib.watch.model.rows import Survey

_REPLAY = Path(__file__).with_name("replay.py")
_PATIENCE = 1800
_LINES_SHOWN = 20
_HAS_A_SECRET = (
    "It was given a secret, which is not stored. Put that in luigi.cfg, or give the task with all its flags to "
    "`greenpipe why` or `greenpipe report`."
)


def all_runs(journal: Journal) -> list[RunState]:
    """Return the folder's runs, the latest first. Those of release 0.1.0 are known only from the journal."""
    runs = run_history.read_all(journal.folder)
    known = {run.id for run in runs}
    runs += [_from_journal(run) for run in journal.runs.values() if run.id not in known]
    return sorted(runs, key=lambda run: run.started, reverse=True)


def _from_journal(run: Run) -> RunState:
    outcome = Outcome.SUCCEEDED if run.succeeded else Outcome.FAILED
    message = "\n".join(run.obstacles)
    return RunState(run.id, run.command, run.started, run.ended, "", 0, outcome, roots=run.roots, message=message)


def request_of(state: str, run: RunState) -> Request | None:
    if run.request:
        return run_history.read_request(state, run.request)
    if run.host:
        return None
    program, *arguments = shlex.split(run.command)
    if program == "luigi" or (program == "greenpipe" and arguments[:1] == ["run"]):
        return Request(Program(program), arguments, ["."])
    return None


def _families(run: RunState) -> frozenset[str]:
    return frozenset(key.partition("(")[0] for key in run.roots)


def standing_runs(runs: list[RunState]) -> list[RunState]:
    """Return the last run of each request that still counts, the latest first.

    A request that has never succeeded is dropped once the same families have succeeded under other parameters. The
    last request of each set of families comes before the others, so that a scan does not crowd out the main analysis.
    """
    started = [run for run in runs if run.outcome is not Outcome.NOT_STARTED]
    ever_succeeded = {tuple(run.roots) for run in runs if run.outcome.is_success}
    seen: set[object] = set()
    succeeded: set[frozenset[str]] = set()
    first, further = [], []
    for run in started or runs:
        identities = {run.request or run.command, tuple(run.roots) or run.id}
        is_abandoned = _families(run) in succeeded and tuple(run.roots) not in ever_succeeded
        if seen.isdisjoint(identities) and not is_abandoned:
            if _families(run) in seen:
                further.append(run)
            else:
                first.append(run)
        seen |= {*identities, _families(run)}
        if run.outcome.is_success:
            succeeded.add(_families(run))
    return [*first, *further]


def plan_again(request: Request, run: RunState) -> Survey:
    survey = plan(request)
    is_masked = "***" in repr(request)
    if is_masked and run.roots and survey.root_keys and survey.root_keys != run.roots:
        return Survey(problem=_HAS_A_SECRET)
    return survey


def plan(request: Request) -> Survey:
    survey = _run_replay(request)
    if survey.try_again:  # Python had taken an old .pyc file, which has now been removed
        return _run_replay(request)
    return survey


def _run_replay(request: Request) -> Survey:
    request = msgspec.structs.replace(request, paths=[os.path.abspath(path) for path in request.paths])
    if request.script:
        request.script = os.path.abspath(request.script)
    if request.script and not os.path.isfile(request.script):
        return Survey(problem="Its tasks were defined in a notebook, or in a script that is gone.")
    with tempfile.TemporaryDirectory() as private:
        answer = Path(private, "survey")
        try:
            done = subprocess.run(
                [sys.executable, "-P", _REPLAY],
                input=json.dumps(msgspec.to_builtins(request)).encode(),
                env=os.environ | {SURVEY: str(answer)},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                timeout=_PATIENCE,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return Survey(problem=f"Planning took more than {_PATIENCE // 60} minutes.")
        if answer.exists():
            return msgspec.json.decode(answer.read_bytes(), type=Survey)
    lines = printable(done.stderr.decode(errors="replace")).rstrip().splitlines()[-_LINES_SHOWN:]
    return Survey(problem=fit_to_share("\n".join(lines)) or f"Planning ended with exit code {done.returncode}.")
