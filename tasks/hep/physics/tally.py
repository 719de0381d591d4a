"""The counts that travel with the candidates, and the cut flow and efficiencies that come from them."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from contrib import natural_order
from tasks.hep.records import read_json, write_json


class Row(msgspec.Struct):
    """What was left after one cut."""

    stage: str
    cut: str = ""
    candidates: int = 0
    weight: float = 0.0
    squares: float = 0.0
    nan: int = 0
    """The candidates that came to this cut with a NaN in something that it reads."""
    not_finite: int = 0
    """The candidates whose weight is not finite. In post-processing, also those whose observable is not."""
    cross: float = 0.0
    """The sum of each weight times the same weight without its efficiency_weight."""

    def count(self, rows: int, weights: Any = None, plain_weights: Any = None) -> None:
        self.candidates += rows
        if weights is None:
            self.weight, self.squares, self.cross = self.weight + rows, self.squares + rows, self.cross + rows
            return
        self.weight += float(weights.sum())
        self.squares += float(weights @ weights)
        self.cross += float(weights @ (weights if plain_weights is None else plain_weights))


def added(rows: Sequence[Row]) -> Row:
    cuts = dict.fromkeys(row.cut for row in rows)
    return Row(
        rows[0].stage,
        rows[0].cut if len(cuts) == 1 else "by category: " + "; ".join(cut or "none" for cut in cuts),
        sum(row.candidates for row in rows),
        math.fsum(row.weight for row in rows),
        math.fsum(row.squares for row in rows),
        sum(row.nan for row in rows),
        sum(row.not_finite for row in rows),
        math.fsum(row.cross for row in rows),
    )


class Tally(msgspec.Struct):
    rows: dict[str, list[Row]] = {}
    """By category."""
    inputs: dict[str, str | None] = {}
    multiples: dict[str, dict[str, int] | None] = {}
    """By year."""
    empty: list[str] = []
    """The files with no candidates at all."""
    warnings: list[str] = []

    @staticmethod
    def load(path: str) -> "Tally":
        return msgspec.convert(read_json(path), Tally)

    def save(self, path: str) -> None:
        write_json(path, msgspec.to_builtins(self))

    def extended(self, rows: Mapping[str, Row]) -> "Tally":
        return msgspec.structs.replace(self, rows={name: [*own, rows[name]] for name, own in self.rows.items()})

    @staticmethod
    def total(tallies: Iterable["Tally"]) -> "Tally":
        total, rows = Tally(), dict[str, list[list[Row]]]()
        for tally in tallies:
            total.inputs |= tally.inputs
            total.multiples |= tally.multiples
            total.empty += tally.empty
            total.warnings += tally.warnings
            for category, own in tally.rows.items():
                rows.setdefault(category, []).append(own)
        total.rows = {category: [added(same) for same in zip(*lists, strict=True)] for category, lists in rows.items()}
        return total

    def flow(self, categories: Iterable[str] | None = None) -> list[Row]:
        """Summed over categories. A stage in which they have different numbers of cuts becomes one row."""
        lists, found = [self.rows[name] for name in categories or self.rows], []
        stages = dict.fromkeys(row.stage for rows in sorted(lists, key=len, reverse=True) for row in rows)
        for stage in stages:
            parts = [[row for row in rows if row.stage == stage] for rows in lists]
            if len(set(map(len, parts))) > 1:
                parts = [[_as_one(rows)] for rows in parts]
            found += [added(same) for same in zip(*parts, strict=True)]
        return [row for row in found if row.cut or row.stage == "input"]

    def why_empty(self) -> str | None:
        flow = self.flow()
        last = next((row for row in flow if not row.candidates), None)
        if last is None:
            return None
        return "every file is empty" if last.stage == "input" else f"no candidate passes {last.stage} ({last.cut})"

    def start(self, category: str) -> Row:
        """The row that efficiencies are relative to: the truth-matched candidates."""
        rows = self.rows[category]
        return [row for row in rows if row.stage in ("input", "truth_match")][-1]

    def not_finite(self, *, is_simulated: bool) -> tuple[int, int]:
        """How many candidates had a weight or observable that is not finite, and out of how many."""
        last = added([row for rows in self.rows.values() for row in rows if row.stage == "post_processing"])
        found = [(last.not_finite, last.not_finite + last.candidates)]
        if is_simulated:  # an efficiency needs the weights of the candidates that fail the cuts too
            first = added([self.start(category) for category in self.rows])
            found.append((first.not_finite, first.candidates))
        return max(found, key=lambda pair: pair[0] / max(pair[1], 1))

    def groups(self) -> dict[str, list[str]]:
        """All categories; those that share one wildcard's value; and each by itself."""
        found: dict[str, list[str]] = {}
        for category in sorted(self.rows, key=natural_order):
            for name in dict.fromkeys([*category.split("/"), category.replace("/", " ")]):
                found.setdefault(name, []).append(category)
        ordered = sorted(found, key=lambda name: (name.count("="), not name.startswith("year="), natural_order(name)))
        return {"all": list(self.rows)} | {name: found[name] for name in ordered if len(found[name]) < len(self.rows)}


def _as_one(rows: Sequence[Row]) -> Row:
    cut = " && ".join(row.cut for row in rows)
    return msgspec.structs.replace(rows[-1], cut=cut, nan=sum(row.nan for row in rows))


def efficiency(passed: Row, tried: Row) -> dict[str, float] | None:
    """With its binomial error for weighted candidates. Where all or none pass, the error is Wilson's interval."""
    if tried.weight <= 0:
        return None
    value = passed.weight / tried.weight
    # An efficiency_weight that has come between the two rows stands in the numerator alone.
    cross = passed.cross if tried.cross == tried.squares else passed.squares
    error = math.sqrt(max(passed.squares - 2 * value * cross + value**2 * tried.squares, 0)) / tried.weight
    if not passed.candidates or (passed.candidates, passed.weight) == (tried.candidates, tried.weight):
        error = 1 / (tried.weight**2 / tried.squares + 1)
    return {"value": value, "error": error}


def cut_flow(tally: Tally) -> list[dict[str, Any]]:
    flow = tally.flow()
    is_weighted = any(row.weight != row.candidates for row in flow)
    found = []
    for row in flow:
        shown = {"stage": row.stage, "cut": row.cut, "candidates": row.candidates, "nan": row.nan}
        if not row.cut:
            del shown["cut"]
        if is_weighted:
            shown["sum_of_weights"] = row.weight
        found.append(shown)
    return found


def efficiencies(tally: Tally) -> dict[str, dict[str, Any]]:
    """Give each group's efficiency at each stage, relative to the one before. The total starts after truth matching."""
    found = {}
    for group, categories in tally.groups().items():
        ends = list({row.stage: row for row in tally.flow(categories)}.values())
        found[group] = {row.stage: efficiency(row, before) for before, row in itertools.pairwise(ends)}
        start = added([tally.start(category) for category in categories])
        found[group]["total"] = efficiency(ends[-1], start)
    return found
