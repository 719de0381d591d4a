import contextlib
import io
import os
import shutil
import tarfile
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.clusters import cluster_project
from support.flow import Flow
from support.project import wait_for
from support.relay import Relay

pytestmark = pytest.mark.server

MARKER = """
    class Marker(Step):
        container = os.environ["IMAGE"]

        def run(self):
            self.shell("cat /etc/marker > {output}")
"""


@pytest.fixture
def build(podman, images):
    """Makes an image of the test's own, whose /etc/marker holds a text, and which has no bash."""
    names = []

    def made(name, text):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for part in ("bin/busybox", "bin/sh", "bin/cat", "etc/passwd", "etc/group", "dev", "proc", "sys", "tmp"):
                tar.add(f"{images['TEST_SANDBOX']}/{part}", part)
            header = tarfile.TarInfo("etc/marker")
            header.size = len(text)
            tar.addfile(header, io.BytesIO(text.encode()))
        names.append(podman("import", "--quiet", "-", name, input=archive.getvalue()).strip())

    yield made
    podman("rmi", "--force", *names)


def test_commands_see_their_files_at_the_same_paths_and_little_else(flow, project, engine, images, tmp_path):
    odd = tmp_path / 'données, "a:b" $x'
    for name, text in [("real/reads", "reads\n"), ("real/reads.index", "index\n"), ("far/linked", "linked\n")]:
        (odd / name).parent.mkdir(parents=True, exist_ok=True)
        (odd / name).write_text(text)
    (odd / "folder").mkdir()
    (odd / "folder/link").symlink_to("../far/linked")
    (project / "data").symlink_to(odd / "real")
    project.env.update(ODD=str(odd), IMAGE=images["TEST_IMAGE"], PRIVATE="host", WANTED="$(it's)")
    project.write("luigi.cfg", project.read("luigi.cfg") + "variables = WANTED\n")
    flow.define("""
        ODD = os.environ["ODD"]

        class Inside(Task):
            container = os.environ["IMAGE"]

            def requires(self):
                return [File("data/reads"), File(ODD + "/folder")]

            def output(self):
                return luigi.LocalTarget(ODD + "/made/report")

            def run(self):
                Path(self.scratch(), "note").write_text("scratch\\n")
                self.shell(
                    '''
                    cat /etc/marker {input[0]} {input[0]}.index {input[1]}/link {scratch}/note > {output}
                    echo "${{PRIVATE:-unset}} $WANTED $OMP_NUM_THREADS $PWD" >> {output}
                    touch ~/file && ls ~ >> {output}
                    touch {input[0]} || echo read-only >> {output}
                    echo to the log
                    ''',
                    scratch=self.scratch(),
                )

        class Fails(Step):
            container = os.environ["IMAGE"]

            def run(self):
                self.shell("echo half > {output}; (exit 7) | cat")
    """)
    flow.run("Inside")
    lines = [
        "test-image",
        "reads",
        "index",
        "linked",
        "scratch",
        f"unset $(it's) 1 {project.path}",
        "file",
        "read-only",
    ]
    assert (odd / "made/report").read_text().splitlines() == lines
    assert "\nto the log\n" in project.read("logs/Inside/Inside.log")
    assert "exit code 7" in flow.run("Fails", ok=False).text
    project.env["WANTED"] = "other"
    assert "variable WANTED changed" in project.greenpipe("why", "--module", "flow", "Inside").stdout
    assert not (project / "out/Fails").exists()
    assert not os.listdir(tmp_path / "tmp")


def test_a_tag_that_moves_reruns_and_a_change_of_engine_does_not(flow, project, images, build, podman):
    name = images["TEST_IMAGE"].removeprefix("docker://").replace("test:1", f"{uuid.uuid4().hex}:latest")
    project.env["IMAGE"] = f"docker://{name}"
    flow.define(MARKER)
    assert "has no such image or tag" in flow.run("Marker", ok=False).text
    for text, engine, other in [("one", "apptainer", "podman"), ("two", "podman", "apptainer")]:
        build(name, text)
        podman("push", "--quiet", name)
        podman("untag", name)
        if text == "two":
            assert "its container image changed" in flow.run("Marker", "--dry-run").text
        assert flow.ran("Marker", "--environments-engine", engine) == {"Marker()"}
        assert project.read("out/Marker") == text
        assert not flow.ran("Marker", "--environments-engine", other)


@pytest.mark.slow
def test_an_image_that_was_built_here_and_never_pushed(flow, project, engine, build):
    name = f"localhost/{uuid.uuid4().hex}"
    project.env["IMAGE"] = f"docker://{name}"
    flow.define(MARKER)
    for text in ("one", "two"):
        build(name, text)
        flow.run("Marker")
        assert project.read("out/Marker") == text


