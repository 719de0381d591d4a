"""Nothing that a blind run shows may depend on what lies in the signal window."""

import json
import re

import numpy as np
import pytest
from support import hep


def shown(project):
    """Every result, without the digests of the inputs, and every log."""
    found = hep.results(project)
    del found["provenance"]["inputs"]
    files = [*project.path.glob("results/**/*.*"), *project.path.glob("logs/**/*.log")]
    files += [*project.path.glob("scratch/**/nn/*"), *project.path.glob("scratch/**/plots/*.*")]
    files += project.path.glob("scratch/**/fit.json")
    others = {path: path.read_bytes() for path in files if path.suffix != ".yml"}
    for path in project.path.glob("scratch/hep/analysis/data/**/*.json"):
        if path.parent.name != "sweighted":  # the open run left that
            others[path] = json.loads(path.read_text())["rows"]
    return others | {
        "results": found,
        "variation": hep.results(project, "results/fit_details/variation-flat.yml")["parameters"],
    }


@pytest.mark.slow
def test_a_blind_run_holds_no_signal_yield(project):
    data = hep.candidates(signal=3000, background=9000)
    hep.write_tree(project / "data.root", data)
    hep.write_tree(project / "mc.root", hep.candidates("mc", signal=2500))
    text = hep.small_toy(spectra=["log_pt"], variations={"flat": {"fit": {"background": "chebyshev"}}})
    text["samples"] = {"data": "data.root", "mc": text["samples"]["mc"] | {"files": "mc.root"}}
    hep.run(project, text)
    signal = hep.results(project)["parameters"]["signal_yield"]["value"]
    assert signal > 1000

    assert not {"TruthMatch", "TrainNetwork", "SWeight"} & hep.families(hep.run(project, text | {"blind": True}))
    assert not list(project.path.glob(".greenpipe/kept/files/*"))
    skims = ("preselected", "full_sel")
    for stage in (*skims, "post_processed", "subjob_merged", "aggregated_pre_nn", "post_nn", "chosen", "full_lumi"):
        (path,) = project.path.glob(f"scratch/hep/analysis/data/**/{stage}/*.root")
        masses = hep.read_tree(path)["B_M" if stage in skims else "mass"]
        assert len(masses) > 100
        assert not ((masses >= 5180) & (masses <= 5360)).any()
    project.greenpipe("report", "--logs")
    found = hep.results(project)
    assert set(found["parameters"]) == {"background_yield", "slope"}
    assert set(found["cut_flow"]) == set(found["efficiencies"]) == {"mc"}
    files = [
        *project.path.glob("results/**/*.*"),
        *project.path.glob("logs/**/*.log"),
        *project.path.glob("scratch/**/fit.json"),
    ]
    texts = [
        project.last.text,
        project.read("report.html"),
        project.greenpipe("why", "FitResults", "--config", "analysis.yml").text,
        project.greenpipe("status").text,
        *(path.read_text() for path in files if path.suffix not in (".png", ".pdf")),
    ]
    for each in texts:
        assert "signal_yield" not in each
        assert not re.search(rf"(?<![\w./+]){int(signal)}\.{int(signal % 1 * 10)}|\b{signal:.0f} ±", each)

    # The stronger test: take most of the window's candidates away, and nothing changes.
    before = shown(project)
    kept = (data["B_M"] < 5180) | (data["B_M"] > 5360) | (np.arange(len(data["B_M"])) % 5 == 0)
    hep.write_tree(project / "data.root", {name: values[kept] for name, values in data.items()})
    assert "FitMass" in hep.families(hep.run(project))
    assert shown(project) == before


@pytest.mark.slow
@pytest.mark.long
def test_a_blind_offset_shifts_its_result_and_withholds_what_would_undo_it(project):
    hep.write_tree(project / "ntuples/a.root", hep.candidates(signal=1500))
    fit = hep.PLAIN["fit"] | {"categories": {"few": "nTracks < 150", "many": "nTracks >= 150"}}
    fit["derived"] = {"A": "(signal_yield_few - signal_yield_many) / signal_yield"}
    text = hep.PLAIN | {"fit": fit, "variations": {"flat": {"fit": {"background": "chebyshev"}}}}
    hep.run(project, text)
    opened = hep.results(project)
    fit["blind_offset"] = {"parameter": "A", "seed": "a phrase", "scale": 0.5}
    hep.run(project, text)
    found = hep.results(project)
    assert 0.01 < abs(found["derived"]["A"]["value"] - opened["derived"]["A"]["value"]) < 0.5
    assert found["derived"]["A"]["error"] == opened["derived"]["A"]["error"]
    assert found["systematics"]["A"]["error"] == pytest.approx(opened["systematics"]["A"]["error"])
    assert found["parameters"]["mean"] == opened["parameters"]["mean"]
    assert not [name for name in found["parameters"] if name.startswith("signal_yield")]
    assert not {"events", "categories", "significance", "intervals"} & found.keys()
    assert found["cut_flow"] == {}
    assert "signal_yield" not in project.last.text + project.read("results/fit_details/results.tex")


