"""The same numbers, wherever Dask's workers run."""

import json
import os
import random
import re
import signal

import pyarrow.parquet
import pytest
from climate.observations import by_station, csv_rows, expected, random_observations, result, text, write
from climate.test_own_reduction import good_values, manuals_example
from support.clusters import cluster_project
from support.flow import Flow
from support.project import wait_for

FOUND = random_observations(random.Random(9), months=20)
FILES = by_station(FOUND) | {"again.csv.gz": text(csv_rows(FOUND)[::7])}
COMMAND = ("TemperatureRange", "--source", "my data", "--name", "small")
ONE_CORE_EACH = "[dask]\nhost = 127.0.0.1\nworkers = 2\n[{}]\ncpus_for_all = 1\nmemory = 500MB\n{}\n"


@pytest.mark.slow
def test_a_running_scheduler(project):
    write(project / "my data", FILES)
    private = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    project.start("dask", "scheduler", "--port", "0", "--scheduler-file", "scheduler.json", *private)
    written = wait_for(lambda: (project / "scheduler.json").exists() and project.read("scheduler.json").endswith("}"))
    address = written and json.loads(project.read("scheduler.json"))["address"]
    # The worker stands in another folder, as it would.
    project.start("env", "-C", "..", "dask", "worker", address, "--no-nanny", "--nthreads", "2", *private)
    project.luigi(*COMMAND, "--dask-scheduler", address)
    assert result(project, "small") == expected(FOUND)

    project.write("mine.py", manuals_example())
    project.luigi("WetDays", *COMMAND[1:], "--least", "2", "--dask-scheduler", address, module="mine")
    wet_days = pyarrow.parquet.read_table(project / "results/wet_days-small.parquet")["wet_days"].to_pylist()
    assert sum(wet_days) == sum(value >= 2 for _, _, value in good_values(FOUND, "PRCP")) > 0

    project.write("my data/page.dly", "<html>")
    failure = project.luigi(*COMMAND, "--dask-scheduler", address, ok=False).text
    assert "my data/page.dly, line 1: this is an HTML" in failure
    assert "Traceback" not in failure
    assert "no Dask scheduler answers" in project.luigi(*COMMAND, "--dask-scheduler", "pct://127.0.0.1", ok=False).text


NOTEBOOK = """
import distributed, luigi
from tasks.climate import TemperatureRange

private = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
with distributed.LocalCluster(n_workers=1, processes=False, **private) as cluster, distributed.Client(cluster):
    # Any lock of Dask's may be held by one of its threads at the moment when a task is forked.
    with distributed.utils.LoopRunner._lock:
        task = TemperatureRange(source="my data", name="small")
        assert luigi.build([task], dask_scheduler=cluster.scheduler_address)
    assert cluster.scheduler.n_tasks, "the cluster was given no work"
"""


@pytest.mark.slow
def test_a_process_that_holds_its_own_client(project):
    write(project / "my data", FILES)
    project.start("python", "-c", NOTEBOOK).wait(seconds=240)
    assert result(project, "small") == expected(FOUND)


@pytest.mark.slow
@pytest.mark.server
@pytest.mark.parametrize("cluster", ["slurm", "htcondor", "ssh"])
@pytest.mark.long
def test_worker_jobs_give_the_same_numbers(cluster, service, tmp_path):
    with cluster_project(cluster, service, tmp_path) as project:
        write(project / "my data", FILES)
        project.write("luigi.cfg", ONE_CORE_EACH.format(cluster, ""))
        project.luigi(*COMMAND, "--cluster", cluster)
        assert result(project, "small") == expected(FOUND)
        logs = "".join(log.read_text() for log in project.path.glob(f"logs/{cluster}/*.log"))
        assert re.search(r"Registered to: +tls://", logs)
        assert set(re.findall(r"(?:Registered|Listening) to: +(\S+):\d+", logs)) == {"tls://127.0.0.1"}
        assert not list(project.path.glob(".greenpipe/dask/*")), "the keys are removed"


@pytest.mark.slow
@pytest.mark.server
def test_workers_that_cannot_start_end_the_run(service, tmp_path):
    with cluster_project("slurm", service, tmp_path) as project:
        write(project / "my data", FILES)
        project.write("luigi.cfg", ONE_CORE_EACH.format("slurm", "setup = echo no such module; false"))
        failure = project.luigi(*COMMAND, "--cluster", "slurm", ok=False).text
        assert "no other is left" in failure
        assert "no such module" in failure


SQUARES = """
from contrib.clusters.dask import DaskTask


def square(number):
    if number == 2:
        gate("worker")
    return number * number


class Squares(DaskTask):
    def output(self):
        return luigi.LocalTarget("squares")

    def run(self):
        found = {}
        with self.pool() as pool:
            pool.each(square, range(4), found.__setitem__)
        write(self.output(), sorted(found.values()))
"""


@pytest.mark.slow
@pytest.mark.server
@pytest.mark.parametrize("victim", ["worker", "driver"])
def test_a_killed_worker_is_replaced_and_a_killed_driver_leaves_no_job(victim, service, tmp_path):
    with cluster_project("slurm", service, tmp_path) as project:
        project.write("luigi.cfg", ONE_CORE_EACH.format("slurm", ""))
        flow = Flow(project, "--cluster", "slurm", "--dask-workers", "1")
        flow.define(SQUARES)
        running = flow.start_and_hold("worker", "Squares")
        (job,) = (log.stem for log in project.path.glob("logs/slurm/*.log"))
        if victim == "worker":
            os.kill(flow.reached("worker"), signal.SIGKILL)
            flow.release("worker")
            running.wait(seconds=300)
            assert project.read("squares") == "[0, 1, 4, 9]"
        else:
            running.process.kill()
            wait_for(lambda: not list(project.path.glob(".greenpipe/dask/*")))
            assert project.run("squeue", "-h", "-t", "pending,running", "-j", job).text == ""
