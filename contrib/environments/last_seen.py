"""What each image and environment was when last seen. It stands in while a registry or a cache is away."""

import contextlib

import msgspec

from contrib.digests import digest_of
from contrib.engine.base.settings import folder, greenpipe
from contrib.engine.worker import attempt
from contrib.files import make_parent, write_whole

FORMAT = 1


class Sighting(msgspec.Struct):
    name: str
    identity: str = ""
    stat: str = ""
    """For an image file, this is the stamp that it had when it was hashed."""


def _path(name: str) -> str:
    return folder("state", "environments", f"{digest_of(name)}.{FORMAT}.json")


def recall(name: str) -> Sighting:
    with contextlib.suppress(OSError, msgspec.DecodeError), open(_path(name), "rb") as file:
        return msgspec.json.decode(file.read(), type=Sighting)
    return Sighting(name)


def remember(seen: Sighting) -> str:
    """Store a sighting and return its identity. Only a driver stores it, and only if it may write here."""
    if not attempt.current and not greenpipe().dry_run and recall(seen.name) != seen:
        path = _path(seen.name)
        with contextlib.suppress(PermissionError):
            make_parent(path)
            write_whole(path, msgspec.json.encode(seen))
    return seen.identity
