"""The corrected yield is the number of decays that were generated, and what would spoil it stops the run."""

import numpy as np
import pytest
from support import hep

from contrib import UserError
from tasks.hep.fitter.events import Events
from tasks.hep.fitter.minimising import fit
from tasks.hep.fitter.splot import SWeights
from tasks.hep.physics import consistency
from tasks.hep.physics.efficiency import Efficiency, Measured, Share
from tasks.hep.physics.events import hashed
from tasks.hep.physics.tally import Row, Tally

FIT = {"observable": "m", "range": [5000, 5700]}
TIED = {
    "categories": {"soft": "!hard", "hard": "hard"},
    "by": "year",
    "signal": {"yield": "N * mc_efficiency"},
    "parameters": {"N": {"start": 1000}},
}
"""One number of decays gives the signal in all four categories."""


def decays(random, size, efficiency, *, simulated):
    """Two in five have a fake candidate too. Simulation is too soft, and has the PID cut as a weight."""
    hard = random.random(size) < (0.3 if simulated else 0.6)
    events = np.append(np.arange(size), np.flatnonzero(random.random(size) < 0.4))
    is_true = np.arange(len(events)) < size
    pid = random.uniform(0.5, 0.9, len(events))
    columns = {"m": np.append(hep.peak(random, size), hep.slope(random, len(events) - size)), "eventNumber": events}
    columns["trigger"] = (random.random(size) < efficiency * np.where(hard, 1, 0.5))[events]
    columns["hard"] = hard[events]
    if simulated:
        columns |= {"BKGCAT": np.where(is_true, 0, 60), "pid_eff": pid[events]}
    else:
        columns["pid"] = (random.random(size) < pid[:size])[events]
    return columns


@pytest.mark.slow
def test_the_chain_recovers_the_decays_under_unequal_years_fakes_and_weights(project):
    random = np.random.default_rng(1)
    for year, size, efficiency in (2012, 8000, 0.4), (2018, 32_000, 0.9):
        data = decays(random, size, efficiency, simulated=False)
        hep.write_events(project / f"data_{year}.root", **data, runNumber=np.full(len(data["m"]), year))
        hep.write_events(project / f"mc_{year}.root", **decays(random, 60_000, efficiency, simulated=True))
    mc = {"files": "mc_{year}.root", "truth_match": "BKGCAT == 0", "efficiency_weight": "pid_eff"}
    mc["weight"] = "hard ? 0.6 / 0.3 : 0.4 / 0.7"
    text = {"samples": {"data": "data_{year}.root", "mc": mc}, "candidates": "random", "fit": FIT}
    text["selection"] = {"data": "trigger && pid", "mc": "trigger"}
    text["variations"] = {
        "all": {"candidates": "all"},
        "luminosity": {"luminosity": {2012: 1, 2018: 4}},
        "generated": {"samples": {"mc": {"generated": {2012: 1.2e5, 2018: 1.2e5}}}},
        "by_year": {"fit": {"by": "year", "derived": {"decays": "signal_yield / mc_efficiency"}}},
        "late": {"years": [2018]},
        "with_mc": {"fit": {"categories": {"real": {}, "simulated": {"sample": "mc", "components": "signal"}}}},
        "tied": {"fit": TIED},
    }
    text["systematics"] = {"method": ["all", "luminosity"]}
    hep.run(project, text)
    found = hep.results(project)
    assert found["corrected_yield"]["error"] < 550
    for name, truth in dict.fromkeys(found["variations"], 40_000).items():
        hep.assert_near(
            found["variations"][name]["corrected_yield"], {"generated": 80_000, "late": 32_000}.get(name, truth)
        )
    by_year = hep.results(project, "results/fit_details/variation-by_year.yml")
    assert by_year["derived"]["decays"] == pytest.approx(by_year["corrected_yield"], rel=0.03)
    assert list(by_year["categories"]) == ["2012", "2018"]
    tied = hep.results(project, "results/fit_details/variation-tied.yml")
    hep.assert_near(tied["parameters"]["N"], 40_000)
    assert tied["parameters"]["N"]["error"] == pytest.approx(found["corrected_yield"]["error"], rel=0.15)
    assert tied["parameters"]["mc_efficiency_hard_2018"]["value"] == pytest.approx(
        0.8 * 0.6 * 0.9 * 0.7 * 0.8, rel=0.03
    )
    assert tied["warnings"] == ["There is no network.features, so no network was trained."]
    shifts = [found["variations"][name]["corrected_yield"]["value"] for name in ("all", "luminosity")]
    largest = np.abs(np.array(shifts) - found["corrected_yield"]["value"]).max()
    assert found["systematics"]["corrected_yield"]["error"] == pytest.approx(largest)
    assert "BKGCAT" not in hep.read_tree(project / "scratch/hep/analysis/mc/full_lumi/candidates.root")


