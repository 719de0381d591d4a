"""One job of a Snakefile, as the process that runs it sees it."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from contrib.engine.worker.shell import CommandFailed
from contrib.files import make_parent

TIMESTAMP = ".snakemake_timestamp"
"""Snakemake dates a folder by this file in it."""
TMPDIR = "/greenpipe-tmpdir-of-the-node"
"""Stands in a command for the temporary folder of the machine that will run it."""


class JobFailed(CommandFailed):
    """Unlike a `UserError`, this may be retried."""

    def __init__(self, cause: str) -> None:
        super().__init__(1, cause)
        self.args = (cause,)

    def __str__(self) -> str:
        return str(self.cmd)


@dataclass
class Output:
    path: str
    flags: frozenset[str]
    """Snakemake's marks, such as "directory" and "touch"."""
    metadata_paths: tuple[str, str] = ("", "")
    """The file that tells Snakemake that this output is incomplete, and the file of its metadata."""
    non_empty: bool = False
    checksum: tuple[str, str] | None = None
    """An algorithm, and the digest that it must give."""

    @property
    def is_stream(self) -> bool:
        return "pipe" in self.flags or "service" in self.flags


@dataclass
class Call:
    """A body that only Snakemake can run. The process must have read the Snakefile."""

    reading: bytes
    """Names the driver's reading of the Snakefile."""
    options: bytes
    """The driver's options, pickled."""
    values: bytes
    """The job's `input`, `params` and so on, pickled."""
    code: dict[str, str]
    """Digests of the rule's code as it was planned."""
    is_python: bool
    """It runs inside the process, and may leave anything there changed."""


@dataclass
class Work:
    rule: str
    inputs: list[str]
    outputs: list[Output]
    logs: list[str]
    benchmark: str | None
    ignored: list[str]
    """Files that do not count, although the job reads them."""
    metadata: bytes
    patience: float
    """Seconds to wait for an output that is not there when the job ends."""
    environment: dict[str, Any]
    command: str | None = None
    call: Call | None = None
    message: str | None = None
    tmpdir: str | None = None
    shadow: str | None = None
    shadow_prefix: str = ".snakemake"


def prepare(work: Work) -> None:
    """Make the folders that a job expects, and its pipes."""
    for path in [*work.logs, *filter(None, [work.benchmark])]:
        make_parent(path)
        if not os.path.isdir(path):
            _unlink(path)
    remove_streams(work)
    for output in work.outputs:
        make_parent(output.path.rstrip("/"))
        if "pipe" in output.flags:
            os.mkfifo(output.path)
    if work.tmpdir:
        os.makedirs(work.tmpdir, exist_ok=True)


def remove_streams(work: Work) -> None:
    for output in work.outputs:
        if output.is_stream:
            _unlink(output.path)


def _unlink(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


@contextlib.contextmanager
def marked_incomplete(work: Work) -> Iterator[None]:
    """Keep Snakemake's own records, so that it never takes half a file for whole if the user goes back to it."""
    marks = [output.metadata_paths for output in work.outputs if not output.is_stream]
    for incomplete, _ in marks:
        _write(incomplete, work.metadata)
    try:
        yield
    except Exception:  # the engine puts the last good result back
        for incomplete, _ in marks:
            _unlink(incomplete)
        raise
    for incomplete, metadata in marks:
        try:
            os.rename(incomplete, metadata)
        except FileNotFoundError:
            _write(metadata, work.metadata)
            _unlink(incomplete)


def _write(path: str, content: bytes) -> None:
    if not os.path.isdir(os.path.dirname(path)):
        make_parent(path)
    with open(path, "wb", buffering=0) as file:
        file.write(content)


def touch_outputs(work: Work, folder: str = "") -> None:
    """Make the outputs that are marked `touch`, and any log that the job has not written."""
    for output in work.outputs:
        path = os.path.join(folder, output.path)
        if "touch" in output.flags and not os.path.lexists(path):
            if "directory" in output.flags:
                os.makedirs(path)
            else:
                _write(os.path.abspath(path), b"")
    for log in work.logs:
        if not os.path.lexists(os.path.join(folder, log)):
            _write(os.path.abspath(os.path.join(folder, log)), b"")


def finish(work: Work) -> None:
    """Check the outputs, and make them newer than the inputs, as Snakemake does."""
    outputs = [output for output in work.outputs if not output.is_stream]
    deadline = time.monotonic() + work.patience
    for output in outputs:
        while not os.path.exists(output.path):
            if time.monotonic() > deadline:
                raise JobFailed(f"rule {work.rule} ended without making {output.path}")
            time.sleep(0.1)
        _check(output)
        if "directory" not in output.flags or os.path.islink(output.path):
            _touch(output.path)
    for output in outputs:
        if "directory" in output.flags and not os.path.islink(output.path):
            _date_folder(output.path)


def _touch(path: str) -> None:
    if os.lstat(path).st_nlink == 1:  # a hard link shares its time with an input
        os.utime(path, follow_symlinks=False)


def _check(output: Output) -> None:
    is_folder = os.path.isdir(output.path)
    if is_folder and "directory" not in output.flags:
        raise JobFailed(f"{output.path} is a folder. Mark it with directory() in the rule's output")
    if "directory" in output.flags and not is_folder:
        raise JobFailed(f"{output.path} is marked with directory(), but is a file")
    if output.non_empty and not os.path.getsize(output.path):
        raise JobFailed(f"{output.path} is empty, which its ensure() forbids")
    if output.checksum:
        algorithm, expected = output.checksum
        with open(output.path, "rb") as file:
            found = hashlib.file_digest(file, algorithm).hexdigest()
        if found != expected:
            raise JobFailed(f"{output.path} has the {algorithm} checksum {found}, and its ensure() asks for {expected}")


def _date_folder(folder: str) -> None:
    """Make the timestamp newer than every file that the job has written. File times move in steps."""
    timestamp = os.path.join(folder, TIMESTAMP)
    _write(timestamp, b"")
    written = os.stat(timestamp).st_mtime_ns
    while os.stat(timestamp).st_mtime_ns == written:
        time.sleep(0.002)
        os.utime(timestamp)
