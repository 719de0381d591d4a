"""Kerberos against a real KDC and a real XRootD server, grid proxies, and bearer tokens."""

import base64
import contextlib
import datetime
import json
import math
import os
import random
import subprocess
import textwrap
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.clusters import cluster_project
from support.flow import Flow
from support.project import wait_for
from support.servers import free_port

from contrib.storage.credentials import KINDS


def token(expires):
    return b"e30." + base64.urlsafe_b64encode(json.dumps({"exp": expires}).encode()).rstrip(b"=") + b".signature"


def proxy(expires):
    """As in a real one: a short-lived certificate, its key, and the user's own certificate."""
    key, name, parts = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test"), []
    for end in (expires, expires + 10**7):
        dates = [datetime.datetime.fromtimestamp(moment, datetime.UTC) for moment in (0, end)]
        certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, hashes.SHA256())
        parts.append(certificate.public_bytes(serialization.Encoding.PEM))
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).join(parts)


@pytest.fixture
def kinit(own_servers, project, service):
    """A realm of the test's own. Its XRootD server takes nothing but Kerberos."""
    service("xrootd")
    home, address = own_servers.home, f"127.0.0.1:{free_port()}"
    config = f"""
        [libdefaults]
        default_realm = TEST
        dns_lookup_kdc = false
        dns_canonicalize_hostname = false
        udp_preference_limit = 1
        [realms]
        TEST = {{
            kdc = {address}
            kdc_listen = ""
            kdc_tcp_listen = {address}
            database_name = {home}/principals
            key_stash_file = {home}/stash
        }}
    """
    (home / "krb5.conf").write_text(textwrap.dedent(config))
    variables = dict.fromkeys(["KRB5_CONFIG", "KRB5_KDC_PROFILE"], str(home / "krb5.conf"))
    project.env.update(variables, PATH=project.env["PATH"] + ":/usr/sbin")
    project.run("kdb5_util", "create", "-s", "-P", "master")
    for name in ("user", "xrootd/server"):
        project.run("kadmin.local", "addprinc", "-randkey", name)
        project.run("kadmin.local", "ktadd", "-k", home / "keytab", name)
    (home / "keytab").chmod(0o644)
    secured = f"xrootd.seclib default\nsec.protocol krb5 {home}/keytab xrootd/server@TEST"
    own_servers.env.update(variables, XROOTD_CONFIG=secured, KRB5RCACHETYPE="none")
    project.start("krb5kdc", "-n")

    def log_in(*options):
        command = ["kinit", "-kt", home / "keytab", *options, "user"]
        wait_for(lambda: not subprocess.run(command, env=project.env, capture_output=True).returncode)

    return log_in


@pytest.mark.server
@pytest.mark.slow
def test_a_kerberos_ticket_is_asked_for_and_reaches_a_job(kinit, own_servers, place_on, project, flow, service):
    place = place_on("root", own_servers)
    place.write("in", b"data\n")
    place.age()
    project.env.update(service("slurm"))
    flow.define("""
        class Copy(Task):
            def requires(self):
                return File(os.environ["PLACE"] + "/in")

            def output(self):
                return contrib.target(os.environ["PLACE"] + "/out")

            def run(self):
                self.shell('(cat {input}; echo "$KRB5CCNAME") > {output}')
    """)
    [line] = flow.run("Copy", "--cluster", "slurm", ok=False).text.splitlines()
    assert "the login was refused" in line
    assert "run `kinit`" in line
    began = time.time()
    kinit("-l", "2h")
    assert began - 5 < KINDS["kerberos"].find().expires - 7200 < time.time() + 5
    flow.run("Copy", "--cluster", "slurm")
    assert place.read("out").startswith(f"data\nFILE:{project.path}/.greenpipe/credentials/".encode())
    assert not os.listdir(project / ".greenpipe/credentials")

    cache, generator = KINDS["kerberos"].find().data, random.Random(4)
    for _ in range(300):
        damaged = bytearray(cache[: generator.randrange(1, 2 * len(cache))])
        damaged[generator.randrange(len(damaged))] = generator.choice([0, 255])
        with open(project.env["KRB5CCNAME"], "wb") as file:
            file.write(damaged)
        found = KINDS["kerberos"].find()
        assert found is None or 0 <= found.expires < 2**32


STEPS = """
    class Work(Step):
        index = luigi.IntParameter()
        retries = 3

        def requires(self):
            return [Work(self.index - 1)] * bool(self.index)

        def run(self):
            trace(self.index)
            gate(f"work{self.index}")
            write(self.output(), Path(os.environ["BEARER_TOKEN_FILE"]).read_text())
"""


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("kerberos", None, "asks for a Kerberos ticket, and there is none. Run `kinit`."),
        ("proxy", proxy(10**9), "Your grid proxy expired at 2001-09-0"),
        ("token", token(10**9), "Your bearer token expired at 2001-09-0"),
        ("tokn", None, "Did you mean 'token'?"),
    ],
    ids=["kerberos", "proxy", "token", "misspelt"],
)
def test_nothing_starts_without_what_is_asked_for(flow, project, tmp_path, name, content, message):
    if content:
        (tmp_path / "absent").write_bytes(content)
    flow.define(STEPS)
    [line] = flow.run("Work", "--index", 0, "--storage-credentials", name, ok=False).text.splitlines()
    assert message in line
    assert not flow.trace()


