"""Without its token, nothing of the scheduler can be read or changed."""

import base64
import http.client
import os
import socket
import subprocess
import sys
import urllib.parse

import pytest
from support.project import wait_for

from contrib.engine.scheduler import projects
from contrib.engine.scheduler.client import SchedulerClient, Unreachable, address_file

SLOW = """
    class Slow(Step):
        def run(self):
            gate("slow")
            write(self.output(), "")
"""


def ask(scheduler, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(scheduler.address.url).netloc)
    connection.request(method, path, headers={name.replace("_", "-"): text for name, text in headers.items()})
    response = connection.getresponse()
    return response.status, response.read().decode()


def basic(password):
    return "Basic " + base64.b64encode(f"greenpipe:{password}".encode()).decode()


def test_only_the_token_from_our_own_site_opens_anything(flow, scheduler):
    flow.define(SLOW)
    run = flow.start_and_hold("slow", "Slow")
    token, (project,) = scheduler.address.token, projects.listed()
    (live,) = os.listdir(flow.project / ".greenpipe/runs")
    readable = ["/", "/data/projects", f"/data/{project.id}/news", "/api/task_list", "/static/visualiser/index.html"]
    for path in (*readable, "/api/pause", f"/data/{project.id}/stop?run={live}", "/metrics", "/history"):
        for method in ("GET", "POST"):
            refused = [
                ask(scheduler, path, method),
                ask(scheduler, f"/{token[:-1]}{path}", method),
                ask(scheduler, path, method, Authorization=basic("")),
                ask(scheduler, path, method, Authorization="Basic é"),
                ask(scheduler, f"/{token}{path}", method, Host="rebound.example:8082"),
                ask(scheduler, f"/{token}{path}", method, Origin="http://127.0.0.1:1"),
                ask(scheduler, f"/{token}{path}", method, Sec_Fetch_Site="cross-site"),
            ]
            assert {status for status, _ in refused} == {403}, path
    for path in readable:
        assert ask(scheduler, f"/{token}{path}")[0] == ask(scheduler, path, Authorization=basic(token))[0] == 200
    assert scheduler.call("is_paused") == {"paused": False}
    flow.project.write("secret.log", "outside the logs")
    assert "outside" not in ask(scheduler, f"/{token}/data/{project.id}/task?key=..(secret)")[1]
    flow.release("slow")
    run.wait()


def test_the_token_is_not_sent_to_whoever_takes_a_dead_schedulers_port(scheduler):
    client, port = SchedulerClient(scheduler.address.url), urllib.parse.urlsplit(scheduler.address.url).port
    scheduler.kill()
    with socket.create_server(("127.0.0.1", port)) as stranger:
        with pytest.raises(Unreachable):
            client.call("is_paused")
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()


def test_a_run_that_names_the_scheduler_finds_the_token_and_stores_no_secret(flow, scheduler):
    flow.define(SLOW)
    flow.project.env.update(API_TOKEN="a long secret", SAMPLES="7")
    flow.run("Slow", "--scheduler-port", urllib.parse.urlsplit(scheduler.address.url).port)
    assert scheduler.states() == ["Slow() DONE"]
    (project,) = projects.listed()
    assert project.environment[b"SAMPLES"] == b"7"
    assert b"API_TOKEN" not in project.environment


@pytest.mark.slow
def test_a_stock_worker_gets_in_with_the_printed_url(project, scheduler):
    project.write("stock.py", "import luigi\n\nclass Stock(luigi.Task):\n    def run(self):\n        pass\n")
    project.write("luigi.cfg", "[core]\nscheduler_url = ${SCHEDULER}\nrpc-retry-attempts = 1\n")
    project.env["SCHEDULER"] = scheduler.address.url
    assert "403" in project.luigi("Stock", module="stock", ok=False).text
    project.env["SCHEDULER"] = project.greenpipe("scheduler", "url").stdout.strip()
    project.luigi("Stock", module="stock")
    assert scheduler.states() == ["Stock() DONE"]


@pytest.mark.server
def test_another_user_of_the_host_is_shut_out(scheduler):
    if os.geteuid():
        pytest.skip("only root can act as another user")

    def as_nobody(*command):
        return subprocess.run(
            command, user=65534, group=65534, extra_groups=[], capture_output=True, text=True, cwd="/"
        )

    port = urllib.parse.urlsplit(scheduler.address.url).port
    request = "GET /api/pause HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n"
    answer = as_nobody("bash", "-c", f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf '{request}' >&3; cat <&3").stdout
    assert "403 Forbidden" in answer
    assert scheduler.call("is_paused") == {"paused": False}
    seen = as_nobody("cat", address_file(), f"/proc/{scheduler.address.pid}/cmdline").stdout
    assert sys.executable in seen
    assert scheduler.address.token not in seen
    assert os.stat(address_file()).st_mode & 0o077 == 0


@pytest.mark.slow
def test_a_pause_outlasts_a_crash_and_an_older_runs_rows_do_not(flow, scheduler):
    flow.define(SLOW)
    flow.run("Slow")
    flow.project.greenpipe("scheduler", "stop")
    scheduler.start()
    assert scheduler.states() == ["Slow() DONE"]
    scheduler.call("pause")
    old_token = scheduler.address.token
    scheduler.kill()
    scheduler.start()
    assert wait_for(lambda: scheduler.call("is_paused")) == {"paused": True}
    assert scheduler.states() == []
    assert ask(scheduler, f"/{old_token}/")[0] == 403
