import contextlib
import json
import os
import shutil
import signal

import psutil
import pytest
from support.clusters import HostsProject, cluster_project, hosts_project
from support.flow import Flow

WAYS = {
    "slurm": ("slurm",),
    "htcondor": ("htcondor",),
    "ssh": ("ssh",),
    "transfer": ("htcondor", "--htcondor-transfer"),
    "login": ("slurm", "--slurm-login", "node1"),
    "hosts": ("slurm",),
    "hosts by ssh": ("ssh",),
}


class ClusterFlow(Flow):
    """A flow that runs on a cluster, and what a person could do to its jobs from outside."""

    def __init__(self, project, way):
        self.cluster, *flags = WAYS[way]
        super().__init__(project, "--cluster", self.cluster, *flags)

    def release(self, gate):
        super().release(gate)
        if isinstance(self.project, HostsProject):  # or the node would go on seeing the file for a minute
            self.project.forget()

    def usage(self):
        head, *rows = (line.split("\t") for line in self.project.greenpipe("usage").stdout.splitlines())
        return {row[0]: dict(zip(head, row, strict=True)) for row in rows}

    def job_at(self, gate):
        return psutil.Process(self.reached(gate)).environ()["GREENPIPE_JOB"]

    def kill_job_at(self, gate):
        """As a failing node would: every process at once, with no word to anyone."""
        task = psutil.Process(self.reached(gate))
        for process in [*(above for above in task.parents() if "contrib.clusters.pilot" in above.cmdline()), task][
            ::-1
        ]:
            process.send_signal(signal.SIGSTOP)
        for process in [*(above for above in task.parents() if "contrib.clusters.pilot" in above.cmdline()), task]:
            process.kill()

    def queue(self):
        """The ids of this project's jobs that are still queued or running."""
        if self.cluster == "slurm":
            rows = (line.split("|", 1) for line in self.project.run("squeue", "-hro", "%i|%Z").stdout.splitlines())
        elif self.cluster == "htcondor":
            listed = self.project.run("condor_q", "-json", "-attributes", "ClusterId,ProcId,Cmd").stdout
            rows = ((f"{ad['ClusterId']}.{ad['ProcId']}", ad["Cmd"]) for ad in json.loads(listed or "[]"))
        else:
            rows = ((pilot.pid, " ".join(pilot.info["cmdline"] or ())) for pilot in psutil.process_iter(["cmdline"]))
        return [job for job, place in rows if f"{self.project.path}/" in place]


@pytest.fixture
def on(service, tmp_path):
    """on("slurm") gives a flow on that cluster."""
    with contextlib.ExitStack() as cleanup:

        def flow(way, folder="project", service=service):
            if way.startswith("hosts"):
                project = cleanup.enter_context(hosts_project(service, folder))
            else:
                project = cleanup.enter_context(cluster_project(WAYS[way][0], service, tmp_path, folder))
            if way == "login":
                (project / "luigi.cfg").write_text(f"[ssh]\nconfig_file = {service('sshd')['SSH_TEST_CONFIG']}\n")
            cleanup.callback(lambda: [hold.unlink() for hold in project.path.glob("*.hold")])
            return ClusterFlow(project, way)

        yield flow


@pytest.fixture
def intercept(tmp_path):
    """Put a script in front of one of Slurm's commands. It ends by running the real one, unless it has exited."""

    def install(project, command, script):
        wrapper = tmp_path / "bin" / command
        wrapper.parent.mkdir(exist_ok=True)
        wrapper.write_text(f'#!/bin/bash\n{script}\nexec {shutil.which(command)} "$@"\n')
        wrapper.chmod(0o755)
        project.env["PATH"] = f"{wrapper.parent}{os.pathsep}{project.env['PATH']}"

    return install
