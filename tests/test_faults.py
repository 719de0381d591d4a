"""The quick form of the fault campaign."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/faults"
KILLS = ["kill_driver", "kill_worker", "kill_everything"]


def campaign(project, *arguments):
    assert "rounds passed" in project.run(sys.executable, SCRIPT, *arguments).stdout


@pytest.mark.slow
def test_kills_edits_damage_and_a_second_run(project):
    campaign(project, "--rounds", 6, *KILLS, "change_input", "run_twice", "damage_journal")


@pytest.mark.slow
def test_kills_and_edits_under_a_snakefile(project):
    campaign(project, "--rounds", 4, "--snakefile", *KILLS, "change_input")


@pytest.mark.slow
@pytest.mark.long
def test_a_full_disk_and_a_read_only_folder(project):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs user namespaces")
    campaign(project, "--rounds", 6, "full_disk", "read_only")


@pytest.mark.slow
@pytest.mark.server
@pytest.mark.parametrize("server", ["luigid", "slurm", "htcondor", "ssh", "s3", "xrootd", "sftp"])
@pytest.mark.long
def test_each_server_crashing(project, service, server):
    if server != "luigid":
        service({"ssh": "sshd", "sftp": "sshd", "s3": "minio"}.get(server, server))
    campaign(project, "--rounds", 2, "--server", server, "crash_server", "kill_everything")


@pytest.mark.slow
@pytest.mark.server
def test_renames_and_crashes_on_several_hosts(project, service):
    service("hosts")
    campaign(project, "--rounds", 4, "--server", "hosts", "rename", "crash_node", "crash_login_node", "rewrite_input")