def test_a_sif_counts_by_its_content(flow, project, engine, images):
    shutil.copy(images["TEST_SIF"], project / "my tools.sif")
    project.env["IMAGE"] = "my tools.sif"
    flow.define(MARKER)
    flow.run("Marker")
    assert project.read("out/Marker") == "test-image\n"
    (project / "my tools.sif").touch()
    assert not flow.ran("Marker")
    with open(project / "my tools.sif", "ab") as file:
        file.write(b"\0")
    assert flow.ran("Marker") == {"Marker()"}


def test_a_folder_as_an_image(flow, project, engine, images):
    shutil.copytree(images["TEST_SANDBOX"], project / "root", symlinks=True)
    project.env["IMAGE"] = "root"
    flow.define(MARKER)
    flow.run("Marker")
    project.write("root/etc/marker", "edited")
    assert flow.ran("Marker") == {"Marker()"}
    assert project.read("out/Marker") == "edited"


def test_a_task_can_make_the_image_of_another(flow, project, images):
    project.env["SANDBOX"] = images["TEST_SANDBOX"]
    flow.define("""
        class Image(Task):
            def output(self):
                return luigi.LocalTarget("made.sif")

            def run(self):
                self.shell('apptainer build {output} "$SANDBOX"')

        class Use(Step):
            container = "made.sif"

            def requires(self):
                return Image()

            def run(self):
                self.shell("cat /etc/marker > {output}")
    """)
    assert flow.ran("Use") == {"Image()", "Use()"}
    assert "goes on" not in project.last.text
    assert project.read("out/Use") == "test-image\n"


def test_a_sif_that_is_swapped_under_a_task_gets_no_credit(flow, project, images):
    shutil.copy(images["TEST_SIF"], project / "a.sif")
    project.env["IMAGE"] = "a.sif"
    flow.define(MARKER.replace("self.shell", "gate('begun'); self.shell"))
    running = flow.start_and_hold("begun", "Marker")
    with open(project / "a.sif", "ab") as file:
        file.write(b"\0")
    flow.release("begun")
    assert "a.sif is not what it was when this task was planned" in running.wait(ok=False).text


def test_a_registry_that_goes_away_during_a_pull_and_after_one(flow, project, images):
    port = urlsplit(images["TEST_IMAGE"]).port
    with contextlib.closing(Relay(port)) as relay:
        project.env["IMAGE"] = images["TEST_IMAGE"].replace(f":{port}", f":{relay.port}")
        flow.define(MARKER)
        relay.stall_after(300_000)
        running = flow.start("Marker")
        assert relay.reached.wait(90)
        running.process.kill()
        relay.release()
        flow.run("Marker")
    assert "cannot be reached" in flow.run("Marker", "--force-all").text
    assert project.read("out/Marker") == "test-image\n"


def _processes_with(word):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file] if word.encode() in file.read_bytes() else []
        except OSError:
            continue
    return found


def test_a_killed_run_leaves_no_container_running(flow, project, engine, images):
    word = uuid.uuid4().hex
    project.env.update(IMAGE=images["TEST_SIF" if engine == "apptainer" else "TEST_IMAGE"], WORD=word)
    flow.define("""
        class Long(Step):
            container = os.environ["IMAGE"]

            def run(self):
                self.shell("touch begun; sleep 200; echo {word}", word=os.environ["WORD"])
    """)
    running = flow.start("Long")
    wait_for((project / "begun").exists)
    assert _processes_with(word)
    running.process.kill()
    wait_for(lambda: not _processes_with(word))


def test_files_belong_to_an_ordinary_user(engine, images, service, tmp_path):
    with cluster_project("htcondor", service, tmp_path / "other") as project:
        project.env.update(IMAGE=images["TEST_IMAGE"], PATH=f"{images['CONTAINERS_BIN']}:{project.env['PATH']}")
        flow = Flow(project, "--environments-engine", engine)
        flow.define(MARKER)
        flow.run("Marker")
        assert project.read("out/Marker") == "test-image\n"
        assert (project / "out/Marker").stat().st_uid == project.popen_options["user"] != 0


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["slurm", "ssh", "htcondor"])
def test_on_a_cluster(cluster, images, service, tmp_path):
    with cluster_project(cluster, service, tmp_path / "other") as project:
        project.env.update(IMAGE=images["TEST_IMAGE"], PATH=f"{images['CONTAINERS_BIN']}:{project.env['PATH']}")
        flow = Flow(project, "--cluster", cluster, *["--htcondor-transfer"] * (cluster == "htcondor"))
        flow.define(MARKER.replace('{output}"', '{output}; echo ${{GREENPIPE_JOB:+in a job}} >> {output}"'))
        assert "Pulling" in flow.run("Marker").text
        assert project.read("out/Marker") == "test-image\nin a job\n"
        assert "Pulling" not in project.read("logs/Marker/Marker.log")
