"""HTCondor: submitted through the Python bindings, and followed in the job event log."""

import contextlib
import os
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from contrib.clusters import settings
from contrib.clusters.plugin import Full, JobId, JobState, Phase, Submission, Unreachable
from contrib.engine.base.resources import parse_lines
from contrib.errors import UserError

_OUR_TIME_LIMIT = 4242
_SUBMITTED_ON_HOLD, _SPOOLING = 15, 16
_BY_POLICY = (21, 26, 34)
"""The hold codes of the machine's policy, the site's policy, and a job over its resources."""
_OVER_DURATION = (46, 47)
_CHECK_QUEUE_EVERY = 60
_ABOUT_TIME = re.compile(r"(wall|run)[ _]?(clock )?time", re.IGNORECASE)
_THROTTLE = re.compile(r"(max_materialize|max_idle|materialize_max_idle)\s*=\s*(.*)", re.IGNORECASE)
_PHASES = {
    "EXECUTE": Phase.RUNNING,
    **dict.fromkeys(("SUBMIT", "JOB_EVICTED", "JOB_RELEASED", "JOB_RECONNECT_FAILED"), Phase.QUEUED),
}


def _literal(text: str) -> str:
    """In a submit file, $(x) vanishes and $$(x) holds the job."""
    if "\n" in text or "$$(" in text or "$$[" in text:
        raise UserError(f"HTCondor cannot take {text!r} in a submit file.")
    return text.replace("$", "$(DOLLAR)")


def _limit_named(reason: str) -> Phase | None:
    """Return the limit for which a site's policy has held or removed a job, as far as its words tell."""
    if "memory" in reason.lower():
        return Phase.OUT_OF_MEMORY
    if _ABOUT_TIME.search(reason):
        return Phase.OUT_OF_TIME
    return None


def _after_hold(code: int, subcode: int, reason: str) -> JobState | None:
    if code == _SPOOLING:
        return None
    if subcode == _OUR_TIME_LIMIT or code in _OVER_DURATION:
        return JobState(Phase.OUT_OF_TIME, reason)
    if code in _BY_POLICY:
        return JobState(_limit_named(reason) or Phase.STUCK, f"held: {reason}")
    return JobState(Phase.STUCK, f"held: {reason}")


def state_after(event: Any) -> JobState | None:
    """Return what an event of the log says about its job, if anything."""
    kind = event.type.name
    reason = " ".join(str(event.get("HoldReason") or event.get("Reason") or "").split())
    if kind == "JOB_TERMINATED":
        if not event["TerminatedNormally"]:
            return JobState(Phase.LOST, f"killed by signal {event.get('TerminatedBySignal')}")
        return JobState(Phase.FAILED if event["ReturnValue"] else Phase.ENDED, f"exit code {event['ReturnValue']}")
    if kind == "JOB_HELD":
        return _after_hold(event.get("HoldReasonCode"), event.get("HoldReasonSubCode"), reason)
    if kind == "JOB_ABORTED" and "SYSTEM_PERIODIC_REMOVE" in reason:
        return JobState(_limit_named(reason) or Phase.CANCELLED, reason)
    if kind == "JOB_ABORTED":
        return JobState(Phase.CANCELLED, reason)
    if kind in _PHASES:
        return JobState(_PHASES[kind], reason)
    return None


