"""One of Snakemake's jobs, in the driver: what counts in its fingerprint, what it asks for, and the work to send."""

import base64
import inspect
import io
import json
import os
import tempfile
from functools import cached_property
from typing import Any

import cloudpickle

from contrib.digests import digest_of
from contrib.engine.base.naming import file_name
from contrib.errors import UserError
from contrib.snakefiles import internals, requests, rule_code
from contrib.snakefiles.internals import Dag, Job, Workflow
from contrib.snakefiles.work import TMPDIR, Call, Output, Work

_LONGEST_WAIT = 5
"""Seconds. A job looks for its outputs on the machine that wrote them, so a slow file system does not matter."""
_URGENT = 1e9


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        """A file name of Snakemake's holds on to the whole workflow."""
        if isinstance(value, str) and hasattr(value, "flags"):
            return str, (str(value),)
        return super().reducer_override(value)


def _texts(files: Any) -> list[object]:
    return [*map(str, files), *((name, str(value)) for name, value in files.items())]


class Step:
    def __init__(self, job: Job, workflow: Workflow, dag: Dag, code: rule_code.Code, number: int) -> None:
        self.job, self.rule, self._number = job, job.rule, number
        self._workflow, self._dag, self._options, self._rule_code = workflow, dag, workflow.options, code
        self.revision = object()
        """This is replaced by a new object whenever the job's values may have changed."""
        self._refuse_unsupported()

    def _refuse_unsupported(self) -> None:
        for file in (*self.job.input, *self.job.output):
            for mark in file.flags:
                if mark == "storage_object":
                    raise UserError(f"rule {self.rule.name}: storage() is not supported.")
                if mark == "nodelocal" and self._options.cluster != "local":
                    raise UserError(f"rule {self.rule.name}: nodelocal() is not supported on a cluster.")
        if self.job.has_queue_input():
            raise UserError(f"rule {self.rule.name}: from_queue() is not supported.")
        if self.rule.cwl:
            raise UserError(f"rule {self.rule.name}: the cwl directive is not supported.")

    def forget_values(self) -> None:
        """Its inputs have changed, and params and resources may be functions of them."""
        internals.forget_values(self.job)
        self.revision = object()
        for name in ("fingerprint", "source_file", "environment"):
            vars(self).pop(name, None)

    # The fingerprint

    @cached_property
    def fingerprint(self) -> rule_code.Code:
        job, code = self.job, self._rule_code
        settings = {**code.settings, "input": _texts(job.input), "output": _texts(job.output)}
        if code.variables:
            settings.update(rule_code.variable_settings(code.variables))
        if not self.rule.params and self.rule.shellcmd:
            return rule_code.Code(settings, code.imported)
        reader = rule_code.CodeReader(self._workflow)
        with self._workflow.plain_errors():
            pairs = zip(internals.named_items(self.rule.params), internals.named_items(job.params), strict=True)
            for index, ((name, declared), (_, value)) in enumerate(pairs):
                counted = declared if self._varies(declared) else value
                settings[f"params.{name or index}"] = reader.value(counted)
            if script := self.source_file:
                if script not in code.scripts:
                    code.scripts[script] = rule_code.used_by_script(script, self._scope["config"])
                settings.update(code.scripts[script])
        settings.update(rule_code.variable_settings(reader.code.variables))
        sources = [self.source_file] if self.source_file else []
        return rule_code.Code(settings | reader.code.settings, [*code.imported, *reader.code.imported, *sources])

    def _varies(self, param: object) -> bool:
        """Say whether a param follows the machine, or the content of an input. Then its code counts, not its value."""
        if not callable(param):
            return False
        names = inspect.signature(param).parameters
        if "threads" in names or "resources" in names:
            return True
        if "input" not in names:
            return False
        files = {"input": internals.plain(self.job.input, os.devnull + "/"), "output": internals.plain(self.job.output)}
        try:
            param(self.job.wildcards, **{name: value for name, value in files.items() if name in names})
        except Exception:
            return True
        return False

    @property
    def _scope(self) -> dict[str, Any]:
        """The variables of the Snakefile or module that the rule stands in."""
        scope: dict[str, Any] = self.rule.run_func.__globals__
        return scope

    @cached_property
    def source_file(self) -> str | None:
        return self._workflow.source_file(self.job)

    @property
    def makes_only_files(self) -> bool:
        """Say whether putting its outputs back gives all that running it would. Another job may read its log."""
        if self.rule.log or self.rule.benchmark:
            return False
        return all({"directory", "update", "pipe", "service"}.isdisjoint(file.flags) for file in self.rule.output)

    # Where it runs

    @cached_property
    def environment(self) -> dict[str, Any]:
        """The task's settings `conda`, `container`, `passed_variables` and `modules`."""
        methods, job = self._options.deployment, self.job
        if not methods or self.rule.norun:
            return {}
        if "env-modules" in methods and job.env_modules:
            return {"modules": list(job.env_modules.names)}
        settings: dict[str, Any] = {}
        with self._workflow.plain_errors():
            if "apptainer" in methods and job.container_img_url:
                settings["container"] = job.container_img_url
                settings["passed_variables"] = self._workflow.variables
            if "conda" in methods and job.conda_env_spec:
                if settings and job.is_containerized:
                    raise UserError(f"rule {self.rule.name}: the containerized directive is not supported.")
                settings["conda"] = self._conda_file()
        return settings

    def _conda_file(self) -> str:
        spec = self.job.conda_env_spec
        if not spec.is_file:
            raise UserError(f"rule {self.rule.name}: a conda environment by name is not supported. Give a YAML file.")
        path = file_name(self._workflow.local_path(spec.file))
        folder, stem = os.path.split(os.path.splitext(path)[0])
        for name in os.listdir(folder or "."):
            if name.startswith(stem + ".") and name.endswith((".post-deploy.sh", ".pin.txt")):
                raise UserError(f"rule {self.rule.name}: {os.path.join(folder, name)} is not supported.")
        return path

    @property
    def is_local_rule(self) -> bool:
        rule = self.rule
        return bool(rule.name in self._workflow.local_rules or rule.norun or rule.template_engine)

    def _resources(self, attempt: int) -> Any:
        if self.job.attempt != attempt:
            self.job.attempt = attempt
            internals.forget_values(self.job)
        return self._workflow.resources_of(self.job)

    @property
    def is_waiting(self) -> bool:
        return not all(map(os.path.exists, self.job.input))

    def request(self, attempt: int) -> requests.Settings:
        """The engine also asks before any work, when a function for a resource may still fail."""
        try:
            return self._request(attempt)
        except UserError:
            if self.is_waiting:
                return {}
            raise

    def _request(self, attempt: int) -> requests.Settings:
        with self._workflow.plain_errors():
            resources = self._resources(attempt)
            known = {name: value for name, value in resources.items() if not internals.is_unknown(value)}
            threads = max(self.job.threads, 1)
            if self.is_local_rule or self._options.cluster == "local":
                settings = {"cpus": threads}
            elif command := self._options.submit_command:
                settings = requests.from_submit_command(command, self._fill, known, threads)
            else:
                settings = requests.from_resources(known, threads, self._options.cluster)
        settings["resources"] = {name: known[name] for name in self._workflow.limits if known.get(name)}
        return settings

    def priority(self) -> float:
        if self._dag.is_urgent(self.job):
            return _URGENT
        with self._workflow.plain_errors():
            return float(self.rule.expand_priority(self.job.wildcards_dict, self.job.input, 1))

    # Snakemake's own records

    def was_made_in_this_environment(self) -> bool:
        record, environment = self._dag.recorded(self.job), self.environment
        if record is None:
            return True
        if "container" in environment and record.container_img_url != environment["container"]:
            return False
        if "conda" in environment and record.conda_env:
            with open(environment["conda"], "rb") as file:
                return file.read() == base64.b64decode(record.conda_env)
        return True

    def check(self) -> None:
        with self._workflow.plain_errors():
            self._workflow.source_file(self.job)
            if self.request(1) and not any(map(internals.is_unknown, [*self.job.params, *self.job.resources])):
                self.command_text()

    def command_text(self) -> str:
        """Return the text in which the names of its undeclared files may stand."""
        with self._workflow.plain_errors():
            self._resources(1)
            if self.rule.shellcmd:
                return self._command()
            return " ".join([self.rule.run_func_src or "", *map(str, self.job.params)])

    # The work

    def _values(self) -> dict[str, Any]:
        job = self.job
        resources = job.resources
        if self._options.cluster != "local" and resources.get("tmpdir") == tempfile.gettempdir():
            resources = type(resources)(fromdict={**dict(resources.items()), "tmpdir": TMPDIR})
        return {
            "input": job.input,
            "output": job.output,
            "log": job.log,
            "params": job.params,
            "wildcards": job.wildcards,
            "threads": job.threads,
            "resources": resources,
            "jobid": self._number,
        }

    def _fill(self, template: str) -> str:
        scope, name = self._scope, self.rule.name
        variables = {field: scope[field] for field in rule_code.fields_of(template) if field in scope}
        values = {"name": name, "rulename": name, **variables, "rule": name, "bench_iteration": None}
        try:
            return internals.fill(template, values | self._values())
        except Exception as error:
            raise UserError(f"rule {name}: {error}, in {template.strip()!r}") from None

    def work(self, attempt: int) -> Work:
        with self._workflow.plain_errors():
            return self._work(self._resources(attempt))

    def _work(self, resources: Any) -> Work:
        job, rule = self.job, self.rule
        work = Work(
            rule.name,
            inputs=list(map(str, job.input)),
            outputs=list(map(self._output, job.output)),
            logs=list(map(str, job.log)),
            benchmark=job.benchmark and str(job.benchmark),
            ignored=[str(file) for file in job.input if is_ancient(file)],
            metadata=json.dumps(self._dag.metadata(job)).encode(),
            patience=min(self._options.latency_wait, _LONGEST_WAIT),
            environment=self.environment,
            message=rule.message and self._fill(rule.message),
            shadow=rule.shadow_depth,
            shadow_prefix=self._options.shadow_prefix or ".snakemake",
        )
        if self.source_file:  # it counts as the task's `code`, without its comments
            work.ignored.append(self.source_file)
        if resources.get("tmpdir") != tempfile.gettempdir():
            work.tmpdir = resources.get("tmpdir")
        if rule.shellcmd and self._workflow.uses_bash and not job.benchmark and not resources.get("shell_exec"):
            work.command = self._command()
        elif not rule.norun:
            work.call = self._call()
        return work

    def _command(self) -> str:
        prefix, suffix = self._workflow.shell_prefix, self._workflow.shell_suffix
        assert self._rule_code.command
        template = eval(self._rule_code.command, self._scope | self._values() | {"rule": self.rule.name})
        command = f"{self._fill(template)} {suffix}".strip()
        if prefix is None:
            return command
        return f"set +euo pipefail; {prefix} {command}"  # a Snakefile's prefix takes the place of strict mode

    def _call(self) -> Call:
        job, values = self.job, self._values()
        values.update({name: internals.plain(values[name]) for name in ("input", "output", "log")})
        values.update(benchmark=job.benchmark and str(job.benchmark), benchmark_repeats=job.benchmark_repeats or 1)
        packed = io.BytesIO()
        _Pickler(packed).dump(values)
        code = {name: digest_of(value) for name, value in self._rule_code.settings.items()}
        is_python = not (self.rule.shellcmd or self.source_file)
        return Call(self._options.reading, self._options.pickled, packed.getvalue(), code, is_python)

    def _output(self, file: Any) -> Output:
        flags = internals.flags(file)
        output = Output(str(file), frozenset(flags), self._dag.metadata_paths(file))
        if self.rule.norun and "touch" not in flags:  # something else has made it
            output.flags |= {"update"}
        if ensure := flags.get("ensure"):
            output.non_empty = ensure["non_empty"]
            if expected := ensure["checksum"]:
                expected = expected(self.job.wildcards) if callable(expected) else expected
                output.checksum = ensure["checksum_algorithm"], expected
        return output


def is_ancient(file: Any) -> bool:
    """Say whether an input must exist, but does not count."""
    return bool(file.flags.get("ancient") or file.flags.get("before_update"))
