"""What a query can call, by name. Each is both a function and a method of its first argument."""

import functools
from collections.abc import Callable
from typing import Any

from contrib.query import defaults, fields, scalars, sequences, vectors
from contrib.query.nodes import ABSENT, FALSE, ZERO, Mismatch, Node, const, describe, is_fixed, node, record, require
from contrib.query.sequences import Function, broadcast, select, where
from contrib.query.syntax import CARET

MAX_CHOOSE = 8
MAX_RANGE = 100_000


def binary(op: str, left: Node, right: Node) -> Node:
    if op == "+" and left.op == right.op == "string":
        return string(left.data + right.data)
    if op in ("+", "-", "*", "/") and not (left.type and right.type):
        particles = [fields.four_vector(x) if x.op in ("object", "either") else x for x in (left, right)]
        if any(x.op == "vector" for x in particles):
            return vectors.combine(op, *particles)
    if op == "**":
        return scalars.power(left, right)
    return (scalars.bitwise if op in ("&", "|", "^", "<<", ">>") else scalars.arithmetic)(op, left, right)


def compare(op: str, left: Node, right: Node) -> Node:
    if op in ("==", "!=") and describe(left) == describe(right) == "text":
        same = sequences.same_text(left, right)
        return same if op == "==" else scalars.negate(same)
    if not (left.type and right.type):
        raise Mismatch(f"cannot compare {describe(left)} with {describe(right)}.")
    return scalars.compare(op, left, right)


def contains(source: Node, item: Node) -> Node:
    if item.op == "string" and fields.has_names(source):
        return const(has_field(source, item.data))
    if source.op != "record" or source.data is not None:
        if not sequences.is_sequence(source):
            raise Mismatch(f"expected a sequence, but this is {describe(source)}.")
        return broadcast(lambda x: _any(source, lambda element: compare("==", element, x)), item)
    if all(choice.type for choice in source.args):
        return broadcast(lambda x: scalars.member(x, list(source.args)), item)
    return broadcast(lambda x: scalars.either(*(compare("==", x, choice) for choice in source.args)), item)


def _kept(source: Node, predicate: Function | None) -> Node:
    return where(source, predicate) if predicate else source


def _mapped(source: Node, function: Function | None) -> Node:
    return select(source, function) if function else source


def _any(source: Node, predicate: Function | None = None) -> Node:
    return sequences.any_of(_mapped(source, predicate))


def _all(source: Node, predicate: Function | None = None) -> Node:
    return scalars.negate(_any(_mapped(source, predicate), scalars.negate))


def _sum(source: Node, function: Function | None = None) -> Node:
    source = sequences.sequence(_mapped(source, function))
    if source.args[-1].op not in ("vector", "object", "either"):
        return sequences.aggregate(source, ZERO, functools.partial(scalars.arithmetic, "+"))

    def step(total: Node, item: Node) -> Node:
        return record(None, binary("+", vectors.from_cartesian(*total.args), item).args[4:8])

    return vectors.from_cartesian(*sequences.aggregate(source, record(None, [const(0.0)] * 4), step).args)


def _extreme(op: str) -> Callable[..., Node]:
    def extreme(first: Node, *rest: Any, key: Function | None = None) -> Node:
        if rest and not callable(rest[0]):
            first, rest = record(None, [first, *rest]), ()
            if not key:
                return broadcast(functools.partial(scalars.extreme, op), *first.args)
        if key:
            return sequences.end(sequences.order_by(first, key, descending=op == ">"), last=False)
        return sequences.extreme(_mapped(first, rest[0] if rest else None), op)

    return extreme


def _aggregate(source: Node, seed: Any, function: Callable[[Node, Node], Node] | None = None) -> Node:
    if function is None:
        function, seed, source = seed, sequences.end(source, last=False), sequences.sliced(source, const(1), None)
    return sequences.aggregate(source, seed, function)


def _choose(source: Node, count: Node) -> Node:
    if not is_fixed(count) or count.data not in range(1, MAX_CHOOSE + 1):
        raise Mismatch(f"Choose needs a constant from 1 to {MAX_CHOOSE}.")
    return sequences.choose(source, int(count.data))


def _concat(first: Node, *rest: Node) -> Node:
    return sequences.concat(*(first.args if not rest and first.op == "record" and first.args else (first, *rest)))


def _how_many(count: Node) -> Node:
    """A negative count is refused, because LINQ, ROOT and Python's slices each give it another meaning."""
    count = scalars.integer(count)
    if (valid := scalars.compare(">=", count, ZERO)) is FALSE:
        raise Mismatch("the number of elements is negative. Write a slice, such as x[-2:].")
    return require(valid, count, "the number of elements is negative")


def _range(first: Node, second: Node | None = None) -> Node:
    start, stop = map(scalars.integer, (ZERO, first) if second is None else (first, second))
    short = scalars.compare("<=", scalars.arithmetic("-", stop, start), const(MAX_RANGE))
    stop = require(short, stop, f"a range has more than {MAX_RANGE:,} elements, the limit,")
    return sequences.span(start, scalars.extreme(">", start, stop), lambda position: position)


