import functools
import http.server
import threading

import pytest
from support.data import Data
from support.project import Project

from contrib.repos import Store


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path / "mes données")
    monkeypatch.chdir(made.path)
    yield made
    made.close()


@pytest.fixture
def data(project):
    """The command, in a folder whose store has the repo `raw`."""
    command = Data()
    command("create repo raw")
    return command


@pytest.fixture
def store(data):
    with Store(quiet=True) as opened:
        yield opened


@pytest.fixture
def web(project):
    """The address at which the project's folder is served."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=project.path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
