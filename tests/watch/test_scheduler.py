"""`greenpipe scheduler`, and runs that use a real luigid."""

import json
import os
import re
import signal
import socket
import tempfile
import time
import urllib.parse
from pathlib import Path

import luigi.configuration
import luigi.scheduler
import psutil
import pytest
from support.flow import Flow
from support.project import Project, wait_for

from contrib.engine.scheduler.client import own_address, own_folder
from contrib.engine.state import run_history

FLOW = """
    class First(Step):
        def requires(self):
            return File("in.txt")

        def run(self):
            trace("first")
            write(self.output(), read(self.input()))

    class Slow(Step):
        def requires(self):
            return First()

        def run(self):
            trace("slow")
            gate("slow")
            assert read(self.input()) != "bad", "the input is bad"
            write(self.output(), read(self.input()))

    class Last(Step):
        def requires(self):
            return Slow()

        def run(self):
            trace("last")
            write(self.output(), read(self.input()))

    class Other(Step):
        def run(self):
            write(self.output(), "")

    class Licensed(Step):
        name = luigi.Parameter()
        resources = {"licence": 1}

        def run(self):
            gate(self.name)
            write(self.output(), "")
"""
ALL_DONE = ["File(path=in.txt) DONE", "First() DONE", "Last() DONE", "Slow() DONE"]


def prepared(flow, text="one"):
    flow.define(FLOW)
    flow.project.write("in.txt", text)
    return flow


@pytest.fixture
def chain(flow):
    return prepared(flow)


def test_start_status_and_stop(chain):
    project = chain.project
    assert "not running" in project.greenpipe("scheduler", "status", ok=False).stdout
    project.env["A_TOKEN"] = "s3cret"
    started = project.greenpipe("scheduler", "start", "--port", "0").stdout
    port = int(re.search(r"Open http://127\.0\.0\.1:(\d+)", started)[1])
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in started
    process = psutil.Process(own_address().pid)
    assert [tuple(bound.laddr) for bound in process.net_connections() if not bound.raddr] == [("127.0.0.1", port)]
    assert "A_TOKEN" not in process.environ()
    assert os.stat(own_folder()).st_mode & 0o777 == 0o700
    assert "already running" in project.greenpipe("scheduler", "start").stdout
    chain.run("Last")
    assert "has stopped" in project.greenpipe("scheduler", "stop").stdout
    assert own_address() is None
    project.greenpipe("scheduler", "start", "--port", "0")
    assert "0 running, 0 pending, 0 failed, 4 done" in project.greenpipe("scheduler", "status").stdout


@pytest.mark.slow
def test_a_unix_socket_is_private_and_is_found_by_runs(chain):
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        path = f"{short}/é s"
        assert f":{path}" in chain.project.greenpipe("scheduler", "start", "--socket", path).stdout
        assert os.stat(path).st_mode & 0o077 == 0
        assert not psutil.Process(own_address().pid).net_connections("inet")
        chain.run("Last")
        assert "4 done" in chain.project.greenpipe("scheduler", "status").stdout


def test_a_place_that_is_taken_is_refused_and_left_alone(project):
    with tempfile.TemporaryDirectory(dir="/tmp") as short, socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port}: " in project.greenpipe("scheduler", "start", "--port", port, ok=False).stderr
        with socket.create_server(f"{short}/s", family=socket.AF_UNIX):
            refusal = project.greenpipe("scheduler", "start", "--socket", f"{short}/s", ok=False).stderr
        assert "Another program listens" in refusal


def test_a_named_scheduler_that_is_down_is_an_error_and_a_dead_one_of_our_own_is_not(chain, scheduler):
    scheduler.kill()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:s3cret@127.0.0.1:{closed.getsockname()[1]}"
        text = chain.run("Last", "--scheduler-url", url, ok=False).text
    assert text.startswith("No Luigi scheduler answers at http://me@127.0.0.1:")
    assert text.count("\n") == 1
    assert chain.trace() == []
    assert len(chain.ran("Last")) == 3


