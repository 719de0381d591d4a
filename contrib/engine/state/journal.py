"""The journal: what succeeded, from what, and what it made.

One append-only file. Its first line gives the format; each further line is a CRC-32 and a JSON array. A damaged line
is skipped, which can only cause a rerun. Drivers append under a lock, so two can share it, also on NFS.
"""

import contextlib
import enum
import os
import re
import zlib
from collections.abc import Iterator

import msgspec

from contrib.engine.base.naming import ClassName
from contrib.engine.state.file_view import visible
from contrib.engine.state.host_locks import exclusive
from contrib.errors import UserError
from contrib.files import whole_file

FORMAT = 2
TERMS = 2
_HEADER = f"greenpipe journal {FORMAT}\n".encode()
_RUNS_KEPT = 200

Stamped = tuple[str, str | None]
"""A file's name and its stamp: a digest, a stat signature or an ETag. None when it was absent."""


class Usage(msgspec.Struct, array_like=True, gc=False):
    """What an attempt took, and what it had asked for. Times are in seconds, sizes in bytes."""

    started: float = 0
    wall: float = 0
    cpu: float = 0
    peak_memory: int = 0
    read: int = 0
    written: int = 0
    host: str = ""
    cluster: str = ""
    job: str = ""
    cpus: int = 1
    memory: int | None = None
    walltime: int | None = None


class Aspect(enum.StrEnum):
    """How much of a config value a task has looked at."""

    VALUE = "value"
    KEYS = "keys"
    KIND = "kind"
    """Only whether it is a section, a value, or absent."""


class Read(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A config value that a task read."""

    file: str
    keys: tuple[str | int | float | bool | None, ...]
    aspect: Aspect
    digest: str


class UseKind(enum.StrEnum):
    FILE = "file"
    PYTHON = "Python file"
    """It counts by its syntax tree."""
    IMPORTS = "imports of"
    """The code that a Python script reaches in the modules that it imports."""
    SCRIPT = "program file"
    """A script or a program that was run."""
    PRESENCE = "presence of"
    """A path that was looked for, and not read."""
    LISTING = "listing"
    """The names in a folder, without those that tasks make."""
    FULL_LISTING = "full listing"
    PROGRAM = "program"
    """A name that was searched for on PATH."""
    LIBRARY = "library"
    VARIABLE = "variable"
    NODE_FILE = "node's own file"
    """The driver does not see it as the node did. It is kept for provenance only."""


class Use(msgspec.Struct, array_like=True, frozen=True, order=True, gc=False):
    """Something that a task was seen to use, with the stamp that it had."""

    kind: UseKind
    name: str
    stamp: str


class Uses(msgspec.Struct, array_like=True, tag="uses"):
    id: str
    items: list[Use]
    folder: str = ""
    """Where the project lay, if a file outside it may have been reached from there, as `../data` is."""


class Yielded(msgspec.Struct, array_like=True, gc=False):
    """A dependency found while running, and what it provided."""

    name: ClassName
    parameters: dict[str, str]
    key: str
    inputs: list[Stamped]


class Record(msgspec.Struct, array_like=True, tag="done", gc=False):
    """A task's last success."""

    key: str
    family: str
    parameters: dict[str, str]
    code: str
    """The id of a `Code` entry; empty for a plain Luigi task."""
    facts: dict[str, str]
    inputs: list[Stamped]
    outputs: list[Stamped]
    run: str
    usage: Usage
    reads: list[Read] = []
    scripts: dict[str, str] = {}
    yields: list[list[Yielded]] = []
    defaults: dict[str, str] = {}
    """For each yielded class, a digest of its parameters' defaults."""
    temporary: list[str] = []
    protected: list[str] = []
    announced: list[str] = []
    reasons: list[str] = []
    """The first few reasons why it ran."""
    commands: list[str] = []
    """The first few commands that it ran, with private values masked."""
    terms: int = 1
    """The rules by which it was fingerprinted, and by which it is still judged. 1 is release 0.1.0."""
    is_observed: bool = False
    uses: list[str] = []
    """The ids of `Uses` entries."""
    borrowed: list[str] = []
    """Other tasks' outputs that it read without requiring those tasks."""
    sidecars: list[Stamped] = []
    """The files that it left beside its outputs."""
    effect: str = ""
    """If its outputs only say that it is done: a digest of what it did, for its readers."""
    holds_moved_files: bool = False
    """It moved or removed files that it had not made, so its outputs are never deleted."""
    accepted: list[str] = []
    """The changes that the user has declared harmless since it ran."""
    is_reusable: bool = False
    """Its files are all that it did, so they can be kept and restored."""
    is_restored: bool = False
    overrides: list[str] = []
    """The `--set` flags of the run that made it, with secrets masked."""


class Failure(msgspec.Struct, array_like=True, tag="failed"):
    key: str
    family: str
    cause: str
    run: str
    usage: Usage
    unfinished: list[str] = []
    """Outputs that a plain Luigi task may have left half written."""


class Hash(msgspec.Struct, array_like=True, tag="hash", gc=False):
    name: str
    size: int
    mtime: int
    ctime: int
    digest: str
    first_stamp: str = ""
    """The stamp that this content had as bulk data, before the file's times changed."""

    @property
    def bulk_stamp(self) -> str:
        return self.first_stamp or f"stat:{self.size}:{self.mtime}:{self.ctime}"


class Code(msgspec.Struct, array_like=True, tag="code"):
    """A digest for each function, constant and library that a family reaches."""

    id: str
    units: dict[str, str]


class Run(msgspec.Struct, array_like=True, tag="run"):
    id: str
    command: str
    roots: list[str]
    started: float
    ended: float
    succeeded: bool
    stages: dict[str, list[str]] = {}
    undone: dict[str, dict[str, int]] = {}
    obstacles: list[str] = []
    """Only release 0.1.0 wrote these three. They are now in the run's file in `run_history`."""


class Members(msgspec.Struct, array_like=True, tag="members"):
    """Release 0.1.0 wrote these for its report. They are read and ignored."""


class Marked(msgspec.Struct, array_like=True, tag="marked"):
    """A result that has a `.STALE` file beside it, or no longer has."""

    name: str
    stale: bool


class Forget(msgspec.Struct, array_like=True, tag="forget"):
    key: str


Entry = Record | Failure | Hash | Code | Uses | Run | Members | Marked | Forget
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Entry).decode


