"""The job that `greenpipe doctor` submits. It looks at its node, and writes down what it has found.

It shares a folder with the command. In it, the command holds a lock on `lock`. Once the job has written `talk/looked`,
the command replaces `files/replaced`, makes `files/created`, and answers with `talk/changed`.
"""

import contextlib
import enum
import fcntl
import importlib.metadata
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time

import msgspec

from contrib.clusters.batch.job_script import CREDENTIAL_VARIABLES
from contrib.engine.observing.probe import can_observe
from contrib.engine.state.host_locks import listed
from contrib.files import write_whole

OLD, NEW = b"old", b"newer"
_PATIENCE = 120


class Locks(enum.Enum):
    SHARED = "shared"
    LOCAL = "local"
    ABSENT = "absent"


class Files(msgspec.Struct):
    """How the project's file system behaves between two hosts."""

    locks: Locks
    shows_old_files: bool
    hides_new_files: bool
    refreshes: bool
    """Whether opening the folder and the file brings the node up to date, as greenpipe relies on."""
    clock_offset: float


class Findings(msgspec.Struct):
    host: str
    python: str
    version: str
    cannot_observe: str
    credentials: list[str]
    """The variables that name a credential which the job can read."""
    gpus: list[str]
    scratch: str
    scratch_free: int
    process_limit: int
    has_modules: bool
    files: Files | None = None


def python_here() -> str:
    return f"Python {sys.version.split()[0]} at {sys.executable}"


def version_here() -> str:
    return importlib.metadata.version("greenpipe")


def _locks(path: str) -> Locks:
    with open(path, "r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return Locks.SHARED
        except OSError:
            return Locks.ABSENT
    return Locks.LOCAL


def _files(home: str) -> Files:
    replaced, created = os.path.join(home, "files", "replaced"), os.path.join(home, "files", "created")
    os.stat(replaced)  # these two looks fill the caches
    os.path.exists(created)
    write_whole(os.path.join(home, "talk", "looked"), b"")
    clock_offset = os.stat(os.path.join(home, "talk", "looked")).st_mtime - time.time()
    deadline = time.monotonic() + _PATIENCE
    while "changed" not in listed(os.path.join(home, "talk")) and time.monotonic() < deadline:
        time.sleep(0.1)
    shows_old_files = os.stat(replaced).st_size == len(OLD)
    hides_new_files = not os.path.exists(created)
    listed(os.path.dirname(replaced))
    with open(replaced, "rb") as file:
        refreshes = file.read() == NEW and os.path.exists(created)
    return Files(_locks(os.path.join(home, "lock")), shows_old_files, hides_new_files, refreshes, clock_offset)


def _gpus() -> list[str]:
    """Return the GPUs that the cluster has given this job, by name if the driver's tool tells."""
    given = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES") or ""
    gpus = [f"device {name}" for name in given.split(",") if name not in ("", "-1", "NoDevFiles")]
    if gpus:
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", f"--id={given}"]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.splitlines()
    return gpus


def _is_readable(variable: str) -> bool:
    path = os.environ.get(variable, "").removeprefix("FILE:")
    return os.path.isfile(path) and os.access(path, os.R_OK)


def main(report: str, home: str = "") -> None:
    """Write the findings to `report`. There is no `home` where files are transferred."""
    findings = Findings(
        host=os.uname().nodename,
        python=python_here(),
        version=version_here(),
        cannot_observe=can_observe(),
        credentials=[name for name in CREDENTIAL_VARIABLES if _is_readable(name)],
        gpus=_gpus(),
        scratch=tempfile.gettempdir(),
        scratch_free=shutil.disk_usage(tempfile.gettempdir()).free,
        process_limit=resource.getrlimit(resource.RLIMIT_NPROC)[0],
        has_modules=os.path.exists(os.path.join(os.environ.get("MODULESHOME", "/absent"), "init", "bash")),
    )
    if home:
        findings.files = _files(home)
    write_whole(report, msgspec.json.encode(findings))


if __name__ == "__main__":
    main(*sys.argv[1:])
