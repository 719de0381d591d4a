"""All that the page shows of a project besides its runs and its table of tasks.

The scheduler runs this module as a program, in the project's folder, with the folder to write to as its argument.
"""

import collections
import os
import re
import sys

import msgspec

from contrib.engine.base.naming import split_key
from contrib.engine.display.verdict import Problems, Verdict, stage_order
from contrib.engine.planning.graph import Kind
from contrib.engine.planning.plan import paused_collector
from contrib.engine.state.entries import Failure, Record
from contrib.engine.state.run_history import Problem, RunState, Stage, encode
from contrib.engine.tracking import uses
from contrib.errors import UserError
from contrib.files import write_whole
from contrib.text import count
from contrib.watch.model import private_values, results, timeline
from contrib.watch.model.previews import Previewer
from contrib.watch.model.resource_advice import Demand, demands
from contrib.watch.model.results import Mark, Result
from contrib.watch.model.standing import Standing, Unplanned

_TIMELINES = 10
_CAUSES = 30


class Headline(msgspec.Struct):
    tone: str
    """"good", "doubtful" or "bad"."""
    text: str


class Overview(msgspec.Struct):
    headline: Headline
    unplanned: list[Unplanned] = []
    notes: list[str] = []
    stages: list[Stage] = []
    problems: list[Problem] = []
    results: list[Result] = []
    results_in_all: int = 0
    demands: list[Demand] = []
    timelines: dict[str, timeline.Timeline] = {}
    earlier_runs: list[RunState] = []
    """The runs of release 0.1.0, which only the journal records."""


CANNOT_BE_PLANNED = Headline("bad", "The project cannot be planned, so no result is known to be current.")


def headline(standing: Standing) -> Headline:
    if standing.cannot_be_planned:
        return CANNOT_BE_PLANNED
    counts = standing.counts()
    parts = []
    if failed := len(standing.failed()):
        parts.append(f"{count(failed, 'task')} failed")
    if missing := counts[Verdict.MISSING]:
        parts.append(f"{count(missing, 'input')} missing")
    tone = "bad" if parts else "doubtful"
    if unsettled := counts[Verdict.STALE] + counts[Verdict.WAITING] + counts[Verdict.FAILED] - failed:
        parts.append(f"{count(unsettled, 'task')} out of date")
    if standing.unplanned:
        parts.append(f"{count(len(standing.unplanned), 'earlier request')} cannot be planned")
    if parts:
        return Headline(tone, f"{', '.join(parts)}; {counts[Verdict.CURRENT]:,} up to date.")
    if not standing.table.tasks:
        return Headline("doubtful", "No run in this folder can be planned again, so nothing has been checked.")
    return Headline("good", f"Everything is up to date: {count(counts[Verdict.CURRENT], 'task')}.")


def notes(standing: Standing) -> list[str]:
    found = []
    if unobserved := sum(key in standing.places for key in uses.unobserved(standing.journal)):
        found.append(
            f"Not observed: {count(unobserved, 'task')} from release 0.1.0, or taken on trust. A change to a file or "
            "program that they used without declaring it is not noticed. `--force-all` or `--force-from FAMILY` "
            "refreshes them."
        )
    if standing.requests_left_out:
        found.append(f"Not checked: {count(standing.requests_left_out, 'older request')}. Use `greenpipe why TASK`.")
    return found


def _stages(standing: Standing) -> list[Stage]:
    tasks = standing.table.tasks
    needs: dict[str, set[str]] = collections.defaultdict(set)
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    families = [row.family for row in tasks]
    for row, family in zip(tasks, families, strict=True):
        needs[family].update([families[place] for place in row.needs])
        if row.kind != Kind.WRAPPER.value or row.verdict is Verdict.BROKEN:
            counts[family][row.verdict.value] += 1
    order = stage_order(needs, needs.keys() - counts.keys(), lambda: families)
    return [Stage(family, above, dict(counts[family])) for family, above in order.items()]


def problems(standing: Standing) -> list[Problem]:
    if standing.cannot_be_planned and standing.runs:
        return standing.runs[0].problems
    found = Problems()
    for row in standing.failed():
        found.add(row.key, split_key(row.key)[1].values(), row.attempt.cause if row.attempt else "")
    for row in standing.table.tasks:
        if row.verdict is Verdict.MISSING:
            found.add(row.key, split_key(row.key)[1].values(), "\n".join(row.reasons))
    return found.largest(_CAUSES)


def _measured(standing: Standing) -> list[Record | Failure]:
    """Return the last attempts of the tasks that are still in the graph."""
    journal = standing.journal
    entries: list[Record | Failure] = [*journal.records.values(), *journal.failures.values()]
    return [entry for entry in entries if entry.usage.started and entry.key in standing.places]


def advice(standing: Standing) -> list[Demand]:
    """Leave out a suggestion that has the name of one of the family's parameters: luigi.cfg would set that too."""
    found = demands(_measured(standing))
    flags = {row.family: row.flags for row in standing.table.tasks if row.flags}
    for demand in found:
        for name in re.findall(r"(?:^| )'?--(\w+)=", flags.get(demand.family, "")):
            demand.suggested.pop(name, None)
    return found


def overview(standing: Standing, *, for_others: bool) -> Overview:
    """With `for_others`, nothing of a result that is not current is shown: the config may forbid it by now."""
    found = results.gather(standing)
    remarks = notes(standing)
    if for_others and (unowned := sum(not result.maker for result in found)):
        remarks.append(f"Left out: {count(unowned, 'file')} in the results folder that no planned task makes.")
        found = [result for result in found if result.maker]
    shown = results.most_prominent(found)
    previewer = Previewer()
    for result in shown:
        if result.may_open and (result.mark is Mark.CURRENT or not for_others):
            result.preview = previewer.of(result.name)
    private_values.mask(standing, shown)
    ran = [entry for entry in _measured(standing) if isinstance(entry, Failure) or not entry.is_restored]
    by_run = collections.defaultdict(list)
    for entry in sorted(ran, key=lambda entry: entry.usage.started, reverse=True):
        by_run[entry.run].append(entry)
    return Overview(
        headline=headline(standing),
        unplanned=standing.unplanned,
        notes=remarks,
        stages=_stages(standing),
        problems=problems(standing),
        results=shown,
        results_in_all=len(found),
        demands=advice(standing),
        timelines={run: timeline.timeline(by_run[run]) for run in list(by_run)[:_TIMELINES]},
        earlier_runs=[run for run in standing.runs if not run.host],
    )


def _write_for_the_page(target: str) -> None:
    with paused_collector():
        standing = Standing()
        write_whole(os.path.join(target, "overview"), encode(overview(standing, for_others=False)))
        write_whole(os.path.join(target, "table"), encode(standing.table))


if __name__ == "__main__":
    try:
        _write_for_the_page(sys.argv[1])
    except UserError as error:
        sys.exit(str(error))
