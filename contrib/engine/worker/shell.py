"""Running a task's commands."""

import contextlib
import functools
import multiprocessing.connection
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence

from contrib.engine.outputs import staging
from contrib.engine.tracking import system
from contrib.engine.worker.shell_template import Command

_LONGEST_ARGUMENT = 100_000
"""Linux refuses an argument of more than 128 kB."""
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)
_WORD = r"[\w@%+=:,./-]+"
_SIMPLE = re.compile(rf"([\w./+-]+(?: +{_WORD})*)(?: +> *({_WORD}))?", re.ASCII).fullmatch
_BUILTINS = re.compile(r"echo|printf|pwd|test|kill|time|true|false|cd|command|type|read|wait|umask|ulimit|hash|\.")


class CommandFailed(subprocess.CalledProcessError):
    @property
    def signal(self) -> int:
        number = -self.returncode if self.returncode < 0 else self.returncode - 128
        return number if 0 < number < signal.NSIG else 0

    def __str__(self) -> str:
        killed = f" ({signal.strsignal(self.signal)})" if self.signal else ""
        shown = " ".join(str(self.cmd).split())
        if len(shown) > 300:
            shown = shown[:300] + "..."
        return f"command failed with exit code {self.returncode}{killed}: {shown}"


def run(command: Command, prefix: Sequence[str], tag: str = "") -> None:
    """`prefix` is a program that runs bash somewhere else, such as in a container. `tag` names the attempt."""
    text = command.script
    process = None if prefix else _start_without_shell(text)
    with contextlib.ExitStack() as cleanup:
        if process is None:
            arguments = [*prefix, *cleanup.enter_context(_bash(text))]
            cleanup.enter_context(_awaiting_writers(tag))
            arguments[0] = _program(arguments[0])  # bash would otherwise search PATH for itself
            process = os.posix_spawnp(arguments[0], arguments, environment_now(), setsigdef=_DEFAULT_SIGNALS)
        if code := os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]):
            raise CommandFailed(code, command.shown)


@contextlib.contextmanager
def _awaiting_writers(tag: str) -> Iterator[None]:
    """Bash does not wait for `tee >(gzip > out)` or for `job &`. Wait for those that may write a staged output."""
    alive, inherited = os.pipe()
    with open(alive, "rb") as watched:
        with open(inherited, "wb"):
            os.set_inheritable(inherited, True)
            yield
        pause, quiet_looks = 0.0, 0
        while tag and quiet_looks < 2 and not multiprocessing.connection.wait([watched.fileno()], pause):
            pause = min(1, 0.02 + pause * 1.5)
            quiet_looks = 0 if _is_written(tag) else quiet_looks + 1


def _is_written(tag: str) -> bool:
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and os.getsid(process.pid) == os.getsid(0):
                uses = [*process.cmdline(), *(file.path for file in process.open_files())]
                if any(staging.unstaged(text) != text for text in uses):
                    return True
    return False


def _start_without_shell(text: str) -> int | None:
    """Start a lone program, as make does: for a short command, starting bash is most of the cost."""
    simple = _SIMPLE(text.strip()) if len(text) < _LONGEST_ARGUMENT else None
    if not simple or "BASH_ENV" in os.environ or "/dev/" in (simple[2] or ""):
        return None
    words = simple[1].split()
    if _BUILTINS.fullmatch(words[0]) or f"BASH_FUNC_{words[0]}%%" in os.environ:
        return None
    redirect = [(os.POSIX_SPAWN_OPEN, 1, simple[2], os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)] if simple[2] else []
    environment = {**environment_now(), b"PWD": os.getcwdb()}
    try:
        return os.posix_spawnp(
            _program(words[0]), words, environment, file_actions=redirect, setsigdef=_DEFAULT_SIGNALS
        )
    except OSError:  # bash will know it as a keyword, or say what is wrong
        return None


def _program(name: str) -> str:
    return _system_program(name, environment_now().get(b"PATH")) or name


@functools.lru_cache(maxsize=256)
def _system_program(name: str, search_path: bytes | None) -> str | None:
    """Trying each folder of PATH costs as much as a short command. A program of the system stays where it is."""
    path = shutil.which(name)
    return path if path and system.is_system_program(path) else None


def environment_now() -> dict[bytes, bytes]:
    """Return the dict behind os.environ. Going through os.environ itself costs more than starting a program."""
    data: dict[bytes, bytes] = os.environb._data  # type: ignore[attr-defined]
    return data


@contextlib.contextmanager
def _bash(text: str) -> Iterator[list[str]]:
    bash = ["bash", "--norc", "-euo", "pipefail"]  # under sshd it would read ~/.bashrc
    if len(text) < _LONGEST_ARGUMENT // 4:
        yield [*bash, "-c", text, "bash"]
        return
    with tempfile.NamedTemporaryFile("wb", suffix=".sh") as file:
        file.write(os.fsencode(text))
        file.flush()
        yield [*bash, file.name]
