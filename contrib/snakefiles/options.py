"""Snakemake's command line. A flag is carried out, handed to Snakemake, or refused by name."""

import argparse
import importlib.util
import os

from contrib.engine.base.settings import greenpipe, usable_cores
from contrib.errors import UserError
from contrib.snakefiles import internals

_CARRIED_OUT = {
    *("dryrun", "profile", "workflow_profile", "snakefile", "directory", "cores", "jobs", "local_cores", "executor"),
    *("config", "configfile", "replace_workflow_config", "envvars", "wrapper_prefix", "allow_ambiguity", "batch"),
    *("resources", "default_resources", "set_resources", "set_threads", "max_threads", "set_scatter", "prioritize"),
    *("force", "forceall", "forcerun", "until", "omit_from", "touch", "keep_going", "retries", "consider_ancient"),
    *("notemp", "all_temp", "shadow_prefix", "no_hooks", "benchmark_extended", "strict_dag_evaluation", "debug"),
    *("software_deployment_method", "use_conda", "use_apptainer", "use_envmodules", "apptainer_args"),
    *("printshellcmds", "quiet", "latency_wait", "max_status_checks_per_second", "seconds_between_status_checks"),
    *("verbose", "submit_command", "why", "detach", "replace_protected"),
}
_ALWAYS_SO = {
    *("rerun_incomplete", "show_failed_logs", "nocolor", "nolock", "force_use_threads", "conda_frontend"),
    *("scheduler", "scheduler_greediness", "max_jobs_per_timespan", "max_jobs_per_second", "max_inventory_time"),
    *("groups", "group_components"),
}
"""These ask for what greenpipe always does, or tune parts of Snakemake that do not run here."""
_RUN_NO_JOB = {
    *("dag", "rulegraph", "filegraph", "d3dag", "lint", "list_rules", "list_target_rules", "print_compilation"),
    *("unlock", "delete_all_output", "delete_temp_output", "cleanup_shadow", "cleanup_metadata"),
}
OF_THE_WHOLE_RUN = {
    *_RUN_NO_JOB,
    *("dryrun", "jobs", "local_cores", "executor", "submit_command", "force", "forceall", "forcerun", "until"),
    *("omit_from", "touch", "notemp", "debug", "apptainer_args", "printshellcmds", "quiet", "verbose"),
    *("latency_wait", "max_status_checks_per_second", "seconds_between_status_checks", "resources"),
    *("why", "detach", "replace_protected"),
}
"""One task cannot decide these for the run that it is part of."""
_INSTEAD = {
    "report": "Use `greenpipe report`.",
    **dict.fromkeys(
        ["summary", "detailed_summary", "list_changes", "list_input_changes", "list_params_changes"],
        "Use --why, or `greenpipe status`.",
    ),
    "rerun_triggers": "A job reruns when what it used has changed. To keep results after an edit, use --touch.",
    "conda_prefix": "Environments are built under `cache` in the [paths] section of luigi.cfg.",
    "apptainer_prefix": "Images are kept under `cache` in the [paths] section of luigi.cfg.",
    "keep_incomplete": "After a failure, the last good result is put back.",
}
_HELP = """greenpipe snakemake [TARGET]... [FLAG]...

Runs a Snakefile. A target is a file or a rule. These flags mean what they do in Snakemake:

  -s FILE  -d FOLDER  --config KEY=VALUE  --configfile FILE  --profile FOLDER
  -c N  -j N  -n  -p  -k  -q  -f  -F  -R RULE  -U RULE  --touch  --retries N  --dag  --rulegraph
  --executor slurm|htcondor|ssh  --default-resources  --set-resources  --set-threads  --resources
  --use-conda  --use-apptainer  --use-envmodules  --sdm METHOD

greenpipe adds:

  --why                Say exactly why each job would run.
  --detach             Go on in the background, also after logging out.
  --replace-protected  Allow protected outputs to be replaced.

docs/snakefiles.md lists the other flags. A flag that is not supported is refused before any work.
"""


def _add_our_flags(parser: argparse.ArgumentParser) -> None:
    def refuse(message: str) -> None:
        raise UserError(f"greenpipe snakemake: {message}. See --help.")

    vars(parser).update(error=refuse, format_help=lambda: _HELP)
    parser.add_argument("--cluster", "--cluster-generic-submit-cmd", dest="submit_command")
    for flag in ("--why", "--detach", "--replace-protected"):
        parser.add_argument(flag, action="store_true")


def read(words: list[str]) -> argparse.Namespace:
    """Return Snakemake's options, with these added: `cluster`, `deployment`, `runs_no_job` and `given`."""
    if importlib.util.find_spec("snakemake") is None:
        raise UserError("Running a Snakefile needs Snakemake. In greenpipe's folder, run: pip install '.[snakemake]'")
    options, given = internals.parse_arguments(words, _add_our_flags)
    unsupported = sorted(given.keys() - _CARRIED_OUT - _ALWAYS_SO - _RUN_NO_JOB)
    if unsupported:
        lines = (f"{given[name]} is not supported. {_INSTEAD.get(name, '')}".strip() for name in unsupported)
        raise UserError("\n".join(lines))
    options.given = given
    options.runs_no_job = not _RUN_NO_JOB.isdisjoint(given)
    options.started_in = os.getcwd()
    options.cluster = _cluster(options)
    options.deployment = _deployment(options)
    if options.cluster == "local":
        options.cores = options.cores or min(options.jobs or usable_cores(), 1024)
        options.jobs = None
    elif options.default_resources is None:
        options.default_resources = internals.full_default_resources()
    return options


def _cluster(options: argparse.Namespace) -> str:
    if options.executor == "dryrun":
        options.dryrun = True
    elif options.executor == "touch":
        options.touch = True
    elif options.executor == "cluster-generic" and not options.submit_command:
        raise UserError("--executor cluster-generic needs --cluster-generic-submit-cmd.")
    elif options.executor not in (None, "cluster-generic"):
        options.submit_command = None
        return str(options.executor)
    return "slurm" if options.submit_command else str(greenpipe().cluster)


def _deployment(options: argparse.Namespace) -> set[str]:
    switches = {"conda": options.use_conda, "apptainer": options.use_apptainer, "env-modules": options.use_envmodules}
    named = {method.item_to_choice() for method in options.software_deployment_method}
    return named | {name for name, is_on in switches.items() if is_on}