def _angle(name: str, first: Node, second: Node) -> list[Node]:
    return [x if x.type else fields.attribute(x, name) for x in (first, second)]


def _delta_r(first: Node, second: Node, *phis: Node) -> Node:
    if len(phis) != (2 if first.type else 0):
        raise Mismatch("deltaR needs two particles, or eta1, eta2, phi1 and phi2.")
    return vectors.delta_r(*_angle("eta", first, second), *(phis or _angle("phi", first, second)))


def _elementwise(function: Callable[..., Node]) -> Callable[..., Node]:
    return functools.wraps(function)(lambda *values: broadcast(function, *values))


def _field(value: Node, name: Node, default: Node | None = None) -> Node:
    if name.op != "string":
        raise Mismatch("expected a name in quotes.")
    return fields.attribute(value, name.data) if default is None else _get(value, name, default)


def _get(value: Node, name: Node, default: Node) -> Node:
    if name.op != "string":
        raise Mismatch("expected a name in quotes.")
    if sequences.is_sequence(value):
        return select(value, lambda element: _get(element, name, default))
    if not fields.has_names(value) and value is not ABSENT:
        raise Mismatch(f"get needs an event, an object or a dict, but this is {describe(value)}.")
    if has_field(value, name.data):
        return fields.attribute(value, name.data)
    return defaults.as_default(default)


def _pair(element: Node) -> tuple[Node, Node] | None:
    """Return the key and the value, if this is an element of a map."""
    if element.op == "record" and element.data is None and len(element.args) == 2:
        return element.args[0], element.args[1]
    if element.op == "object":
        for names in (("first", "second"), ("key", "value")):
            if tuple(element.data.members) == names:
                return fields.attribute(element, names[0]), fields.attribute(element, names[1])
    return None


def is_text_map(value: Node) -> bool:
    pair = _pair(value.args[-1]) if value.op == "seq" else None
    return pair is not None and describe(pair[0]) == "text"


def value_at(source: Node, key: Node) -> Node:
    """`weights["nominal"]`, for a map whose keys are text."""
    pairs = select(source, lambda element: record(None, _pair(element) or ()))
    matching = where(pairs, lambda pair: compare("==", pair.args[0], key))
    return sequences.end(matching, last=False, cause=sequences.NO_KEY).args[1]


def has_field(value: Node, name: str) -> bool:
    found = fields.stored(value, name) is not None
    if value.op == "object":
        value.data.lookup.optional[f"{value.data.name}.{name}".lstrip(".")] = found
    return found


OPERATORS: dict[str, Callable[..., Node]] = {
    **{name: _elementwise(function) for name, function in scalars.FUNCTIONS.items()},
    CARET: _elementwise(scalars.caret),
    "select": select,
    "selectmany": sequences.select_many,
    "where": where,
    **dict.fromkeys(("count", "len", "size", "length"), lambda source, f=None: sequences.count(_kept(source, f))),
    "zip": lambda first, *rest: sequences.zipped(record(None, [first, *rest]) if rest else first),
    "choose": _choose,
    "concat": _concat,
    "orderby": lambda source, key: sequences.order_by(source, key, descending=False),
    "orderbydescending": lambda source, key: sequences.order_by(source, key, descending=True),
    "first": lambda source, f=None: sequences.end(_kept(source, f), last=False),
    "last": lambda source, f=None: sequences.end(_kept(source, f), last=True),
    **dict.fromkeys(("elementat", "at"), sequences.element_at),
    "take": lambda source, count: sequences.sliced(source, None, _how_many(count)),
    "skip": lambda source, count: sequences.sliced(source, _how_many(count), None),
    "min": _extreme("<"),
    "max": _extreme(">"),
    "sum": _sum,
    "any": _any,
    "all": _all,
    "contains": contains,
    "aggregate": _aggregate,
    "range": _range,
    **dict.fromkeys(("tofourmomentum", "tofourmomenta"), fields.four_vector),
    "deltar": _elementwise(_delta_r),
    "deltaphi": _elementwise(lambda first, second: scalars.delta_phi(*_angle("phi", first, second))),
    "deltaeta": _elementwise(lambda first, second: scalars.arithmetic("-", *_angle("eta", first, second))),
    "getattr": _field,
    "get": _get,
    **{f"getattribute{kind}": _field for kind in ("", "float", "int", "vectorfloat")},
}
"""By lower-case name."""

LAMBDAS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("select", "selectmany", "where", "orderby", "orderbydescending"), (1,)),
    **dict.fromkeys(("count", "first", "last", "sum", "any", "all", "min", "max"), (1,)),
    "aggregate": (1, 2),
}
"""The positions at which an operator can take a lambda."""
SPELLED = "Select SelectMany Where Count Zip Choose Concat OrderBy OrderByDescending First Last ElementAt Take Skip Min"
SPELLED += " Max Sum Any All Contains Aggregate Range ToFourMomentum ToFourMomenta deltaR Alt"


def known_names() -> list[str]:
    return [*(name for name in OPERATORS if name != CARET), *SPELLED.split()]


def string(text: str) -> Node:
    return node("string", data=text)
