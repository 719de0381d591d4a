"""The network scan: its models' guarantees, and its tasks."""

import importlib.util
import json
import os

import numpy as np
import pytest
from support import hep
from support.clusters import cluster_project
from support.project import wait_for

from tasks.hep.physics.events import hashed
from tasks.hep.physics.examples import Examples
from tasks.hep.physics.network import Classifier

HAS_EXTRA = all(map(importlib.util.find_spec, ("torch", "monotonicnetworks", "optuna")))
pytestmark = pytest.mark.skipif(not HAS_EXTRA, reason='needs pip install ".[scan]"')
HOLD_AFTER_THE_FIRST_TRIAL = """
    import os, time

    def replace(source, destination, replace=os.replace, **options):
        replace(source, destination, **options)
        if str(destination).endswith("fold_0.json"):
            time.sleep(3600)

    os.replace = replace
"""


def small_scan(*constants, **changes):
    text = hep.small_toy()
    text["scan"] |= {"lipschitz": list(constants), "trials": 2, "epochs": 2} | changes
    return text


@pytest.mark.parametrize(("robust", "directions"), [(True, [1, -1, 0]), (True, [0, 0, 0]), (False, [0, 0, 0])])
def test_an_exported_model_equals_pytorchs_and_keeps_its_promises(tmp_path, robust, directions):
    """The examples ask for a steep step, and for the opposite of both directions."""
    from tasks.hep.physics import lipschitz

    random = np.random.default_rng(1)
    features = random.normal(size=(3000, 3))
    is_signal = (np.sin(3 * features[:, 0]) - features[:, 0] + features[:, 1] + 2 * features[:, 2]) > 0
    experiment = lipschitz.Experiment(2.0, robust, directions, list("abc"), folds=2, trials=1, epochs=4, seed=1)
    fold = lipschitz.Fold(Examples(features, is_signal, np.ones(3000), hashed(np.arange(3000))), experiment, 0)
    net = fold.train(lipschitz.Architecture(2, 16, 0.05))
    Classifier(list("abc"), [net.exported(fold.scaling)]).save(tmp_path / "n.json")
    member = Classifier.load(tmp_path / "n.json").folds[0]

    here = random.normal(size=(20_000, 3)) * random.choice([1, 30], (20_000, 1))
    assert member.logits(here) == pytest.approx(net.logits(fold.scaling.applied(here)), abs=1e-3, rel=1e-4)
    slopes = np.array(
        [(member.logits(here + step) - member.logits(here)) / 0.01 for step in np.diag(member.scaling.widths) * 0.01]
    )
    there = here + random.normal(size=here.shape)
    distance = (abs(there - here) / member.scaling.widths).sum(axis=1)
    steepest = max(abs(slopes).max(), (abs(member.logits(there) - member.logits(here)) / distance).max())
    assert (steepest <= 2.0001) == robust
    assert steepest > 0.9
    assert (slopes[0].min() > -1e-4) == (slopes[1].max() < 1e-4) == any(directions)


def test_a_resumed_study_equals_an_unbroken_one(tmp_path):
    from tasks.hep.physics.study import search

    tried = []

    def loss(values):
        if len(tried) == 4 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            raise KeyboardInterrupt
        tried.append(values)
        return values["depth"] + values["learning_rate"]

    with pytest.raises(KeyboardInterrupt):
        search(loss, 6, 1, str(tmp_path / "a.json"))
    resumed = search(loss, 6, 1, str(tmp_path / "a.json"))
    assert len(tried) == 6
    assert resumed == search(loss, 6, 1, str(tmp_path / "b.json"))
    assert resumed != search(loss, 6, 2, str(tmp_path / "c.json"))


def test_without_the_extra_the_task_says_what_to_install(project):
    project.write("sitecustomize.py", "import sys\nsys.modules['optuna'] = None\n")
    said = project.luigi("NetworkScan", ok=False).text
    assert 'needs optuna. In greenpipe\'s folder: pip install ".[scan]"' in said
    assert not (project / "scratch").exists()


