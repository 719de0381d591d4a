"""Servers as real sites set them up: an XRootD redirector, Ceph, buckets that cannot be listed, and signed URLs."""

import hashlib
import http.server
import shutil
import threading
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from contrib.errors import UserError
from contrib.storage import access

FLOW = """
import os
from contrib import File, Task, directory, target
from contrib.storage import access

PLACE = os.environ["PLACE"]

class Join(Task):
    def requires(self):
        named = [File(f"{PLACE}/in/{number}") for number in range(10)]
        return [*named, *(File(entry.location) for entry in access.glob(f"{PLACE}/in/*/*"))]

    def output(self):
        return target(f"{PLACE}/joined")

    def run(self):
        self.shell("cat {input} > {output}")

class Spread(Task):
    def requires(self):
        return Join()

    def output(self):
        return directory(f"{PLACE}/spread")

    def run(self):
        self.shell("split -b 2 -d {input} {output}/")

class Copy(Task):
    def requires(self):
        return File(f"{PLACE}/in")

    def output(self):
        return target(f"{PLACE}/out")

    def run(self):
        self.shell("cp {input} {output}")
"""


@pytest.mark.server
def test_files_spread_over_the_servers_behind_a_redirector(project, service):
    env = service("xrootd-cluster")
    name = f"test-{uuid.uuid4().hex[:12]}"
    disks = [Path(env["XROOTD_CLUSTER_HOME"], server, "data", name) for server in ("server1", "server2")]
    project.write("flow.py", FLOW)
    project.env["PLACE"] = f"{env['XROOTD_CLUSTER_URL']}/{name}"
    run = [*env["XROOTD_CLUSTER_ENTER"].split(), "luigi", "--module", "flow", "Spread"]

    def stored(pattern):
        return [file.read_text() for file in sorted((f for d in disks for f in d.glob(pattern)), key=lambda f: f.name)]

    try:
        for disk, letter in zip(disks, "ab", strict=True):
            (disk / "in" / letter).mkdir(parents=True)
            (disk / "in" / letter / "only-here").write_text(letter)
            (disk / "joined").write_text("an old replica")
            disk.chmod(0o777)
        for number in range(10):
            (disks[number % 2] / "in" / str(number)).write_text(str(number))
        project.run(*run)
        assert stored("joined") == ["0123456789ab"]
        assert "".join(stored("spread/*")) == "0123456789ab"
        (disks[1] / "in/b/only-here").unlink()
        (disks[0] / "in/a/only-here").unlink()
        project.run(*run)
        assert "".join(stored("spread/*")) == "0123456789"
        assert "Nothing to do" in project.run(*run).text
        assert not [trace for disk in disks for trace in disk.glob(".*")]
    finally:
        for disk in disks:
            shutil.rmtree(disk)


class _StrictBucket(http.server.BaseHTTPRequestHandler):
    """Like Ceph it refuses checksums. Like Amazon, it answers 403 for a missing key if the user may not list."""

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {
            "Content-Length": len(body),
            "ETag": f'"{hashlib.md5(body).hexdigest()}"',
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def refuse(self, status=403, code="AccessDenied"):
        self.answer(status, f"<Error><Code>{code}</Code></Error>".encode())

    def do_GET(self):
        if self.path in self.server.files:
            self.answer(200, self.server.files[self.path])
        else:
            self.refuse()

    do_HEAD = do_GET

    def do_DELETE(self):
        self.refuse()

    def do_POST(self):
        if not self.server.may_put:
            return self.refuse()
        self.answer(200, b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if any("checksum" in name.lower() for name in self.headers):
            return self.refuse(411, "MissingContentLength")
        assert self.headers["X-Amz-Content-SHA256"] == hashlib.sha256(body).hexdigest()
        self.server.files[self.path] = body
        self.answer(200, ETag=f'"{hashlib.md5(body).hexdigest()}"')

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    started = []

    def start(handler):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        started.append(server)
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.mark.slow
def test_a_bucket_that_takes_no_checksums_and_allows_only_get_and_put(project, serve):
    bucket = serve(_StrictBucket)
    bucket.files, bucket.may_put = {}, False
    project.write("flow.py", FLOW)
    project.env |= {"PLACE": "s3://lab", "AWS_ENDPOINT_URL": bucket.url, "AWS_EC2_METADATA_DISABLED": "true"}
    project.env |= {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key", "AWS_DEFAULT_REGION": "us-east-1"}
    assert "s3://lab/out: the server refused (AccessDenied)" in project.luigi("Copy", module="flow", ok=False).text
    assert not (project / "logs/Copy").exists()
    bucket.may_put = True
    assert "s3://lab/in does not exist, or you may not read it" in project.luigi("Copy", module="flow", ok=False).text
    bucket.files["/lab/in"] = b"data"
    project.luigi("Copy", module="flow")
    assert bucket.files["/lab/out"] == b"data"
    project.env |= {"AWS_ACCESS_KEY_ID": "renewed", "AWS_SECRET_ACCESS_KEY": "renewed", "UNRELATED": "1"}
    assert "Nothing to do" in project.luigi("Copy", module="flow").text


SIGNED = "/a%2Fb%3Ac/%7Ed?X-Amz-Credential=id%2F2024%2Fs3&Signature=a%2Bb%3D&time=10%3A30"


class _Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        target = {"/signed": SIGNED, "/spaces": "/two words", "/loop": "/loop", "/local": "file:///etc/passwd"}
        redirect = target.get(urlsplit(self.path).path)
        self.send_response(302 if redirect else 200)
        self.send_header("Location", redirect or "")
        self.send_header("Content-Length", len(self.path))
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass


def test_a_url_reaches_the_server_as_it_was_signed(serve):
    site = serve(_Echo).url
    sent = {SIGNED: SIGNED, "/signed": SIGNED, "/spaces": "/two%20words", "/é 100%#part": "/%C3%A9%20100%25"}
    for typed, received in sent.items():
        assert access.read_bytes(site + typed).decode() == received
    for typed in ("/loop", "/local"):
        with pytest.raises(UserError, match="not a URL that leads to a file"):
            access.read_bytes(site + typed)


def test_removing_for_good(place):
    if place.url.startswith("s3"):
        place.client.put_bucket_versioning(Bucket=place.bucket, VersioningConfiguration={"Status": "Enabled"})
    for name in ("a/x", "a/x", "a/deep/y", "ab"):
        place.write(name, b"reads")
    access.remove(f"{place.url}/a")
    assert place.everything() == ["ab"]
    for _ in range(2):
        access.remove(f"{place.url}/ab")
    assert place.everything() == []
    if place.url.startswith("s3"):
        assert not {"Versions", "DeleteMarkers"} & place.client.list_object_versions(Bucket=place.bucket).keys()


@pytest.mark.parametrize("url", ["repo://raw@master/a", "http://127.0.0.1/a", "s3://bucket/"])
def test_what_cannot_be_removed_for_good(url):
    with pytest.raises(UserError, match=r"for good|whole server"):
        access.remove(url)
