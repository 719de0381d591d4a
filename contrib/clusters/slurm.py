"""Slurm: job arrays through sbatch, with or without accounting."""

import math
import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping

from contrib.clusters import settings
from contrib.clusters.plugin import Full, JobId, JobState, Phase, Submission, Unreachable
from contrib.clusters.transport import Here, Remote
from contrib.errors import UserError

# TIMEOUT, CANCELLED, PREEMPTED and NODE_FAIL all report exit code 0:0, so only the state tells.
_ENDINGS = {
    "COMPLETED": Phase.ENDED,
    "FAILED": Phase.FAILED,
    "CANCELLED": Phase.CANCELLED,
    "OUT_OF_MEMORY": Phase.OUT_OF_MEMORY,
    "TIMEOUT": Phase.OUT_OF_TIME,
    "DEADLINE": Phase.FAILED,
    "PREEMPTED": Phase.LOST,
    "NODE_FAIL": Phase.LOST,
    "BOOT_FAIL": Phase.LOST,
    "REVOKED": Phase.LOST,
    "SPECIAL_EXIT": Phase.STUCK,
    "REQUEUE_HOLD": Phase.STUCK,
    "RESV_DEL_HOLD": Phase.STUCK,
}
_NEVER = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|DependencyNeverSatisfied|JobHeld|requeued.held|BadConstraints"
    r"|Invalid(Account|QOS)|AccountNotAllowed|QOSNotAllowed|Max\w*Per(Job|Node)|QOSMin"
)
_AT_LIMIT = re.compile(r"MaxSubmit|GrpSubmit|temporarily unavailable|temporarily unable|job queue full", re.IGNORECASE)
_DOWN = re.compile(
    r"Unable to contact|timed out|Connection re|Zero Bytes|standby mode|Transport endpoint|Broken pipe|No route to"
    r"|slurm_(msg_|send_|recv_|receive_)|socket error|(connection|send|receive|shutdown) failure|entire message"
    r"|zero length message|Unable to create job record",
    re.IGNORECASE,
)
_OVER_MEMORY = re.compile(r"Exceeded job memory limit|oom[-_]kill")
_OVERRIDES = {"--time=": "TIMELIMIT", "--mem=": "MEM_PER_NODE", "--array": "ARRAY_INX", "--job-name": "JOB_NAME"}
_OVERRIDES |= {f"--{name}": name.upper() for name in ("partition", "account", "gres", "output", "export")}


def parse_states(listing: str) -> dict[JobId, JobState]:
    """Lines of `id|state|reason`, from squeue or sacct."""
    states = {}
    for line in filter(None, listing.splitlines()):
        job, text, reason = [*line.split("|", 2), "", ""][:3]
        state = re.split(r"[ +]", text)[0]  # "CANCELLED by 0", "CANCELLED+"
        if state == "PENDING":
            phase = Phase.STUCK if _NEVER.search(reason) else Phase.QUEUED
        else:
            phase = _ENDINGS.get(state, Phase.RUNNING)
        for member in _members(job.strip()):
            states[member] = JobState(phase, reason if state == "PENDING" else text)
    return states


def _members(job: str) -> list[JobId]:
    """`10_[2-4,7%2]` is four jobs."""
    array, bracket, ranges = job.partition("_[")
    if not bracket:
        return [job]
    bounds = re.findall(r"(\d+)(?:-(\d+))?", ranges.partition("%")[0])
    return [f"{array}_{index}" for low, high in bounds for index in range(int(low), int(high or low) + 1)]


