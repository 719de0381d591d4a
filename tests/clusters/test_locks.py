"""Runs in one folder, where the kernel's locks hold on one host only, or do not exist."""

import signal
import subprocess
import sys

import pytest
from support.project import wait_for

from contrib.engine.state import host_locks

HELD = """
    class Held(Step):
        def run(self):
            trace(os.uname().nodename)
            write(self.output(), os.uname().nodename)
            Path(self.scratch(), "kept").touch()
            gate(os.uname().nodename)
            assert Path(self.scratch(), "kept").exists()

    class Other(Step):
        def run(self):
            write(self.output(), self.scratch())
"""
NO_LOCKS = """
    import errno, fcntl

    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    fcntl.flock = fcntl.lockf = refuse
"""
COUNTING = """
import os, sys
from contrib.engine.state.host_locks import exclusive

for _ in range(40):
    with exclusive(os.path.abspath("count")), open("count", "r+") as file:
        number = int(file.read())
        file.seek(0)
        file.write(str(number + 1))
"""


@pytest.fixture
def two_logins(on):
    flow = on("hosts")
    flow.flags = ()
    flow.define(HELD)
    return flow


@pytest.mark.server
def test_a_lock_admits_one_host_at_a_time(two_logins):
    project = two_logins.project
    project.write("count", "0")
    counters = []
    for project.host in ("login1", "login2", "login2", "node1"):
        counters.append(project.start(sys.executable, "-c", COUNTING))
    for counter in counters:
        counter.wait()
    assert project.read("count") == "160"


@pytest.mark.server
def test_a_run_on_another_host_is_seen_waited_for_and_left_alone(two_logins):
    flow, project = two_logins, two_logins.project
    project.env["TMPDIR_OF_ALL"] = str(project.write("tmp/made", "").parent)
    project.write("sitecustomize.py", "import os\nos.environ['TMPDIR'] = os.environ['TMPDIR_OF_ALL']")
    first = flow.start_and_hold("login1", "Held")
    project.host = "login2"
    assert "on login1" in project.greenpipe("status").stdout
    flow.run("Other")
    assert project.read("out/Other").startswith(str(project / "tmp"))
    second = flow.start("Held")
    wait_for(lambda: "Waiting for" in second.text)
    flow.release("login1")
    first.wait()
    second.wait()
    assert flow.trace() == ["login1"]


@pytest.mark.server
def test_a_run_on_another_host_can_be_cancelled(two_logins):
    running = two_logins.start_and_hold("login1", "Held")
    two_logins.project.host = "login2"
    two_logins.project.greenpipe("cancel")
    assert "Interrupted" in running.wait(ok=False).stderr


@pytest.mark.server
@pytest.mark.slow
def test_a_suspended_run_that_was_taken_for_dead_publishes_nothing(two_logins):
    flow, project = two_logins, two_logins.project
    project.write("sitecustomize.py", "from contrib.engine.state import host_locks\nhost_locks.SILENCE = 8")
    first = flow.start_and_hold("login1", "Held")
    first.process.send_signal(signal.SIGSTOP)
    try:
        project.host = "login2"
        flow.run("Held")
        flow.release("login1")
    finally:
        first.process.send_signal(signal.SIGCONT)
    assert "has lost its lock" in first.wait(ok=False).stderr
    assert project.read("out/Held") == "login2"
    assert flow.ran("Held") == set()


@pytest.mark.server
def test_jobs_outlive_their_login_node_and_are_adopted_on_another(two_logins):
    flow, project = two_logins, two_logins.project
    flow.flags = "--cluster", "ssh", "--ssh-hosts", "node1"
    first = flow.start_and_hold("node1", "Held")
    first.process.kill()
    first.wait(ok=False)
    project.host = "login2"
    second = flow.start("Held")
    wait_for(lambda: "Waiting for" in second.text)
    project.age_leases()
    wait_for(lambda: "Taking over" in second.text)
    flow.release("node1")
    second.wait()
    assert flow.trace() == ["node1"]
    assert not list(project.path.glob(".greenpipe/*/*.ended"))


def test_with_no_kernel_locks_runs_wait_for_each_other_and_outlive_a_kill(flow):
    flow.define(HELD.replace("gate(os.uname().nodename)", "gate('held')"))
    flow.project.write("sitecustomize.py", NO_LOCKS)
    first = flow.start_and_hold("held", "Held")
    second = flow.start("Held")
    wait_for(lambda: "Waiting for" in second.text)
    first.process.kill()
    first.wait(ok=False)
    wait_for(lambda: len(flow.trace()) == 2)
    flow.release("held")
    second.wait()
    assert not flow.staged()


def test_the_lease_of_a_killed_process_is_over_at_once(tmp_path):
    holding = (
        f"from contrib.engine.state.host_locks import *; Lease({str(tmp_path / 'x')!r}); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert not host_locks.remove_ended_leases(str(tmp_path / "x"))
        holder.kill()
        wait_for(lambda: host_locks.remove_ended_leases(str(tmp_path / "x")), 10)  # while it is still a zombie
    assert not list(tmp_path.iterdir())
