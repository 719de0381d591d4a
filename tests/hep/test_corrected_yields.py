"""An efficiency is right or is not given, and a loss of candidates is never taken for a result."""

import numpy as np
import pytest
import uproot
from support import hep

from tasks.hep.physics import events

FIT = {"observable": "m", "range": [5000, 5700]}
BY_YEAR = {"samples": {"data": "data_{year}.root", "mc": "mc_{year}.root"}, "selection": "good", "fit": FIT}
NAMED = FIT | {"derived": {"decays": "signal_yield / mc_efficiency"}}


def write_year(project, year, efficiency, signal, background):
    """The data's counts are those after the cut on `good`. One more candidate fails it."""
    random = np.random.default_rng(year)
    masses = np.concatenate([[5100], hep.peak(random, signal), hep.slope(random, background)])
    hep.write_events(project / f"data_{year}.root", year * 10**5, m=masses, good=np.arange(len(masses)) > 0)
    if efficiency is not None:
        good = np.arange(4000) < 4000 * efficiency
        hep.write_events(project / f"mc_{year}.root", m=hep.peak(random, 4000), good=good)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["random", {"highest": "quality"}])
@pytest.mark.long
def test_a_simulated_fake_competes_only_as_often_as_it_passes_the_cut_that_its_weight_stands_for(project, rule):
    """Nine in ten true candidates pass the cut, and three in ten fakes."""
    random = np.random.default_rng(1)
    for sample, size in ("data", 20_000), ("mc", 40_000):
        numbers = np.append(np.arange(size), np.flatnonzero(random.random(size) < 0.4))
        is_true = np.arange(len(numbers)) < size
        chance = np.where(is_true, 0.9, 0.3)
        columns = {"m": np.append(hep.peak(random, size), hep.slope(random, len(numbers) - size)), "is_true": is_true}
        columns |= {
            "chance": chance,
            "pid": random.random(len(numbers)) < chance,
            "quality": random.random(len(numbers)),
        }
        hep.write_events(project / f"{sample}.root", eventNumber=numbers, **columns)
    mc = {"files": "mc.root", "truth_match": "is_true", "efficiency_weight": "chance"}
    text = {"samples": {"data": "data.root", "mc": mc}, "selection": {"data": "pid"}, "candidates": rule, "fit": FIT}
    hep.run(project, text)
    found = hep.results(project)
    hep.assert_near(found["efficiency"], 0.9 * (1 - 0.4 * 0.3 / 2))
    hep.assert_near(found["corrected_yield"], 20_000)