@pytest.mark.parametrize("renewed", [False, True])
def test_expiry_stops_submission_once_and_uses_no_retry(flow, project, tmp_path, renewed):
    """The driver's clock jumps two hours when the first task is done."""
    (tmp_path / "absent").write_bytes(token(time.time() + 3600))
    flow.define(
        STEPS
        + """
    @Work.event_handler(luigi.Event.SUCCESS)
    def later(task, now=time.time):
        time.time = lambda: now() + 7200
    """
    )
    running = flow.start_and_hold("work0", "Work", "--index", 2, "--storage-credentials", "token")
    if renewed:
        (tmp_path / "absent").write_bytes(token(time.time() + 36_000))
    flow.release("work0")
    text = running.wait(ok=renewed).text
    assert text.count("bearer token expired") == (not renewed)
    assert "FAILED" not in text
    assert flow.trace() == ["0", "1", "2"][: 3 if renewed else 1]


@pytest.mark.server
@pytest.mark.slow
def test_a_token_reaches_a_container_on_a_node_that_cannot_see_it(service, tmp_path):
    images, secret = service("containers"), token(time.time() + 3600).decode()
    with cluster_project("htcondor", service, tmp_path / "other") as project:
        project.env.update(BEARER_TOKEN_FILE=str(project.write("secret", secret)), IMAGE=images["TEST_SIF"])
        project.env["PATH"] += f":{images['CONTAINERS_BIN']}"
        flow = Flow(project, "--cluster", "htcondor", "--htcondor-transfer", "--storage-credentials", "token")
        flow.define("""
            class Work(Step):
                container = os.environ["IMAGE"]

                def run(self):
                    self.shell('(echo "$BEARER_TOKEN_FILE"; cat "$BEARER_TOKEN_FILE") > {output}')
        """)
        flow.run("Work", "--htcondor-setup", "BEARER_TOKEN_FILE=/not/on/this/node")
        place, found = project.read("out/Work").splitlines()
        assert found == secret
        assert not place.startswith(str(project.path))
        assert not os.path.exists(place)


@pytest.mark.server
@pytest.mark.slow
def test_a_job_that_is_already_running_has_the_token_for_what_it_yields(flow, project, place_on, service, tmp_path):
    place, secret = place_on("root"), token(time.time() + 3600)
    place.write("in", b"data\n")
    place.age()
    (tmp_path / "absent").write_bytes(secret)
    project.env.update(service("slurm"))
    flow.define("""
        class Late(Step):
            def run(self):
                found = yield File(os.environ["PLACE"] + "/in")
                self.shell('(cat {found}; echo "$BEARER_TOKEN_FILE"; cat "$BEARER_TOKEN_FILE") > {output}', found=found)
    """)
    flow.run("Late", "--cluster", "slurm")
    data, path, found = project.read("out/Late").splitlines()
    assert (data, found) == ("data", secret.decode())
    assert path.startswith(f"{project.path}/.greenpipe/credentials/")


def test_damaged_tokens_and_proxies_never_crash(tmp_path):
    generator = random.Random(6)
    for name, whole in [("token", token(2 * 10**9)), ("proxy", proxy(2 * 10**9))]:
        assert KINDS[name].expiry(whole) == 2 * 10**9
        for _ in range(300):
            damaged = bytearray(whole)
            damaged[generator.randrange(len(damaged))] = generator.choice(b"\0.A-e0\n\xff")
            (tmp_path / "absent").write_bytes(damaged)
            found = KINDS[name].find()
            assert found is None or not math.isnan(found.expires)


@pytest.mark.server
@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["slurm", "htcondor"])
def test_no_file_that_others_can_read_or_that_outlasts_the_run_holds_a_secret(cluster, place_on, service, tmp_path):
    place, secret = place_on("s3"), token(time.time() + 3600)
    secrets = [secret, base64.b64encode(secret), place.env["AWS_SECRET_ACCESS_KEY"].encode()]

    def holders(folder, *, public):
        for path in folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if public and not path.stat().st_mode & 0o055:
                    continue
                if path.is_dir():
                    yield from holders(path, public=public)
                elif path.is_file() and any(text in path.read_bytes() for text in secrets):
                    yield path

    with cluster_project(cluster, service, tmp_path / "other") as project:
        project.env.update(place.env, PLACE=place.url, BEARER_TOKEN=secret.decode(), HERE=str(project.path))
        flags = ["--storage-credentials", "token", *["--htcondor-transfer"] * (cluster == "htcondor")]
        flow = Flow(project, "--cluster", cluster, *flags)
        flow.define("""
            class Work(Task):
                def output(self):
                    return contrib.target(os.environ["PLACE"] + "/out")

                def run(self):
                    gate(os.environ["HERE"] + "/begun")
                    self.shell("false")
        """)
        running = flow.start_and_hold("begun", "Work")
        assert list(holders(project.path, public=False))
        assert not list(holders(project.path, public=True))
        flow.release("begun")
        running.wait(ok=False)
        assert not list(holders(project.path, public=False))
