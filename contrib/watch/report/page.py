"""Putting the report's parts into one HTML file."""

import base64
import collections
import hashlib
import os
import re
import time
from pathlib import Path
from typing import Any

import jinja2
import markupsafe
import msgspec

from contrib.engine.base import pinned_files
from contrib.engine.base.masking import fit_to_share, masked_urls
from contrib.engine.base.naming import file_name, log_name
from contrib.engine.base.settings import folder
from contrib.engine.display.logs import log_tail
from contrib.engine.planning.plan import paused_collector
from contrib.engine.state.journal import Failure, Journal, Record, Stamped
from contrib.engine.state.run_locks import runs_in
from contrib.engine.tracking import disk_cache
from contrib.errors import UserError
from contrib.files import write_whole
from contrib.text import count, duration, printable
from contrib.watch.report import results, stages, timeline
from contrib.watch.report.provenance import Ledger, Made, step_of
from contrib.watch.report.resource_advice import demands
from contrib.watch.report.staleness import find_doubts

FORMAT = 1
_MARK = b'<meta name="generator" content="greenpipe report'
_HERE = Path(__file__).parent
_TIMELINES = 5
_CAUSES = 30


def _size(size: float) -> str:
    return f"{size / (1 << 30):.1f} GB" if size >= 1 << 30 else f"{size / (1 << 20):.0f} MB"


def _short(stamp: str | None) -> str:
    if stamp and stamp.startswith("stat:"):
        return "known by size and time"
    return stamp[:12] if stamp and re.fullmatch(r"[0-9a-f]{32}", stamp) else stamp or "absent"


def _span(seconds: float) -> str:
    return f"{1000 * seconds:.0f} ms" if seconds < 1 else duration(seconds).removesuffix(" 0 s")


def _failures(journal: Journal, *, logs: bool) -> list[dict[str, Any]]:
    """In groups that differ only in numbers, the largest first: 10,000 failures usually have one cause."""
    groups: dict[tuple[str, str], list[Failure]] = collections.defaultdict(list)
    for failure in journal.failures.values():
        groups[failure.family, re.sub(r"\d+", "", failure.cause)].append(failure)
    found = []
    for members in sorted(groups.values(), key=len, reverse=True)[:_CAUSES]:
        log = folder("logs", log_name(members[0].key))
        found.append({"members": members, "log": log, "tail": fit_to_share(log_tail(log)) if logs else ""})
    return found


def _task_table(ledger: Ledger, doubts: dict[Made, str]) -> markupsafe.Markup:
    """Every task for explorer.js, which draws only those that are looked at. Each file and recipe is there once."""
    files: dict[Stamped, int] = {}
    recipes: dict[tuple[Any, ...], int] = {}
    described, rows, failures = [], [], ledger.journal.failures

    def row(entry: Record | Failure, state: str, note: str) -> list[Any]:
        used = entry.usage
        place = " ".join(filter(None, [used.cluster, used.job and f"job {used.job}", used.host and f"on {used.host}"]))
        numbers = [round(used.started), round(used.wall, 3), round(used.cpu, 3), used.peak_memory >> 20]
        return [entry.key, state, note, place, *numbers]

    for key, task in ledger.tasks.items():
        record = task.record
        recipe = record.code, *record.reads, *record.scripts.items(), *record.facts.items()
        if recipe not in recipes:
            recipes[recipe] = len(recipes)
            step = step_of([record])
            further = [f"{name} ({_short(value)})" for name, value in step.further.items()]
            config = [f"{file}: {', '.join(keys)}" for file, keys in step.config.items()]
            described.append([record.code, config, further])
        inputs, outputs = (
            [files.setdefault(item, len(files)) for item in side] for side in (task.inputs, record.outputs)
        )
        if key in failures:
            head = row(failures[key], "failed", failures[key].cause)
        else:
            head = row(record, "out of date" if task in doubts else "done", doubts.get(task, ""))
        rows.append([*head, recipes[recipe], inputs, outputs])
    rows += [
        [*row(item, "failed", item.cause), -1, [], []] for key, item in failures.items() if key not in ledger.tasks
    ]
    listed = [[item[0], _short(item[1]), maker.number if (maker := ledger.maker_of(item)) else -1] for item in files]
    text = msgspec.json.encode({"tasks": rows, "files": listed, "recipes": described}).decode()
    return markupsafe.Markup(masked_urls(text).replace("<", r"\u003c"))


def _contents(journal: Journal, output: str, *, logs: bool) -> dict[str, Any]:
    live = {holder.run: holder for run in runs_in(journal.folder) if run.is_alive() and (holder := run.read()[0])}
    # A plain task stands as failed while it runs, in case it is killed.
    journal.failures = {key: one for key, one in journal.failures.items() if not (one.unfinished and one.run in live)}
    ledger = Ledger(journal)
    doubts, unchecked = find_doubts(ledger)
    everything: list[Record | Failure] = [*(task.record for task in ledger.tasks.values()), *journal.failures.values()]
    measured = [entry for entry in everything if entry.usage.started]
    by_run = collections.defaultdict(list)
    for entry in sorted(measured, key=lambda entry: entry.usage.started, reverse=True):
        by_run[entry.run].append(entry)
    counts = stages.tallies(ledger, doubts)
    shown, total = results.gather(ledger, doubts, file_name(output))
    families = {task.record.code: task.record.family for task in ledger.tasks.values()}
    return {
        "live": live.values(),
        "totals": sum(counts.values(), collections.Counter()),
        "cpu": sum(entry.usage.cpu for entry in measured),
        "graph": markupsafe.Markup(stages.picture(ledger, counts)),
        "counts": counts,
        "failures": _failures(journal, logs=logs),
        "stopped": [run for run in stages.standing_runs(journal)[::-1] if run.obstacles][:_CAUSES],
        "results": shown,
        "results_in_all": total,
        "unchecked": sorted(unchecked),
        "timelines": [(journal.runs.get(run), timeline.timeline(by_run[run])) for run in list(by_run)[:_TIMELINES]],
        "demands": demands(measured),
        "codes": sorted(
            (family, code, journal.codes[code].units) for code, family in families.items() if code in journal.codes
        ),
        "runs": list(journal.runs.values())[:-21:-1],
        "table": _task_table(ledger, doubts),
    }


def _render(contents: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(masked_urls(value)) if type(value) is str else value,
    )
    environment.filters.update(
        size=_size,
        short=_short,
        span=_span,
        counted=count,
        number="{:,}".format,
        when=lambda seconds: time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)),
    )
    script = (_HERE / "explorer.js").read_text(encoding="utf-8")
    return environment.get_template("page.html").render(
        contents,
        version=FORMAT,
        project=os.path.basename(os.getcwd()),
        now=time.time(),
        zone=time.strftime("%Z"),
        width=timeline.WIDTH,
        script=markupsafe.Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def write(output: str, *, logs: bool) -> None:
    target = Path(output)
    journal = Journal(folder("state"))
    if not (journal.records or journal.failures or journal.runs):
        raise UserError("No task has run in this folder.")
    try:
        if target.exists():
            with open(target, "rb") as file:
                if (start := file.read(1000)) and _MARK not in start:
                    raise UserError(f"{output} is not an earlier report. Remove it, or give another --output.")
        disk_cache.load_all(folder("state"))
        with pinned_files.pinning(), paused_collector():
            text = _render(_contents(journal, output, logs=logs))
        target.parent.mkdir(parents=True, exist_ok=True)
        write_whole(target, text.encode(errors="replace"))
    except OSError as error:
        raise UserError(f"{output}: {error.strerror}.") from None
