"""The list of the user's projects, which their own scheduler shows. Each run adds its folder to the list."""

import contextlib
import os
import sys
from collections.abc import Collection

import msgspec

from contrib.digests import digest_of
from contrib.engine.base.masking import looks_secret
from contrib.engine.base.settings import folder
from contrib.engine.scheduler.client import own_folder
from contrib.files import write_whole

FORMAT = 1


class Project(msgspec.Struct):
    """Paths and variables are bytes, because they need not be UTF-8."""

    folder: bytes
    state: bytes
    logs: bytes
    python: bytes
    environment: dict[bytes, bytes]
    """The variables of its last run, without those that look like secrets. A plan may depend on them."""
    left_out: list[str]
    format: int = FORMAT

    @property
    def id(self) -> str:
        return digest_of(self.state)[:10]


def _home() -> str:
    return os.path.join(os.path.dirname(own_folder()), "projects")


def enter(secret: Collection[str] = ()) -> None:
    """Add this project to the list, if the user has ever started a scheduler. `secret` names more secret variables."""
    if not os.path.isdir(_home()):
        return
    left_out = sorted(name for name, value in os.environ.items() if name in secret or looks_secret(name, value))
    kept = {name: value for name, value in os.environb.items() if os.fsdecode(name) not in left_out}
    places = [os.fsencode(os.path.abspath(path)) for path in (".", folder("state"), folder("logs"), sys.executable)]
    project = Project(places[0], places[1], places[2], places[3], kept, left_out)
    with contextlib.suppress(OSError):
        write_whole(os.path.join(_home(), project.id), msgspec.msgpack.encode(project), mode=0o600)


def begin_listing() -> None:
    os.makedirs(_home(), mode=0o700, exist_ok=True)


def find(identity: str) -> Project | None:
    """Read a project's file. It names a Python that we will run, so a file that another user owns is ignored."""
    with contextlib.suppress(OSError, msgspec.DecodeError), open(os.path.join(_home(), identity), "rb") as file:
        if os.fstat(file.fileno()).st_uid == os.getuid():
            project = msgspec.msgpack.decode(file.read(), type=Project)
            if project.format == FORMAT and os.path.isdir(project.state):
                return project
    return None


def listed() -> list[Project]:
    names = [name for name in os.listdir(_home()) if name.isalnum()]
    return [project for name in names if (project := find(name))]
