import contextlib
import itertools
import multiprocessing
import os
import random
import sqlite3
import time

import pytest
from support.data import UPPER, pfs, spec
from support.project import wait_for

from contrib import UserError
from contrib.repos import Store, transactions
from contrib.repos.objects import SMALL

FORK = multiprocessing.get_context("fork")


def content(name):
    return name.encode() * (SMALL // 4 if name.endswith("0") else 1)


def write_for_ever(writer):
    """Each transaction puts one file in two repos and moves a branch. What has returned is noted in a file."""
    os.environ["GREENPIPE_CLIENT"] = writer
    with Store(defer=True) as store, open("acknowledged", "ab", buffering=0) as acknowledged:
        for number in itertools.count():
            name = f"{writer}-{number}"
            store.queue = transactions.start(store.db) if number % 3 == 1 else None
            with contextlib.nullcontext() if store.queue else store.transaction():
                store.put_file(f"raw@dev:{name}", content(name))
                store.put_file(f"twin@master:{name}", content(name))
                store.create_branch("raw@master", "dev")
            if store.queue:
                transactions.finish(store.db, store.queue)
            acknowledged.write(f"{name}\n".encode())


def collect_for_ever(_):
    with Store() as store:
        while True:
            store.garbage_collect()
            time.sleep(0.02)


def assert_all_or_nothing(project):
    with Store() as store, store.db.reading():
        promoted, landed, twin = (store.inspect_commit(at).root for at in ("raw@master", "raw@dev", "twin@master"))
        assert promoted == landed == twin
        assert len(store.list_jobs()) == len(store.list_commits("twin")) == len(store.list_files("twin@master"))
        noted = project.read("acknowledged").split("\n")[:-1]
        assert {f"/{name}" for name in noted} <= {file.path for file in store.list_files("twin@master")}
        return len(noted)


@pytest.mark.slow
@pytest.mark.parametrize("kills", [20, pytest.param(200, marks=pytest.mark.long)])
def test_concurrent_writers_killed_at_random_moments(project, kills):
    chance = random.Random(kills)
    project.write("acknowledged", "")
    with Store(defer=True) as store, store.transaction():
        store.create_repo("raw")
        store.create_repo("twin")
        store.create_pipeline(spec(input={"cross": [pfs("raw", "/"), pfs("twin", "/")]}))
        for address in ("raw@dev:first", "twin@master:first"):
            store.put_file(address, b"")
        store.create_branch("raw@master", "dev")
    running = {}
    try:
        for number in range(kills):
            for slot, job in enumerate([write_for_ever, write_for_ever, collect_for_ever]):
                if slot not in running:
                    running[slot] = FORK.Process(target=job, args=(f"writer{number}.{slot}".replace(".", "_"),))
                    running[slot].start()
            if number % 10 == 0:  # however slow the machine, the writers get somewhere
                size = os.path.getsize("acknowledged")
                wait_for(lambda: os.path.getsize("acknowledged") > size)  # noqa: B023
            time.sleep(chance.uniform(0, 0.04))
            victim = running.pop(chance.choice([0, 0, 1, 1, 2]))
            victim.kill()
            victim.join()
            assert victim.exitcode == -9
            assert_all_or_nothing(project)
    finally:
        for process in running.values():
            process.kill()
            process.join()
    assert assert_all_or_nothing(project) >= kills // 10
    with Store() as store:
        assert store.fsck() == []
        for file in store.list_files("twin@master:writer*"):
            assert store.read(file.entry) == content(file.path[1:])


def run_jobs():
    with Store(quiet=True) as store:
        store.run_jobs()


@pytest.mark.slow
@pytest.mark.long
def test_jobs_killed_at_random_moments(project, data):
    chance = random.Random(0)
    data.pipeline(
        [
            spec(script=f'{UPPER}; head -c 300000 /dev/urandom > "$PFS_OUT/${{in##*/}}.big"'),
            spec("down", 'cp "$in" "$PFS_OUT"', pfs("up", "/?", name="in")),
        ]
    )
    for name in "abcdefghijklmnopqrst":
        data.put(f"raw@master:{name}", name, "--defer")
        process = FORK.Process(target=run_jobs)
        process.start()
        time.sleep(chance.uniform(0, 0.4))
        process.kill()
        process.join()
        data("garbage-collect")
        assert data("fsck") == "No errors found.\n"
    data("run")
    assert data.files("down@master") == {name: name.upper() for name in "abcdefghijklmnopqrst"}
    assert data.jobs("-p up") == [f"up 1 + {number} / {number + 1} success" for number in range(20)]


def test_garbage_collection_frees_only_what_is_deleted(store):
    store.create_pipeline(spec(script='head -c 400000 /dev/urandom > "$PFS_OUT/${in##*/}"; echo made'))
    store.put_file("raw@master:kept", os.urandom(500_000))
    store.put_file("raw@master:gone", os.urandom(700_000))
    assert store.garbage_collect()[1] < 1000
    store.delete_commit("raw@master")
    assert 1_100_000 < store.garbage_collect()[1] < 1_101_000
    assert store.fsck() == [] and store.logs(store.list_jobs()[0].id) == "made\n"
    store.put_file("raw@master:new", b"")
    assert store.list_jobs()[0].progress == "1 + 1 / 2"


READERS = """
import luigi
from contrib import File, Task, target

class Shell(Task):
    def requires(self):
        return File("repo://raw@master/a")

    def output(self):
        return target(f"read-by-{self.get_task_family()}")

    def run(self):
        self.shell("cp {input} {output}")

class Python(Shell):
    def run(self):
        with self.input().open() as source, self.output().open("w") as file:
            file.write(source.read())

class Both(luigi.WrapperTask):
    def requires(self):
        return Shell(), Python()
"""


@pytest.mark.parametrize("size", [10, SMALL + 1])
def test_damage_is_found_never_served_and_mended_by_another_put(store, data, project, size):
    store.put_file("raw@master:a", b"x" * size)
    for blob in project.path.glob("repo-store/blobs/*/*"):
        assert not blob.stat().st_mode & 0o222
        blob.unlink()
        blob.write_bytes(b"y" * size)
    with contextlib.closing(sqlite3.connect("repo-store/store.sqlite")) as connection, connection:
        connection.execute("UPDATE objects SET content = ? WHERE content = ?", (b"y" * size, b"x" * size))
    assert ":/a: Object" in data("fsck", ok=False)
    with pytest.raises(UserError, match="damaged"):
        store.download("raw@master:a", "copy")
    assert not (project / "copy").exists()
    project.write("flow.py", READERS)
    assert project.luigi("Both", module="flow", ok=False).text.count("is damaged") >= 2
    assert not list(project.path.glob("read-by-*"))
    assert "damaged" in data.pipeline(spec(), ok=False)
    store.put_file("raw@dev:a", b"x" * size)
    assert store.fsck() == []


def test_fsck_finds_a_broken_history(store, data):
    store.create_pipeline(spec())
    data.put("raw@master:a", "a", "--defer")
    store.db.rows("DELETE FROM jobs")
    assert "no job will finish it" in data("fsck", ok=False)
