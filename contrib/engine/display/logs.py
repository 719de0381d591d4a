"""The end of a task's log, fit to show."""

import os
import re

from contrib.files import STAGING_PREFIX
from contrib.text import printable

_TAIL_BYTES = 16_000
_TAIL_LINES = 15
_STAGED = re.compile(re.escape(STAGING_PREFIX) + r"[\w-]+/")
_CRASH_NOISE = re.compile(r'^  File "[^"\n]*/engine/worker/attempt\.py", line \d+ in .*', re.MULTILINE | re.DOTALL)
"""In the stack that a segfault prints, the engine's own frames come last and would hide the task's output."""


def without_staging(text: str) -> str:
    """Show each staged path as the path that it will have."""
    return _STAGED.sub("", text)


def log_tail(path: str) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    lines = _CRASH_NOISE.sub("", text).splitlines()[-_TAIL_LINES:]
    return without_staging(printable("\n".join(line[:500] for line in lines)))
