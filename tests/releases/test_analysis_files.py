"""An analysis file of an earlier release gives the results that it gave then, under the same names."""

import pytest
from support import hep

pytestmark = pytest.mark.slow


def test_a_fit_with_simulation_gives_the_same_results(project, release):
    hep.write_tree(project / "data.root", hep.candidates(signal=2000, background=5000))
    hep.write_tree(project / "mc.root", hep.candidates("mc", signal=20_000))
    mc = {"files": "mc.root", "truth_match": "B_BKGCAT == 0", "weight": "pid_weight"}
    text = {"samples": {"data": "data.root", "mc": mc}, "selection": "B_PT > 3000"}
    text["fit"] = hep.PLAIN["fit"] | {"signal": "crystal_ball", "background": {"shape": "chebyshev", "order": 2}}
    hep.save(project, text)
    with release.in_use(project):
        project.luigi("FitResults", "--config", "analysis.yml")
    before = hep.results(project)
    hep.run(project)
    now = hep.results(project)
    assert before.keys() <= now.keys()
    assert before["cut_flow"]["data"] == now["cut_flow"]["data"]
    assert list(before["parameters"]) == list(now["parameters"])
    for name, measured in now["parameters"].items():
        # The tails were fixed, and are now constrained.
        sigmas = 1 if name in before["fixed"] else 0.2
        assert measured["value"] == pytest.approx(before["parameters"][name]["value"], abs=sigmas * measured["error"])
