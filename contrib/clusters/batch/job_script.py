"""The bash that starts a job: the driver's environment, the site's setup lines, then the pilot."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping

from contrib.clusters.batch import module_bundle
from contrib.clusters.batch.spool import Spool
from contrib.clusters.settings import Batch
from contrib.engine.base import extensions
from contrib.engine.base.resources import parse_lines
from contrib.files import write_whole

_OF_THIS_MACHINE = re.compile(
    r"_|(OLD)?PWD|TE?MP(DIR)?|HOST(NAME)?|DISPLAY|TERM|SHLVL|SHELLOPTS|BASH\w*|E?UID|PPID|TMUX\w*|STY|XAUTHORITY"
    r"|(SSH|DBUS|XDG_SESSION|XDG_RUNTIME|SLURMD?|SBATCH|SRUN_CPUS_PER_TASK|_CONDOR|GREENPIPE_JOB|GREENPIPE_NOTIFY|CONDOR_ID)\w*"
    r"|\w+_VISIBLE_DEVICES"
).fullmatch
CREDENTIAL_VARIABLES = ("KRB5CCNAME", "X509_USER_PROXY", "BEARER_TOKEN_FILE")
PARCEL_START = (
    ': > "$1.back.tar"  # a job that lacks its output is held, which hides why it failed',
    'tar -xf "$1.tar" environment && . ./environment',
)
"""The first lines of a job whose files are transferred."""


def _export(name: str, value: str) -> str:
    line = f"export {name}={shlex.quote(value)}\n"
    if name not in CREDENTIAL_VARIABLES:
        return line
    # HTCondor may have given the job a credential of its own, which it renews. That one stays.
    drivers = shlex.quote(os.environ.get(name, ""))
    return f"[[ ${{_CONDOR_JOB_AD:-}} && ${{{name}:-}} && ${name} != {drivers} ]] || {line}"


def environment_script(config: Batch, further: Mapping[str, str] = {}) -> str:
    """Modules read variables as they are imported, so a job must see the ones that the driver saw."""
    variables = {**os.environ, **further}
    for extension in extensions.active:
        variables.update(extension.job_environment())
    given = {line.partition("=")[0].strip() for line in parse_lines(getattr(config, "environment", ""))}
    kept = (name for name in variables if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not _OF_THIS_MACHINE(name))
    return "".join(_export(name, variables[name]) for name in kept if name not in given)


def ending(config: Batch, module: str, *arguments: str, runner: str = "-m") -> list[str]:
    """Return the last lines of a job script, which run a module of `contrib.clusters`."""
    lines = [
        '[ -d "${TMPDIR:-}" ] && [ -w "$TMPDIR" ] || export TMPDIR=/tmp',
        f'export GREENPIPE_JOB PATH={shlex.quote(os.path.dirname(sys.executable))}:"$PATH"',
    ]
    if config.setup.strip():
        lines += ["set -e", config.setup.strip(), "set +e"]
    python = shlex.quote(config.python or sys.executable)
    return [*lines, f"exec {python} -P {runner} contrib.clusters.{module} {' '.join(arguments)}\n"]


def _bundled_runner(spool: Spool, run: str) -> str:
    """Put this run's module bundle into the spool. Return Python's arguments for starting with it."""
    script, bundle = spool.path(f"start-{run}.py"), spool.path(f"modules-{run}")
    if not os.path.exists(bundle):
        shutil.copyfile(module_bundle.__file__, script)
        write_whole(bundle, module_bundle.packed())
    return shlex.join([script, bundle])


def shared_start(spool: str, environment: str) -> list[str]:
    """Return the first lines of a job that shares the project's folder."""
    unseen = "The node does not see this folder: is it on a shared file system?"
    return [
        f"cd {shlex.quote(os.getcwd())} || {{ echo '{unseen}'; exit 1; }}",
        f"ls {shlex.quote(spool)} >/dev/null || {{ echo 'The run of this job has ended.'; exit 0; }}",
        f". {shlex.quote(environment)}",
    ]


def shared_body(config: Batch, spool: Spool, group: str, environment: str, run: str) -> str:
    runner = "-m" if config.python else _bundled_runner(spool, run)
    arguments = shlex.join([spool.folder, group, str(config.latency_wait)])
    return "\n".join([*shared_start(spool.folder, environment), *ending(config, "pilot", arguments, runner=runner)])


def parcel_body(config: Batch) -> str:
    return "\n".join([*PARCEL_START, *ending(config, "batch.file_transfer", '"$1.tar"', '"$1.back.tar"')])
