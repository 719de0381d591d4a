"""The stage graph: a box for each family, in the state of its worst task."""

import collections

from contrib.engine.display import drawing
from contrib.engine.run.run_record import replaced_runs
from contrib.engine.state.journal import Journal, Run
from contrib.watch.report.provenance import Ledger, Made

_MOST_BOXES = 150
_WORST_FIRST = ("failed", "missing", "broken", "not run", "out of date", "done")


def standing_runs(journal: Journal) -> list[Run]:
    """The last run of each request, oldest first. An earlier one may have had stages that are since gone."""
    last, replaced = {tuple(run.roots): run for run in journal.runs.values()}, replaced_runs(journal)
    return sorted((run for run in last.values() if run.succeeded or run.id not in replaced), key=lambda run: run.ended)


def tallies(ledger: Ledger, doubts: dict[Made, str]) -> dict[str, collections.Counter[str]]:
    """How many tasks of each family are in each state."""
    journal = ledger.journal
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for key, task in ledger.tasks.items():
        if key not in journal.failures:
            counts[task.record.family]["out of date" if task in doubts else "done"] += 1
    for failure in journal.failures.values():
        counts[failure.family]["failed"] += 1
    runs = standing_runs(journal)
    latest = {family: run.undone.get(family, {}) for run in runs for family in run.stages}
    for family, undone in latest.items():
        states = counts[family]
        left = sum(number for state, number in undone.items() if state not in ("failed", "missing", "broken"))
        # Those that have run before are already counted, as out of date.
        states.update({"not run": max(0, left - states["out of date"])})
        for state in ("missing", "broken"):  # another request's success says nothing of these
            states[state] = max(run.undone.get(family, {}).get(state, 0) for run in runs)
    return {family: +states for family, states in counts.items()}


def picture(ledger: Ledger, counts: dict[str, collections.Counter[str]]) -> str:
    """SVG, or nothing for a graph too large to read."""
    if len(counts) > _MOST_BOXES:
        return ""
    needs = {family: above for run in ledger.journal.runs.values() for family, above in run.stages.items()}
    edges = {(other, family) for family, above in needs.items() for other in above}
    for task in ledger.tasks.values():
        if task.record.family not in needs:  # its run was killed, or is still going
            edges.update((other.record.family, task.record.family) for other in task.above)
    boxes = []
    for family, states in counts.items():
        present = [state for state in _WORST_FIRST if states[state]]
        lines = [family, *(f"{states[state]:,} {state}" for state in present)]
        state = present[0] if present else "wrapper" if needs.get(family) else "input"
        boxes.append(drawing.Box(family, "\n".join(lines), state))
    return drawing.svg(boxes, sorted(edge for edge in edges if edge[0] != edge[1] and counts.keys() >= set(edge)))
