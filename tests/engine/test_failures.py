"""Failures, crashes and kills: what is printed, what is left, and where the next run picks up."""

import os
import signal

import psutil
import pytest
from support.project import wait_for

CHAINS = """
    class Work(Step):
        index = luigi.IntParameter()

        def requires(self):
            return File(f"in/{self.index}")

        def run(self):
            how = read(self.input())
            print("some progress")
            if how != "forget":
                write(self.output(), how)
            if how == "raise":
                raise ValueError("bad event")
            if how == "segfault":
                os.kill(os.getpid(), 11)
            if how == "exit":
                raise SystemExit(0)
            if how == "pipe":
                self.shell("false | cat")
            if how == "hang":
                self.shell("timeout 600 sleep 600 & echo $! > sleeper; touch work.hold")
                gate("work")

    class Next(Step):
        index = luigi.IntParameter()

        def requires(self):
            return Work(self.index)

        def run(self):
            write(self.output(), read(self.input()))

    class All(luigi.WrapperTask):
        def requires(self):
            return [Next(index) for index in range(3)]
"""


@pytest.fixture
def chains(flow):
    flow.define(CHAINS)
    for index in range(3):
        flow.project.write(f"in/{index}", "good")
    return flow


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("raise", "ValueError: bad event"),
        ("segfault", "killed by SIGSEGV"),
        ("exit", "SystemExit"),
        ("pipe", "exit code 1: false | cat"),
        ("forget", "without writing out/Work-1"),
    ],
)
def test_a_failure_is_explained_and_stops_only_its_own_chain(chains, how, cause):
    project = chains.project
    project.write("in/1", how)
    ran = chains.ran("All", "--workers", 1, ok=False)
    assert ran == {f"{family}(index={index})" for family in ("Work", "Next") for index in (0, 2)}
    for expected in ("FAILED Work(index=1)", cause, "| some progress", "logs/Work/index=1.log", "1 failed"):
        assert expected in project.last.stderr
    assert not (project / "out/Work-1").exists()
    assert not chains.staged()


@pytest.mark.slow
def test_a_failed_rerun_leaves_the_last_result_marked_stale(chains):
    project = chains.project
    chains.run("Next", "--index", 0)
    project.write("in/0", "raise")
    assert "out/Next-0 is from an earlier run" in chains.run("Next", "--index", 0, ok=False).stderr
    assert project.read("out/Work-0") == project.read("out/Next-0") == "good"
    assert (project / "out/Next-0.STALE").exists()
    assert "Stale: out/Next-0" in project.greenpipe("status").stdout
    project.write("in/0", "good")
    assert chains.ran("Next", "--index", 0) == set()
    assert not (project / "out/Next-0.STALE").exists()
    assert "Failed" not in project.greenpipe("status").stdout


def test_a_missing_input_fails_the_run_even_behind_complete_tasks(chains):
    chains.run("All")
    (chains.project / "in/1").unlink()
    chains.project.write("in/2", "new")
    assert chains.ran("All", ok=False) == {"Work(index=2)", "Next(index=2)"}
    assert "in/1 does not exist" in chains.project.last.stderr


def test_fail_fast_starts_nothing_more(chains):
    for index in range(3):
        chains.project.write(f"in/{index}", "raise")
    assert chains.run("All", "--fail-fast", "--workers", 1, ok=False).stderr.count("FAILED") == 1


@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_the_next_continues(chains, sent):
    project = chains.project
    chains.run("Next", "--index", 0)
    project.write("in/1", "hang")
    project.popen_options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
    running = chains.start_and_hold("work", "All")
    family = [
        *psutil.Process(running.process.pid).children(recursive=True),
        psutil.Process(int(project.read("sleeper"))),
    ]
    running.process.send_signal(sent)
    assert "Traceback" not in running.wait(ok=False).text

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(is_gone, family)), 30)
    assert not (project / "out/Work-1").exists()
    project.write("in/1", "good")
    assert {"Work(index=1)"} <= chains.ran("All") <= {f"{name}(index={i})" for name in ("Work", "Next") for i in (1, 2)}
    assert not chains.staged()
    assert os.listdir(project / ".greenpipe/runs") == []


@pytest.mark.slow
def test_retries_and_timeouts(flow):
    flow.define("""
        class Flaky(Step):
            retries = 2

            def run(self):
                trace("try")
                assert len(open("trace").readlines()) == 3
                write(self.output(), "")

        class Slow(Step):
            worker_timeout = 1

            def run(self):
                self.shell("sleep 600")
    """)
    flow.run("Flaky")
    assert flow.trace() == ["try"] * 3
    assert "timed out after 1 s" in flow.run("Slow", ok=False).stderr


@pytest.mark.parametrize("undone", [False, True])
def test_an_input_that_changes_under_a_task_is_never_credited(flow, undone):
    flow.define("""
        class Copy(Step):
            def requires(self):
                return File("in")

            def run(self):
                gate("before")
                write(self.output(), read(self.input()))
                gate("after")
    """)
    project = flow.project
    project.write("in", "old")
    project.write("after.hold", "")
    running = flow.start_and_hold("before", "Copy")
    project.write("in", "new")
    flow.release("before")
    wait_for(lambda: flow.reached("after"))
    project.write("in", "old" if undone else "newer")
    flow.release("after")
    running.wait()
    assert project.read("out/Copy") == project.read("in")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def requires(self): return Bad()", "require each other"),
        ("def requires(self): return luigi.LocalTarget('x')", "not a task"),
        ("def requires(self): return [][0]", "IndexError"),
        ("def output(self): return 'x'", "not a target"),
        ("memory = 'lots'", "memory = 'lots'"),
        ("def run(self): self.shell('awk {print $1}')", "literal brace"),
        ("def run(self): self.shell('cat {inptu}')", "Did you mean 'input'"),
        ("def run(self): load_config('c.yml')['cuts']['pT']", "c.yml: cuts: no key 'pT'. Did you mean 'pt'"),
        ("resources = {'db': 2}", "needs 2 of the resource 'db'"),
        ("cluster = 'slrum'", "Did you mean 'slurm'"),
    ],
)
def test_mistakes_in_a_task_are_named(flow, body, message):
    flow.project.write("c.yml", "cuts: {pt: 1}")
    flow.define(f"class Bad(Step):\n    {body}\n")
    said = flow.run("Bad", ok=False).stderr
    assert message in said
    assert "contrib/engine" not in said


def test_two_tasks_cannot_write_one_file(flow):
    flow.define("""
        class Part(Task):
            index = luigi.IntParameter()

            def output(self):
                return luigi.LocalTarget("same")

        class All(luigi.WrapperTask):
            def requires(self):
                return [Part(1), Part(2)]
    """)
    assert "Part(index=1) and Part(index=2) both write same" in flow.run("All", ok=False).stderr


@pytest.mark.slow
def test_mistakes_on_the_command_line_are_one_line(chains):
    assert chains.run("Nxet", ok=False).stderr == "There is no task 'Nxet'. Did you mean 'Next'?\n"
    assert chains.run("Next", ok=False).stderr == "Next requires the 'index' parameter to be set.\n"
    assert chains.run("Next", "--index", "x", ok=False).stderr.startswith("--index x: ")
    assert "Did you mean 'Work'" in chains.run("All", "--until", "work", ok=False).stderr