@pytest.mark.slow
def test_edits_and_fixes_are_run_at_once_and_each_task_keeps_one_true_row(chain, scheduler):
    run = chain.start_and_hold("slow", "Last")
    slow = scheduler.row("Slow()", "RUNNING")
    first, last = scheduler.row("First()", "DONE"), scheduler.row("Last()", "PENDING")
    graph = scheduler.call("dep_graph", task_id=last["id"])
    assert (graph[last["id"]]["deps"], graph[slow["id"]]["deps"]) == ([slow["id"]], [first["id"]])
    chain.release("slow")
    run.wait()
    assert scheduler.states() == ALL_DONE

    chain.project.write("in.txt", "bad")
    assert chain.ran("Last", ok=False) == {"First()"}
    assert scheduler.states() == ["File(path=in.txt) DONE", "First() DONE", "Last() PENDING", "Slow() FAILED"]
    error = json.loads(scheduler.call("fetch_error", task_id=scheduler.row("Slow()", "FAILED")["id"])["error"])
    assert "AssertionError: the input is bad" in error
    assert "Log: logs/Slow/Slow.log" in error

    chain.project.write("in.txt", "two")
    chain.run("Last")
    assert chain.project.read("out/Last") == "two"
    assert chain.ran("Last") == set()
    assert scheduler.states() == ALL_DONE


@pytest.mark.slow
def test_a_run_with_nothing_to_do_fills_an_empty_page_and_its_rows_last_a_day(chain, scheduler, monkeypatch):
    chain.run("Last", "--local-scheduler")
    assert scheduler.states() == []
    assert chain.ran("Last") == set()
    assert scheduler.states() == ALL_DONE
    chain.project.greenpipe("scheduler", "stop")

    # The same state and settings, under a clock that can be moved.
    settings = luigi.configuration.LuigiConfigParser()
    settings.read(Path(own_folder(), "luigi.cfg"))
    (state,) = Path(own_folder()).glob("*.pickle")
    later = luigi.scheduler.Scheduler(remove_delay=settings.getint("scheduler", "remove_delay"), state_path=str(state))
    later.load()
    now = time.time()
    for hours, rows in ((0.1, 4), (23.9, 4), (24.2, 0)):
        monkeypatch.setattr(time, "time", lambda hours=hours: now + 3600 * hours)
        assert len(later.task_list()) == rows


def test_a_plain_luigid_that_is_named_shows_the_run(chain, scheduler):
    scheduler.kill()
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        chain.project.start("luigid", "--unix-socket", f"{short}/s", "--state-path", "state")
        scheduler.address.url = f"http+unix://{urllib.parse.quote(short, safe='')}%2Fs"
        wait_for(lambda: answers(f"{short}/s"))
        chain.run("Last", "--scheduler-url", scheduler.address.url)
        assert scheduler.states() == ALL_DONE
        chain.project.write("in.txt", "two")
        assert len(chain.ran("Last", "--scheduler-url", scheduler.address.url)) == 3


def answers(path):
    with socket.socket(socket.AF_UNIX) as trial:
        return not trial.connect_ex(path)


@pytest.mark.slow
def test_two_runs_in_one_folder_never_run_a_task_twice(chain, scheduler):
    first = chain.start_and_hold("slow", "Last")
    second = chain.start("Slow")
    wait_for(lambda: f"(process {first.process.pid} on" in second.text)
    chain.run("Other")
    scheduler.row("Slow()", "RUNNING")
    chain.release("slow")
    first.wait()
    second.wait()
    assert chain.trace() == ["first", "slow", "last"]
    assert scheduler.states() == sorted([*ALL_DONE, "Other() DONE"])


def test_two_projects_never_get_each_others_tasks(chain, scheduler, tmp_path):
    other = prepared(Flow(Project(tmp_path / "elsewhere" / "project")), "two")
    held = chain.start_and_hold("slow", "Last")
    other.run("Last")
    assert other.project.read("out/Last") == "two"
    scheduler.row("Slow()", "RUNNING")
    chain.release("slow")
    held.wait()
    assert chain.project.read("out/Last") == "one"
    assert chain.trace() == other.trace() == ["first", "slow", "last"]
    assert scheduler.states() == sorted(2 * ALL_DONE)


@pytest.mark.slow
def test_killing_and_restarting_the_scheduler_loses_nothing(chain, scheduler):
    run = chain.start_and_hold("slow", "Last")
    scheduler.row("Slow()", "RUNNING")
    scheduler.kill()
    scheduler.start()
    scheduler.row("Slow()", "RUNNING")
    scheduler.row("First()", "DONE")
    chain.release("slow")
    run.wait()
    assert chain.trace() == ["first", "slow", "last"]
    assert scheduler.states() == ALL_DONE


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_a_run_goes_on_without_a_scheduler_that_has_died_or_hangs(chain, scheduler, number):
    chain.project.write("luigi.cfg", "[core]\nrpc-connect-timeout = 3\n")
    run = chain.start_and_hold("slow", "Last")
    os.kill(scheduler.address.pid, number)
    chain.release("slow")
    run.wait()
    assert chain.project.read("out/Last") == "one"


