"""A repo store's backups and files on each kind of server."""

import os

from support.data import Data


def test_a_backup_on_a_server_is_incremental_and_restores(place, project, monkeypatch):
    monkeypatch.chdir(project.path)
    data, large = Data(), os.urandom(300_000).hex()
    data("create repo raw")
    data.put("raw@master:d/large", large)
    data(f"backup {place.url}/saved")
    data.put("raw@master:d/small", "new")
    assert "3 files" in data(f"backup {place.url}/saved")
    assert len(data.raw(f"list backup {place.url}/saved")) == 2
    data(f"--store again restore {place.url}/saved")
    data(f"--store again get file raw@master:/ -r -o {place.url}/copy")
    assert (place.read("copy/d/large").decode(), place.read("copy/d/small")) == (large, b"new")
    assert not list(project.path.glob("*:"))