def with_control(project, **control):
    """One file holds a rare decay and its control channel, which `is_jpsi` parts."""
    random = np.random.default_rng(1)
    masses = np.concatenate([hep.peak(random, 300), hep.slope(random, 500), hep.peak(random, 900)])
    masses = np.append(masses, hep.slope(random, 500))
    hep.write_events(project / "a.root", B_M=masses, is_jpsi=np.arange(2200) >= 800, x=random.random(2200))
    text = {"samples": {"data": "a.root", "control": {"files": "a.root", "blind": False}}}
    text["fit"] = hep.PLAIN["fit"] | {"categories": {"rare": "!is_jpsi", "control": {"sample": "control"} | control}}
    return text | {"blind": True, "signal_window": [5200, 5360]}


@pytest.mark.slow
def test_an_open_control_sample_holds_nothing_of_the_window_but_its_own_categories(project):
    hep.run(project, with_control(project, cut="is_jpsi"))
    hep.assert_near(hep.results(project)["parameters"]["signal_yield_control"], 900)
    paths = list(project.path.glob("scratch/hep/analysis/control/**/*.root"))
    assert len(paths) >= 6
    for path in paths:
        kept = hep.read_tree(path)
        assert kept["is_jpsi"][(kept["B_M"] >= 5200) & (kept["B_M"] <= 5360)].all()

    def counts():
        tallies = sorted(project.path.glob("scratch/hep/analysis/*/**/*.json"))
        rows = [json.loads(path.read_text()).get("rows") for path in tallies]
        return rows, hep.results(project)["multiple_candidates"]

    before, whole = counts(), hep.read_tree(project / "a.root")
    kept = whole["is_jpsi"] | (whole["B_M"] < 5200) | (whole["B_M"] > 5360)
    hep.write_tree(project / "a.root", {name: values[kept] for name, values in whole.items()})
    hep.run(project)
    assert counts() == before


def test_a_control_sample_that_only_the_network_parts_from_hidden_data_is_refused(project):
    text = with_control(project, cut="is_jpsi && network_score > 0.5") | {"network": {"features": ["x"]}}
    text["samples"]["mc"] = "a.root"
    assert "fit.categories.control: while blind" in hep.refusal(project, text)
    assert not (project / "scratch").exists()


@pytest.mark.slow
@pytest.mark.long
def test_a_blind_offset_does_not_tell_whether_there_is_a_signal(project):
    random = np.random.default_rng(1)
    hep.write_events(project / "mc.root", B_M=hep.peak(random, 2000))
    offset = {"parameter": "signal_yield", "seed": "a phrase", "scale": 1000}
    fit = hep.PLAIN["fit"] | {"blind_offset": offset}
    text = {"samples": {"data": "data.root", "mc": "mc.root"}, "fit": fit}
    text["variations"] = {"free": {"samples": {"mc": None}, "fit": {"signal": {"sigma": 20}}}}
    background, told = hep.slope(random, 1000), []
    for signal in (45, 900):
        hep.write_events(project / "data.root", B_M=np.append(hep.peak(random, signal), background))
        hep.run(project, text)
        found = hep.results(project)
        told.append([found["warnings"], found["constrained"], found["fixed"], found["variations"]["free"]["warnings"]])
    assert told[0] == told[1]


@pytest.mark.slow
def test_an_open_sample_that_no_cut_parts_from_hidden_data_is_refused(project):
    text = with_control(project)
    assert "samples.control: while blind, control would hold the signal window of data" in hep.refusal(project, text)
    assert not (project / "scratch").exists()
    hep.run(project, text | {"selection": "mine", "define": {"mine": {"data": "!is_jpsi", "control": "is_jpsi"}}})
    hep.assert_near(hep.results(project)["parameters"]["signal_yield_control"], 900)
