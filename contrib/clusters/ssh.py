"""SSH: jobs as detached processes on hosts that share this file system, each host with a number of slots."""

import collections
import contextlib
import logging
import os
import re
import shlex
import time
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from contrib.clusters import settings
from contrib.clusters.plugin import Full, JobId, JobState, Phase, Submission, Unreachable
from contrib.clusters.transport import Remote
from contrib.errors import UserError

_GIVE_UP_ON_HOST = 300
"""Seconds after which the jobs on a silent host count as lost, so long as another host answers."""
_ASK_SILENT_HOST_EVERY = 60
"""Seconds between tries of a silent host that has no jobs. A try may hold up the other hosts until it times out."""
_CONNECTING_AT_ONCE = 8


def _parts(job: JobId) -> tuple[str, str, int]:
    """A job's id is HOST:PID:SLOTS."""
    host, pid, slots = job.rsplit(":", 2)
    return host, pid, int(slots)


def _entering(folder: str) -> str:
    """Return bash that enters a folder as it is now. Over NFS, the host may remember one that was moved away."""
    refresh = "".join(f"true < {shlex.quote(str(above))}; " for above in reversed(Path(folder).parents))
    return f"{refresh}cd {shlex.quote(folder)} || exit\n"


class Ssh:
    settings = settings.ssh

    def __init__(self, spool: str) -> None:
        config = self.settings()
        self._config_file, self._slots = config.config_file, {}
        for word in config.hosts.replace(",", " ").split():
            if not (match := re.fullmatch(r"(\w[\w.@-]*)(?::([1-9]\d*))?", word)):
                raise UserError(f"[ssh] hosts: {word!r} is not like node1:8 (a host, and its number of slots).")
            self._slots[match[1]] = int(match[2] or 1)
        if not self._slots:
            raise UserError("Name the hosts for --cluster ssh: `hosts = node1:8 node2:4` under [ssh] in luigi.cfg.")
        self.most_cpus = max(self._slots.values())
        self._shells: dict[str, Remote] = {}
        self._alive: set[JobId] = set()
        self._silent_since: dict[str, float] = {}
        self._asked_all_at = time.monotonic()
        self._spool = spool
        with ThreadPoolExecutor(_CONNECTING_AT_ONCE) as threads:
            faults = list(filter(None, threads.map(self._greet, self._slots)))
        if len(faults) == len(self._slots):
            raise Unreachable("; ".join(faults))
        for fault in faults:
            logging.getLogger("luigi-interface").warning("%s. The other hosts are used until it answers.", fault)

    def _greet(self, host: str) -> str:
        """Check that a host shares our files. Return why it cannot be reached, or an empty text."""
        try:
            self._shell(host).require_shared(self._spool)
        except Unreachable as error:
            self._silent_since[host] = time.monotonic()
            return str(error)
        return ""

    def _hosts_to_ask(self, ids: Collection[JobId]) -> set[str]:
        hosts = {_parts(job)[0] for job in ids}
        if not hosts or time.monotonic() - self._asked_all_at > _ASK_SILENT_HOST_EVERY:
            self._asked_all_at = time.monotonic()
            hosts.update(self._silent_since)
        return hosts

    def _shell(self, host: str) -> Remote:
        return self._shells.setdefault(host, Remote(host, self._config_file))

    def _shares(self, count: int, cpus: int) -> collections.Counter[str]:
        """Return how many of `count` jobs each host gets. Each job goes to the host with the most free slots."""
        free = {host: slots for host, slots in self._slots.items() if host not in self._silent_since}
        if not any(slots >= cpus for slots in free.values()):
            raise Unreachable(f"no host with {cpus} slots answers")
        for host, _, slots in map(_parts, self._alive):
            if host in free:
                free[host] -= slots
        shares: collections.Counter[str] = collections.Counter()
        for _ in range(count):
            host = max(free, key=free.__getitem__)
            if free[host] < cpus:
                break
            free[host] -= cpus
            shares[host] += 1
        return shares

    def submit(self, submission: Submission) -> list[JobId]:
        cpus, name = submission.resources.cpus, f"{submission.name}.sh"
        if cpus > self.most_cpus:
            raise UserError(f"it asks for {cpus} cpus, and no host under [ssh] has so many slots")
        self.poll(set(self._alive))
        shares = self._shares(submission.count, cpus)
        if not shares:
            raise Full("")
        with open(os.path.join(submission.folder, name), "w", errors="surrogateescape") as file:
            file.write(f'#!/bin/bash\nGREENPIPE_JOB=${{1:-$(hostname)}}:$$:{cpus}\nexec >"$GREENPIPE_JOB.log" 2>&1\n')
            file.write(submission.body)
        started: list[JobId] = []
        for host, count in shares.items():
            start = f"setsid bash {name} {host} </dev/null >/dev/null 2>&1 & echo $!\n"
            try:
                pids = self._shell(host).script(_entering(submission.folder) + start * count).output
            except Unreachable:
                self._silent_since.setdefault(host, time.monotonic())
                if len(self._silent_since) == len(self._slots):
                    raise
            else:
                started += [f"{host}:{pid}:{cpus}" for pid in pids.split()]
        if not started:
            raise Full("")
        self._alive.update(started)
        return started

    def poll(self, ids: Collection[JobId]) -> Mapping[JobId, JobState]:
        states = {}
        for host in self._hosts_to_ask(ids):
            jobs = [job for job in ids if _parts(job)[0] == host]
            try:
                running = self._running(host)
                self._silent_since.pop(host, None)
            except Unreachable as error:
                silence = time.monotonic() - self._silent_since.setdefault(host, time.monotonic())
                if self._silent_since.keys() >= self._slots.keys():
                    raise
                lost = silence > _GIVE_UP_ON_HOST
                states.update(dict.fromkeys(jobs, JobState(Phase.LOST if lost else Phase.RUNNING, str(error))))
                continue
            for job in jobs:
                if _parts(job)[1] in running:
                    states[job] = JobState(Phase.RUNNING)
                else:
                    states[job] = JobState(Phase.LOST, "it is gone")
        self._alive = (self._alive - set(ids)) | {job for job, state in states.items() if state.phase is Phase.RUNNING}
        return states

    def _running(self, host: str) -> set[str]:
        """Return the process ids of our jobs on a host. An id alone might by now be some other program's."""
        ran = self._shell(host).script('ps -ww -u "$(id -u)" -o pid= -o args=\n')
        if ran.code:
            raise Unreachable(f"{host}: {ran.errors.strip()}")
        pilot = rf"contrib\.clusters\.(?:pilot|probe) .*{re.escape(os.path.basename(self._spool))}"
        return set(re.findall(rf"^\s*(\d+) .*(?:{pilot}|-\d+\.sh {re.escape(host)}$)", ran.output, re.MULTILINE))

    def cancel(self, ids: Collection[JobId]) -> None:
        for host in {_parts(job)[0] for job in ids}:
            with contextlib.suppress(Unreachable):  # a job also ends by itself once its task is withdrawn
                pids = {pid for name, pid, _ in map(_parts, ids) if name == host} & self._running(host)
                self._shell(host).script("".join(f"kill -- -{pid}\n" for pid in pids))
