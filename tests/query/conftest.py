import pytest
from support.queries import write_events

from contrib.query import Dataset


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """The cache lies under the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def events(tmp_path_factory):
    return Dataset(write_events(tmp_path_factory.mktemp("data") / "événements 1.root"))


@pytest.fixture
def small_parts(monkeypatch):
    """A few events then span several parts and chunks."""
    monkeypatch.setattr("contrib.query.files.PART_ROWS", 5)


@pytest.fixture
def hep(reference_data):
    return reference_data / "hep"
