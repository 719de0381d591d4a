"""The sequence operators. Each composes clauses, so a chain of them is one loop nest with nothing stored between."""

import functools
from collections.abc import Callable, Sequence

from contrib.query import scalars
from contrib.query.nodes import (
    BOOL,
    FALSE,
    INT,
    ONE,
    TRUE,
    ZERO,
    Mismatch,
    Node,
    const,
    describe,
    is_fixed,
    node,
    rebuilt,
    record,
    require,
    substitute,
    variable,
)
from contrib.query.scalars import both, compare, index, negate

Function = Callable[[Node], Node]
Clauses = Sequence[Node]
EMPTY = "the sequence is empty"
OUT_OF_RANGE = "the index is out of range"
NO_KEY = "the map has no such key"


def _variables(clauses: Clauses) -> tuple[Node, ...]:
    return tuple(clause.args[0] for clause in clauses if clause.op == "for")


def comprehension(clauses: Clauses, element: Node, kind: str | int | None = None) -> Node:
    """`kind` is "text" for a string's bytes, or the size of a fixed array."""
    return node("seq", *clauses, element, bound=_variables(clauses), data=kind)


def span(start: Node, stop: Node, element: Function, kind: str | int | None = None) -> Node:
    position = variable()
    return comprehension([node("for", position, start, stop)], element(position), kind)


def is_sequence(value: Node) -> bool:
    return value.op == "sorted" or (value.op == "seq" and value.data != "text")


def sequence(value: Node) -> Node:
    """Whatever can be iterated, as a `seq`."""
    if value.op == "sorted":
        return _stored(value.args[0], value.data)
    if value.op == "record" and value.data is None and value.args:
        if all(map(is_fixed, value.args)) and len(value.args) > 2:
            items = scalars.widened(*value.args)
            values = (items[0].type, tuple(item.data for item in items))
            return span(ZERO, const(len(items)), lambda at: node("lookup", at, type=values[0], data=values))
        return span(ZERO, const(len(value.args)), lambda at: _pick(at, value.args, 0))
    if value.op != "seq":
        raise Mismatch(f"expected a sequence, but this is {describe(value)}.")
    return value


def _pick(position: Node, items: Sequence[Node], first: int) -> Node:
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    lower, upper = _pick(position, items[:half], first), _pick(position, items[half:], first + half)
    return merge(compare("<", position, const(first + half)), lower, upper)


def opened(value: Node) -> tuple[list[Node], Node]:
    """The clauses and the element, with new variables, so that a sequence can be nested within itself."""
    source = sequence(value)
    *clauses, element = substitute(record(None, source.args), {old: variable() for old in source.bound}).args
    return clauses, element


def select(source: Node, function: Function) -> Node:
    if source.op == "sorted":
        return rebuilt(source, [select(source.args[0], lambda x: record(None, [x.args[0], function(x.args[1])]))])
    clauses, element = opened(source)
    return comprehension(clauses, function(element))


def where(source: Node, predicate: Function) -> Node:
    if source.op == "sorted":
        return rebuilt(source, [where(source.args[0], lambda pair: predicate(pair.args[1]))])
    clauses, element = opened(source)
    return comprehension([*clauses, node("where", scalars.truth(predicate(element)))], element)


def as_rows(value: Node) -> Node:
    """Return what SelectMany goes through. A dict of lists gives a dict for each position."""
    if value.op == "record" and value.data and any(map(is_sequence, value.args)):
        return zipped(value)
    return value


def select_many(source: Node, function: Function) -> Node:
    clauses, element = opened(source)
    inner, item = opened(as_rows(function(element)))
    return comprehension([*clauses, *inner], item)


def order_by(source: Node, key: Function, *, descending: bool) -> Node:
    def keyed(element: Node) -> Node:
        value = key(element)
        keys = value.args if value.op == "record" and value.args else [value]
        return record(None, [record(None, (scalars.widened(part)[0] for part in keys)), element])

    return node("sorted", select(sequence(source), keyed), data=descending)


def _stored(source: Node, descending: bool | None = None) -> Node:
    """Store the loops' indices in a table, so that the sequence has a length and can be indexed.

    Unless `descending` is None, each element of the source is (keys, item), and the table is sorted by the keys.
    """
    *clauses, element = source.args
    keys, element = (record(None, []), element) if descending is None else element.args
    table = node("table", *clauses, keys, record(None, source.bound), bound=source.bound, data=descending)

    def at(row: Node) -> Node:
        cells = {old: node("cell", table, row, type=INT, data=field) for field, old in enumerate(source.bound)}
        return substitute(element, cells)

    return span(ZERO, node("rows", table, type=INT), at)


