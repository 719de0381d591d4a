"""The files of a backup, in a folder or on a server.

`latest.json` and each `snapshots/TIME.json` describe the store at one moment. All else lies under `content/`, is named
by its digest, and never changes. A snapshot is written last, so a killed backup leaves the earlier ones whole.
"""

import os
import shutil
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
from blake3 import blake3

import contrib.public  # noqa: F401  it tidies the servers' sections of luigi.cfg
from contrib.errors import UserError, did_you_mean
from contrib.files import make_parent, whole_file
from contrib.repos.objects import Entry, sync_folder
from contrib.storage import access, transfer, urls
from contrib.storage.store import is_staged

FORMAT = 1
_LATEST = "latest.json"
_BLOCK = 8 << 20


class Pack(msgspec.Struct, frozen=True):
    """Many small objects in one file. The index lists their digests."""

    content: str
    index: str


class Snapshot(msgspec.Struct, kw_only=True):
    """It names content by stamps, which give a digest and a size."""

    format: int
    name: str
    store: str
    """The store's identity, which a restored store keeps."""
    history: str
    """The store's database without its objects, compressed."""
    packs: list[Pack]
    large: list[str]
    code: dict[str, str]
    """The tree of each pipeline's code."""

    def stamps(self) -> set[str]:
        return {self.history, *self.large, *(stamp for pack in self.packs for stamp in (pack.content, pack.index))}


class _Format(msgspec.Struct):
    format: int


def entry_of(stream: BinaryIO) -> Entry:
    hasher = blake3()
    size = 0
    while block := stream.read(_BLOCK):
        hasher.update(block)
        size += len(block)
    return Entry(hasher.digest(), size)


class Backup:
    def __init__(self, location: str) -> None:
        if not location or location.startswith("repo://"):
            raise UserError(f"A backup lies in a folder or on a server, and {location!r} is neither.")
        urls.refuse_lost_slash(location)
        self.is_remote = access.is_remote(location)
        if self.is_remote:
            self.location = urls.tidy(location).rstrip("/")
        else:
            self.location = os.path.abspath(os.path.expanduser(location))

    def _place(self, stamp: str) -> str:
        name = Entry.from_stamp(stamp).digest.hex()
        return f"{self.location}/content/{name[:2]}/{name}"

    def _damage(self, place: str, state: str = "damaged") -> UserError:
        advice = "If you still have the store, `backup --verify` mends it. Otherwise try an earlier --snapshot."
        return UserError(f"{place} is {state}. {advice}")

    # Reading

    def _listed(self, folder: str) -> list[access.Entry]:
        try:
            return [file for file in access.list_files(folder) if not is_staged(file.location)]
        except access.Missing:
            return []

    def snapshot_names(self) -> list[str]:
        """Return the names, the newest first."""
        files = self._listed(f"{self.location}/snapshots")
        return sorted((os.path.basename(file.location).removesuffix(".json") for file in files), reverse=True)

    def has_snapshot(self) -> bool:
        return access.stat(f"{self.location}/{_LATEST}") is not None

    def snapshot(self, name: str = "") -> Snapshot:
        """Return the snapshot of that name, or the latest."""
        place = f"{self.location}/snapshots/{name}.json" if name else f"{self.location}/{_LATEST}"
        try:
            checksum, _, text = access.read_bytes(place).partition(b"\n")
        except access.Missing:
            if name:
                advice = did_you_mean(name, self.snapshot_names())
                raise UserError(f"{self.location} has no snapshot {name}.{advice}") from None
            raise UserError(f"There is no backup at {self.location}.") from None
        if checksum != _checksum(text):
            raise self._damage(place)
        if msgspec.json.decode(text, type=_Format).format != FORMAT:
            raise UserError(f"{place} was made by a later version of greenpipe.")
        return msgspec.json.decode(text, type=Snapshot)

    def blocks(self, stamp: str) -> Iterator[bytes]:
        """Yield a file's content. Raise an error at the end if it is not what was stored."""
        place = self._place(stamp)
        hasher = blake3()
        try:
            with access.open_binary(place) as stream:
                while block := stream.read(_BLOCK):
                    hasher.update(block)
                    yield block
        except access.Missing:
            raise self._damage(place, "missing") from None
        if hasher.digest() != Entry.from_stamp(stamp).digest:
            raise self._damage(place)

    def is_sound(self, stamp: str) -> bool:
        try:
            with access.open_binary(self._place(stamp)) as stream:
                return entry_of(stream).stamp == stamp
        except access.Missing:
            return False

    # Writing

    def prepare(self, store: str) -> set[str]:
        """Make sure that a backup can go here. Return the stamps of the content that seems to be here already."""
        if self.is_remote:
            transfer.require_writable(self.location)
        elif os.path.commonpath([os.path.realpath(self.location), os.path.realpath(store)]) == os.path.realpath(store):
            raise UserError(f"{self.location} is inside the store, and would be lost with it.")
        else:
            os.makedirs(self.location, os.stat(store).st_mode & 0o777, exist_ok=True)
        found = set()
        for file in self._listed(self.location):
            name = file.location.removeprefix(self.location + "/")
            if name.startswith("content/"):
                found.add(f"file:{os.path.basename(name)}:{file.size}")
            elif name != _LATEST and not name.startswith(("snapshots/", ".")):
                raise UserError(f"{self.location} holds other files, such as {name}. Name a new folder or a backup.")
        return found

    def _write(self, path: str, place: str) -> None:
        if self.is_remote:
            transfer.upload(path, place)
            return
        make_parent(place)
        with open(path, "rb") as source, whole_file(place) as file:
            shutil.copyfileobj(source, file, _BLOCK)
            file.flush()
            os.fsync(file.fileno())
        folder = place
        while folder != os.path.dirname(self.location):
            folder = os.path.dirname(folder)
            sync_folder(folder)

    def add(self, path: str, stamp: str) -> None:
        """Copy a file here, and read it back."""
        self._write(path, self._place(stamp))
        if self.is_sound(stamp):
            return
        raise UserError(
            f"The copy of {path} in {self.location} does not have the right digest, so no snapshot was made. "
            "Run `greenpipe data fsck`. If that finds nothing, the backup's disk or server is at fault."
        )

    def publish(self, snapshot: Snapshot, scratch: str) -> None:
        text = msgspec.json.encode(snapshot)
        path = os.path.join(scratch, _LATEST)
        with open(path, "wb") as file:
            file.writelines([_checksum(text), b"\n", text])
        self._write(path, f"{self.location}/snapshots/{snapshot.name}.json")
        self._write(path, f"{self.location}/{_LATEST}")
        self.snapshot()


def _checksum(text: bytes) -> bytes:
    """A snapshot's first line is a JSON string with the digest of the rest."""
    return msgspec.json.encode(blake3(text).hexdigest())
