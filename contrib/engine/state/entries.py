"""What the journal holds. Each entry is one line: a CRC-32 and a JSON array."""

import enum
import zlib

import msgspec

from contrib.engine.base.naming import ClassName

TERMS = 2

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

    @property
    def is_first(self) -> bool:
        """Whether release 0.1.0 made it, for a tracked task."""
        return self.terms == 1 and bool(self.code)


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


def line_of(entry: Entry) -> bytes:
    body = _encode(entry)
    return b"%08x %b\n" % (zlib.crc32(body), body)


def entry_of(line: bytes) -> Entry | None:
    """Decode a line that has no line end. Return None if it is damaged."""
    body = line[9:]
    if not body or line[:8] != b"%08x" % zlib.crc32(body):
        return None
    entry: Entry = _decode(body)
    return entry
