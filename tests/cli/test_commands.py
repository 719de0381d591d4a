"""The greenpipe command, on the project that `greenpipe init` makes."""

import os
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest


@pytest.fixture
def started(project):
    del project.env["PYTHONPATH"]
    assert "Next: greenpipe run Summary" in project.greenpipe("init").stdout
    project.greenpipe("run", "Summary")
    return project


def test_init_makes_a_working_project_and_overwrites_nothing(started):
    above = sum(int(line) > 50 for file in (started / "raw").rglob("*.txt") for line in file.read_text().split())
    assert started.read("results/summary.txt") == f"Values above the cut: {above}\n"
    started.write("tasks.py", "mine")
    assert "exists already" in started.greenpipe("init", ok=False).stderr
    assert started.read("tasks.py") == "mine"
    assert "Did you mean 'climate'" in started.greenpipe("init", "climat", ok=False).stderr


def test_the_installed_tasks_never_stand_in_for_the_users_own(project):
    del project.env["PYTHONPATH"]
    project.write("tasks.py", "import luigi\nclass Rebuild(luigi.WrapperTask): pass\n")
    assert "hides your own tasks.py" in project.luigi("Rebuild", ok=False).stderr


def test_why_names_exactly_what_changed(started):
    assert "Summary() is up to date" in started.greenpipe("why", "--module", "./tasks.py", "Summary").stdout
    started.edit("config.yml", "title: Values", "title: Numbers")
    started.write("raw/2012/1.txt", "99\n")
    started.edit("tasks.py", "total = 0", "total = 1")
    assert started.greenpipe("why", "Summary").stdout.splitlines() == [
        "Select(year=2012, index=1) is stale:",
        "    input raw/2012/1.txt changed",
        "Summary() is stale:",
        "    code: tasks.Summary.run changed",
        "    config config.yml: title changed",
    ]


@pytest.mark.slow
def test_graphs_show_each_state(started):
    started.write("raw/2012/1.txt", "99\n")
    dot = started.greenpipe("graph", "Summary").stdout
    assert [dot.count(f'tooltip="{state}"') for state in ("input", "up to date", "stale", "waiting")] == [6, 5, 1, 1]
    assert dot.count("->") == 12
    if shutil.which("dot"):
        subprocess.run(["dot", "-Tsvg"], input=dot, text=True, check=True, capture_output=True)
    assert started.greenpipe("graph", "Summary", "--stages", "--format", "mermaid").stdout.count("-->") == 2
    started.greenpipe("graph", "Summary", "--stages", "--output", "stages.svg")
    texts = {text.text for text in ElementTree.parse(started / "stages.svg").iterfind(".//{*}text")}
    assert {"Select", "1 stale", "5 up to date", "Summary"} <= texts


@pytest.mark.slow
def test_logs_and_usage(started):
    assert "raw/2018/2.txt" in started.greenpipe("logs", "Select", "--year", 2018, "--index", 2).stdout
    assert started.greenpipe("logs", "Select", "year=2012").stdout.count("==>") == 3
    assert "Did you mean 'Select'" in started.greenpipe("logs", "Selct", ok=False).stderr
    head, *rows = (line.split("\t") for line in started.greenpipe("usage", "Select").stdout.splitlines())
    assert len(rows) == 6
    assert {"wall_s", "cpu_s", "peak_memory_mb", "read_mb", "written_mb"} <= set(head)
    assert all(float(row[head.index("peak_memory_mb")]) > 1 for row in rows)


def test_usage_counts_what_a_command_uses(flow):
    flow.define("""
        class Big(Step):
            def run(self):
                self.shell("python -c {code} > {output}", code="x = b'x' * (200 << 20); print('y' * (5 << 20))")
    """)
    flow.run("Big")
    used = dict(zip(*(line.split("\t") for line in flow.project.greenpipe("usage").stdout.splitlines()), strict=True))
    assert 200 < float(used["peak_memory_mb"]) < 400
    assert float(used["written_mb"]) >= 5
    assert float(used["cpu_s"]) > 0


@pytest.mark.slow
def test_clean_lists_first_and_removes_only_what_a_task_made(started):
    started.write("scratch/selected/2012/0.txt", "edited by hand")
    started.write("scratch/selected/2012/notes.txt", "mine")
    started.write("logs/mine.log", "mine")
    listed = started.greenpipe("clean", "Select", "--logs", 0).stdout
    assert "keep scratch/selected/2012/0.txt" in listed
    assert (started / "scratch/selected/2012/1.txt").exists()
    started.greenpipe("clean", "Select", "--logs", 0, "--yes")
    left = {str(file.relative_to(started.path)) for top in ("scratch", "logs") for file in (started / top).rglob("*.*")}
    assert left == {"scratch/selected/2012/0.txt", "scratch/selected/2012/notes.txt", "logs/mine.log"}
    assert len(list((started / "raw").rglob("*.txt"))) == 6
    assert started.greenpipe("clean", "--orphans", "--yes").stdout.count("forget Select") == 5
    os.remove(started / "scratch/selected/2012/0.txt")
    assert "Summary: 1 still up to date" in started.greenpipe("run", "Summary").stderr


@pytest.mark.slow
def test_status_lets_go_of_failures_that_were_abandoned(flow):
    flow.define("""
        class Year(Step):
            year = luigi.IntParameter()

            def run(self):
                assert self.year < 2019, "no data"
                write(self.output(), "")

        class Years(luigi.WrapperTask):
            def requires(self):
                return [Year(year) for year in load_config("years.yml")["years"]]
    """)

    def status_after(*arguments, ok=True):
        flow.run(*arguments, ok=ok)
        return flow.project.greenpipe("status").stdout

    flow.project.write("years.yml", "years: [2018, 2019]")
    assert "Failed: Year(year=2019): AssertionError: no data" in status_after("Years", ok=False)
    flow.run("Year", "--year", 20188, ok=False)
    flow.project.write("years.yml", "years: [2018]")
    said = status_after("Years")
    assert "which succeeded" in said
    assert "2019" not in said
    assert "Failed: Year(year=20188)" in said
    said = status_after("Year", "--year", 2018)
    assert "Failed" not in said
    assert "1 older failure" in said
    assert "Failed: Year(year=20188)" in flow.project.greenpipe("status", "--all").stdout
    flow.project.write("years.yml", "yaers: [2018]")
    assert "Did you mean 'yaers'" in status_after("Years", ok=False)


def test_hooks_hear_of_success_and_failure(flow):
    flow.define("""
        contrib.on_success(lambda report: trace(f"good {report.ran}"))
        contrib.on_failure(lambda report: trace(f"bad {report.failures}"))

        class Copy(Step):
            def requires(self):
                return File("in")

            def run(self):
                self.shell("cp {input} {output}")
    """)
    flow.run("Copy", ok=False)
    flow.project.write("in", "")
    assert "Copy(): cp in out/Copy" in flow.run("Copy", "--print-commands").stderr
    assert flow.trace() == ["bad {'File(path=in)': 'in does not exist'}", "good ['Copy()']"]