@pytest.mark.slow
@pytest.mark.long
def test_the_scan_resumes_grows_protects_and_feeds_the_fit(project):
    text = small_scan(10)
    hep.save(project, text)
    project.write("sitecustomize.py", HOLD_AFTER_THE_FIRST_TRIAL)
    running = project.start("luigi", "--module", "tasks", "NetworkScan", "--config", "analysis.yml")
    wait_for(lambda: list(project.path.glob("scratch/**/unfinished-*/fold_0.json")), 300)
    running.process.terminate()  # a test run in the background inherits an ignored SIGINT
    running.wait(ok=False)
    (project / "sitecustomize.py").unlink()
    hep.run(project, task="NetworkScan")
    assert "Resuming after 1 finished" in next(project.path.glob("logs/OptimiseArchitecture/*.log")).read_text()
    assert not os.stat(project / "results/network_scan/lambda_10/trained_model.pt").st_mode & 0o222
    assert not list(project.path.glob("scratch/**/training_results.root"))

    text["scan"]["lipschitz"] = [0.5, 10]
    ran = hep.run(project, text, task="NetworkScan")
    assert [key for key in ran if "lambda_10" in key] == []
    assert "TrainModel" in hep.families(ran)
    found = hep.results(project, "results/network_scan.yml")
    assert [point["lipschitz"] for point in found["points"]] == [0.5, 10]
    assert [fold["lipschitz"] for fold in found["best"]] == [10, 10]
    assert (
        json.loads(project.read("results/network_scan/best_network.json"))["folds"]
        == json.loads(project.read(found["points"][1]["network"]))["folds"]
    )
    for name in ("network_scan.png", "network_scan/lambda_0.5/response.png"):
        assert (project / "results" / name).read_bytes().startswith(b"\x89PNG")

    text["network"]["model"] = "scan"
    assert not {"TrainModel", "TrainNetwork", "OptimiseArchitecture"} & hep.families(hep.run(project, text))
    found = hep.results(project)
    assert found["network"]["lipschitz"] == [10, 10]
    assert found["network"]["auc"] > 0.92
    assert max(abs(hep.pull(found, name)) for name in ("signal_yield", "background_yield", "mean", "sigma")) < 3

    model = (project / "results/network_scan/lambda_10/trained_model.pt").read_bytes()
    text["scan"] |= {"lipschitz": [10], "trials": 1}
    hep.run(project, text, task="NetworkScan", ok=False)
    assert "--replace-protected" in project.last.text
    assert (project / "results/network_scan/lambda_10/trained_model.pt").read_bytes() == model


@pytest.mark.slow
@pytest.mark.server
@pytest.mark.long
def test_on_slurm_only_training_goes_to_the_gpu_partition(service, tmp_path):
    with cluster_project("slurm", service, tmp_path) as project:
        project.write("luigi.cfg", "[slurm]\npartition = submit\ngpu_partition = submit-gpu\n")
        hep.run(project, small_scan(10, trials=1), "--cluster", "slurm", task="NetworkScan")
        jobs = {(row["family"], row["job"]) for row in hep.usage(project) if row["cluster"] == "slurm"}

        def partition(job):
            return wait_for(lambda: project.run("sacct", "-j", job, "-XnP", "-o", "Partition").stdout.strip())

        used = {(family, partition(job)) for family, job in jobs}
        assert {family for family, name in used if name == "submit-gpu"} == {"OptimiseArchitecture", "TrainModel"}
        assert {family for family, name in used if name == "submit"} >= {"Select", "ExportModel", "PlotResponse"}
        assert not {("OptimiseArchitecture", "submit"), ("TrainModel", "submit")} & used
        assert hep.results(project, "results/network_scan.yml")["points"][0]["auc"] > 0.9
