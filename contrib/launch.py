"""Where `luigi`, `luigi.run` and `luigi.build` enter greenpipe: reads the settings and puts the parts together."""

import contextlib
import importlib.machinery
import logging
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import luigi
import luigi.interface
import luigi.retcodes
from luigi.execution_summary import LuigiRunResult, LuigiStatusCode
from luigi.setup_logging import InterfaceLogging

from contrib import (
    run_settings,
    sections,  # noqa: F401  its settings are flags of every run
    shipped_tasks,
)
from contrib.clusters import registry
from contrib.engine.base import extensions, luigi_cfg, luigi_patches
from contrib.engine.base.settings import folder, greenpipe, usable_cores
from contrib.engine.planning.plan import paused_collector
from contrib.engine.run.requests import request_of
from contrib.engine.run.session import Session
from contrib.engine.scheduler.client import SchedulerClient, find_own
from contrib.errors import UserError
from contrib.watch import failed_starts

_CORES_ON_A_LOGIN_NODE = 2
prints_luigis_summary = True
_clusters = registry.Clusters()


class _ShippedCode(extensions.Extension):
    """The analyses and the query engine decide what a result is, so a change to their code reruns it."""

    counted_packages = ("tasks", "contrib.query")


def install() -> None:
    shipped_tasks.install()
    extensions.active += [_clusters, _ShippedCode()]
    for package in ("storage", "environments", "repos", "watch"):
        extensions.active.append(importlib.import_module(f"contrib.{package}.extension").extension)
    luigi_patches.install(run, greenpipe, refuse_shadowed, run_settings.take_flags)
    if luigi_patches.is_command():  # which is now importing the user's module
        sys.excepthook = partial(_end_with_message, sys.excepthook)
    run_settings.load_on_import()
    failed_starts.watch()


def _end_with_message(otherwise: Callable[..., object], kind: object, error: BaseException, frames: object) -> None:
    if isinstance(error, UserError):
        print(error, file=sys.stderr)
    else:
        otherwise(kind, error, frames)


def refuse_shadowed(name: str) -> None:
    """`luigi --module` does not look in the current folder, so an installed module would win over the user's."""
    top = name.partition(".")[0]
    here = importlib.machinery.PathFinder.find_spec(top, [os.getcwd()]) if top else None
    loaded = getattr(sys.modules.get(top), "__file__", None)
    if here and here.origin and loaded and here.origin != loaded and _texts(here.origin) != _texts(loaded):
        sys.exit(
            f"--module {name} found {loaded}, which hides your own {os.path.relpath(here.origin)}. "
            "Use `greenpipe run TASK`, or put this folder on PYTHONPATH."
        )


def _texts(module: str) -> dict[Path, bytes] | bytes:
    """What a module or package holds. An installed copy of the very same text hides nothing."""
    path = Path(module)
    if path.name != "__init__.py":
        return path.read_bytes()
    return {file.relative_to(path.parent): file.read_bytes() for file in path.parent.rglob("*.py")}


def _central(core: Any, given: set[str]) -> SchedulerClient | None:
    if core.local_scheduler:
        return None
    if core.scheduler_url or {"scheduler_host", "scheduler_port"} & given:
        central = SchedulerClient(core.scheduler_url or f"http://{core.scheduler_host}:{core.scheduler_port}/")
        central.check()
        return central
    return find_own()


def _detach() -> None:
    """Go on in the background, beyond the reach of a logout, and end the foreground process."""
    log = folder("logs", time.strftime("run-%Y%m%d-%H%M%S.log"))
    os.makedirs(os.path.dirname(log), exist_ok=True)
    sys.stdout.flush()
    with open(log, "ab") as output, open(os.devnull, "rb") as nothing:
        if pid := os.fork():
            print(
                f"Running in the background as process {pid}. See {log}, `greenpipe status` and `greenpipe cancel`.",
                flush=True,
            )
            os._exit(0)
        os.setsid()
        for source, descriptor in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(source.fileno(), descriptor)


