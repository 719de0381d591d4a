import contextlib
import os
import shutil
import signal

import pytest
from support.data import UPPER, pfs, spec
from support.project import wait_for

from contrib.engine.scheduler.client import SchedulerClient
from contrib.repos import JobsFailed, Store
from contrib.watch import luigid

FAILS_ON_BAD = f'if grep bad "$in"; then exit 7; fi; {UPPER}'


def gated():
    """A transform that, for a datum named `slow`, says that it has begun and then waits for a file named `go`."""
    wait = "touch begun; for _ in $(seq 3000); do [ -e go ] && break; sleep 0.05; done"
    return spec(script=f"case $in in *slow) {wait};; esac; {UPPER}")


def start_slow_job(project, data):
    data.pipeline(gated())
    data.put("raw@master:a", "a")
    data.put("raw@master:slow", "s", "--defer")
    running = project.start("greenpipe", "data", "run")
    wait_for((project / "begun").exists)
    return running


def test_only_what_changed_is_processed(data):
    data.pipeline(spec())
    data.put("raw@master:a", "a")
    data.put("raw@master:b c", "b")
    data.put("raw@master:a", "z")
    data("delete file 'raw@master:b c'")
    assert data.files("up@master") == {"a": "Z"}
    data("create branch raw@master --head master.2")
    assert data.files("up@master") == {"a": "A", "b c": "B"}
    data("create branch raw@master --head master")
    assert [job[3:12] for job in data.jobs()] == ["1 + 0 / 1", "1 + 1 / 2", "1 + 1 / 2", "0 + 1 / 1", "0 + 2 / 2"]


def test_a_diamond_runs_its_last_pipeline_once(data):
    both = {"cross": [pfs("left", "/"), pfs("right", "/")]}
    data.pipeline([spec("left"), spec("right"), spec("last", 'cat "$left"/* "$right"/* > "$PFS_OUT/all"', both)])
    data.put("raw@master:a", "a")
    assert data.jobs("-p last") == ["last 1 + 0 / 1 success"]
    assert data.files("last@master") == {"all": "AA"}


@pytest.mark.slow
def test_updating(data):
    data.pipeline(spec())
    data.put("raw@master:a", "a")
    data.pipeline(spec(datum_tries=1, description="only its settings"), "update")
    data.pipeline(spec(), "update", "--reprocess")
    data.pipeline(spec(script='echo $WORD > "$PFS_OUT/a"', transform={"env": {"WORD": "new"}}), "update")
    assert data.files("up@master") == {"a": "new\n"}
    data.pipeline(spec(reprocess_spec="every_job"), "update")
    data("run pipeline up")
    assert [job[3:8] for job in data.jobs()] == ["1 + 0", "0 + 1", "1 + 0", "1 + 0", "1 + 0", "1 + 0"]


def test_an_edited_script_reprocesses_from_any_folder(data, project, monkeypatch):
    project.write("specs/step.sh", '. ./word.sh; echo $word > "$PFS_OUT/a"')
    project.write("specs/word.sh", "word=one")
    project.write(
        "specs/up.yml", "{pipeline: {name: up}, input: {pfs: {repo: raw, glob: /}}, transform: {cmd: [sh, step.sh]}}"
    )
    data("create pipeline -f specs/up.yml")
    data.put("raw@master:a", "a")
    moved = shutil.move(project.path, project.path.with_name("moved"))
    monkeypatch.chdir(moved / "specs")
    data("--store ../repo-store run")
    (moved / "specs/word.sh").write_text("word=two")
    data("--store ../repo-store run")
    monkeypatch.chdir(moved)
    data("run")
    assert data.jobs() == ["up 1 + 0 / 1 success"] * 2
    assert data.files("up@master") == {"a": "two\n"}


@pytest.mark.slow
def test_settings_files_and_scripts_named_by_variables_count(data, project):
    for name, text in {"given.yml": "1", "found.json": "2", "step.sh": 'echo 3 $(cat "$1" found.json)'}.items():
        project.write(name, text + "\n")
    data.pipeline(spec(script='sh $STEP given.yml > "$PFS_OUT/a"', transform={"env": {"STEP": "step.sh"}}))
    data.put("raw@master:a", "a")
    for name, old, result in (("given.yml", "1", "3 0 2"), ("found.json", "2", "3 0 0"), ("step.sh", "3", "0 0 0")):
        project.edit(name, old, "0")
        data("run")
        assert data.files("up@master") == {"a": result + "\n"}
    data("run")
    assert len(data.jobs()) == 4


