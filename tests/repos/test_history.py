import sqlite3

import pytest
from support.data import pfs, spec

from contrib import UserError
from contrib.cli.data.printing import duration, size


def head(data, address):
    return data.raw(f"inspect branch {address}")[0]["head"]


def test_an_open_commit_gathers_files_and_holds_back_jobs(data):
    data.pipeline(spec())
    commit = data("start commit raw@master -m 'two files'").strip()
    data.put("raw@master:a", "a")
    data.put(f"raw@{commit}:b", "b")
    assert "still open" in data("start commit raw@master", ok=False)
    assert data.jobs() == []
    data("finish commit raw@master")
    assert data.jobs() == ["up 2 + 0 / 2 success"]
    assert "already finished" in data("finish commit raw@master", ok=False)
    assert "already finished" in data.put(f"raw@{commit}:c", "c", ok=False)
    assert "Description: two files" in data("inspect commit raw@master")
    assert f"Provenance: raw@{commit}" in data("inspect commit up@master")


def test_listing_and_inspecting(data):
    data("update repo raw -d 'red \x1b[31m text'")
    for name in "abc":
        data.put(f"raw@master:{name}", name)
    data.put("raw@other:z", "z")
    data.pipeline(spec())
    ids = [commit["id"] for commit in data.raw("list commit raw@master")]
    assert len(ids) == 3 and len(data.raw("list commit raw")) == 4
    assert [commit["id"] for commit in data.raw(f"list commit raw@master --from {ids[2]}")] == ids[:2]
    assert [commit["id"] for commit in data.raw("list commit raw@master~1 -n 1")] == [ids[1]]
    assert "red  [31m text" in data("list repo") and "Size: 3B" in data("inspect repo raw")
    assert "+00:00" in data("list commit raw --full-timestamps")
    assert "raw:/*" in data("list pipeline") and "running / success" in data("list pipeline")
    assert data.raw("inspect pipeline up")[0]["spec"]["transform"] == spec()["transform"]
    (job,) = data.raw("list job -p up -i raw@master -o up@master --state success")
    assert (job["download_bytes"], job["upload_bytes"]) == (3, 3)
    assert "Progress: 3 + 0 / 3" in data(f"inspect job {job['id']}")
    assert data.jobs("-i raw@other") == data.jobs("--state failure") == []
    data(f"delete job {job['id']}")
    assert data.jobs() == [] and len(data.files("up@master")) == 3


def test_deleting_a_commit_takes_what_came_from_it(data):
    data.pipeline(spec())
    data.put("raw@master:a", "a")
    data.put("raw@master:bad", "b")
    assert "made by a pipeline" in data("delete commit up@master", ok=False)
    data("delete commit raw@master")
    assert data.jobs() == ["up 1 + 0 / 1 success"]
    assert data.files("up@master") == {"a": "A"}


def test_what_a_pipeline_uses_is_guarded(data):
    data.pipeline(spec())
    data.put("raw@master:a", "a")
    for line in ("start commit up@master", "delete branch up@master", "delete file up@master:a"):
        assert "only its jobs can change" in data(line, ok=False)
    assert "only its jobs can change" in data.put("up@master:x", "x", ok=False)
    assert "up reads raw" in data("delete repo raw", ok=False)
    assert "up reads raw@master" in data("delete branch raw@master", ok=False)
    assert "already exists" in data.pipeline(spec(), ok=False)
    assert "no repo 'absent'" in data.pipeline(spec("other", input=pfs("absent")), ok=False)
    data.pipeline(spec("down", input=pfs("up", name="in")))
    assert "loop" in data.pipeline(spec(input=pfs("down")), "update", ok=False)
    data("delete pipeline down")
    data("delete pipeline up --keep-repo")
    data("delete repo raw")
    assert [repo["name"] for repo in data.raw("list repo")] == ["up"]
    assert data.files("up@master") == {"a": "A"}
    assert data("fsck") == "No errors found.\n"


