"""One checkout's results serve another through a named place, and never give it a wrong one."""

import json
import zipfile

import pytest
from support.flow import Flow
from support.project import Project

FLOW = """
    PRIVATE = luigi.parameter.ParameterVisibility.PRIVATE

    class Make(Step):
        def run(self):
            self.shell("(cat ../reference; echo $MOOD) > {output}; chmod +x {output}; echo 1 > {output}.index")
"""


@pytest.fixture
def lab(tmp_path):
    (tmp_path / "lab").mkdir()
    return tmp_path / "lab"


@pytest.fixture
def checkout(tmp_path, lab):
    def make(name, text=FLOW, reference="genome", place=lab):
        flow = Flow(Project(tmp_path / name / "project"))
        flow.define(text)
        flow.project.write("luigi.cfg", f"[greenpipe]\nshared_results = {place}\n")
        flow.project.write("../reference", reference)
        flow.project.env["MOOD"] = "calm"
        return flow

    return make


def is_restored(flow, *arguments):
    return "1 restored" in flow.run("Make", *arguments).stderr


@pytest.mark.slow
def test_a_result_serves_a_checkout_that_has_the_same_files_and_variables(checkout, lab):
    lab.chmod(0o2770)
    assert "Shared 1 result" in checkout("a").run("Make").stderr
    assert {path.stat().st_mode & 0o077 for path in lab.rglob("*")} == {0o070, 0o060}
    second = checkout("b")
    assert "1 would be restored" in second.run("Make", "--dry-run").stdout
    assert is_restored(second)
    assert (second.project.read("out/Make"), second.project.read("out/Make.index")) == ("genomecalm\n", "1\n")
    assert (second.project / "out/Make").stat().st_mode & 0o100
    assert second.ran("Make") == set()
    assert "restored" in second.project.greenpipe("why", "--module", "flow", "Make").stdout
    assert not second.staged()
    assert not is_restored(second, "--force-all")
    second.project.write("../reference", "edited")
    assert not is_restored(second)
    assert not is_restored(checkout("other-file", reference="plasmid"))
    moody = checkout("other-variable")
    moody.project.env["MOOD"] = "wild"
    assert not is_restored(moody)


def test_a_project_that_is_copied_beside_other_data_reruns(checkout):
    first, second = checkout("a", place=""), checkout("b", reference="plasmid", place="")
    first.run("Make")
    first.project.run("cp", "-a", ".", second.project.path)
    second.run("Make")
    assert second.project.read("out/Make") == "plasmidcalm\n"


def rewritten(change):
    def rewrite(path):
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, change(name, content))

    return rewrite


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-30]),
        rewritten(lambda name, content: b"other" if name == "0" else content),
        rewritten(lambda name, content: json.dumps({"record": 1}) if name == "entry.json" else content),
    ],
)
def test_a_damaged_entry_causes_a_rerun_that_mends_it(checkout, lab, damage):
    checkout("a").run("Make")
    damage(next(lab.rglob("*.zip")))
    second = checkout("b")
    assert not is_restored(second)
    assert second.project.read("out/Make") == "genomecalm\n"
    assert is_restored(checkout("c"))


def test_an_entry_can_write_only_the_outputs(checkout, lab):
    checkout("a").run("Make")
    rewritten(lambda name, content: content.replace(b"out/Make.index", b"out/../other.py"))(next(lab.rglob("*.zip")))
    second = checkout("b")
    assert not is_restored(second)
    assert not (second.project / "other.py").exists()


@pytest.mark.parametrize(
    "change",
    [
        ("echo $MOOD", "pwd"),
        (
            "def run",
            "token = luigi.Parameter('abcdef', visibility=PRIVATE)\n        def run",
        ),
        ("def run", "keep_results = False\n        def run"),
        ("chmod +x {output}", "touch elsewhere"),
    ],
)
def test_what_must_not_be_shared(checkout, lab, change):
    checkout("a", FLOW.replace(*change)).run("Make")
    assert not list(lab.rglob("*.zip"))


def test_a_mistyped_folder_stops_the_run(checkout, lab):
    flow = checkout("a", place=f"{lab}x")
    assert "there is no such folder" in flow.run("Make", ok=False).stderr
    assert not (flow.project / "out").exists()
