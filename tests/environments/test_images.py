"""Names of images, registries that want a login or are away, mounts, and the engines' arguments."""

import base64
import hashlib
import http.server
import json
import os
import random
import tempfile
import threading
from pathlib import Path

import pytest
from support.project import BIN

from contrib.environments import images, mounts, registry
from contrib.errors import UserError

DIGEST = "sha256:" + hashlib.sha256(b"manifest").hexdigest()
LOGIN = base64.b64encode(b"me:secret").decode()
TASK = """
    class Work(Step):
        container = os.environ["IMAGE"]
        gpus = int(os.environ.get("GPUS", 0))

        def run(self):
            self.shell("cat /etc/marker > {output}; echo ${{CUDA_VISIBLE_DEVICES:-}} >> {output}")
"""


class _Registry(http.server.BaseHTTPRequestHandler):
    """Hands out tokens as Docker Hub does. It leaves the digest out of its headers, as it may."""

    def do_GET(self):
        given, home = self.headers.get("Authorization"), f"http://127.0.0.1:{self.server.server_port}"
        if self.path == "/token?service=test&scope=repository%3Alab%2Ftool%3Apull" and given == f"Basic {LOGIN}":
            status, body = 200, b'{"token": "granted"}'
        else:
            status, body = (200, b"manifest") if given == "Bearer granted" else (401, b"")
        self.send_response(status)
        self.send_header("WWW-Authenticate", f'Bearer realm="{home}/token",service="test"')
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def handle(self):
        if self.rfile.peek(1)[:1].isalpha():  # not the start of TLS
            super().handle()

    def log_message(self, *_):
        pass


def test_a_private_registry_and_then_none(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "PATH", "XDG_RUNTIME_DIR", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path))

    def identity():
        images.forget(registries=True)
        return images.identity(f"docker://{host}/lab/tool:1")

    with http.server.HTTPServer(("127.0.0.1", 0), _Registry) as server:
        host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with pytest.raises(UserError, match="wants a login"):
            identity()
        (tmp_path / "config.json").write_text(json.dumps({"auths": {host: {"auth": LOGIN}}}))
        assert identity() == DIGEST
        server.shutdown()
    assert identity() == DIGEST
    assert "cannot be reached" in capsys.readouterr().err
    assert images.identity(f"docker://{host}/other@{DIGEST}") == DIGEST


def test_a_folder_image_changes_with_a_link_to_one_of_its_folders(tmp_path):
    identities = set()
    for version in ("1", "2"):
        (tmp_path / version).mkdir()
    for version in ("1", "2"):
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(version)
        images.forget(registries=True)
        identities.add(images.identity(str(tmp_path)))
    assert len(identities) == 2


@pytest.mark.server
def test_two_images_on_a_server_with_one_size_and_time_are_told_apart(service):
    server = service("xrootd")
    with tempfile.TemporaryDirectory(dir=server["XROOTD_DATA"]) as folder:
        os.chmod(folder, 0o755)
        for name in "ab":
            Path(folder, name).write_text(name)
            os.utime(f"{folder}/{name}", (1000, 1000))
        url = f"{server['XROOTD_URL']}/{os.path.basename(folder)}"
        assert images.identity(f"{url}/a") != images.identity(f"{url}/b")


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("ubuntu", ("docker.io", "library/ubuntu", "latest")),
        ("python:3.12", ("docker.io", "library/python", "3.12")),
        ("lab/tool:1.0", ("docker.io", "lab/tool", "1.0")),
        ("example.org/lab/humann:3.9--py312_0", ("example.org", "lab/humann", "3.9--py312_0")),
        ("host:5000/a/b/c", ("host:5000", "a/b/c", "latest")),
        ("localhost/mine", ("localhost", "mine", "latest")),
    ],
)
def test_names(name, parts):
    assert registry.parse(f"docker://{name}")[:3] == parts


def test_a_name_is_refused_or_cannot_pass_for_an_option():
    generator, accepted = random.Random(2), 0
    for _ in range(3000):
        name = "".join(generator.choices(["a", "a", "B", "-", ".", "/", ":", "1", " ", "@", "é", "\n"], k=5))
        try:
            pinned = registry.parse(f"docker://{name}").at(DIGEST)
        except UserError:
            continue
        accepted += 1
        assert pinned[0].isalnum() and pinned.isascii() and len(pinned.split()) == 1, name
        assert registry.parse(f"docker://{pinned}").at(DIGEST) == pinned
    assert accepted > 20


def test_mounts_never_hide_the_image_s_programs_and_stay_few(tmp_path):
    shown = mounts.in_place(mounts.places_of(["/etc/passwd", "/usr/bin/env"]), ["/"])
    assert [mount.target for mount in shown] == ["/etc/passwd", "/usr/bin/env"]
    assert mounts.in_place([], ["/var"], insisted=["/var/"]) == [("/var", "/var", True)]
    for index in range(300):
        (tmp_path / f"data/{index}").mkdir(parents=True)
    shown = mounts.in_place(mounts.places_of(map(str, tmp_path.glob("data/*"))), [f"{tmp_path}/data/7"])
    assert [mount[1:] for mount in shown] == [(f"{tmp_path}/data", False), (f"{tmp_path}/data/7", True)]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("ubuntu:24.04", "does not exist. For an image in a registry, write docker://ubuntu:24.04."),
        ("docker://Ubuntu", "is not the name of an image"),
        ("flow.py", "needs Apptainer, Podman or Docker"),
    ],
)
def test_what_cannot_run_is_one_line_before_any_work(flow, project, image, message):
    project.env.update(IMAGE=image, PATH=str(BIN))
    flow.define(TASK)
    [line] = flow.run("Work", ok=False).text.splitlines()
    assert message in line


@pytest.mark.server
@pytest.mark.parametrize(
    ("name", "expected"),
    [("docker", '--gpus "device=1,3"'), ("podman", "--device=nvidia.com/gpu=3"), ("apptainer", "--nv")],
)
def test_gpus_are_asked_for_in_each_engine_s_words(flow, project, images, name, expected):
    """No GPU is needed: the stand-in notes the request and leaves it out. Podman takes Docker's other arguments."""
    real = f"{images['CONTAINERS_BIN']}/{'podman' if name == 'docker' else name}"
    script = f"""
        #!/bin/bash
        [ "$1" != info ] || exit 0
        echo "$@" >> arguments
        for word; do shift; [[ $word =~ ^(--gpus|--device|.device=|--nv) ]] || set -- "$@" "$word"; done
        exec {real} "$@"
    """
    project.write(f"bin/{name}", script).chmod(0o755)
    project.env.update(IMAGE=images["TEST_IMAGE"], GPUS="2", CUDA_VISIBLE_DEVICES="1,3")
    project.env["PATH"] = f"{project.path}/bin:{project.env['PATH']}"
    flow.define(TASK)
    flow.run("Work", "--environments-engine", name)
    assert expected in project.read("arguments")
    assert name != "docker" or f"--user {os.getuid()}:{os.getgid()}" in project.read("arguments")
    assert project.read("out/Work").split() == ["test-image", *["1,3"] * (name == "apptainer")]

    project.env.update(CUDA_VISIBLE_DEVICES="0,1", SLURM_JOB_GPUS="1,3")  # as under Slurm's device cgroups
    (project / "arguments").unlink()
    (project / "out/Work").unlink()
    flow.run("Work", "--environments-engine", name)
    assert expected in project.read("arguments")
