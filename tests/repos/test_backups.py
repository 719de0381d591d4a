import json
import multiprocessing
import os
import random
import shutil
import time

import pytest
from support.data import spec
from support.project import wait_for

from contrib import UserError
from contrib.repos import Store
from contrib.repos.objects import SMALL

FORK = multiprocessing.get_context("fork")
LARGE = "large" * SMALL


@pytest.fixture
def saved(data, project):
    """A store with a pipeline, a tag and two sizes of file, and its backup."""
    project.write("specs/step.sh", '#!/bin/sh\n. ./lib/word.sh; echo $word > "$PFS_OUT/${in##*/}"').chmod(0o755)
    project.write("specs/lib/word.sh", "word=one")
    project.write("specs/up.json", json.dumps(spec(script="./step.sh")))
    data("create pipeline -f specs/up.json")
    data.put("raw@master:a", "a")
    data.put("raw@master:b", LARGE)
    data("create tag raw@v1.0")
    data("backup saved")
    return project / "saved"


def history(data, store):
    lines = ("list repo", "list commit raw", "list commit up", "list job", "list tag raw", "list pipeline")
    return [data.raw(f"--store {store} {line}") for line in lines]


def test_a_restored_store_is_equal_and_runs_its_pipelines_without_their_folder(saved, data, project):
    before = history(data, "repo-store")
    shutil.rmtree("specs")
    data("backup saved")
    shutil.rmtree("repo-store")
    assert "repo-store-code/up" in data("restore saved")
    assert history(data, "repo-store") == before
    assert data.files("raw@v1.0") == {"a": "a", "b": LARGE}
    data("run")
    data.put("raw@master:c", "c")
    assert data.jobs()[2:] == ["up 1 + 2 / 3 success"]
    assert data.files("up@master")["c"] == "one\n"
    data("backup saved")


def test_scripts_that_are_still_here_stay_in_use(saved, data, project):
    (project / "repo-store/store.sqlite").unlink()
    project.write("repo-store/store.sqlite-journal", "of the lost database")
    assert "data restore" in data("create repo other", ok=False)
    data("restore saved")
    project.edit("specs/lib/word.sh", "one", "two")
    data("run")
    assert data.files("up@master")["a"] == "two\n"
    assert not (project / "repo-store-code").exists()


def test_a_pipeline_that_never_ran_is_saved_with_its_code(data, project):
    project.write("step.sh", 'echo ran > "$PFS_OUT/a"')
    data.pipeline(spec(script="sh step.sh"))
    data.put("raw@master:a", "a", "--defer")
    data("backup saved")
    data("--store far/away restore saved")
    data("--store far/away run")
    assert data("--store far/away get file up@master:a") == "ran\n"


def test_only_what_is_new_is_copied_and_earlier_snapshots_stay(saved, data, store, web):
    assert store.backup(saved).files == 0
    data.put("raw@master:a", "a secret")
    assert store.backup(saved).size < 20_000
    data("delete commit raw@master")
    data.put("raw@master:c", "c")
    store.backup(saved)
    names = [row["snapshot"] for row in data.raw("list backup saved")]
    assert len(names) == 3
    data(f"--store old restore saved --snapshot {names[1]}")
    assert data("--store old get file raw@master:a") == "a secret"
    data(f"--store new restore {web}/saved")
    assert data("--store new get file raw@master:c") == "c"
    with open("new/store.sqlite", "rb") as database:
        assert b"a secret" not in database.read()


def test_damage_to_any_file_of_a_backup_is_found_and_mended(saved, data, project):
    files = [saved / "latest.json", *saved.glob("content/*/*")]
    assert len(files) == 5
    for number, file in enumerate(files):
        whole = file.read_bytes()
        file.write_bytes(whole[:-2] + bytes([whole[-2] ^ 1]) + whole[-1:])
        with Store(f"copy{number}") as copy:
            try:
                copy.restore(saved)
            except UserError as error:
                assert "is damaged" in str(error) and not (project / f"copy{number}/store.sqlite").exists()
            else:
                assert len(whole) % 32 == 0 and copy.fsck() == []  # an index, which only backups read
        data("backup saved --verify")
        data(f"--store mended{number} restore saved")


def test_a_lost_file_is_sent_again_and_a_damaged_store_is_not_saved(saved, data, project):
    (blob,) = project.path.glob("repo-store/blobs/*/*")
    (copy,) = saved.glob(f"content/*/{blob.name}")
    copy.unlink()
    assert "1 file," in data("backup saved")
    blob.chmod(0o644)
    blob.write_text(LARGE.upper())
    assert "fsck" in data("backup other", ok=False)
    assert "no backup" in data("--store copy restore other", ok=False)
    data("backup saved --verify")
    assert copy.read_text() == LARGE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("restore saved", "already a store"),
        ("--store specs restore saved", "holds other files"),
        ("--store new restore specs", "There is no backup"),
        ("--store new restore saved --snapshot 1999", "has no snapshot 1999"),
        ("backup specs", "holds other files"),
        ("backup repo-store/inside", "inside the store"),
        ("backup repo://raw@master/x", "neither"),
        ("backup gs://bucket/x", "cannot read or write gs://"),
        ("--store other backup saved", "of another store"),
        ("--store s3://bucket/store create repo x", "must be a folder"),
        ("backup s3:/bucket/x", "two slashes"),
        ("--store s3:/bucket/store create repo x", "two slashes"),
        ("get file raw@master:/ -r -o sftp:/host/x", "two slashes"),
        ("get file raw@master:/ -r -o gs://bucket/x", "cannot read or write gs://"),
    ],
)
def test_refusals_change_nothing(saved, data, project, line, cause):
    data("--store other create repo raw")
    before = sorted(project.path.rglob("*"))
    assert cause in data(line, ok=False)
    assert sorted(project.path.rglob("*")) == before


def write_pairs():
    with Store() as store:
        for number in range(100_000):
            content = os.urandom(SMALL + 1 if number % 2 else 10)
            with store.transaction():
                for repo in ("raw", "twin"):
                    store.put_file(f"{repo}@master:{number % 4}", content)
                    if number > 3:
                        store.delete_commit(f"{repo}@master.1")
            store.garbage_collect()
            time.sleep(0.005)


def back_up():
    with Store() as store:
        while True:
            store.backup("saved")


@pytest.mark.slow
@pytest.mark.long
def test_backups_that_are_killed_beside_a_writer_always_restore_one_moment(data, project):
    chance = random.Random(0)
    data("create repo twin")
    writer = FORK.Process(target=write_pairs)
    writer.start()
    try:
        wait_for(lambda: data.raw("list commit twin"))
        data("backup saved")
        for number in range(8):
            process = FORK.Process(target=back_up)
            process.start()
            time.sleep(chance.uniform(0, 0.3))
            process.kill()
            process.join()
            assert process.exitcode == -9
            with Store(f"copy{number}") as copy:
                copy.restore("saved")
                assert copy.inspect_commit("raw@master").root == copy.inspect_commit("twin@master").root
        assert writer.is_alive()
    finally:
        writer.kill()
        writer.join()
