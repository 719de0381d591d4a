"""The bash that starts a job: the driver's environment, the site's setup lines, then the pilot."""

import os
import re
import shlex
import sys

from contrib.clusters.batch.spool import Spool
from contrib.clusters.settings import Batch
from contrib.engine.base import extensions
from contrib.engine.base.resources import parse_lines

_OF_THIS_MACHINE = re.compile(
    r"_|(OLD)?PWD|TE?MP(DIR)?|HOST(NAME)?|DISPLAY|TERM|SHLVL|SHELLOPTS|BASH\w*|E?UID|PPID|TMUX\w*|STY|XAUTHORITY"
    r"|(SSH|DBUS|XDG_SESSION|XDG_RUNTIME|SLURMD?|SBATCH|_CONDOR|GREENPIPE_JOB|GREENPIPE_NOTIFY|CONDOR_ID)\w*"
    r"|\w+_VISIBLE_DEVICES"
).fullmatch


def environment_script(config: Batch) -> str:
    """Modules read variables as they are imported, so a job must see the ones that the driver saw."""
    variables = dict(os.environ)
    for extension in extensions.active:
        variables.update(extension.job_environment())
    given = {line.partition("=")[0].strip() for line in parse_lines(getattr(config, "environment", ""))}
    kept = (name for name in variables if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not _OF_THIS_MACHINE(name))
    return "".join(f"export {name}={shlex.quote(variables[name])}\n" for name in kept if name not in given)


def ending(config: Batch, module: str, *arguments: str) -> list[str]:
    return [
        '[ -d "${TMPDIR:-}" ] && [ -w "$TMPDIR" ] || export TMPDIR=/tmp',
        f'export GREENPIPE_JOB PATH={shlex.quote(os.path.dirname(sys.executable))}:"$PATH"',
        *(["set -e", config.setup.strip(), "set +e"] if config.setup.strip() else []),
        f"exec {shlex.quote(config.python or sys.executable)} -P -m contrib.clusters.{module} {' '.join(arguments)}\n",
    ]


def shared_body(config: Batch, spool: Spool, group: str, environment: str) -> str:
    here, file = shlex.quote(os.getcwd()), shlex.quote(environment)
    lines = [
        f"cd {here} || {{ echo 'The node does not see this folder: is it on a shared file system?'; exit 1; }}",
        f"ls {shlex.quote(spool.folder)} >/dev/null || {{ echo 'The run of this job has ended.'; exit 0; }}",
        f". {file}",
    ]
    return "\n".join(lines + ending(config, "pilot", shlex.quote(spool.folder), group, str(config.latency_wait)))


def parcel_body(config: Batch) -> str:
    lines = [
        ': > "$1.back.tar"  # a job that lacks its output is held, which hides why it failed',
        'tar -xf "$1.tar" environment && . ./environment',
    ]
    return "\n".join(lines + ending(config, "batch.file_transfer", '"$1.tar"', '"$1.back.tar"'))