def test_the_output_that_a_deleted_commit_uncovers_is_judged_by_its_own_script(data, project):
    project.write("step.sh", 'echo old > "$PFS_OUT/${in##*/}"')
    data.pipeline(spec(script="sh step.sh"))
    data.put("raw@master:a", "a")
    project.edit("step.sh", "old", "new")
    data.put("raw@master:b", "b")
    data("delete commit raw@master")
    data("run")
    assert data.files("up@master") == {"a": "new\n"}


def test_deleting_a_failed_job_does_not_hide_its_failure(data, project):
    data.pipeline(spec(script=f"[ -e mended ]; {UPPER}", datum_tries=1))
    data.put("raw@master:a", "a", ok=False)
    data(f"delete job {data.raw('list job')[0]['id']}")
    project.write("mended", "")
    data("run")
    assert data.files("up@master") == {"a": "A"}


def test_deleting_a_job_does_not_hide_a_change_in_a_file_that_it_used(data, project):
    project.write("calib.dat", "old")
    data.pipeline(spec(script='name=calib; cat $name.dat > "$PFS_OUT/a"'))
    data.put("raw@master:a", "a")
    data(f"delete job {data.raw('list job')[0]['id']}")
    project.write("calib.dat", "new")
    data("run")
    assert data.files("up@master") == {"a": "new"}
    jobs = data.jobs()
    data("run")
    assert data.jobs() == jobs


def test_a_script_edited_during_its_job_gets_no_credit(data, project):
    project.write("step.sh", 'echo old > "$PFS_OUT/a"; touch begun; while [ ! -e go ]; do sleep 0.05; done')
    data.pipeline(spec(script="sh step.sh"))
    data.put("raw@master:a", "a", "--defer")
    running = project.start("greenpipe", "data", "run")
    wait_for((project / "begun").exists)
    project.write("next", 'echo new > "$PFS_OUT/a"').rename("step.sh")
    project.write("go", "")
    running.wait()
    assert data.files("up@master") == {"a": "new\n"}


def test_variables(data):
    data.pipeline(spec(script="echo $PACH_JOB_ID $PACH_OUTPUT_COMMIT_ID $in_COMMIT $PPS_PIPELINE_NAME ${in#$PFS_ROOT}"))
    data.put("raw@master:$(a);b", "a")
    (job,), (commit,) = data.raw("list job"), data.raw("list commit raw")
    assert data("logs -p up") == f"{job['id']} {job['output_commit']} {commit['id']} up /in/$(a);b\n"


@pytest.mark.slow
def test_a_failed_job_leaves_the_last_good_output(data, project):
    data.pipeline([spec(script=f"echo try >> tries; {FAILS_ON_BAD}"), spec("down", input=pfs("up", name="in"))])
    data.put("raw@master:a", "a")
    data("start commit raw@master")
    data.put("raw@master:b", "bad")
    data.put("raw@master:c", "c")
    message = data("finish commit raw@master", ok=False)
    assert "the datum in:/b failed: command failed with exit code 7" in message and "its input up@" in message
    assert project.read("tries").count("try") == 1 + 3 + 1
    assert data.files("down@master") == data.files("up@master") == {"a": "A"}
    assert "last good output" in data.last.stderr
    (job,) = data.raw("list job -p up --state failure")
    assert "its job failed" in data(f"get file up@{job['output_commit']}:a", ok=False)
    assert sorted(datum["state"] for datum in data.raw(f"list datum {job['id']}")) == ["failed", "success"]
    assert data(f"logs --job {job['id']} --inputs /b -f").startswith("bad\n")
    assert data.raw("logs -p up -t 1")[0]["message"].startswith("command failed")
    assert "exit code 7" in data("run", ok=False)
    data.put("raw@master:b", "b")
    assert data.jobs("-p up")[-1] == "up 1 + 2 / 3 success"
    assert data.files("down@master") == {"a": "A", "b": "B", "c": "C"}
    assert data("fsck") == "No errors found.\n"


def test_a_retry_starts_from_an_empty_folder(data):
    data.pipeline(spec(script=f'[ -e once ] || {{ touch once "$PFS_OUT/junk"; exit 1; }}; {UPPER}', datum_tries=2))
    data.put("raw@master:a", "a")
    assert data.files("up@master") == {"a": "A"}


