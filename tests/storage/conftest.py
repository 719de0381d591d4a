"""Each server as a `Place`: a folder of the test's own, with a way to see and change it that avoids our code."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.relay import Relay

from contrib.storage import catalogue, servers


class FolderPlace:
    def __init__(self, url, folder, env):
        self.url, self.folder, self.env = url, Path(folder), env
        self.folder.mkdir()
        self.folder.chmod(0o777)

    def write(self, name, data):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        for path in (file, *file.parents[: name.count("/")]):
            path.chmod(0o777)

    def age(self):
        """Spares a test the wait for the server's clock to tick."""
        for file in self.folder.rglob("*"):
            os.utime(file, (file.stat().st_mtime - 100,) * 2)

    def read(self, name):
        return (self.folder / name).read_bytes()

    def delete(self, name):
        (self.folder / name).unlink()

    def everything(self):
        """Every file, and every trace of an upload."""
        found = [path for path in self.folder.rglob("*") if path.is_file() or path.name.startswith(".")]
        return sorted(str(path.relative_to(self.folder)) for path in found)

    def close(self):
        shutil.rmtree(self.folder)


class BucketPlace:
    def __init__(self, name, env):
        import botocore.session

        self.url, self.env, self.bucket = f"s3://{name}", env, name
        self.client = botocore.session.get_session().create_client(
            "s3",
            region_name=env["AWS_DEFAULT_REGION"],
            endpoint_url=env["AWS_ENDPOINT_URL"],
            aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
        )
        self.client.create_bucket(Bucket=name)

    def write(self, name, data):
        self.client.put_object(Bucket=self.bucket, Key=name, Body=data)

    def age(self):
        pass

    def read(self, name):
        return self.client.get_object(Bucket=self.bucket, Key=name)["Body"].read()

    def delete(self, name):
        self.client.delete_object(Bucket=self.bucket, Key=name)

    def _keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        return [item["Key"] for page in pages for item in page.get("Contents", ())]

    def _uploads(self, key):
        return self.client.list_multipart_uploads(Bucket=self.bucket, Prefix=key).get("Uploads", ())

    def everything(self):
        # With no prefix, MinIO gives the uploads of every bucket.
        uploads = [upload for key in {other["Key"] for other in self._uploads("")} for upload in self._uploads(key)]
        return sorted([*self._keys(), *(f".upload of {upload['Key']}" for upload in uploads)])

    def close(self):
        for key in self._keys():
            self.delete(key)
        self.client.delete_bucket(Bucket=self.bucket)


@pytest.fixture
def place_on(service, project, monkeypatch):
    made = []

    def make(scheme, service=service):
        name = f"test-{uuid.uuid4().hex[:12]}"
        if scheme == "s3":
            place = BucketPlace(name, service("minio"))
        elif scheme == "root":
            env = service("xrootd")
            place = FolderPlace(f"{env['XROOTD_URL']}/{name}", f"{env['XROOTD_DATA']}/{name}", {})
        else:
            env = service("sshd")
            folder = f"/var/tmp/greenpipe-{name}"
            place = FolderPlace(f"sftp://node1{folder}", folder, {})
            project.write("luigi.cfg", f"[storage]\nssh_config = {env['SSH_TEST_CONFIG']}\n")
            monkeypatch.setattr("contrib.storage.openssh.storage", lambda: _settings(ssh_config=env["SSH_TEST_CONFIG"]))
        project.env.update(place.env)
        for variable, value in place.env.items():
            monkeypatch.setenv(variable, value)
        project.env["PLACE"] = place.url
        made.append(place)
        return place

    yield make
    project.close()
    for place in made:
        place.close()


@pytest.fixture
def relay_to(project, service):
    """Puts a relay between the project's runs and a place."""
    with contextlib.ExitStack() as cleanup:

        def make(place):
            if place.url.startswith("sftp"):
                env = service("sshd")
                port, config = env["SSH_TEST_PORT"], Path(env["SSH_TEST_CONFIG"]).read_text()
            else:
                port = urlsplit(place.env.get("AWS_ENDPOINT_URL", place.url)).port
            relay = cleanup.enter_context(contextlib.closing(Relay(port)))
            for name in project.env.keys() & {"PLACE", "AWS_ENDPOINT_URL"}:
                project.env[name] = project.env[name].replace(f":{port}", f":{relay.port}")
            if place.url.startswith("sftp"):
                key = Path(env["SSH_TEST_KNOWN_HOSTS"]).read_text().partition(" ")[2]
                hosts = project.write("known_hosts", f"[127.0.0.1]:{relay.port} {key}")
                project.write("ssh_config", f"Port {relay.port}\nUserKnownHostsFile {hosts}\n{config}")
                project.write("luigi.cfg", "[storage]\nssh_config = ssh_config\n")
            return relay

        yield make


def _settings(**values):
    from contrib.storage.settings import storage

    return storage(**values)


@pytest.fixture(params=[pytest.param(scheme, marks=pytest.mark.server) for scheme in ("s3", "root", "sftp")])
def place(request, place_on):
    return place_on(request.param)


@pytest.fixture(autouse=True)
def _no_connections_or_credentials_from_elsewhere(monkeypatch, tmp_path, project):
    monkeypatch.setattr(servers, "_opened", {})
    catalogue.forget()
    absent = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "KRB5CCNAME", "X509_USER_PROXY", "BEARER_TOKEN_FILE")
    for name in absent:
        monkeypatch.setenv(name, str(tmp_path / "absent"))
        project.env[name] = str(tmp_path / "absent")
    (tmp_path / "tmp").mkdir()
    project.env["TMPDIR"] = str(tmp_path / "tmp")
