"""`greenpipe report`, `status` and `advice`, which take their verdicts from the planner as `why` does."""

import base64
import json
import os
import re

import pytest
from support import study as small_study
from support.study import MARKUP, PICTURE

from contrib.digests import digest_of

TABLE = "results/table é.tsv"


@pytest.fixture
def study(flow):
    small_study.prepare(flow).run("Table")
    return flow


class Report:
    def __init__(self, project, *flags):
        project.greenpipe("report", *flags)
        self.text = project.read("report.html")
        data = json.loads(re.search(r'<script id="frozen" type="application/json">(.*?)</script>', self.text)[1])
        self.runs, self.logs, self.table, self.overview = (data[name] for name in ("runs", "logs", "table", "overview"))
        self.results = {result["name"]: result for result in self.overview["results"]}
        self.marks = {name: result["mark"] for name, result in self.results.items()}
        self.stages = {stage["name"]: stage["counts"] for stage in self.overview["stages"]}
        self.values = {name: text for recipe in self.table["recipes"] for name, text in recipe["values"].items()}


@pytest.mark.slow
def test_it_holds_results_failures_and_provenance_by_value_but_no_secret(study):
    study.run("Everything", ok=False)
    study.project.write("results/notes.txt", "typed in")
    report = Report(study.project)
    assert report.overview["headline"]["text"] == "1 task failed, 1 task out of date; 5 up to date."
    assert report.marks == {TABLE: "current", "results/plots/plot.svg": "current"}
    assert report.results[TABLE]["preview"]["rows"] == [["name", "value"], [MARKUP, "1.5082"]]
    assert base64.b64encode(PICTURE.encode()).decode() in report.text
    assert [problem["cause"] for problem in report.overview["problems"]] == [f"ValueError: {MARKUP}"]
    assert report.values.items() >= {("study.yml: cuts.low", "pt > 417"), ("bins", "5071")}
    assert report.values["study.yml: access.site"] == "cern"
    for hidden in ("hidden_yield", "hidden_token", "0.7351", digest_of(0.7351)[:12], "typed in", "<img src=x"):
        assert hidden not in report.text
    assert any(name == "flow.Select.run" for code in report.table["codes"].values() for name, _ in code["own"])
    assert "in the log: hidden_yield" in Report(study.project, "--logs").text


def test_a_blinding_value_that_is_set_for_one_run_is_in_no_report(study):
    study.run("Table", "--set", "access.blinding_offset=0.4917")
    report = Report(study.project)
    assert "access.blinding_offset=***" in report.runs[0]["command"]
    assert "0.4917" not in report.text


WITHHOLDING = """
    class Read(Step):
        def run(self):
            write(self.output(), load_config("study.yml")["fit"]["bins"])

    class Fit(Step):
        @property
        def withheld_settings(self):
            return ("offset", "toy") if load_config("study.yml")["blind"] else ()

        def requires(self):
            return Read()

        def run(self):
            write(self.output(), load_config("study.yml")["fit"].plain())
"""


@pytest.mark.slow
def test_a_withheld_value_that_is_set_for_one_run_is_in_no_report(flow):
    flow.define(WITHHOLDING)
    flow.project.write("study.yml", "{blind: false, fit: {offset: 0, bins: 1}, toy: {signal: 0}}")
    flow.run("Fit", "--set", "fit={offset: 0.4917, bins: 2}")
    flow.project.edit("study.yml", "false", "true")
    flow.run("Fit", "--set", "fit.ofset=0.4917", ok=False)
    flow.run("Fit", "--set", "fit.offset=0.4917", "--set=study.yml:toy.signal=0.4917", "--set", "fit.bins=77")
    report = Report(flow.project)
    assert "0.4917" not in report.text
    assert "fit.bins=77" in report.runs[0]["command"] and "fit.bins=77" in report.table["reruns"][0]["after"]
    assert report.overview["headline"]["tone"] == "good"
    flow.project.write("flow.py", "def (")  # nothing can then say which keys are withheld
    assert "0.4917" not in Report(flow.project).text


def replace(name, old, new):
    return lambda project: project.edit(name, old, new)