def test_the_rows_of_a_killed_run_hold_nothing_up(chain, scheduler):
    run = chain.start_and_hold("slow", "Last")
    scheduler.row("Slow()", "RUNNING")
    run.process.kill()
    run.wait(ok=False)
    chain.release("slow")
    chain.run("Last")
    assert scheduler.states() == ALL_DONE


def test_a_killed_run_does_not_keep_its_resources_from_the_next(chain, scheduler):
    run = chain.start_and_hold("a", "Licensed", "--name", "a")
    scheduler.row("Licensed(name=a)", "RUNNING")
    run.process.kill()
    run.wait(ok=False)
    chain.release("a")
    assert "others hold the resources" not in chain.run("Licensed", "--name", "a").text
    assert scheduler.states() == ["Licensed(name=a) DONE"]


@pytest.mark.slow
def test_resources_are_shared_between_runs(chain, scheduler):
    first = chain.start_and_hold("a", "Licensed", "--name", "a")
    second = chain.start("Licensed", "--name", "b")
    wait_for(lambda: "others hold the resources" in second.text)
    assert not chain.reached("b")
    chain.release("a")
    first.wait()
    second.wait()
    assert scheduler.states() == ["Licensed(name=a) DONE", "Licensed(name=b) DONE"]


def test_the_pause_button_holds_a_run_back(chain, scheduler):
    scheduler.call("pause")
    run = chain.start("Last")
    wait_for(lambda: "is paused" in run.text)
    assert chain.trace() == []
    scheduler.call("unpause")
    run.wait()
    assert scheduler.states() == ALL_DONE


def test_yielded_tasks_and_missing_inputs_are_shown(flow, scheduler):
    flow.define("""
        class Found(Step):
            def run(self):
                gate("found")
                write(self.output(), "")

        class Finds(Step):
            def run(self):
                yield Found()
                write(self.output(), "")

        class Both(luigi.WrapperTask):
            def requires(self):
                return Finds(), File("absent")
    """)
    run = flow.start_and_hold("found", "Both")
    found = scheduler.row("Found()", "RUNNING")["id"]
    wait_for(lambda: found in scheduler.call("dep_graph", task_id=scheduler.row("Finds()", "PENDING")["id"]))
    flow.release("found")
    run.wait(ok=False)
    assert scheduler.states() == ["Both() PENDING", "File(path=absent) FAILED", "Finds() DONE", "Found() DONE"]


@pytest.mark.slow
def test_a_stopped_run_leaves_no_row_pending_and_a_dropped_failure_goes(flow, scheduler):
    flow.define("""
        class Part(Step):
            name = luigi.Parameter()

            def run(self):
                gate(self.name)
                assert self.name != "bad"
                write(self.output(), "")

        class Merge(Step):
            def requires(self):
                return [Part(name) for name in load_config("parts.yml")["names"]]

            def run(self):
                write(self.output(), "")
    """)
    flow.project.write("parts.yml", "names: [good]")
    run = flow.start_and_hold("good", "Merge")
    flow.project.greenpipe("cancel")
    run.wait(ok=False)
    assert scheduler.states() == ["Merge() FAILED", "Part(name=good) FAILED"]
    flow.release("good")
    flow.project.write("parts.yml", "names: [good, bad]")
    flow.run("Merge", ok=False)
    flow.project.write("parts.yml", "names: [good]")
    flow.run("Merge")
    assert scheduler.states() == ["Merge() DONE", "Part(name=good) DONE"]


@pytest.mark.slow
def test_of_a_large_run_luigis_page_gets_only_failures_and_tasks_with_resources(flow, scheduler):
    flow.define("""
        class Tiny(Task):
            index = luigi.IntParameter()

            def run(self):
                assert self.index != 77

        class Licensed(Step):
            resources = {"licence": 1}

            def run(self):
                write(self.output(), "")

        class Everything(luigi.WrapperTask):
            def requires(self):
                return [Licensed(), *map(Tiny, range(5001))]
    """)
    flow.run("Everything", ok=False)
    assert scheduler.states() == ["Licensed() DONE", "Tiny(index=77) FAILED"]
    (run,) = run_history.read_all(str(flow.project / ".greenpipe"))
    counts = {stage.name: stage.counts for stage in run.stages}
    assert counts == {"Licensed": {"done": 1}, "Tiny": {"done": 5000, "failed": 1}}
