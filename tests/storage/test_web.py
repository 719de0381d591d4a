import http.server
import os
import random
import shutil
import ssl
import subprocess
import threading

import pytest

from contrib.errors import UserError
from contrib.storage import access

DATA = random.Random(0).randbytes(300_000)


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.logins.append(self.headers.get("Authorization"))
        if self.path not in site.files or site.faults:
            return self.send_error(site.faults.pop() if site.faults else 404)
        whole = body = site.files[self.path]
        ranged = site.has_ranges and "Range" in self.headers
        self.send_response(206 if ranged else 200)
        if ranged:
            start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            body = whole[start : end + 1]
            self.send_header("Content-Range", f"bytes {start}-{end}/{len(whole)}")
            self.send_header("ETag", f'"{hash(whole)}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        site.sent += len(body)
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.faults, server.logins, server.has_ranges, server.sent = {"/a": DATA}, [], [], True, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.socket.listen(64)
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_ranges", [True, False])
def test_reading_and_stamps_with_and_without_ranges_and_etags(site, has_ranges):
    site.has_ranges, ranges = has_ranges, [(200_000, 200_010), (5, 50)]
    assert access.read_ranges(f"{site.url}/a", ranges) == [DATA[start:stop] for start, stop in ranges]
    assert (site.sent < 40_000) == has_ranges
    before = access.stat(f"{site.url}/a")
    site.files["/a"] = DATA[::-1]
    assert access.stat(f"{site.url}/a").stamp != before.stamp


def test_passing_faults_are_retried_and_refusals_are_not(site):
    site.faults = [503]
    assert access.read_bytes(f"{site.url}/a") == DATA
    site.faults = [401, 401]
    with pytest.raises(UserError, match="the login was refused"):
        access.read_bytes(f"{site.url}/a")
    assert site.faults.pop()
    assert access.stat(f"{site.url}/b") is None


FETCH = """
    class Fetch(Task):
        to = luigi.Parameter(default="fetched")

        def requires(self):
            return [File(os.environ["SITE"] + name) for name in ("/x%20y.txt?v=1", "/x%20y.txt?v=2")]

        def output(self):
            return contrib.target(self.to)

        def run(self):
            self.shell("(cat {input}; basename {input[0]}) > {output}")
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_https_inputs(site, flow, project):
    key, certificate = project / "key", project / "certificate"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    subprocess.run(["openssl", "req", "-x509", "-nodes", *curve, *subject], check=True, capture_output=True)
    context, accept = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), site.get_request
    context.load_cert_chain(certificate, key)
    site.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), None)
    site.files = {"/x%20y.txt?v=1": b"one\n", "/x%20y.txt?v=2": b"two\n"}
    project.env.update(SITE=site.url.replace("http", "https"), BEARER_TOKEN="secret")
    flow.define(FETCH)
    [line] = flow.run("Fetch", ok=False).text.splitlines()
    assert "its certificate is not trusted" in line

    project.env["SSL_CERT_FILE"] = os.fspath(certificate)
    flow.run("Fetch")
    assert project.read("fetched") == "one\ntwo\nx y.txt\n"
    assert set(site.logins) == {None}
    assert not flow.ran("Fetch", "--storage-token-hosts", "127.0.0.1")
    assert site.logins[-1] == "Bearer secret"
    [line] = flow.run("Fetch", "--to", project.env["SITE"] + "/made", ok=False).text.splitlines()
    assert "can only be read" in line


def test_a_url_s_signature_is_kept_out_of_errors_and_the_journal(site, flow, project):
    site.files = {"/a?X-Amz-Signature=hunter2": b"one\n"}
    project.env["SITE"] = site.url
    flow.define(FETCH.replace('"/x%20y.txt?v=1", "/x%20y.txt?v=2"', '"/a?X-Amz-Signature=hunter2",'))
    flow.run("Fetch")
    assert not flow.ran("Fetch")
    assert project.read("fetched") == "one\na\n"
    assert "hunter2" not in project.read(".greenpipe/journal")
    with pytest.raises(UserError, match=r"/b\?sig=\*\*\* does not exist"):
        access.read_bytes(f"{site.url}/b?sig=hunter2")


@pytest.mark.slow
def test_many_inputs_are_checked_together(site, flow, project):
    site.files = {f"/{index}": b"%d\n" % index for index in range(100)}
    project.env["SITE"] = site.url
    flow.define(FETCH.replace('("/x%20y.txt?v=1", "/x%20y.txt?v=2")', 'map("/{}".format, range(100))'))
    flow.run("Fetch")
    assert project.read("fetched").split() == [*map(str, range(100)), "0"]
    assert len(site.logins) < 4 * 100  # before the task, for it, and after it
    site.files["/70"] = b"new\n"
    assert "/70 changed" in flow.run("Fetch", "--dry-run").text
    del site.files["/30"]
    assert flow.run("Fetch", ok=False).text.count("/30 does not exist") == 1


def test_netrc_and_proxies_are_used(site, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine archive.invalid login ada password secret")
    site.files["http://archive.invalid/a"] = b"by proxy"
    for name, value in {"NETRC": str(tmp_path / "netrc"), "http_proxy": site.url, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    assert access.read_bytes("http://archive.invalid/a") == b"by proxy"
    assert access.read_bytes(f"{site.url}/a") == DATA
    assert site.logins == ["Basic YWRhOnNlY3JldA==", None]


def test_an_input_that_changes_after_it_was_fetched_is_noticed_in_the_same_run(site, flow, project):
    class Changing(dict):
        def __getitem__(self, name):
            return b"new\n" if name == "/7" and (project / "fetched-once").exists() else super().__getitem__(name)

    site.files = Changing({f"/{index}": b"%d\n" % index for index in range(40)} | {"/40": DATA})
    project.env["SITE"] = site.url
    task = FETCH.replace('("/x%20y.txt?v=1", "/x%20y.txt?v=2")', 'map("/{}".format, range(41))')
    flow.define(task.replace("(cat {input}; basename {input[0]}) > {output}", "cat {input} > {output}; > fetched-once"))
    flow.run("Fetch")
    assert (project / "fetched").read_bytes() == b"".join(site.files[f"/{index}"] for index in range(41))
    assert b"\nnew\n" in (project / "fetched").read_bytes()
