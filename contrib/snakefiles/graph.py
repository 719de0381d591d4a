"""Snakemake's graph as units of work. A unit is one job, or several jobs that are joined by pipes."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from contrib.engine.base.settings import greenpipe
from contrib.errors import UserError
from contrib.snakefiles import internals
from contrib.snakefiles.internals import Dag, Job
from contrib.snakefiles.outputs import Declared
from contrib.snakefiles.reading import Snakefile
from contrib.snakefiles.step import Step, is_ancient
from contrib.snakefiles.work import TIMESTAMP

Key = tuple[str, tuple[tuple[str, str], ...]]


def _key(job: Job) -> Key:
    return job.rule.name, tuple(sorted(job.wildcards_dict.items()))


def _is_stream(file: Any) -> bool:
    return "pipe" in file.flags or "service" in file.flags


@dataclass
class Needs:
    """What a unit's inputs come from."""

    sources: list["Unit | str"] = field(default_factory=list)
    """The units that make them, and the files that no job makes, in the order of the inputs."""
    earlier: list["Unit"] = field(default_factory=list)
    """Units that only have to end first."""
    files: list[str] = field(default_factory=list)


class Graph:
    def __init__(self, snakefile: Snakefile) -> None:
        self.workflow, self._codes = snakefile.workflow, snakefile.codes
        self.options = self.workflow.options
        self.dag = Dag(self.workflow)
        self._units: dict[Key, Unit] = {}
        self._steps = 0
        self._checked_rules: set[str] = set()
        self._has_streams = any(_is_stream(file) for rule in self.workflow.rules.values() for file in rule.output)
        self._covered: dict[Job, bool] = {}
        self.has_checkpoints = any(rule.is_checkpoint for rule in self.workflow.rules.values())
        self.completed_checkpoints: set[Unit] = set()
        self.checkpoint_folders: set[str] = set()
        self.problem = ""
        """Why the graph no longer holds."""
        self.notes: set[str] = set()
        self.on_start: Callable[[], None] = lambda: None
        self.has_started = False
        if self.options.omit_from and any(job.is_checkpoint for job in self.dag.jobs):
            raise UserError("--omit-from is not supported together with checkpoints.")
        if self.options.until and not self.dag.targets:
            raise UserError(f"--until {min(self.options.until)}: no such job is known before any checkpoint has run.")
        self.targets = [self.unit(job) for job in self.dag.targets]

    def check(self, unit: "Unit") -> None:
        """Fill in the command of one job of each rule, so that a misspelt name stops the run before any work."""
        for step in unit.steps:
            if step.rule.name not in self._checked_rules and not unit.deciders():
                self._checked_rules.add(step.rule.name)
                step.check()
        self._before_work()

    def _before_work(self) -> None:
        if self.has_started or greenpipe().dry_run:
            return
        if self.dag.is_locked():
            raise UserError(
                "Snakemake itself is running in this folder, or was killed here. "
                "If it has ended, run `greenpipe snakemake --unlock`."
            )
        self.has_started = True
        self.on_start()

    def unit_for_file(self, path: str) -> "Unit":
        with self.workflow.plain_errors():
            return self.unit(self.dag.add_target(path))

    def step(self, job: Job) -> Step:
        self._steps += 1
        return Step(job, self.workflow, self.dag, self._codes[job.rule.name], self._steps)

    def unit(self, job: Job) -> "Unit":
        unit = self._units.get(_key(job))
        if unit is None:
            jobs = self._joined_with(job) if self._has_streams else [job]
            unit = Unit(self, [self.step(self._settled(member)) for member in jobs])
            self._units.update(dict.fromkeys(map(_key, jobs), unit))
        return unit

    def forget_values(self, job: Job) -> None:
        if unit := self._units.get(_key(job)):
            for step in unit.steps:
                step.forget_values()

    def producers(self, job: Job) -> dict[Job, set[str]]:
        """Return the jobs that make this one's inputs, each with those files."""
        found = self.dag.producers(job)
        if not self.checkpoint_folders:
            return found
        return {other: files for other, files in found.items() if not all(map(self._is_from_checkpoint, files))}

    def _is_from_checkpoint(self, file: str) -> bool:
        """Say whether a checkpoint has made this file in its folder. A rule's pattern may match it by chance."""
        folder = os.path.dirname(file)
        while folder not in self.checkpoint_folders:
            if folder == os.path.dirname(folder):
                return False
            folder = os.path.dirname(folder)
        try:
            return os.stat(file).st_mtime_ns < os.stat(os.path.join(folder, TIMESTAMP)).st_mtime_ns
        except OSError:
            return False

    def _settled(self, job: Job) -> Job:
        """Call again the input functions that wait for no checkpoint that could still run."""
        while job.incomplete_input_expand or (self.has_checkpoints and _waits_for_checkpoint(job)):
            if any(producer.is_checkpoint for producer in self.producers(job)):
                break
            before = list(job.input)
            with self.workflow.plain_errors():
                job = self.dag.evaluate_again(job, [])
            if list(job.input) == before:
                break
        return job

    def _joined_with(self, job: Job) -> list[Job]:
        """Return the jobs that must run at the same time as this one. The one that names the task is last."""
        jobs = [job]
        for member in jobs:
            streams = set(filter(_is_stream, member.output))
            readers = {other: files & streams for other, files in self.dag.consumers(member).items()}
            for stream in streams:
                self._check_readers(member, stream, [other for other in readers if stream in readers[other]])
            writers = [
                other
                for other, files in self.dag.producers(member).items()
                if not files.isdisjoint(filter(_is_stream, other.output))
            ]
            jobs += [other for other in (*writers, *filter(readers.get, readers)) if other not in jobs]
        return sorted(jobs, key=lambda member: (not any(map(_is_stream, member.output)), _key(member)))

    @staticmethod
    def _check_readers(job: Job, stream: Any, readers: list[Job]) -> None:
        if not readers or ("pipe" in stream.flags and (len(readers) > 1 or readers[0].is_norun)):
            raise UserError(f"rule {job.rule.name}: {stream} is a pipe or a service, so one job must read it.")

    def is_covered(self, job: Job) -> bool:
        """Say whether a result exists that was made by this job, or from its outputs."""
        if job not in self._covered:
            exists = any(map(os.path.lexists, job.output))
            self._covered[job] = exists or any(map(self.is_covered, self.dag.consumers(job)))
        return self._covered[job]


