"""The three pipelines of docs/from-snakemake.md."""

import collections
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def tutorial(project):
    shutil.copytree(Path(__file__).parents[2] / "examples/tutorial", project.path, dirs_exist_ok=True)
    project.run("python", "make_files.py")
    return project


def families(keys):
    return collections.Counter(key.partition("(")[0] for key in keys)


def test_basic(tutorial):
    del tutorial.env["PYTHONPATH"]
    tutorial.greenpipe("run", "--module", "basic", "All")
    assert families(tutorial.successes()) == {"Select": 12, "PostProcess": 12}
    lines = tutorial.read("scratch/mc/2018/post_processed/2.txt").splitlines()
    assert lines == ["scratch/mc/2018/events_2.txt", "pt > 500", "post-processed"]


@pytest.mark.slow
def test_truth_matched(tutorial):
    assert families(tutorial.ran("All", module="truth_matched")) == {"TruthMatch": 6, "Select": 12, "PostProcess": 12}
    tutorial.edit("config.yml", "is_signal == 1", "is_signal == 2")
    ran = tutorial.ran("All", module="truth_matched")
    assert len(ran) == 18
    assert all("sample=mc" in key for key in ran)


@pytest.mark.slow
def test_realistic(tutorial):
    assert len(tutorial.ran("Fit", module="realistic")) == 46
    assert "46 tasks ran" in tutorial.last.stdout
    assert sum("events_" in line for line in tutorial.read("results/fit.txt").splitlines()) == 12
    assert not list((tutorial / "scratch/MergeYears").iterdir())
    assert tutorial.ran("Fit", module="realistic") == set()
    tutorial.edit("src/process.py", '""]))', '"edited", ""]))')
    assert "--replace-protected" in tutorial.luigi("Fit", module="realistic", ok=False).stderr