CHANGES = {
    "an unread key": (replace("study.yml", "high: 2", "high: 3"), None),
    "a cut": (replace("study.yml", "417", "418"), "cuts.low changed"),
    "a new input": (lambda project: project.write("raw/7", ""), "Select(index=7): never run"),
    "one input less": (lambda project: os.remove(project / "raw/1"), "input Selections() changed"),
    "a parameter": (lambda project: project.write("luigi.cfg", "[Table]\ndigits = 2"), "digits changed from 1 to 2"),
    "a setting": (replace("study.yml", "5071", "60"), "setting bins changed"),
    "code": (replace("flow.py", "announced", "said"), "flow.Select.run changed"),
    "the result": (replace(TABLE, "name", "title"), "is not what it made"),
}
QUICK = ("an unread key", "a new input", "a parameter")


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [pytest.param(one, marks=() if one in QUICK else pytest.mark.slow) for one in CHANGES]
)
def test_the_report_status_and_why_agree_and_an_old_result_is_withheld(study, change):
    make, cause = CHANGES[change]
    make(study.project)
    report = Report(study.project)
    status = study.project.greenpipe("status").stdout
    why = study.project.greenpipe("why", "--module", "flow", "Table").stdout
    if cause is None:
        assert report.marks == {TABLE: "current"}
        assert status.startswith("Everything is up to date: 4 tasks.")
        assert "is up to date" in why
        return
    assert report.marks == {TABLE: "out of date"}
    assert cause in report.results[TABLE]["cause"]
    assert "1.5082" not in report.text
    assert f"Stale: {TABLE} ({report.results[TABLE]['cause']})" in status
    assert cause.rpartition(": ")[2] in why


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("study.yml", "cuts: [", "study.yml"),
        pytest.param("flow.py", "def (", "SyntaxError", marks=pytest.mark.slow),
        pytest.param("luigi.cfg", "[Table]\ndigist = 2", "Did you mean 'digits'", marks=pytest.mark.slow),
    ],
)
def test_a_project_that_cannot_be_planned_has_no_current_result(study, name, text, cause):
    study.project.write(name, text)
    report = Report(study.project)
    assert report.overview["headline"]["text"].startswith("The project cannot be planned")
    assert cause in report.overview["unplanned"][0]["cause"]
    assert "current" not in report.marks.values()
    assert "1.5082" not in report.text
    status = study.project.greenpipe("status").stdout
    assert status.startswith("The project cannot be planned")
    assert cause in status


@pytest.mark.slow
def test_an_excluded_sample_is_nowhere_in_the_report(flow):
    flow.define("""
        class Sample(Task):
            name = luigi.Parameter()

            def requires(self):
                return File(f"raw/{self.name}")

            def output(self):
                return luigi.LocalTarget(f"results/{self.name}.txt")

            def run(self):
                assert self.name != "donor_c", f"{self.name} is empty"
                write(self.output(), self.name.upper())

        class Merge(Step):
            def requires(self):
                return [Sample(name) for name in load_config("study.yml")["samples"]]

            def run(self):
                self.shell("cat {input} > {output}")
    """)
    for name in "abc":
        flow.project.write(f"raw/donor_{name}", name)
    for samples, ok in (("donor_a, donor_b", True), ("donor_a, donor_b, donor_c", False)):
        flow.project.write("study.yml", f"samples: [{samples}]")
        flow.run("Merge", ok=ok)
    assert {"DONOR_B", "donor_c"} <= set(re.findall(r"\w+", Report(flow.project).text))
    flow.project.write("study.yml", "samples: [donor_a]")
    report = Report(flow.project, "--logs")
    assert report.marks == {"results/donor_a.txt": "current", "out/Merge": "out of date"}
    assert report.stages["Sample"] == {"up to date": 1}
    assert not re.search("donor_[bc]", report.text, re.IGNORECASE)


@pytest.mark.slow
def test_every_missing_input_is_counted(flow):
    flow.define("""
        class Merge(Step):
            def requires(self):
                return [File(f"raw/{number}") for number in range(29)]

            def run(self):
                write(self.output(), "")
    """)
    flow.run("Merge", ok=False)
    assert [problem["count"] for problem in Report(flow.project).overview["problems"]] == [29]
    assert "and 9 more" in flow.project.greenpipe("status").stdout


@pytest.mark.slow
def test_each_request_is_judged_by_its_own_flags(study):
    study.run("Select", "--index", 1)
    study.run("Table", "--digits", 3)
    study.run("Plot", "--force-all")
    report = Report(study.project)
    assert report.marks == {TABLE: "current", "results/plots/plot.svg": "current"}
    assert report.results[TABLE]["maker"] == "Table(digits=3)"
    assert report.overview["headline"]["tone"] == "good"
    assert Report(study.project, "--module", "flow", "Table", "--digits", 4).marks == {TABLE: "out of date"}


@pytest.mark.slow
def test_a_script_is_planned_again_without_being_run(flow):
    small_study.prepare(flow)
    main = 'trace("main")\n    luigi.build([Table(digits=2)])\n'
    flow.project.write("script.py", flow.project.read("flow.py") + f'\nif __name__ == "__main__":\n    {main}')
    flow.project.run("python", "script.py")
    assert Report(flow.project).marks == {TABLE: "current"}
    flow.project.edit("script.py", 'if __name__ == "__main__"', "if True")
    assert "without running it" in Report(flow.project).overview["unplanned"][0]["cause"]
    assert flow.trace() == ["main"]


