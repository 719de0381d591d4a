"""A lowered query: the columns that it reads, and how it turns a chunk of them into results."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from contrib.errors import UserError
from contrib.query.arrays import Array, Block, Buffers, Lists, Records, adds_up
from contrib.query.cache import Cache
from contrib.query.events import Group, Lengths
from contrib.query.nodes import ROW, Mismatch, Node, is_whole_list, needed, record, substitute
from contrib.query.vectorised import Failure, Frame, Inputs

_WIDE = 12
"""Past this many picked columns, gathering them afterwards beats compiling a loop that copies each."""


@dataclass(frozen=True)
class Origin:
    """Where a chunk's rows come from, for messages."""

    file: str
    entry: Callable[[int], int]

    def error(self, cause: str, row: int) -> UserError:
        return UserError(f"{cause} in event {self.entry(row)}{f' of {self.file}' if self.file else ''}.")


def _only_picks(value: Node) -> bool:
    if value.op == "seq":
        return len(value.args) == 2 and not value.loops and _only_picks(value.args[-1])
    return all(map(_only_picks, value.args)) if value.op == "record" else value.op == "load" and not value.loops


def _flattened(clauses: Sequence[Node], output: Node) -> Lengths | None:
    """If the query starts with a collection's elements and needs no more of their events, they can be its rows."""
    if not clauses or clauses[0].op != "for" or any(ROW.data in item.free for item in (*clauses[1:], output)):
        return None
    _, begin, end = clauses[0].args
    return begin.data[0] if is_whole_list(begin, end) and begin.args == (ROW,) else None


def _empty(value: Node) -> Block:
    if value.op == "seq":
        return Lists(np.zeros(1, np.int64), _empty(value.args[-1]), value.data)
    return Records(value.data, tuple(map(_empty, value.args)), 0) if value.op == "record" else np.empty(0, value.type)


class Program:
    """`output` for each iteration of `clauses`, which run within the loop over events."""

    def __init__(self, clauses: Sequence[Node], output: Node, event: Group) -> None:
        self.output, self.schema = output, event.schema.frozen()
        used = needed(*clauses, output)
        if unknown := [item for item in used if item.op == "unknown"]:
            raise Mismatch(unknown[0].data)
        self.left_out = event.lookup.left_out
        self.optional = event.lookup.optional
        reads = [item.data for item in used if item.op == "load"]
        limits = [item.data for item in used if item.op in ("begin", "end")]
        reads += [column for _, column in limits if column]
        self._lengths: dict[Lengths, list[str]] = {}
        """For each level of offsets, the columns that must agree in it."""
        for lengths in dict.fromkeys(lengths for lengths, _ in limits):
            owner, level = lengths
            sharing = [name for name, owners in reads if owners[level : level + 1] == (owner,)]
            self._lengths[lengths] = list(dict.fromkeys(sharing)) or [event.lookup.leaders[owner]]
        names = [name for name, _ in reads] + [name for columns in self._lengths.values() for name in columns]
        self.columns = list(dict.fromkeys(names))
        self._flattened = _flattened(clauses, output)
        if self._flattened:
            *clauses, output = substitute(record(None, [*clauses[1:], output]), {clauses[0].args[0]: ROW}).args
            used = needed(*clauses, output)
        self._clauses, self._output, picks = tuple(clauses), output, _only_picks(output)
        loops = [item for item in used if item.op == "for"]
        # NumPy can expand what is stored, whose size is bounded, if only whole events are cut first.
        stored = all(is_whole_list(*loop.args[1:]) or loop.args[2].op == "const" for loop in loops)
        simple = picks and stored and all(clause.op == "where" for clause in clauses[:-1])
        self.compiled = any(item.loops for item in used) or (bool(loops) and not simple)
        self._positions = [ROW, *(clause.args[0] for clause in clauses if clause.op == "for")]
        self._gathers = picks and len(self.columns) > _WIDE and sum(x.op == "load" for x in needed(output)) > _WIDE
        self.empty = _empty(output)
        if self.compiled:
            from contrib.query.kernels import Kernel

            self._kernel = Kernel(clauses, record(None, self._positions) if self._gathers else output)

    @functools.cached_property
    def counters(self) -> dict[str, str]:
        """For each field that is a whole jagged branch, the field that is its counter branch, if one is."""
        named = dict(zip(self.output.data or (), self.output.args, strict=False)) if self.output.op == "record" else {}
        flat = {f"counter {x.data[0]}": name for name, x in named.items() if x.op == "load" and x.args == (ROW,)}
        spans = {name: x.args[0].args[1:] for name, x in named.items() if x.op == "seq" and len(x.args) == 2}
        return {
            name: flat[begin.data[0].owner]
            for name, (begin, end) in spans.items()
            if is_whole_list(begin, end) and begin.args == (ROW,) and begin.data[0].owner in flat
        }

    def prepare(self, cache: Cache) -> None:
        """Compile the loops, or load them from the cache."""
        if self.compiled:
            self._kernel.load(cache)

    def _inputs(self, chunk: Mapping[str, Buffers], rows: int, origin: Origin) -> Inputs:
        """The buffers, with their sizes checked: compiled loops trust them."""
        for name in self.columns:
            if not adds_up(chunk[name], self.schema.require(name), rows):
                raise UserError(f"{origin.file}: branch {name!r} is damaged: its sizes do not add up.")
        inputs: dict[Any, Array] = {name: chunk[name].content for name in self.columns}
        for lengths, (first, *others) in self._lengths.items():
            shared = inputs[lengths] = chunk[first].offsets[lengths.level]
            for other in others:
                own = chunk[other].offsets[lengths.level]
                if own is shared or np.array_equal(own, shared):
                    continue
                cause = f"{first} and {other} differ in length"
                if lengths.level or len(own) != len(shared):
                    raise UserError(f"{cause} in {origin.file}.")
                raise origin.error(cause, int(np.argmax(own != shared)) - 1)
        return inputs

    def run(self, chunk: Mapping[str, Buffers], rows: int, origin: Origin) -> Iterator[Block]:
        """The results in order, as one block or more, each of bounded size."""
        inputs = self._inputs(chunk, rows, origin)
        if self._flattened:
            rows = int(inputs[self._flattened][-1])
        try:
            if not self.compiled:
                yield Frame(inputs, rows, {ROW: slice(0, rows)}).collect(self._clauses, self._output)
                return
            for block in self._kernel.run(inputs, rows):
                if self._gathers and isinstance(block, Records):
                    positions = dict(zip(self._positions, block.fields, strict=True))
                    block = Frame(inputs, block.rows, positions).collect((), self._output)
                yield block
        except Failure as failure:
            row = failure.row
            if self._flattened:
                row = int(np.searchsorted(inputs[self._flattened], row, "right")) - 1
            raise origin.error(failure.cause, row) from None
