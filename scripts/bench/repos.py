"""Versioned data beside DVC. Every greenpipe commit is synced to the disk before the command ends; DVC's are not."""

import functools
import json
import os
import random
import resource
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from harness import WORK, Timing, compare, fresh_folder, limit, main, peer, timed

from contrib.repos import Store

os.environ["DVC_SITE_CACHE_DIR"] = str(WORK / "repos-dvc-cache")
DATA = ["greenpipe", "data"]
UPPER = {
    "pipeline": {"name": "upper"},
    "input": {"pfs": {"repo": "raw", "glob": "/*"}},
    "transform": {"cmd": ["sh", "-c", 'tr a-z A-Z < "$raw" > "/pfs/out/${raw##*/}"']},
}
FLOW = """
import luigi
from contrib import File, Task, matching, target

class Copy(Task):
    name = luigi.Parameter()

    def requires(self):
        return File(f"PLACE/in/{self.name}.dat")

    def output(self):
        return target(f"PLACE/out/{self.name}.dat")

    def run(self):
        self.shell("cp {input} {output}")

class All(luigi.WrapperTask):
    def requires(self):
        return matching(Copy, "PLACE/in/{name}.dat")
"""


def write_files(folder: Path, count: int, size: int) -> None:
    chance = random.Random(count)
    folder.mkdir(parents=True)
    for number in range(count):
        with open(folder / f"{number:06}.dat", "wb") as file:
            file.writelines(chance.randbytes(min(size - start, 10**7)) for start in range(0, size, 10**7))


def made(count: int, size: int) -> Path:
    """A folder of files, which is kept for the next time."""
    folder = WORK / "repos-data" / f"{count}x{size}"
    if not folder.exists():
        shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
        write_files(draft, count, size)
        draft.rename(folder)
    return folder


def show(work: str, action: Callable[[], object]) -> None:
    """Wall and CPU time, of this process and of the commands that it starts."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    result = action()
    # A command's peak starts from this process's, so a lower one cannot be seen.
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    memory = f", {result.megabytes:.0f} MB" if isinstance(result, Timing) and result.megabytes > own else ""
    print(f"{work}: {time.perf_counter() - wall:.3g} s ({sum(os.times()[:4]) - cpu:.3g} s of CPU{memory})", flush=True)


def show_command(folder: Path, line: str, *more: object) -> None:
    show(f"  {line}", lambda: timed([*DATA, *line.split(), *more], folder))


def new_store(folder: Path) -> None:
    shutil.rmtree(folder / "repo-store", ignore_errors=True)
    timed([*DATA, "create", "repo", "raw"], folder)
    os.sync()


def new_dvc(folder: Path) -> Path:
    """With no Git, which is DVC at its fastest."""
    dvc = peer("dvc", "dvc") / "dvc"
    for old in (folder / ".dvc", WORK / "repos-dvc-cache"):
        shutil.rmtree(old, ignore_errors=True)
    (folder / "in.dvc").unlink(missing_ok=True)
    timed([dvc, "init", "--no-scm", "--quiet"], folder)
    with open(folder / ".dvc/config", "a") as config:
        config.write("    analytics = false\n    check_update = false\n")
    os.sync()
    return dvc


def name_of(dvc: Path) -> str:
    return "DVC " + subprocess.run([dvc, "--version"], capture_output=True, text=True, check=True).stdout.strip()


def committing(work: str, count: int, size: int) -> None:
    folder = fresh_folder("repos")
    shutil.copytree(made(count, size), folder / "in")
    put = [*DATA, "put", "file", "raw@master", "-r", "-f", "in"]
    ours = timed(put, folder, repeat=3, before=lambda: new_store(folder))
    dvc = new_dvc(folder)
    theirs = timed([dvc, "add", "--quiet", "in"], folder)
    unsynced = timed(["sync", "--file-system", "."], folder)
    compare(work, ours.seconds, name_of(dvc), theirs.seconds, faster=4)
    print(f"  DVC's files reached the disk {unsynced.seconds:.3g} s later.")
    blocks = f"count={count * size >> 22}"
    floor = timed(["dd", "if=/dev/zero", "of=floor", "bs=4M", blocks, "oflag=direct", "conv=fsync"], folder)
    compare("  beside the disk", ours.seconds, "as many bytes through dd", floor.seconds, within=2)
    shutil.rmtree(folder)


def small_files() -> None:
    committing("commit 20,000 files of 10 kB", 20_000, 10_000)


def large_files() -> None:
    committing("commit 10 files of 100 MB", 10, 100_000_000)


def one_file() -> None:
    committing("commit one file of 1 GB", 1, 1_000_000_000)


def middle_files() -> None:
    committing("commit 2,000 files of 500 kB", 2000, 500_000)


def backups() -> None:
    """Ours is synced and read back. DVC's is neither."""
    folder = fresh_folder("repos")
    shutil.copytree(made(20_000, 10_000), folder / "in")
    new_store(folder)
    timed([*DATA, "put", "file", "raw@master", "-r", "-f", "in"], folder)
    dvc = new_dvc(folder)
    timed([dvc, "add", "--quiet", "in"], folder)
    timed([dvc, "remote", "add", "--quiet", "--default", "saved", "dvc-saved"], folder)
    for work in ("back up 20,000 files of 10 kB", "back up again, unchanged"):
        os.sync()
        ours = timed([*DATA, "backup", "saved"], folder)
        theirs = timed([dvc, "push", "--quiet"], folder)
        print(f"{work}: {ours.seconds:.3g} s; {name_of(dvc)} {theirs.seconds:.3g} s", flush=True)
    show_command(folder, "--store restored restore saved")
    shutil.rmtree(folder)


