"""The climate and metagenomics projects of an earlier release go on working."""

import random

import pytest
from climate.observations import by_station, expected, random_observations, result, write
from metagenomics.lab import Lab

pytestmark = pytest.mark.slow


def test_a_climate_project_is_brought_up_to_date(release, project):
    found = random_observations(random.Random(1))
    write(project / "dly", by_station(found))
    with release.in_use(project):
        project.luigi("TemperatureRange", "--source", "dly")
    project.luigi("TemperatureRange", "--source", "dly")
    assert result(project, "dly") == expected(found)
    assert project.ran("TemperatureRange", "--source", "dly") == set()


def test_a_sample_that_an_earlier_release_made_can_be_withdrawn(release, project):
    lab = Lab(project)
    lab.add("A")
    lab.add("donor7")
    lab.config["upload"] = "archive"
    with release.in_use(project):
        project.luigi(*lab.command())
    del lab.config["upload"]
    lab.command()
    project.greenpipe("withdraw", "donor7", "--config", "study.yml", "--yes")
    assert lab.files_holding("donor7") == [project / "study.withdrawn.txt"]
    assert [path.name for path in (project / "archive/samples").iterdir()] == ["A"]
    assert lab.result("samples/A/genefamilies.tsv").exists()
