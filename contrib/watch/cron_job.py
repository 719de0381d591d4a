"""What cron starts: one run of an entry, never beside another of it, with its output in a log of bounded size."""

import collections
import configparser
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

import luigi.configuration

from contrib.engine.base.hooks import RunReport
from contrib.errors import UserError
from contrib.watch import cron_entries, notify
from contrib.watch.cron_entries import Entry
from contrib.watch.extension import RECEIPT

_GREENPIPE = "import sys; sys.argv[0] = 'greenpipe'; from contrib.cli import main; main()"
_LOG_BYTES = 1_000_000
_OLD_LOGS = 3
_LONGEST_LINE = 4000
_LINES_MAILED = 60
_LONGEST_SILENCE = 23 * 3600
"""The user is told when a run has blocked its entry for this long. It is just less than the time between two nights."""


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
        env=os.environ | {"PWD": entry.folder, RECEIPT: str(entry.file("receipt")), "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[lock],  # so that the lock lasts as long as the run, even if this process is killed
        errors="replace",
    )
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: process.send_signal(received))
    assert process.stdout
    for line in iter(functools.partial(process.stdout.readline, _LONGEST_LINE), ""):
        if line := line.rstrip():
            log.info(line)
            last.append(line)
            if line.startswith("Notification URL"):  # cron's own mail is the only other way to reach the user
                print(line, file=sys.stderr)
    return process.wait()


def _notify(entry: Entry, cause: str) -> None:
    """Notify for a run that cannot do so itself: it hangs, was killed, or its module has a syntax error."""
    try:
        os.chdir(entry.folder)
        luigi.configuration.get_config().reload()
        section = notify.take_section()
    except (OSError, UnicodeError, configparser.Error):
        section = entry.notify
    settings = notify.settings_from(section)
    report = RunReport(False, [entry.name], [], {"run": cause}, {"run": entry.log})
    notify.send(notify.usable_urls(settings), settings.timeout, notify.compose(report, entry.shown, entry.folder))


def _note(entry: Entry, state: str) -> None:
    with contextlib.suppress(OSError):
        entry.file("last").write_text(f"{time.strftime('%Y-%m-%d %H:%M %Z')} {state}\n")


def _skip(entry: Entry, log: logging.Logger) -> int:
    log.info("Skipped: the last run of this entry has not ended.")
    last = entry.file("last")
    if not last.exists() or time.time() - last.stat().st_mtime < _LONGEST_SILENCE:
        return 0
    last.touch()
    cause = f"It skips its turns, because of the run that on {last.read_text().strip()}. See `greenpipe status`."
    print(f"{entry.name} in {entry.folder}: {cause}", file=sys.stderr)
    _notify(entry, cause)
    return 1


def _ending(code: int) -> str:
    if code < 0:
        return f"killed by signal {-code}"
    return f"failed with exit code {code}" if code else "ok"


def run_entry(entry: Entry) -> int:
    last = collections.deque[str](maxlen=_LINES_MAILED)
    try:
        with open(entry.file("lock"), "w") as lock:
            os.chdir(entry.folder)
            log = _open_log(entry)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return _skip(entry, log)
            entry.file("receipt").unlink(missing_ok=True)
            _note(entry, "began, and has not ended")
            log.info("$ %s", entry.shown)
            code = _run(entry, lock.fileno(), log, last)
            ending = _ending(code)
            log.info("Ended: %s.", ending)
            _note(entry, ending)
            spoke = entry.file("receipt").exists()
    except OSError as error:
        code, ending, spoke = 1, f"could not run: {error.filename}: {error.strerror}", False
        _note(entry, ending)
    if code:
        print(f"{entry.name} in {entry.folder}: {ending}.", *last, f"Log: {entry.log}", sep="\n", file=sys.stderr)
        if not spoke:
            _notify(entry, f"{ending}: {last[-1]}" if last else ending)
    return 128 - code if code < 0 else code


if __name__ == "__main__":
    try:
        sys.exit(run_entry(cron_entries.read(Path(sys.argv[1]))))
    except UserError as error:
        sys.exit(str(error))
