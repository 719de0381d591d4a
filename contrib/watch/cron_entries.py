"""What a cron entry runs: a private script that restores the folder and environment from which it was installed."""

import datetime
import os
import re
import shlex
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec

from contrib.digests import digest_of
from contrib.engine.base.masking import looks_secret
from contrib.engine.scheduler.client import own_folder
from contrib.errors import UserError, did_you_mean
from contrib.watch import crontab
from contrib.watch.private import one_at_a_time

FORMAT = 1
_HEADER = f"# greenpipe cron entry {FORMAT}"
_OF_THIS_LOGIN = re.compile(
    r"_|PWD|OLDPWD|SHLVL|PS\d|PROMPT_COMMAND|TERM\w*|COLORTERM|COLUMNS|LINES|DISPLAY|TMPDIR|TMUX\w*|STY|SSH_\w+|DBUS_\w+"
    r"|XDG_(RUNTIME_DIR|SESSION\w*)|HOSTNAME|SLURM_(?!CONF|ACCOUNT|CLUSTERS|PARTITION|QOS)\w+|SLURMD_\w+|GREENPIPE_(RECEIPT|CPUS|JOB)"
)


class Entry(msgspec.Struct):
    name: str
    schedule: str
    folder: str
    module: str
    arguments: list[str]
    host: str
    """The host whose crontab has its line. It is empty for an entry that was printed for scrontab."""
    log: str
    shown: str = ""
    """Its command, without the values of private parameters."""
    notify: dict[str, Any] = {}
    """The [notify] section when the entry was installed. It is used if the folder or luigi.cfg cannot be read."""

    @property
    def script(self) -> Path:
        return home() / f"{self.name}.sh"

    @property
    def command(self) -> list[str]:
        if self.arguments[0] == "snakemake":
            return self.arguments
        return ["run", *(["--module", self.module] if self.module != "tasks" else []), *self.arguments]

    def file(self, suffix: str) -> Path:
        return self.script.with_suffix(f".{suffix}")

    def last_turn(self) -> str:
        """Say when its last turn was, and how it ended."""
        file = self.file("last")
        return file.read_text().strip() if file.exists() else "never"

    def first_turn_not_taken(self) -> datetime.datetime:
        """Return the first turn after the entry last started, or after it was installed."""
        seen = max(file.stat().st_mtime for file in (self.script, self.file("lock")) if file.exists())
        return crontab.next_time(self.schedule, datetime.datetime.fromtimestamp(seen))

    def missed_turn(self) -> datetime.datetime | None:
        """Return the first of two or more turns at which nothing started. A time zone can explain a single one."""
        due = self.first_turn_not_taken()
        return due if crontab.next_time(self.schedule, due) < datetime.datetime.now() else None


def home() -> Path:
    return Path(own_folder()).with_name("cron")


def name_for(task: str, module: str, arguments: list[str]) -> str:
    """The same command in the same folder gets the same name, so that installing it again replaces it."""
    return f"{re.sub(r'[^A-Za-z0-9_]', '-', task)[:60]}-{digest_of([os.getcwd(), module, arguments])[:6]}"


def environment(keep: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Return the variables to store, and the names of those that are left out because they look like secrets."""
    stored, secret = {}, []
    for name, value in sorted(os.environ.items()):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or (name not in keep and _OF_THIS_LOGIN.fullmatch(name)):
            continue
        if name not in keep and looks_secret(name, value):
            secret.append(name)
        else:
            stored[name] = os.path.abspath(value) if value and name == "LUIGI_CONFIG_PATH" else value
    return stored, secret


def _script_text(entry: Entry, variables: dict[str, str]) -> str:
    return "\n".join(
        [
            _HEADER,
            f"# {msgspec.json.encode(entry).decode()}",
            # `command` keeps a variable that this shell holds read-only from ending it.
            *(f"command export {name}={shlex.quote(value)}" for name, value in variables.items()),
            "cd /",  # where there is no luigi.cfg that could keep Python from getting as far as reporting it
            f"exec {shlex.join([sys.executable, '-P', '-m', 'contrib.watch.cron_job', str(entry.script)])}",
            "",
        ]
    )


def read(script: Path) -> Entry:
    header, description, *_ = [*script.read_bytes().split(b"\n"), b""]
    try:
        if header == _HEADER.encode():
            return msgspec.json.decode(description[2:], type=Entry)
    except msgspec.DecodeError:
        pass
    raise UserError(f"{script} is damaged, or from another version of greenpipe. Delete it, and install it again.")


def stored() -> list[Entry]:
    return [read(script) for script in sorted(home().glob("*.sh"))]


def install(entry: Entry, variables: dict[str, str]) -> None:
    line = crontab.line_for(entry.name, entry.schedule, str(entry.script))
    with one_at_a_time(home()):
        draft = entry.file("new")
        draft.touch(0o600)
        try:
            draft.write_bytes(os.fsencode(_script_text(entry, variables)))
            if entry.host or (entry.script.exists() and read(entry.script).host):
                crontab.put(entry.name, line if entry.host else None)
            draft.replace(entry.script)
        finally:
            draft.unlink(missing_ok=True)


def scrontab_lines(entry: Entry) -> list[str]:
    return [
        f"#SCRON --job-name=greenpipe-{entry.name}",
        "#SCRON --time=12:00:00",
        "#SCRON --output=/dev/null",
        "#SCRON --mail-type=FAIL",
        f"{entry.schedule} /bin/sh {shlex.quote(str(entry.script))}",
    ]


def in_crontab() -> dict[str, str]:
    """Return each entry's schedule. There are none where the user may not have a crontab."""
    try:
        return crontab.schedules()
    except UserError:
        if any(entry.host == os.uname()[1] for entry in stored()):
            raise
        return {}


def find(wanted: str | None) -> str:
    """Return an entry's name. The user may give that name, its task, or nothing if this folder has only one."""
    entries = stored()
    names = {*in_crontab(), *(entry.name for entry in entries)}
    if wanted in names:
        return wanted
    here = [entry for entry in entries if entry.folder == os.getcwd()]
    matches = [entry.name for entry in here if wanted in (None, entry.name.rpartition("-")[0])]
    if len(matches) > 1:
        raise UserError(f"This folder has several such entries. Name one of: {', '.join(matches)}.")
    if not matches:
        problem = f"There is no entry {wanted!r} for this folder." if wanted else "This folder has no entry."
        raise UserError(f"{problem}{did_you_mean(wanted or '', names)} `greenpipe cron list` shows them all.")
    return matches[0]


def remove(name: str) -> Entry | None:
    """Return the entry that was removed, or None if only its line in the crontab was left."""
    with one_at_a_time(home()):
        entry = next((entry for entry in stored() if entry.name == name), None)
        if name in in_crontab():
            crontab.put(name, None)
        elif entry and entry.host not in ("", os.uname()[1]):
            raise UserError(f"{name} is in the crontab of {entry.host}. Remove it there, or delete {entry.script}.")
        for file in home().glob(f"{name}.*"):
            file.unlink()
    return entry
