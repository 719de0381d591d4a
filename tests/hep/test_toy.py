"""`luigi --module tasks FitResults` with no analysis file, and the toy's variants."""

import numpy as np
import pytest
from support import hep
from support.project import Project


def test_the_main_job_in_an_empty_folder(tmp_path):
    project = Project(tmp_path / "mon étude")
    ran = project.ran("FitResults")
    found = hep.results(project)
    assert found["converged"]
    assert found["toy"]
    assert found["warnings"] == []
    assert project.last.text.count("Toy samples. signal_yield = ") == 1
    for name in ("signal_yield", "background_yield", "mean", "sigma", "slope"):
        assert abs(hep.pull(found, name)) < 3
    assert found["constrained"] == ["alpha", "n"]
    hep.assert_near(found["corrected_yield"], 2 * 3 * 600)
    assert found["network"]["auc"] > 0.93
    assert found["network"]["flatness"]["p_value"] > 0.001
    assert found["cut_flow"]["data"][-1]["candidates"] == found["events"]
    assert found["multiple_candidates"]["data"]["extra_candidates"] > 0
    assert sum(key.startswith("TruthMatch") for key in ran) == 6
    assert (project / "scratch/mc/2012/truthmatched_mc/beauty2darkmatter_2.root").exists()
    for name in ("fit.png", "fit_details/network.png", "fit_details/spectra.png"):
        assert (project / "results" / name).read_bytes().startswith(b"\x89PNG")
    for name in ("fit", "network", "spectra", "simulation-signal"):
        assert (project / f"results/fit_details/{name}.pdf").read_bytes().startswith(b"%PDF")
    assert r"signal\_yield & $" in project.read("results/fit_details/results.tex")

    final = hep.read_tree(project / "scratch/data/full_lumi/beauty2darkmatter.root")
    assert len(set(zip(final["runNumber"], final["eventNumber"], strict=True))) == len(final["mass"])
    # The signal has fewer tracks than the background, which the sWeights must cancel.
    assert np.average(final["nTracks"], weights=final["signal_sweight"]) == pytest.approx(150, abs=4)
    assert final["nTracks"].mean() > 165

    assert project.ran("FitResults") == set()
    assert "Toy samples. signal_yield = " in project.last.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["results/fit_results.yml", "results/fit_details/notes.txt", "scratch/data/2012/beauty2darkmatter_0.root"]
)
def test_a_toy_replaces_nothing_that_it_did_not_make(project, name):
    project.write(name, "# made by greenpipe\nmine\n")
    assert f"{name} was not made by a toy run" in project.luigi("FitResults", ok=False).text
    assert project.read(name) == "# made by greenpipe\nmine\n"


@pytest.mark.slow
def test_init_makes_a_project_with_the_toys_file(project):
    assert "luigi --module tasks FitResults" in project.greenpipe("init", "hep").text
    project.edit("analysis.yml", "years: [2012, 2018]", "years: [2018]")
    assert "TrainNetwork" in project.luigi("FitResults", "--dry-run").text
    project.edit("analysis.yml", "blind:", "blinded:")
    assert "unknown key 'blinded'" in project.luigi("FitResults", ok=False).text


@pytest.mark.slow
@pytest.mark.long
def test_the_whole_chain_recovers_its_truth_on_other_seeds_and_finds_nothing_in_background(project):
    text = hep.small_toy()
    for seed, signal in ((2, 700), (3, 700), (4, 0)):
        text["toy"] |= {"seed": seed, "signal": signal}
        hep.run(project, text)
        found = hep.results(project)
        assert (found["toy_truth"]["signal_yield"] > 300) == bool(signal)
        for name in ("signal_yield", "background_yield", "slope", *(("mean", "sigma") if signal else ())):
            assert abs(hep.pull(found, name)) < 3
    assert "The peak is small, so the simulation constrains mean, sigma" in project.last.text
