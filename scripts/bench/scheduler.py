"""Runs through a real luigid beside stock Luigi through the same, and the report of a large run."""

import contextlib
import re
import subprocess
from collections.abc import Iterator

from engine import OURS, STAGES, Work
from harness import WORK, compare, main, peer, timed

PLAIN_TASKS = """
import shlex
import subprocess

class File(luigi.ExternalTask):
    path = luigi.Parameter()

    def output(self):
        return luigi.LocalTarget(self.path)

class Task(luigi.Task):
    def shell(self, command):
        source = shlex.quote(self.input().path) if "{input}" in command else ""
        subprocess.run(command.format(input=source, output=shlex.quote(self.output().path)), shell=True, check=True)
"""
STOCK = STAGES.replace("from contrib import File, Task\n", PLAIN_TASKS)


def scheduler(verb: str, *flags: str) -> str:
    return subprocess.run(["greenpipe", "scheduler", verb, *flags], check=True, capture_output=True, text=True).stdout


@contextlib.contextmanager
def empty_luigid() -> Iterator[str]:
    scheduler("stop")
    for state in (WORK / "state").glob("greenpipe/scheduler-*/*.pickle"):
        state.unlink()
    try:
        yield re.findall(r"URL: (\S+)", scheduler("start", "--port", "0"))[0]
    finally:
        scheduler("stop")


def assert_all_shown(files: int) -> None:
    assert f"0 running, 0 pending, 0 failed, {4 * files + 1:,} done" in scheduler("status")


def ours(files: int) -> float:
    work, cold = Work("luigid", files), []
    for _ in range(3):
        with empty_luigid():
            cold.append(work.time(OURS, 1, work.reset).seconds)
            assert_all_shown(files)
            if len(cold) == 3:
                idle, edited = work.time(OURS, 3), work.time(OURS, 3, work.edit)
                assert_all_shown(files)
                again = work.time(OURS, 1, work.reset)
    embedded = work.time(OURS, 3, work.reset)
    print(
        f"{3 * files + 1:,} jobs through luigid: {sorted(cold)[1]:.3g} s; replacing an earlier run's rows "
        f"{again.seconds:.3g} s; nothing to do {idle.seconds:.3g} s; one change {edited.seconds:.3g} s; "
        f"without luigid {embedded.seconds:.3g} s",
        flush=True,
    )
    return sorted(cold)[1]


def stock(files: int, workers: int) -> float:
    program, work = peer("luigi", "luigi~=3.8.1") / "luigi", Work("stock", files)
    (work.folder / "flow.py").write_text(STOCK)
    with empty_luigid() as url:
        flags = ["--workers", workers, "--scheduler-url", url, "--log-level", "WARNING", "--worker-wait-interval", 0.1]
        seconds = work.time([program, "--module", "flow", "Merge", *flags], 1, work.reset).seconds
        assert_all_shown(files)
    print(f"stock Luigi, {3 * files + 1:,} jobs, --workers {workers}: {seconds:.3g} s", flush=True)
    return seconds


def _beside_stock(files: int, target: float = 0) -> None:
    # With one worker Luigi forks nothing, which can be the faster.
    mine, theirs = ours(files), min(stock(files, workers) for workers in (1, 2))
    compare(f"{3 * files + 1:,} jobs through luigid", mine, "stock Luigi", theirs, faster=target)


def jobs() -> None:
    _beside_stock(1000, 8)


def few_jobs() -> None:
    _beside_stock(30)


def report() -> None:
    work = Work("report", 10_000)
    with empty_luigid():
        print(f"30,001 jobs through luigid: {work.time(OURS).seconds:.3g} s", flush=True)
        assert_all_shown(10_000)
    timing = timed(["greenpipe", "report"], work.folder, env={"N": "10000"}, repeat=3)
    size = (work.folder / "report.html").stat().st_size / 1e6
    print(f"their report: {timing.seconds:.3g} s, {timing.megabytes:.0f} MB of memory, a file of {size:.1f} MB")


if __name__ == "__main__":
    main(jobs, few_jobs, report)
