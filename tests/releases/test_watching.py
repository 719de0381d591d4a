"""The runs and the scheduler that an earlier release has left."""

import os
import signal

import pytest

from contrib.engine.scheduler.client import own_address


@pytest.mark.slow
def test_its_runs_are_planned_again(flow, release):
    flow.define("""
        class Copy(Step):
            name = luigi.Parameter()

            def requires(self):
                return File(self.name)

            def run(self):
                write(self.output(), read(self.input()))
    """)
    flow.project.write("a b", "one")
    with release.in_use(flow.project):
        flow.run("Copy", "--name", "a b")
    said = flow.project.greenpipe("status").stdout
    assert said.startswith("Everything is up to date: 1 task.")
    assert "which succeeded" in said
    assert "Not observed: 1 task from release 0.1.0" in said
    assert "memory" not in flow.project.greenpipe("advice").stdout
    flow.project.write("a b", "other")
    assert "Stale: out/Copy-a b" in flow.project.greenpipe("status").stdout


@pytest.mark.slow
def test_its_scheduler_which_has_no_token_is_replaced(project, release, tmp_path, monkeypatch):
    project.env["XDG_STATE_HOME"] = str(tmp_path / "state")
    monkeypatch.setenv("XDG_STATE_HOME", project.env["XDG_STATE_HOME"])
    try:
        with release.in_use(project):
            project.greenpipe("scheduler", "start", "--port", 0)
        assert "lets anyone in" in project.greenpipe("scheduler", "status", ok=False).stderr
        assert "has started" in project.greenpipe("scheduler", "start", "--port", 0).stdout
        assert own_address().token
    finally:
        os.kill(own_address().pid, signal.SIGKILL)
