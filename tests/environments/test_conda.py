"""With the real micromamba, on a channel that each test makes."""

import hashlib
import io
import json
import random
import shutil
import subprocess
import tarfile

import pytest
from support.clusters import cluster_project
from support.flow import Flow
from support.project import Project

from contrib.environments import conda
from contrib.errors import UserError

needs_conda = pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")

GREET = """
    class Greet(Step):
        index = luigi.IntParameter(default=0)
        conda = "envs/env.yml"

        def run(self):
            self.shell("greet > {output}")
"""


def publish(channel, version):
    """A package whose program prints its version, and what activation has set."""
    index = {"name": "greet", "version": version, "build": "0", "build_number": 0, "depends": [], "noarch": "generic"}
    files = {
        "bin/greet": f'#!/bin/sh\necho {version} "$ACTIVATED" "$MOOD"\n',
        "bin/scripted": "#!/opt/placeholder/bin/greet -w\n",
        "etc/conda/activate.d/greet.sh": "export ACTIVATED=${NEVER_SET}active\n",
    }
    paths = [{"_path": name, "path_type": "hardlink", "size_in_bytes": len(text)} for name, text in files.items()]
    paths[1] |= {"prefix_placeholder": "/opt/placeholder", "file_mode": "text"}
    files |= {"info/index.json": json.dumps(index), "info/paths.json": json.dumps({"paths": paths, "paths_version": 1})}
    package, listing = channel / f"noarch/greet-{version}-0.tar.bz2", channel / "noarch/repodata.json"
    package.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(package, "w:bz2") as tar:
        for name, text in files.items():
            header = tarfile.TarInfo(name)
            header.size, header.mode = len(text), 0o755
            tar.addfile(header, io.BytesIO(text.encode()))
    known = json.loads(listing.read_text()) if listing.exists() else {"packages": {}}
    known["packages"][package.name] = index | {"sha256": hashlib.sha256(package.read_bytes()).hexdigest()}
    listing.write_text(json.dumps(known))


def set_up(project):
    channel = project.path.parent / "channel"
    publish(channel, "1")
    project.env.update(MAMBA_ROOT_PREFIX=str(project.path.parent / "mamba"), MAMBA_NO_RC="true")
    project.write(
        "envs/env.yml",
        f"""
        name: tools
        channels: ["file://{channel}", nodefaults]
        dependencies:
          - greet
        variables:
          MOOD: it's $fine
        """,
    )
    Flow(project).define(GREET)
    return channel


@pytest.mark.slow
@needs_conda
def test_an_environment_is_built_once_and_counts_by_its_packages(tmp_path):
    project = Project(tmp_path / "mes données")
    channel, flow = set_up(project), Flow(project)
    flow.run("Greet", "--dry-run")
    assert not (project / "scratch").exists()
    assert "Building" in flow.run("Greet").text
    assert project.read("out/Greet-0") == "1 active it's $fine\n"
    [script] = project.path.glob("scratch/cache/conda/*/bin/scripted")
    assert subprocess.check_output([script], env={"PATH": str(script.parent)}).split() == [b"1"]
    project.edit("envs/env.yml", "name: tools", "name: renamed  # and a comment")
    assert not flow.ran("Greet")
    assert "Building" not in flow.run("Greet", "--index", 1).text

    shutil.rmtree(project / "scratch")
    publish(channel, "2")
    assert not flow.ran("Greet")
    flow.run("Greet", "--index", 2)
    assert "its conda environment changed" in flow.run("Greet", "--dry-run").text

    project.edit("envs/env.yml", "- greet", "- greet=1")
    assert flow.ran("Greet", "--index", 2) == {"Greet(index=2)"}
    assert project.read("out/Greet-2").startswith("1 ")


@pytest.mark.slow
@needs_conda
def test_an_undeclared_file_read_under_conda_counts(project, flow):
    set_up(project)
    project.edit("flow.py", "greet >", "(greet; cat $(cat which)) >")
    project.write("which", "table")
    for value in "12":
        project.write("table", value)
        assert flow.ran("Greet") == {"Greet(index=0)"}
        assert project.read("out/Greet-0").endswith(f"$fine\n{value}")
    assert not flow.ran("Greet")


@needs_conda
def test_runs_that_start_together_build_it_once_over_what_a_killed_one_left(project, flow, monkeypatch):
    set_up(project)
    monkeypatch.chdir(project.path)
    conda.environment.cache_clear()
    project.write(conda.environment("envs/env.yml").prefix + "/bin/greet", "half")
    runs = [flow.start("Greet", "--index", index) for index in range(3)]
    assert "".join(run.wait().text for run in runs).count("Building") == 1
    assert {project.read(f"out/Greet-{index}") for index in range(3)} == {"1 active it's $fine\n"}


