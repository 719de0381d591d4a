"""An edit to the analysis reruns its stage and what follows, and gives what a clean run gives."""

import shutil

import pytest
from support import hep
from support.project import Project

FIT = {"SWeight", "FullLuminosity", "FitMass", "PlotFit", "PlotSimulation", "FitResults"}


@pytest.mark.slow
def test_each_edit_reruns_only_what_follows_it(project, tmp_path):
    text = hep.small_toy(years=[2012, 2018])
    text["toy"] |= {"background": 5000, "simulation": 1500}
    hep.run(project, text)

    text["fit"]["range"] = [5050, 5650]
    assert hep.families(hep.run(project, text)) == FIT

    text["network"]["cut"] = 0.6
    assert hep.families(hep.run(project, text)) - FIT == {"ChooseCut", "PlotNetwork", "Classify", "ChooseCandidates"}

    text["selection"][2018][1] = "0.2 < K_ProbNNk && B_PT > 5"
    ran = hep.run(project, text)
    assert {key.partition("category=")[2][:11] for key in ran if key.startswith("Select")} == {"'year=2018'"}
    assert not {"TruthMatch", "Preselect", "TrainingSet", "TrainNetwork", "PlotFit"} & hep.families(ran)

    text["selection"][2012][1] = "K_ProbNNk > 0.3"
    ran = hep.families(hep.run(project, text))
    assert {"Select", "TrainNetwork", "FitMass"} <= ran
    assert not {"GenerateToy", "TruthMatch", "Preselect"} & ran

    project.write("analysis.yml", f"# a comment\n{project.read('analysis.yml')}")
    assert project.ran("FitResults", "--config", "./analysis.yml") == set()

    clean = Project(tmp_path / "clean")
    shutil.copy(project / "analysis.yml", clean.path)
    hep.run(clean)
    for name in ("fit_results.yml", "fit.png", "fit_details/network.json"):
        assert (clean / "results" / name).read_bytes() == (project / "results" / name).read_bytes()


def test_every_key_counts_in_some_stage_before_the_last(tmp_path):
    """FitResults counts the whole file, so it alone could hide a stage that forgot one of its settings."""
    import yaml

    from tasks.hep import FitResults
    from tasks.hep.reading import laid_over

    base = hep.small_toy(spectra=["nTracks"])

    def settings(changes):
        (tmp_path / "a.yml").write_text(yaml.safe_dump(laid_over(base, yaml.safe_load(changes))))
        found, stack = {}, FitResults(config="a.yml").deps()
        while stack:
            task = stack.pop()
            if task not in found:
                found[task] = repr(task.derived_settings())
                stack += task.deps()
        return found

    before = settings("{}")
    skims = {"TruthMatch", "Preselect", "Select"}
    for changes, expected in {
        "tree: Other": {"TruthMatch", "Preselect"},
        "samples: {mc: {rename: {a: b}}}": {"TruthMatch"},
        "samples: {mc: {truth_match: B_BKGCAT < 20}}": {"TruthMatch"},
        "samples: {mc: {weight: 2 * pid_weight}}": {*skims, "PostProcess"},
        "toy: {seed: 5}": {"GenerateToy"},
        "preselection: B_PT > 1 && B_IPCHI2 < 9": {"Preselect"},
        "selection: {2018: [trigger, K_ProbNNk > 0.9]}": {"Select"},
        "define: {mass: B_M + 1}": {"PostProcess"},
        "define: {unused: B_M + 1}": set(),
        "keep: [trigger]": {*skims, "PostProcess"},
        "event_id: [eventNumber]": {*skims, "PostProcess"},
        "candidates: all": {*skims, "ChooseCandidates"},
        "signal_window: [5200, 5350]": {"ChooseCut"},
        "blind: true": {"Preselect", "FitMass", "PlotSpectra"},
        "network: {sidebands: [[5400, 5600]]}": {"TrainingSet", "ChooseCut"},
        "network: {max_events: 500}": {"TrainingSet"},
        "network: {folds: 4}": {"TrainingSet", "TrainNetwork"},
        "network: {hidden_layers: [4]}": {"TrainNetwork"},
        "network: {epochs: 3}": {"TrainNetwork"},
        "network: {seed: 3}": {"TrainNetwork"},
        "network: {cut: {expected_signal: 9}}": {"ChooseCut"},
        "fit: {range: [5100, 5600]}": {"FitMass"},
        "fit: {signal: {n: 3}}": {"FitMass"},
        "fit: {background: chebyshev}": {"FitMass", "PlotFit"},
        "fit: {bins: 20}": {"FitMass"},
        "fit: {log_scale: true}": {"PlotFit"},
        "fit: {limit: signal_yield}": {"FitMass"},
        "fit: {categories: {a: nTracks < 99, b: nTracks > 99}}": {"FitMass"},
        "luminosity: {2018: 2}": {"FitMass"},
        "samples: {mc: {generated: 1e6}}": {"FitMass"},
        "samples: {mc: {mixture: true}}": {"MergeFiles"},
        "samples: {mc: {efficiency_weight: pid_weight}}": {"PostProcess"},
        "spectra: {nTracks: {bins: 5}}": {"PlotSpectra"},
        "units: {nTracks: x}": {"PlotSpectra"},
        "axes: {mass: m}": {"PlotFit", "PlotNetwork", "PlotSimulation"},
        "label: LHCb": {"PlotFit", "PlotNetwork", "PlotSimulation", "PlotSpectra"},
    }.items():
        now = settings(changes)
        assert {task.task_family for task in now.keys() & before.keys() if now[task] != before[task]} == expected, (
            changes
        )


def test_a_stage_counts_only_the_libraries_that_it_uses():
    """Or installing the scan's extra would rerun the analysis, and a new Matplotlib would refit."""
    from contrib.engine.tracking.task_code import Codebase
    from tasks.hep import classification, measurement, results, selection, toy_studies

    codebase = Codebase()
    for cls in (
        selection.Select,
        classification.Classify,
        measurement.FitMass,
        toy_studies.RunToys,
        results.FitResults,
    ):
        code = codebase.of(cls).found
        assert not {f"library {name}" for name in ("torch", "optuna", "sklearn", "matplotlib")} & code.units.keys()
        assert not code.imports_by_name