def _indexed(value: Node) -> tuple[Node, Function]:
    """The length, and the element at a position that is known to be in range."""
    source = sequence(value)
    loop, element = (source if len(source.args) == 2 else _stored(source)).args
    position, start, stop = loop.args
    return index("-", stop, start), lambda at: substitute(element, {position: index("+", start, at)})


def map_numbers(value: Node, function: Function) -> Node:
    """Apply a function to the numbers that a value holds directly, outside any sequence."""
    if value.type:
        return function(value)
    if value.op in ("record", "vector", "object", "either"):
        return rebuilt(value, [map_numbers(part, function) for part in value.args])
    return value


def _numbers(value: Node) -> list[Node]:
    found: list[Node] = []

    def note(number: Node) -> Node:
        found.append(number)
        return number

    map_numbers(value, note)
    return found


def merge(test: Node, yes: Node, no: Node, *, guards: bool = False) -> Node:
    """`yes if test else no`, for values of any shape."""
    if yes.type and no.type:
        return scalars.conditional(test, yes, no, guards=guards)
    if yes is no:
        return yes
    if yes.op == no.op == "record" and yes.data and no.data and set(yes.data) == set(no.data):
        no = record(yes.data, (no.args[no.data.index(name)] for name in yes.data))
    if yes.op == no.op and yes.op in ("record", "vector", "object") and yes.data == no.data:
        if yes.op == "vector" and yes.args[-1] is not no.args[-1]:
            parts = [merge(test, a, b, guards=guards) for a, b in zip(yes.args[:-1], no.args[:-1], strict=True)]
            return rebuilt(yes, [*parts, node("either", test, yes.args[-1], no.args[-1])])
        if len(yes.args) == len(no.args):
            return rebuilt(yes, [merge(test, a, b, guards=guards) for a, b in zip(yes.args, no.args, strict=True)])
    kinds = {side.op if side.op != "record" or side.data else "tuple" for side in (yes, no)}
    if kinds <= {"object", "either", "vector", "record"} and kinds != {"record"}:
        return node("either", test, yes, no)
    if describe(yes) == describe(no) == "text" or is_sequence(yes) or is_sequence(no):
        (first, first_at), (second, second_at) = (_indexed(as_bytes(side)) for side in (yes, no))
        length, kind = merge(test, first, second, guards=guards), "text" if describe(yes) == "text" else None
        return span(ZERO, length, lambda at: merge(test, first_at(at), second_at(at), guards=True), kind)
    other = "one with other fields" if describe(yes) == describe(no) else describe(no)
    raise Mismatch(f"cannot mix {describe(yes)} with {other}.")


def as_bytes(value: Node) -> Node:
    """A string constant in the form that text columns have. Anything else is returned as it is."""
    if value.op != "string":
        return value
    values = ("uint8", tuple(value.data.encode()))
    return span(ZERO, const(len(values[1])), lambda at: node("lookup", at, type="uint8", data=values), "text")


def same_text(left: Node, right: Node) -> Node:
    if left.op == right.op == "string":
        return const(left.data == right.data)
    left, right = (right, left) if left.op == "string" else (left, right)
    length, at = _indexed(left)
    if right.op == "string":
        wanted = right.data.encode()
        size, same = const(len(wanted)), both(*(compare("==", at(const(i)), const(x)) for i, x in enumerate(wanted)))
    else:
        size, other = _indexed(right)
        same = negate(any_of(span(ZERO, size, lambda i: compare("!=", at(i), other(i)))))
    return scalars.conditional(compare("==", length, size), same, FALSE, guards=True)


