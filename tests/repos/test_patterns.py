"""The patterns of Pachyderm's examples: shuffling by links, merged outputs, cron inputs, secrets and waiting."""

import datetime
import json
import os

import pytest
from support.data import pfs, spec
from support.project import wait_for

from contrib.repos import ticks
from contrib.repos.objects import SMALL


@pytest.mark.slow
@pytest.mark.parametrize("glob", ["/*", "/*/*"])
def test_a_link_to_an_empty_input_gives_its_content(data, glob):
    files = {"d/small": "real content", "d/large": "x" * (SMALL + 1), "d/empty": ""}
    for name, text in files.items():
        data.put(f"raw@master:{name}", text)
    script = 'test -z "$(find "$in" -type f -size +0)"; ln -s "$in" "$PFS_OUT"; touch "$PFS_OUT/${in##*/}.mark"'
    data.pipeline(spec(script=script, input=pfs("raw", glob, name="in", empty_files=True)))
    made = {os.path.basename(name): text for name, text in data.files("up@master").items()}
    assert {name: made.pop(os.path.basename(name)) for name in files} == files
    assert set(made.values()) == {""}
    assert data("fsck") == "No errors found.\n"


@pytest.mark.slow
def test_outputs_of_one_path_are_joined_in_datum_order(data):
    counting = 'for word in $(cat "$in"); do echo "${in##*/}" >> "$PFS_OUT/$word"; done'
    data.put("raw@master:c", "red blue")
    data.put("raw@master:a", "red red")
    assert "merge_outputs: true" in data.pipeline(spec(script=counting), ok=False)
    data.pipeline(spec(script=counting, merge_outputs=True), "update")
    data.put("raw@master:b", "blue red")
    assert data.files("up@master") == {"red": "a\na\nb\nc\n", "blue": "b\nc\n"}
    data("delete file raw@master:a")
    assert data.files("up@master")["red"] == "b\nc\n"
    assert data.jobs()[1:] == ["up 0 + 2 / 2 success", "up 1 + 2 / 3 success", "up 0 + 2 / 2 success"]


@pytest.fixture
def clock(monkeypatch):
    def set_to(text):
        monkeypatch.setattr(ticks, "_now", lambda: datetime.datetime.fromisoformat(f"2020-03-{text}Z"))

    return set_to


def ticking(schedule, **more):
    cron = {"name": "tick", "spec": schedule, "start": "2020-03-01T01:00:00+01:00", **more}
    return spec(script='cp "$tick" "$PFS_OUT"', input={"cron": cron})


@pytest.mark.slow
def test_missed_ticks_are_made_up_one_by_one(data, clock):
    data.pipeline(ticking("30 2 * * *"))
    assert "DataJobs" in data.last.stderr
    clock("02T02:30:00")
    data("run")
    data("run")
    assert list(data.files("up@master")) == ["2020-03-01T02:30:00Z", "2020-03-02T02:30:00Z"]
    clock("02T09:00:00")
    data("run cron up")
    data("stop pipeline up")
    clock("09T00:00:00")
    data("run")
    assert data.jobs() == ["up 1 + 0 / 1 success", "up 1 + 1 / 2 success", "up 1 + 2 / 3 success"]
    data("delete pipeline up")
    assert [repo["name"] for repo in data.raw("list repo")] == ["raw"]


def test_a_long_gap_gives_one_job(data, clock):
    data.pipeline(ticking("@every 10s", overwrite=True))
    clock("01T12:00:05")
    data("run")
    assert data.jobs() == ["up 1 + 0 / 1 success"]
    assert list(data.files("up@master")) == ["2020-03-01T12:00:00Z"]


def test_the_task_that_cron_runs_makes_ticks(data, project):
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(minutes=90)
    data.pipeline(ticking("@every 1h", start=start.isoformat()))
    project.greenpipe("run", "DataJobs", "--repos-store", project / "repo-store")
    assert data.jobs() == ["up 1 + 0 / 1 success"]


@pytest.mark.parametrize("schedule", ["61 * * * *", "@every", "@every 10", "@every 0s", "0 0 30 2 *"])
def test_a_bad_schedule_is_refused(data, schedule):
    assert "input.cron: " in data.pipeline(ticking(schedule), ok=False)


def test_secrets_reach_the_command_and_not_the_store(data, project, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    secrets = [{"name": "db", "key": "password", "env_var": "PASSWORD"}]
    data.pipeline(spec(script='echo "$PASSWORD" | wc -c > "$PFS_OUT/a"', transform={"secrets": secrets}))
    assert "no secret 'db'" in data.put("raw@master:a", "a", ok=False)
    bad = {"metadata": {"name": "db"}, "stringData": {"../password": "hunter2"}}
    assert "cannot name a key" in data("create secret -f -", stdin=json.dumps(bad), ok=False)
    data("create secret -f -", stdin="kind: Secret\nmetadata: {name: db}\ndata: {password: aHVudGVyMg==}")
    data("run")
    assert data.files("up@master") == {"a": "8\n"}
    assert b"hunter2" not in (project / "repo-store/store.sqlite").read_bytes()
    assert (tmp_path / "state/greenpipe/secrets/db/password").stat().st_mode & 0o077 == 0
    data("delete secret db")
    assert data.raw("list secret") == []


def test_flush_runs_and_lists_what_follows_a_commit(data):
    data("create repo other")
    last = spec("last", "true", {"cross": [pfs("up", "/"), pfs("other", "/")]})
    data.pipeline([spec(), last], flags="--defer")
    data.put("other@master:z", "z", "--defer")
    data.put("raw@master:a", "a", "--defer")
    assert [commit["repo"] for commit in data.raw("flush commit raw@master -r up")] == ["up"]
    assert [commit["repo"] for commit in data.raw("flush commit raw@master")] == ["up", "last"]
    assert [job["state"] for job in data.raw("flush job raw@master other@master")] == ["success"]


@pytest.mark.slow
def test_flush_waits_for_an_open_commit_and_reports_a_failure(data, project):
    data.pipeline(spec(script="exit 3", datum_tries=1))
    data("start commit raw@master")
    data.put("raw@master:a", "a")
    running = project.start("greenpipe", "data", "flush", "commit", "raw@master")
    wait_for(lambda: "Waiting for an open commit" in running.text)
    data("finish commit raw@master --defer")
    assert "exit code 3" in running.wait(ok=False).text


def test_a_specs_datums_can_be_seen_before_it_is_created(data):
    for name in ("1.a", "1.b", "2.a"):
        data.put(f"raw@master:{name}", name)
    join = {"join": [pfs("raw", f"/(*).{end}", name=end, join_on="$1") for end in "ab"]}
    assert data("list datum -f - --raw", stdin=json.dumps(spec(input=join))) == '{"files": ["raw:/1.a", "raw:/1.b"]}\n'
    assert "Did you mean 'raw'" in data("list datum -f -", stdin=json.dumps(spec(input=pfs("rw"))), ok=False)
    assert data.raw("list pipeline") == []


def test_version_needs_no_store(project, data):
    number = data("version --client-only").strip()
    assert number in project.greenpipe("--version").stdout and number in data("--store absent version")
