"""ROOT files whose bytes depend only on their content. uproot's own hold a UUID, the time and the file's name."""

import contextlib
import datetime
import os
import uuid
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import imagecodecs
import uproot

_DATE = datetime.datetime(2000, 1, 1)
_writing = ContextVar("writing", default=False)
_date_code = uproot._util.datetime_to_code
uproot._util.datetime_to_code = lambda date: _date_code(_DATE if _writing.get() else date)


class _Zlib(uproot.ZLIB):  # type: ignore[misc]
    """The same format from libdeflate, in half the time. Its level 1 would make files a tenth larger."""

    code_pair = uproot.ZLIB(1).code_pair

    def compress(self, data: bytes) -> bytes:
        return bytes(imagecodecs.deflate_encode(data, 2))


@contextlib.contextmanager
def create(path: str | os.PathLike[str]) -> Iterator[Any]:
    """`uproot.recreate(path)`."""
    token = _writing.set(True)
    try:
        options = {"compression": _Zlib(1), "uuid_function": lambda: uuid.UUID(int=1)}
        with open(path, "w+b") as stream, uproot.recreate(stream, **options) as file:
            yield file
    finally:
        _writing.reset(token)