@pytest.mark.parametrize(("rival", "share"), [(0.3, 0.3), (0.6, 1.0), (0.0, 0.0), (1.0, 1.0)])
def test_a_better_rival_wins_by_its_chance_and_always_if_it_has_the_same_tracks(rival, share):
    rows = np.arange(20_000)
    chances = np.tile([rival, 0.6], 10_000)
    lost = events.losers(rows, events.hashed(rows // 2), rows % 2, rows.astype(float), chances)
    assert (lost % 2 == 1).all()
    assert len(lost) / 10_000 == pytest.approx(share, abs=0.015)


@pytest.mark.slow
@pytest.mark.long
def test_a_variation_with_other_simulated_files_needs_its_own_generated_count(project):
    write_year(project, 2012, 0.5, 1000, 500)
    write_year(project, 2018, 0.5, 1000, 500)
    text = BY_YEAR | {"variations": {"late": {"years": [2018]}}}
    text["samples"] = {"data": "data_{year}.root", "mc": {"files": "mc_{year}.root", "generated": 16_000}}
    assert "variations.late: samples.mc.generated: 16000 counts other files" in hep.refusal(project, text)
    assert not (project / "scratch").exists()
    text["variations"]["late"]["samples"] = {"mc": {"generated": 8000}}
    hep.run(project, text)
    hep.assert_near(hep.results(project)["variations"]["late"]["corrected_yield"], 4000)


def test_a_years_generated_count_does_not_serve_one_of_its_polarities(project):
    for seed, name in enumerate(("data_2018_Up", "data_2018_Down", "mc_2018_Up", "mc_2018_Down")):
        hep.write_events(project / f"{name}.root", m=hep.peak(np.random.default_rng(seed), 50))
    mc = {"files": "mc_{year}_{polarity}.root", "generated": {2018: 2e6}}
    text = {"samples": {"data": "data_{year}_{polarity}.root", "mc": mc}, "fit": FIT}
    text["variations"] = {"late": {"years": [2018]}, "up": {"wildcards": {"polarity": ["Up"]}}}
    assert "variations.up: samples.mc.generated.2018: 2e+06 counts other files" in hep.refusal(project, text)


@pytest.mark.slow
@pytest.mark.parametrize(("early", "signal"), [(0.002, 30), (0.002, 400), (0, 400)])
@pytest.mark.long
def test_a_year_without_candidates_counts_by_its_luminosity(project, early, signal):
    write_year(project, 2012, early, 0, 0)
    write_year(project, 2018, 0.8, signal, 300)
    hep.run(project, BY_YEAR | {"luminosity": {2012: 1, 2018: 1}})
    found = hep.results(project)
    assert found["efficiency"]["value"] == pytest.approx((early + 0.8) / 2)
    hep.assert_near(found["corrected_yield"], 2 * signal / 0.8)


@pytest.mark.slow
@pytest.mark.long
def test_the_background_does_not_weigh_the_years_of_a_faint_signal(project):
    write_year(project, 2012, 0.2, 10, 3000)
    write_year(project, 2018, 0.8, 40, 300)
    assert "mc_efficiency is not known" in hep.refusal(project, BY_YEAR | {"fit": NAMED})
    hep.run(project, BY_YEAR)
    found = hep.results(project)
    assert "efficiency" not in found
    assert "Give `luminosity`" in project.last.text
    hep.assert_near(found["corrected_yield"], 100)
    hep.run(project, BY_YEAR | {"fit": NAMED, "luminosity": {2012: 1, 2018: 1}})
    assert hep.results(project)["efficiency"]["value"] == pytest.approx(0.5)


@pytest.mark.slow
def test_a_year_without_simulation_gets_no_efficiency_from_the_others(project):
    write_year(project, 2012, None, 200, 300)
    write_year(project, 2018, 0.8, 800, 300)
    assert "mc has no selected candidate for 2012" in hep.refusal(project, BY_YEAR | {"fit": NAMED})
    hep.run(project, BY_YEAR)
    found = hep.results(project)
    assert not {"efficiency", "corrected_yield"} & found.keys()
    hep.assert_near(found["parameters"]["signal_yield"], 1000)


@pytest.mark.slow
@pytest.mark.long
def test_simulated_years_are_not_weighed_by_their_size_for_data_that_have_no_years(project):
    write_year(project, 2012, 0.2, 0, 0)
    write_year(project, 2018, 0.8, 700, 300)
    text = BY_YEAR | {"samples": {"data": "data_2018.root", "mc": "mc_{year}.root"}}
    hep.run(project, text)
    assert not {"efficiency", "corrected_yield"} & hep.results(project).keys()
    hep.run(project, text | {"luminosity": {2012: 1, 2018: 5}})
    hep.assert_near(hep.results(project)["corrected_yield"], 1000)


@pytest.mark.slow
@pytest.mark.long
def test_polarities_that_only_the_simulation_has_are_flagged_until_the_luminosity_weighs_them(project):
    write_year(project, 2018, None, 1000, 300)
    for polarity, size, efficiency in ("Up", 1000, 0.2), ("Down", 4000, 0.8):
        masses = hep.peak(np.random.default_rng(size), size)
        hep.write_events(project / f"mc_{polarity}.root", m=masses, good=np.arange(size) < size * efficiency)
    text = BY_YEAR | {"samples": {"data": "data_2018.root", "mc": "mc_{polarity}.root"}}
    hep.run(project, text)
    assert "their simulated sizes weigh them" in " ".join(hep.results(project)["warnings"])
    hep.run(project, text | {"luminosity": {"Up": 1, "Down": 1}})
    assert "their simulated sizes weigh them" not in " ".join(hep.results(project)["warnings"])
    hep.assert_near(hep.results(project)["corrected_yield"], 2000)


@pytest.mark.slow
def test_what_a_tighter_cut_loses_is_no_systematic_error(project):
    random = np.random.default_rng(1)
    masses = np.append(hep.peak(random, 4000), hep.slope(random, 4000))
    hep.write_events(project / "data.root", m=masses, x=random.random(8000))
    hep.write_events(project / "mc.root", m=hep.peak(random, 9000), x=random.random(9000))
    derived = {"doubled": "2 * signal_yield", "purity": "signal_yield / background_yield"}
    fit = FIT | {"signal": {"yield": "N / 2"}, "parameters": {"N": {"start": 5000}}, "derived": derived}
    text = {"samples": {"data": "data.root", "mc": "mc.root"}, "fit": fit}
    text["variations"] = {"tight": {"selection": "x > 0.5"}, "narrow": {"fit": {"range": [5100, 5500]}}}
    hep.run(project, text)
    found = hep.results(project)["systematics"]
    for name in ("signal_yield", "doubled", "N"):
        assert list(found[name]["shifts"]) == ["narrow"]
    assert found["signal_yield"]["error"] < 60
    assert "background_yield" not in found
    assert list(found["corrected_yield"]["shifts"]) == ["tight", "narrow"]
    assert list(found["purity"]["shifts"]) == ["tight"]


@pytest.mark.slow
def test_a_file_that_its_job_never_closed_is_refused(project):
    """ROOT writes the list of a file's contents when it closes the file. Until then, the list's place is 0."""
    hep.write_tree(project / "ntuples/a.root", hep.candidates())
    path = project / "ntuples/killed.root"
    uproot.recreate(path).close()
    with uproot.open(path) as file:
        place = file.fSeekKeys.to_bytes(4)
    path.write_bytes(path.read_bytes().replace(place, bytes(4), 1))
    assert "killed.root: the file was never closed" in hep.refusal(project, hep.PLAIN)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3])
