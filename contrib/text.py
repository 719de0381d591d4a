"""Putting numbers and names into text for people."""

import re
from typing import Any

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


def printable(text: str) -> str:
    """Remove colour codes, and anything else that would steer a terminal."""
    return _CONTROL.sub("", text)


def count(number: int, noun: str) -> str:
    """Return "1 task" or "3,000 tasks"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    if seconds < 3600:
        return f"{seconds // 60:.0f} min {int(seconds % 60)} s"
    return f"{seconds / 3600:.1f} h"


def natural_order(text: str) -> list[Any]:
    """A sort key that puts file_2 before file_10."""
    parts: list[Any] = re.split(r"([0-9]+)", text)
    parts[1::2] = map(int, parts[1::2])
    return [parts, text]
