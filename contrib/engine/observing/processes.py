"""What /proc says about the processes of a task."""

import contextlib
import os
import stat
from collections.abc import Iterator

from contrib.engine.tracking import system

_TICKS = os.sysconf("SC_CLK_TCK")
_SCRIPT_ENDINGS = (".sh", ".bash", ".R", ".r", ".pl", ".pm", ".awk", ".jl", ".rb", ".js")


def _text(path: str, most: int = -1) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(most)
    except OSError:
        return b""


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def program_name(thread: int) -> str:
    return _link(f"/proc/{thread}/exe").rpartition("/")[2]


def has_open(thread: int, path: str) -> bool:
    with contextlib.suppress(OSError):
        return any(_link(f"/proc/{thread}/fd/{number}") == path for number in os.listdir(f"/proc/{thread}/fd"))
    return False


def is_thread_of(thread: int, process: int) -> bool:
    return thread == process or os.access(f"/proc/{process}/task/{thread}", os.F_OK)


def _arguments(thread: int) -> list[str]:
    return os.fsdecode(_text(f"/proc/{thread}/cmdline")).split("\0")[1:]


def main_script(thread: int) -> str:
    """Return the base name of the file that a Python process was started to run, if there is one."""
    words = [word for word in _arguments(thread) if not word.startswith("-") or word in ("-c", "-m")]
    return os.path.basename(words[0]) if words else ""


def has_script_ending(path: str) -> bool:
    return path.endswith(_SCRIPT_ENDINGS)


def is_text_script(thread: int, path: str) -> bool:
    """Say whether an interpreter reads this file as its program, and not as data."""
    if has_script_ending(path):
        return True
    words = [word for word in _arguments(thread) if not word.startswith("-") or word.startswith("--file=")]
    return bool(words) and os.path.basename(words[0].removeprefix("--file=")) == os.path.basename(path)


def interpreter_of(path: str) -> list[str]:
    """Return the words of a script's `#!` line, without options."""
    start = _text(path, 200) if os.path.isfile(path) else b""
    if not start.startswith(b"#!"):
        return []
    return [word for word in os.fsdecode(start[2:].partition(b"\n")[0]).split() if word[0] != "-"]


def is_in_container(thread: int) -> bool:
    return _link(f"/proc/{thread}/ns/mnt") not in ("", _link("/proc/self/ns/mnt"))


def is_setting_up(thread: int, path: str) -> bool:
    """Say whether a container engine or a launcher uses this path for itself, or it lies in a container's image."""
    program = program_name(thread)
    if system.is_runtime(program) or system.is_launcher(program):
        return True
    if not is_in_container(thread):
        return False
    while not os.path.exists(path):  # an absent file counts if it was looked for in one of our folders
        path = os.path.dirname(path)
    try:
        return not os.path.samefile(f"/proc/{thread}/root{path}", path)
    except OSError:
        return True


def gains_privileges(path: str) -> bool:
    """Say whether a program is setuid, is setgid or has capabilities. Under a user's filter it would get none."""
    try:
        status = os.stat(path)
        if status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid():
            return True
        if status.st_mode & stat.S_ISGID and status.st_gid not in (os.getegid(), *os.getgroups()):
            return True
        return "security.capability" in os.listxattr(path)
    except OSError:
        return False


def descendants(process: int) -> Iterator[int]:
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{process}/task"):
            for child in map(int, _text(f"/proc/{process}/task/{thread}/children").split()):
                yield child
                yield from descendants(child)


def memory(process: int) -> int:
    """Return a process's bytes in memory. A page that several processes share is divided among them."""
    for line in _text(f"/proc/{process}/smaps_rollup").splitlines():
        if line.startswith(b"Pss:"):
            return int(line.split()[1]) * 1024
    return 0


def cpu_seconds(process: int) -> float:
    """Return the CPU time of a process, with that of the children that it has waited for."""
    fields = _text(f"/proc/{process}/stat").rpartition(b")")[2].split()
    return sum(map(int, fields[11:15])) / _TICKS
