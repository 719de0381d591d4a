"""Where a campaign's runs take place: alone, or with one server that can be crashed, stopped and started again."""

import contextlib
import random
import re
from pathlib import Path

import botocore.session
import psutil
from support.clusters import cluster_project, hosts_project
from support.project import Project, wait_for
from support.servers import SCRIPTS, OwnServers


class Setting:
    flags: tuple[str, ...] = ()

    def __init__(self, home: Path, cleanup: contextlib.ExitStack) -> None:
        self.project = Project(home / "project")

    def next_command(self, words: list[str], choices: random.Random) -> list[str]:
        return [*words, *self.flags]

    def let_time_pass(self) -> None:
        """Do at once what would happen in the minute after a fault."""


class Luigid(Setting):
    def __init__(self, home: Path, cleanup: contextlib.ExitStack) -> None:
        super().__init__(home, cleanup)
        cleanup.callback(self.stop)
        self.start()

    def start(self) -> None:
        self._pid = int(re.findall(r"process (\d+)", self.project.greenpipe("scheduler", "start", "--port", 0).text)[0])

    def stop(self) -> None:
        self.project.greenpipe("scheduler", "stop")

    def daemons(self) -> list[psutil.Process]:
        return [psutil.Process(self._pid)]


class _Service(Setting):
    service = daemon = cluster = ""

    def __init__(self, home: Path, cleanup: contextlib.ExitStack) -> None:
        self.servers = cleanup.enter_context(contextlib.closing(OwnServers()))
        if self.cluster:
            self.project = cleanup.enter_context(cluster_project(self.cluster, self.servers, home))
            self.flags += "--cluster", self.cluster
        else:
            super().__init__(home, cleanup)
            self.project.env.update(self.servers(self.service))
            self.project.env["PLACE"] = self.place(home)

    def place(self, home: Path) -> str:
        """The URL under which the first stage's outputs go."""
        raise NotImplementedError

    def start(self) -> None:
        self.servers.do(self.service, "start")

    def stop(self) -> None:
        self.servers.do(self.service, "stop")

    def daemons(self) -> list[psutil.Process]:
        main = self.servers.process(self.service, self.daemon)
        return [main, *(child for child in main.children(recursive=True) if child.name() == self.daemon)]


class Slurm(_Service):
    service, daemon, cluster = "slurm", "slurmctld", "slurm"


class HTCondor(_Service):
    service, cluster = "htcondor", "htcondor"
    flags = "--htcondor-options", "job_lease_duration = 20"  # or it takes a vanished job for running for 40 minutes

    def daemons(self) -> list[psutil.Process]:
        """The schedd, which its master starts again."""
        master = self.servers.process(self.service, "condor_master")
        return [child for child in master.children() if child.name() == "condor_schedd"]

    def start(self) -> None:
        super().start()
        wait_for(lambda: self.project.run("condor_q", ok=None).code == 0)


class Ssh(_Service):
    service, daemon, cluster = "sshd", "sshd", "ssh"


class Sftp(_Service):
    service = daemon = "sshd"

    def place(self, home: Path) -> str:
        self.flags = "--storage-ssh-config", self.project.env["SSH_TEST_CONFIG"]
        return f"sftp://node1{home}/remote"


class S3(_Service):
    service = daemon = "minio"

    def place(self, home: Path) -> str:
        env, session = self.project.env, botocore.session.get_session()
        session.set_credentials(env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"])
        client = session.create_client("s3", env["AWS_DEFAULT_REGION"], endpoint_url=env["AWS_ENDPOINT_URL"])
        client.create_bucket(Bucket="campaign")
        return "s3://campaign"


class XRootD(_Service):
    service = daemon = "xrootd"

    def place(self, home: Path) -> str:
        return f"{self.project.env['XROOTD_URL']}/campaign"


class Hosts(Setting):
    """Runs start on two login nodes in turn. Their tasks run there, or on the nodes through SSH or Slurm."""

    def __init__(self, home: Path, cleanup: contextlib.ExitStack) -> None:
        servers = cleanup.enter_context(contextlib.closing(OwnServers()))
        self.project = cleanup.enter_context(hosts_project(servers))
        self.cluster = ""

    def next_command(self, words: list[str], choices: random.Random) -> list[str]:
        self.project.host = "login2" if self.project.host == "login1" else "login1"
        if not self.cluster or choices.random() < 0.3:  # mostly the same, so that a dead run's jobs are adopted
            self.cluster = choices.choice(["ssh", "ssh", "slurm", "local"])
        return [str(SCRIPTS / "hosts"), "on", self.project.host, *words, "--cluster", self.cluster]

    def let_time_pass(self) -> None:
        """The caches stay as they are. Only the half minute for which a dead run's locks hold is skipped."""
        self.project.age_leases()

    def reboot(self, host: str) -> None:
        self.project.hosts("crash", host)
        self.project.hosts("boot", host)


SERVERS = {kind.__name__.lower(): kind for kind in (Luigid, Slurm, HTCondor, Ssh, S3, XRootD, Sftp, Hosts)}
