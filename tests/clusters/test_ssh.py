import socket

import psutil
import pytest

pytestmark = pytest.mark.server
ONE = """
    class One(Step):
        index = luigi.IntParameter(default=0)

        def run(self):
            trace("one")
            gate("one")
            write(self.output(), "")

    class Two(Step):
        cpus = 2

        def requires(self):
            return One()

        def run(self):
            write(self.output(), "two")
"""


def test_a_dropped_connection_loses_nothing(on, service):
    flow = on("ssh")
    flow.define(ONE)
    running = flow.start_and_hold("one", "Two")
    ours = {link.laddr for link in psutil.Process(running.process.pid).net_connections("tcp")}
    serving = {link.pid for link in psutil.net_connections("tcp") if link.raddr in ours and link.pid}
    assert serving
    for pid in serving:
        psutil.Process(pid).kill()
    flow.release("one")
    running.wait()
    assert flow.project.read("out/Two") == "two"
    assert flow.trace() == ["one"]


@pytest.mark.parametrize(("key", "message"), [("none", "host key is unknown"), ("other", "not the one in known_hosts")])
def test_a_host_must_be_known_by_its_key(on, service, key, message):
    flow, sshd = on("ssh"), service("sshd")
    flow.define(ONE)
    with open(sshd["SSH_TEST_CONFIG"]) as config, open(sshd["SSH_TEST_KEY"] + ".pub") as other:
        known = flow.project.write("known", f"[127.0.0.1]:{sshd['SSH_TEST_PORT']} {other.read()}" * (key == "other"))
        flow.project.write("config", config.read().replace(sshd["SSH_TEST_KNOWN_HOSTS"], str(known)))
    assert message in flow.run("One", "--ssh-config-file", "config", ok=False).stderr
    assert not flow.trace()


def test_a_host_that_does_not_share_the_folder_is_refused_at_once(on):
    flow = on("ssh")
    flow.define(ONE)
    (flow.project / "private").mkdir()
    command = "mount -t tmpfs none private && cp flow.py private && cd private && luigi --module flow One --cluster ssh"
    assert "needs a shared file system" in flow.project.run("unshare", "--mount", "sh", "-c", command, ok=False).stderr


def test_a_host_that_is_down_at_the_start_is_left_out(on, service):
    flow = on("ssh")
    flow.define(ONE)
    with socket.create_server(("127.0.0.1", 0)) as server:
        closed = server.getsockname()[1]
    with open(service("sshd")["SSH_TEST_CONFIG"]) as config:
        flow.project.write("config", f"Host node1\nPort {closed}\n{config.read()}")
    assert "node1: " in flow.run("Two", "--ssh-config-file", "config").stderr
    assert {row["job"].partition(":")[0] for row in flow.usage().values()} == {"node2"}
    (flow.project / "out/Two").unlink()
    said = flow.run("Two", "--ssh-config-file", "config", "--ssh-hosts", "node1:2", ok=False).stderr
    assert "node1: Unable to connect" in said


def test_a_job_takes_its_modules_from_the_bundle_only_if_its_python_is_the_drivers(on):
    flow = on("ssh")
    flow.define("""
        class Loader(Step):
            def run(self):
                write(self.output(), type(luigi.__loader__).__name__)
    """)
    flow.run("Loader")
    assert flow.project.read("out/Loader") == "_Loader"
    flow.run("Loader", "--ssh-setup", "export PYTHONPATH=$PYTHONPATH:/another/stack")
    assert flow.project.read("out/Loader") == "SourceFileLoader"