def zipped(fields: Node) -> Node:
    """A sequence of tuples or dicts from a tuple or dict of sequences. Other members are repeated."""
    if fields.op != "record" or not any(map(is_sequence, fields.args)):
        raise Mismatch(f"Zip needs a tuple or dict of sequences, but this is {describe(fields)}.")
    members = {part: sequence(part) for part in fields.args if is_sequence(part)}
    first = next(iter(members.values()))

    def aligned(source: Node) -> Node:
        return substitute(record(None, source.args), dict(zip(source.bound, first.bound, strict=False)))

    if all(aligned(source).args[:-1] == first.args[:-1] for source in members.values()):
        parts = (aligned(members[part]).args[-1] if part in members else part for part in fields.args)
        return comprehension(first.args[:-1], rebuilt(fields, parts))
    readers = {part: _indexed(source) for part, source in members.items()}
    length, *others = dict.fromkeys(size for size, _ in readers.values())
    length = require(both(*(compare("==", length, size) for size in others)), length, "the sequences differ in length")
    return span(
        ZERO, length, lambda at: rebuilt(fields, (readers[x][1](at) if x in readers else x for x in fields.args))
    )


def broadcast(function: Callable[..., Node], *values: Node) -> Node:
    """Apply a function of single values to sequences element by element, as awkward and RVec do."""
    if not any(map(is_sequence, values)):
        return function(*values)
    return select(zipped(record(None, values)), lambda items: broadcast(function, *items.args))


def concat(*sources: Node) -> Node:
    def join(left: Node, right: Node) -> Node:
        (first, first_at), (second, second_at) = _indexed(left), _indexed(right)

        def at(position: Node) -> Node:
            later = second_at(index("-", position, first))
            return merge(compare("<", position, first), first_at(position), later, guards=True)

        return span(ZERO, index("+", first, second), at)

    return functools.reduce(join, sources)


def choose(source: Node, count: int) -> Node:
    """Every combination, as a tuple. What is costly to compute for an element is computed once and stored."""
    length, at = _indexed(source)
    row = variable()
    element = at(row)
    costly = [x for x in dict.fromkeys(_numbers(element)) if row.data in x.free and x.op not in ("load", "cast", "var")]
    # No costly part may fail here, where the query might not have asked for it.
    costly = [x for x in costly if not x.risky]
    used = scalars.conditional(compare("<", length, const(count)), ZERO, length)
    table = node("table", node("for", row, ZERO, used), record(None, []), record(None, costly), bound=(row,))

    def stored(number: Node) -> Node:
        return node("cell", table, row, type=number.type, data=costly.index(number)) if number in costly else number

    element, clauses, start = map_numbers(element, stored), [], ZERO
    for remaining in reversed(range(count)):
        clauses.append(node("for", variable(), start, index("-", length, const(remaining))))
        start = index("+", clauses[-1].args[0], ONE)
    return comprehension(clauses, record(None, (substitute(element, {row: new}) for new in _variables(clauses))))


def _fold(
    clauses: Clauses, state: Sequence[Node], start: Sequence[Node], step: Sequence[Node], stop: Node = FALSE
) -> list[Node]:
    """The state after the loops. They end early when `stop` is true of the new state."""
    parts = record(None, start), record(None, step), stop
    fold = node("fold", *clauses, *parts, bound=(*state, *_variables(clauses)))
    return [node("part", fold, type=item.type, data=number) for number, item in enumerate(state)]


def count(value: Node) -> Node:
    source = value.args[0] if value.op == "sorted" else sequence(value)
    *clauses, _ = source.args
    if len(clauses) == 1:
        length = index("-", clauses[0].args[2], clauses[0].args[1])
        return length
    total, step = variable(), ONE
    if clauses[-1].op == "where":  # adding the condition avoids a branch that the processor cannot predict
        step = scalars.integer(clauses.pop().args[0])
    return _fold(clauses, [total], [ZERO], [index("+", total, step)])[0]


def any_of(source: Node) -> Node:
    clauses, element = opened(source)
    found = variable(BOOL)
    return _fold(clauses, [found], [FALSE], [scalars.truth(element)], found)[0]


def aggregate(source: Node, seed: Node, step: Callable[[Node, Node], Node]) -> Node:
    def filled(shape: Node, numbers: Sequence[Node]) -> Node:
        remaining = iter(numbers)
        return map_numbers(shape, lambda _: next(remaining))

    clauses, element = opened(source)
    while True:  # until the types settle: a seed of 0 may be added to floats
        state = [variable(number.type) for number in _numbers(seed)]
        before = filled(seed, state)
        after = step(before, element)
        if not state or len(_numbers(after)) != len(state) or filled(after, state) is not before:
            raise Mismatch(f"the seed is {describe(seed)}, and each step must give numbers in the same form.")
        pairs = zip(_numbers(seed), _numbers(after), strict=True)
        start = [old if old.type == new.type else scalars.widened(old, new)[0] for old, new in pairs]
        if start == _numbers(seed):
            steps = [scalars.cast(new, old.type) for old, new in zip(state, _numbers(after), strict=True)]
            return filled(seed, _fold(clauses, state, start, steps))
        seed = filled(seed, start)


