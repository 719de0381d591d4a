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

    def count(self, rows: int, weights: Any = None) -> None:
        self.candidates += rows
        self.weight += rows if weights is None else float(weights.sum())
        self.squares += rows if weights is None else float(weights @ weights)


def _added(rows: Sequence[Row]) -> Row:
    cuts = dict.fromkeys(row.cut for row in rows)
    return Row(
        rows[0].stage,
        rows[0].cut if len(cuts) == 1 else "by category: " + "; ".join(cut or "none" for cut in cuts),
        sum(row.candidates for row in rows),
        math.fsum(row.weight for row in rows),
        math.fsum(row.squares for row in rows),
        sum(row.nan for row in rows),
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
        total.rows = {category: [_added(same) for same in zip(*lists, strict=True)] for category, lists in rows.items()}
        return total

    def flow(self, categories: Iterable[str] | None = None) -> list[Row]:
        """Summed over categories. A stage in which they have different numbers of cuts becomes one row."""
        lists, found = [self.rows[name] for name in categories or self.rows], []
        stages = dict.fromkeys(row.stage for rows in sorted(lists, key=len, reverse=True) for row in rows)
        for stage in stages:
            parts = [[row for row in rows if row.stage == stage] for rows in lists]
            if len(set(map(len, parts))) > 1:
                parts = [[_as_one(rows)] for rows in parts]
            found += [_added(same) for same in zip(*parts, strict=True)]
        return [row for row in found if row.cut or row.stage == "input"]

    def why_empty(self) -> str | None:
        flow = self.flow()
        last = next((row for row in flow if not row.candidates), None)
        if last is None:
            return None
        return "every file is empty" if last.stage == "input" else f"no candidate passes {last.stage} ({last.cut})"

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
    value, failed = passed.weight / tried.weight, max(tried.squares - passed.squares, 0)
    error = math.sqrt(passed.squares * (1 - value) ** 2 + failed * value**2) / tried.weight
    if passed.candidates in (0, tried.candidates):
        error = 1 / (tried.weight**2 / tried.squares + 1)
    return {"value": value, "error": error}


def cut_flow(tally: Tally) -> list[dict[str, Any]]:
    flow = tally.flow()
    is_weighted = any(row.weight != row.candidates for row in flow)
    return [
        {"stage": row.stage}
        | ({"cut": row.cut} if row.cut else {})
        | {"candidates": row.candidates, "nan": row.nan}
        | ({"sum_of_weights": row.weight} if is_weighted else {})
        for row in flow
    ]


def efficiencies(tally: Tally) -> dict[str, dict[str, Any]]:
    """For each group, each stage's relative to the stage before. The total is relative to truth-matched candidates."""
    found = {}
    for group, categories in tally.groups().items():
        ends = list({row.stage: row for row in tally.flow(categories)}.values())
        found[group] = {row.stage: efficiency(row, before) for before, row in itertools.pairwise(ends)}
        start = next((row for row in ends if row.stage == "truth_match"), ends[0])
        found[group]["total"] = efficiency(ends[-1], start)
    return found