def tally(random, efficiencies, size):
    rows = {}
    for year, efficiency in efficiencies.items():
        rows[f"year={year}"] = [Row("input"), Row("selection", "x")]
        rows[f"year={year}"][0].count(size)
        rows[f"year={year}"][1].count(random.binomial(size, efficiency))
    return Tally(rows)


@pytest.mark.parametrize("luminosity", [None, {"2012": 1, "2018": 2}])
def test_the_corrected_yields_error_is_its_spread(luminosity):
    """The year with the low efficiency has most of the background."""
    random, efficiencies, layout = np.random.default_rng(1), {2012: 0.1, 2018: 0.6}, hep.layout()
    fitted, pulls = None, []
    for _ in range(120):
        years = {
            f"year={year}": np.append(
                hep.peak(random, random.poisson(size * efficiencies[year])), hep.slope(random, other)
            )
            for year, size, other in ((2012, 1000, 900), (2018, 2000, 100))
        }
        fitted = fit(layout, [Events(np.concatenate(list(years.values()))).in_order()], near=fitted)
        weigh = SWeights(fitted.model.mixtures[0], fitted.values)
        weights = {name: weigh.of("signal", x) for name, x in years.items()}
        shares = {name: Share(len(own), own.sum(), own @ own) for name, own in weights.items()}
        efficiency = Efficiency("mc", tally(random, efficiencies, 2000), None, luminosity, shares)
        value, error = efficiency.corrected(Measured(fitted.values["signal_yield"], fitted.error("signal_yield")))
        pulls.append((value - 3000) / error)
    assert (np.mean(pulls), np.std(pulls)) == (pytest.approx(0, abs=0.3), pytest.approx(1, abs=0.2))


def test_a_luminosity_that_the_signal_contradicts_is_not_followed():
    shares = {"year=2012": Share(900, 800, 900), "year=2018": Share(7000, 6400, 7000)}
    simulated = tally(np.random.default_rng(1), {2012: 0.4, 2018: 0.8}, 10**6)
    efficiency = Efficiency("mc", simulated, None, {"2012": 1, "2018": 1}, shares)
    assert efficiency.corrected(Measured(7200, 90)).value == pytest.approx(10_000, rel=0.01)
    assert "not in proportion to luminosity" in efficiency.warnings_of_signal[0]


@pytest.mark.parametrize("has_event_id", [True, False])
def test_a_merged_file_beside_its_parts_is_refused_and_reused_event_numbers_are_not(tmp_path, has_event_id):
    random, keys = np.random.default_rng(1), hashed(np.arange(200_000))
    masses = hep.peak(random, 200_000).astype(np.float32)
    hep.write_tree(tmp_path / "merged", {"m": masses, "event_key": keys})
    hep.write_tree(tmp_path / "part", {"m": masses[500:520], "event_key": keys[500:520]})
    hep.write_tree(tmp_path / "other", {"m": hep.peak(random, 200_000).astype(np.float32), "event_key": keys})

    def check(*names):
        consistency.refuse_shared({name: str(tmp_path / name) for name in names}, "m", "a", has_event_id=has_event_id)

    check("merged", "other")
    with pytest.raises(UserError, match="part and merged hold the same candidates"):
        check("part", "merged")


