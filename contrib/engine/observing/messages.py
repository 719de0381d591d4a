"""What a task's process and its supervisor say to each other."""

import enum
import mmap

import msgspec

from contrib.engine.state.entries import Hash, Use

EVERYONE = -1
"""The two processes share one integer. It says whose calls do not count just now: one thread, EVERYONE, or 0 (none)."""


def shared_integer() -> memoryview:
    return memoryview(mmap.mmap(-1, 4)).cast("i")


class Begin(msgspec.Struct, array_like=True, tag=True):
    """An attempt starts. All paths are absolute, and are bytes because they may not be UTF-8."""

    declared: list[bytes]
    """Its inputs, which count anyway."""
    outputs: list[bytes]
    staging: list[bytes]
    """The folders in which it stages its outputs."""
    unhashed: list[bytes]
    """Its large inputs whose content has no digest yet."""


class Setting(msgspec.Struct, array_like=True, tag=True):
    """What holds for all the attempts that follow."""

    home: bytes
    ignored: list[bytes]
    modules: list[bytes]
    """The project's modules, which count through the code that a task reaches in them."""
    import_folders: list[bytes]
    search_path: list[bytes]
    temporary: bytes
    copies: bytes
    """The folder under which edited scripts lie as they were when the run began."""


class Ignore(msgspec.Struct, array_like=True, tag=True):
    path: bytes


class Declare(msgspec.Struct, array_like=True, tag=True):
    """The task has yielded the tasks that make these files."""

    paths: list[bytes]


class CountData(msgspec.Struct, array_like=True, tag=True):
    """Whether files other than programs and scripts count from now on."""

    counts: bool


class How(enum.Enum):
    READ = "read"
    WRITTEN = "written"
    LISTED = "listed"
    RUN = "run"
    NAMED = "named"
    """A command that we cannot observe names it, and may have read or written it."""


class Seen(msgspec.Struct, array_like=True, tag=True):
    """The task's process has seen by itself that it uses a file."""

    path: bytes
    how: How


class End(msgspec.Struct, array_like=True, tag=True):
    """The attempt has ended, and waits for its `Observation`."""


class Observation(msgspec.Struct, array_like=True):
    """All that an attempt used and did. Names are as the journal has them."""

    uses: list[Use] = []
    programs: list[str] = []
    """The names that were searched for on PATH."""
    variables: dict[str, str] = {}
    """The variables that it names, each with a digest of its value."""
    listings: dict[str, list[str]] = {}
    imported_for: dict[str, list[str]] = {}
    """For each Python script: the modules that it imported. Under "", those that other Python code imported."""
    hashes: list[Hash] = []
    written: list[str] = []
    """What it wrote outside its outputs."""
    used_network: bool = False
    moved_files: list[str] = []
    """The files that it moved or removed and had not made. Its outputs may hold their only copy."""
    escaped: bool = False
    """Some of its work was done by processes that we cannot see."""
    may_have_cached: bool = False
    """The task's own process read something undeclared. A later task in it could use that unseen."""
    obstacle: str = ""
    """Why the kernel did not observe it, if it did not."""
    peak_memory: int = 0
    further_cpu: float = 0
    """The CPU time of the processes that it did not wait for."""
    removed_files: bool = False
    """It removed a file that it had not made, also one that it had not read."""


Request = Begin | Setting | Ignore | Declare | CountData | Seen | End
encode = msgspec.msgpack.Encoder().encode
decode_request = msgspec.msgpack.Decoder(Request).decode
decode_observation = msgspec.msgpack.Decoder(Observation).decode
