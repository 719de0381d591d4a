"""A task's environment modules, from Lmod or Environment Modules. They are loaded for its commands alone."""

import contextlib
import functools
import os
import re
import shlex
import subprocess

from contrib.engine.base import resources
from contrib.engine.task import Task
from contrib.engine.worker import attempt
from contrib.errors import UserError

FACT = "its list of modules"
_PATIENCE = 300
_BETWEEN = "greenpipe-loads-modules-here"
# Jobs and cron do not inherit the shell function, so it is defined again in the way that a login shell does it.
_DEFINE_MODULE = """
if [ -r "${MODULESHOME:-}/init/bash" ]; then
  . "$MODULESHOME/init/bash"
elif ! type module &>/dev/null; then
  for file in /etc/profile.d/*{lmod,module}*.sh; do [ ! -r "$file" ] || . "$file"; done
fi >&2
type module &>/dev/null || { echo "There is no module command on $HOSTNAME." >&2; exit 1; }
"""


def declared(task: Task) -> tuple[str, ...]:
    value = resources.member(task, "modules") or ()
    if isinstance(value, str):
        value = value.split()
    is_list = isinstance(value, list | tuple)
    if not is_list or not all(isinstance(name, str) and re.fullmatch(r"\w[\w.+:@/=,-]*", name) for name in value):
        raise UserError(
            f"{task.get_task_family()}: modules = {value!r}: expected a list of environment modules, "
            'such as ["bwa/0.7.17"]. If it means something else, give it another name.'
        )
    return tuple(value)


def _loading(names: tuple[str, ...]) -> str:
    lines = [f"module load {shlex.quote(name)} >&2 </dev/null || exit 1" for name in names]
    return "\n".join([_DEFINE_MODULE, *lines, ""])


def _full_name(name: str, loaded: list[str]) -> str:
    """Return the loaded module that `name` stands for: `bwa`, `bwa/0.7` and `bwa/latest` may all be bwa/0.7.17."""
    if name in loaded:
        return name
    for program in (name, name.partition("@")[0], name.rpartition("/")[0]):
        for module in loaded:
            if module.startswith(f"{program}/"):
                return module
    return name


def _run(script: str) -> subprocess.CompletedProcess[str]:
    command = ["bash", "--norc", "-c", script]
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="surrogateescape", timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        raise UserError(f"`module load` did not end within {_PATIENCE} s.") from None


def _fault(done: subprocess.CompletedProcess[str]) -> str:
    return " ".join(done.stderr.split())[:400] or "`module load` failed."


@functools.cache
def _try_loading(names: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """Return the full names of these modules on this machine, and why they cannot be loaded, if they cannot."""
    done = _run(_loading(names) + 'printf %s "$LOADEDMODULES"')
    if done.returncode:
        return names, _fault(done)
    return tuple(_full_name(name, done.stdout.split(":")) for name in names), ""


def forget() -> None:
    _try_loading.cache_clear()


def facts(task: Task) -> dict[str, str]:
    """The versions count, so a task reruns when the site changes the default for a name that has none."""
    return {FACT: " ".join(_try_loading(declared(task))[0])}


def check(task: Task, cluster: str) -> None:
    """Refuse modules that do not load here. A cluster's nodes may have others, if each is named with its version."""
    names = declared(task)
    fault = _try_loading(names)[1]
    if fault and (cluster == "local" or not all("/" in name for name in names)):
        raise UserError(f"{task.get_task_family()}: its modules ({', '.join(names)}) cannot be loaded here. {fault}")


@functools.lru_cache(maxsize=8)
def _changes(names: tuple[str, ...], environment: tuple[tuple[str, str], ...]) -> dict[str, str | None]:
    """Return the variables that loading these modules changes. None stands for one that it removes.

    `environment` is this process's. It only keeps answers for different environments apart.
    """
    done = _run(f"env -0; echo {_BETWEEN}\n{_loading(names)}env -0")
    if done.returncode:
        raise UserError(f"its modules ({', '.join(names)}) cannot be loaded on {os.uname().nodename}. {_fault(done)}")
    before, after = (_variables(text) for text in done.stdout.split(f"{_BETWEEN}\n", 1))
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    changed.add("_LMFILES_")  # it stays the same if the user's shell has these modules already
    return {name: after.get(name) for name in sorted(changed)}


def _variables(listing: str) -> dict[str, str]:
    entries = (entry.partition("=") for entry in listing.split("\0") if entry)
    return {name: value for name, _, value in entries}


def prefix(task: Task) -> list[str]:
    """Return the words that run a command with the very versions that were planned."""
    names, running = declared(task), attempt.current
    with contextlib.ExitStack() as loading:
        if running:
            names = tuple(running.order.facts.get(FACT, " ".join(names)).split())
            # Loading reads the site's whole tree of modules, and a new one there must not rerun the task.
            loading.enter_context(running.unobserved())
        changes = _changes(names, tuple(os.environ.items()))
    for file in (changes.get("_LMFILES_") or "").split(":"):
        with contextlib.suppress(OSError):
            open(file, "rb").close()  # this is observed, so an edit of a loaded module reruns the task
    removed = [f"--unset={name}" for name, value in changes.items() if value is None]
    return ["env", *removed, *(f"{name}={value}" for name, value in changes.items() if value is not None)]
