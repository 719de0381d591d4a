"""Analysis files and ntuples for the particle-physics tests."""

import copy
import csv

import numpy as np
import uproot
import yaml

from tasks.hep import reading, validation
from tasks.hep.analysis import toy_file
from tasks.hep.fitter.building import layout_of
from tasks.hep.physics import toy
from tasks.hep.schema import Toy

PLAIN = {"samples": {"data": "ntuples/*.root"}, "fit": {"observable": "B_M", "range": [5000, 5700]}}


def small_toy(**changes):
    """The built-in toy's analysis, with one small file for each of its samples."""
    with open(toy_file()) as file:
        text = yaml.load(file, yaml.CSafeLoader)
    text |= {"years": [2018], "toy": {"seed": 1, "files": 1, "signal": 700, "background": 12000, "simulation": 3000}}
    text["network"] |= {"folds": 2, "epochs": 8, "cut": {"figure_of_merit": "significance", "expected_signal": 600}}
    return text | {"spectra": []} | copy.deepcopy(changes)


def document(text):
    """A checked document, from a dict or from YAML."""
    found = reading.typed(reading.spelled_out(yaml.safe_load(text) if isinstance(text, str) else text), "a.yml")
    assert not list(validation.faults(found))
    return found


def layout(fit="", **keys):
    """The model of a fit section, in the mass range of the toy unless it says otherwise."""
    text = {"samples": {"data": "a.root"}, "fit": PLAIN["fit"] | (yaml.safe_load(fit) or {})} | keys
    return layout_of(document(text), [], None)


def peak(random, size, mean=5280, sigma=20):
    return random.normal(mean, sigma, size)


def slope(random, size):
    return toy.exponential(random, size, -0.002, 5000, 5700)


def write_events(path, first=0, **columns):
    """A file in which each candidate is an event, unless `eventNumber` is given."""
    size = len(next(iter(columns.values())))
    write_tree(path, {"runNumber": np.ones(size, int), "eventNumber": first + np.arange(size)} | columns)


def assert_near(measured, truth, sigmas=3):
    assert abs(measured["value"] - truth) < sigmas * measured["error"], measured


def refusal(project, text):
    """What a run says that must fail with a message and no result."""
    run(project, text, ok=False)
    assert "Traceback" not in project.last.text
    assert not (project / "results/fit_results.yml").exists()
    return project.last.text


def save(project, text, name="analysis.yml"):
    project.write(name, text if isinstance(text, str) else yaml.safe_dump(text, sort_keys=False, allow_unicode=True))


def run(project, text=None, *flags, task="FitResults", ok=True):
    """Save the analysis and run it. Gives the keys of the tasks that ran."""
    if text is not None:
        save(project, text)
    return project.ran(task, "--config", "analysis.yml", *flags, ok=ok)


def families(keys):
    return {key.partition("(")[0] for key in keys}


def results(project, name="results/fit_results.yml"):
    return yaml.safe_load(project.read(name))


def pull(found, name):
    parameter = found["parameters"][name]
    return (parameter["value"] - found["toy_truth"][name]) / parameter["error"]


def candidates(sample="data", seed=1, signal=400, background=2000):
    return next(toy.generate(Toy(seed, 1, signal, background, signal), sample, "", seed))


def write_tree(path, columns, tree="DecayTree"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w+b") as stream, uproot.recreate(stream) as file:
        file.mktree(tree, {name: np.asarray(values).dtype for name, values in columns.items()}).extend(columns)


def read_tree(path):
    with open(path, "rb") as stream:
        return uproot.open(stream)["DecayTree"].arrays(library="np")


def usage(project):
    return list(csv.DictReader(project.greenpipe("usage").stdout.splitlines(), delimiter="\t"))
