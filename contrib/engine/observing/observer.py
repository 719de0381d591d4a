"""The task's side of observing. It tells the supervisor when an attempt begins and ends, and adds what only it knows.

Where the kernel does not observe, Python's audit hook and the words of commands take its place.
"""

import contextlib
import glob
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from contrib.digests import digest_of
from contrib.engine.base import pinned_files
from contrib.engine.base.pinned_files import UNOBSERVED
from contrib.engine.base.settings import folder
from contrib.engine.observing import messages, variables
from contrib.engine.observing.messages import (
    Begin,
    CountData,
    Declare,
    End,
    How,
    Ignore,
    Observation,
    Request,
    Seen,
    Setting,
)
from contrib.engine.tracking import scripts

_REDIRECTED_CONFIG = re.compile(r">\s*([\w@%+=:,./-]+\.(?:ya?ml|[ct]sv))")
_NAMES_CREDENTIAL = re.compile(r"TOKEN|SECRET|CREDENTIAL|PASSW|^(X509|KRB5|AWS|XrdSec|SSL|LUIGI)|_CA_|CERT").search
_MOST_WORDS = 10_000
_READS_FOR_ITSELF = ("contrib.engine.", "tokenize", "linecache", "importlib.")
Ask = Callable[[Request], Observation | None]


def asking_through(connection: Connection) -> Ask:
    def ask(request: Request) -> Observation | None:
        connection.send_bytes(messages.encode(request))
        if isinstance(request, End):
            return messages.decode_observation(connection.recv_bytes())
        return None

    return ask