@pytest.mark.parametrize("decimals", [0, 1, 6])
@pytest.mark.parametrize("longest", [30, 30_000])
def test_short_files_whose_masses_agree_by_chance_are_not_refused(tmp_path, decimals, longest):
    random, files = np.random.default_rng(1), {}
    for index, size in enumerate([longest, *[1] * 20, *[2] * 5, 0]):
        masses = np.where(random.random(size) < 0.5, hep.peak(random, size, sigma=3), hep.slope(random, size))
        hep.write_tree(tmp_path / str(index), {"m": masses.round(decimals)})
        files[str(index)] = str(tmp_path / str(index))
    consistency.refuse_shared(files, "m", "a", has_event_id=False)


@pytest.mark.slow
def test_a_file_under_two_years_is_refused(project):
    for year in (2016, 2017):
        hep.write_tree(project / f"{year}.root", hep.candidates())
    said = hep.refusal(project, hep.PLAIN | {"samples": {"data": "{year}.root"}})
    assert "the files of 2016 and the files of 2017 hold the same candidates" in said


@pytest.mark.slow
def test_a_control_sample_that_shares_candidates_with_the_data_is_refused(project):
    hep.write_tree(project / "a.root", hep.candidates())
    text = {"samples": {"data": "a.root", "control": "a.root"}}
    text["selection"] = {"data": "nTracks <= 150", "control": "nTracks >= 150"}
    text["fit"] = hep.PLAIN["fit"] | {"categories": {"rare": {}, "control": {"sample": "control"}}}
    assert "candidates are in both data and control" in hep.refusal(project, text)


@pytest.mark.slow
def test_a_background_mode_among_the_signals_files_is_refused(project):
    random = np.random.default_rng(1)
    hep.write_events(project / "data.root", m=hep.slope(random, 500))
    hep.write_events(project / "mc_signal.root", m=hep.peak(random, 900))
    hep.write_events(project / "mc_misid.root", m=hep.peak(random, 500, 5240, 50))
    said = hep.refusal(project, {"samples": {"data": "data.root", "mc": "mc_*.root"}, "fit": FIT})
    assert "mc_signal.root and mc_misid.root have different shapes in m" in said


@pytest.mark.slow
def test_weights_that_are_not_finite_stop_the_run_unless_they_are_very_few(project):
    random = np.random.default_rng(1)
    masses, rows = np.append(hep.peak(random, 3000), hep.slope(random, 3000)), np.arange(6000)
    hep.write_events(
        project / "a.root", m=masses, many=np.where(rows % 4, 1, np.nan), few=np.where(rows < 2, np.inf, 1)
    )
    text = {"samples": {"data": "a.root"}, "fit": FIT}
    assert "1,500 of the 6,000 candidates of data have a weight or" in hep.refusal(project, text | {"weight": "many"})
    hep.run(project, text | {"weight": "few"})
    assert "2 of the 6,000 candidates" in hep.results(project)["warnings"][0]


@pytest.mark.slow
def test_a_thin_year_gets_sound_sweights_and_a_spectrum_ignores_missing_values(project):
    random = np.random.default_rng(1)
    for year, size in (2010, 4), (2011, 1500):
        masses = np.append(hep.peak(random, size), hep.slope(random, 2 * size))
        pid = np.where(random.random(3 * size) < 0.2, -1000, random.random(3 * size))
        hep.write_events(project / f"{year}.root", year * 10**4, m=masses, pid=pid)
    hep.run(project, {"samples": {"data": "{year}.root"}, "spectra": ["pid"], "fit": FIT})
    weights = hep.read_tree(project / "scratch/hep/analysis/data/2010/sweighted/candidates.root")["signal_sweight"]
    assert abs(weights).max() < 2
    assert weights.sum() == pytest.approx(4, abs=3)
    edges = hep.results(project, "results/fit_details/spectra.yml")["spectra"]["pid"]["edges"]
    assert (edges[0], edges[-1]) == (0, 1)
