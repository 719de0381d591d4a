"""Projects that are set up to run on the test clusters."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from support.project import Project
from support.servers import SCRIPTS


class HostsProject(Project):
    """A project on the shared folder of scripts/services/hosts. Its commands run on `host`.

    The test's own reads and writes go straight to the server, so to every host they come from another host.
    """

    host = "login1"

    def start(self, *command, **options):
        return super().start(SCRIPTS / "hosts", "on", self.host, *command, **options)

    def hosts(self, *arguments):
        command = [SCRIPTS / "hosts", *arguments]
        return subprocess.run(command, env=self.env, check=True, stdout=subprocess.PIPE, text=True).stdout

    def forget(self):
        """Empty every host's caches. Return how many requests each has sent to the server so far."""
        return {host: int(count) for host, count in map(str.split, self.hosts("forget").splitlines())}

    def age_leases(self):
        """Make it as if a minute had passed since any process last renewed its locks."""
        long_ago = time.time() - 60
        for lease in self.path.rglob("*.held-by.*"):
            with contextlib.suppress(FileNotFoundError):
                os.utime(lease, (long_ago, long_ago))


@contextlib.contextmanager
def hosts_project(service, folder="project"):
    """A project on several hosts, in which `--cluster slurm` and `--cluster ssh` work."""
    variables = service("hosts")
    with contextlib.ExitStack() as cleanup:
        home = Path(tempfile.mkdtemp(dir=variables["HOSTS_SHARED"]))
        cleanup.callback(shutil.rmtree, home, ignore_errors=True)
        project = HostsProject(home / folder)
        cleanup.callback(project.close)
        (home / "ssh.cfg").write_text(f"[ssh]\nhosts = node1:2 node2:2\nconfig_file = {variables['SSH_TEST_CONFIG']}\n")
        project.env.update(variables, LUIGI_CONFIG_PATH=str(home / "ssh.cfg"))
        project.forget()
        yield project


@contextlib.contextmanager
def cluster_project(name, service, tmp_path, folder="project"):
    """A project in which `--cluster NAME` works. HTCondor's runs as the pool's ordinary user, in a folder of theirs."""
    variables = service("sshd" if name == "ssh" else name)
    with contextlib.ExitStack() as cleanup:
        if name == "htcondor":
            user = pwd.getpwnam(variables["HTCONDOR_TEST_USER"])
            tmp_path = Path(tempfile.mkdtemp(dir=variables["HTCONDOR_TEST_HOME"]))
            cleanup.callback(shutil.rmtree, tmp_path, ignore_errors=True)
        project = Project(tmp_path / folder)
        cleanup.callback(project.close)
        project.env.update(variables)
        if name == "htcondor":
            for path in (tmp_path, project.path):
                os.chown(path, user.pw_uid, user.pw_gid)
            project.env.update(PATH=variables["HTCONDOR_TEST_PATH"], HOME=user.pw_dir, XDG_STATE_HOME=str(tmp_path))
            project.env.update(USER=user.pw_name, LOGNAME=user.pw_name)
            project.popen_options = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        elif name == "ssh":
            settings = tmp_path / "ssh.cfg"
            settings.write_text(f"[ssh]\nhosts = node1:2 node2:2\nconfig_file = {variables['SSH_TEST_CONFIG']}\n")
            project.env["LUIGI_CONFIG_PATH"] = str(settings)
        yield project
