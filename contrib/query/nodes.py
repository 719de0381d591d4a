"""The typed graph that a query is lowered to. Equal nodes are one object, so shared work is done once.

A node with a `type` (a NumPy dtype's name) is a number:
    const, literal    a fixed value; a literal is one that the user typed, and may change without recompiling
    var               a loop's index, or a fold's accumulator
    load, begin, end  an element of a column; where the list at an index begins and ends
    require           its second argument, or a failure unless the first is true
    part, cell, rows  a result of a `fold`; a value in a `table`; the table's length
    unknown           a coordinate that a vector lacks; a query that needs it is refused
    cast, if, and, or, call, member, and Python's operators
A `seq` is a comprehension: `for` and `where` clauses, then the element. A `fold` reduces such clauses to numbers,
and a `table` stores numbers for each of their iterations. The rest (`record`, `object`, `vector`, `either`,
`sorted`, `string`) exist only while lowering. Nothing is computed or read unless an output depends on it.
"""

import itertools
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

BOOL, INT, FLOAT = "bool", "int64", "float64"
MAX_NODES = 200_000
MAX_CHAIN = 1000

blame: ContextVar[Any] = ContextVar("blame", default=lambda: "")
"""Gives the start of a message about the part of the query being lowered."""
budget: ContextVar[Iterator[int]] = ContextVar("budget")
_interned: "weakref.WeakValueDictionary[Any, Node]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Mismatch(Exception):
    """A part of a query makes no sense. The lowering adds which part."""


class Missing(Mismatch):
    """A file has no branch of the name that a query gives."""


class Node:
    __slots__ = ("__weakref__", "args", "bound", "data", "depth", "free", "loops", "op", "risky", "type")
    op: str
    args: tuple["Node", ...]
    type: str
    data: Any
    bound: tuple["Node", ...]
    free: frozenset[int]
    """The numbers of the variables that it depends on."""
    risky: bool
    """It may fail if computed where the query would not have."""
    loops: bool
    depth: int


def node(op: str, *args: Node, type: str = "", data: Any = None, bound: tuple[Node, ...] = ()) -> Node:
    key = (op, args, type, repr(data) if isinstance(data, float) else data, bound)
    if (made := _interned.get(key)) is None:
        made = Node()
        made.op, made.args, made.type, made.data, made.bound = op, args, type, data, bound
        own = frozenset([data] if op == "var" else [])
        made.free = own.union(*(arg.free for arg in args)).difference(variable.data for variable in bound)
        made.risky = op == "require" or any(arg.risky for arg in args)
        made.loops = op in ("fold", "table") or any(arg.loops for arg in args)
        made.depth = 1 + max((arg.depth for arg in args), default=0)
        if made.depth > MAX_CHAIN:
            raise Mismatch(f"more than {MAX_CHAIN:,} operations depend on each other in a chain, which is the limit.")
        _interned[key] = made
    if (spent := budget.get(None)) and next(spent) > MAX_NODES:
        raise Mismatch(f"the query expands to more than {MAX_NODES:,} operations, which is the limit.")
    return made


def variable(type: str = INT) -> Node:
    return node("var", type=type, data=next(_numbers))


def const(value: bool | int | float, op: str = "const") -> Node:
    return node(op, type=BOOL if isinstance(value, bool) else INT if isinstance(value, int) else FLOAT, data=value)


ROW = variable()
"""The event's index within its chunk."""
ZERO, ONE, TRUE, FALSE = const(0), const(1), const(True), const(False)
ABSENT = node("cast", FALSE, type="int8")
"""The element of an empty list that stands for a missing collection. Each of its fields is itself."""


def is_fixed(value: Node) -> bool:
    return value.op in ("const", "literal")


def is_whole_list(begin: Node, end: Node) -> bool:
    return begin.op == "begin" and end.op == "end" and (begin.args, begin.data) == (end.args, end.data)


def require(condition: Node, value: Node, cause: str) -> Node:
    return (
        value if condition is TRUE else node("require", condition, value, type=value.type, data=blame.get()() + cause)
    )


def record(names: Iterable[str] | None, values: Iterable[Node]) -> Node:
    """A dict, or with no names a tuple."""
    return node("record", *values, data=None if names is None else tuple(names))


def rebuilt(old: Node, args: Iterable[Node]) -> Node:
    return node(old.op, *args, type=old.type, data=old.data, bound=old.bound)


def substitute(root: Node, values: Mapping[Node, Node]) -> Node:
    """`root` with variables replaced."""
    numbers, done = {old.data for old in values}, dict(values)

    def visit(item: Node) -> Node:
        if numbers.isdisjoint(item.free):
            return item
        if item not in done:
            if any(inner in values for inner in item.bound):
                done[item] = substitute(item, {old: new for old, new in values.items() if old not in item.bound})
            else:
                done[item] = rebuilt(item, map(visit, item.args))
        return done[item]

    return visit(root)


def needed(*roots: Node) -> list[Node]:
    """Every node that computing the roots can reach. A table's fields count only where a cell reads them."""
    seen: dict[Node, None] = {}
    pending = list(reversed(roots))
    while pending:
        if (item := pending.pop()) not in seen:
            seen[item] = None
            if item.op == "cell":
                pending.append(item.args[0].args[-1].args[item.data])
            pending += reversed(item.args[:-1] if item.op == "table" else item.args)
    return list(seen)


def describe(value: Node) -> str:
    if value.type:
        return "a condition" if value.type == BOOL else "an integer" if "int" in value.type else "a number"
    if value.op == "record":
        return "a tuple" if value.data is None else "a dict"
    if value.op == "string" or (value.op == "seq" and value.data == "text"):
        return "text"
    return {"seq": "a sequence", "sorted": "a sequence", "vector": "a four-vector"}.get(value.op, "an object")
