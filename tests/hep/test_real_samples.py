"""FitResults on files that the user names: good ones, and bad ones."""

import numpy as np
import pytest
import uproot
from support import hep


def test_the_lhcb_z_fit(project, reference_data):
    text = {"tree": "Tuple/DecayTree", "years": [2016], "define": {"mass": "Z_M / 1000"}}
    text["samples"] = {"data": str(reference_data / "hep/lhcb_Zmumu_batch_*.root")}
    text["preselection"] = "muon1_PT > 20000 && muon2_PT > 20000"
    text["fit"] = {"observable": "mass", "range": [60, 120], "signal": {"shape": "voigtian", "width": 2.4955}}
    assert not {"TruthMatch", "TrainNetwork", "Classify"} & hep.families(hep.run(project, text))
    found = hep.results(project)
    assert [row["candidates"] for row in found["cut_flow"]["data"]] == [8400, 5988, 5988, 5373]
    expected = {
        "signal_yield": (4791.8, 76),
        "background_yield": (581.1, 39),
        "mean": (90.945, 0.048),
        "sigma": (1.869, 0.058),
    }
    for name, (value, error) in expected.items():
        assert found["parameters"][name] == {
            "value": pytest.approx(value, abs=error / 50),
            "error": pytest.approx(error, rel=0.02),
        }
    assert found["goodness_of_fit"]["poor"]
    assert "Warning: The fit is poor" in project.last.text
    assert "toy_truth" not in found
    assert len(found["provenance"]["inputs"]) == 3


@pytest.mark.slow
@pytest.mark.long
def test_polarities_modes_weights_and_variations(project):
    """Simulation has its own tree and names; one polarity has its own cut; two files are empty in two ways."""
    expected = {}
    for seed, side in enumerate(("Up", "Down")):
        hep.write_tree(project / f"data/2016/{side}/a.root", hep.candidates(seed=seed))
        for mode in ("Kmumu", "Kee"):
            given = hep.candidates("mc", seed=seed + len(mode), signal=1500)
            given["Bplus_M"] = given.pop("B_M")
            hep.write_tree(project / f"mc/{mode}_2016_{side}.root", given, "Sim/Tree")
            weights, matched = given["pid_weight"].astype(float), given["B_BKGCAT"] == 0
            passed = matched & (given["B_PT"] > {"Up": 3000, "Down": 5000}[side])
            expected[f"year=2016 mode={mode} polarity={side}"] = weights[passed].sum() / weights[matched].sum()
    uproot.recreate(project / "data/2016/Up/no_tree.root").close()
    hep.write_tree(project / "data/2016/Up/no_entries.root", {"B_M": np.zeros(0)})
    mc = {"files": "mc/{mode}_{year}_{polarity}.root", "tree": "Sim/Tree", "rename": {"Bplus_M": "B_M"}}
    mc |= {"truth_match": "B_BKGCAT == 0", "weight": "pid_weight"}
    text = {"name": "run 2", "tree": "DecayTree", "keep": {"data": ["nTracks"]}, "spectra": ["B_PT"]}
    text["samples"] = {"data": {"files": "data/{year}/{polarity}/*.root", "weight": 2}, "mc": mc}
    text["selection"] = {"Up": "B_PT > 3000", "default": "B_PT > 5000"}
    text["fit"] = hep.PLAIN["fit"] | {"signal": "crystal_ball"}
    text["variations"] = {
        "tight": {"selection": "B_PT > 6000 && trigger"},
        "unweighted": {"samples": {"data": {"weight": 1}}},
    }
    ran = hep.run(project, text)
    assert not [key for key in ran if key.startswith("Preselect") and "tight" in key]

    found = hep.results(project, "results/run 2/fit_results.yml")
    efficiencies = found["efficiencies"]["mc"]
    assert {name: efficiencies[name]["selection"]["value"] for name in expected} == pytest.approx(expected)
    assert efficiencies["polarity=Up"]["total"]["value"] > efficiencies["polarity=Down"]["total"]["value"] + 0.1
    assert sum("is empty" in warning for warning in found["warnings"]) == 2
    rows = found["variations"]
    assert list(rows) == ["nominal", "tight", "unweighted"]
    doubled = {key: 2 * value for key, value in rows["unweighted"]["signal_yield"].items()}
    assert rows["nominal"]["signal_yield"] == pytest.approx(doubled, rel=0.02)
    assert rows["tight"]["events"] < rows["nominal"]["events"]
    for name, truth in (("nominal", 1600), ("tight", 1600), ("unweighted", 800)):
        assert abs(rows[name]["corrected_yield"]["value"] - truth) < 3 * rows[name]["corrected_yield"]["error"]
    assert "| tight " in project.read("results/run 2/fit_details/variations.md")
    assert "| tight " in project.last.text
    final = hep.read_tree(project / "scratch/hep/run 2/data/full_lumi/candidates.root")
    assert "nTracks" in final
    assert "K_ProbNNk" not in final


