"""HTCondor: submitted through the Python bindings, and followed in the job event log."""

import os
import time
from collections.abc import Collection, Mapping
from typing import Any

from contrib.clusters import settings
from contrib.clusters.plugin import Full, JobId, JobState, Phase, Submission, Unreachable
from contrib.engine.base.resources import parse_lines
from contrib.errors import UserError

_OUR_TIME_LIMIT = 4242
_SUBMITTED_ON_HOLD, _SPOOLING, _OVER_RESOURCES = 15, 16, 34
_CHECK_QUEUE_EVERY = 60


def _literal(text: str) -> str:
    """In a submit file, $(x) vanishes and $$(x) holds the job."""
    if "\n" in text or "$$(" in text or "$$[" in text:
        raise UserError(f"HTCondor cannot take {text!r} in a submit file.")
    return text.replace("$", "$(DOLLAR)")


def state_after(event: Any) -> JobState | None:
    """What an event of the log says about its job, if anything."""
    kind, reason = event.type.name, " ".join(str(event.get("HoldReason") or event.get("Reason") or "").split())
    if kind == "JOB_TERMINATED":
        if not event["TerminatedNormally"]:
            return JobState(Phase.LOST, f"killed by signal {event.get('TerminatedBySignal')}")
        return JobState(Phase.FAILED if event["ReturnValue"] else Phase.ENDED, f"exit code {event['ReturnValue']}")
    if kind == "JOB_HELD" and event.get("HoldReasonCode") != _SPOOLING:
        if event.get("HoldReasonSubCode") == _OUR_TIME_LIMIT:
            return JobState(Phase.OUT_OF_TIME, reason)
        over = event.get("HoldReasonCode") in (_OVER_RESOURCES, 21, 26) and "memory" in reason.lower()
        return JobState(Phase.OUT_OF_MEMORY if over else Phase.STUCK, f"held: {reason}")
    phases = {"EXECUTE": Phase.RUNNING, "JOB_ABORTED": Phase.CANCELLED}
    phases |= dict.fromkeys(("SUBMIT", "JOB_EVICTED", "JOB_RELEASED", "JOB_RECONNECT_FAILED"), Phase.QUEUED)
    return JobState(phases[kind], reason) if kind in phases else None