@pytest.mark.slow
def test_accepted_codes_and_recovery(data):
    data.pipeline(spec("lenient", FAILS_ON_BAD, transform={"accept_return_code": [7]}))
    data.pipeline(spec(script=FAILS_ON_BAD, transform={"err_cmd": ["sh"], "err_stdin": ["echo sorry"]}, datum_tries=1))
    data.put("raw@master:b", "bad")
    data.put("raw@master:a", "a")
    assert data.jobs("-p lenient")[-1] == "lenient 1 + 1 / 2 success"
    assert data.jobs("-p up") == ["up 0 + 0 + 1 / 1 success", "up 1 + 0 + 1 / 2 success"]
    assert data.files("up@master") == {"a": "A"}
    assert data("logs -p up").count("sorry") == 2


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"script": 'echo > "$PFS_OUT/same"'}, "the datums in:/a and in:/b both wrote /same"),
        ({"script": 'cd "$PFS_OUT"; case $in in *a) touch x;; *) mkdir x; touch x/y;; esac'}, "both wrote /x"),
        ({"script": 'ln -s "$PWD/repo-store/store.sqlite" "$PFS_OUT/x"'}, "/pfs/out/x is a link that leads out"),
        ({"script": 'mkfifo "$PFS_OUT/x"'}, "/pfs/out/x is a broken link, a pipe"),
        ({"script": "sleep 100", "datum_timeout": "1s"}, "timed out after 1 s"),
        ({"script": "sleep 100", "job_timeout": "1s"}, "was killed: it ran past its job_timeout"),
        ({"transform": {"cmd": ["no-such-program"]}}, "no-such-program"),
    ],
)
def test_ways_to_fail(store, more, cause):
    with pytest.raises(JobsFailed, match=cause), store.transaction():
        store.create_pipeline(spec(**more, datum_tries=1))
        store.put_file("raw@master:a", b"a")
        store.put_file("raw@master:b", b"b")
    assert store.list_jobs()[0].finished
    assert store.fsck() == [] and os.listdir("repo-store/work") == []


def test_links_to_inputs_large_outputs_and_empty_files(store):
    content = os.urandom(600_000)
    store.put_file("raw@master:a", content)
    store.put_file("raw@master:b", content)
    store.create_pipeline(spec(script='ln -s "$in" "$PFS_OUT"'))
    assert store.get_file("up@master:a") == store.get_file("up@master:b") == content
    store.create_pipeline(spec("names", 'cp "$in" "$PFS_OUT"', pfs("raw", name="in", empty_files=True)))
    assert [(file.path, file.size) for file in store.list_files("names@master")] == [("/a", 0), ("/b", 0)]
    assert store.fsck() == []


@pytest.mark.slow
def test_deferred_jobs_wait_and_run_in_order(data):
    data("create repo other")
    data.pipeline([spec(), spec("apart", input=pfs("other", name="in"))])
    data.put("raw@master:a", "a", "--defer")
    data.put("other@master:z", "z")
    assert data.jobs("-p up") == ["up 0 + 0 / 0 starting"]
    assert "its job has not finished" in data("get file up@master:a", ok=False)
    data.put("raw@master:b", "b")
    assert data.jobs("-p up") == ["up 1 + 0 / 1 success", "up 1 + 1 / 2 success"]


def test_a_stopped_pipeline_catches_up_with_one_job(data):
    data.pipeline(spec())
    data("stop pipeline up")
    data.put("raw@master:a", "a")
    data.put("raw@master:b", "b")
    data("run")
    assert data.jobs() == []
    data("start pipeline up")
    assert data.jobs() == ["up 2 + 0 / 2 success"]


@pytest.mark.slow
@pytest.mark.parametrize("line", ["stop job {job}", "delete commit raw@master", "delete pipeline up --keep-repo"])
def test_a_running_job_can_be_ended(data, project, line):
    running = start_slow_job(project, data)
    (job,) = data.raw("list job --state running")
    data(line.format(job=job["id"]))
    assert "Traceback" not in running.wait(ok=None, seconds=100).text
    assert data.files("up@master") == {"a": "A"}
    assert data("fsck") == "No errors found.\n"


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_command_leaves_its_job_to_the_next(data, project, how):
    running = start_slow_job(project, data)
    running.process.send_signal(how)
    assert "Traceback" not in running.wait(ok=False).text
    wait_for(lambda: data.jobs()[-1] == "up 0 + 1 / 2 starting")
    project.write("go", "")
    data("run")
    assert data.jobs()[-1] == "up 1 + 1 / 2 success" and data.raw("list job")[0]["restarts"] == 1
    assert data.files("up@master") == {"a": "A", "slow": "S"}


