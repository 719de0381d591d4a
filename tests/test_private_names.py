"""The private names of other libraries that we use, Luigi's aside. setup.cfg bounds each library's version."""

import inspect
import os

import pytest


def test_os_environ_keeps_its_bytes_in_a_dict(monkeypatch):
    monkeypatch.setenv("A_VARIABLE", "é")
    assert os.environb._data[b"A_VARIABLE"] == "é".encode()


def test_s3fs_makes_any_call_and_shows_whether_it_has_credentials(monkeypatch):
    import s3fs

    assert list(inspect.signature(s3fs.S3FileSystem._call_s3).parameters)[:2] == ["self", "method"]
    system = s3fs.S3FileSystem(key="a", secret="b", skip_instance_cache=True)
    assert system.s3._request_signer._credentials.access_key == "a"


def test_fsspec_xrootd_keeps_its_client_where_we_replace_it():
    module = pytest.importorskip("fsspec_xrootd")
    assert "self._myclient = " in inspect.getsource(module.XRootDFileSystem.__init__)


def test_paramiko_lets_us_keep_many_requests_in_flight():
    import paramiko

    for name in ("_async_request", "_read_response", "_convert_status"):
        assert callable(getattr(paramiko.SFTPClient, name))
    assert paramiko.SFTPAttributes._from_msg(paramiko.Message(bytes(4))).st_size is None
