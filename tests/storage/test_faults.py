"""Transfers that are killed or cut, servers that go away, and logins that are refused."""

import os
import random
import signal
import subprocess

import pytest
from support.project import wait_for

from contrib.errors import UserError
from contrib.storage import access, servers
from contrib.storage.targets import RemoteTarget

DATA = random.Random(0).randbytes(3 << 20)
COPY = """
    class Copy(Task):
        def requires(self):
            return File(os.environ["PLACE"] + "/in")

        def output(self):
            return contrib.target(os.environ["PLACE"] + "/out")

        def run(self):
            gate("begun")
            self.shell("cp {input} {output}")
            gate("copied")
"""


def _visible(place):
    return [name for name in place.everything() if not name.startswith(".")]


@pytest.fixture
def copying(flow, place):
    place.write("in", DATA)
    place.age()
    flow.define(COPY)


@pytest.mark.slow
def test_an_upload_killed_midway_leaves_nothing_partial(flow, place, relay_to, copying, tmp_path):
    place.write("out", b"the last result")
    place.age()
    relay = relay_to(place)
    for victim in ("task", "driver"):
        running = flow.start_and_hold("copied", "Copy")
        relay.stall_after(len(DATA) // 2)
        flow.release("copied")
        assert relay.reached.wait(90)
        assert place.read("out") == b"the last result"
        assert len(place.everything()) > 2
        os.kill(flow.reached("copied") if victim == "task" else running.process.pid, signal.SIGKILL)
        running.wait(ok=False)
        wait_for(lambda: not os.listdir(tmp_path / "tmp"))
        relay.release()
        assert (place.everything() if victim == "task" else _visible(place)) == ["in", "out"]
        assert place.read("out") == b"the last result"
    flow.run("Copy")
    assert place.everything() == ["in", "out"]
    assert place.read("out") == DATA


@pytest.mark.slow
def test_a_download_killed_midway_leaves_nothing(flow, place, relay_to, copying, tmp_path):
    relay = relay_to(place)
    relay.stall_after(len(DATA) // 2)
    running = flow.start("Copy")
    assert relay.reached.wait(90)
    assert os.listdir(tmp_path / "tmp")
    running.process.kill()
    wait_for(lambda: not os.listdir(tmp_path / "tmp"))
    assert place.everything() == ["in"]


@pytest.mark.slow
def test_connections_that_drop_in_both_directions_cost_no_attempt(flow, place, relay_to, copying):
    relay = relay_to(place)
    relay.cut_after(len(DATA) // 2)
    running = flow.start_and_hold("copied", "Copy")
    assert relay.reached.is_set()
    relay.reached.clear()
    relay.cut_after(len(DATA) // 2)
    flow.release("copied")
    running.wait()
    assert relay.reached.is_set()
    assert place.everything() == ["in", "out"]
    assert place.read("out") == DATA


@pytest.mark.server
@pytest.mark.slow
def test_half_of_a_folder_on_s3_is_never_taken_for_the_folder(flow, place_on, relay_to):
    place = place_on("s3")
    place.write("parts", b"once a file")
    place.write("other/x", b"")
    relay, folder = relay_to(place), f"{place.url}/parts"
    flow.define("""
        class Parts(Task):
            def output(self):
                return directory(os.environ["PLACE"] + "/parts")

            def run(self):
                self.shell("mkdir {output}/sub; head -c 600000 /dev/zero | split -b 60000 - {output}/sub/x")
                gate("made")

        class Reader(Step):
            def requires(self):
                return File(os.environ["PLACE"] + "/parts/sub")

            def run(self):
                self.shell("cat {input}/* | wc -c > {output}")
    """)
    running = flow.start_and_hold("made", "Parts")
    relay.stall_after(300_000)
    flow.release("made")
    assert relay.reached.wait(90)
    wait_for(lambda: any(name.startswith("parts/sub/x") for name in place.everything()))
    running.process.kill()
    running.wait(ok=False)
    relay.release()
    assert "parts/sub is incomplete" in flow.run("Reader", ok=False).text
    assert not RemoteTarget(folder).exists()
    for pattern in ("parts/sub/*", "parts/sub/xa?", "parts/*/xaa", "**", "*/*/nothing"):
        with pytest.raises(UserError, match="is incomplete"):
            access.glob(f"{place.url}/{pattern}")
    assert len(access.glob(f"{place.url}/o*/x")) == 1
    assert flow.ran("Parts", "--accept-existing") == {"Parts()"}
    assert place.everything() == ["other/x", *(f"parts/sub/xa{letter}" for letter in "abcdefghij")]
    flow.run("Reader")
    assert flow.project.read("out/Reader") == "600000\n"


@pytest.mark.server
def test_a_write_that_an_sftp_server_refuses_is_an_error(place_on, tmp_path):
    place = place_on("sftp")
    (place.folder / "full").symlink_to("/dev/full")
    (tmp_path / "file").write_bytes(DATA)
    with pytest.raises(UserError, match="Is its disk full"):
        servers.call(place.url, lambda store: store.put(str(tmp_path / "file"), f"{place.url}/full"))
    assert access.stat(place.url).is_folder


@pytest.mark.server
@pytest.mark.slow
def test_an_input_replaced_while_its_task_runs(flow, place_on):
    place = place_on("s3")
    place.write("in", b"old")
    flow.define(COPY)
    running = flow.start_and_hold("copied", "Copy")
    place.write("in", b"new")
    flow.release("copied")
    running.wait()
    assert place.read("out") == b"new"


@pytest.mark.server
@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "name"), [("s3", "minio"), ("root", "xrootd")])
def test_a_server_that_stops_during_a_run(flow, project, own_servers, place_on, service, scheme, name):
    service(name)
    place = place_on(scheme, own_servers)
    place.write("in", b"data")
    place.age()
    flow.define(COPY)
    running = flow.start_and_hold("copied", "Copy", "--storage-retries", 1)
    own_servers.do(name, "stop")
    flow.release("copied")
    text = running.wait(ok=False).text
    assert "gave up after 2 tries" in text
    assert "Traceback" not in text
    [line] = flow.run("Copy", "--storage-retries", 0, ok=False).text.splitlines()
    assert "gave up after one try" in line

    running = flow.start("Copy", "--storage-retries", 20)
    own_servers.do(name, "start")
    running.wait()
    assert place.everything() == ["in", "out"]


MANY = """
    class Many(Step):
        def requires(self):
            return [File(f"{os.environ['PLACE']}/{index}") for index in range(20)]
"""


@pytest.mark.server
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "the login was refused (SignatureDoesNotMatch)"),
        ({"AWS_SECRET_ACCESS_KEY": "", "AWS_ACCESS_KEY_ID": ""}, "no credentials were found"),
        ({"PLACE": "s3://no-such-bucket"}, "there is no such bucket"),
    ],
)
def test_s3_refusals_are_one_line(flow, project, place_on, changes, message):
    place_on("s3")
    project.env.update(changes)
    flow.define(MANY)
    [line] = flow.run("Many", ok=False).text.splitlines()
    assert message in line


@pytest.mark.server
@pytest.mark.parametrize(
    ("setting", "message"), [("IdentityFile", "the login was refused"), ("UserKnownHostsFile", "host key is unknown")]
)
def test_sftp_refusals_are_one_line(flow, project, place_on, service, setting, message):
    place_on("sftp")
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", project / "IdentityFile"], check=True)
    with open(service("sshd")["SSH_TEST_CONFIG"]) as file:
        project.write("ssh_config", "".join(f"{setting} {setting}\n" if setting in line else line for line in file))
    project.env.pop("SSH_AUTH_SOCK", None)
    flow.define(MANY)
    [line] = flow.run("Many", "--storage-ssh-config", "ssh_config", ok=False).text.splitlines()
    assert message in line
