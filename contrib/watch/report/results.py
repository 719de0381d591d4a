"""The results of a folder, each with the task that made it and whatever speaks against it."""

import collections
import functools
import os
from dataclasses import dataclass
from pathlib import Path

from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import folder
from contrib.engine.run import stale_marks
from contrib.engine.state import stamps
from contrib.watch.report import previews
from contrib.watch.report.provenance import Ledger, Lineage, Made
from contrib.watch.report.staleness import stamp_now

_MOST_SHOWN = 200


@dataclass(frozen=True)
class Result:
    name: str
    maker: Made | None
    stamp: str | None
    lineage: Lineage | None
    warning: str
    preview: previews.Preview
    minor: bool
    """It is a detail, or a table that is also there in another format, so the page folds it away."""


def _files(report: str) -> list[str]:
    top = file_name(folder("results"))
    if Path.cwd().is_relative_to(Path(top).resolve()):  # then config, code and intermediates all lie in it too
        return []
    names = [file_name(name) for name, _ in stamps.walk(top)] if os.path.isdir(top) else []
    hidden = os.sep + "."
    return [
        name
        for name in names
        if not name.endswith(stale_marks.SUFFIX)
        and name != report
        and hidden not in os.sep + os.path.relpath(name, top)
    ]


def _output_holding(name: str, ledger: Ledger) -> str | None:
    """The file itself, or the folder that a task made round it."""
    while name.strip(os.sep) and name not in ledger.makers:
        name = os.path.dirname(name)
    return name if name in ledger.makers else None


def _most_prominent(names: list[str]) -> list[str]:
    """Many plots must not crowd out every table, nor one analysis's files all the others'."""
    turns, places = collections.Counter[tuple[str, int]](), {}
    for name in sorted(names):
        turns[kind := (os.path.dirname(name), previews.rank(name))] += 1
        places[name] = name.count(os.sep) + turns[kind] // 10, turns[kind]
    return sorted(places, key=places.__getitem__)[:_MOST_SHOWN]


def _is_minor(name: str, names: set[str], folders: set[str]) -> bool:
    stem, ending = os.path.splitext(name)
    if ending == ".parquet" and not names.isdisjoint({f"{stem}.tsv", f"{stem}.csv"}):
        return True
    # One folder down from other results there may be another analysis.
    return any(name.startswith(top) and name.removeprefix(top).count(os.sep) > 1 for top in folders)


def gather(ledger: Ledger, doubts: dict[Made, str], report: str) -> tuple[list[Result], int]:
    """Those that are shown, and how many there are. Outputs of requested tasks count too, but are never opened."""
    journal, files = ledger.journal, _files(report)
    roots = [ledger.tasks[key] for run in journal.runs.values() for key in run.roots if key in ledger.tasks]
    covered = {*files, *(_output_holding(name, ledger) for name in files)}
    elsewhere = {
        name
        for root in roots
        for name, _ in root.record.outputs
        if name not in covered and ("://" in name or os.path.exists(name))
    }
    names = {*files, *elsewhere}
    chosen = _most_prominent(list(names))
    folders = {os.path.join(os.path.dirname(name), "") for name in chosen if name not in elsewhere}
    previewer, lineage = previews.Previewer(), functools.cache(ledger.lineage)
    on_disk = functools.cache(functools.partial(stamp_now, journal, external=False))
    found = []
    for name in sorted(chosen, key=lambda name: (name.count(os.sep), os.path.dirname(name), previews.rank(name), name)):
        minor = _is_minor(name, names, folders)
        preview = previews.Preview() if name in elsewhere else previewer.of(name)
        if (output := _output_holding(name, ledger)) is None:
            found.append(Result(name, None, None, None, "No task on record made this file.", preview, minor))
            continue
        maker = ledger.makers[output]
        stamp = dict(maker.record.outputs)[output]
        if "://" not in output and on_disk(output) != stamp:
            warning = f"{output} has been changed since its task made it."
        elif maker in doubts:
            warning = f"Out of date. {doubts[maker]}."
        else:
            warning = "Out of date. The last run could not make it again." if output in journal.marked else ""
        found.append(Result(name, maker, stamp, lineage(maker), warning, preview, minor))
    return found, len(names)
