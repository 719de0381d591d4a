"""What an earlier release stored is whole after an upgrade, and a user's own tasks do not rerun."""

import json
import re

import pytest
from support.clusters import cluster_project
from support.flow import Flow
from support.project import wait_for

PROJECT = """
    import helper
    from contrib.clusters.dask import DaskTask

    CONFIG = load_config("config.yml")
    WEIGHTS = {"a": 1.5, "b": [1, 2]}

    class Cut(Step):
        index = luigi.IntParameter()
        options = luigi.DictParameter(default={"z": 1, "a": 2})
        token = luigi.Parameter(default="hunter2", visibility=luigi.parameter.ParameterVisibility.PRIVATE)

        def requires(self):
            return File(f"raw/{self.index}.txt")

        def output(self):
            return temporary(f"out/cut-{self.index}")

        def run(self):
            trace("cut")
            self.shell("python cut.py {cut} {input} > {output}", cut=CONFIG["cut"])

    class Split(Step):
        def requires(self):
            return contrib.matching(Cut, "raw/{index}.txt")

        def output(self):
            return directory("out/parts")

        def run(self):
            trace("split")
            for number, target in enumerate(self.input()):
                Path(self.output().path, str(number)).write_text(helper.shout(read(target)) + str(WEIGHTS["a"]))

    class Count(DaskTask):
        def output(self):
            return protected("out/count")

        def run(self):
            trace("count")
            write(self.output(), self.memoise({"a": "1"}, lambda keys: [(key, b"x") for key in keys]))

    class Done(Step):
        def output(self):
            return marker("out/done")

        def run(self):
            trace("done")

    class Plain(luigi.Task):
        def requires(self):
            return Done()

        def output(self):
            return luigi.LocalTarget("out/plain")

        def run(self):
            trace("plain")
            write(self.output(), "plain")

    class Both(luigi.WrapperTask):
        def requires(self):
            return [Count(), Done(), Plain()]

    class Merge(Step):
        def requires(self):
            return [Split(), Both(), Done()]

        def run(self):
            trace("merge")
            extra = yield File("extra.txt")
            parts = sorted(Path(self.input()[0].path).iterdir())
            write(self.output(), [read(extra), open("notes.txt").read(), *(part.read_text() for part in parts)])
"""


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def built(flow, release):
    flow.define(PROJECT)
    files = {"config.yml": "cut: 1\nother: 2", "raw/0.txt": "a", "raw/1.txt": "b", "extra.txt": "e", "notes.txt": "n"}
    files["helper.py"] = "def shout(text):\n    return text.upper()"
    files["cut.py"] = "import sys\nprint(sys.argv[1], open(sys.argv[2]).read())"
    for name, text in files.items():
        flow.project.write(name, text)
    with release.in_use(flow.project):
        flow.run("Merge")
    (flow.project / "trace").unlink()
    return flow


def test_a_project_is_still_up_to_date(built):
    before = contents(built.project / "out")
    assert "Nothing to do" in built.run("Merge").stderr
    assert built.trace() == []
    assert contents(built.project / "out") == before
    assert "Merge()" in built.project.greenpipe("usage").stdout
    built.project.greenpipe("report")


@pytest.mark.parametrize(
    ("file", "old", "new", "reruns"),
    [
        ("config.yml", "cut: 1", "cut: 3", {"cut", "split", "merge"}),
        ("config.yml", "other: 2", "other: 3", set()),
        ("cut.py", "argv[1]", "argv[1] * 2", {"cut", "split", "merge"}),
        ("flow.py", '"a": 1.5', '"a": 2.5', {"cut", "split", "merge"}),
        ("notes.txt", "n", "m", {"merge"}),
        ("extra.txt", "e", "f", {"merge"}),
    ],
)
def test_an_old_record_still_sees_what_it_saw(built, file, old, new, reruns):
    built.project.edit(file, old, new)
    built.run("Merge")
    assert set(built.trace()) == reruns


def test_a_store_keeps_its_history_and_runs_its_pipelines(project, release):
    def data(*words):
        return project.greenpipe("data", *words).stdout

    spec = {"pipeline": {"name": "upper"}, "input": {"pfs": {"repo": "raw", "glob": "/*"}}}
    spec["transform"] = {"cmd": ["bash", "upper.sh"]}
    project.write("upper.json", json.dumps(spec))
    project.write("upper.sh", 'for f in "$PFS_ROOT"/raw/*; do tr a-z A-Z < "$f" > "$PFS_OUT/$(basename "$f")"; done\n')
    project.write("small", "one")
    project.write("large", "two" * 2_000_000)
    with release.in_use(project):
        data("create", "repo", "raw")
        data("create", "pipeline", "-f", "upper.json")
        data("put", "file", "raw@master:a", "-f", "small")
        data("put", "file", "raw@master:b", "-f", "large")
        commits = set(re.findall(r"\b[0-9a-f]{32}\b", data("list", "commit", "raw")))
    assert len(commits) == 2
    assert commits <= set(re.findall(r"\b[0-9a-f]{32}\b", data("list", "commit", "raw")))
    assert data("get", "file", "upper@master:b") == "TWO" * 2_000_000
    assert data("get", "file", "raw@master^:a") == "one"
    data("put", "file", "raw@master:c", "-f", "small")
    assert data("get", "file", "upper@master:c") == "ONE"
    data("fsck")


@pytest.mark.slow
@pytest.mark.long
def test_the_toy_fit_replaces_its_own_old_results(project, release):
    with release.in_use(project):
        project.luigi("FitResults")
    before = {file.name for file in (project / "results").iterdir()}
    project.greenpipe("report")
    project.luigi("FitResults")
    assert before <= {file.name for file in (project / "results").iterdir()}


@pytest.mark.server
def test_a_cron_entry_is_listed_and_runs(flow, release, service, tmp_path):
    project = flow.project
    (tmp_path / "tables").mkdir()
    project.env.update(CRON_HOME=str(tmp_path), PATH=f"{service('cron')['CRON_BIN']}:{project.env['PATH']}")
    flow.define("class Nightly(Step):\n    def run(self):\n        write(self.output(), 'ran')")
    with release.in_use(project):
        project.greenpipe("cron", "install", "@daily", "--module", "flow", "Nightly")
    assert "Nightly" in project.greenpipe("cron", "list").stdout
    (line,) = [line for line in project.run("crontab", "-l").stdout.splitlines() if "/bin/sh" in line]
    for script in tmp_path.parent.rglob("*.sh"):  # an upgrade replaces the code where it is installed
        if str(project.path) in script.read_text():
            script.write_text(script.read_text().replace(f":{release.folder}", ""))
    project.run("sh", "-c", line[line.index("/bin/sh") :])
    assert project.read("out/Nightly") == "ran"


@pytest.mark.server
def test_a_dead_runs_jobs_are_taken_over(release, service, tmp_path):
    with cluster_project("slurm", service, tmp_path) as project:
        flow = Flow(project, "--cluster", "slurm")
        flow.define("""
            class Slow(Step):
                def run(self):
                    trace("slow")
                    gate("slow")
                    write(self.output(), "whole")
        """)
        with release.in_use(project):
            dying = flow.start_and_hold("slow", "Slow")
        dying.process.kill()
        dying.wait(ok=False)
        assert "left 1 task on slurm" in project.greenpipe("status").stdout
        running = flow.start("Slow")
        wait_for(lambda: "Taking over" in running.text)
        flow.release("slow")
        running.wait()
        assert (project.read("out/Slow"), flow.trace()) == ("whole", ["slow"])
