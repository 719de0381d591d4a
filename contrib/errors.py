"""Errors that a user can put right, shown as one line with no traceback."""

from collections.abc import Iterable

SET_ADVICE = " If the order comes from a set, use sorted()."


class UserError(Exception):
    """Bad input or a wrong setting. The message names the place, the cause and the way out."""


def did_you_mean(name: str, known: Iterable[str], closeness: float = 0.6) -> str:
    """A sentence offering the nearest known name, with a space before it, or nothing."""
    import difflib

    by_lower = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=closeness)
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""
