"""The environment variables that a task names in its Python, its commands and its scripts."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from contrib.engine.base.masking import looks_secret
from contrib.engine.tracking.modules import is_project

CHANNEL = "/proc/greenpipe-variable/"
_NAMED = re.compile(
    r"""\$\{?[#!]?([A-Za-z_]\w*)"""
    r"""|(?:\benviron(?:\.get)?|\b[gG]etenv|\bENV(?:IRON)?|\bprintenv|\bprocess\.env|\bget\(ENV,)"""
    r"""\s*[\[({.]?\s*["']?([A-Za-z_]\w*)"""
)
_NOT_THE_RESULT = re.compile(
    r"_.*|(OLD)?PWD|TE?MP(DIR)?|HOST(NAME)?|HOME|USER(NAME)?|LOGNAME|SHELL|MAIL|PATH|DISPLAY|TERM\w*|COLORTERM|SHLVL"
    r"|LINES|COLUMNS|RANDOM|SECONDS|E?UID|PPID|STY|XAUTHORITY|KRB5CCNAME|X509_USER_PROXY|\w+_VISIBLE_DEVICES"
    r"|(BASH|TMUX|SSH_|DBUS_|XDG_|SLURM|SBATCH_|CONDOR_|PBS_|LSB_|OMPI_|PMIX?_|GREENPIPE_)\w*|\w+_(NUM|MAX\w*)_THREADS"
).fullmatch
"""These describe the job, the terminal or the login. What PATH finds is checked program by program."""
_PASSES_ON = ("os", "collections.abc", "_collections_abc", "posixpath", "string")


def named_in(text: str) -> set[str]:
    if "$" not in text and "env" not in text.lower():
        return set()
    found = _NAMED.findall(text)
    # After a dollar sign, a lower-case name that is not set is the script's own variable.
    in_shell = {name for name, _ in found if name.isupper() or os.fsencode(name) in os.environb}
    return in_shell | {name for _, name in found if name}


def counts(name: str) -> bool:
    return not _NOT_THE_RESULT(name) and not looks_secret(name, os.environ.get(name, ""))


def watch_environ(note: Callable[[str], None]) -> None:
    """Call `note` with each variable that the project's own Python looks up from now on."""
    stock: Any = type(os.environ)

    listed: dict[int, str] = {}
    """The names from the last walk through the whole environment, as a copy makes. The task has not named those."""

    class Watched(stock):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            if id(name) not in listed and _is_asked_by_project():
                note(name)
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[str]:
            names = list(super().__iter__())
            listed.clear()
            listed.update((id(name), name) for name in names if len(name) > 1)  # Python has one object for "K"
            return iter(names)

    os.environ.__class__ = Watched


def _is_asked_by_project() -> bool:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in _PASSES_ON:
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "")
    return not module.startswith("contrib.") and is_project(module, frame.f_globals.get("__file__") or "")
