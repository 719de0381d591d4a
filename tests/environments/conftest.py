import os
import subprocess

import pytest


@pytest.fixture
def images(service, project, tmp_path):
    """The test images, with the engines that run them on the project's PATH."""
    variables = service("containers")
    project.env["PATH"] = f"{variables['CONTAINERS_BIN']}:{project.env['PATH']}"
    (tmp_path / "tmp").mkdir()
    project.env["TMPDIR"] = str(tmp_path / "tmp")
    return variables


@pytest.fixture(params=["apptainer", "podman"])
def engine(request, project, images):
    project.write("luigi.cfg", f"[environments]\nengine = {request.param}\n")
    return request.param


@pytest.fixture
def podman(images):
    def run(*arguments, **options):
        program = os.path.join(images["CONTAINERS_BIN"], "podman")
        return subprocess.run([program, *arguments], check=True, capture_output=True, **options).stdout.decode()

    return run