def one_change() -> None:
    folder = fresh_folder("repos")
    write_files(folder / "in", 100_000, 100)
    new_store(folder)
    timed([*DATA, "put", "file", "raw@master", "-r", "-f", "in"], folder)
    put = [*DATA, "put", "file", "raw@master", "-f", "in/054321.dat"]
    ours = timed(put, folder, repeat=7, before=lambda: (folder / "in/054321.dat").write_bytes(os.urandom(100)))
    limit("change one file of 100,000", ours.seconds, "s", 0.5)
    shutil.rmtree(folder)


def pipeline() -> None:
    folder = fresh_folder("repos")
    write_files(folder / "in", 500, 1000)
    names = sorted(os.listdir(folder / "in"))

    def change() -> None:
        (folder / "in" / names[123]).write_bytes(os.urandom(1000))

    (folder / "upper.json").write_text(json.dumps(UPPER))

    def start_over() -> None:
        new_store(folder)
        timed([*DATA, "create", "pipeline", "-f", "upper.json"], folder)

    put = [*DATA, "put", "file", "raw@master:/", "-r", "-f", "in"]
    first = timed(put, folder, before=start_over)
    again = timed(put, folder, repeat=5, before=change)
    assert "500 + 0 / 500" in first.output and "1 + 499 / 500" in again.output
    print(f"greenpipe: first run {first.seconds:.3g} s, after one change {again.seconds:.3g} s", flush=True)

    (folder / "out").mkdir()
    stage = {"cmd": "tr a-z A-Z < in/${item} > out/${item}", "deps": ["in/${item}"], "outs": ["out/${item}"]}
    (folder / "dvc.yaml").write_text(json.dumps({"stages": {"upper": {"foreach": names, "do": stage}}}))
    dvc = new_dvc(folder)
    repro = [dvc, "repro", "--quiet"]
    compare("500 datums, first run", first.seconds, name_of(dvc), timed(repro, folder).seconds, faster=10)
    theirs = timed(repro, folder, before=change)
    compare("500 datums, one changed", again.seconds, name_of(dvc), theirs.seconds, faster=5)
    shutil.rmtree(folder)


def many_datums() -> None:
    folder = fresh_folder("repos")
    new_store(folder)
    (folder / "upper.json").write_text(json.dumps(UPPER))
    timed([*DATA, "create", "pipeline", "-f", "upper.json"], folder)
    print("5,000 datums; then one more")
    show_command(folder, "put file raw@master:/ -r -f", made(5000, 1000))
    show_command(folder, "put file raw@master -f upper.json")
    shutil.rmtree(folder)


def targets() -> None:
    """Tasks that each read and write a file: in a repo, with a commit for each, and on the disk."""
    for place in ("repo://raw@master", "plain"):
        folder = fresh_folder("repos")
        new_store(folder)
        shutil.copytree(made(2000, 1000), folder / "plain/in")
        timed([*DATA, "put", "file", "raw@master:/", "-r", "-f", "plain"], folder)
        (folder / "flow.py").write_text(FLOW.replace("PLACE", place))
        for work in ("cold", "nothing to do"):
            command = ["luigi", "--module", "flow", "All", "--local-scheduler"]
            show(f"2,000 tasks on {place}, {work}", functools.partial(timed, command, folder, env={"PYTHONPATH": "."}))
    shutil.rmtree(folder)


def history() -> None:
    """Through the Python API, with a trigger; then the commands on that history."""
    folder = fresh_folder("repos")
    with Store(folder / "repo-store") as store:
        store.create_repo("raw")
        store.create_branch("raw@master", trigger={"branch": "dev", "commits": 10})

        def commit(start: int, stop: int) -> None:
            for number in range(start, stop):
                store.put_file(f"raw@dev:{number % 1000}", b"%d" % number)

        show("commits 1 to 500, each synced", lambda: commit(0, 500))
        with store.transaction():
            show("the next 49,000, in one transaction", lambda: commit(500, 49_500))
        show("commits 49,501 to 50,000, each synced", lambda: commit(49_500, 50_000))
        show("1,000 calls of get_file", lambda: [store.get_file(f"raw@dev:{number}") for number in range(1000)])
    (folder / "new").write_text("new")
    for line in ("put file raw@dev -f new", "list commit raw@dev", "get file raw@dev.1:0", "garbage-collect", "fsck"):
        show_command(folder, line)
    shutil.rmtree(folder)


def million() -> None:
    folder = fresh_folder("repos")
    new_store(folder)
    (folder / "new").write_text("new")
    print("1,000,000 files in one folder")
    show_command(folder, "put file raw@master:/ -r -f", made(1_000_000, 20))
    for line in (
        *(
            "put file raw@master -f new",
            "get file raw@master:654321.dat",
            "diff file raw@master",
            "list file raw@master",
        ),
        *("delete file raw@master:new", "garbage-collect", "fsck"),
    ):
        show_command(folder, line)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(
        small_files,
        large_files,
        one_file,
        middle_files,
        backups,
        one_change,
        pipeline,
        many_datums,
        targets,
        history,
        million,
    )
