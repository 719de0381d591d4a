import sys

import pytest
from luigi.configuration import LuigiConfigParser
from support.data import spec

from contrib.repos.settings import LUIGI_FILES


def test_a_command_that_runs_no_job_loads_no_luigi(project, data):
    data.pipeline(spec(input={"pfs": {"repo": "raw", "glob": "/*", "branch": "other"}}))
    project.write("luigi.cfg", "[slurm]\naccount = mine\n")
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = project.greenpipe("data", "put", "file", "raw@master", "-f", "luigi.cfg").stderr.split()
    assert "sqlite3" in imported and "luigi" not in imported


def test_importing_any_part_of_contrib_still_replaces_the_worker(project):
    script = "import contrib.errors, luigi.interface; print(luigi.interface._schedule_and_run.__module__)"
    assert project.run(sys.executable, "-c", script, "data").stdout == "contrib.engine.base.luigi_patches\n"


def test_we_look_where_luigi_does():
    assert list(LUIGI_FILES) == LuigiConfigParser._config_paths


@pytest.mark.slow
@pytest.mark.parametrize("file", ["luigi.cfg", "site.cfg"])
def test_the_store_is_where_the_configuration_says(project, file):
    project.write(file, '[Repos]\nStore = "$DISK/données"  # shared\n')
    project.env |= {"LUIGI_CONFIG_PATH": file} if file != "luigi.cfg" else {}
    assert "$DISK is not set" in project.greenpipe("data", "create", "repo", "raw", ok=False).text
    project.env["DISK"] = "big disk"
    project.greenpipe("data", "create", "repo", "raw")
    assert (project / "big disk/données/store.sqlite").exists()


@pytest.mark.parametrize(
    ("text", "cause"), [("[repos]\nstores = x\n", "Did you mean 'store'"), ("\ufeff[repos]\nstore = x\n", "byte-order")]
)
def test_a_faulty_section_makes_no_second_store(project, text, cause):
    project.write("luigi.cfg", text)
    message = project.greenpipe("data", "create", "repo", "raw", ok=False).text
    assert cause in message and "Traceback" not in message
    assert not (project / "repo-store").exists()
