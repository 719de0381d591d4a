"""Slurm: job arrays through sbatch, with or without accounting."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterable, Mapping

from contrib.clusters import sbatch, settings
from contrib.clusters.plugin import Full, JobId, JobState, Phase, Submission, Unreachable
from contrib.clusters.transport import Here, Ran, Remote
from contrib.engine.base.settings import folder
from contrib.engine.state.file_view import visible
from contrib.engine.state.host_locks import listed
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
_NO_FILTERS = 'unset SLURM_CLUSTERS "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SACCT_@}"\n'
"""A variable such as SQUEUE_PARTITION would hide jobs, and they would be taken to have ended."""
_ADVICE = {
    "time-min": "Is its walltime over the partition's limit?",
    "--mem": "If this site allows no --mem, set `request_memory = false` under [slurm].",
    "Memory specification": "If this site allows no --mem, set `request_memory = false` under [slurm].",
}


def parse_states(listing: str) -> dict[JobId, JobState]:
    """Read lines of `id|state|reason`, from squeue or sacct."""
    states = {}
    for line in filter(None, listing.splitlines()):
        job, text, reason = [*line.split("|", 2), "", ""][:3]
        state = re.split(r"[ +]", text)[0]  # "CANCELLED by 0", "CANCELLED+"
        if state != "PENDING":
            found = JobState(_ENDINGS.get(state, Phase.RUNNING), text)
        elif _NEVER.search(reason):
            found = JobState(Phase.STUCK, reason)
        else:
            found = JobState(Phase.QUEUED, reason)
        states.update(dict.fromkeys(_members(job.strip()), found))
    return states


def _members(job: str) -> list[JobId]:
    """`10_[2-4,7%2]` is four jobs."""
    array, bracket, ranges = job.partition("_[")
    if not bracket:
        return [job]
    bounds = re.findall(r"(\d+)(?:-(\d+))?", ranges.partition("%")[0])
    return [f"{array}_{index}" for low, high in bounds for index in range(int(low), int(high or low) + 1)]


def _number(job: JobId) -> str:
    """Return the id that sbatch gave, which all the jobs of an array share."""
    return job.partition("_")[0]


def _output_of(ran: Ran) -> str:
    if ran.code:
        raise Unreachable(" ".join(ran.errors.split()) or f"a Slurm command exited with {ran.code}")
    return ran.output


class Slurm:
    """Where a site has several clusters, each numbers its own jobs. A cluster's name is empty for the default one."""

    settings = settings.slurm

    def __init__(self, spool: str) -> None:
        self._config = self.settings()
        self._shell = Here()
        if self._config.login:
            self._shell = Remote(self._config.login, settings.ssh().config_file)
            self._shell.require_shared(spool)
        elif not shutil.which("sbatch"):
            raise UserError("There is no sbatch on PATH. Run on a Slurm login node, or set `login` under [slurm].")
        self._logs = os.path.abspath(folder("logs", self.settings.__name__))
        self._site_configs: dict[str, str] = {}
        self._largest_array: int | None = None
        self._ours: set[str] = set()
        self._answers = os.path.join(spool, "sbatch-answers")
        self._clusters: dict[str, str] = {}
        with contextlib.suppress(FileNotFoundError), open(self._answers) as file:
            for answer in file.read().split():
                number, _, cluster = answer.partition(";")
                self._clusters[number] = cluster

    def _run(self, cluster: str, program: str, *arguments: str) -> Ran:
        if cluster:
            arguments = (f"--clusters={cluster}", *arguments)
        return self._shell.script(f"{_NO_FILTERS}{shlex.join([program, *arguments])} </dev/null\n")

    def _site_config(self, cluster: str) -> str:
        if cluster not in self._site_configs:
            self._site_configs[cluster] = _output_of(self._run(cluster, "scontrol", "show", "config"))
        return self._site_configs[cluster]

    # Submitting

    def submit(self, submission: Submission) -> list[JobId]:
        if self._largest_array is None:
            limits = re.findall(r"(?:MaxArraySize|max_array_tasks) *= *(\d+)", self._site_config(""))
            self._largest_array = min(map(int, limits), default=1001)
        size = min(submission.count, self._largest_array)
        directives = sbatch.directives(submission, self._config, size)
        job = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if size else "$SLURM_JOB_ID"
        name = f"{submission.name}.sbatch"
        with open(os.path.join(submission.folder, name), "w", errors="surrogateescape") as file:
            print("#!/bin/bash", *(f"#SBATCH {line}" for line in directives), sep="\n", file=file)
            file.write(f"GREENPIPE_JOB={job}\n{submission.body}")
        try:
            answer = _output_of(self._shell.script(sbatch.command(submission.folder, name, directives)))
        except Unreachable as error:
            raise self._refusal(str(error), size) from None
        number = self._remember(answer.split()[-1])
        if not size:
            return [number]
        return [f"{number}_{index}" for index in range(size)]

    def _refusal(self, said: str, array_size: int) -> Exception:
        if array_size and "Invalid job array specification" in said:  # another cluster has other limits
            self._largest_array = array_size // 2
            return Full("")
        if _AT_LIMIT.search(said):
            return Full(said)
        if _DOWN.search(said) or "sbatch:" not in said:
            return Unreachable(said)
        advice = next((f". {text}" for sign, text in _ADVICE.items() if sign in said), "")
        return UserError(said.replace("sbatch: error: ", "") + advice)

    def _remember(self, answer: str) -> str:
        """Note on which cluster sbatch has put a job, also for a run that adopts it. Return its number."""
        number, _, cluster = answer.partition(";")
        if self._clusters.setdefault(number, cluster) != cluster:
            self._run(cluster, "scancel", "--quiet", number)
            raise Full("")  # two jobs cannot share an id, and the next submission gets another
        self._ours.add(number)
        with open(self._answers, "a") as file:
            print(answer, file=file)
        return number

    # Following

    def _by_cluster(self, ids: Iterable[JobId]) -> dict[str, set[JobId]]:
        jobs: dict[str, set[JobId]] = {}
        for job in ids:
            jobs.setdefault(self._clusters.get(_number(job), ""), set()).add(job)
        return jobs

    def _queue(self, cluster: str, fields: str) -> str:
        # Not `squeue -j`: it fails for a single id that has been forgotten.
        return _output_of(self._run(cluster, "squeue", "--me", "--all", "--states=all", "-hr", "-o", fields))

    def _only_ours(self, cluster: str, ids: set[JobId]) -> set[JobId]:
        """Check a dead run's ids by their submit files. They may be other jobs' by now: Slurm can start again at 1."""
        if any(_number(job) not in self._ours for job in ids):
            submit_files = set(listed(self._logs))
            for line in self._queue(cluster, "%F|%o").splitlines():
                number, _, script = line.partition("|")
                if os.path.basename(script) in submit_files and self._clusters.get(number, "") == cluster:
                    self._ours.add(number)
        return {job for job in ids if _number(job) in self._ours}

    def poll(self, ids: Collection[JobId]) -> Mapping[JobId, JobState]:
        states = {}
        for cluster, jobs in self._by_cluster(ids).items():
            ours = self._only_ours(cluster, jobs)
            for job, state in self._poll_cluster(cluster, jobs).items():
                if job in ours or state.has_ended:
                    states[job] = state
                else:
                    states[job] = JobState(Phase.LOST, "its id is now another job's")
        return states

    def _poll_cluster(self, cluster: str, ids: set[JobId]) -> dict[JobId, JobState]:
        states = parse_states(self._queue(cluster, "%i|%T|%r"))
        # For a job in both, believe squeue: sacct shows a requeued job as failed.
        if forgotten := {_number(job) for job in ids if job not in states}:
            ran = self._run(cluster, "sacct", "-nPX", "-o", "JobID,State", "-j", ",".join(forgotten))
            if ran.code == 0:  # accounting may be off
                ended = {job: state for job, state in parse_states(ran.output).items() if state.has_ended}
                states = ended | states
        return {job: self._refined(cluster, job, states[job]) for job in ids if job in states}

    def _refined(self, cluster: str, job: JobId, state: JobState) -> JobState:
        # Slurm 23.11 gives this reason for healthy jobs where it does not check accounts at all.
        if state.reason == "InvalidAccount" and not re.search(r"Enforce *=.*assoc", self._site_config(cluster)):
            return JobState(Phase.QUEUED)
        # Without cgroups, a memory kill is only FAILED, with a line in the job's log.
        log = os.path.join(self._logs, f"{job}.log")
        if state.phase in (Phase.FAILED, Phase.CANCELLED) and visible(log):
            with contextlib.suppress(FileNotFoundError), open(log, errors="replace") as file:
                if found := _OVER_MEMORY.search(file.read(1 << 20)):
                    return JobState(Phase.OUT_OF_MEMORY, found[0])
        return state

    def cancel(self, ids: Collection[JobId]) -> None:
        for cluster, jobs in self._by_cluster(ids).items():
            names = _abbreviated(self._only_ours(cluster, jobs))
            if not names:
                continue
            ran = self._run(cluster, "scancel", "--quiet", *names)
            if ran.code and _DOWN.search(ran.errors):
                raise Unreachable(ran.errors.strip())


def _abbreviated(ids: Iterable[JobId]) -> list[str]:
    """Write the jobs of each array as `10_[2,3]`."""
    names = []
    arrays: dict[str, list[int]] = {}
    for job in ids:
        number, _, index = job.partition("_")
        if index:
            arrays.setdefault(number, []).append(int(index))
        else:
            names.append(number)
    return names + [f"{number}_[{','.join(map(str, sorted(some)))}]" for number, some in arrays.items()]
