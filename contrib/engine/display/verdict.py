"""The planner's verdict on a task, as `why`, `status`, `graph`, the page and the report all state it."""

import collections
import enum
import graphlib
import itertools
import re
from collections.abc import Callable, Iterable

from contrib.engine.planning.graph import Kind, Node, State
from contrib.engine.planning.reuse import WILL_BE_RESTORED
from contrib.engine.state.journal import Journal
from contrib.engine.state.run_history import Problem

_KEYS_LISTED = 20


class Verdict(enum.StrEnum):
    """The worst comes first."""

    BROKEN = "broken"
    MISSING = "missing"
    FAILED = "failed"
    STALE = "stale"
    WAITING = "waiting"
    CURRENT = "up to date"
    INPUT = "input"


_BY_STATE = {State.BROKEN: Verdict.BROKEN, State.MISSING: Verdict.MISSING, State.STALE: Verdict.STALE}


def verdict_of(node: Node, journal: Journal) -> Verdict:
    if node.complete:
        return Verdict.INPUT if node.kind is Kind.EXTERNAL else Verdict.CURRENT
    if node.key in journal.failures and node.state is not State.BROKEN:
        return Verdict.FAILED
    return _BY_STATE.get(node.state, Verdict.WAITING)


def reasons_of(node: Node) -> list[str]:
    if node.reasons or node.complete:
        return list(node.reasons)
    families = dict.fromkeys(other.family for other in node.waits)
    return [f"reruns only if {' or '.join(families)} gives something new"]


def first_reason(reasons: list[str]) -> str:
    """Return the first reason that says what has changed."""
    return next((reason for reason in reasons if reason != WILL_BE_RESTORED), "it was out of date")


class Problems:
    """Failures, grouped by cause. Causes count as one if they differ only in the task's own parameters or its job."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], Problem] = {}

    def add(self, key: str, parameters: Iterable[str], cause: str) -> None:
        pattern = re.sub(r"\bjob [\d_.]+", "job", cause)
        for value in sorted(filter(None, parameters), key=len, reverse=True):
            pattern = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", "", pattern)
        group = self._groups.setdefault((key.partition("(")[0], pattern), Problem(cause, [], 0))
        group.count += 1
        if len(group.keys) < _KEYS_LISTED:
            group.keys.append(key)

    def largest(self, most: int) -> list[Problem]:
        """Return the largest groups. If there are more, a last one counts the rest."""
        groups = sorted(self._groups.values(), key=lambda group: group.count, reverse=True)
        if len(groups) <= most:
            return groups
        rest = groups[most:]
        keys = [group.keys[0] for group in rest[:_KEYS_LISTED]]
        return [*groups[:most], Problem(f"{len(rest):,} other causes", keys, sum(group.count for group in rest))]


def stage_order(
    needs: dict[str, set[str]], left_out: set[str], task_families: Callable[[], Iterable[str]]
) -> dict[str, list[str]]:
    """Put families after those that they need. A family that is left out, such as a wrapper's, is looked through.

    `task_families` gives the family of each task, in an order in which the tasks can run.
    """
    direct: dict[str, list[str]] = {}
    for family in (family for family in needs if family not in left_out):
        found = sorted(needs[family])
        for other in found:
            if other in left_out:
                found += sorted(needs.get(other, set()).difference(found))
        direct[family] = [other for other in found if other in needs and other not in left_out and other != family]
    if _circle(direct):
        _cut_circles(direct, task_families())
    needed = collections.Counter(other for above in direct.values() for other in above)
    ordered: dict[str, list[str]] = {}
    entered = set()
    stack = sorted(direct, key=lambda family: family not in needed)
    while stack:  # depth first, so that a branch's stages stay together
        family = stack[-1]
        if family in entered:
            ordered.setdefault(stack.pop(), direct[family])
        else:
            entered.add(family)
            stack += [other for other in reversed(direct[family]) if other not in entered]
    return ordered


def _circle(needs: dict[str, list[str]]) -> list[str]:
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1])
    return []


def _cut_circles(needs: dict[str, list[str]], task_families: Iterable[str]) -> None:
    """Families can need each other, although tasks cannot. Then the one whose last task ends later comes later."""
    last = collections.Counter({family: place for place, family in enumerate(task_families)})
    while circle := _circle(needs):
        needed, family = max(itertools.pairwise(circle), key=lambda link: last[link[0]] - last[link[1]])
        needs[family].remove(needed)