@pytest.mark.slow
def test_a_variation_may_use_a_branch_that_only_its_own_files_have(project):
    for year, name in ((2016, "old/2016"), (2018, "old/2018"), (2018, "new/2018")):
        given = hep.candidates(seed=year)
        extra = {"old/2016": {}, "old/2018": {"pid": given["K_ProbNNk"]}, "new/2018": {"tag": given["trigger"]}}
        hep.write_tree(project / f"{name}.root", given | extra[name])
    text = hep.PLAIN | {"samples": {"data": "old/{year}.root"}}
    text["variations"] = {
        "late": {"years": [2018], "selection": "pid > 0.5"},
        "new": {"samples": {"data": "new/{year}.root"}, "selection": "tag"},
    }
    assert sum(key.startswith("Preselect") for key in hep.run(project, text)) == 3
    rows, inside = hep.results(project)["variations"], (given["B_M"] >= 5000) & (given["B_M"] <= 5700)
    assert rows["late"]["events"] == (inside & (given["K_ProbNNk"] > 0.5)).sum()
    assert rows["new"]["events"] == (inside & given["trigger"]).sum()


@pytest.mark.slow
def test_simulation_that_the_datas_glob_also_matches_is_flagged(project):
    hep.write_tree(project / "ntuples/a.root", hep.candidates())
    hep.write_tree(project / "ntuples/mc.root", hep.candidates("mc"))
    hep.run(project, hep.PLAIN | {"samples": {"data": "ntuples/*.root", "mc": "ntuples/mc.root"}})
    assert "1 of the simulation's files are read as data too, such as ntuples/mc.root." in project.last.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"selection": "B_pt > 1"}, "no branch 'B_pt' in ntuples/a.root. Did you mean 'B_PT'?"),
        ({"tree": "Decaytree"}, "ntuples/a.root: no tree 'Decaytree'. Did you mean 'DecayTree'?"),
        ({"samples": {"data": "ntuple/*.root"}}, "analysis.yml: samples.data: no file matches ntuple/*.root."),
        ({"prselection": "B_PT > 1"}, "analysis.yml: unknown key 'prselection'. Did you mean 'preselection'?"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_runs(project, changes, message):
    for name in "ab":
        hep.write_tree(project / f"ntuples/{name}.root", hep.candidates())
    assert hep.refusal(project, hep.PLAIN | changes).count(message) == 1
    assert not (project / "scratch").exists()


@pytest.mark.parametrize(
    ("given", "message"), [("analysis.yaml", "analysis.yaml: no such config file."), ("", "is empty")]
)
def test_a_mistyped_analysis_file_never_gives_the_toy(project, given, message):
    assert message in project.luigi("FitResults", "--config", given, ok=False).text
    assert not (project / "scratch").exists()


@pytest.mark.slow
def test_damaged_files_are_named_and_the_others_go_on(project):
    hep.write_tree(project / "ntuples/a.root", hep.candidates())
    (project / "ntuples/b.root").write_bytes((project / "ntuples/a.root").read_bytes()[:9000])
    project.write("ntuples/c.root", "<html>404</html>")
    project.write("ntuples/d.root", "")
    said = hep.refusal(project, hep.PLAIN)
    assert "ntuples/b.root: the file is truncated" in said
    assert "ntuples/c.root: not a ROOT" in said
    assert "ntuples/d.root: the file has no bytes" in said
    assert len(list(project.path.glob("scratch/**/post_processed/a-*.root"))) == 1


@pytest.mark.slow
def test_a_job_that_was_run_twice_is_refused(project):
    for job, seed in enumerate((1, 2, 1)):
        hep.write_tree(project / f"ntuples/{job}.root", hep.candidates(seed=seed))
    assert "ntuples/0.root and ntuples/2.root hold the same candidates" in hep.refusal(project, hep.PLAIN)


@pytest.mark.slow
def test_a_cut_that_leaves_nothing_is_named(project):
    hep.write_tree(project / "ntuples/a.root", hep.candidates())
    said = hep.refusal(project, hep.PLAIN | {"selection": ["trigger", "B_PT > 1e9", "nTracks > 3"]})
    assert "analysis.yml: nothing is left of the data sample: no candidate passes selection (B_PT > 1e9)." in said
