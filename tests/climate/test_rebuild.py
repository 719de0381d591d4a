"""Rebuild orders the analyses, and does no more than order them."""

import random

import pytest
from climate.observations import by_station, expected, random_observations, result, write

FOUND = random_observations(random.Random(8))
PHYSICS = """
import os

import luigi

from contrib import File, Task


class Fit(Task):
    def requires(self):
        return File("events")

    def output(self):
        return luigi.LocalTarget("fit")

    def run(self):
        self.shell("sleep 0.5; grep good {input} > {output}")
"""


def configure(project, analyses, source="source = dly"):
    project.write("physics.py", PHYSICS)
    project.write("events", "good")
    write(project / "dly", by_station(FOUND))
    project.write("luigi.cfg", f"[Rebuild]\nanalyses = {analyses}\n[TemperatureRange]\n{source}\n")


def families(keys):
    return {key.partition("(")[0] for key in keys} - {"TemperatureRange", "Rebuild"}


@pytest.mark.slow
def test_the_reduction_comes_last_and_depends_on_no_physics(project):
    configure(project, "TemperatureRange, physics.Fit")
    project.luigi("Rebuild", "--workers", "8")
    started = {key.partition("(")[0]: start for key, (_, start) in project.successes().items()}
    assert started["Fit"] + 0.5 < started["ScanStations"] < started["RangeTable"]
    assert result(project, "dly") == expected(FOUND)

    project.write("events", "good, and more")
    assert project.ran("TemperatureRange") == set()
    assert families(project.ran("Rebuild")) == {"Fit"}

    project.write("events", "bad")
    min(project.path.glob("dly/*")).unlink()
    assert families(project.ran("Rebuild", ok=False)) == {"ScanStations", "RangeTable", "RangePlot"}
    assert len(result(project, "dly")) == len(expected(FOUND)) - 1


@pytest.mark.parametrize(
    ("analyses", "source", "message"),
    [
        ("physics.Fit TemperatureRange", "", "TemperatureRange would run on generated data, beside Fit"),
        ("Metagenomics TemperatureRange", "source = dly", "Metagenomics would run on generated data, beside Temp"),
        ("TemperatureRang", "source = dly", "Did you mean 'TemperatureRange'"),
    ],
)
def test_a_list_that_cannot_be_run(project, analyses, source, message):
    configure(project, analyses, source)
    project.write("metagenomics.yml", "generated: true")
    assert message in project.luigi("Rebuild", ok=False).text
    assert not (project / "results").exists()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["", "source = dly"])
def test_with_no_list_the_demonstrations_run_but_never_beside_real_data(project, source):
    configure(project, "", source)
    project.edit("luigi.cfg", "analyses = \n", "")
    planned = project.luigi("Rebuild", "--dry-run").text
    assert "RangeTable" in planned
    assert ("FitResults" in planned) == ("GenerateStations" in planned) == (not source)


def test_an_empty_list_runs_no_analysis(project):
    configure(project, "", source="")
    assert families(project.ran("Rebuild")) == set()
    assert not (project / "results").exists()
