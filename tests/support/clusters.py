"""Projects that are set up to run on the test clusters."""

import contextlib
import os
import pwd
import shutil
import tempfile
from pathlib import Path

from support.project import Project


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
