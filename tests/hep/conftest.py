import pytest
import threadpoolctl


@pytest.fixture(autouse=True)
def _one_thread():
    """As in a task. On small arrays, spinning BLAS threads cost far more than they give."""
    with threadpoolctl.threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    """Compiled cuts are cached under the current folder."""
    monkeypatch.chdir(tmp_path)
