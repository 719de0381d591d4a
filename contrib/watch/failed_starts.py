"""A run that dies before it can plan, on an import error say, still belongs in the folder's history."""

import atexit
import os
import shlex
import sys
import traceback

from contrib.engine.base.masking import fit_to_share
from contrib.engine.base.settings import folder
from contrib.engine.run.requests import command_program
from contrib.engine.run.run_record import record_failed_start
from contrib.engine.state.run_history import Request
from contrib.errors import UserError
from contrib.watch import notify

SURVEY = "GREENPIPE_SURVEY"
"""Set in a process that only plans an earlier run again. It names the file to write the verdicts to."""
_NOT_A_RUN = {"-h", "--help", "--help-all", "--dry-run", "-n"}


def watch() -> None:
    """If this process is a run, see that its end is recorded."""
    if command_program() and SURVEY not in os.environ:
        atexit.register(_record_exit, os.getpid())


def stop_watching() -> None:
    atexit.unregister(_record_exit)


def _record_exit(pid: int) -> None:
    if pid != os.getpid():
        return
    if error := getattr(sys, "last_value", None):
        record(describe(error))
    elif os.path.isdir(folder("state")):  # a mistyped command leaves nothing in a folder that is no project
        record("It stopped on its arguments or settings, before it could plan.")


def describe(error: BaseException) -> str:
    """Return an error with the user's own frames."""
    if isinstance(error, UserError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    theirs = ("/contrib/", "/luigi/", "/click/", "/bin/", "<frozen ", "<string>")
    own = [frame for frame in frames if not any(part in frame.filename for part in theirs)]
    return "".join([*traceback.format_list(own[-3:]), *traceback.format_exception_only(error)]).rstrip()


def record(cause: str) -> None:
    if not _NOT_A_RUN.isdisjoint(sys.argv):
        return
    arguments = _without_values(sys.argv[1:])
    command = shlex.join([os.path.basename(sys.argv[0]), *arguments])
    request = None
    if (program := command_program()) and arguments == sys.argv[1:]:
        request = Request(program, arguments)
    variables = notify.settings_from(notify.take_section()).variables
    record_failed_start(command, request, cause, list(variables))


def _without_values(words: list[str]) -> list[str]:
    """The tasks may not have been imported, so any parameter could be a private one."""
    public = ("--module", "--cluster", "--workers", "--local-scheduler")
    masked = []
    for before, word in zip(["", *words], words, strict=False):
        flag, equals, _ = word.partition("=")
        if word.startswith("--") and equals and flag not in public:
            masked.append(f"{flag}=***")
        elif before.startswith("--") and "=" not in before and before not in public and not word.startswith("--"):
            masked.append("***")
        else:
            masked.append(fit_to_share(word))
    return masked
