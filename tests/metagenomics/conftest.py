import pytest
from metagenomics.lab import Lab


@pytest.fixture
def project_name():
    return "mon étude"


@pytest.fixture
def lab(project):
    return Lab(project)


@pytest.fixture
def real_lab(project, service):
    return Lab(project, service("biobakery")["BIOBAKERY_BIN"])
