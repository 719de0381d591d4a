"""A datum as a task of the engine: it copies its inputs out, runs the transform, and leaves a parcel."""

import contextlib
import math
import os
import subprocess
import threading
import time
from collections.abc import Callable
from typing import Any

import luigi
import msgspec
from luigi.parameter import ParameterVisibility

from contrib.engine.state.file_view import visible
from contrib.engine.targets import marker
from contrib.engine.task import Task
from contrib.engine.worker import attempt
from contrib.engine.worker.shell import CommandFailed
from contrib.errors import UserError
from contrib.repos import extracts, parcels, sandbox, secret_files
from contrib.repos.addresses import Parts, joined
from contrib.repos.datums import Matches
from contrib.repos.objects import Entry, Objects
from contrib.repos.propagation import running_marker, work_folder
from contrib.repos.settings import has_store
from contrib.repos.spec import Spec, decode_spec, seconds
from contrib.repos.transforms import Code
from contrib.repos.trees import Trees

_WATCH_SECONDS = 0.25


class Assignment(msgspec.Struct):
    """What all the datums of a job share."""

    store: str
    job: str
    output_commit: str
    spec: str
    code: Code
    commits: dict[tuple[str, str], str]
    deadline: float
    extract: str = ""
    """The file from which nodes read small inputs, if they must not open the database."""

    @property
    def folder(self) -> str:
        return work_folder(self.store, self.job)

    def interruption(self) -> str:
        """Return why the job must stop, or an empty text if it may go on."""
        if not visible(running_marker(self.store, self.job)):
            if not has_store(self.store):
                return f"{os.uname().nodename} cannot see the store {self.store}. Put it on a shared file system."
            return f"Job {self.job} was stopped."
        if time.time() > self.deadline:
            return f"Job {self.job} has run out of time."
        script = self.code.edited_script()
        return f"{script} was edited while job {self.job} ran." if script else ""


class _Carried(luigi.Parameter):
    """A value that travels with the task, and is neither shown nor part of its name."""

    def __init__(self) -> None:
        super().__init__(significant=False, visibility=ParameterVisibility.PRIVATE)


