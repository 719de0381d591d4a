"""The user's crontab: each entry of ours is one line that ends in its name, and no other line is touched."""

import datetime
import os
import re
import shlex
import shutil
import subprocess

from contrib.errors import UserError

_MARK = "# greenpipe "
_LONGEST_LINE = 990
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_VALUE = r"(?:\d+|[a-z]{3})"
_ITEM = rf"(?:{_VALUE}|(?:\*|{_VALUE}-{_VALUE})(?:/\d+)?)"
_FIELD = re.compile(rf"{_ITEM}(?:,{_ITEM})*", re.ASCII)


def parse_schedule(text: str) -> str:
    """Return five fields that every cron reads in the same way."""
    from cronsim import CronSimError

    fields = _NICKNAMES.get(text.strip().lower(), text).lower().split()
    advice = 'Give minute, hour, day, month and weekday in quotes, like "15 2 * * *", or @daily.'
    if len(fields) != 5 or not all(map(_FIELD.fullmatch, fields)):
        raise UserError(f"{text!r} is not a cron schedule. {advice}")
    try:
        next_time(" ".join(fields), datetime.datetime.now())
    except (CronSimError, StopIteration) as error:
        raise UserError(f"{text!r}: {str(error).lower() or 'that time never comes'}. {advice}") from None
    return " ".join(fields)


def next_time(schedule: str, after: datetime.datetime) -> datetime.datetime:
    from cronsim import CronSim

    return next(CronSim(schedule, after))


def _crontab(argument: str, table: bytes | None = None) -> bytes:
    advice = "Where cron is forbidden, use --scrontab."
    if not shutil.which("crontab"):
        raise UserError(f"There is no crontab command. {advice}")
    environment = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(["crontab", argument], input=table or b"", capture_output=True, env=environment)
    complaint = " ".join(done.stderr.decode(errors="replace").split())
    # Any other failure to read it must not pass for an empty table, which we would then write over the real one.
    if done.returncode and (table is not None or "no crontab for" not in complaint):
        raise UserError(f"crontab: {complaint.rstrip('.') or f'exit code {done.returncode}'}. {advice}")
    return done.stdout


def _name_in(line: str) -> str | None:
    found = re.fullmatch(rf"\s*[^#\s].*{_MARK}([\w.-]+)\s*", line)
    return found[1] if found else None


def _lines() -> list[str]:
    table = os.fsdecode(_crontab("-l"))
    return table.removesuffix("\n").split("\n") if table else []


def schedules() -> dict[str, str]:
    """Return the schedule of each entry of ours, by name."""
    return {name: line.partition("/bin/sh ")[0].strip() for line in _lines() if (name := _name_in(line))}


def line_for(name: str, schedule: str, script: str) -> str:
    command = shlex.quote(script).replace("%", r"\%")  # a bare % would end the command
    line = f"{schedule} /bin/sh {command} {_MARK}{name}"
    if len(os.fsencode(line)) > _LONGEST_LINE or re.search(r"[\n\\]", script):
        raise UserError(f"cron cannot take the path {script!r}. Point XDG_STATE_HOME at a plainer one.")
    return line


def put(name: str, line: str | None) -> None:
    """Add an entry's line, replace it where it stands, or with None remove it."""
    before = _lines()
    places = [index for index, old in enumerate(before) if _name_in(old) == name]
    after = [old for old in before if _name_in(old) != name]
    if line:
        after.insert(places[0] if places else len(after), line)
    if after != before:
        _crontab("-", os.fsencode("".join(f"{kept}\n" for kept in after)))