@pytest.mark.parametrize(
    ("flags", "moves"),
    [
        ("--trigger-commits 2", [0, 2, 2, 4, 4]),
        ("--trigger-size 3K", [0, 0, 3, 3, 3]),
        ("--trigger-size 2K --trigger-commits 4", [0, 2, 2, 4, 4]),
        ("--trigger-size 2K --trigger-commits 4 --trigger-all", [0, 0, 0, 4, 4]),
    ],
)
def test_a_trigger_promotes(data, flags, moves):
    data(f"create branch raw@master --trigger dev {flags}")
    for number, promoted in enumerate(moves):
        data.put(f"raw@dev:{number}", "x" * 1000)
        assert len(data.raw("list file raw@master")) == promoted
    assert "dev on" in data("list branch raw")
    assert "loop" in data("create branch raw@dev --trigger master --trigger-commits 1", ok=False)
    assert "needs a size" in data("create branch raw@x --trigger dev", ok=False)


def test_a_trigger_on_an_input_and_on_an_output(data):
    data.pipeline(spec(input=pfs("raw", name="in", trigger={"commits": 2}), output_branch="dev"))
    data("create branch up@master --trigger dev --trigger-commits 2")
    for name in "abcde":
        data.put(f"raw@master:{name}", name)
    assert data.jobs() == ["up 2 + 0 / 2 success", "up 2 + 2 / 4 success"]
    assert head(data, "up@master") == head(data, "up@dev")


def test_a_transaction_holds_puts_and_gives_one_job(data):
    data("create repo more")
    data.pipeline(spec(script="true", input={"cross": [pfs("raw"), pfs("more")]}))
    id = data("start transaction").split()[-1]
    assert "already active" in data("start transaction", ok=False)
    data.put("raw@master:a", "a")
    assert data.last.stderr == f"Added to transaction: {id}\n"
    assert "no repo" in data.put("absent@master:a", "a", ok=False)
    data("stop transaction")
    assert data("garbage-collect") == "Removed 0 objects, 0B.\n"
    data(f"resume transaction {id}")
    data.put("more@master:b", "b")
    assert data.raw("list commit raw") == []
    assert data.raw("inspect transaction")[0]["requests"] == ["put file raw@master", "put file more@master"]
    assert data("finish transaction") == f"Completed transaction with 2 requests: {id}\n"
    assert data.jobs() == ["up 1 + 0 / 1 success"]
    assert data.raw("list transaction") == []


def test_of_two_transactions_that_conflict_the_first_wins(data, monkeypatch):
    ids = []
    for client in ("one", "two"):
        monkeypatch.setenv("GREENPIPE_CLIENT", client)
        ids.append(data("start transaction").split()[-1])
        data.put(f"raw@master:{client}", client)
        data.pipeline(spec())
    data(f"finish transaction {ids[0]}")
    assert "Request 2 (create pipeline)" in data("finish transaction", ok=False)
    assert data.files("up@master") == {"one": "ONE"}
    data("delete transaction")
    assert "no active transaction" in data("finish transaction", ok=False)


def test_a_block_is_all_or_nothing(store, data):
    store.create_pipeline(spec())
    with pytest.raises(UserError, match="no repo"), store.transaction():
        store.put_file("raw@master:lost", b"x")
        store.delete_repo("absent")
    with store.transaction():
        store.put_file("raw@master:a", b"a")
        store.put_file("raw@master:b", b"b")
        assert store.get_file("raw@master:a") == b"a"
        assert data.raw("list commit raw") == []
    assert data.jobs() == ["up 2 + 0 / 2 success"]


def test_a_store_elsewhere_or_of_another_format(data, project):
    assert "There is no store" in data("--store nowhere list repo", ok=False)
    project.write("full/file", "")
    assert "holds other files" in data("--store full create repo a", ok=False)
    connection = sqlite3.connect("repo-store/store.sqlite")
    assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    assert "format 99" in data("list repo", ok=False)


def test_sizes_and_times_read_as_in_pachctl():
    assert [size(count) for count in (0, 1023, 185_446, 1_106_247)] == ["0B", "1023B", "181.1KiB", "1.055MiB"]
    assert list(map(duration, (0.5, 1, 55, 70, 800, 4000, 100_000, 200_000))) == [
        *("Less than a second", "1 second", "55 seconds", "About a minute", "13 minutes", "About an hour"),
        *("27 hours", "2 days"),
    ]