def _session(options: dict[str, Any], keywords: dict[str, Any]) -> tuple[Session, greenpipe]:
    """Return a session and its settings. `options` are those of Luigi's [core]. A keyword wins over a flag."""
    flags = {name: keywords[name] for name in greenpipe.get_param_names(True) if name in keywords and name != "set"}
    given = {*options, *filter(luigi_patches.core_option_given, luigi.interface.core.get_param_names(True))}
    core = luigi.interface.core(**({} if "log_level" in given else {"log_level": "WARNING"}) | options)
    settings = greenpipe(**flags)
    InterfaceLogging.setup(core)
    workers = core.workers if "workers" in given else usable_cores()
    if settings.cluster != "local":
        # A misspelt name must not wait for the night when there is work. A plugin's section is known only now.
        luigi_cfg.check([type(registry.settings_of(settings.cluster))])
        if "workers" not in given:
            workers = min(workers, _CORES_ON_A_LOGIN_NODE)
    if min(workers, settings.jobs) < 1 or core.assistant:
        raise UserError("--workers and --jobs must be 1 or more, and --assistant is not supported.")
    if settings.detach and not settings.dry_run:
        _detach()
    central = None if settings.dry_run else _central(core, given)
    return Session(settings, workers, central, _clusters), settings


def run_part(tasks: list[luigi.Task], options: dict[str, Any], *, reported: bool) -> Session:
    """Run tasks that are one step of a larger command, so with no summary, and without the flags that choose tasks."""
    switches = dict.fromkeys(("dry_run", "detach", "force_all", "accept_existing", "fail_fast"), False)
    keywords = options | switches | {"until": "", "force_from": ""}
    with run_settings.in_force(keywords, tasks) as core:
        session, _ = _session(core, keywords)
        session.run(tasks, reported=reported)
    return session


def _survey_and_exit(tasks: list[luigi.Task], options: dict[str, Any]) -> NoReturn:
    """`greenpipe status`, the report or the page has started this process, to plan an earlier run again."""
    from contrib.watch.model import survey

    with contextlib.ExitStack() as settings:
        survey.write_and_exit(tasks, lambda: settings.enter_context(run_settings.in_force(options, tasks)))


def run(tasks: list[luigi.Task], options: dict[str, Any], factory: object = None) -> tuple[LuigiRunResult, int]:
    failed_starts.stop_watching()
    if failed_starts.SURVEY in os.environ:
        _survey_and_exit(tasks, options)
    with contextlib.ExitStack() as in_force:
        try:
            if factory is not None:
                raise UserError("`worker_scheduler_factory` cannot be used, because greenpipe has its own worker.")
            core = in_force.enter_context(run_settings.in_force(options, tasks))
            session, settings = _session(core, options)
        except (UserError, ValueError) as error:
            print(error, file=sys.stderr)
            failed_starts.record(str(error))
            return _result([], succeeded=False), 1
        succeeded = session.run(tasks, request=request_of(tasks, options))
    with paused_collector():
        result = _result(session.history(), succeeded=succeeded)
    ran_its_course = not session.problem and result.status is not LuigiStatusCode.SCHEDULING_FAILED
    if ran_its_course and prints_luigis_summary and not settings.dry_run and not settings.quiet:
        logger = logging.getLogger("luigi-interface")
        if logger.isEnabledFor(logging.INFO):
            logger.info(result.summary_text)
        else:
            print(result.summary_text, file=sys.stderr)
    if succeeded:
        return result, 0
    if session.interrupted:
        return result, 130
    return result, _failure_code(result.status)


def _result(history: luigi_patches.History, *, succeeded: bool) -> LuigiRunResult:
    result = luigi_patches.run_result(history, succeeded)
    if not succeeded and result.status is LuigiStatusCode.SUCCESS:
        result.status = LuigiStatusCode.SCHEDULING_FAILED
    return result


def _failure_code(status: LuigiStatusCode) -> int:
    """Luigi's [retcode] section chooses the code, but cannot make a failure exit 0."""
    codes = luigi.retcodes.retcode()
    chosen = {
        LuigiStatusCode.FAILED: codes.task_failed,
        LuigiStatusCode.MISSING_EXT: codes.missing_data,
        LuigiStatusCode.NOT_RUN: codes.not_run,
    }
    return int(chosen.get(status, codes.scheduling_error)) or 1
