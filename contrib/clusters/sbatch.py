"""What a job asks of Slurm: the #SBATCH lines of its submit file, and the shell line that submits it."""

import argparse
import math
import os
import re
import shlex

from contrib.clusters import settings
from contrib.clusters.plugin import Submission
from contrib.errors import UserError

_MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_VARIABLES = {
    "--time": ["TIMELIMIT"],
    "--array": ["ARRAY_INX"],
    **dict.fromkeys(_MEMORY_OPTIONS, ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU")),
}
"""The SBATCH_ variables that would beat an option in the file, where they are not named as the option is."""
_LEAVE_THE_DRIVERS_JOB = """
[ -z "${SLURM_JOB_ID:-}" ] || for name in "${!SLURM_@}" "${!SRUN_@}" CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES; do
  case $name in SLURM_CONF* | SLURM_CLUSTERS | SLURM_JWT) ;; *) unset "$name" ;; esac
done
"""
"""A driver that is itself in a job must not pass that job's limits on: an `srun` in a task would ask for them."""


def _words(lines: list[str]) -> list[str]:
    words = []
    for line in lines:
        try:
            words += shlex.split(line, comments=True)
        except ValueError as error:
            raise UserError(f"The Slurm option {line!r} cannot be read: {error}.") from None
    return words


def _option_names(lines: list[str]) -> set[str]:
    return {word.partition("=")[0] for word in _words(lines) if word.startswith("--")}


def _generic_resources(options: list[str], gpus: int) -> str:
    """Join every --gres and the task's GPUs into one list, because sbatch keeps only the last --gres."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--gres", action="append", nargs="?", const="", default=[])
    by_name: dict[str, list[str]] = {}
    for value in parser.parse_known_args(_words(options))[0].gres:
        given: dict[str, list[str]] = {}
        for entry in filter(None, value.split(",")):
            given.setdefault(entry.partition(":")[0], []).append(entry)
        by_name.update(given)
    if gpus:
        by_name["gpu"] = _at_least(by_name.get("gpu", ["gpu"]), gpus)
    if len(by_name) > 1:
        by_name.pop("none", None)
    return ",".join(entry for entries in by_name.values() for entry in entries)


def _at_least(entries: list[str], gpus: int) -> list[str]:
    """Raise the count in a request such as `gpu:a100:1`, and keep its type. A mix of types stays as it is."""
    if len(entries) > 1:
        return entries
    kind, _, count = entries[0].rpartition(":")
    if count.isdigit():
        return [f"{kind}:{max(gpus, int(count))}"]
    return [f"{entries[0]}:{gpus}"]


def _place(submission: Submission, config: settings.slurm) -> list[str]:
    partition = submission.resources.partition
    if not partition and submission.resources.gpus:
        partition = config.gpu_partition
    lines = []
    for option, name in (("partition", partition or config.partition), ("account", config.account)):
        if not name:
            continue
        if not re.fullmatch(r"[\w.,@+-]+", name):
            raise UserError(f"{name!r} is not the name of a Slurm {option}.")
        lines.append(f"--{option}={name}")
    return lines


def directives(submission: Submission, config: settings.slurm, array_size: int) -> list[str]:
    """Return the options of a submit file. `array_size` is 0 where arrays are forbidden."""
    wanted = submission.resources
    options = [option.removeprefix("#SBATCH").strip() for option in wanted.options]
    if re.search(r"[\\\n]", submission.folder):
        raise UserError(f"Slurm cannot write logs to {submission.folder!r}. Set another `logs` under [paths].")
    lines = [f"--job-name={submission.label}", f"--cpus-per-task={wanted.cpus}", "--no-requeue"]
    log = "%j.log"
    if array_size:
        lines.append(f"--array=0-{array_size - 1}")
        log = "%A_%a.log"
    lines.append("--output=" + shlex.quote(os.path.join(submission.folder.replace("%", "%%"), log)))
    if config.request_memory and _option_names(options).isdisjoint(_MEMORY_OPTIONS):
        lines.append(f"--mem={wanted.megabytes}M")
    if submission.seconds:
        lines.append(f"--time={math.ceil(submission.seconds / 60)}")
    if wanted.walltime:  # with this, a walltime over the partition's limit is refused at once, and does not wait
        lines.append(f"--time-min={math.ceil(wanted.walltime / 60)}")
    lines += [*_place(submission, config), *options]
    if resources := _generic_resources(options, wanted.gpus):
        lines.append(f"--gres={shlex.quote(resources)}")
    return lines


def command(folder: str, file: str, lines: list[str]) -> str:
    """Return the bash that submits a file with these options."""
    unset = ["TMPDIR", "SBATCH_WAIT"]  # the login node's TMPDIR may not exist on a node
    for option in sorted(_option_names(lines)):
        names = _VARIABLES.get(option, [re.sub(r"\W", "_", option[2:].upper(), flags=re.ASCII)])
        unset += [f"SBATCH_{name}" for name in names]
    submit = f"cd {shlex.quote(folder)} && sbatch --parsable {shlex.quote(file)} </dev/null"
    return f"{_LEAVE_THE_DRIVERS_JOB}unset {' '.join(unset)}\n{submit}\n"
