"""A seeded campaign of faults. Usage: python scripts/faults.py [--rounds N] [--seed S] [--cluster NAME] [FAULT ...]

Each round edits some inputs, starts a run and does one thing to it. Then, before anything else runs, every output must
be whole and every success that the run had recorded must still stand. Last, a rerun must give what a clean run would.
"""

import argparse
import collections
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from contrib.engine.journal import Journal

FILES = 6
FLOW = """
import os, time
from pathlib import Path
import luigi
from contrib import File, Task, directory, temporary

def slowly(path, text):
    with open(path, "w") as file:
        for part in (text, "padding " * 2000, "END"):
            file.write(part)
            file.flush()
            time.sleep(0.01)

class Upper(Task):
    i = luigi.IntParameter()
    def requires(self):
        return File(f"in/{self.i}")
    def output(self):
        return temporary(f"out/upper/{self.i}")
    def run(self):
        self.shell("(tr a-z A-Z < {input}; sleep 0.02; printf END) > {output}")

class Split(Task):
    i = luigi.IntParameter()
    def requires(self):
        return Upper(self.i)
    def output(self):
        return directory(f"out/split/{self.i}")
    def run(self):
        for half in "ab":
            slowly(f"{self.output().path}/{half}", Path(self.input().path).read_text().split()[0] + " ")

class Merge(Task):
    def output(self):
        return luigi.LocalTarget("out/merged")
    def run(self):
        parts = yield [Split(i) for i in range(len(os.listdir("in")))]
        words = [Path(part.path, half).read_text().split()[0] for part in parts for half in "ab"]
        slowly(self.output().path, " ".join(words) + "\\n")
"""


