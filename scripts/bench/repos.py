"""Versioned data beside DVC. Every greenpipe commit is synced to the disk before the command ends; DVC's are not."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

from harness import WORK, compare, fresh_folder, limit, main, peer, timed

os.environ["DVC_SITE_CACHE_DIR"] = str(WORK / "repos-dvc-cache")
DATA = ["greenpipe", "data"]


def write_files(folder: Path, count: int, size: int) -> None:
    chance = random.Random(count)
    folder.mkdir()
    for number in range(count):
        (folder / f"{number:06}.dat").write_bytes(chance.randbytes(size))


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
    write_files(folder / "in", count, size)
    put = [*DATA, "put", "file", "raw@master", "-r", "-f", "in"]
    ours = timed(put, folder, repeat=3, before=lambda: new_store(folder))
    dvc = new_dvc(folder)
    theirs = timed([dvc, "add", "--quiet", "in"], folder)
    compare(work, ours.seconds, name_of(dvc), theirs.seconds, faster=4)
    shutil.rmtree(folder)


def small_files() -> None:
    committing("commit 20,000 files of 10 kB", 20_000, 10_000)


def large_files() -> None:
    committing("commit 10 files of 100 MB", 10, 100_000_000)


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

    spec = {
        "pipeline": {"name": "upper"},
        "input": {"pfs": {"repo": "raw", "glob": "/*"}},
        "transform": {"cmd": ["sh", "-c", 'tr a-z A-Z < "$raw" > "/pfs/out/${raw##*/}"']},
    }
    (folder / "upper.json").write_text(json.dumps(spec))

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


main(small_files, large_files, one_change, pipeline)