@pytest.mark.slow
def test_the_history_has_runs_that_were_quiet_died_on_import_or_were_killed(flow):
    flow.define("""
        class Slow(Step):
            secret = luigi.Parameter(default="", visibility=luigi.parameter.ParameterVisibility.PRIVATE)

            def run(self):
                gate("slow")
                write(self.output(), "")
    """)
    run = flow.start_and_hold("slow", "Slow")
    run.process.kill()
    run.wait(ok=False)
    assert "which was killed" in flow.project.greenpipe("status").stdout
    flow.release("slow")
    flow.run("Slow")
    flow.run("Slow")
    good = flow.project.read("flow.py")
    flow.project.edit("flow.py", "class Step", "import absent_library\nclass Step")
    flow.run("Slow", "--secret", "hunter2", ok=False)
    flow.project.greenpipe("run", "--module", "flow", "Slow", ok=False)
    flow.project.write("flow.py", good)
    report = Report(flow.project)
    outcomes = ["could not start", "could not start", "had nothing to do", "succeeded", "was killed"]
    assert [run["outcome"] for run in report.runs] == outcomes
    assert "No module named 'absent_library'" in report.runs[0]["message"]
    assert report.runs[3]["stages"][0]["reasons"] == [["never run", 1]]
    assert not any(b"hunter2" in file.read_bytes() for file in (flow.project / ".greenpipe/history").iterdir())


def test_a_results_folder_that_holds_the_project_gives_no_file_away(study):
    study.project.write("luigi.cfg", "[paths]\nresults = .\n")
    assert "hidden_" not in Report(study.project).text


@pytest.mark.slow
def test_thousands_of_files_do_not_crowd_out_the_main_results(flow):
    flow.define("""
        class Many(Task):
            def output(self):
                return directory("results/a")

            def run(self):
                top = Path(self.output().path)
                for number in range(500):
                    (top / f"samples/{number}").mkdir(parents=True)
                    (top / f"samples/{number}/counts.tsv").write_text("n")
                    (top / f"{number}.svg").write_text("<svg/>")
                (top / "summary.tsv").write_text("n")
    """)
    flow.run("Many")
    report = Report(flow.project)
    assert (len(report.results), report.overview["results_in_all"]) == (200, 1001)
    unfolded = [name for name, result in report.results.items() if not result["is_minor"]]
    assert "results/a/summary.tsv" in unfolded
    assert not any("samples" in name for name in unfolded)


def test_it_replaces_only_an_earlier_report(flow):
    assert flow.project.greenpipe("report", ok=False).stderr == "No task has run in this folder.\n"
    flow.project.write("results/mine.html", "mine")
    assert "not an earlier report" in flow.project.greenpipe("report", "-o", "results/mine.html", ok=False).stderr
    assert flow.project.read("results/mine.html") == "mine"
    assert flow.project.greenpipe("report", "-o", "results", ok=False).stderr == "results: Is a directory.\n"


@pytest.mark.slow
def test_advice_goes_into_a_section_that_is_already_there(study):
    study.project.write("luigi.cfg", "[Select]\nmemory = 9GB  # a guess\n\n[Table]\ndigits = 1\n")
    study.project.edit(
        "flow.py", "    digits =", "    walltime = luigi.IntParameter(5, significant=False)\n    digits ="
    )
    study.run("Table")
    study.project.greenpipe("advice", "--apply")
    text = study.project.read("luigi.cfg")
    assert re.match(r"\[Select]\nmemory = \d+MB  # a guess\nwalltime = 5m\n\n\[Table]\ndigits = 1\nmemory", text)
    assert study.ran("Table") == set()


@pytest.mark.slow
def test_a_large_graph_is_drawn_by_family(flow):
    flow.define("""
        class Merge(luigi.WrapperTask):
            def requires(self):
                return [File(f"raw/{number}") for number in range(1000)]
    """)
    drawn = flow.project.greenpipe("graph", "--module", "flow", "Merge", "--format", "svg").stdout
    assert "1,000 missing" in drawn
    assert int(re.search(r'width="(\d+)"', drawn)[1]) < 1000


@pytest.mark.slow
def test_a_latin_1_file_name_is_drawn_and_is_refused_by_name(flow):
    flow.define("""
        class Copy(Step):
            def requires(self):
                return [File(f"raw/{name}") for name in os.listdir("raw")]

            def run(self):
                write(self.output(), "")
    """)
    flow.project.write(os.fsdecode(b"raw/caf\xe9"), "")
    assert "raw/caf?" in flow.project.greenpipe("graph", "--module", "flow", "Copy").stdout
    assert flow.run("Copy", ok=False).stderr.startswith(r"raw/caf\xe9: this name is not UTF-8")
    assert "not UTF-8" in Report(flow.project).runs[0]["message"]


@pytest.mark.slow
def test_provenance_has_what_was_observed_and_accepted_and_advice_counts_every_process(flow):
    flow.define("""
        class Pool(Step):
            def run(self):
                self.shell("for n in 1 2 3; do python hold.py & done; wait; sort undeclared.txt > {output}")
    """)
    flow.project.write("hold.py", "import time\nheld = b'x' * (100 << 20)\ntime.sleep(4)")
    flow.project.write("undeclared.txt", "")
    flow.run("Pool")
    report = Report(flow.project)
    assert {"sort", "undeclared.txt"} <= {name for _, name, _ in report.table["recipes"][0]["used"]}
    assert int(report.overview["demands"][0]["suggested"]["memory"].removesuffix("MB")) > 1.25 * 300
    flow.project.write("undeclared.txt", "new")
    flow.project.greenpipe("accept", "--module", "flow", "Pool")
    assert "undeclared.txt" in Report(flow.project).table["recipes"][0]["accepted"][0]
