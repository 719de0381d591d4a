"""Observing needs no privileges, and takes none away."""

import json
import os
import pwd
import resource
import shutil

import pytest
from support.clusters import cluster_project
from support.flow import Flow

pytestmark = pytest.mark.server


@pytest.fixture
def user(service, tmp_path):
    """A flow that runs locally, as the ordinary user of the test HTCondor pool."""
    with cluster_project("htcondor", service, tmp_path) as project:
        yield Flow(project)


def test_reads_are_seen_and_a_setuid_program_works(user):
    project = user.project
    privileged = shutil.copy("/usr/bin/id", project / "whoami")
    owner = pwd.getpwnam("daemon").pw_uid
    os.chown(privileged, owner, -1)
    os.chmod(privileged, 0o4755)
    user.define("""
        class Hidden(Step):
            def run(self):
                self.shell("cat $(echo x.dat | tr x a) > {output}")

        class Privileged(Step):
            def requires(self):
                return Hidden()

            def run(self):
                self.shell("./whoami -u | cat - b.dat > {output}")
    """)
    for value in "12":
        project.write("a.dat", value)
        project.write("b.dat", value)
        said = user.run("Privileged").stderr
        assert (project.read("out/Hidden"), project.read("out/Privileged")) == (value, f"{owner}\n{value}")
    assert said.count("which needs privileges") == 1
    assert user.ran("Privileged") == set()


def test_many_workers_fit_within_a_limit_on_processes(user):
    user.project.popen_options["preexec_fn"] = lambda: resource.setrlimit(resource.RLIMIT_NPROC, (256, 256))
    user.define("""
        class Part(Step):
            index = luigi.IntParameter()

            def run(self):
                self.shell("sleep 0.5 | cat | cat > {output}")

        class All(luigi.WrapperTask):
            def requires(self):
                return [Part(index) for index in range(100)]
    """)
    assert len(user.ran("All", "--workers", 160)) == 100


def test_a_user_without_a_name(user):
    """As in a container that was started with a number for its user."""
    project = user.project
    project.popen_options["user"] = 54321
    for folder in (project.path, project.path.parent):
        os.chown(folder, 54321, -1)
    del project.env["USER"], project.env["LOGNAME"]
    project.env["HOME"] = str(project.path.parent)
    project.write("a.dat", "1")
    for line in ("create repo raw", "start transaction", "put file raw@master -f a.dat", "finish transaction"):
        project.greenpipe("data", *line.split())
    commits = project.greenpipe("data", "list", "commit", "raw", "--raw").stdout
    assert json.loads(commits)["author"] == "54321"
