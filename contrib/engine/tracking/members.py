"""Which members of a task's class are no part of its code."""

from collections.abc import Iterable

from contrib.engine.tracking.outline import Piece
from contrib.engine.tracking.reach import DECLARATIONS, NOT_CODE

ALWAYS_RESOURCES = {"cpus", "memory", "walltime", "gpus"}


def ignored_members(members: list[Piece], kept: set[str], terms: int) -> set[str]:
    """Return the settings that no code uses, and the members that serve only `requires()` and `output()`.

    `kept` has the names that count in any case: the parameters, and what the engine or a library's class may call.
    """
    code = [member for member in members if not NOT_CODE.issuperset(member.names)]
    used = {name for member in code for name in member.own_attributes}
    if terms == 1:
        return NOT_CODE - (used - ALWAYS_RESOURCES)
    used.update(name for member in code for name in member.fields)
    return (NOT_CODE - (used - ALWAYS_RESOURCES)) | _declarations(code, kept)


def _declarations(members: list[Piece], kept: set[str]) -> set[str]:
    defined = {name for member in members for name in member.names}
    declaring = _used_by(members, DECLARATIONS)
    # run() takes its paths from self.output(), and those are in the fingerprint by value.
    running = _used_by(members, (defined - declaring) | (kept - DECLARATIONS), never={"output"})
    if (declaring & running) - defined - kept:  # requires() may set an attribute for run() to use
        return set()
    return (declaring - running) & defined


def _used_by(members: list[Piece], roots: Iterable[str], never: Iterable[str] = ()) -> set[str]:
    """Return these names, and those of all the attributes that they lead to."""
    found = set(roots)
    while True:
        reached = [member for member in members if found.intersection(member.names)]
        more = {name for member in reached for name in (*member.own_attributes, *member.fields)}.difference(never)
        if more <= found:
            return found
        found |= more
