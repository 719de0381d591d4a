"""`modules`, with real Lmod and real Environment Modules."""

import pytest

pytestmark = pytest.mark.server
TASKS = """
    class Align(Step):
        modules = os.environ["WANTED"].split()

        def run(self):
            self.shell("aligner > {output}")
            assert "ALIGNER" not in os.environ

    class Plain(Step):
        def run(self):
            self.shell("echo ${{ALIGNER:-none}} > {output}")

    class All(luigi.WrapperTask):
        def requires(self):
            return [Align(), Plain()]
"""


def install(project, version):
    project.write(f"site/{version}/aligner", '#!/bin/sh\necho "$ALIGNER"\n').chmod(0o755)
    lines = ["#%Module", f"prepend-path PATH {project.path}/site/{version}", f"setenv ALIGNER {version}"]
    project.write(f"site/modules/aligner/{version}", "\n".join(lines) + "\n")


@pytest.fixture(params=["LMOD", "TCL"])
def site(request, service, flow):
    project = flow.project
    home = service("modules")[f"{request.param}_TEST_HOME"]
    project.env.update(MODULESHOME=home, MODULEPATH=str(project / "site/modules"), HOME=str(project / "home"))
    for version in ("1.0", "2.0"):
        install(project, version)
    flow.define(TASKS)
    return flow


def test_modules_reach_one_tasks_commands_and_their_versions_count(site):
    project = site.project
    project.env["WANTED"] = "aligner/1.0"
    site.run("All")
    assert (project.read("out/Align"), project.read("out/Plain")) == ("1.0\n", "none\n")
    project.env["WANTED"] = "aligner"
    assert site.ran("All") == {"Align()"}
    assert project.read("out/Align") == "2.0\n"
    assert site.ran("All") == set()
    install(project, "3.0")
    assert "modules changed" in project.greenpipe("why", "--module", "flow", "All").stdout
    assert site.ran("All") == {"Align()"}
    assert project.read("out/Align") == "3.0\n"


def test_a_new_version_reruns_nothing_and_an_edit_of_the_loaded_one_does(site):
    site.project.env["WANTED"] = "aligner/1.0"
    site.run("Align")
    install(site.project, "3.0")
    assert site.ran("Align") == set()
    site.project.edit("site/modules/aligner/1.0", "ALIGNER 1.0", "ALIGNER mended")
    site.run("Align")
    assert site.project.read("out/Align") == "mended\n"


def test_an_edit_counts_also_if_the_users_shell_has_loaded_the_module(site):
    file = site.project / "site/modules/aligner/1.0"
    site.project.env.update(WANTED="aligner/1.0", LOADEDMODULES="aligner/1.0", _LMFILES_=str(file))
    site.project.env.update(PATH=f"{site.project.path}/site/1.0:{site.project.env['PATH']}")
    site.run("Align")
    site.project.edit("site/modules/aligner/1.0", "ALIGNER 1.0", "ALIGNER mended")
    assert site.ran("Align") == {"Align()"}


def test_a_job_loads_them_and_a_missing_one_is_named(site, service):
    project = site.project
    project.env.update(service("slurm"), WANTED="aligner/1.0")
    site.run("Align", "--cluster", "slurm")
    assert project.read("out/Align") == "1.0\n"
    project.env["WANTED"] = "aligner/9"
    assert "Align: its modules (aligner/9) cannot be loaded here" in site.run("Align", ok=False).stderr
    said = site.run("Align", "--cluster", "slurm", ok=False).stderr
    assert "FAILED Align()" in said
    assert "aligner/9" in said


@pytest.mark.parametrize("value", ["['a; touch x']", "5", "['--force']"])
def test_what_is_no_list_of_names_is_refused(flow, value):
    flow.define(f"class Odd(Step):\n    modules = {value}\n")
    assert "expected a list of environment modules" in flow.run("Odd", ok=False).stderr