def _line(entry: Entry) -> bytes:
    body = _encode(entry)
    return b"%08x %b\n" % (zlib.crc32(body), body)


class Journal:
    def __init__(self, folder: str) -> None:
        self.folder = os.path.abspath(folder)
        self.records: dict[str, Record] = {}
        self.failures: dict[str, Failure] = {}
        self.hashes: dict[str, Hash] = {}
        self.codes: dict[str, Code] = {}
        self.uses: dict[str, Uses] = {}
        self.must_compact = False
        """The file has an older format, or holds a line that must not stay."""
        self.runs: dict[str, Run] = {}
        self.marked: set[str] = set()
        self._path = os.path.join(self.folder, "journal")
        self._unwritten: list[Entry] = []
        self._position = (0, 0)
        self._lines = 0
        self.refresh()

    def refresh(self) -> bool:
        """Take in what other drivers have written, and say whether there was anything."""
        if not visible(self._path):
            return False
        try:
            with open(self._path, "rb") as file:
                inode = os.fstat(file.fileno()).st_ino
                start = self._position[1] if inode == self._position[0] else 0
                file.seek(start)
                data = file.read()
        except FileNotFoundError:
            return False
        if not start:
            self._check_format(data)
            for table in (self.records, self.failures, self.hashes, self.codes, self.runs, self.marked):
                table.clear()
            self.uses.clear()
            self._lines = 0
        *lines, unfinished = data.split(b"\n")
        self._position = inode, start + len(data) - len(unfinished)
        self._lines += len(lines)
        for line in lines:
            body = line[9:]
            if line[:8] == b"%08x" % zlib.crc32(body) and body:
                self._apply(_decode(body))
        if lines or not start:
            for entry in self._unwritten:  # our own entries are the newest
                self._apply(entry)
        return bool(lines)

    def _check_format(self, data: bytes) -> None:
        header = re.match(rb"greenpipe journal (\d+)\n", data)
        if header and int(header[1]) > FORMAT:
            raise UserError(f"{self._path} has format {int(header[1])}, from a newer greenpipe. Upgrade greenpipe.")
        self.must_compact = bool(header) and not data.startswith(_HEADER)

    def _apply(self, entry: Entry) -> None:
        if type(entry) is Hash:
            self.hashes[entry.name] = entry
        elif type(entry) is Record:
            self.records.pop(entry.key, None)  # keeps the table in order of time
            self.records[entry.key] = entry
            self.failures.pop(entry.key, None)
        elif type(entry) is Failure:
            self.failures[entry.key] = entry
        elif type(entry) is Uses:
            self.uses[entry.id] = entry
        elif type(entry) is Code:
            self.codes[entry.id] = entry
        elif type(entry) is Run:
            self.runs[entry.id] = entry
        elif type(entry) is Marked and entry.stale:
            self.marked.add(entry.name)
        elif type(entry) is Marked:
            self.marked.discard(entry.name)
        elif type(entry) is Forget:
            self.records.pop(entry.key, None)
            self.failures.pop(entry.key, None)

    def add(self, entry: Entry) -> None:
        """Add an entry. It takes effect at once in this process, and reaches the disk at the next `flush`."""
        self._apply(entry)
        self._unwritten.append(entry)

    def makers(self) -> dict[str, Record]:
        """Return, for each output, the record of the task that made it last."""
        return {name: record for record in self.records.values() for name, _ in record.outputs}

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        if not os.path.isdir(self.folder):
            os.makedirs(self.folder, exist_ok=True)
        with exclusive(self._path):
            yield

    def flush(self) -> None:
        if not self._unwritten:
            return
        with self.locked(), open(self._path, "ab") as file:
            size, inode = file.tell(), os.fstat(file.fileno()).st_ino
            if (inode, size) != self._position:
                self.refresh()
            if size == 0:
                file.write(_HEADER)
            elif size != self._position[1]:
                file.write(b"\n")  # a killed driver has left a line unfinished
            file.write(b"".join(map(_line, self._unwritten)))
            self._position = inode, file.tell()
        self._lines += len(self._unwritten)
        self._unwritten.clear()

    def compact(self, *, always: bool = False) -> None:
        """Rewrite the file without superseded lines, once those are most of it."""
        self.flush()
        if not (always or self.must_compact) and self._lines < 1000 + 2 * (
            len(self.records) + len(self.hashes) + len(self.failures)
        ):
            return
        with self.locked():
            self.refresh()
            used = {record.code for record in self.records.values()}
            used.update(identity for record in self.records.values() for identity in record.uses)
            entries: list[Entry] = [
                *(uses for uses in self.uses.values() if uses.id in used),
                *(code for code in self.codes.values() if code.id in used),
                *(known for known in self.hashes.values() if "://" in known.name or os.path.exists(known.name)),
                *self.records.values(),
                *self.failures.values(),
                *list(self.runs.values())[-_RUNS_KEPT:],
                *(Marked(name, True) for name in self.marked),
            ]
            with whole_file(self._path) as file:
                file.write(_HEADER)
                file.writelines(map(_line, entries))
                file.flush()
                os.fsync(file.fileno())
            self.refresh()
