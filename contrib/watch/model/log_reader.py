"""The end of a task's log, with private values masked."""

import os

from contrib.engine.base.naming import log_name
from contrib.engine.display.logs import without_staging
from contrib.engine.state.secret_digests import Masker
from contrib.text import printable

_TAIL_BYTES = 24_000


class LogReader:
    def __init__(self, logs: str, state: str) -> None:
        self._logs = logs
        self._masker = Masker(state)

    def masked(self, text: str) -> str:
        return self._masker.masked(text.encode(errors="replace"))

    def tail(self, key: str) -> str | None:
        path = os.path.normpath(os.path.join(self._logs, log_name(key)))
        if not path.startswith(os.path.join(os.path.normpath(self._logs), "")):
            return None
        try:
            with open(path, "rb") as file:
                start = file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
                data = file.read(_TAIL_BYTES).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        except (OSError, ValueError):
            return None
        if start:  # the cut may have gone through a secret, whose rest would not be recognised
            data = b"[...]\n" + data.partition(b"\n")[2]
        return without_staging(printable(self._masker.masked(data)))
