"""Recognising a run's secrets in its logs later, without storing them.

A task's log keeps whatever the task prints. The page and the report show it long after the run, when nobody knows the
private values any more. So the run leaves the length and a salted digest of each, in a file that only its owner reads.
"""

import contextlib
import functools
import hashlib
import os
import shlex
from collections.abc import Iterable

import msgspec

from contrib.engine.base.masking import masked_urls
from contrib.files import write_whole

_SHORTEST = 4


class _Stored(msgspec.Struct):
    salt: bytes
    by_length: dict[int, set[bytes]]


def _digest(salt: bytes, text: bytes) -> bytes:
    return hashlib.blake2s(text, digest_size=8, salt=salt).digest()


def _path(state: str) -> str:
    return os.path.join(state, f"secret-digests-{os.getuid()}")


def _load(state: str) -> _Stored:
    with contextlib.suppress(OSError, msgspec.DecodeError), open(_path(state), "rb") as file:
        return msgspec.msgpack.decode(file.read(), type=_Stored)
    return _Stored(os.urandom(8), {})


def remember(state: str, secrets: Iterable[str]) -> None:
    """Call this while the journal is locked."""
    stored = _load(state)
    for secret in secrets:
        for spelling in {secret, shlex.quote(secret), repr(secret)[1:-1]}:
            for line in os.fsencode(spelling).splitlines():
                if len(line) >= _SHORTEST:
                    stored.by_length.setdefault(len(line), set()).add(_digest(stored.salt, line))
    write_whole(_path(state), msgspec.msgpack.encode(stored), mode=0o600)


class Masker:
    def __init__(self, state: str) -> None:
        self._state = state
        self._stored = _Stored(b"", {})
        self._masked_line = functools.lru_cache(4096)(self._mask_line)

    def masked(self, text: bytes) -> str:
        stored = _load(self._state)
        if stored.by_length != self._stored.by_length:
            self._stored = stored
            self._masked_line.cache_clear()
        lines = map(self._masked_line, text.split(b"\n"))
        return masked_urls(b"\n".join(lines).decode(errors="replace"))

    def _mask_line(self, line: bytes) -> bytes:
        salt = self._stored.salt
        for length, digests in sorted(self._stored.by_length.items(), reverse=True):
            pieces = {line[start : start + length] for start in range(len(line) - length + 1)}
            for piece in pieces:
                if _digest(salt, piece) in digests:
                    line = line.replace(piece, b"***")
        return line
