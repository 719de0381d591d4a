"""What a job asks of the machine: its `threads` and `resources`, as the settings of a task."""

import argparse
import functools
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from contrib.engine.base.resources import parse_duration, parse_memory
from contrib.errors import UserError

Settings = dict[str, Any]
_SLURM_FLAGS = {
    "slurm_account": "--account",
    **dict.fromkeys(["slurm_qos", "qos"], "--qos"),
    **dict.fromkeys(["slurm_cluster", "clusters", "cluster"], "--clusters"),
    "constraint": "--constraint",
    "gres": "--gres",
    "nodes": "--nodes",
    "tasks": "--ntasks",
    "tasks_per_node": "--ntasks-per-node",
    "tasks_per_gpu": "--ntasks-per-gpu",
}
_HTCONDOR_COMMANDS = {"request_disk", "requirements", "rank", "require_gpus", "max_materialize", "max_idle"}
_HTCONDOR_COMMANDS |= {"gpus_minimum_capability", "gpus_minimum_memory", "gpus_minimum_runtime", "cuda_version"}


def from_resources(resources: Mapping[str, Any], threads: int, cluster: str) -> Settings:
    """Read the resources that Snakemake's own plugins know."""

    def first(*names: str) -> Any:
        return next((resources[name] for name in names if resources.get(name)), None)

    gpus = first("gpu", "gpus", "request_gpus")
    cpus = first("cpus_per_task", "request_cpus") or threads
    if gpus and resources.get("cpus_per_gpu"):
        cpus = int(gpus) * resources["cpus_per_gpu"]
    settings = {
        "cpus": cpus,
        "memory": (resources.get("mem_mb_per_cpu") or 0) * cpus or first("request_memory", "mem_mb"),
        "walltime": first("runtime", "time"),
        "gpus": gpus,
        "partition": first("slurm_partition", "partition"),
    }
    if cluster == "slurm":
        settings["cluster_options"] = [_slurm_options(resources, gpus)]
    elif cluster == "htcondor":
        settings["cluster_options"] = list(_htcondor_lines(resources))
    return settings


def _slurm_options(resources: Mapping[str, Any], gpus: int | None) -> str:
    words = [f"{flag}={resources[name]}" for name, flag in _SLURM_FLAGS.items() if resources.get(name)]
    if gpus and resources.get("gpu_model"):
        words.append(f"--gres=gpu:{resources['gpu_model']}:{gpus}")
    extra = str(resources.get("slurm_extra") or "")
    if extra.startswith("'") and extra.endswith("'"):  # profiles quote the whole text once more
        extra = extra[1:-1]
    words += shlex.split(extra)
    return shlex.join(words)


def _htcondor_lines(resources: Mapping[str, Any]) -> Iterator[str]:
    for name, value in resources.items():
        if name in _HTCONDOR_COMMANDS:
            yield f"{name} = {value}"
        elif name.startswith("classad_"):
            yield f"+{name.removeprefix('classad_')} = {json.dumps(value, ensure_ascii=False)}"


@functools.cache
def sbatch_words(command: str) -> list[str]:
    """Return the arguments of `sbatch` in a profile's submit command."""
    try:
        *before, last = (shlex.split(part) for part in command.split("&&"))
    except ValueError as error:
        raise UserError(f"The submit command {command!r} cannot be read: {error}.") from None
    # Such commands make folders only for the logs of sbatch, which greenpipe keeps itself.
    if not last or os.path.basename(last[0]) != "sbatch" or any(words[:1] != ["mkdir"] for words in before):
        raise UserError(
            f"The submit command {command!r} is not supported: it must be `sbatch` with options. "
            "Use --executor slurm, htcondor or ssh."
        )
    return last[1:]


@functools.cache
def _sbatch_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sbatch", add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--cpus-per-task", "-c", dest="cpus")
    parser.add_argument("--mem", dest="memory")
    parser.add_argument("--time", "-t", dest="walltime")
    parser.add_argument("--partition", "-p")
    # One cluster job runs many of the Snakefile's jobs, so it cannot take its name and its log from one of them.
    parser.add_argument("--job-name", "-J", "--output", "-o", "--error", "-e", dest="unused")
    parser.add_argument("--parsable", dest="unused", action="store_true")
    return parser


def from_submit_command(
    command: str, fill: Callable[[str], str], resources: Mapping[str, Any], threads: int
) -> Settings:
    """Read a profile's `sbatch` line. `fill` puts the job's values into one of its words."""
    try:
        known, others = _sbatch_parser().parse_known_args(sbatch_words(command))
    except argparse.ArgumentError as error:
        raise UserError(f"The submit command {command!r} cannot be read: {error}.") from None
    settings: Settings = {name: fill(word) for name, word in vars(known).items() if word and name != "unused"}
    words = [word for word in map(fill, others) if word]
    if not any(re.match(r"--gres|--gpus|-G", word) for word in words):
        settings["gpus"] = resources.get("gpu") or resources.get("gpus")
    settings = {name: value for name, value in settings.items() if "<TBD>" not in str(value)}
    return {"cpus": threads, **settings, "cluster_options": [shlex.join(words)]}


def combined(all_settings: list[Settings]) -> Settings:
    """Return what jobs that run at the same time need together."""
    if len(all_settings) == 1:
        return all_settings[0]

    def given(name: str) -> list[Any]:
        return [settings[name] for settings in all_settings if settings.get(name)]

    together = {name: value for settings in all_settings for name, value in settings.items() if value}
    together["cpus"] = sum(map(int, given("cpus")))
    together["gpus"] = sum(map(int, given("gpus")))
    together["memory"] = sum(map(parse_memory, given("memory"))) >> 20 or None
    if walltimes := given("walltime"):
        together["walltime"] = max(walltimes, key=parse_duration)
    return together
