"""Each release's own code, taken from git, makes what its users have stored. Today's code must then use it."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

RELEASES = {"0.1.0": "c752580"}


class Release:
    def __init__(self, folder):
        self.folder = folder

    @contextlib.contextmanager
    def in_use(self, project):
        """Inside the block, the project's commands run this release."""
        before = project.env["PYTHONPATH"]
        project.env["PYTHONPATH"] = f"{before}{os.pathsep}{self.folder}"
        found = project.run("python", "-c", "import contrib; print(contrib.__file__)").stdout
        assert found.startswith(str(self.folder))
        try:
            yield
        finally:
            project.env["PYTHONPATH"] = before


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    command = ["git", "-c", "safe.directory=*", "archive", RELEASES[request.param]]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("needs the project's git history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return Release(folder)
