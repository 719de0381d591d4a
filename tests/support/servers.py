"""Servers that one test or campaign has to itself, and may therefore stop."""

import os
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

SCRIPTS = Path(__file__).parents[2] / "scripts/services"
SHARED = Path(os.environ.get("GREENPIPE_SERVICES", "/var/tmp/greenpipe-services"))
_WITH_PORTS = ("MINIO", "XROOTD", "SLURM", "HTCONDOR", "SSHD", "HOSTS")
_INSTALLED = ("minio/program", "htcondor/debian13", "htcondor/bin")


def variables_in(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines() if line)


def free_port(count=1):
    """The first of `count` in a row, below those that the kernel hands out."""
    used = {link.laddr.port for link in psutil.net_connections("tcp")}
    starts = random.SystemRandom().sample(range(20000, 32000, 8), 100)
    return next(port for port in starts if used.isdisjoint(range(port, port + count)))


class OwnServers:
    """Calling it starts a server and gives its variables, as the `service` fixture does."""

    def __init__(self):
        self.home = Path(tempfile.mkdtemp(dir="/var/tmp"))
        self.home.chmod(0o755)
        self.env = {"GREENPIPE_SERVICES": str(self.home), "SLURM_ACCOUNTING": "no"}
        self.env |= {f"{name}_PORT": str(free_port(5)) for name in _WITH_PORTS}
        self.running = set()
        for name in _INSTALLED:
            (self.home / name).parent.mkdir(exist_ok=True)
            if (SHARED / name).exists():
                (self.home / name).symlink_to(SHARED / name)

    def do(self, name, verb):
        self.running.add(name)
        subprocess.run([SCRIPTS / name, verb], env=os.environ | self.env, check=True, stdin=subprocess.DEVNULL)
        if verb == "stop":
            self.running.discard(name)

    def __call__(self, name):
        self.do(name, "start")
        return variables_in(self.home / name / "env")

    def process(self, name, daemon):
        return psutil.Process(int((self.home / name / f"{daemon}.pid").read_text().split()[0]))

    def close(self):
        for name in list(self.running):
            self.do(name, "stop")
        shutil.rmtree(self.home)
