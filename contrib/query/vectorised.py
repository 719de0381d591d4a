"""Running a query with NumPy, for those that need no loop: flat arithmetic, indexing, and picking columns."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from contrib.query.arrays import Array, Block, Lists, Records, offsets_of
from contrib.query.nodes import ROW, Node, is_whole_list

Inputs: TypeAlias = Mapping[Any, Array]
"""Contents by column name, and offsets by `Lengths`."""

_OPERATORS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide, "%": np.remainder},
    **{"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor, "<<": np.left_shift, ">>": np.right_shift},
    **{"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal},
    **{"!=": np.not_equal, "not": np.logical_not},
}


class Failure(Exception):
    def __init__(self, cause: str, row: int) -> None:
        self.cause, self.row = cause, row


class Frame:
    """The iterations of some clauses, all at once. A variable that counts up by one is a slice, and costs nothing."""

    def __init__(
        self,
        inputs: Inputs,
        rows: int,
        known: dict[Node, Any],
        parent: "Frame | None" = None,
        origins: Callable[[], Array] | None = None,
    ) -> None:
        self._inputs, self._rows, self._known = inputs, rows, known
        self._parent, self._origins = parent, functools.cache(origins) if origins else None

    def collect(self, clauses: Sequence[Node], output: Node) -> Block:
        with np.errstate(all="ignore"):
            frame = self
            for clause in clauses:
                frame = frame._expand(clause)[0] if clause.op == "for" else frame._only(frame._full(clause.args[0]))
            return frame._block(output)

    def _block(self, output: Node) -> Block:
        if output.op == "record":
            return Records(output.data, tuple(map(self._block, output.args)), self._rows)
        if output.op == "seq":
            inner, offsets = self._expand(output.args[0])
            return Lists(offsets, inner._block(output.args[1]), output.data)
        return self._full(output)

    def _only(self, mask: Array) -> "Frame":
        kept = np.flatnonzero(mask)
        return Frame(self._inputs, len(kept), {}, self, lambda: kept)

    def _expand(self, loop: Node) -> tuple["Frame", Array]:
        position, begin, end = loop.args
        if is_whole_list(begin, end) and isinstance(run := self._position(begin.args[0]), slice):
            offsets = self._inputs[begin.data[0]][run.start : run.stop + 1]
            positions: Any = slice(int(offsets[0]), int(offsets[-1]))
            offsets = offsets - offsets[0] if offsets[0] else offsets
        else:
            starts = self._full(begin)
            counts = np.maximum(self._full(end) - starts, 0)
            offsets = offsets_of(counts)
            positions = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)

        def origins() -> Array:
            return np.repeat(np.arange(self._rows), np.diff(offsets))

        return Frame(self._inputs, int(offsets[-1]), {position: positions}, self, origins), offsets

    def _has(self, item: Node) -> bool:
        return item in self._known or (self._parent is not None and self._parent._has(item))

    def _position(self, item: Node) -> Any:
        if item not in self._known:
            if self._parent and self._origins and self._parent._has(item):
                outer = self._parent._position(item)
                if isinstance(outer, slice):
                    self._known[item] = self._origins() + outer.start
                else:
                    self._known[item] = outer[self._origins()] if np.ndim(outer) else outer
            else:
                self._known[item] = self._compute(item)
        return self._known[item]

    def _value(self, item: Node) -> Any:
        value = self._position(item)
        return np.arange(value.start, value.stop) if isinstance(value, slice) else value

    def _full(self, item: Node) -> Array:
        value: Array = self._value(item)
        return value if np.ndim(value) else np.full(self._rows, value, item.type)

    def _compute(self, item: Node) -> Any:
        op, args = item.op, item.args
        if not self._rows:
            return np.empty(0, item.type)
        if op in ("const", "literal"):
            return np.dtype(item.type).type(item.data)
        if op == "load":
            return self._inputs[item.data[0]][self._position(args[0])]
        if op in ("begin", "end"):
            return self._inputs[item.data[0]][int(op == "end") :][self._position(args[0])].astype(np.int64)
        if op == "require":
            if not (valid := self._full(args[0])).all():
                raise Failure(item.data, int(self._full(ROW)[np.argmin(valid)]))
            return self._value(args[1])
        if op in ("and", "or"):
            return self._connect(op == "and", args)
        if op == "if" and (item.data or args[1].risky or args[2].risky):
            test, result = self._full(args[0]), np.empty(self._rows, item.type)
            result[test] = self._only(test)._value(args[1])
            result[~test] = self._only(~test)._value(args[2])
            return result
        values = [self._value(arg) for arg in args]
        if op == "if":
            return np.where(values[0], values[1], values[2])
        if op == "cast":
            return values[0].astype(item.type)
        if op in ("member", "lookup"):
            table = np.array(item.data[1], item.data[0])
            return np.isin(values[0], table) if op == "member" else table[values[0]]
        if op == "call" and item.data in ("erf", "erfc"):
            import scipy.special

            return getattr(scipy.special, item.data)(*values)
        return (getattr(np, item.data) if op == "call" else _OPERATORS[op])(*values)

    def _connect(self, conjunction: bool, terms: Sequence[Node]) -> Array:
        result = self._full(terms[0]).copy()
        for term in terms[1:]:
            if term.risky:
                undecided = result.copy() if conjunction else ~result
                result[undecided] = self._only(undecided)._value(term)
            else:
                (np.logical_and if conjunction else np.logical_or)(result, self._value(term), out=result)
        return result
