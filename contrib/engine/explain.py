"""A plan in words: what would run, and why."""

import collections
from collections.abc import Iterable

from contrib.engine.display import count
from contrib.engine.graph import Kind, Node, State, upstream_of

_REASONS_SHOWN = 4


def in_order(roots: Iterable[Node]) -> list[Node]:
    """Every node of a plan, each after those that it needs."""
    nodes = list(upstream_of(roots))
    above = {
        node: {other for other in (*node.upstream, *node.after) if other.state is not State.UNSEEN} for node in nodes
    }
    below = collections.defaultdict(list)
    for node in nodes:
        for other in above[node]:
            below[other].append(node)
    ordered = [node for node in reversed(nodes) if not above[node]]
    for node in ordered:
        for other in below[node]:
            above[other].discard(node)
            if not above[other]:
                ordered.append(other)
    return ordered


def reasons_of(node: Node) -> list[str]:
    if node.reasons or node.complete:
        return list(node.reasons)
    families = dict.fromkeys(other.family for other in node.waits)
    return [f"reruns only if {' or '.join(families)} gives something new"]


def dry_run(nodes: list[Node]) -> str:
    """Counts and reasons for each family."""
    families: dict[str, list[Node]] = collections.defaultdict(list)
    for node in nodes:
        if node.kind in (Kind.OURS, Kind.PLAIN):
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
    verdict = f"{count(totals[State.STALE], 'task')} would run"
    verdict += f", and {totals[State.WAITING]:,} more may" if totals[State.WAITING] else ""
    if any(node.is_generator and node.state is State.STALE for node in nodes):
        verdict += ", with whatever they yield"
    return "\n".join([*lines, f"Dry run: {verdict}; {totals[State.FRESH]:,} up to date. Nothing was changed."])
