"""The source of one fused loop over events, in the part of Python that `compiler` translates.

It holds no text of the user's: names are numbered, and constants are arguments, so another cut needs no compiling.
It allocates nothing. When an output or a table is full it returns, and its caller makes room and resumes.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from contrib.query.nodes import FALSE, FLOAT, INT, ROW, Mismatch, Node, needed

DONE, OUTPUT_FULL, TABLE_FULL, FIRST_FAILURE = range(4)
MAX_LOOPS = 18
"""Python compiles at most 20 nested loops."""
MAX_INDENT = 90
MAX_LINES = 6000
MAX_PASSES = 100
_CHEAP_CALLS = ("fabs", "sqrt", "copysign", "floor", "ceil", "trunc", "rint")
_NUMPY_CALLS = ("floor", "ceil", "trunc", "rint")
_Early = dict[tuple[Any, ...], dict[Node, None]]
"""By a block's path, the nodes to compute before it."""
_PLACEHOLDERS: dict[str, Any] = {"fold": collections.defaultdict(str), "table": ("0", collections.defaultdict(str))}
"""These stand for the results of nodes in a pass that will be repeated."""


@dataclass
class _Scope:
    parent: "_Scope | None"
    indent: int
    loops: int
    path: tuple[Any, ...] = ()
    """What opened this block and each one round it. It names the block from one pass to the next."""
    guarded: bool = False
    """Reads within it may be in bounds only because of its condition."""
    bound: set[int] = field(default_factory=set)
    names: dict[Node, Any] = field(default_factory=dict)
    deferred: dict[Node, tuple[str, Any]] = field(default_factory=dict)
    written: dict[Node, "_Scope"] = field(default_factory=dict)
    """Where the code of a node that belongs to this scope was first written."""
    prelude: list[str] = field(default_factory=list)

    def chain(self) -> list["_Scope"]:
        return [*self.parent.chain(), self] if self.parent else [self]


def _is_costly(item: Node) -> bool:
    return item.op in ("fold", "table") or (item.op == "call" and item.data not in _CHEAP_CALLS)


def _can_speculate(item: Node) -> bool:
    """Whether computing it needlessly is both safe and cheaper than a branch."""
    return not item.risky and not item.loops and not any(map(_is_costly, needed(item)))


def _zero(type: str) -> str:
    return "False" if type == "bool" else f"{type}(0)"


def fuse(clauses: Sequence[Node], output: Node) -> "Loops":
    """Code that several blocks need is written once, before the first. Each pass finds more of it."""
    early: _Early = {}
    for _ in range(MAX_PASSES):
        if not (loops := Loops(clauses, output, early)).incomplete:
            return loops
    raise Mismatch("the query's parts depend on each other in too many ways. Split it up.")


