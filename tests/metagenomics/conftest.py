import pytest
from metagenomics.lab import Lab
from support.project import Project


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path / "mon étude")
    yield made
    made.close()


@pytest.fixture
def lab(project):
    return Lab(project)


@pytest.fixture
def real_lab(project, service):
    return Lab(project, service("biobakery")["BIOBAKERY_BIN"])
