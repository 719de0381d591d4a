"""A project's secret random key. With it, the journal can tell values apart without giving away what they were."""

import contextlib
import os

from blake3 import blake3

from contrib.engine.base.settings import folder
from contrib.files import make_parent, whole_file

_SEALED = "sealed:"
key = b""
"""A task's process is given the driver's."""


def load(*, create: bool = False) -> None:
    """Read the project's key. If it has none, make one up, and with `create` also store it."""
    global key
    path = folder("state", "salt")
    if create and not os.path.exists(path):
        with contextlib.suppress(OSError):
            _store(path)
    try:
        with open(path, "rb") as file:
            key = file.read()
    except OSError:
        key = os.urandom(32)


def _store(path: str) -> None:
    make_parent(path)
    # Those who may write the state folder run the same tasks, so they need the key too.
    mode = 0o640 if os.stat(os.path.dirname(path)).st_mode & 0o020 else 0o600
    draft = f"{path}.{os.urandom(4).hex()}"
    with whole_file(draft, mode) as file:
        file.write(os.urandom(32))
    try:
        os.link(draft, path)  # of two runs that start together, the first wins
    except PermissionError:  # this file system has no hard links
        os.rename(draft, path)
    finally:
        os.unlink(draft)


def _hasher(data: bytes) -> blake3:
    if not key:
        load()
    return blake3(key + data)


def salted(text: str) -> str:
    return _hasher(os.fsencode(text)).hexdigest(16)


def _masked(nonce: bytes, data: bytes) -> bytes:
    stream = _hasher(b"\0" + nonce).digest(len(data))
    return bytes(a ^ b for a, b in zip(data, stream, strict=True))


def sealed(text: str) -> str:
    """Encrypt a secret that a later run needs, such as a signed URL that a task has yielded."""
    nonce = os.urandom(16)
    return _SEALED + (nonce + _masked(nonce, os.fsencode(text))).hex()


def unsealed(text: str) -> str:
    if not text.startswith(_SEALED):
        return text
    data = bytes.fromhex(text.removeprefix(_SEALED))
    return os.fsdecode(_masked(data[:16], data[16:]))