@pytest.mark.slow
def test_a_second_command_and_garbage_collection_beside_a_job(data, project):
    running = start_slow_job(project, data)
    data(f"delete job {data.raw('list job --state success')[0]['id']}")
    data("delete commit raw@master^")
    data("garbage-collect")
    project.write("b", "b")
    second = project.start("greenpipe", "data", "put", "file", "raw@master", "-f", "b")
    wait_for(lambda: "Waiting for another command" in second.text)
    project.write("go", "")
    running.wait()
    second.wait()
    assert data.jobs() == ["up 1 + 1 / 2 success", "up 1 + 2 / 3 success"]
    assert data.files("up@master") == {"a": "A", "b": "B", "slow": "S"}
    assert data("fsck") == "No errors found.\n"


@pytest.mark.parametrize("options", [{"cluster": "nonesuch"}, {"workers": 0}, {"worker": 2}])
def test_a_run_that_cannot_start_leaves_its_job_pending(data, options):
    data.pipeline(spec())
    with Store(**options) as store, pytest.raises(JobsFailed, match="left pending"):
        store.put_file("raw@master:a", b"a")
    data("run")
    assert data.jobs() == ["up 1 + 0 / 1 success"]


@pytest.mark.slow
def test_datums_show_in_the_web_view(data, project, tmp_path, monkeypatch):
    project.env["XDG_STATE_HOME"] = str(tmp_path / "state")
    monkeypatch.setenv("XDG_STATE_HOME", project.env["XDG_STATE_HOME"])
    address = luigid.start(0, None)[0]
    try:
        running = start_slow_job(project, data)
        with contextlib.closing(SchedulerClient(address.url)) as central:
            rows = wait_for(lambda: list(central.call("task_list", status="RUNNING").values()))
        project.write("go", "")
        running.wait()
    finally:
        os.kill(address.pid, signal.SIGKILL)
    assert [(row["name"], row["params"]["pipeline"], row["params"]["files"]) for row in rows] == [
        ("Datum", "up", "in:/slow")
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "file", "reason"),
    [
        ("cat tables/words", "tables/words", "file tables/words changed"),
        ("cat ../outside", "../outside", "outside changed"),
        ("ls tables", "tables/more", "the names in the folder tables changed"),
        ("cat extra 2> /dev/null || true", "extra", "extra, which it looked for, exists now"),
    ],
)
def test_what_a_datum_reads_outside_its_inputs_counts(data, project, script, file, reason):
    project.write("tables/words", "old")
    project.write("../outside", "old")
    data.pipeline(spec(script=f'case $in in *a) {script};; esac > "$PFS_OUT/${{in##*/}}"'))
    data.put("raw@master:a", "a")
    data.put("raw@master:b", "b")
    before = data.files("up@master")
    data("garbage-collect")
    data("run")
    assert data.jobs() == ["up 1 + 0 / 1 success", "up 1 + 1 / 2 success"]
    project.write(file, "new")
    assert reason in project.greenpipe("run", "DataJobs", "--dry-run").text
    data("run")
    data("run")
    assert data.jobs()[2:] == ["up 1 + 1 / 2 success"]
    assert data.files("up@master")["a"] != before["a"]


def test_a_new_commit_does_not_skip_a_datum_whose_variable_has_changed(data, monkeypatch):
    monkeypatch.setenv("WORD", "old")
    data.pipeline(spec(script='printf $WORD > "$PFS_OUT/${in##*/}"'))
    data.put("raw@master:a", "a")
    monkeypatch.setenv("WORD", "new")
    data.put("raw@master:b", "b")
    assert data.files("up@master") == {"a": "new", "b": "new"}


@pytest.mark.slow
def test_a_file_edited_during_a_job_reprocesses_the_datums_that_were_skipped(data, project):
    project.write("word", "old")
    wait = gated()["transform"]["stdin"][0].removesuffix(UPPER)
    data.pipeline(spec(script=wait + 'cat word > "$PFS_OUT/${in##*/}"'))
    data.put("raw@master:a", "a")
    data.put("raw@master:slow", "s", "--defer")
    running = project.start("greenpipe", "data", "run")
    wait_for((project / "begun").exists)
    project.write("word", "new")
    project.write("go", "")
    running.wait()
    assert data.files("up@master") == {"a": "new", "slow": "new"}


def test_the_files_that_a_datum_read_are_found_from_any_folder(data, project, monkeypatch):
    project.write("word", "old")
    data.pipeline(spec(script='cat word > "$PFS_OUT/${in##*/}"'))
    data.put("raw@master:a", "a")
    project.write("other/word", "another")
    monkeypatch.chdir(project / "other")
    data("--store ../repo-store run")
    assert len(data("--store ../repo-store list job --raw").splitlines()) == 1
    project.write("word", "new")
    data("--store ../repo-store run")
    monkeypatch.chdir(project.path)
    data("run")
    assert len(data.jobs()) == 2
    assert data.files("up@master") == {"a": "new"}
