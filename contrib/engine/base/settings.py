"""Run settings: the [greenpipe] and [paths] sections of luigi.cfg, and their flags."""

import os
import re

import luigi

from contrib.errors import UserError


class greenpipe(luigi.Config):
    """Each of these is also a flag of its own: `dry_run` is `--dry-run`."""

    cluster = luigi.Parameter(default="local", description="Where tasks run: local, slurm, htcondor, ssh or a plugin")
    jobs = luigi.IntParameter(default=5000, description="The most tasks on a cluster at once")
    retries = luigi.IntParameter(default=0, description="How often a task that failed is run again")
    dry_run = luigi.BoolParameter(description="Say what would run and why, and change nothing")
    force_all = luigi.BoolParameter(description="Rerun every task")
    force_from = luigi.Parameter(default="", description="Rerun these families and what follows them")
    until = luigi.Parameter(default="", description="Stop after these families")
    fail_fast = luigi.BoolParameter(description="Start nothing more after the first failure")
    print_commands = luigi.BoolParameter(description="Print each shell command")
    debug = luigi.BoolParameter(description="Run tasks one by one in this process, so that breakpoint() works")
    replace_protected = luigi.BoolParameter(description="Allow protected outputs to be replaced")
    keep_temporary = luigi.BoolParameter(description="Do not delete temporary outputs")
    accept_existing = luigi.BoolParameter(description="Take existing outputs that have no record as up to date")
    kept_size = luigi.Parameter(default="2GB", description="The most that replaced results take; 0 keeps none")
    shared_results = luigi.Parameter(default="", description="A folder or s3:// prefix in which a lab shares results")
    profile = luigi.Parameter(default="", description="Take the settings in the section [profile NAME]")
    set = luigi.Parameter(default="", description="KEY.SUB=VALUE: another config value for this run; may be repeated")
    default_task = luigi.Parameter(default="", description="The task that `greenpipe run` takes if none is named")
    detach = luigi.BoolParameter(description="Go on in the background, also after logging out")
    quiet = luigi.BoolParameter(description="Print only failures and what tasks announce")


class paths(luigi.Config):
    """Where things are written, relative to the current folder."""

    results = luigi.Parameter(default="results", description="What the analyses make")
    scratch = luigi.Parameter(default="scratch", description="Their intermediate files")
    logs = luigi.Parameter(default="logs", description="A log for each task, and the submit files")
    state = luigi.Parameter(default=".greenpipe", description="The journal, and the history of runs")
    cache = luigi.Parameter(default="", description="Compiled code and cached data; SCRATCH/cache by default")


def folder(kind: str, *parts: str) -> str:
    """A path under one of the [paths] folders: `folder("results", "fit.png")`."""
    base = getattr(paths, kind).task_value("paths", kind)
    if not base:
        base = folder("scratch", "cache") if kind == "cache" else "."
    return os.path.join(expanded(base, f"[paths] {kind}"), *parts)


def expanded(path: str, key: str) -> str:
    """A path from luigi.cfg, with ~ and variables filled in."""
    path = os.path.expandvars(os.path.expanduser(path))
    if unset := re.match(r"\$\w+", path):
        raise UserError(f"luigi.cfg: {key}: the variable {unset[0]} is not set.")
    return path


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