def extreme(source: Node, op: str) -> Node:
    clauses, element = opened(source)
    element = scalars.widened(element)[0]
    found, best = variable(BOOL), variable(element.type)
    step = scalars.conditional(found, scalars.extreme(op, best, element), element)
    found, best = _fold(clauses, [found, best], [FALSE, scalars.cast(ZERO, best.type)], [TRUE, step])
    return require(found, best, EMPTY)


def _precedes(left: Sequence[Node], right: Sequence[Node], descending: bool) -> Node:
    """The order of sort keys. NaN comes last in either direction."""

    def strictly(a: Node, b: Node) -> Node:
        ahead = compare(">" if descending else "<", a, b)
        return (
            scalars.either(ahead, both(scalars.is_nan(b), negate(scalars.is_nan(a)))) if scalars.is_real(a) else ahead
        )

    first = strictly(left[0], right[0])
    if len(left) == 1:
        return first
    return scalars.either(first, both(negate(strictly(right[0], left[0])), _precedes(left[1:], right[1:], descending)))


def _checked(valid: Node, cause: str, positions: Sequence[Node], element: Callable[..., Node]) -> Node:
    value = element(*(require(valid, position, cause) for position in positions))
    # A part that does not depend on the position must fail as well.
    return map_numbers(value, lambda x: x if x.op == "load" and x.risky else require(valid, x, cause))


def end(value: Node, *, last: bool, cause: str = EMPTY) -> Node:
    """First() or Last(). Of a sorted sequence it is a search, with no sorting."""
    if value.op == "record" and value.data is None and value.args:
        return value.args[-1 if last else 0]
    source = value.args[0] if value.op == "sorted" else sequence(value)
    if value.op != "sorted" and len(source.args) == 2:
        length, at = _indexed(source)
        return _checked(compare(">", length, ZERO), cause, [index("-", length, ONE) if last else ZERO], at)
    clauses, element = opened(source)
    positions, found = _variables(clauses), variable(BOOL)
    keys, element = (element.args[0].args, element.args[1]) if value.op == "sorted" else ((), element)
    state = [variable(item.type) for item in (*positions, *keys)]
    if keys:
        ahead = _precedes(keys, state[len(positions) :], value.data)
        clauses.append(node("where", scalars.either(negate(ahead) if last else ahead, negate(found))))
    start = [FALSE, *(scalars.cast(ZERO, item.type) for item in state)]
    found, *kept = _fold(clauses, [found, *state], start, [TRUE, *positions, *keys], FALSE if last or keys else found)

    def chosen(*values: Node) -> Node:
        return substitute(element, dict(zip(positions, values, strict=True)))

    return _checked(found, cause, kept[: len(positions)], chosen)


def element_at(source: Node, position: Node) -> Node:
    position = scalars.integer(position)
    if source.op == "record" and is_fixed(position):
        if not -len(source.args) <= position.data < len(source.args):
            raise Mismatch(f"the index is out of range for {len(source.args)} elements.")
        return source.args[int(position.data)]
    if is_fixed(position) and position.data in (0, -1) and (source.op == "sorted" or len(sequence(source).args) > 2):
        return end(source, last=position.data == -1)
    length, at = _indexed(source)
    position = scalars.conditional(compare("<", position, ZERO), index("+", length, position), position)
    valid = both(compare(">=", position, ZERO), compare("<", position, length))
    if valid is FALSE:
        raise Mismatch(f"the index is out of range for {length.data} elements.")
    return _checked(valid, OUT_OF_RANGE, [position], at)


def sliced(source: Node, start: Node | None, stop: Node | None) -> Node:
    length, at = _indexed(source)

    def clipped(position: Node) -> Node:
        position = scalars.integer(position)
        from_end = scalars.extreme(">", index("+", length, position), ZERO)
        return scalars.conditional(compare("<", position, ZERO), from_end, scalars.extreme("<", position, length))

    first = ZERO if start is None else clipped(start)
    return span(first, length if stop is None else scalars.extreme(">", first, clipped(stop)), at)
