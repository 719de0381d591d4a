"""The user's functions and tasks in an analysis, and the analysis in the user's tasks."""

import json
import re

import numpy as np
import pytest
from support import hep

from tasks.hep.starter import branching_ratio
from tasks.hep.user_code import Function

MINE = '''
    import numpy as np

    SCALE = 1000

    def in_gev(pt):
        """A column."""
        return pt / SCALE

    def falling(x, slope=-0.001):
        return np.exp(slope * (x - 5000))

    def trees():
        from sklearn.ensemble import HistGradientBoostingClassifier

        return HistGradientBoostingClassifier(max_iter=30, max_depth=3)
'''
FLOW = """
    import luigi
    from contrib import Task
    from tasks.hep import Candidates

    class Convert(Task):
        year = luigi.IntParameter()

        def output(self):
            return luigi.LocalTarget(f"converted/{self.year}.csv")

        def run(self):
            self.shell("cp raw/{year}.csv {output}")

    class Count(Task):
        def requires(self):
            return {after: Candidates(config="analysis.yml", after=after) for after in ("selection", "final")}

        def output(self):
            return luigi.LocalTarget("count.txt")

        def run(self):
            import uproot

            selected, final = (uproot.open(target.path)["DecayTree"] for target in self.input().values())
            with open(self.output().path, "w") as file:
                print(selected.num_entries, round(final["signal_sweight"].array(library="np").sum()), file=file)
"""


@pytest.mark.slow
@pytest.mark.long
def test_an_edit_to_a_function_reruns_only_what_uses_it(project):
    project.write("mine.py", MINE)
    text = hep.small_toy(columns={"pt": {"python": "mine.py:in_gev", "inputs": ["B_PT"]}})
    text["selection"] = ["trigger", "pt > 2.5"]
    text["network"]["model"], text["fit"]["background"] = "mine.py:trees", "mine.py:falling"
    hep.run(project, text)
    found = hep.results(project)
    assert found["network"]["auc_on_training_events"] > found["network"]["auc"] > 0.88
    assert max(abs(hep.pull(found, name)) for name in ("signal_yield", "slope")) < 3
    hep.assert_near(found["corrected_yield"], 700)

    def after(old, new):
        project.edit("mine.py", old, new)
        return hep.families(hep.run(project))

    assert after("A column.", "In GeV.") <= {"CopyFunction", "FitResults"}
    ran = after("x - 5000", "x - 5100")
    assert "FitMass" in ran
    assert not {"Select", "TrainNetwork", "Classify"} & ran
    ran = after("max_iter=30", "max_iter=20")
    assert ("TrainNetwork" in ran, "Select" in ran) == (True, False)
    ran = after("SCALE = 1000", "SCALE = 1100")
    assert ("Select" in ran, "Preselect" in ran) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "from limits import LOWEST\ndef passes(x):\n    return x > LOWEST\n",
        "def passes(x):\n    import limits\n    return x > limits.LOWEST\n",
    ],
)
@pytest.mark.long
def test_an_edit_to_a_module_that_a_function_imports_reruns_its_stages(project, source):
    data = hep.candidates()
    hep.write_tree(project / "ntuples/a.root", data)
    project.write("code/mine.py", source)
    project.write("code/limits.py", "LOWEST = 100\n")
    columns = {"passes": {"python": "code/mine.py:passes", "inputs": ["nTracks"]}}
    hep.run(project, hep.PLAIN | {"columns": columns, "selection": "passes > 0"})
    project.edit("code/limits.py", "100", "150")
    ran = hep.families(hep.run(project))
    assert ("Select" in ran, "Preselect" in ran) == (True, False)
    assert hep.results(project)["cut_flow"]["data"][1]["candidates"] == np.count_nonzero(data["nTracks"] > 150)