class Observer:
    def __init__(self, ask: Ask, obstacle: str, paused: memoryview | None = None) -> None:
        """`obstacle` says why the kernel does not observe this process. It is empty if it does."""
        self._ask, self.obstacle = ask, obstacle
        self._paused = paused or messages.shared_integer()
        self._pausing = threading.RLock()
        self._telling = threading.Lock()
        self._process = os.getpid()
        self._snapshot: str | None = None
        self._is_active = False
        self._variables: set[str] = set()
        self._commands: list[tuple[str, str]] = []
        self._environment: dict[bytes, bytes] = {}
        variables.watch_environ(self.note_variable)
        sys.addaudithook(self._audit)

    def begin(self, snapshot: str, modules: Iterable[str], begin: Begin, environment: dict[bytes, bytes]) -> None:
        if snapshot != self._snapshot:
            self._snapshot = snapshot
            self._ask(_setting(snapshot, modules))
        self._environment = environment.copy()
        self._variables, self._commands = set(), []
        self._ask(begin)
        self._is_active = True

    def ignore(self, path: str) -> None:
        with self.paused(everyone=False):
            spellings = {os.path.abspath(path), os.path.realpath(path)}
        for spelling in spellings:
            self._tell(Ignore(os.fsencode(spelling)))

    def declare(self, paths: list[bytes]) -> None:
        self._tell(Declare(paths))

    @property
    def is_paused(self) -> bool:
        return self._paused[0] in (threading.get_native_id(), messages.EVERYONE)

    @contextlib.contextmanager
    def paused(self, *, everyone: bool) -> Iterator[None]:
        """Stop counting what this thread uses or, with `everyone`, what any of the task's processes does."""
        if os.getpid() != self._process or self.is_paused:
            yield
            return
        with self._pausing:
            self._paused[0] = messages.EVERYONE if everyone else threading.get_native_id()
            try:
                yield
            finally:
                self._paused[0] = 0

    def count_data(self, counts: bool) -> None:
        self._tell(CountData(counts))

    def _tell(self, request: Request) -> None:
        if self._is_active and os.getpid() == self._process:  # a forked pool must not write to our connection
            with self._telling:
                self._ask(request)

    def saw(self, path: str, how: How) -> None:
        if not self.is_paused:
            self._tell(Seen(os.fsencode(os.path.abspath(path)), how))

    def note_variable(self, name: str) -> None:
        if os.getpid() != self._process:  # a forked pool tells the supervisor through a path that it looks for
            os.access(variables.CHANNEL + name, os.F_OK)
        elif not self.is_paused:
            self._variables.add(name)

    def note_command(self, text: str, beside: str = "") -> None:
        if self.is_paused:
            return
        self._variables |= variables.named_in(text)
        for written in _REDIRECTED_CONFIG.findall(text):
            pinned_files.release(written, folder=False)
        if len(self._commands) < _MOST_WORDS:
            self._commands.append((text, beside))
        if self.obstacle:
            self._note_words(text, beside)

    def end(self) -> Observation:
        seen = self._ask(End())
        assert seen
        self._is_active = False
        seen.obstacle = self.obstacle
        if seen.escaped and not self.obstacle and not self.is_paused:
            self._add_words_afterwards(seen)
        names = filter(variables.counts, self._variables | seen.variables.keys())
        seen.variables = {name: digest_of(self._environment.get(os.fsencode(name))) for name in names}
        return seen

    # Where the kernel does not observe

    def _add_words_afterwards(self, seen: Observation) -> None:
        """A launcher such as `srun` or `docker` has done some of the work. Count what the commands name as well."""
        self._ask(Begin([], [os.fsencode(os.path.abspath(name)) for name in seen.written], [], []))
        self._is_active = True
        for text, beside in self._commands:
            self._note_words(text, beside)
        self._is_active = False
        named = self._ask(End())
        assert named
        known = {use.name for use in seen.uses}
        seen.uses += [use for use in named.uses if use.name not in known]
        seen.listings = named.listings | seen.listings
        seen.variables |= named.variables

    def _note_words(self, text: str, beside: str) -> None:
        words = list(dict.fromkeys(scripts.words(text)))[:_MOST_WORDS]
        for word in words:
            path = os.path.join(beside, word)
            if "\0" in word or not word:
                continue
            if glob.has_magic(word):
                self.saw(os.path.dirname(path), How.LISTED)
                for match in glob.glob(path):
                    self.saw(match, How.NAMED)
            elif os.path.isfile(path):
                self.saw(path, How.NAMED)
            elif "/" not in word and (program := shutil.which(word)):
                self.saw(program, How.RUN)
        for _, script in scripts.named_scripts(words, beside):
            for file in scripts.script(script).files:
                self.saw(file, How.NAMED)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_active:
            return
        if event == "open" and arguments[2] & os.O_ACCMODE and not isinstance(arguments[0], int):
            pinned_files.release(os.fsdecode(arguments[0]), folder=False)  # it may go on to load what it writes
        if event == "subprocess.Popen":
            command = arguments[1] if isinstance(arguments[1], list | tuple) else [arguments[1]]
            self.note_command(" ".join(map(os.fsdecode, command)), os.fsdecode(arguments[2] or ""))
        elif event == "os.system":
            self.note_command(os.fsdecode(arguments[0]))
        elif self.obstacle and event in ("open", "os.rename", "os.listdir", "os.scandir"):
            self._audit_file(event, arguments)

    def _audit_file(self, event: str, arguments: tuple[Any, ...]) -> None:
        path = arguments[1] if event == "os.rename" else arguments[0]
        caller = sys._getframe(2).f_globals.get("__name__", "")
        if isinstance(path, int) or caller.startswith(_READS_FOR_ITSELF):
            return
        path = os.fsdecode(path or ".")
        if path.startswith(UNOBSERVED):
            return
        if event == "os.rename" or (event == "open" and arguments[2] & os.O_ACCMODE != os.O_RDONLY):
            self.saw(path, How.WRITTEN)
        else:
            self.saw(path, How.READ if event == "open" else How.LISTED)


def _setting(snapshot: str, modules: Iterable[str]) -> Setting:
    def encoded(paths: Iterable[str]) -> list[bytes]:
        return [os.fsencode(os.path.abspath(path)) for path in paths]

    ours = [folder(kind) for kind in ("state", "logs", "cache")]
    ours = [path for path in ours if not (os.getcwd() + "/").startswith(os.path.abspath(path) + "/")]
    credentials = [text.removeprefix("FILE:") for name, text in os.environ.items() if _NAMES_CREDENTIAL(name) and text]
    credentials = [path for path in credentials if os.path.isfile(path)]
    return Setting(
        home=os.getcwdb(),
        ignored=encoded([*ours, *map(os.path.realpath, ours), *credentials, "luigi.cfg", "client.cfg", "luigi.toml"]),
        modules=encoded(modules),
        import_folders=encoded([*sys.path, *sys.path_importer_cache]),
        search_path=encoded(os.get_exec_path()),
        temporary=os.fsencode(tempfile.gettempdir()),
        copies=os.fsencode(snapshot + ".files"),
    )
