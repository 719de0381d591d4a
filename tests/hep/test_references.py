"""Fits of CMS open data, from an analysis file alone, against a separate iminuit program and against hepstats."""

import pytest
from support import hep

UPSILONS = """
    samples: {data: FOLDER/cms_dimuon_2010B.csv}
    selection: Q1 * Q2 < 0
    units: {M: GeV}
    fit:
      observable: M
      range: [8.5, 11.5]
      components:
        y1s: {shape: gaussian}
        y2s: {shape: gaussian, mean: y1s_mean * 10.02326 / 9.4603, sigma: y1s_sigma * 10.02326 / 9.4603}
        y3s: {shape: gaussian, mean: y1s_mean * 10.3552 / 9.4603, sigma: y1s_sigma * 10.3552 / 9.4603}
        comb: {shape: exponential}
"""
CHARMONIUM = """
    samples: {data: FOLDER/cms_dimuon_2010B.csv}
    selection: Q1 * Q2 < 0
    fit:
      observable: M
      range: [2.7, 4.1]
      log_scale: true
      components:
        jpsi: {shape: gaussian}
        psi2s: {shape: gaussian, mean: jpsi_mean * 1.19025, sigma: jpsi_sigma * 1.19025, yield: R * jpsi_yield}
        comb: {shape: exponential}
      parameters: {R: {start: 0.03}}
      derived: {ratio: psi2s_yield / jpsi_yield}
      toys: {number: 20, per_task: 15, inject: {R: [0, 0.04]}}
"""
CATEGORIES = """
    samples: {data: FOLDER/cms_psi2S.csv}
    define: {pt: "hypot(px1 + px2, py1 + py2)"}
    spectra: {eta1: {bins: [-2.5, -1.2, 1.2, 2.5]}, phi1: }
    fit:
      observable: M
      range: [3.5, 3.9]
      categories: {low: pt < 15, middle: 15 <= pt < 25, high: pt >= 25}
      components: {psi: gaussian, comb: exponential}
      split: [comb_slope]
"""
SEARCH = """
    samples: {data: FOLDER/cms_psi2S.csv}
    fit:
      observable: M
      range: [3.5, 3.9]
      components: {psi: gaussian, x: {shape: gaussian, mean: 3.8717, sigma: 0.034}, comb: exponential}
      limit: {parameter: x_yield, level: 0.95}
"""


@pytest.fixture
def fitted(project, reference_data):
    def run(text, **expected):
        hep.run(project, text.replace("FOLDER", str(reference_data / "hep")))
        found = hep.results(project)
        for name, (value, error) in expected.items():
            measured = (found["parameters"] | found["derived"])[name]
            assert measured["value"] == pytest.approx(value, abs=0.1 * error), name
            assert measured["error"] == pytest.approx(error, rel=0.06), name
        return found

    return run


@pytest.mark.slow
def test_the_three_upsilons(fitted):
    found = fitted(UPSILONS, y1s_yield=(90.9, 15), y2s_yield=(14.1, 10), y3s_yield=(13.8, 11), y1s_mean=(9.447, 0.012))
    assert found["events"] == 936


@pytest.mark.slow
@pytest.mark.long
def test_a_ratio_and_its_toys(fitted, project):
    found = fitted(CHARMONIUM, jpsi_yield=(694.9, 30), R=(0.0447, 0.015), ratio=(0.0447, 0.015))
    assert found["events"] == 1607
    assert found["correlation"]["R"]["R"] == 1
    assert found["correlation"]["R"]["comb_yield"] < 0
    assert list(found["toys"]) == ["R=0", "R=0.04"]
    for study in found["toys"].values():
        assert study["parameters"]["R"]["fits"] == 20
        assert abs(study["parameters"]["R"]["pull_mean"]) < 0.8
    assert (project / "results/fit_details/pulls-R=0.04.pdf").exists()
    project.edit("analysis.yml", "log_scale: true", "bins: 35")
    assert "RunToys" not in hep.families(hep.run(project))


@pytest.mark.slow
def test_three_categories_and_a_variable_that_the_mass_depends_on(fitted, project):
    fitted(CATEGORIES, psi_yield_low=(454.4, 36), psi_yield_middle=(505.9, 31), psi_yield_high=(433.2, 29))
    spectra = hep.results(project, "results/fit_details/spectra.yml")["spectra"]
    assert (spectra["eta1"]["method"], spectra["phi1"]["method"]) == ("fits in bins", "sweights")
    assert "The mass depends on eta1" in project.last.text


def test_a_limit(fitted, project):
    found = fitted(SEARCH, x_yield=(-41.8, 43))
    limit = found["limit"]
    assert (limit["observed"], limit["expected"]) == (pytest.approx(61.5, rel=0.02), pytest.approx(85.0, rel=0.02))
    assert limit["bands"]["two_sigma"][0] < limit["bands"]["one_sigma"][0] < 85 < limit["bands"]["one_sigma"][1]
    assert found["significance"] == pytest.approx(-0.97, abs=0.05)
    assert "Limit at 95% CL: x_yield < 6" in project.last.text