class HTCondor:
    settings = settings.htcondor

    def __init__(self, spool: str) -> None:
        try:
            import classad2
            import htcondor2
        except ImportError:
            raise UserError("--cluster htcondor needs the `htcondor` package, which exists for Linux only.") from None
        self._condor, self._config = htcondor2, self.settings()
        self._events_path = os.path.join(spool, "events")
        open(self._events_path, "a").close()
        self._events = htcondor2.JobEventLog(self._events_path)
        # Each schedd numbers its own jobs, and a run on another login node may have another schedd.
        self._is_ours = f"UserLog =?= {classad2.quote(self._events_path)}"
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
            lines["+MaxRuntime"] = submission.seconds  # CERN removes a job after this time, or else after 20 minutes
            lines["periodic_hold"] = f"JobStatus == 2 && time() - EnteredCurrentStatus > {submission.seconds}"
            lines["periodic_hold_subcode"] = _OUR_TIME_LIMIT
            lines["periodic_hold_reason"] = f'"it ran for more than {submission.seconds} s"'
        text = [f"{key} = {value}" for key, value in lines.items() if value]
        options = [option for option in wanted.options if not _THROTTLE.match(option)]
        return "\n".join([*text, *options, f"queue {submission.count}", ""])

    def _throttled(self, submission: Submission) -> Submission:
        """Apply max_materialize and max_idle here. A job that HTCondor holds back cannot be followed or cancelled."""
        self._read_events()
        count = submission.count
        for throttle in filter(None, map(_THROTTLE.match, submission.resources.options)):
            if not re.fullmatch(r"[1-9][0-9]*", throttle[2]):
                raise UserError(f"{throttle[0]}: expected a whole number, 1 or more.")
            counted = [Phase.QUEUED]
            if throttle[1].lower() == "max_materialize":
                counted.append(Phase.RUNNING)
            count = min(count, int(throttle[2]) - sum(state.phase in counted for state in self._states.values()))
        if count < 1:
            raise Full("")
        return replace(submission, count=count)

    def _with_credentials(self, text: str) -> Any:
        """Do as condor_submit does: where the site stores Kerberos tickets or tokens for jobs, hand ours over."""
        description = self._condor.Submit(text)
        if address := description.issue_credentials():
            raise UserError(f"HTCondor needs your consent to fetch a token. Visit {address}, and run again.")
        return description

    def submit(self, submission: Submission) -> list[JobId]:
        submission = self._throttled(submission)
        stem, text = os.path.join(submission.folder, submission.name), self.description(submission)
        for ending, content in ((".sh", f"#!/bin/bash\n{submission.body}"), (".sub", text)):
            with open(stem + ending, "w", errors="surrogateescape") as file:
                file.write(content)
        os.chmod(stem + ".sh", 0o755)
        try:
            result = self._schedd.submit(self._with_credentials(text))
        except (self._condor.HTCondorException, ValueError) as error:
            said = " ".join(str(error).split())
            if "MAX_JOBS" in said or "Failed to create new" in said:
                raise Full(said) from None
            if "connect" in said.lower() and "authenticat" not in said.lower():
                self._find_schedd_again()
                raise Unreachable(said) from None
            raise UserError(f"HTCondor refused {stem}.sub: {said}") from None
        jobs = [f"{result.cluster()}.{result.first_proc() + index}" for index in range(result.num_procs())]
        self._states.update(dict.fromkeys(jobs, JobState(Phase.QUEUED)))
        return jobs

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
        with contextlib.suppress(FileNotFoundError):
            open(self._events_path, "rb").close()  # on NFS, this makes what the schedd has added visible
        for event in self._events.events(stop_after=0):
            if state := state_after(event):
                self._states[f"{event.cluster}.{event.proc}"] = state

    def _check_queue(self, ids: Collection[JobId]) -> None:
        """Find what the log never tells: a job that has vanished, began on hold, or matches no machine."""
        clusters = {job.partition(".")[0] for job in ids}
        try:
            wanted = ["ClusterId", "ProcId", "JobStatus", "HoldReason", "HoldReasonCode"]
            listed = self._schedd.query(f"member(ClusterId, {{{', '.join(clusters)}}}) && {self._is_ours}", wanted)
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
            listed = self._schedd.query(self._is_ours, ["ClusterId", "ProcId"])
            ours = {f"{ad['ClusterId']}.{ad['ProcId']}" for ad in listed}.intersection(ids)
            if ours:
                self._schedd.act(self._condor.JobAction.Remove, list(ours), "no longer needed by greenpipe")
        except self._condor.HTCondorException as error:
            self._find_schedd_again()
            raise Unreachable(str(error)) from None

    def close(self) -> None:
        self._events.close()  # NFS cannot remove the spool while a file in it is open
