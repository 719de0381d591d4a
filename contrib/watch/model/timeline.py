"""When each family's tasks ran: a bar for each task while they are few, and otherwise how many ran at once."""

import collections
import itertools
import math
from dataclasses import dataclass

from contrib.engine.state.entries import Failure, Record

WIDTH = 800
_MOST_LANES = 10
_MOST_BARS = 100
_UNITS = [(3600, "h"), (60, "min")]
_STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, *(60 * n for n in (1, 2, 5, 10, 20, 30, 60, 120, 180, 360, 720, 1440))]


@dataclass(frozen=True)
class Bar:
    key: str
    failed: bool
    left: float
    width: float
    lane: int


@dataclass(frozen=True)
class Row:
    family: str
    tasks: int
    bars: list[Bar]
    """If the row has a curve, only the failed tasks have bars."""
    lanes: int
    curve: list[float]
    """For each unit of width, the mean number of tasks that were running."""


@dataclass(frozen=True)
class Timeline:
    began: float
    seconds: float
    rows: list[Row]
    ticks: list[tuple[float, str]]


def _in_lanes(spans: list[tuple[Record | Failure, float, float]]) -> list[Bar] | None:
    """Return a bar for each task, or None if there are too many to tell apart."""
    if len(spans) > _MOST_BARS:
        return None
    ends: list[float] = []
    bars = []
    for entry, left, right in spans:
        lane = next((index for index, end in enumerate(ends) if end <= left), len(ends))
        ends[lane : lane + 1] = [right]
        bars.append(Bar(entry.key, isinstance(entry, Failure), left, right - left, lane))
    return bars if len(ends) <= _MOST_LANES else None


def _curve(spans: list[tuple[Record | Failure, float, float]]) -> list[float]:
    changes = [0.0] * (WIDTH + 2)
    for _, left, right in spans:
        for place, sign in ((left, 1), (right, -1)):
            whole, part = divmod(place, 1)
            changes[int(whole)] += sign * (1 - part)
            changes[int(whole) + 1] += sign * part
    return [round(running, 4) for running in itertools.accumulate(changes)][:WIDTH]


def _ticks(seconds: float) -> list[tuple[float, str]]:
    step = next((step for step in _STEPS if seconds / step <= 8), 86400 * math.ceil(seconds / 86400 / 8))
    size, unit = next((units for units in _UNITS if step >= units[0]), (1, "s"))
    return [(WIDTH * n * step / seconds, f"{n * step / size:g} {unit}") for n in range(int(seconds / step) + 1)]


def timeline(entries: list[Record | Failure]) -> Timeline:
    entries = sorted(entries, key=lambda entry: entry.usage.started)
    began = entries[0].usage.started
    seconds = max(0.1, *(entry.usage.started + entry.usage.wall - began for entry in entries))
    families = collections.defaultdict(list)
    for entry in entries:
        left = (entry.usage.started - began) * WIDTH / seconds
        families[entry.family].append((entry, left, left + max(0, entry.usage.wall) * WIDTH / seconds))
    rows = []
    for family, spans in families.items():
        if bars := _in_lanes(spans):
            rows.append(Row(family, len(spans), bars, 1 + max(bar.lane for bar in bars), []))
        else:
            failed = {int(right): entry for entry, _, right in spans if isinstance(entry, Failure)}
            marks = [Bar(entry.key, True, place, 0, 0) for place, entry in failed.items()]
            rows.append(Row(family, len(spans), marks, 1, _curve(spans)))
    return Timeline(began, seconds, rows, _ticks(seconds))
