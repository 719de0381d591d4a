"""`greenpipe snakemake`: from Snakemake's command line to a run of greenpipe's."""

import argparse
import gc
import os
import sys
import time
from typing import Any

import luigi

from contrib import launch
from contrib.engine.base import hooks, pinned_files
from contrib.engine.base.settings import greenpipe
from contrib.engine.display import explain
from contrib.engine.planning.goals import Goals
from contrib.engine.planning.plan import open_plan, paused_collector
from contrib.files import make_parent
from contrib.snakefiles import internals, options, reading, requests, tasks, touching
from contrib.snakefiles.graph import Graph
from contrib.watch import failed_starts

_STARTED_IN = "--started-in"


def main(words: list[str]) -> int:
    """Return the exit code."""
    if words[:1] == [_STARTED_IN]:
        os.chdir(words[1])
        words = words[2:]
    with paused_collector():
        given = options.read(words)
        gc.freeze()
    if failed_starts.SURVEY in os.environ:  # `status` or the report plans this run again
        vars(given).update(force=False, forcerun=set(), touch=False)
    given.touch = given.touch and not given.dryrun
    if given.runs_no_job or given.why or given.touch or given.dryrun:
        failed_starts.stop_watching()
    if given.runs_no_job:
        return 0 if internals.hand_over(given) else 1
    if given.touch and not touching.tell_snakemake(given):
        return 1
    if given.submit_command:
        requests.sbatch_words(given.submit_command)
    with paused_collector():
        graph = Graph(reading.read(given))
        wanted = tasks.requested(graph)
        gc.freeze()  # the graph lasts as long as the process
    if os.getcwd() != given.started_in:  # `status` repeats the recorded command in the folder of the results
        sys.argv[2:] = [_STARTED_IN, os.path.relpath(given.started_in), *words]
    if not wanted:
        failed_starts.stop_watching()
        print("Nothing to do.", file=sys.stderr)
        return 0
    _configure(given, graph)
    if given.why:
        return _explain(wanted)
    if given.touch:
        touching.accept(wanted)
        return 0
    return _run(graph, wanted)


def _configure(given: argparse.Namespace, graph: Graph) -> None:
    """Set the keys of luigi.cfg that flags stand for."""
    config = luigi.configuration.get_config()
    for name, limit in graph.workflow.limits.items():
        config.set("resources", name, str(limit))
    if given.apptainer_args:
        config.set("environments", "options", given.apptainer_args.replace("%", "%%"))
    if given.cluster == "local":
        return
    if "latency_wait" in given.given:
        config.set(given.cluster, "latency_wait", str(given.latency_wait))
    if "seconds_between_status_checks" in given.given:
        config.set(given.cluster, "status_interval", str(given.seconds_between_status_checks))
    elif given.max_status_checks_per_second < 0.5:
        config.set(given.cluster, "status_interval", str(round(1 / given.max_status_checks_per_second)))


def _run_settings(graph: Graph) -> dict[str, Any]:
    given = graph.options
    switches = {
        "dry_run": given.dryrun,
        "force_all": given.forceall,
        "print_commands": given.printshellcmds or given.verbose,
        "quiet": given.quiet is not None,
        "keep_temporary": given.notemp,
        "debug": given.debug,
        "detach": given.detach,
        "replace_protected": given.replace_protected,
        "jobs": given.jobs,
        "workers": given.cores if given.cluster == "local" else given.local_cores,
        "local_scheduler": bool(graph.workflow.limits),  # a central scheduler has limits of its own
    }
    chosen = {name: value for name, value in switches.items() if value}
    return {**chosen, "cluster": given.cluster, "fail_fast": not given.keep_going}


def _explain(wanted: list[luigi.Task]) -> int:
    with pinned_files.pinning(), paused_collector():
        plan = open_plan()
        goals = Goals(plan, wanted, greenpipe())
        goals.judge()
        print(explain.why(explain.in_order(goals.requested), goals.requested, plan.journal))
    return int(bool(plan.errors))


def _run(graph: Graph, wanted: list[luigi.Task]) -> int:
    reports: list[hooks.RunReport] = []
    hooks.on_success(reports.append)
    hooks.on_failure(reports.append)
    log = os.path.abspath(time.strftime(".snakemake/log/%Y-%m-%dT%H%M%S.snakemake.log"))
    graph.on_start = lambda: _call_handler(graph, "onstart", log, [])
    launch.prints_luigis_summary = False
    code = launch.run(wanted, _run_settings(graph))[1]
    for note in sorted(graph.notes):
        print(note, file=sys.stderr)
    if reports and graph.has_started:
        lines = [f"Ran {key}" for key in reports[0].ran]
        lines += [f"Failed: {key}: {cause}" for key, cause in reports[0].failures.items()]
        lines += [f"The log of {key} is {path}" for key, path in reports[0].logs.items()]
        _call_handler(graph, "onerror" if code else "onsuccess", log, lines)
    return code


def _call_handler(graph: Graph, name: str, log: str, lines: list[str]) -> None:
    """A handler is given the path of the run's log, which it often sends by mail."""
    if graph.options.no_hooks or name not in graph.workflow.handlers:
        return
    make_parent(log)
    with open(log, "a", errors="backslashreplace") as file:
        file.writelines(line + "\n" for line in lines)
    with graph.workflow.plain_errors():
        graph.workflow.handlers[name]([log])
