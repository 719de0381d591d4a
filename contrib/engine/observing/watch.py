"""The supervisor's side of observing: it follows one task's process from attempt to attempt."""

import os
import resource
import time

from contrib.engine.observing import processes
from contrib.engine.observing.calls import CallHandler
from contrib.engine.observing.messages import (
    Begin,
    CountData,
    Declare,
    End,
    Ignore,
    Observation,
    Request,
    Seen,
    Setting,
)
from contrib.engine.observing.places import Places
from contrib.engine.observing.recorder import Recorder
from contrib.engine.observing.summary import Summariser
from contrib.engine.state import file_view

_FIRST_SAMPLE = 0.1
_SAMPLING_SHARE = 0.01


class Watch:
    def __init__(self, worker: int, calls: CallHandler | None = None) -> None:
        self._worker, self._calls = worker, calls
        self._summariser = Summariser()
        self._notes: Recorder | None = None
        self._began = 0.0
        self._peak_memory = 0
        self._cpu_before = 0.0
        self._was_sampled = False
        self.sample_at: float | None = None
        """When `sample` should next be called."""

    def answer(self, request: Request) -> Observation | None:
        if isinstance(request, Setting):
            self._places = Places(request)
        elif isinstance(request, Begin):
            self._begin(request)
        elif self._notes is None:
            return None
        elif isinstance(request, End):
            return self._end(self._notes)
        elif isinstance(request, Ignore):
            self._notes.ignored.add(os.fsdecode(request.path))
        elif isinstance(request, Declare):
            self._notes.declared.update(map(os.fsdecode, request.paths))
        elif isinstance(request, CountData):
            self._notes.counts_data = request.counts
        elif isinstance(request, Seen):
            self._notes.seen_by_worker(os.fsdecode(request.path), request.how)
        return None

    def _use_notes(self, notes: Recorder | None) -> None:
        self._notes = notes
        if self._calls:
            self._calls.notes = notes

    def _begin(self, begin: Begin) -> None:
        file_view.look_again()
        self._use_notes(Recorder(self._places, begin, self._worker))
        self._began = time.monotonic()
        self._peak_memory = 0
        self._was_sampled = False
        self.sample_at = self._began + _FIRST_SAMPLE

    def _end(self, notes: Recorder) -> Observation:
        if self._calls and self._calls.relay:
            notes.escaped |= self._calls.relay.has_unknown_daemon
        self._use_notes(None)
        self.sample_at = None
        seen = self._summariser.observation(notes, time.monotonic() - self._began)
        seen.peak_memory = self._peak_memory
        if self._was_sampled:
            cpu = self._cpu_not_waited_for()
            seen.further_cpu = max(0, cpu - self._cpu_before)
            self._cpu_before = cpu
        return seen

    def sample(self) -> None:
        """Add up the memory of all the task's processes. This never takes more than 1% of the time."""
        began = time.thread_time()  # by the clock, a sample on a busy node would seem costly, and the next come late
        self._was_sampled = True
        self._peak_memory = max(self._peak_memory, sum(map(processes.memory, processes.descendants(os.getpid()))))
        cost = time.thread_time() - began
        self.sample_at = time.monotonic() + max(_FIRST_SAMPLE, cost / _SAMPLING_SHARE)

    def _cpu_not_waited_for(self) -> float:
        """Count the processes that are still alive, such as a kept pool, and the orphans that we have inherited."""
        alive = (process for process in processes.descendants(os.getpid()) if process != self._worker)
        orphans = resource.getrusage(resource.RUSAGE_CHILDREN)
        return sum(map(processes.cpu_seconds, alive)) + orphans.ru_utime + orphans.ru_stime
