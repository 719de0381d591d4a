"""Running a task's commands, and noting the scripts that they name."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence

from contrib.engine import snapshot, sources
from contrib.engine.code import scripts
from contrib.engine.command_text import Command
from contrib.engine.naming import file_name

_LONGEST_ARGUMENT = 100_000
"""Linux refuses an argument of more than 128 kB."""
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)
_WORD = r"[\w@%+=:,./-]+"
_SIMPLE = re.compile(rf"([\w./+-]+(?: +{_WORD})*)(?: +> *({_WORD}))?", re.ASCII).fullmatch
_BUILTINS = re.compile(r"echo|printf|pwd|test|kill|time|true|false|cd|command|type|read|wait|umask|ulimit|hash|\.")
_CHANGED = "changed while it ran"


class CommandFailed(subprocess.CalledProcessError):
    @property
    def signal(self) -> int:
        number = -self.returncode if self.returncode < 0 else self.returncode - 128
        return number if 0 < number < signal.NSIG else 0

    def __str__(self) -> str:
        killed = f" ({signal.strsignal(self.signal)})" if self.signal else ""
        shown = " ".join(str(self.cmd).split())
        return f"command failed with exit code {self.returncode}{killed}: {shown[:300]}{'...' * (len(shown) > 300)}"


def _changed_at(files: Iterable[str]) -> list[int | None]:
    return [os.stat(file).st_ctime_ns if os.path.exists(file) else None for file in files]


class Shell:
    """The commands of one attempt."""

    def __init__(self, snapshot_path: str) -> None:
        self._snapshot = snapshot_path
        self._watched: list[tuple[str, list[str], list[int | None]]] = []
        self._scripts: dict[str, str] = {}
        self._began = time.time() - 1  # file times are coarser than the clock
        self._new: set[str] = set()

    def _note(self, path: str, *, may_copy: bool) -> str | None:
        """Count a script. If it has been edited since the snapshot, give a copy of it as it was."""
        script, name = scripts.script(path), file_name(path)
        self._scripts.setdefault(name, script.digest)
        changed_at = _changed_at(script.files)
        if os.path.exists(path) and os.stat(path).st_ctime > self._began:
            self._new.add(name)
        if all(sources.on_disk(file) == content for file, content in script.files.items()):
            self._watched.append((name, list(script.files), changed_at))
        elif may_copy and script.files.get(path) is not None:
            copies = {file: snapshot.copy_of(self._snapshot, file, text) for file, text in script.files.items() if text}
            self._doubt_if_bypassed(script, name, path)
            return copies.get(path)
        else:
            self._scripts[name] = _CHANGED
        return None

    def _doubt_if_bypassed(self, script: scripts.Script, name: str, path: str) -> None:
        """A copy finds its imports beside it, but a script that it calls by path is still the live one."""
        for file, content in script.files.items():
            imported = file.endswith(".py") and os.path.dirname(file).startswith(os.path.dirname(path))
            called = not path.endswith(".py") or os.path.basename(file).encode() in (script.files[path] or b"")
            if file != path and (called or not imported) and sources.on_disk(file) != content:
                self._scripts[name] = _CHANGED

    def note_words(self, words: Iterable[str]) -> None:
        """Count the scripts in a command that the task starts by itself."""
        for _, path in scripts.named_scripts(words):
            self._note(path, may_copy=False)

    def scripts(self) -> dict[str, str]:
        for name, files, changed_at in self._watched:
            if _changed_at(files) != changed_at:
                self._scripts[name] = _CHANGED
        return self._scripts

    def own_scripts(self) -> list[str]:
        """Scripts that came and went during the attempt are part of its work, and not of its code."""
        return [name for name in self._new if not os.path.exists(name)]

    def run(self, command: Command, prefix: Sequence[str] = ()) -> None:
        """`prefix` is a program that runs bash somewhere else, such as in a container."""
        text = command.script
        for word, path in dict(scripts.named_scripts(scripts.words(command.shown))).items():
            alone = re.compile(rf"(?<![^\s;&|(]){re.escape(word)}(?![^\s;&|)])")
            by_path = os.path.abspath(word) == path and bool(alone.search(text))
            if copy := self._note(path, may_copy=by_path):
                text = alone.sub(shlex.quote(copy).replace("\\", r"\\"), text)
        process = None if prefix else _start_without_shell(text)
        with contextlib.ExitStack() as cleanup:
            if process is None:
                arguments = [*prefix, *cleanup.enter_context(_bash(text))]
                process = os.posix_spawnp(arguments[0], arguments, environment_now(), setsigdef=_DEFAULT_SIGNALS)
            code = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
        if code:
            raise CommandFailed(code, command.shown)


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
        return os.posix_spawnp(words[0], words, environment, file_actions=redirect, setsigdef=_DEFAULT_SIGNALS)
    except OSError:  # bash will know it as a keyword, or say what is wrong
        return None


def environment_now() -> dict[bytes, bytes]:
    """The dict behind os.environ. Going through os.environ itself costs more than starting a program."""
    data: dict[bytes, bytes] = os.environb._data  # type: ignore[attr-defined]
    return data


@contextlib.contextmanager
def _bash(text: str) -> Iterator[list[str]]:
    bash = ["bash", "-euo", "pipefail"]
    if len(text) < _LONGEST_ARGUMENT // 4:
        yield [*bash, "-c", text]
        return
    with tempfile.NamedTemporaryFile("wb", suffix=".sh") as file:
        file.write(os.fsencode(text))
        file.flush()
        yield [*bash, file.name]