class Datum(Task):
    """One datum of a pipeline's job. A [Datum] section in luigi.cfg sets its cluster, partition and so on."""

    pipeline = luigi.Parameter()
    files = luigi.Parameter()
    id = luigi.Parameter()
    assignment: Any = _Carried()
    matches: Any = _Carried()

    _on_made: Callable[["Datum"], None] | None = None

    @property
    def spec(self) -> Spec:
        return decode_spec(self.assignment.spec)

    cpus = property(lambda self: math.ceil(self.spec.resource_requests.cpu))
    memory = property(lambda self: self.spec.resource_requests.megabytes)
    retries = property(lambda self: self.spec.datum_tries - 1)
    container = property(lambda self: self.assignment.code.image or None)
    worker_timeout = property(lambda self: seconds(self.spec.datum_timeout))

    @property
    def parcel(self) -> str:
        return os.path.join(self.assignment.folder, f"{self.id}.{self.get_task_family().lower()}")

    def output(self) -> luigi.LocalTarget:
        return marker(self.parcel)  # its large files lie elsewhere, so the engine must never keep or share it

    def trigger_event(self, event: str, *args: Any, **kwargs: Any) -> None:
        super().trigger_event(event, *args, **kwargs)
        if event == luigi.Event.SUCCESS and self._on_made:
            self._on_made(self)

    def run(self) -> None:
        assignment, transform = self.assignment, self.spec.transform
        with self._observing_only(transform.cmd, transform.stdin):
            root, placeholders = self._perform(transform.cmd, transform.stdin)
            sandbox.keep_links_inside(root)
            try:
                parcels.pack(f"{root}/out", self.output().path, assignment.folder, assignment.store, placeholders)
            except UserError as error:
                raise UserError(str(error).replace(root, sandbox.PFS)) from None

    def _observing_only(self, command: list[str], lines: list[str]) -> contextlib.AbstractContextManager[None]:
        """Count what the command uses outside /pfs. The datum's id covers what is inside."""
        if not attempt.current:
            return contextlib.nullcontext()
        attempt.current.ignore(self.assignment.store)
        attempt.current.ignore(sandbox.PFS)
        attempt.current.note_command("\n".join([*command, *lines]), self.assignment.code.folder)
        return attempt.current.engines_own()

    def _perform(self, command: list[str], lines: list[str]) -> tuple[str, dict[str, Entry]]:
        """Return the folder that stood for /pfs, and the stored file that each empty input stood for."""
        assignment, root = self.assignment, f"{self.scratch()}/pfs"
        self._check_wanted()
        os.makedirs(f"{root}/out")
        placeholders = _copy_inputs(assignment, self.matches, root)
        secrets = secret_files.mounts(self.spec.transform.secrets)
        with (
            open(f"{root}-stdin", "w+b") as stdin,
            sandbox.starting(assignment.code, root, assignment.store, self._variables, secrets) as start,
        ):
            stdin.write("".join(line.removesuffix("\n") + "\n" for line in lines).encode())
            stdin.seek(0)
            try:
                words, variables = [*start.prefix, *command], {**os.environ, **start.variables}
                process = subprocess.Popen(words, stdin=stdin, cwd=start.folder, env=variables)
            except OSError as error:
                raise UserError(f"its command cannot start: {error.filename}: {error.strerror}.") from None
            code = self._wait(process)
        self._check_wanted()
        if code and code not in self.spec.transform.accept_return_code:
            raise CommandFailed(code, " ".join(command))
        return root, placeholders

    def _check_wanted(self) -> None:
        if why := self.assignment.interruption():
            raise UserError(why)

    def _wait(self, process: subprocess.Popen[bytes]) -> int:
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(_WATCH_SECONDS):
                if self.assignment.interruption():
                    process.terminate()
                    if not ended.wait(10):
                        process.kill()

        threading.Thread(target=watch, daemon=True).start()
        try:
            return process.wait()
        finally:
            ended.set()

    def _variables(self, root: str) -> dict[str, str]:
        assignment = self.assignment
        variables = {"PACH_JOB_ID": assignment.job, "PACH_OUTPUT_COMMIT_ID": assignment.output_commit}
        variables |= {"PACH_DATUM_ID": self.id, "PPS_PIPELINE_NAME": self.pipeline}
        for match in self.matches:
            variables[match.name] = "/".join((root, match.name, *match.parts))
            variables[f"{match.name}_COMMIT"] = assignment.commits[match.repo, match.branch]
            keys = {"JOIN_ON": match.join_on, "GROUP_BY": match.group_by}
            variables |= {f"PACH_DATUM_{match.name}_{kind}": key for kind, key in keys.items() if key}
        variables |= secret_files.variables(self.spec.transform.secrets)
        return {**variables, "PFS_ROOT": root, "PFS_OUT": f"{root}/out", **self.spec.transform.env}


class DatumRecovery(Datum):
    """The `err_cmd` of a datum that has used up its tries. What it writes is dropped."""

    retries = 0

    def run(self) -> None:
        if attempt.current:
            attempt.current.ignore("/")
        self._perform(self.spec.transform.err_cmd, self.spec.transform.err_stdin)


def _copy_inputs(assignment: Assignment, matches: Matches, root: str) -> dict[str, Entry]:
    """Return the real path of each file that was left empty, with the content that a link to it must give."""
    placeholders = {}
    real_root = os.path.realpath(root)
    copied: set[tuple[str, str, Parts]] = set()
    with extracts.objects_in(assignment.store, assignment.extract) as objects:
        trees = Trees(objects)
        for match in matches:
            # In a group, a glob can match both a folder and what is in it.
            if any((match.name, match.repo, match.parts[:depth]) in copied for depth in range(len(match.parts) + 1)):
                continue
            copied.add((match.name, match.repo, match.parts))
            for parts, entry in trees.files(match.entry, (match.name, *match.parts)):
                os.makedirs("/".join((root, *parts[:-1])), exist_ok=True)
                try:
                    _copy(objects, None if match.empty else entry, root + joined(parts))
                except FileExistsError:
                    raise UserError(f"two of its inputs would both be {sandbox.PFS}{joined(parts)}.") from None
                if match.empty:
                    placeholders[real_root + joined(parts)] = entry
    return placeholders


def _copy(objects: Objects, entry: Entry | None, path: str) -> None:
    """Make a copy and never a link, so that nothing done to it can reach the store."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o444)) as file:
        if entry:
            file.writelines(objects.blocks(entry))
