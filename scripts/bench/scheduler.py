"""Runs through a real luigid beside stock Luigi through the same, and the page and the report of a large run."""

import contextlib
import json
import re
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import psutil
from engine import OURS, STAGES, Work
from harness import WORK, Timing, compare, fresh_folder, limit, main, peer, service, timed
from playwright.sync_api import sync_playwright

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
LARGE = 100_000
LARGE_FLOW = f"""
import luigi
from contrib import Task

class Count(Task):
    i = luigi.IntParameter()

    def output(self):
        return luigi.LocalTarget(f"counts/{{self.i // 1000}}/{{self.i}}")

    def run(self):
        with open(self.output().path, "w") as file:
            file.write("1")

class Counts(luigi.WrapperTask):
    def requires(self):
        return [Count(i) for i in range({LARGE})]
"""


def scheduler(verb: str, *flags: str) -> str:
    return subprocess.run(["greenpipe", "scheduler", verb, *flags], check=True, capture_output=True, text=True).stdout


@contextlib.contextmanager
def empty_luigid() -> Iterator[str]:
    scheduler("stop")
    for state in (WORK / "state").glob("greenpipe/scheduler-*/*.pickle"):
        state.unlink()
    try:
        scheduler("start", "--port", "0")
        yield scheduler("url").strip()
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


def _large_run(name: str) -> Timing:
    folder = fresh_folder(name)
    (folder / "flow.py").write_text(LARGE_FLOW)
    return timed(["greenpipe", "run", "--module", "flow", "Counts", "--workers", 2], folder)


def _fetch(url: str) -> Any:
    with urllib.request.urlopen(url) as answer:
        return json.load(answer)


def _follow(link: str, run: Future[Timing], tab: Any) -> float:
    """Ask as the page does, and open the real page once, half way. A reader's browser is on another computer."""
    first_screen = 0.0
    while not run.done():
        time.sleep(0.3)
        for project in _fetch(f"{link}data/projects")["projects"]:
            if project["name"] != "watched" or project["run"]["outcome"] != "running":
                continue
            counts = _fetch(f"{link}data/{project['id']}/news")["run"]["stages"][0]["counts"]
            assert sum(counts.values()) == LARGE
            if not first_screen and counts.get("done", 0) > LARGE / 2:
                began = time.perf_counter()
                tab.goto(f"{link}#project={project['id']}")
                tab.wait_for_selector("[data-stage=Count] .counts")
                first_screen = time.perf_counter() - began
                shown = re.findall(r"[\d,]+", tab.inner_text("[data-stage=Count] .counts"))
                assert sum(int(number.replace(",", "")) for number in shown) == LARGE
                tab.goto("about:blank")
    return first_screen


def page() -> None:
    alone = _large_run("alone").seconds
    with empty_luigid(), sync_playwright() as playwright, ThreadPoolExecutor(1) as thread:
        said = scheduler("status")
        server = psutil.Process(int(re.findall(r"process (\d+)", said)[0]))
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-gpu"]
        tab = playwright.chromium.launch(executable_path=service("browser")["CHROMIUM"], args=flags).new_page()
        cpu_before = sum(server.cpu_times()[:2])
        run = thread.submit(_large_run, "watched")
        first_screen = _follow(re.findall(r"Open (\S+)", said)[0], run, tab)
        cpu = sum(server.cpu_times()[:2]) - cpu_before
    assert first_screen, "the run ended before the page was opened"
    limit(f"the first screen of a live run of {LARGE:,} tasks", first_screen, "s", 1)
    compare("that run, watched", run.result().seconds, "with no scheduler", alone, within=1.05)
    print(f"the scheduler used {cpu:.3g} s of CPU meanwhile")


def report() -> None:
    folder = WORK / "watched"
    if not folder.exists():
        _large_run(folder.name)
    timing = timed(["greenpipe", "report"], folder)
    size = (folder / "report.html").stat().st_size / 1e6
    print(f"the report of {LARGE:,} tasks: {timing.seconds:.3g} s, {timing.megabytes:.0f} MB of memory, {size:.1f} MB")


if __name__ == "__main__":
    main(jobs, few_jobs, page, report)