def test_a_merged_file_beside_short_parts_is_refused_without_event_numbers(project, size):
    masses = hep.peak(np.random.default_rng(1), 18)
    hep.write_tree(project / "ntuples/merged.root", {"B_M": masses})
    for start in range(0, 18, size):
        hep.write_tree(project / f"ntuples/part{start}.root", {"B_M": masses[start : start + size]})
    assert "hold the same candidates" in hep.refusal(project, hep.PLAIN)


@pytest.mark.slow
def test_signal_component_chooses_what_gets_the_sweights_and_the_corrected_yield(project):
    random = np.random.default_rng(1)
    masses = np.concatenate([hep.peak(random, 2000), hep.peak(random, 600, 5500), hep.slope(random, 1000)])
    hep.write_events(project / "data.root", m=masses, good=np.full(3600, True))
    hep.write_events(project / "mc.root", m=hep.peak(random, 2000), good=np.arange(2000) < 1600)
    hep.write_events(project / "heavy.root", m=hep.peak(random, 2000, 5500), good=np.arange(2000) < 600)
    components = {"bd": {"shape": "gaussian", "from": "mc"}, "bs": {"shape": "gaussian", "from": "heavy"}}
    fit = FIT | {"components": components | {"comb": "exponential"}, "signal_component": "bs"}
    samples = {"data": "data.root", "mc": "mc.root", "heavy": {"files": "heavy.root", "simulation": True}}
    hep.run(project, {"samples": samples, "selection": "good", "fit": fit})
    found = hep.results(project)
    hep.assert_near(found["corrected_yield"], 600 / 0.3)
    hep.assert_near(found["corrections"]["bd"]["corrected_yield"], 2000 / 0.8)
    assert found["significance_of"] == ["bs"]
    weights = hep.read_tree(project / "scratch/hep/analysis/data/full_lumi/candidates.root")["signal_sweight"]
    assert weights.sum() == pytest.approx(found["parameters"]["bs_yield"]["value"], rel=0.01)
