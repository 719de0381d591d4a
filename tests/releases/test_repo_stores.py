"""A store that an earlier release made opens whole, also after a kill during its upgrade."""

import contextlib
import itertools
import json
import multiprocessing
import os
import shutil
import signal
import sqlite3

import pytest
from support.data import Data, pfs, spec
from support.project import Project

from contrib.repos import Store, schema

OLD = """
import json, sys
from contrib.repos import Store, transactions
with Store(quiet=True) as store:
    store.create_repo("raw")
    store.put_file("raw@master:small", b"one")
    store.put_file("raw@master:large", b"two" * 100_000)
    store.create_pipeline("specs.json")
    store.start_commit("raw@dev")
    store.put_file("raw@dev:open", b"open")
    store.queue = transactions.start(store.db)
    store.put_file("raw@master:queued", b"queued")
    transactions.stop(store.db)
"""


@pytest.fixture(scope="module")
def made(release, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("old") / "project")
    project.write("step.py", "import os, words\nopen(os.environ['PFS_OUT'] + '/' + words.name('w.yml'), 'w')")
    project.write("words.py", "import os\ndef name(file):\n    return open(file).read() + os.environ['in'][-5:]")
    project.write("w.yml", "of-")
    links = spec("links", 'ln -s "$in" "$PFS_OUT"', pfs("raw", name="in", empty_files=True))
    project.write("specs.json", json.dumps([spec(script="python3 -B step.py"), links]))
    with release.in_use(project):
        project.run("python", "-c", OLD)
    return project.path


@pytest.fixture
def old(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "copy"))
    return dump()


def dump():
    with contextlib.closing(sqlite3.connect("repo-store/store.sqlite")) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {table: db.execute(f"SELECT * FROM {table}").fetchall() for table in tables}


def assert_upgraded(old):
    with Store() as store:
        assert store.fsck() == [] and store.db.value("PRAGMA user_version") == schema.FORMAT
    new = dump()
    new["commits"] = [row[:-2] for row in new["commits"]]
    new["results"] = [row[:-1] for row in new["results"]]
    assert {table: new[table] for table in old} == old and len(new["identity"]) == 1


def test_nothing_is_lost_and_only_wrong_results_are_made_again(old):
    assert_upgraded(old)
    data = Data()
    assert data.files("links@master") == {"large": "", "small": ""}
    assert "0.1.0" in data("inspect code up@master", ok=False)
    data("run")
    assert data.jobs("-p up") == ["up 2 + 0 / 2 success"]
    assert data.files("links@master") == data.files("raw@master") == {"large": "two" * 100_000, "small": "one"}
    data("finish commit raw@dev")
    data(f"finish transaction {data.raw('list transaction')[0]['id']}")
    assert data.jobs("-p up")[-1] == "up 1 + 2 / 3 success"
    data("create tag raw@v1.0")
    data("backup saved")
    data("--store new/store restore saved")


def open_and_die(statements):
    """Kill this process before a statement of SQLite's."""
    connect, counter = sqlite3.connect, itertools.count()

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda _: next(counter) == statements and os.kill(os.getpid(), signal.SIGKILL))
        return connection

    sqlite3.connect = traced
    Store().list_repos()


def test_a_kill_at_any_step_of_the_upgrade_loses_nothing(old, made):
    for statements in itertools.count():
        shutil.rmtree("repo-store")
        shutil.copytree(made / "repo-store", "repo-store")
        process = multiprocessing.get_context("fork").Process(target=open_and_die, args=[statements])
        process.start()
        process.join()
        assert_upgraded(old)
        if process.exitcode == 0:
            break
    assert statements > len(schema.UPGRADE)


def test_a_store_that_cannot_be_written_is_read_as_it_is(old, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK and os.path.exists(path))
    data = Data()
    assert data.files("raw@master^") == {"small": "one"}
    assert [commit["author"] for commit in data.raw("list commit raw")] == [""] * 3
    assert data.raw("list tag raw") == [] and dump() == old
