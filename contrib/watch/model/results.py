"""The results of a folder, each marked current or out of date."""

import collections
import enum
import os
from pathlib import Path

import msgspec

from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import folder
from contrib.engine.display.verdict import Verdict
from contrib.engine.run import stale_marks
from contrib.engine.state import stamps
from contrib.watch.model import previews
from contrib.watch.model.rows import TaskRow
from contrib.watch.model.standing import Standing, does_work

_MOST_SHOWN = 200


class Mark(enum.StrEnum):
    CURRENT = "current"
    OUT_OF_DATE = "out of date"
    NOT_CHECKED = "not checked"
    NO_TASK = "made by no current task"


class Result(msgspec.Struct):
    name: str
    mark: Mark
    maker: str = ""
    cause: str = ""
    may_open: bool = True
    """It lies in the results folder. The contents of no other file are shown."""
    preview: previews.Preview | None = None
    is_minor: bool = False
    """It is a detail, or a table that is also there in another format, so the page folds it away."""


def _files() -> list[str]:
    top = file_name(folder("results"))
    if Path.cwd().is_relative_to(Path(top).resolve()):  # then config, code and intermediates all lie in it too
        return []
    if not os.path.isdir(top):
        return []
    names = [file_name(name) for name, _ in stamps.walk(top)]
    visible = [name for name in names if f"{os.sep}." not in os.sep + os.path.relpath(name, top)]
    return [name for name in visible if not name.endswith(stale_marks.SUFFIX)]


def _output_holding(name: str, standing: Standing) -> str:
    """Return the file itself, or the folder that a task made round it."""
    while name.strip(os.sep) and name not in standing.makers:
        name = os.path.dirname(name)
    return name


def _result(name: str, maker: TaskRow | None, standing: Standing) -> Result:
    if standing.cannot_be_planned:
        return Result(name, Mark.NOT_CHECKED, maker.key if maker else "")
    if maker is None:
        is_unsure = standing.unplanned or standing.requests_left_out
        return Result(name, Mark.NOT_CHECKED if is_unsure else Mark.NO_TASK)
    if maker.verdict is Verdict.CURRENT:
        return Result(name, Mark.CURRENT, maker.key)
    return Result(name, Mark.OUT_OF_DATE, maker.key, standing.first_cause(maker))


def gather(standing: Standing) -> list[Result]:
    """Return every file in the results folder, and the outputs of the tasks that were asked for."""
    holders = {name: _output_holding(name, standing) for name in _files()}
    results = [_result(name, standing.makers.get(output), standing) for name, output in holders.items()]
    listed = set(holders.values())
    for root in filter(does_work, standing.roots):
        for name, stamp in root.outputs:
            exists = bool(stamp) if "://" in name else os.path.exists(name)
            if exists and name not in listed:
                listed.add(name)
                results.append(msgspec.structs.replace(_result(name, root, standing), may_open=False))
    return results


def most_prominent(results: list[Result]) -> list[Result]:
    """Choose those to show. Many plots must not crowd out every table, nor one analysis's files all the others'."""
    turns = collections.Counter[tuple[str, int]]()
    places = {}
    for result in sorted(results, key=lambda result: result.name):
        kind = os.path.dirname(result.name), previews.rank(result.name)
        turns[kind] += 1
        places[result.name] = not result.maker, result.name.count(os.sep) + turns[kind] // 10, turns[kind]
    chosen = sorted(results, key=lambda result: places[result.name])[:_MOST_SHOWN]
    names = {result.name for result in results}
    folders = {os.path.join(os.path.dirname(result.name), "") for result in chosen if result.may_open}
    for result in chosen:
        result.is_minor = result.mark is Mark.NO_TASK or _is_minor(result.name, names, folders)
    return sorted(chosen, key=_reading_order)


def _reading_order(result: Result) -> tuple[int, int, str]:
    return previews.rank(result.name), result.name.count(os.sep), result.name


def _is_minor(name: str, names: set[str], folders: set[str]) -> bool:
    stem, ending = os.path.splitext(name)
    if ending == ".parquet" and not names.isdisjoint({f"{stem}.tsv", f"{stem}.csv"}):
        return True
    # One folder down from other results there may be another analysis.
    return any(name.startswith(top) and name.removeprefix(top).count(os.sep) > 1 for top in folders)
