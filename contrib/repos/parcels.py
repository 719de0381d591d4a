"""What a task has made, on its way into the store. Tasks may run on any node, so only drivers write the database.

A parcel is a file: a line that gives the format, then small objects, each after its digest and length, and last a list
of its tree and large files. The large files lie beside it under their digests, and are moved in without a copy.
"""

import json
import os
import struct
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from blake3 import blake3

from contrib.errors import UserError
from contrib.repos import sharing
from contrib.repos.database import Database
from contrib.repos.objects import Entry, Objects
from contrib.repos.uploads import Upload

_HEADER = b"greenpipe parcel 1\n"
_RECORD = struct.Struct("<32sI")
_END = bytes(32)


class _Packer(Objects):
    def __init__(self, store: str, folder: str, file: BinaryIO) -> None:
        super().__init__(store, folder)
        self._file = file
        self.large: set[str] = set()

    def path(self, digest: bytes) -> str:
        self.large.add(digest.hex())
        return os.path.join(self._drafts, f"{digest.hex()}.blob")

    def add_small(self, content: bytes) -> bytes:
        digest = blake3(content).digest()
        self._file.writelines((_RECORD.pack(digest, len(content)), content))
        return digest


def pack(source: str, parcel: str, folder: str, store: str, placeholders: Mapping[str, Entry] = {}) -> Entry:
    """Write a local file or folder as a parcel, whose large files go in `folder`."""
    with open(parcel, "wb") as file:
        sharing.share(file.fileno(), store)
        file.write(_HEADER)
        packer = _Packer(store, folder, file)
        with Upload(packer, placeholders=placeholders) as upload:
            entry = upload.only(source)
        listed = json.dumps([entry.stamp, sorted(packer.large)]).encode()
        file.writelines((_RECORD.pack(_END, len(listed)), listed))
    return entry


def unpack(db: Database, parcel: str, folder: str) -> Entry:
    """Move a parcel's content into the store, and return its tree. Call this inside `holding_objects`."""
    stamp, large = _take_small_objects(db, parcel)
    for digest in map(bytes.fromhex, large):
        try:
            db.objects.adopt(os.path.join(folder, f"{digest.hex()}.blob"), digest)
        except FileNotFoundError:  # another parcel held the same file
            if not os.path.exists(db.objects.path(digest)):
                raise DamagedParcel(f"{parcel} has lost a file. Run again.") from None
    return Entry.from_stamp(stamp)


def _take_small_objects(db: Database, parcel: str) -> tuple[str, Sequence[str]]:
    with open(parcel, "rb") as file:
        is_whole = file.read(len(_HEADER)) == _HEADER
        while is_whole and len(record := file.read(_RECORD.size)) == _RECORD.size:
            digest, size = _RECORD.unpack(record)
            content = file.read(size)
            if digest == _END and len(content) == size > 0:
                stamp, large = json.loads(content)
                return stamp, large
            is_whole = db.objects.add_small(content) == digest
    raise DamagedParcel(f"{parcel} is damaged, or from another version of greenpipe. Run again.")


class DamagedParcel(UserError):
    """Its task has to run again."""