@needs_conda
def test_a_package_that_does_not_exist_stops_the_run_before_any_work(project, flow):
    set_up(project)
    project.edit("envs/env.yml", "- greet", "- gret")
    text = flow.run("Greet", ok=False).text
    assert "envs/env.yml could not be built" in text
    assert "gret" in text
    assert not (project / "logs").exists()


@needs_conda
@pytest.mark.server
def test_inside_a_container(project, flow, images):
    set_up(project)
    project.edit("flow.py", "conda =", f"container = {images['TEST_SIF']!r}\n    conda =")
    project.edit("flow.py", "greet >", "(greet; cat /etc/marker) >")
    flow.run("Greet")
    assert project.read("out/Greet-0") == "1 active it's $fine\ntest-image\n"


@needs_conda
@pytest.mark.server
@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["slurm", "htcondor"])
def test_on_a_cluster(cluster, service, tmp_path):
    with cluster_project(cluster, service, tmp_path) as project:
        set_up(project)
        shutil.copy(shutil.which("micromamba"), project.path.parent)
        project.env["PATH"] += f":{project.path.parent}"
        Flow(project, "--cluster", cluster, *["--htcondor-transfer"] * (cluster == "htcondor")).run("Greet")
        assert project.read("out/Greet-0") == "1 active it's $fine\n"


@pytest.fixture
def digest_of(tmp_path):
    def read(text):
        (tmp_path / "env.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
        conda.environment.cache_clear()
        return conda.environment(str(tmp_path / "env.yml")).digest

    return read


def test_what_pip_reads_from_this_machine_counts(digest_of, tmp_path):
    files = {"list.txt": "-r own/more.txt  # further\n", "own/more.txt": "-r ../list.txt\n./b.whl\n"}
    files |= dict.fromkeys(["own/own.py", "own/table.json", "a.whl", "b.whl"], "")
    (tmp_path / "own").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    text = "dependencies: [pip, {pip: [-r list.txt, -e ./own, 'a @ file:a.whl']}]"
    digests = {digest_of(text)}
    for name in files:
        (tmp_path / name).write_text(files[name] + "six\n")
        digests.add(digest_of(text))
    (tmp_path / "own/own.egg-info").mkdir()
    (tmp_path / "own/own.egg-info/PKG-INFO").touch()
    digests.add(digest_of(text))
    assert len(digests) == 1 + len(files)


def test_the_way_that_it_was_saved_does_not_count(digest_of):
    text = "channels:\n- a\ndependencies:\n- b=1\n- c\n"
    for other in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        "{dependencies: [c, b=1], channels: [a]}",
    ):
        assert digest_of(other) == digest_of(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected `dependencies:`"),
        ("numpy\nscipy", "expected `dependencies:`"),
        ("dependencies: [a]\nchanels: [b]", "Did you mean 'channels'"),
        ("dependencies:\n- python: 3.11", "is not a package"),
        ("dependencies: [{pip: [-r gone.txt]}]", "gone.txt: no such file"),
        ("dependencies:\n\t- a", "line 2: not valid YAML"),
    ],
)
def test_bad_files(digest_of, text, message):
    with pytest.raises(UserError, match=message):
        digest_of(text)


def test_any_file_gives_a_digest_or_a_message(digest_of):
    generator, outcomes = random.Random(5), set()
    values = ["[a]", "[]", "1", "{a: 1}", "[[a]]", "[{pip: 1}]", "[{pip: [1]}]", "null", "[{pip: ['-r', '-r .', '[']}]"]
    for _ in range(300):
        keys = generator.sample(["dependencies", "channels", "variables", "name"], generator.randint(1, 3))
        try:
            outcomes.add(len(digest_of("\n".join(f"{key}: {generator.choice(values)}" for key in keys))))
        except UserError:
            outcomes.add("message")
    assert outcomes == {32, "message"}


def test_variables_stay_as_they_were_typed(tmp_path):
    (tmp_path / "env.yml").write_text("dependencies: [a]\nvariables:\n  VERSION: 1.10\n  FAST: on\n  NONE:\n")
    assert conda.environment(str(tmp_path / "env.yml")).variables == {"VERSION": "1.10", "FAST": "on", "NONE": ""}


@pytest.mark.parametrize("line", ["{bin}/own-sh", "{bin}/own-sh -e", "/usr/bin/env own-sh -e", "/usr/bin/env -S sh -e"])
def test_scripts_start_from_a_path_with_a_space(tmp_path, line):
    (programs := tmp_path / "mes données/bin").mkdir(parents=True)
    (programs / "own-sh").symlink_to(shutil.which("sh"))
    (programs / "tool").write_text(f"#!{line.format(bin=programs)}\necho started\n")
    (programs / "tool").chmod(0o555)
    conda._mend_scripts(bytes(programs) + b"/")
    assert subprocess.check_output([programs / "tool"], env={"PATH": f"{programs}:/bin"}) == b"started\n"