class Slurm:
    settings = settings.slurm

    def __init__(self, spool: str) -> None:
        self._config = self.settings()
        self._shell = Here()
        self._largest_array: int | None = None
        self._logs = ""
        if self._config.login:
            self._shell = Remote(self._config.login, settings.ssh().config_file)
            self._shell.require_shared(spool)
        elif not shutil.which("sbatch"):
            raise UserError("There is no sbatch on PATH. Run on a Slurm login node, or set `login` under [slurm].")

    def _ask(self, *command: str, folder: str | None = None) -> str:
        ran = self._shell.run(command, folder=folder)
        if ran.code:
            raise Unreachable(" ".join(ran.errors.split()) or f"{command[0]} exited with {ran.code}")
        return ran.output

    def directives(self, submission: Submission, count: int | None) -> list[str]:
        """`count` is None where arrays are forbidden."""
        wanted, config = submission.resources, self._config
        partition = wanted.partition or (wanted.gpus and config.gpu_partition) or config.partition
        for name in filter(None, (partition, config.account)):
            if not re.fullmatch(r"[\w.,@+-]+", name):
                raise UserError(f"{name!r} is not the name of a Slurm partition or account.")
        if re.search(r"[\\\n]", submission.folder):
            raise UserError(f"Slurm cannot write logs to {submission.folder!r}. Set another `logs` under [paths].")
        log = os.path.join(submission.folder.replace("%", "%%"), "%A_%a.log" if count else "%j.log")
        lines = [
            f"--job-name={submission.label}",
            f"--array=0-{count - 1}" if count else "",
            f"--output={shlex.quote(log)}",
            f"--cpus-per-task={wanted.cpus}",
            f"--mem={wanted.megabytes}M" if not any("--mem" in option for option in wanted.options) else "",
            f"--time={math.ceil(submission.seconds / 60)}" if submission.seconds else "",
            # With this, a walltime over the partition's limit is refused at once, and does not wait in the queue.
            f"--time-min={math.ceil(wanted.walltime / 60)}" if wanted.walltime else "",
            f"--gres=gpu:{wanted.gpus}" if wanted.gpus else "",
            f"--partition={partition}" if partition else "",
            f"--account={config.account}" if config.account else "",
            "--no-requeue",
        ]
        return [*filter(None, lines), *(option.removeprefix("#SBATCH").strip() for option in wanted.options)]

    def submit(self, submission: Submission) -> list[JobId]:
        if self._largest_array is None:
            size = re.search(r"^MaxArraySize\s*=\s*(\d+)", self._ask("scontrol", "show", "config"), re.MULTILINE)
            self._largest_array = int(size[1]) if size else 1001
        count = min(submission.count, self._largest_array) or None
        directives = self.directives(submission, count)
        job = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if count else "$SLURM_JOB_ID"
        self._logs, name = submission.folder, f"{submission.name}.sbatch"
        with open(os.path.join(submission.folder, name), "w", errors="surrogateescape") as file:
            print("#!/bin/bash", *(f"#SBATCH {line}" for line in directives), sep="\n", file=file)
            file.write(f"GREENPIPE_JOB={job}\n{submission.body}")
        # SBATCH_* variables would beat the file's lines, and the login node's TMPDIR may not exist on a node.
        beaten = [f"SBATCH_{name}" for start, name in _OVERRIDES.items() if any(start in line for line in directives)]
        unset = [word for variable in ("TMPDIR", "SBATCH_WAIT", *beaten) for word in ("-u", variable)]
        try:
            answer = self._ask("env", *unset, "sbatch", "--parsable", name, folder=submission.folder)
        except Unreachable as error:
            if _AT_LIMIT.search(str(error)):
                raise Full(str(error)) from None
            if _DOWN.search(str(error)) or "sbatch:" not in str(error):
                raise
            advice = ": is its walltime over the partition's limit?" if "time-min" in str(error) else ""
            raise UserError(str(error).replace("sbatch: error: ", "") + advice) from None
        number = answer.split()[-1].partition(";")[0]
        return [f"{number}_{index}" for index in range(count)] if count else [number]

    def poll(self, ids: Collection[JobId]) -> Mapping[JobId, JobState]:
        # Not `squeue -j`: it fails for a single id that has been forgotten.
        states = parse_states(
            self._ask("squeue", "--me", "--all", "--states=all", "--noheader", "-r", "-o", "%i|%T|%r")
        )
        # For a job in both, believe squeue: sacct shows a requeued job as failed.
        if forgotten := {job.partition("_")[0] for job in ids if job not in states}:
            ran = self._shell.run(["sacct", "-nPX", "-o", "JobID,State", "-j", ",".join(forgotten)])
            if ran.code == 0:  # accounting may be off
                ended = {job: state for job, state in parse_states(ran.output).items() if state.has_ended}
                states = ended | states
        return {job: self._refined(job, states[job]) for job in ids if job in states}

    def _refined(self, job: JobId, state: JobState) -> JobState:
        """Without cgroups, a memory kill is only FAILED, with a line in the job's log."""
        log = os.path.join(self._logs, f"{job}.log")
        if state.phase in (Phase.FAILED, Phase.CANCELLED) and os.path.exists(log):
            with open(log, errors="replace") as file:
                if found := _OVER_MEMORY.search(file.read(1 << 20)):
                    return JobState(Phase.OUT_OF_MEMORY, found[0])
        return state

    def cancel(self, ids: Collection[JobId]) -> None:
        arrays: dict[str, list[int]] = {}
        for job in ids:
            number, _, index = job.partition("_")
            indices = arrays.setdefault(number, [])
            if index:
                indices.append(int(index))
        names = [
            f"{number}_[{','.join(map(str, sorted(some)))}]" if some else number for number, some in arrays.items()
        ]
        ran = self._shell.run(["scancel", "--quiet", *names])
        if ran.code and _DOWN.search(ran.errors):
            raise Unreachable(ran.errors.strip())
