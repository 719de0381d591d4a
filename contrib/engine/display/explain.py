"""A plan in words: what would run, and why."""

import collections
import math
import time
from collections.abc import Iterable, Iterator

from contrib.engine.display.drawing import Box, Edges
from contrib.engine.display.verdict import Verdict, reasons_of, verdict_of
from contrib.engine.planning.graph import Node, State
from contrib.engine.planning.reuse import WILL_BE_RESTORED
from contrib.engine.state.journal import Journal
from contrib.text import count

_REASONS_SHOWN = 4
_TASKS_SHOWN = 5
_CHANGES_SHOWN = 12


def in_order(roots: Iterable[Node]) -> list[Node]:
    """Return every node of a plan. Each comes after those that it needs."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        for other in stack[-1][1]:
            if other not in seen and other.state is not State.UNSEEN:
                seen.add(other)
                stack.append((other, iter((*other.deps, *other.yielded, *other.after))))
                break
        else:
            if node := stack.pop()[0]:
                ordered.append(node)
    height = dict.fromkeys(ordered, 0)  # sorting by it keeps a stage together, also one that only some inputs pass
    for node in reversed(ordered):
        for other in (*node.deps, *node.yielded, *node.after):
            if height.get(other, math.inf) <= height[node]:
                height[other] = height[node] + 1
    return sorted(ordered, key=height.__getitem__, reverse=True)


def dry_run(nodes: list[Node]) -> str:
    """Counts and reasons for each family."""
    families: dict[str, list[Node]] = collections.defaultdict(list)
    for node in nodes:
        if node.does_work:
            families[node.family].append(node)
    width = max(map(len, ["family", *families]))
    lines = [f"{'family':{width}}  {'to run':>7}  {'waiting':>7}  {'up to date':>10}"]
    totals: collections.Counter[State] = collections.Counter()
    for family, members in families.items():
        states = collections.Counter(node.state for node in members)
        totals += states
        lines.append(
            f"{family:{width}}  {states[State.STALE]:7,}  {states[State.WAITING]:7,}  {states[State.FRESH]:10,}"
        )
        reasons = collections.Counter(reason for node in members if not node.complete for reason in reasons_of(node))
        for reason, times in reasons.most_common(_REASONS_SHOWN):
            lines.append(f"    {reason}" + (f" ({times:,})" if len(members) > 1 else ""))
        if len(reasons) > _REASONS_SHOWN:
            lines.append(f"    and {count(len(reasons) - _REASONS_SHOWN, 'more reason')}")
    restored = sum(WILL_BE_RESTORED in node.reasons for node in nodes)
    verdict = f"{count(totals[State.STALE] - restored, 'task')} would run"
    if restored:
        verdict += f", {restored:,} would be restored"
    if totals[State.WAITING]:
        verdict += f", and {totals[State.WAITING]:,} more may"
    if any(node.is_generator and node.state is State.STALE for node in nodes):
        verdict += ", with whatever they yield"
    return "\n".join([*lines, f"Dry run: {verdict}; {totals[State.FRESH]:,} up to date. Nothing was changed."])


def why(nodes: list[Node], requested: list[Node], journal: Journal) -> str:
    """Give the reasons of each task that is not up to date, starting with the first cause."""
    lines = []
    asked = set(requested)
    shown = collections.Counter[str]()
    incomplete = collections.Counter(node.family for node in nodes if not node.complete)
    for node in nodes:
        if node.complete:
            if node in asked:
                lines.append(_up_to_date(node))
            continue
        shown[node.family] += 1
        if shown[node.family] <= _TASKS_SHOWN or node in asked:
            lines += _reason_lines(node, journal)
        elif shown[node.family] == _TASKS_SHOWN + 1:
            rest = incomplete[node.family] - _TASKS_SHOWN
            lines.append(f"and {rest:,} more of {node.family}; name one to see its reasons")
    return "\n".join(lines)


def _up_to_date(node: Node) -> str:
    if not node.record or not node.record.usage.started:
        return f"{node.key} is up to date."
    when = time.strftime("%Y-%m-%d at %H:%M %Z", time.localtime(node.record.usage.started))
    if node.record.is_restored:
        return f"{node.key} is up to date; it was restored from its run of {when}."
    return f"{node.key} is up to date; it ran on {when}."


def _reason_lines(node: Node, journal: Journal) -> list[str]:
    reasons = reasons_of(node)
    lines = [f"{node.key} is {node.state.value}:"]
    lines += [f"    {reason}" for reason in reasons[:_CHANGES_SHOWN]]
    if len(reasons) > _CHANGES_SHOWN:
        lines.append(f"    and {len(reasons) - _CHANGES_SHOWN:,} more")
    if failure := journal.failures.get(node.key):
        lines.append(f"    its last attempt failed: {failure.cause}")
    return lines


def picture(nodes: list[Node], journal: Journal, *, stages: bool) -> tuple[list[Box], Edges]:
    """The job graph, or with `stages` one box for each family, in the state of its worst task."""

    def name(node: Node) -> str:
        return node.family if stages else f"{node.kind.value} {node.key}"

    members = collections.defaultdict(list)
    for node in nodes:
        members[name(node)].append(node)
    boxes = []
    for box, inside in members.items():
        states = collections.Counter(verdict_of(node, journal) for node in inside)
        if stages:
            details = [f"{number:,} {text}" for text, number in states.items()]
        else:
            details = [f"{key}={value[-40:]}" for key, value in inside[0].parameters.items() if value]
        boxes.append(Box(box, "\n".join([inside[0].family, *details]), min(states, key=list(Verdict).index)))
    pairs = ((name(other), name(node)) for node in nodes for other in (*node.upstream, *node.after))
    return boxes, [pair for pair in dict.fromkeys(pairs) if pair[0] in members and pair[0] != pair[1]]
