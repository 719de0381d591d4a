"""A Snakefile's target as a requirement of greenpipe's own tasks."""

import argparse
import os
import shlex
from functools import cached_property

import luigi

from contrib.engine.base import extensions
from contrib.engine.base.naming import file_name
from contrib.errors import UserError
from contrib.snakefiles import options, reading
from contrib.snakefiles.graph import Graph
from contrib.snakefiles.tasks import task_of


def _refuse_flags_of_a_run(given: argparse.Namespace, flags: str) -> None:
    refused = sorted(given.given[name] for name in options.OF_THE_WHOLE_RUN.intersection(given.given))
    if refused:
        raise UserError(
            f"SnakefileTarget(flags={flags!r}): {', '.join(refused)} would apply to the whole run. "
            "Remove it here or from the profile, and use greenpipe's own flag or its key in luigi.cfg."
        )


class _Graphs(extensions.Extension):
    """All targets of one Snakefile share a graph, which each run builds anew."""

    def __init__(self) -> None:
        self._graphs: dict[tuple[str, str], Graph] = {}

    def run_started(self) -> None:
        self._graphs.clear()

    def get(self, snakefile: str, flags: str, target: str) -> Graph:
        if (snakefile, flags) not in self._graphs:
            chosen = ["--snakefile", snakefile] if snakefile else []
            given = options.read([*chosen, *shlex.split(flags), "--", target])
            _refuse_flags_of_a_run(given, flags)
            parsed = reading.read(given)
            if os.getcwd() != given.started_in:
                os.chdir(given.started_in)
                raise UserError(f"The Snakefile for {target} works in another folder, which a task cannot follow.")
            self._graphs[snakefile, flags] = Graph(parsed)
        return self._graphs[snakefile, flags]


_graphs = _Graphs()
extensions.active.append(_graphs)


class SnakefileTarget(luigi.WrapperTask):
    """A file that a Snakefile makes. Its jobs join the run of the task that requires this."""

    path = luigi.Parameter()
    snakefile = luigi.Parameter(default="", description="By default Snakefile or workflow/Snakefile")
    flags = luigi.Parameter(default="", description="Snakemake's flags, such as --config year=2018 --use-conda")

    def requires(self) -> luigi.Task:
        graph = _graphs.get(self.snakefile, self.flags, self.path)
        return task_of(graph.unit_for_file(self.path))

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.path)

    @cached_property
    def reads_only(self) -> frozenset[str]:
        return frozenset([file_name(self.path)])