class Campaign:
    """Each method whose name starts with `fault_` does one thing to a run, and returns once the run has ended."""

    def __init__(self, folder: Path, seed: int, cluster: str) -> None:
        self.folder, self.random, self.cluster = folder, random.Random(seed), cluster
        self.env = os.environ | {"PYTHONPATH": ".", "XDG_STATE_HOME": str(folder / "state")}
        self.struck: collections.Counter[str] = collections.Counter()
        """How often each fault came while its run was still going."""
        (folder / "in").mkdir()
        (folder / "out").mkdir()
        (folder / "flow.py").write_text(FLOW)
        self.edit(FILES)
        began = time.monotonic()
        self.finish()
        self.seconds = time.monotonic() - began

    def edit(self, count: int) -> None:
        for index in self.random.sample(range(FILES), count):
            (self.folder / "new").write_text(f"word{self.random.getrandbits(32)} ")
            (self.folder / "new").replace(self.folder / f"in/{index}")

    def start(self, *prefix: str) -> psutil.Popen:
        command = [*prefix, str(Path(sys.executable).with_name("luigi")), "--module", "flow", "Merge", "--workers", "2"]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return psutil.Popen([*command, "--cluster", self.cluster], cwd=self.folder, env=self.env, text=True, **streams)

    def end(self, run: psutil.Popen) -> str:
        """Wait for a run. If it says that it succeeded, its result must be the right one."""
        said = run.communicate(timeout=300)[0]
        assert "\nTraceback" not in "\n" + said or "KeyboardInterrupt" in said, said
        if run.returncode == 0:
            words = [(self.folder / f"in/{index}").read_text().upper().strip() for index in range(FILES) for _ in "ab"]
            assert (self.folder / "out/merged").read_text().splitlines()[0].split() == words, said
        return said

    def finish(self) -> None:
        said = self.end(run := self.start())
        assert run.returncode == 0, said

    @contextlib.contextmanager
    def midway(self, name: str) -> Iterator[psutil.Popen]:
        run = self.start()
        while run.poll() is None and not list(self.folder.glob(".greenpipe/runs/*/progress")):
            time.sleep(0.005)
        time.sleep(self.random.uniform(0, self.seconds / 2))
        self.struck[name] += run.poll() is None
        with contextlib.suppress(psutil.NoSuchProcess):
            yield run
        self.end(run)

    def tasks_processes(self) -> list[psutil.Process]:
        """The processes of this campaign that work in its folder, on this machine's cluster too."""
        everyone = psutil.process_iter(["cwd", "cmdline"])
        return [process for process in everyone if process.info["cwd"] == str(self.folder)]

    def fault_kill_driver(self) -> None:
        with self.midway("kill_driver") as run:
            run.send_signal(self.random.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP]))

    def fault_kill_worker(self) -> None:
        """A task's process, its command, the template, or a cluster job."""
        with self.midway("kill_worker") as run:
            if others := [process for process in self.tasks_processes() if process.pid != run.pid]:
                self.random.choice(others).kill()

    def fault_kill_everything(self) -> None:
        with self.midway("kill_everything"):
            for process in self.tasks_processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def fault_change_input(self) -> None:
        run = self.start()
        time.sleep(self.random.uniform(0, self.seconds))
        with contextlib.suppress(psutil.NoSuchProcess):
            run.suspend()
        # Once the run has made its last check, an edit is the next run's business.
        self.struck["change_input"] += run.poll() is None
        self.edit(2)
        with contextlib.suppress(psutil.NoSuchProcess):
            run.resume()
        run.communicate(timeout=300)

    def fault_run_twice(self) -> None:
        with self.midway("run_twice"):
            self.finish()

    def fault_damage_journal(self) -> None:
        self.finish()
        self.edit(1)
        journal = self.folder / ".greenpipe/journal"
        content = bytearray(journal.read_bytes())
        for _ in range(self.random.randint(1, 20)):
            place = self.random.randrange(20, len(content))
            content[place : place + self.random.choice([1, 1, 300])] = self.random.randbytes(self.random.randint(0, 9))
        journal.write_bytes(content[: self.random.choice([None, self.random.randrange(len(content))])])
        self.struck["damage_journal"] += 1

    def fault_full_disk(self) -> None:
        """The campaign's folder is a small file system of its own."""
        with self.midway("full_disk"), contextlib.suppress(OSError), open(self.folder / "ballast", "wb", 0) as ballast:
            for _ in range(shutil.disk_usage(self.folder).free // 4096 - self.random.randint(-8, 8)):
                ballast.write(bytes(4096))
        (self.folder / "ballast").unlink(missing_ok=True)

    def fault_read_only(self) -> None:
        folder = self.folder / self.random.choice(["out", "out/split", "logs", ".greenpipe"])
        try:
            with self.midway("read_only"):
                subprocess.run(["mount", "--bind", "-o", "ro", folder, folder], check=True)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)

    def check_whole(self) -> None:
        for file in (self.folder / "out").rglob("*"):
            if ".greenpipe-staged-" not in str(file) and file.suffix != ".STALE":
                assert file.is_dir() or file.read_text().endswith("END"), f"{file} is partial"
                assert file.parent.name != "split" or sorted(os.listdir(file)) == ["a", "b"], f"{file} is partial"

    def successes(self) -> dict[str, tuple[object, ...]]:
        records = Journal(str(self.folder / ".greenpipe")).records
        return {key: (record.run, record.inputs) for key, record in records.items() if record.family == "Split"}

    def round(self, fault: str) -> None:
        self.edit(self.random.randint(3, FILES))
        before = self.successes()
        getattr(self, f"fault_{fault}")()
        self.check_whole()
        recorded = {key: value for key, value in self.successes().items() if before.get(key) != value}
        self.finish()
        self.check_whole()
        if fault not in ("damage_journal", "change_input"):
            assert recorded.items() <= self.successes().items(), "work that had been recorded was done again"


FAULTS = [name.removeprefix("fault_") for name in vars(Campaign) if name.startswith("fault_")]
NEED_MOUNTS = {"full_disk", "read_only"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=f"by default all: {', '.join(FAULTS)}")
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cluster", default="local")
    arguments = parser.parse_args()
    faults = arguments.faults or [name for name in FAULTS if arguments.cluster == "local" or name not in NEED_MOUNTS]
    mounts = not NEED_MOUNTS.isdisjoint(faults)
    if mounts and "GREENPIPE_OWN_MOUNTS" not in os.environ:
        os.environ["GREENPIPE_OWN_MOUNTS"] = "1"
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", sys.executable, *sys.argv])
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as cleanup:
        if mounts:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", home], check=True)
            cleanup.callback(subprocess.run, ["umount", "--lazy", home])
        campaign = Campaign(Path(home).resolve(), arguments.seed, arguments.cluster)
        for number in range(arguments.rounds):
            try:
                campaign.round(faults[number % len(faults)])
            except AssertionError:
                print(f"Round {number} ({faults[number % len(faults)]}) failed.", file=sys.stderr)
                raise
    struck = ", ".join(f"{name} {times}" for name, times in campaign.struck.items())
    print(f"{arguments.rounds} rounds passed. Faults that struck while a run was going: {struck}.")


if __name__ == "__main__":
    main()
