"""Running a Snakefile's jobs, in the task's process."""

import contextlib
import os
import pickle
import shlex
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator

from contrib.digests import digest_of
from contrib.engine.base import extensions
from contrib.engine.display.logs import log_tail
from contrib.engine.task import Task
from contrib.engine.worker import attempt
from contrib.errors import UserError
from contrib.snakefiles import outputs, reading, shadow
from contrib.snakefiles import work as files
from contrib.snakefiles.work import TMPDIR, Call, JobFailed, Work


def run(task: Task, works: list[Work]) -> None:
    """Run one job, or several that are joined by pipes."""
    running = attempt.current
    assert running
    with contextlib.ExitStack() as cleanup:
        with running.unobserved():
            for work in works:
                for path in _not_counted(work):
                    running.ignore(path)
                cleanup.enter_context(files.marked_incomplete(work))
                cleanup.callback(files.remove_streams, work)
                files.prepare(work)
                outputs.bring_back_updated(work)
        if len(works) == 1:
            _run_one(task, works[0])
        else:
            _run_together(task, works)
        with running.unobserved():
            for work in works:
                files.finish(work)
            cleanup.close()


def _not_counted(work: Work) -> list[str]:
    paths = [*work.ignored, *work.logs, *(output.path for output in work.outputs if output.is_stream)]
    if work.benchmark:
        paths.append(work.benchmark)
    return [*paths, ".snakemake"]


def _run_one(task: Task, work: Work) -> None:
    vars(task).update(work.environment)
    if work.tmpdir:
        os.environ.update(dict.fromkeys(["TMPDIR", "TMP", "TEMP", "TEMPDIR"], work.tmpdir))
    if work.message:
        print(work.message)
    try:
        with _folder_of(work) as folder:
            if work.command is not None:
                _run_command(task, work.command, folder)
            elif work.call:
                _run_call(task, work.rule, work.call, folder)
            files.touch_outputs(work, folder)
    except Exception:
        _show_logs(work)
        raise


@contextlib.contextmanager
def _folder_of(work: Work) -> Iterator[str]:
    """Give the shadow folder in which the job runs, or an empty text."""
    if not work.shadow:
        yield ""
        return
    assert attempt.current
    with attempt.current.unobserved():
        folder = shadow.build(work)
        attempt.current.ignore(folder)
    shadow.show_links(folder)
    try:
        with shadow.brought_back(work, folder):
            yield folder
    finally:
        with attempt.current.unobserved():
            shadow.remove(folder)


def _show_logs(work: Work) -> None:
    """The cause of a failure is usually in the rule's own log, and the end of the task's log is what the user sees."""
    for log in work.logs:
        if os.path.isfile(log) and os.path.getsize(log):
            print(f"The end of {log}:\n{log_tail(log)}")


def _run_command(task: Task, command: str, folder: str) -> None:
    if TMPDIR in command:
        command = command.replace(TMPDIR, tempfile.gettempdir())
    with contextlib.chdir(folder) if folder else contextlib.nullcontext():
        task.shell(command.replace("{", "{{").replace("}", "}}"))


class _Wrapper:
    """Puts each command that Snakemake starts into the task's container, conda environment or modules."""

    def __init__(self, task: Task, prefix: list[str]) -> None:
        self._task, self._prefix = task, prefix

    def shellcmd(self, command: str) -> str:
        if self._task.container:  # Snakemake would run a Python script with this Python, which is not in the image
            command = command.replace(f" {shlex.quote(sys.executable)} ", " python ")
        return shlex.join([*self._prefix, "bash", "-c", command])


def _run_call(task: Task, rule: str, call: Call, folder: str) -> None:
    running = attempt.current
    assert running
    running.order.single_use |= call.is_python
    with running.unobserved():
        snakefile = reading.read_as_driver_did(call.reading, call.options)
    _require_planned_code(rule, call, snakefile)
    values = pickle.loads(call.values)
    resources = dict(values["resources"].items())
    if resources.get("tmpdir") == TMPDIR:
        values["resources"] = type(values["resources"])(fromdict=resources | {"tmpdir": tempfile.gettempdir()})
    with contextlib.ExitStack() as wrappers:
        with contextlib.chdir(folder or "."):
            prefix = [word for item in extensions.active for word in wrappers.enter_context(item.command(task))]
        try:
            with snakefile.workflow.plain_errors():
                snakefile.workflow.call(rule, values, _Wrapper(task, prefix) if prefix else None, folder or None)
        except UserError as error:
            raise JobFailed(str(error)) from None


def _require_planned_code(rule: str, call: Call, snakefile: reading.Snakefile) -> None:
    found = snakefile.codes[rule].settings if rule in snakefile.codes else {}
    for name, planned in call.code.items():
        if digest_of(found.get(name)) != planned:
            raise UserError(
                f"rule {rule}: its {name} is not what it was when the job was planned. If the Snakefile has been "
                "edited, run again. If the value changes by itself, as a date does, pass it in `params`."
            )


def _run_together(task: Task, works: list[Work]) -> None:
    services = {output.path for work in works for output in work.outputs if "service" in output.flags}
    running: dict[int, Work] = {}
    try:
        for work in works:
            running[_start(task, work, services)] = work
        while any(services.isdisjoint(output.path for output in work.outputs) for work in running.values()):
            time.sleep(0.02)
            for process in list(running):
                ended, status = os.waitpid(process, os.WNOHANG)
                if ended:
                    work = running.pop(process)
                    if status:
                        raise JobFailed(f"rule {work.rule} failed")
    finally:
        for process in running:
            os.killpg(process, signal.SIGTERM)
            os.waitpid(process, 0)


def _start(task: Task, work: Work, services: set[str]) -> int:
    sys.stdout.flush()
    if process := os.fork():
        with contextlib.suppress(OSError):
            os.setpgid(process, process)
        return process
    code = 1
    try:
        os.setpgid(0, 0)
        while not all(map(os.path.lexists, services.intersection(work.inputs))):
            time.sleep(0.02)
        _run_one(task, work)
        code = 0
    except Exception as error:
        traceback.print_exception(error, limit=0)
    finally:
        os._exit(code)
