"""Whole analyses on hosts that share only a folder, each with its own caches."""

import pytest
from support import hep
from support.clusters import hosts_project
from support.project import Project, wait_for

pytestmark = pytest.mark.server


@pytest.fixture
def on_hosts(service):
    with hosts_project(service) as project:
        yield project


@pytest.mark.slow
def test_the_toy_fit_gives_what_it_gives_on_one_host_also_after_an_edit(on_hosts, tmp_path):
    analysis = hep.small_toy()
    hep.run(on_hosts, analysis, "--cluster", "slurm")
    assert {row["host"] for row in hep.usage(on_hosts)} & {"node1", "node2"}
    before = hep.results(on_hosts)["parameters"]

    analysis["toy"]["seed"] = 2
    on_hosts.host = "login2"
    hep.run(on_hosts, analysis, "--cluster", "slurm")
    alone = Project(tmp_path / "alone")
    hep.run(alone, analysis)
    assert hep.results(on_hosts)["parameters"] == hep.results(alone)["parameters"] != before
    on_hosts.host = "login1"
    assert hep.run(on_hosts) == set()


def test_an_input_that_is_replaced_while_its_job_is_queued_is_read_anew(on):
    flow = on("hosts")
    project = flow.project
    flow.define("""
        class Copy(Step):
            def requires(self):
                return File("raw/" + "input")

            def run(self):
                self.shell("cat {input} > {output}")
    """)
    project.write("raw/input", "old")
    project.write("luigi.cfg", "[slurm]\nsetup = touch queued; until ls | grep -qx go; do sleep 0.1; done\n")
    running = flow.start("Copy")
    wait_for((project / "queued").exists)
    project.write("raw/new", "new").replace(project / "raw/input")
    project.write("go", "")
    running.wait()
    assert project.read("out/Copy") == "new"


def test_every_reader_of_many_files_sees_them_anew(on):
    flow = on("hosts")
    flow.define("""
        class Parts(luigi.WrapperTask):
            def requires(self):
                return [File(f"raw/{index}") for index in range(24)]

        class Copy(Step):
            index = luigi.IntParameter()

            def requires(self):
                return Parts()

            def run(self):
                self.shell("cat raw/{index} > {output}")

        class All(luigi.WrapperTask):
            def requires(self):
                return [Copy(index) for index in range(24)]
    """)
    for word in ("old", "new"):
        for index in range(24):
            flow.project.write("raw/next", word).replace(flow.project / f"raw/{index}")
        flow.run("All")
        assert {flow.project.read(f"out/Copy-{index}") for index in range(24)} == {word}


def test_a_node_that_crashes_loses_only_its_own_task(on, own_servers, service):
    service("hosts")
    flow = on("hosts", service=own_servers)
    flow.define("""
        class Held(Step):
            def run(self):
                trace(os.uname().nodename)
                gate("held")
                write(self.output(), "whole")
    """)
    running = flow.start_and_hold("held", "Held")
    (node,) = flow.trace()
    flow.project.hosts("crash", node)
    flow.release("held")
    flow.project.hosts("boot", node)
    assert "was lost (NODE_FAIL)" in running.wait().stderr
    assert (flow.project.read("out/Held"), len(flow.trace())) == ("whole", 2)
    assert not flow.staged()