def test_a_functions_copy_holds_what_it_needs_and_what_may_have_an_effect(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from __future__ import annotations\nimport math, os\nimport plugin\nimport json\nTABLE = {}\nOTHER = 2\n"
        "def register(f):\n    TABLE[f.__name__] = f\n@register\ndef entry(): ...\n"
        "def wanted(x):\n    return TABLE['entry'](math.sqrt(x))\n"
        "def other():\n    return json.dumps(OTHER)\nif __name__ == '__main__':\n    other()\n"
    )
    source = Function(str(tmp_path / "mine.py"), "wanted", "").source()
    compile(source, "copy", "exec")
    assert all(word in source for word in ("import math", "import plugin", "def entry", "def register", "TABLE = "))
    assert not any(word in source for word in ("json", "OTHER", "other"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x - 5200", "mine.py:density is negative at 5000"),
        ("1 / abs(x - 5300.01)", "mine.py:density cannot be normalised"),
        ("x.shap", "mine.py:density raised AttributeError"),
    ],
)
def test_a_bad_density_gets_one_line_before_anything_runs(project, body, message):
    hep.write_tree(project / "ntuples/a.root", hep.candidates())
    project.write("mine.py", f"def density(x):\n    return {body}\n")
    assert message in hep.refusal(project, hep.PLAIN | {"fit": hep.PLAIN["fit"] | {"background": "mine.py:density"}})
    assert not (project / "scratch").exists()


@pytest.mark.slow
def test_overlapping_and_empty_categories_are_refused_before_anything_runs(project):
    hep.write_tree(project / "ntuples/a.root", hep.candidates())
    fit = hep.PLAIN["fit"] | {"categories": {"few": "nTracks <= 150", "many": "nTracks >= 150"}}
    assert "fit.categories: few and many overlap" in hep.refusal(project, hep.PLAIN | {"fit": fit})
    fit["categories"]["many"] = "nTracks > 1e6"
    assert "fit: category many is empty" in hep.refusal(project, hep.PLAIN | {"fit": fit})
    assert not (project / "scratch/hep").exists()
    later = hep.candidates(seed=2)
    hep.write_tree(project / "ntuples/b.root", later | {"nTracks": later["nTracks"] + 10**6})
    hep.run(project, hep.PLAIN | {"fit": fit}, "--until", "Preselect")


@pytest.mark.slow
def test_a_projects_own_tasks_make_a_sample_and_require_the_candidates(project):
    random = np.random.default_rng(1)
    for year in (2011, 2012):
        masses = np.append(hep.peak(random, 300), hep.slope(random, 500))
        project.write(f"raw/{year}.csv", "m,good\n" + "".join(f"{m},{row % 2}\n" for row, m in enumerate(masses)))
    project.write("tasks.py", FLOW)
    text = {"years": [2011, 2012], "samples": {"data": {"task": "Convert"}}, "selection": "good == 1"}
    hep.save(project, text | {"fit": {"observable": "m", "range": [5000, 5700]}})
    project.greenpipe("run", "Count")
    selected, signal = map(int, project.read("count.txt").split())
    assert (selected, signal) == (800, pytest.approx(300, abs=40))
    assert project.ran("Count") == set()


@pytest.mark.slow
@pytest.mark.long
def test_the_worked_branching_ratio_open_and_blind(project):
    branching_ratio(project.path)
    text = hep.results(project, "analysis.yml")
    text["fit"]["toys"] = {"number": 10}
    text |= {"variations": {"straight": text["variations"]["straight"]}, "systematics": None}
    hep.run(project, text)
    found = hep.results(project)
    hep.assert_near(found["parameters"]["BR"], 4.5e-7)
    hep.assert_near(found["corrections"]["jpsik"]["corrected_yield"], 1.85e9 * 6.08e-5)
    assert found["significance"] > 5
    assert found["warnings"] == []
    assert list(found["systematics"]["BR"]["shifts"]) == ["straight"]
    assert re.search(r"BR = \(4\.\d+ ± 0\.\d+ ± 0\.\d+\)e-7", project.last.text)
    assert r"$\mathcal{B}$, observed at 95\% CL & $< 5." in project.read("results/fit_details/results.tex")

    hep.run(project, text | {"blind": True})
    blind = hep.results(project)
    assert not {"BR", "ratio", "kmumu_yield"} & {*blind["parameters"], *blind["derived"], *blind["toys"]}
    assert blind["parameters"]["jpsik_yield"] == pytest.approx(found["parameters"]["jpsik_yield"], rel=0.01)
    assert "observed" not in blind["limit"]
    assert 0.7 < blind["limit"]["expected"] / found["limit"]["expected"] < 1.05
    assert not {"data", "control"} & blind["cut_flow"].keys()
    # The control sample is read from the same ntuples, and must not carry the rare decays or their number.
    for path in project.path.glob("scratch/hep/analysis/control/*/preselected/*.root"):
        kept = hep.read_tree(path)["q2"]
        assert 8 < kept.min() < kept.max() < 11
        (rows,) = json.loads(path.with_suffix(".json").read_text())["rows"].values()
        assert {row["candidates"] for row in rows} == {len(kept)}