def _waits_for_checkpoint(job: Job) -> bool:
    return any("checkpoint_target" in file.flags for file in job.input)


class Unit:
    def __init__(self, graph: Graph, steps: list[Step]) -> None:
        self.graph, self.steps = graph, steps
        self.task: Any = None
        self.has_run = False
        self._decided: set[Unit] = set()
        self._needs: Needs | None = None

    @property
    def family(self) -> str:
        return str(self.steps[-1].rule.name)

    @property
    def wildcards(self) -> dict[str, str]:
        return dict(sorted(self.steps[-1].job.wildcards_dict.items()))

    @property
    def only_collects(self) -> bool:
        """It is a rule such as `all`, which neither runs nor makes anything."""
        job = self.steps[-1].job
        return bool(job.is_norun and not job.output and not job.log)

    @property
    def needs(self) -> Needs:
        if self._needs is None:
            self._needs = self._find_needs()
        return self._needs

    def _find_needs(self) -> Needs:
        sources: dict[Unit | str, None] = {}
        earlier: dict[Unit, None] = {}
        read = []
        for step in self.steps:
            makers = {file: job for job, files in self.graph.producers(step.job).items() for file in files}
            for file in step.job.input:
                maker = makers.get(file)
                read.append(str(file))
                if maker is None:
                    if not is_ancient(file):
                        sources[str(file)] = None
                elif is_ancient(file) and file not in maker.temp_output and os.path.exists(file):
                    earlier[self.graph.unit(maker)] = None
                else:
                    sources[self.graph.unit(maker)] = None
            earlier.update(dict.fromkeys(self._readers_before_update(step.job)))
        sources.pop(self, None)
        return Needs(list(sources), [unit for unit in earlier if unit is not self], read)

    def _readers_before_update(self, job: Job) -> Iterator["Unit"]:
        updated = {file for file in job.output if "update" in file.flags}
        if updated:
            for other in self.graph.dag.jobs:
                if any(file in updated and "before_update" in file.flags for file in other.input):
                    yield self.graph.unit(other)

    def producers(self) -> list["Unit"]:
        return [source for source in self.needs.sources if isinstance(source, Unit)]

    # Checkpoints

    def deciders(self) -> list["Unit"]:
        """Return the checkpoints after which its input functions must be called again."""
        if not self.graph.has_checkpoints:
            return []
        jobs = (job for step in self.steps for job in self.graph.producers(step.job) if job.is_checkpoint)
        return [unit for unit in map(self.graph.unit, jobs) if unit not in self._decided and unit is not self]

    def decide(self) -> None:
        checkpoints = self.deciders()
        self._decided.update(checkpoints)
        self.graph.completed_checkpoints.update(checkpoints)
        jobs = [step.job for unit in checkpoints for step in unit.steps]
        self.graph.checkpoint_folders.update(file.rstrip("/") for job in jobs for file in job.output)
        with self.graph.workflow.plain_errors():
            self.steps = [self.graph.step(self.graph.dag.evaluate_again(step.job, jobs)) for step in self.steps]
        self._needs = None
        vars(self).pop("is_forced", None)

    def succeeded(self) -> None:
        self.has_run = True
        if self in self.graph.completed_checkpoints:
            self.graph.problem = f"The checkpoint {self.family} ran again after jobs were made from it. Run again."
        for step in self.steps:
            for consumer in self.graph.dag.consumers(step.job):
                self.graph.dag.mark_outdated(consumer)
                self.graph.forget_values(consumer)

    # Outputs

    @cached_property
    def outputs(self) -> list[Declared]:
        declared = {}
        for step in self.steps:
            folders = tuple(file.rstrip("/") + "/" for file in step.job.output if "directory" in file.flags)
            for file in step.job.output:
                is_inside = file.rstrip("/").startswith(folders)
                if not is_inside and not _is_stream(file):
                    declared[os.path.normpath(file)] = self._declare(step.job, file)
        return list(declared.values())

    def _declare(self, job: Job, file: Any) -> Declared:
        marks = {"directory", "temp", "protected"}.intersection(internals.flags(file))
        try:
            if not os.lstat(file).st_mode & 0o222:
                marks.add("protected")
        except OSError:
            is_asked_for = job.is_checkpoint or self.graph.dag.is_target(job)
            if "temp" not in marks and not is_asked_for and self.graph.is_covered(job):
                marks.add("dispensable")  # Snakemake remakes a deleted file only for a job that must run
        if job.is_checkpoint and "temp" in marks:
            marks.remove("temp")
            self.graph.notes.add(f"The temp() outputs of {self.family} are kept: each run builds its graph from them.")
        return Declared(str(file), frozenset(marks))

    # Verdicts that only Snakemake can give

    @cached_property
    def is_forced(self) -> bool:
        options = self.graph.options
        if not (options.force or options.forcerun):
            return False
        is_named = any(self.graph.dag.is_forced(step.job) for step in self.steps)
        return is_named or any(producer.is_forced for producer in (*self.producers(), *self._decided))

    def reasons_to_run(self) -> list[str]:
        if self.graph.problem:
            raise UserError(self.graph.problem)
        if self.has_run:
            return []
        if self.is_forced:
            return ["forced"]
        job = self.steps[-1].job
        if not job.output and not job.is_norun and job.rule in self.graph.dag.target_rules:
            return ["it has no outputs, so it runs whenever it is asked for"]
        return [f"{path} is missing" for path in self._wanted_logs() if not os.path.exists(path)]

    def _wanted_logs(self) -> Iterator[str]:
        """Yield the logs and benchmarks that are targets, or inputs of other jobs."""
        dag = self.graph.dag
        for step in self.steps:
            if step.rule.log or step.rule.benchmark:
                wanted = dag.target_files.union(*dag.consumers(step.job).values())
                yield from wanted.intersection([*step.job.log, step.job.benchmark])

    def is_up_to_date_for_snakemake(self) -> bool:
        graph = self.graph
        if not graph.is_covered(self.steps[-1].job):
            return False
        with graph.workflow.plain_errors():
            return all(graph.dag.is_up_to_date(step.job) and step.was_made_in_this_environment() for step in self.steps)