class Loops:
    def __init__(self, clauses: Sequence[Node], output: Node, early: _Early) -> None:
        self._early, self.incomplete = early, False
        self.arrays: list[tuple[str, Any, str]] = []
        """The pointer arguments: what each is for ("input", "constant", "table" or "output"), which, and its type."""
        self.failures: list[str] = []
        self._pointers: dict[Any, str] = {}
        self._literals: dict[str, list[Any]] = {INT: [], FLOAT: []}
        self._stored: dict[Node, set[int]] = collections.defaultdict(set)
        for cell in (item for item in needed(*clauses, output) if item.op == "cell"):
            self._stored[cell.args[0]].add(cell.data)
        self._numbers, self._lines = itertools.count(), list[str | list[str]]()
        self._root = self._scope = _Scope(None, 1, 0)
        self._purpose: Node = output
        """What the code being written is for."""
        self._lines.append(self._root.prelude)
        count = self._counter()
        with self._block("for row in range(first, last):", loop=True):
            self._bind(ROW, "row")
            self._line(f"state[0] = row; state[1] = {count}")
            self._write(clauses, output, count)
        self._line(f"state[0] = last; state[1] = {count}")
        self._line(f"return {DONE}")
        self.arrays += [("constant", tuple(values), type) for type, values in self._literals.items()]
        pointers = [f"a{number}" for number in range(len(self.arrays) - 2)] + [f"{type}s" for type in self._literals]
        header = f"def kernel(first, last, capacity, room, state, {', '.join(pointers)}):"
        lines = (line for part in self._lines for line in ([part] if isinstance(part, str) else part))
        self.source = "\n".join([header, *lines, ""])

    def _name(self) -> str:
        return f"v{next(self._numbers)}"

    def _line(self, text: str) -> None:
        if len(self._lines) > MAX_LINES:
            raise Mismatch(f"the query needs more than {MAX_LINES:,} lines of compiled code, which is the limit.")
        self._lines.append(" " * self._scope.indent + text)

    def _assign(self, text: str) -> str:
        self._line(f"{(name := self._name())} = {text}")
        return name

    def _counter(self) -> str:
        self._root.prelude.append(f" {(name := self._name())} = 0")
        return name

    def _pointer(self, role: str, key: Any, type: str) -> str:
        if key is None or (role, key, type) not in self._pointers:
            self._pointers[role, key, type] = f"a{len(self.arrays)}"
            self.arrays.append((role, key, type))
        return self._pointers[role, key, type]

    @contextlib.contextmanager
    def _block(self, header: str, owner: object = None, *, loop: bool = False, guarded: bool = False) -> Iterator[None]:
        outer, path = self._scope, (*self._scope.path, (self._purpose, owner))
        if header != "else:":
            for item in list(self._early.get(path, ())):
                self._value(item)
        self._line(header)
        self._scope = _Scope(outer, outer.indent + 1, outer.loops + loop, path, guarded)
        if self._scope.loops > MAX_LOOPS or self._scope.indent > MAX_INDENT:
            raise Mismatch(f"more than {MAX_LOOPS} loops or {MAX_INDENT} conditions are nested, which is the limit.")
        self._lines.append(self._scope.prelude)
        length = len(self._lines)
        yield
        if len(self._lines) == length:
            self._line("pass")
        self._scope = outer

    def _bind(self, variable: Node, name: str) -> None:
        self._scope.bound.add(variable.data)
        self._scope.names[variable] = name

    @contextlib.contextmanager
    def _iterate(
        self, clauses: Sequence[Node], state: dict[Node, str] | None = None, stop: str | None = None
    ) -> Iterator[None]:
        """Open the clauses. `state` changes in the innermost loop, and every loop ends once `stop` is true."""
        if not clauses:
            yield
            return
        clause, *rest = clauses
        if clause.op == "where":
            self._line(f"if not {self._value(clause.args[0])}: continue")
            with self._iterate(rest, state, stop):
                yield
            return
        position, (begin, end) = self._name(), map(self._value, clause.args[1:])
        with self._block(f"for {position} in range({begin}, {end}):", clause, loop=True):
            self._bind(clause.args[0], position)
            if all(later.op == "where" for later in rest):
                for variable, name in (state or {}).items():
                    self._bind(variable, name)
            with self._iterate(rest, state, stop):
                yield
            if stop:
                self._line(f"if {stop}: break")

    def _write(self, clauses: Sequence[Node], output: Node, count: str) -> None:
        numbers = not any(item.op == "seq" for item in needed(output))
        blind = numbers and clauses and clauses[-1].op == "where" and _can_speculate(output)
        with self._iterate(clauses[:-1] if blind else clauses):
            # Storing first and counting only if the condition holds needs no branch.
            step = self._value(clauses[-1].args[0]) if blind else "1"
            self._line(f"if {count} >= capacity: return {OUTPUT_FULL}")
            self._store(output, count)
            self._line(f"{count} += {step}")

    def _store(self, output: Node, count: str) -> None:
        """Outputs are numbered in the order of a walk through the result's shape."""
        if output.op == "record":
            for part in output.args:
                self._store(part, count)
        elif output.op == "seq":
            offsets, inner = self._pointer("output", None, INT), self._counter()
            self._purpose = output
            self._write(output.args[:-1], output.args[-1], inner)
            self._line(f"{offsets}[{count} + 1] = {inner}")
        else:
            self._line(f"{self._pointer('output', None, output.type)}[{count}] = {self._value(output)}")

    def _value(self, item: Node) -> Any:
        if item.op == "const":
            special = {"inf": "math.inf", "-inf": "(-math.inf)", "nan": "math.nan"}
            return special.get(repr(item.data), f"({item.data!r})")
        home = self._scope
        while item not in home.names and home.parent and home.bound.isdisjoint(item.free):
            home = home.parent
        if item in home.names:
            return home.names[item]
        if item.op == "literal":
            values = self._literals[item.type]
            home.prelude.append(f" {(name := self._name())} = {item.type}s[{len(values)}]")
            values.append(item.data)
            home.names[item] = name
            return name
        outer, self._purpose = self._purpose, item
        if (_is_costly(item) or item.op in ("if", "and", "or", "member")) and self._moves_up(item, home):
            self.incomplete, result = True, _PLACEHOLDERS.get(item.op, "0")
        elif not _is_costly(item):
            result = self._compute(item)
        elif item not in home.deferred and home.loops == self._scope.loops:
            result = self._fill(item, self._storage(item))
        else:
            # It does not change in this loop, yet computing it before the loop might fail or be wasted.
            if item not in home.deferred:
                home.deferred[item] = flag, storage = self._name(), self._storage(item)
                zeros = [f"{name} = {_zero(type)}" for name, type in [(flag, "bool"), *storage[0]]]
                home.prelude += [" " * home.indent + line for line in zeros]
            flag, storage = home.deferred[item]
            with self._block(f"if not {flag}:"):
                result = self._fill(item, storage)
                self._line(f"{flag} = True")
        self._purpose, self._scope.names[item] = outer, result
        return result

    def _moves_up(self, item: Node, home: _Scope) -> bool:
        """If another block already computes this node, make the next pass compute it before both blocks, if safe."""
        first, second = home.written.setdefault(item, self._scope).chain(), self._scope.chain()
        shared = sum(a is b for a, b in zip(first, second, strict=False))
        if shared == len(first):
            return False
        apart = first[shared:] + second[shared:]
        certain = len(first) == len(second) == shared + 1 and first[-1].path == second[-1].path and self._in_branch()
        harmless = not item.risky and (item.free <= ROW.free or not any(scope.guarded for scope in apart))
        if not (certain or harmless) or item in (before := self._early.setdefault(first[shared].path, {})):
            return self.incomplete and (certain or harmless)
        before[item] = None
        return True

    def _in_branch(self) -> bool:
        return bool(self._scope.path[-1][1] == "branch")

    def _storage(self, item: Node) -> tuple[list[tuple[str, str]], dict[Any, str]]:
        """The variables, with their types, and the arrays that hold a costly node's result."""
        if item.op != "table":
            types = [start.type for start in item.args[-3].args] if item.op == "fold" else [item.type]
            return [(self._name(), type) for type in types], {}
        keys, fields = item.args[-2].args, item.args[-1].args
        wanted: dict[Any, str] = {number: fields[number].type for number in sorted(self._stored[item])}
        wanted |= {("key", number): key.type for number, key in enumerate(keys)} | ({"order": INT} if keys else {})
        return [(self._name(), INT)], {name: self._pointer("table", None, type) for name, type in wanted.items()}

    def _fill(self, item: Node, storage: tuple[list[tuple[str, str]], dict[Any, str]]) -> Any:
        names, arrays = [name for name, _ in storage[0]], storage[1]
        if item.op == "call":
            self._line(f"{names[0]} = {self._call(item)}")
            return names[0]
        if item.op == "table":
            self._table(item, names[0], arrays)
            return names[0], arrays
        *clauses, start, step, stop = item.args
        state = dict(zip(item.bound, names, strict=False))
        for name, value in zip(names, start.args, strict=True):
            self._line(f"{name} = {self._value(value)}")
        with self._iterate(clauses, state, None if stop is FALSE else state[stop]):
            values = [self._value(value) for value in step.args]
            values = [self._assign(value) if value in names else value for value in values]
            self._line("; ".join(f"{name} = {value}" for name, value in zip(names, values, strict=True)))
        return names

    def _table(self, item: Node, rows: str, arrays: dict[Any, str]) -> None:
        *clauses, keys, fields = item.args
        self._line(f"{rows} = 0")
        with self._iterate(clauses):
            self._line(f"if {rows} >= room: return {TABLE_FULL}")
            for name, array in arrays.items():
                if name == "order":
                    value = rows
                elif isinstance(name, int):
                    value = self._value(fields.args[name])
                else:
                    value = self._value(keys.args[name[1]])
                self._line(f"{array}[{rows}] = {value}")
            self._line(f"{rows} += 1")
        if keys.args:
            self._sort(rows, arrays["order"], [arrays["key", number] for number in range(len(keys.args))], item.data)

    def _sort(self, rows: str, order: str, keys: list[str], descending: bool) -> None:
        """Shell sort, which on an event's few rows is insertion sort. Ties keep their order, and NaN comes last."""
        gap, outer, inner, this, other = (self._name() for _ in range(5))
        ahead = f"{this} < {other}"
        for key in reversed(keys):
            a, b = f"{key}[{this}]", f"{key}[{other}]"
            tied = f"(({a} == {b}) | (({a} != {a}) & ({b} != {b})))"
            ahead = f"({a} {'>' if descending else '<'} {b}) | (({b} != {b}) & ({a} == {a})) | ({tied} & ({ahead}))"
        self._line(f"{gap} = {rows} // 8 + 1")
        with self._block(f"while {gap} > 0:", loop=True):
            with self._block(f"for {outer} in range({gap}, {rows}):", loop=True):
                self._line(f"{inner} = {outer}; {this} = {order}[{outer}]")
                with self._block(f"while {inner} >= {gap}:", loop=True):
                    self._line(f"{other} = {order}[{inner} - {gap}]")
                    self._line(f"if not ({ahead}): break")
                    self._line(f"{order}[{inner}] = {other}; {inner} -= {gap}")
                self._line(f"{order}[{inner}] = {this}")
            self._line(f"{gap} = ({gap} * 5 + 1) // 11")

    def _call(self, item: Node) -> str:
        return f"{'np' if item.data in _NUMPY_CALLS else 'math'}.{item.data}({', '.join(map(self._value, item.args))})"

    def _compute(self, item: Node) -> str:
        op, args = item.op, item.args
        if op == "require":
            self._line(f"if not {self._value(args[0])}: return {FIRST_FAILURE + len(self.failures)}")
            self.failures.append(item.data)
            return str(self._value(args[1]))
        if op in ("and", "or"):
            result = self._assign(self._value(args[0]))
            for term in args[1:]:
                if _can_speculate(term):
                    self._line(f"{result} = {result} {'&' if op == 'and' else '|'} {self._value(term)}")
                else:
                    with self._block(f"if {'' if op == 'and' else 'not '}{result}:", term):
                        self._line(f"{result} = {self._value(term)}")
            return result
        if op == "if":
            test, result = self._value(args[0]), self._name()
            for header, branch in ((f"if {test}:", args[1]), ("else:", args[2])):
                with self._block(header, "branch", guarded=bool(item.data)):
                    self._line(f"{result} = {self._value(branch)}")
            return result
        if op == "call":
            return self._assign(self._call(item))
        values = [self._value(arg) for arg in args]
        if op in ("part", "rows"):
            return str(values[0][item.data or 0])
        if op == "member":
            return self._search(values[0], *item.data)
        if op in ("begin", "end"):
            offsets = self._pointer("input", item.data[0], "int32")
            return self._assign(f"int64({offsets}[{values[0]}{' + 1' if op == 'end' else ''}])")
        if op in ("load", "lookup", "cell"):
            if op == "cell":
                arrays, position = values[0][1], values[1]
                array, position = arrays[item.data], f"{arrays['order']}[{position}]" if "order" in arrays else position
            else:
                role, key = ("input", item.data[0]) if op == "load" else ("constant", item.data[1])
                array, position = self._pointer(role, key, item.type), values[0]
            return self._assign(f"{array}[{position}]{' != 0' if item.type == 'bool' else ''}")
        if op in ("cast", "not"):
            return self._assign(f"not {values[0]}" if op == "not" else f"{item.type}({values[0]})")
        return self._assign(f"{values[0]} {op} {values[1]}")

    def _search(self, value: str, type: str, choices: tuple[Any, ...]) -> str:
        array = self._pointer("constant", choices, type)
        low, high = self._assign("0"), self._assign(str(len(choices) - 1))
        with self._block(f"while {low} < {high}:", loop=True):
            middle = self._assign(f"({low} + {high}) >> 1")
            self._line(f"if {array}[{middle}] < {value}: {low} = {middle} + 1")
            self._line(f"else: {high} = {middle}")
        return self._assign(f"{array}[{low}] == {value}")
