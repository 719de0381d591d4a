"""`greenpipe doctor`, on sites that work and on sites that do not."""

import pytest
from support.project import wait_for


def test_on_this_machine_alone(project):
    said = project.greenpipe("doctor").stdout
    assert "The job reads and writes this folder" in said
    assert "sees changes at once" in said
    assert "PROBLEM" not in said
    assert not list(project.path.glob(".greenpipe/doctor-*"))


@pytest.mark.server
@pytest.mark.parametrize("way", ["hosts", "hosts by ssh"])
def test_it_tells_of_caches_and_locks_and_that_a_token_arrives(on, way):
    flow = on(way)
    flow.project.env["BEARER_TOKEN"] = "a-secret"
    said = flow.project.greenpipe("doctor", "--cluster", flow.cluster).stdout
    for words in ("It ran on node", "this Python", "one host only", "remembers old files", "bearer token arrives"):
        assert words in said
    assert "a-secret" not in said
    settings = flow.project / "luigi.cfg"
    settings.write_text((settings.read_text() if settings.exists() else "") + "\n[storage]\ncredentials = none\n")
    assert "bearer token arrives" not in flow.project.greenpipe("doctor", "--cluster", flow.cluster).stdout


@pytest.mark.server
def test_it_says_whether_gpus_arrive(on):
    project = on("slurm").project
    assert "asked for 1, and got: device" in project.greenpipe("doctor", "--cluster", "slurm", "--gpus", 1).stdout
    project.write("luigi.cfg", "[slurm]\nsetup = unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES\n")
    assert "and got: none" in project.greenpipe("doctor", "--cluster", "slurm", "--gpus", 1, ok=False).stdout


@pytest.mark.server
@pytest.mark.parametrize("transfer", ["false", "true"])
def test_on_htcondor(on, transfer):
    project = on("htcondor").project
    project.write("luigi.cfg", f"[greenpipe]\ncluster = htcondor\n[htcondor]\ntransfer = {transfer}\n")
    assert ("Files are transferred" in project.greenpipe("doctor").stdout) == (transfer == "true")


@pytest.mark.server
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("python = /only/on/the/login/node", "/only/on/the/login/node: No such file"),
        ("partition = nowhere", "refused the job: invalid partition"),
        ("options = --begin=now+1hour", "has not reported within 2 s"),
    ],
)
def test_a_job_that_cannot_run_is_explained_and_not_left_behind(on, line, expected):
    flow = on("hosts")
    flow.project.write("luigi.cfg", f"[slurm]\n{line}\n")
    patience = 2 if "begin" in line else 300
    assert expected in flow.project.greenpipe("doctor", "--cluster", "slurm", "--wait", patience, ok=False).stdout
    wait_for(lambda: not flow.queue())


@pytest.mark.server
def test_a_folder_that_the_nodes_do_not_see_is_named(on):
    command = "cd $(mktemp -d) && greenpipe doctor --cluster slurm"
    assert "Do the nodes see /tmp/" in on("hosts").project.run("sh", "-c", command, ok=False).stdout
