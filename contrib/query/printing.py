"""Results and branch lists as text for a terminal."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from contrib.query.arrays import Block, Lists, Records, head, rows_of
from contrib.query.schema import Column, Kind, Struct, Unreadable
from contrib.query.sinks import Rows, Shape
from contrib.query.sources import DataFile
from contrib.query.tables import open_table

_BAR = 50


def as_lists(block: Block) -> list[Any]:
    if isinstance(block, Records):
        rows = zip(*map(as_lists, block.fields), strict=True) if block.fields else [()] * block.rows
        return [dict(zip(block.names, row, strict=True)) for row in rows] if block.names else list(rows)
    if not isinstance(block, Lists):
        return list(block.tolist())
    edges, text = block.offsets.tolist(), block.kind == "text"
    items: Any = block.content.tobytes() if text else as_lists(block.content)
    lists = [items[start:stop] for start, stop in itertools.pairwise(edges)]
    return [item.decode(errors="replace") for item in lists] if text else lists


class Lines(Rows):
    """Prints at most `limit` rows as they come, and gives whether there were more."""

    def __init__(self, write: Callable[[str], object], limit: int | None, columns: str | Sequence[str] = ()) -> None:
        super().__init__(columns)
        self._write, self._limit = write, limit

    def finish(self, shape: Shape, parts: Iterator[Block]) -> bool:
        left = self._limit
        for block in parts:
            if rows := as_lists(block if left is None else head(block, left)):
                self._write("\n".join(map(json.dumps, rows)))
            if left is not None and (left := left - rows_of(block)) < 0:
                return True
        return False


def histograms(value: Any) -> Iterator[str]:
    """Each axis's bins as bars, summed over any other axes."""
    for name, histogram in (value if isinstance(value, dict) else {"": value}).items():
        for number, axis in enumerate(histogram.axes):
            if title := name or axis.name or (f"axis {number}" if histogram.ndim > 1 else ""):
                yield title
            projected = histogram.project(number)
            values, below = projected.values(flow=True), int(axis.traits.underflow)
            edges = [*[-np.inf] * below, *axis.edges, np.inf]
            for low, high, count in zip(edges, edges[1:], values, strict=False):
                if count or np.isfinite(high - low):
                    bar = "#" * round(_BAR * count / values.max()) if count > 0 else ""
                    yield f"{low:10.6g} {high:10.6g} {count:12.10g}  {bar}".rstrip()


def branches(file: DataFile) -> Iterator[str]:
    with open_table(file.location, file.tree) as table:
        yield f"{file.location}: {table.entries:,} events{f' in {table.tree}' if table.tree else ''}"
        kinds = dict(pair for name in table.schema for pair in _leaves(name, table.schema.kind(name)))
        width = min(60, max(map(len, kinds), default=0))
        for name, kind in kinds.items():
            yield f"{name:{width}}  {_type(kind)}"


def _leaves(name: str, kind: Kind) -> Iterator[tuple[str, Column | Unreadable]]:
    if not isinstance(kind, Struct):
        yield name, kind
        return
    for field, inner in kind.fields:
        yield from _leaves(f"{name}.{field}", inner)


def _type(kind: Column | Unreadable) -> str:
    if isinstance(kind, Unreadable):
        return f"(cannot be queried: it {kind.why})"
    text = "text" if kind.text else kind.dtype
    for size in kind.dims[:-1] if kind.text else kind.dims:
        text += "[]" if size is None else f"[{size}]"
    return text
