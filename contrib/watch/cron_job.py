"""What cron starts: one run of an entry, never beside another of it, with its output in a log of bounded size."""

import collections
import contextlib
import fcntl
import functools
import logging
import logging.handlers
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from contrib.engine.hooks import RunReport
from contrib.errors import UserError
from contrib.watch import cron_entries, notify
from contrib.watch.cron_entries import Entry
from contrib.watch.extension import RECEIPT

_GREENPIPE = "import sys; from contrib.cli import main; sys.argv[0] = 'greenpipe'; main()"
_LOG_BYTES = 1_000_000
_OLD_LOGS = 3
_LONGEST_LINE = 4000
_LINES_MAILED = 60


def _open_log(entry: Entry) -> logging.Logger:
    os.makedirs(os.path.dirname(entry.log), exist_ok=True)
    handler = logging.handlers.RotatingFileHandler(entry.log, "a", _LOG_BYTES, _OLD_LOGS, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.Logger("cron")
    log.addHandler(handler)
    return log


def _run(entry: Entry, lock: int, log: logging.Logger, last: collections.deque[str]) -> int:
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _GREENPIPE, *entry.command],
        env=os.environ | {RECEIPT: str(entry.file("receipt")), "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[lock],  # so that the lock lasts as long as the run, even if this process is killed
        errors="replace",
    )
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: process.terminate())
    assert process.stdout
    for line in iter(functools.partial(process.stdout.readline, _LONGEST_LINE), ""):
        if line := line.rstrip():
            log.info(line)
            last.append(line)
            if line.startswith("Notification URL"):  # cron's own mail is the only other way to reach the user
                print(line, file=sys.stderr)
    return process.wait()


def _notify_of_crash(entry: Entry, cause: str, seconds: float) -> None:
    """The run ended before it could speak for itself: the task module has a syntax error, say, or it was killed."""
    with contextlib.suppress(UserError):
        settings = notify.settings_from(notify.take_section())
        report = RunReport(False, [entry.name], [], {"run": cause}, {"run": entry.log}, seconds)
        notify.send(notify.usable_urls(settings), settings.timeout, report, entry.shown)


def run_entry(entry: Entry) -> int:
    began, last = time.monotonic(), collections.deque[str](maxlen=_LINES_MAILED)
    try:
        with open(entry.file("lock"), "w") as lock:
            log = _open_log(entry)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("Skipped: the last run of this entry has not ended.")
                return 0
            entry.file("receipt").unlink(missing_ok=True)
            log.info("$ %s", entry.shown)
            code = _run(entry, lock.fileno(), log, last)
            ending = f"killed by signal {-code}" if code < 0 else f"failed with exit code {code}" if code else "ok"
            log.info("Ended: %s.", ending)
            entry.file("last").write_text(f"{time.strftime('%Y-%m-%d %H:%M')} {ending}\n")
            spoke = entry.file("receipt").exists()
    except OSError as error:
        code, ending, spoke = 1, f"could not run: {error.filename}: {error.strerror}", False
    if code:
        print(f"{entry.name} in {entry.folder}: {ending}.", *last, f"Log: {entry.log}", sep="\n", file=sys.stderr)
        if not spoke:
            _notify_of_crash(entry, f"{ending}: {last[-1]}" if last else ending, time.monotonic() - began)
    return 128 - code if code < 0 else code


if __name__ == "__main__":
    try:
        sys.exit(run_entry(cron_entries.read(Path(sys.argv[1]))))
    except UserError as error:
        sys.exit(str(error))
