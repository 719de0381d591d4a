"""Every use of a name that Snakemake does not promise to keep. tests/snakefiles/test_contract.py checks each one.

Snakemake is imported inside the functions. A cluster job that only runs commands never needs it.
"""

import argparse
import contextlib
import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from contrib.errors import UserError

Job = Any
Rule = Any
"""Snakemake's own objects."""


@contextlib.contextmanager
def _replaced(owner: object, **members: object) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in members}
    vars(owner).update(members)
    try:
        yield
    finally:
        vars(owner).update(before)


async def _do_nothing(**keywords: object) -> None:
    pass


def parse_arguments(
    words: list[str], extend: Callable[[argparse.ArgumentParser], None]
) -> tuple[argparse.Namespace, dict[str, str]]:
    """Read a command line and its profiles. Also return the flag for each option that is not at its default."""
    from snakemake import cli

    stock_parser, stock_profile = cli.get_argument_parser, cli.get_profile_dir

    def extended_parser(profiles: object = None) -> Any:
        parser = stock_parser(profiles)
        parser._option_string_actions["--executor"].choices = None  # the plugins are ours
        extend(parser)
        return parser

    def profile_file(profile: str) -> Any:
        return stock_profile(profile) or stock_profile(os.path.join(profile, "config.yml"))

    with _plain_errors({}), _replaced(cli, get_argument_parser=extended_parser, get_profile_dir=profile_file):
        parser, options = cli.parse_args(words)
    flags = [action for action in parser._actions if action.option_strings and action.dest in vars(options)]
    changed = [action for action in flags if getattr(options, action.dest) != _default(action)]
    return options, {action.dest: action.option_strings[0] for action in changed}


def _default(action: argparse.Action) -> object:
    if isinstance(action.default, str) and callable(action.type):
        return action.type(action.default)
    return action.default


def hand_over(options: argparse.Namespace) -> bool:
    """Let Snakemake itself carry out a command that runs no job. Return whether it succeeded."""
    from snakemake import cli

    options.executor = None
    with _plain_errors({}):
        return bool(cli.args_to_api(options, None))