class HTCondor:
    settings = settings.htcondor

    def __init__(self, spool: str) -> None:
        try:
            import htcondor2
        except ImportError:
            raise UserError("--cluster htcondor needs the `htcondor` package, which exists for Linux only.") from None
        self._condor, self._config = htcondor2, self.settings()
        self._events_path = os.path.join(spool, "events")
        open(self._events_path, "a").close()
        self._events = htcondor2.JobEventLog(self._events_path)
        self._states: dict[JobId, JobState] = {}
        self._unmatched_since: dict[str, float] = {}
        self._checked = time.monotonic()
        try:
            self._schedd = htcondor2.Schedd()
        except htcondor2.HTCondorException as error:
            raise UserError(f"No HTCondor schedd was found ({error}). Run where `condor_q` works.") from None

    def description(self, submission: Submission) -> str:
        wanted, config = submission.resources, self._config
        variables = ["GREENPIPE_JOB=$(Cluster).$(Process)", "CONDOR_ID=$(Cluster).$(Process)"]
        for name, _, value in (line.partition("=") for line in parse_lines(config.environment)):
            variables.append("{}='{}'".format(name.strip(), _literal(value).replace("'", "''").replace('"', '""')))
        lines = {
            "batch_name": submission.label,
            "universe": config.universe,
            "executable": _literal(os.path.join(submission.folder, f"{submission.name}.sh")),
            "initialdir": _literal(submission.parcels or submission.folder),
            "output": _literal(submission.folder) + "/$(Cluster).$(Process).log",
            "error": _literal(submission.folder) + "/$(Cluster).$(Process).log",
            "log": _literal(self._events_path),
            "environment": f'"{" ".join(variables)}"',
            "request_cpus": wanted.cpus,
            "request_memory": f"{wanted.megabytes}MB",
            "request_gpus": wanted.gpus,
            "accounting_group": config.account,
            "requirements": config.requirements,
            "rank": config.rank,
            "should_transfer_files": "YES" if submission.parcels else "NO",
        }
        if submission.parcels:
            lines["arguments"] = "$(Process)"
            lines["transfer_input_files"], lines["transfer_output_files"] = "$(Process).tar", "$(Process).back.tar"
            lines["when_to_transfer_output"] = "ON_EXIT"
        if submission.seconds:
            lines["periodic_hold"] = f"JobStatus == 2 && time() - EnteredCurrentStatus > {submission.seconds}"
            lines["periodic_hold_subcode"] = _OUR_TIME_LIMIT
            lines["periodic_hold_reason"] = f'"it ran for more than {submission.seconds} s"'
        text = [f"{key} = {value}" for key, value in lines.items() if value]
        return "\n".join([*text, *wanted.options, f"queue {submission.count}", ""])

    def submit(self, submission: Submission) -> list[JobId]:
        stem, text = os.path.join(submission.folder, submission.name), self.description(submission)
        for ending, content in ((".sh", f"#!/bin/bash\n{submission.body}"), (".sub", text)):
            with open(stem + ending, "w", errors="surrogateescape") as file:
                file.write(content)
        os.chmod(stem + ".sh", 0o755)
        try:
            result = self._schedd.submit(self._condor.Submit(text))
        except (self._condor.HTCondorException, ValueError) as error:
            said = " ".join(str(error).split())
            if "MAX_JOBS" in said or "Failed to create new" in said:
                raise Full(said) from None
            if "connect" in said.lower() and "authenticat" not in said.lower():
                self._find_schedd_again()
                raise Unreachable(said) from None
            raise UserError(f"HTCondor refused {stem}.sub: {said}") from None
        return [f"{result.cluster()}.{result.first_proc() + index}" for index in range(result.num_procs())]

    def _find_schedd_again(self) -> None:
        """A schedd that was restarted has a new address."""
        try:
            self._schedd = self._condor.Schedd()
        except self._condor.HTCondorException as error:
            raise Unreachable(str(error)) from None

    def poll(self, ids: Collection[JobId]) -> Mapping[JobId, JobState]:
        if ids and time.monotonic() - self._checked > min(_CHECK_QUEUE_EVERY, self._config.unmatched_wait / 2):
            self._checked = time.monotonic()
            self._check_queue(ids)
        self._read_events()
        return {job: self._states.get(job, JobState(Phase.QUEUED)) for job in ids}

    def _read_events(self) -> None:
        for event in self._events.events(stop_after=0):
            if state := state_after(event):
                self._states[f"{event.cluster}.{event.proc}"] = state

    def _check_queue(self, ids: Collection[JobId]) -> None:
        """Find what the log never tells: a job that has vanished, began on hold, or matches no machine."""
        clusters = {job.partition(".")[0] for job in ids}
        try:
            wanted = ["ClusterId", "ProcId", "JobStatus", "HoldReason", "HoldReasonCode"]
            listed = self._schedd.query(f"member(ClusterId, {{{', '.join(clusters)}}})", wanted)
            idle = {str(ad["ClusterId"]): ad["ProcId"] for ad in listed if ad["JobStatus"] == 1}
            unmatched = {cluster: self._unmatched(cluster, process) for cluster, process in idle.items()}
        except self._condor.HTCondorException as error:
            self._find_schedd_again()
            raise Unreachable(str(error)) from None
        self._read_events()
        present, now = {f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in listed}, time.monotonic()
        self._unmatched_since = {name: self._unmatched_since.get(name, now) for name, why in unmatched.items() if why}
        for job in ids:
            phase, cluster = self._states.get(job, JobState(Phase.QUEUED)).phase, job.partition(".")[0]
            if job not in present and phase in (Phase.QUEUED, Phase.RUNNING):
                self._states[job] = JobState(Phase.LOST, "it is no longer in the queue")
            elif phase is Phase.QUEUED and present[job].get("HoldReasonCode") == _SUBMITTED_ON_HOLD:
                self._states[job] = JobState(Phase.STUCK, f"held: {present[job].get('HoldReason')}")
            elif phase is Phase.QUEUED and now - self._unmatched_since.get(cluster, now) > self._config.unmatched_wait:
                self._states[job] = JobState(Phase.STUCK, unmatched[cluster])

    def _unmatched(self, cluster: str, process: int) -> str:
        jobs = self._schedd.query(f"ClusterId == {cluster} && ProcId == {process}")
        slots = self._condor.Collector().query(self._condor.AdType.Startd, "DynamicSlot =!= true") if jobs else []
        for slot in slots:
            for name in ("Cpus", "Memory", "Disk", "GPUs"):  # as it will be when its jobs have ended
                if f"TotalSlot{name}" in slot:
                    slot[name] = slot[f"TotalSlot{name}"]
            if slot.matches(jobs[0]):
                return ""
        if not slots:
            return ""
        asked = ", ".join(f"{name} = {jobs[0].get(name)}" for name in ("RequestCpus", "RequestMemory", "Requirements"))
        return f"no machine in the pool matches {asked}"

    def cancel(self, ids: Collection[JobId]) -> None:
        try:
            self._schedd.act(self._condor.JobAction.Remove, list(ids), "no longer needed by greenpipe")
        except self._condor.HTCondorException as error:
            self._find_schedd_again()
            raise Unreachable(str(error)) from None
