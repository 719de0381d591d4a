"""A task's container and conda environment, from the plan to each of its commands."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Iterator

import luigi
from luigi.task import flatten

from contrib.engine.base import resources
from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import folder, greenpipe
from contrib.engine.task import Task
from contrib.engine.worker import attempt
from contrib.environments import conda, containers, engines, images, mounts
from contrib.environments.settings import environments
from contrib.errors import UserError

_IMAGE, _CONDA = "its container image", "its conda environment"
_CREDENTIALS = ("KRB5CCNAME", "X509_USER_PROXY", "BEARER_TOKEN_FILE", "X509_CERT_DIR")
_PASSED_ON = re.compile(
    rf"\w+_(NUM|MAX|MAXIMUM)_THREADS|GREENPIPE_(CPUS|JOB)|MPLBACKEND|TZ|(AWS|XRD)_\w+|BEARER_TOKEN|{'|'.join(_CREDENTIALS)}"
    r"|(?i:(https?|no)_proxy)"
).fullmatch


def _declared(task: Task, name: str, looks_right: str) -> str:
    value = getattr(task, name)
    if isinstance(getattr(type(task), name), luigi.Parameter) and not re.search(looks_right, str(value)):
        return ""  # a parameter that happens to be called so
    if value and not isinstance(value, str | os.PathLike):
        raise UserError(f"{task.get_task_family()}: {name} = {value!r}: expected text.")
    return os.fspath(value or "")


def _image_of(task: Task) -> str:
    return _declared(task, "container", r"^docker[\w-]*://|\.sif$")


def _conda_of(task: Task) -> conda.Environment | None:
    return conda.environment(file) if (file := _declared(task, "conda", r"\.ya?ml$")) else None


@functools.cache
def _conda_identity(file: str) -> str:
    return conda.environment(file).identity()


@functools.cache
def _build(file: str) -> None:
    conda.environment(file).build()
    _conda_identity.cache_clear()


@functools.lru_cache(maxsize=1)
def _read_anew(snapshot: str) -> None:
    """Read environment files again, but only once for each snapshot: one may name a large folder of source."""
    conda.environment.cache_clear()


def forget(*, registries: bool) -> None:
    images.forget(registries=registries)
    for cached in (_conda_identity, conda.environment, _fetch, _build):
        cached.cache_clear()


def facts(task: Task) -> dict[str, str]:
    found = {_IMAGE: images.identity(image)} if (image := _image_of(task)) else {}
    if environment := _conda_of(task):
        found[_CONDA] = _conda_identity(environment.file)
    return found


@functools.cache
def _fetch(image: str, cluster: str) -> str | None:
    """Fetch an image in the driver, as nodes may not reach the registry. Return the file that jobs run, if any."""
    identity = containers.require(image)
    # A cluster's nodes may have an engine that this machine lacks.
    engine = engines.required(image) if cluster == "local" else engines.available()
    if greenpipe().dry_run:
        return None
    if engine and cluster == "local":
        engine.source(image, identity)
    return engine.file(image, identity) if engine else image if images.is_local(image) else None


def _is_an_input(image: str, task: Task) -> bool:
    return file_name(image) in map(file_name, _local_paths(task.input()))


def prepare(task: Task, cluster: str) -> None:
    if (image := _image_of(task)) and not (images.identity(image) == images.ABSENT and _is_an_input(image, task)):
        _fetch(image, cluster)
    if (environment := _conda_of(task)) and not greenpipe().dry_run:
        _build(environment.file)


def job_files(task: Task, cluster: str) -> list[str]:
    path = _fetch(image, cluster) if (image := _image_of(task)) else None
    return [file_name(os.path.expanduser(path))] if path else []


def _local_paths(targets: object) -> list[str]:
    return [os.fspath(target.path) for target in flatten(targets) if isinstance(target, luigi.LocalTarget)]


def _mounts(task: Task, environment: conda.Environment | None) -> list[mounts.Mount]:
    ours = [folder(kind) for kind in ("results", "scratch", "logs", "state", "cache")]
    given = [os.path.expanduser(line) for line in resources.parse_lines(environments().mounts)]
    outputs = [os.path.dirname(path) or "." for path in _local_paths(task.output())]
    credentials = [os.environ[name].removeprefix("FILE:") for name in _CREDENTIALS if os.environ.get(name)]
    yielded = attempt.current.yielded if attempt.current else []
    inputs = _local_paths([task.input(), [other.output() for other in yielded]])
    readable = [*mounts.places_of(inputs), *credentials, "/cvmfs", *([environment.prefix] if environment else [])]
    return mounts.in_place(readable, [".", tempfile.gettempdir(), *ours, *outputs, *given], insisted=given)


def _variables(task: Task, image: str) -> dict[str, str]:
    listed = environments().variables.replace(",", " ").split()
    listed += getattr(task, "passed_variables", [])
    if attempt.current:
        for name in listed:
            attempt.current.note_variable(name)
    if isinstance(engines.required(image), engines.Apptainer):  # the others show a job only its own GPUs
        listed += ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]
    passed = {name: value for name, value in os.environ.items() if name in listed or _PASSED_ON(name)}
    return passed | {"TMPDIR": tempfile.gettempdir()}


def _require_planned(kind: str, name: str, now: str, planned: dict[str, str]) -> None:
    if planned.get(kind, now) != now:
        raise UserError(f"{name} is not what it was when this task was planned. Run again.")


@contextlib.contextmanager
def command(task: Task) -> Iterator[list[str]]:
    running, here = attempt.current, os.getcwd()
    planned = running.order.facts if running else {}
    with contextlib.ExitStack() as cleanup:
        prefix: list[str] = []
        with contextlib.chdir(running.folder if running else here):
            if running:
                _read_anew(running.order.snapshot)
            image, environment = _image_of(task), _conda_of(task)
            if environment:
                environment.build()
                _require_planned(_CONDA, f"The environment of {environment.file}", environment.identity(), planned)
            if image:
                if os.path.isfile(os.path.expanduser(image)):
                    _require_planned(_IMAGE, image, images.identity(image), planned)
                prefix = cleanup.enter_context(
                    containers.running(
                        image,
                        identity=planned.get(_IMAGE, "").removeprefix(images.ABSENT),
                        mounts=_mounts(task, environment),
                        folder=here,
                        variables=_variables(task, image),
                        gpus=resources.request_of(task).gpus,
                    )
                )
            prefix += environment.activation() if environment else []
        yield prefix