@contextlib.contextmanager
def _plain_errors(linemaps: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        from snakemake.exceptions import format_exception_to_string

        lines = format_exception_to_string(error, linemaps).strip().removeprefix("RuleException:\n").splitlines()
        raise UserError("\n".join(line for line in lines if os.path.dirname(__file__) not in line)) from None


def _open_api(options: argparse.Namespace) -> Any:
    from snakemake import api, cli
    from snakemake.settings import types

    level = logging.DEBUG if options.verbose else logging.WARNING
    output = types.OutputSettings(enable_file_logging=False, log_level_override=level, nocolor=True)
    resources = types.ResourceSettings(
        cores=options.cores,
        nodes=options.jobs,
        max_threads=options.max_threads,
        resources=options.resources,
        overwrite_threads=options.set_threads,
        overwrite_scatter=options.set_scatter,
        overwrite_resources=options.set_resources,
        default_resources=options.default_resources,
    )
    config = types.ConfigSettings(
        config=cli.parse_config(options.config),
        configfiles=options.configfile,
        config_args=options.config,
        replace_workflow_config=options.replace_workflow_config,
    )
    settings = types.WorkflowSettings(wrapper_prefix=options.wrapper_prefix, consider_ancient=options.consider_ancient)
    methods = {types.DeploymentMethod.parse_choice(name) for name in options.deployment}
    return (
        api.SnakemakeApi(output)
        .__enter__()
        .workflow(
            resources,
            config,
            types.StorageSettings(notemp=options.notemp, all_temp=options.all_temp),
            settings,
            types.DeploymentSettings(deployment_method=methods),
            snakefile=options.snakefile,
            workdir=options.directory,
        )
    )


def full_default_resources() -> Any:
    """Return what Snakemake asks of a cluster for a rule that does not say."""
    from snakemake.resources import Resources

    return Resources.default("full")


def _read_local_sources_in_place() -> None:
    """Snakemake would use a copy with a new name in each run, which is neither on a node nor fit for a fingerprint."""
    from snakemake.sourcecache import LocalSourceFile, SourceCache

    stock = vars(SourceCache).get("_stock_cache", SourceCache._cache)

    def cache(self: Any, source: Any) -> Any:
        if not isinstance(source, LocalSourceFile):
            return stock(self, source)
        path = source.get_path_or_uri(secret_free=False)
        os.stat(path)
        return os.path.abspath(path)

    SourceCache._stock_cache, SourceCache._cache = stock, cache


class Workflow:
    """A Snakefile that has been read. Reading it may change the current folder, as `workdir:` does."""

    def __init__(self, options: argparse.Namespace) -> None:
        import snakemake.api  # noqa: F401  `workflow` cannot be imported before it
        from snakemake import shell, workflow
        from snakemake.settings import types

        self.options = options
        self._shared_resources: dict[str, Any] = {}
        self.python: dict[str, str] = {}
        """For each Snakefile, the Python that it was translated to."""
        self._linemaps: dict[str, Any] = {}
        stock_parse = workflow.parse

        def parse(snakefile: Any, *arguments: Any, **keywords: Any) -> Any:
            text, count = stock_parse(snakefile, *arguments, **keywords)
            name = snakefile.get_path_or_uri(secret_free=True)
            self.python[name], self._linemaps[name] = text, keywords["linemap"]
            return text, count

        _read_local_sources_in_place()
        with _plain_errors({}):
            self._api = _open_api(options)
            self._workflow = inner = self._api._get_workflow()
        inner.modifier.globals = dict(inner.globals)  # or all Snakefiles in this process would share their names
        self.built_in = dict(inner.globals)
        inner.execution_settings = types.ExecutionSettings(
            ignore_ambiguity=options.allow_ambiguity, retries=options.retries or 0
        )
        inner.remote_execution_settings = types.RemoteExecutionSettings()
        shell._process_prefix, shell._process_suffix, shell._process_args = None, "", {}
        shell.executable("bash")
        with self.plain_errors(), _replaced(workflow, parse=parse):
            inner.include(self._api.snakefile, overwrite_default_target=True)
            inner.check()
            inner.register_envvars(*options.envvars)
        self.variables: list[str] = sorted(inner.envvars)
        self.shell_prefix: str | None = shell._process_prefix
        self.shell_suffix: str = shell._process_suffix
        self._shell_arguments = shell._process_args
        self.uses_bash = os.path.basename(shell.get_executable() or "") == "bash"
        self.rules: dict[str, Rule] = {rule.name: rule for rule in inner.rules}
        self.local_rules: set[str] = inner._localrules
        handlers = {"onstart": inner._onstart, "onsuccess": inner._onsuccess, "onerror": inner._onerror}
        self.handlers = {name: call for name, call in handlers.items() if call.__code__.co_filename in self.python}
        limits = ((name, limit.value) for name, limit in inner.global_resources.items() if name[0] != "_")
        self.limits = {name: limit for name, limit in limits if isinstance(limit, int)}

    def plain_errors(self) -> contextlib.AbstractContextManager[None]:
        """Turn any error into a `UserError` in Snakemake's words, which name the line of the Snakefile."""
        return _plain_errors(self._linemaps)

    def resources_of(self, job: Job) -> Any:
        """Snakemake is slow to work resources out, so the jobs of a rule share them where they can."""
        rule = job.rule
        if rule.name not in self._shared_resources:
            is_fixed = all(not item.is_evaluable() or item.raw == "system_tmpdir" for item in rule.resources.values())
            self._shared_resources[rule.name] = job.resources if is_fixed else None
        if shared := self._shared_resources[rule.name]:
            job._resources = shared
        return job.resources

    def source_file(self, job: Job) -> str | None:
        """Return the path of the script, notebook or wrapper that a job runs."""
        from snakemake import script, wrapper

        rule, cache = job.rule, self._workflow.sourcecache
        if rule.wrapper:
            source = wrapper.get_script(rule.wrapper, cache, self.options.wrapper_prefix)
            if isinstance(source, dict):
                raise UserError(f"rule {rule.name}: the wrapper {rule.wrapper} cannot be found.")
            return self.local_path(source)
        if named := rule.script or rule.notebook:
            named = named if hasattr(named, "get_path_or_uri") else os.fspath(named)
            try:
                return str(script.get_source(named, cache, rule.basedir, job.wildcards, job.params)[4])
            except FileNotFoundError as error:
                raise UserError(f"rule {rule.name}: its script {error.filename} does not exist.") from None
        return None

    def local_path(self, source: Any) -> str:
        return str(self._workflow.sourcecache.get_path(source))

    def call(self, rule_name: str, values: dict[str, Any], wrapper: object, shadow: str | None) -> None:
        """Run a rule's body. `wrapper.shellcmd(command)`, if there is a wrapper, replaces each of its commands."""
        from snakemake import script, shell
        from snakemake.executors.local import run_wrapper

        inner, rule = self._workflow, self.rules[rule_name]
        shell._process_prefix, shell._process_suffix = self.shell_prefix, self.shell_suffix
        shell._process_args = self._shell_arguments
        scope = rule.run_func.__globals__
        scope["__name__"] = scope["__name__"] or "snakefile"  # other code expects a text
        unused = dict.fromkeys(["conda_env", "container_img", "use_singularity", "debug", "edit_notebook"])
        # Snakemake puts the path of this Python into a script's command as it is, although it may hold a space.
        quoted = SimpleNamespace(**vars(sys) | {"executable": shlex.quote(sys.executable)})
        with _replaced(script, sys=quoted):
            run_wrapper(
                rule,
                **values,
                **unused,
                env_modules=wrapper,
                shadow_dir=shadow,
                benchmark_extended=self.options.benchmark_extended,
                singularity_args="",
                linemaps=inner.linemaps,
                cleanup_scripts=True,
                conda_base_path=None,
                basedir=rule.basedir,
                sourcecache_path=inner.sourcecache.cache_path,
                runtime_sourcecache_path=inner.sourcecache.runtime_cache_path,
                runtime_paths=[],
            )


class Dag:
    """Snakemake's graph of jobs. It is built without Snakemake's own verdicts, which would double the time."""

    def __init__(self, workflow: Workflow) -> None:
        from snakemake.settings import types

        options, inner = workflow.options, workflow._workflow
        self._workflow = inner
        inner.dag_settings = types.DAGSettings(
            targets=options.targets,
            batch=options.batch,
            forcetargets=options.force,
            forcerun=options.forcerun,
            until=options.until,
            omit_from=options.omit_from,
            force_incomplete=True,
            strict_evaluation=options.strict_dag_evaluation,
            rerun_triggers=options.rerun_triggers - {types.RerunTrigger.SOFTWARE_ENV},
        )
        inner.scheduling_settings = types.SchedulingSettings(prioritytargets=options.prioritize)
        with workflow.plain_errors():
            inner._prepare_dag(forceall=False, ignore_incomplete=True, lock_warn_only=False, nolock=True)
            self._dag = dag = inner.dag
            inner.iocache.deactivate()
            skipped = {"update_needrun": _do_nothing, "update_conda_envs": list, "update_container_imgs": list}
            if not any("directory" in file.flags for rule in inner.rules for file in rule.output):
                skipped["check_directory_outputs"] = list
            with _replaced(dag, **skipped):
                inner.async_run(dag.init())
        dag.cleanup()
        inner.checkpoints.created_output.update(dag._evicted_checkpoint_outputs)
        self._verdicts: dict[Job, bool] = {}
        self.targets: list[Job] = sorted(dag.targetjobs, key=lambda job: (job.rule.name, list(job.output)))
        self.target_files: set[str] = dag.targetfiles
        self.target_rules: set[Rule] = dag.targetrules

    @property
    def jobs(self) -> Iterable[Job]:
        return list(self._dag.jobs)

    def producers(self, job: Job) -> dict[Job, set[str]]:
        """Return the jobs that make this one's inputs, each with those files."""
        return dict(self._dag.dependencies.get(job, {}))

    def consumers(self, job: Job) -> dict[Job, set[str]]:
        return dict(self._dag.depending.get(job, {}))

    def add_target(self, file: str) -> Job:
        """Return the job that makes a file. It joins the graph, with all that it needs."""
        dag, inner = self._dag, self._workflow
        job = inner.async_run(dag.update(inner.async_run(dag.file2jobs(file)), file=file))
        dag.targetjobs.add(job)
        dag.targetfiles.add(file)
        return job

    def is_target(self, job: Job) -> bool:
        return job in self._dag.targetjobs

    def is_forced(self, job: Job) -> bool:
        return job.rule in self._dag.forcerules or not self._dag.forcefiles.isdisjoint(job.output)

    def is_urgent(self, job: Job) -> bool:
        return job.rule in self._dag.priorityrules or not self._dag.priorityfiles.isdisjoint(job.output)

    def evaluate_again(self, job: Job, checkpoints: Iterable[Job]) -> Job:
        """Call a job's input functions again, now that these checkpoints are complete. Return the job as it is now."""
        inner = self._workflow
        for checkpoint in checkpoints:
            inner.checkpoints.created_output.update(checkpoint.output)
        inner.checkpoints.created_output.update(self._dag._evicted_checkpoint_outputs)
        new = inner.async_run(job.updated())
        inner.async_run(self._dag.replace_job(job, new, recursive=False))
        return new

    def is_up_to_date(self, job: Job) -> bool:
        """Return Snakemake's own verdict, from the times of files and from its metadata."""
        if job not in self._verdicts:
            dag, inner = self._dag, self._workflow
            with _replaced(dag, ignore_incomplete=False, forcerules=set(), forcefiles=set()):
                inner.persistence.deactivate_cache()
                inner.async_run(dag.check_incomplete())
                inner.async_run(dag.update_needrun())
            self._verdicts = {other: not dag.needrun(other) for other in dag.jobs}
        return self._verdicts[job]

    def mark_outdated(self, job: Job) -> None:
        """An input of this job has been made anew, which an earlier verdict does not know."""
        if job in self._verdicts:
            self._verdicts[job] = False

    def is_locked(self) -> bool:
        """Say whether a run of Snakemake's own holds files, or died while it did."""
        return any(True for _ in self._workflow.persistence._read_locks())

    def recorded(self, job: Job) -> Any:
        """Return the metadata that Snakemake has of a job, or None."""
        return self._workflow.persistence.metadata(job.output[0])

    def metadata(self, job: Job) -> dict[str, Any]:
        """Return what Snakemake must know of a job, to judge its outputs if the user goes back."""
        from snakemake.persistence import RECORD_FORMAT_VERSION

        persistence = self._workflow.persistence
        params = (persistence._serialize_param(value) for value in job.non_derived_params)
        return {
            "record_format_version": RECORD_FORMAT_VERSION,
            "rule": job.rule.name,
            "code": persistence._code(job.rule),
            "input": persistence._input(job),
            "params": sorted(text for text in params if isinstance(text, str)),
            "log": list(job.log),
            "container_img_url": job.container_img_url,
        }

    def metadata_paths(self, output: str) -> tuple[str, str]:
        """Return the file that marks an output as incomplete, and the file of its metadata."""
        persistence = self._workflow.persistence
        incomplete = persistence._record_path(persistence._incomplete_path, output)
        return incomplete, persistence._metadata_path + incomplete.removeprefix(persistence._incomplete_path)


def flags(file: Any) -> dict[str, Any]:
    """Return a file's marks, such as "temp", with their values."""
    return {name: value for name, value in file.flags.items() if value}


def is_unknown(value: object) -> bool:
    """Say whether a function could not give a value, because an input does not exist yet."""
    return type(value).__name__ == "TBDString"


def forget_values(job: Job) -> None:
    """Make Snakemake call a job's functions for params and resources again."""
    job._params = job._non_derived_params = job._resources = None


def named_items(values: Any) -> list[tuple[str | None, Any]]:
    """Return the entries of an `input`, `output` or `params`, each with its name if it has one."""
    return list(values._allitems())


def plain(files: Any, prefix: str = "") -> Any:
    """Return an `input` or `output` that holds plain texts, and can be sent to another process."""
    return type(files)(toclone=files, custom_map=lambda file: prefix + str(file))


def fill(template: str, values: dict[str, Any]) -> str:
    from snakemake import utils

    return str(utils.format(template, **values))


def library_folders() -> list[str]:
    """Return the folders that a Python script imports Snakemake from."""
    from snakemake.common import get_snakemake_searchpaths

    return [folder for folder in get_snakemake_searchpaths() if os.path.isdir(folder)]
