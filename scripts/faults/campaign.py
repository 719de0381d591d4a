"""The faults that the campaign's analysis suffers, and what must hold after each."""

import collections
import contextlib
import os
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator

import psutil
from flows import FLOW, SNAKEFILE
from settings import Setting
from support.project import wait_for

from contrib.engine.state.journal import Journal

FILES = 6
CLAIMS = ".greenpipe/runs/*/claim"
LEDGERS = ".greenpipe/spools/*/ledger"
"""A run writes this once it has planned, and has work to do."""
MOST_TRIES = 8


class Campaign:
    """Each method whose name starts with `fault_` does one thing to a run, and returns once the run has ended."""

    def __init__(self, setting: Setting, seed: int, *, is_snakefile: bool) -> None:
        self.setting, self.random = setting, random.Random(seed)
        self.is_snakefile = is_snakefile
        self.restored = 0
        """The number of runs that put a kept result back."""
        self._texts: dict[str, list[str]] = collections.defaultdict(list)
        self.folder = folder = setting.project.path
        self.struck: collections.Counter[str] = collections.Counter()
        """How often each fault came while its run was still going."""
        setting.project.run("mkdir", "in", "out")
        (folder / "flow.py").write_text(FLOW)
        (folder / "Snakefile").write_text(SNAKEFILE)
        self.replace("suffix", "-{}")
        self.edit(FILES)
        run = self.start_working()
        began = time.monotonic()
        said = self.end(run)
        assert run.returncode == 0, said
        self.whole_run = self.seconds = time.monotonic() - began
        """A fault comes within `seconds` of the start of the work."""

    def edit(self, count: int) -> None:
        for index in self.random.sample(range(FILES), count):
            self.replace(f"in/{index}", "word{} ")
        if self.random.random() < 0.1:
            self.replace("suffix", "-{}")

    def replace(self, name: str, pattern: str) -> None:
        """Give a file new text, or at times the text that it had before its last edit."""
        texts = self._texts[name]
        if len(texts) > 1 and self.random.random() < 0.3:
            texts.append(texts[-2])
        else:
            texts.append(pattern.format(self.random.randbytes(4).hex()))
        (self.folder / "new").write_text(texts[-1])
        (self.folder / "new").replace(self.folder / name)

    def start(self) -> psutil.Popen:
        project = self.setting.project
        command = self.setting.next_command(["luigi", "--module", "flow", "Merge", "--workers", "2"], self.random)
        if self.is_snakefile:
            command = ["greenpipe", "snakemake", "--cores", "2"]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return psutil.Popen(command, cwd=self.folder, env=project.env, text=True, **streams, **project.popen_options)

    def start_working(self, sign: str = CLAIMS) -> psutil.Popen:
        """Start a run, and return once it has made a new file that matches `sign`."""
        earlier, run = set(self.folder.glob(sign)), self.start()
        while run.poll() is None and earlier.issuperset(self.folder.glob(sign)):
            time.sleep(0.005)
        return run

    def start_and_wait_a_while(self, sign: str = CLAIMS) -> psutil.Popen:
        """Start a run, and return at a random moment of its work."""
        run = self.start_working(sign)
        deadline = time.monotonic() + self.random.uniform(0, self.seconds)
        while run.poll() is None and time.monotonic() < deadline:
            time.sleep(0.005)
        return run

    def end(self, run: psutil.Popen) -> str:
        """Wait for a run. If it says that it succeeded, its result must be the right one."""
        try:
            said = run.communicate(timeout=300)[0]
        except subprocess.TimeoutExpired:
            run.terminate()
            raise AssertionError(f"The run did not end.\n{run.communicate()[0]}") from None
        assert "\nTraceback" not in "\n" + said or "KeyboardInterrupt" in said, said
        self.restored += "restored" in said
        if run.returncode == 0:
            words = [(self.folder / f"in/{index}").read_text().upper().strip() for index in range(FILES) for _ in "ab"]
            words = [word + (self.folder / "suffix").read_text() for word in words]
            assert (self.folder / "out/merged").read_text().splitlines()[0].split() == words, said
            parts = [self.folder / f"out/split/{index}/{half}" for index in range(FILES) for half in "ab"]
            assert [part.read_text().split()[0] for part in parts] == words, said
        return said

    def finish(self) -> None:
        said = self.end(run := self.start())
        assert run.returncode == 0, said

    @contextlib.contextmanager
    def midway(self, name: str, *, harmless: bool = False, sign: str = CLAIMS) -> Iterator[psutil.Popen]:
        run = self.start_and_wait_a_while(sign)
        self.struck[name] += run.poll() is None
        with contextlib.suppress(psutil.NoSuchProcess):
            yield run
        said = self.end(run)
        assert run.returncode == 0 or not harmless, said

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

    def fault_crash_server(self) -> None:
        """The server is killed and soon started again, which the run must outlast."""
        # A run is refused if no SSH host answers as it starts, so the crash waits for its first job.
        sign = LEDGERS if "ssh" in self.setting.flags else CLAIMS
        with self.midway("crash_server", harmless=True, sign=sign):
            for daemon in (daemons := self.setting.daemons()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    daemon.kill()
            wait_for(lambda: not psutil.wait_procs(daemons, 0.1)[1])
            time.sleep(self.random.uniform(0, 2))
            self.setting.start()

    def fault_stop_server(self) -> None:
        """The whole service is shut down, with any jobs that it runs, and started again."""
        with self.midway("stop_server"):
            self.setting.stop()
            time.sleep(self.random.uniform(0, 2))
            self.setting.start()

    def fault_crash_node(self) -> None:
        with self.midway("crash_node"):
            self.setting.reboot(self.random.choice(["node1", "node2"]))

    def fault_crash_login_node(self) -> None:
        with self.midway("crash_login_node"):
            self.setting.reboot(self.setting.project.host)

    def fault_rename(self) -> None:
        """Between two runs, inputs swap names, and a folder is moved away while hosts still remember it."""
        self.finish()
        first, second = (self.folder / f"in/{index}" for index in self.random.sample(range(FILES), 2))
        first.rename(self.folder / "new")
        second.rename(first)
        (self.folder / "new").rename(second)
        moved, old = self.folder / self.random.choice(["in", "out", "out/split"]), self.folder / "old"
        shutil.rmtree(old, ignore_errors=True)
        moved.rename(old)
        if moved.name == "in":
            shutil.copytree(old, moved)
            self.edit(2)
        self.struck["rename"] += 1

    def fault_rewrite_input(self) -> None:
        """Between two runs, an input gets other text of the same length, in the same file."""
        self.finish()
        (self.folder / f"in/{self.random.randrange(FILES)}").write_text(f"word{self.random.getrandbits(32):08x} ")
        self.struck["rewrite_input"] += 1

    def fault_change_input(self) -> None:
        run = self.start_and_wait_a_while()
        with contextlib.suppress(psutil.NoSuchProcess):
            run.suspend()
        # Once the run has made its last check, an edit is the next run's business.
        self.struck["change_input"] += run.poll() is None
        self.edit(2)
        with contextlib.suppress(psutil.NoSuchProcess):
            run.resume()
        said = run.communicate(timeout=300)[0]
        assert run.returncode == 0, said

    def fault_run_twice(self) -> None:
        with self.midway("run_twice", harmless=True):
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
            if ".greenpipe-staged-" in str(file) or file.suffix == ".STALE" or file.name == ".snakemake_timestamp":
                continue
            assert file.is_dir() or file.read_text().endswith("END"), f"{file} is partial"
            assert file.parent.name != "split" or {"a", "b"} <= set(os.listdir(file)), f"{file} is partial"

    def successes(self) -> dict[str, tuple[object, ...]]:
        records = Journal(str(self.folder / ".greenpipe")).records
        return {key: (record.run, record.inputs) for key, record in records.items() if record.family == "Split"}

    def round(self, fault: str) -> None:
        """A fault that comes after its run has ended shows nothing. It is tried again, sooner."""
        before = self.struck[fault]
        for tries in range(MOST_TRIES):
            self.seconds = 0.8 * self.whole_run / 3**tries
            self.try_once(fault)
            if self.struck[fault] > before:
                return
        raise AssertionError("The fault never came while a run was going.")

    def try_once(self, fault: str) -> None:
        self.edit(self.random.randint(3, FILES))
        before = self.successes()
        getattr(self, f"fault_{fault}")()
        self.setting.let_time_pass()
        if not self.is_snakefile:  # its jobs write in place, so only the next run can mend what a kill has left
            self.check_whole()
        recorded = {key: value for key, value in self.successes().items() if before.get(key) != value}
        self.finish()
        self.check_whole()
        if fault not in ("damage_journal", "change_input", "rename", "rewrite_input"):
            assert recorded.items() <= self.successes().items(), "work that had been recorded was done again"


FAULTS = [name.removeprefix("fault_") for name in vars(Campaign) if name.startswith("fault_")]
