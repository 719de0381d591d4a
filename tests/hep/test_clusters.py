"""The toy gives the same numbers wherever it runs."""

import pytest
from support import hep
from support.clusters import cluster_project
from support.project import Project

pytestmark = [pytest.mark.slow, pytest.mark.server]


def analysis():
    text = hep.small_toy()
    text["fit"]["toys"] = {"number": 10, "per_task": 5}
    return text


def numbers(project):
    found = hep.results(project)
    return found | {"provenance": found["provenance"]["inputs"]}


@pytest.mark.parametrize("cluster", ["slurm", "htcondor", pytest.param("ssh", marks=pytest.mark.long)])
def test_the_toy_gives_the_same_results_as_locally(cluster, service, tmp_path, local_results):
    with cluster_project(cluster, service, tmp_path) as project:
        hep.run(project, analysis(), "--cluster", cluster)
        assert numbers(project) == local_results
        rows = [row for row in hep.usage(project) if row["family"] not in ("FitResults", "ToyModel")]
        assert {row["cluster"] for row in rows} == {cluster}


@pytest.fixture(scope="module")
def local_results(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("local") / "project")
    hep.run(project, analysis())
    return numbers(project)
