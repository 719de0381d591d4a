"""Defaults for a branch that a file lacks, and for an element that an event lacks."""

import functools

from contrib.query import scalars, sequences
from contrib.query.nodes import ABSENT, TRUE, ZERO, Node

_NO_ELEMENT = (sequences.EMPTY, sequences.OUT_OF_RANGE, sequences.NO_KEY)


def as_default(value: Node) -> Node:
    """An empty list has no type of its own. Its elements stand for whatever the query asks of them."""
    if value.op == "record" and value.data is None and not value.args:
        return sequences.span(ZERO, ZERO, lambda _: ABSENT)
    return value


def exists(value: Node) -> Node:
    """Return the condition that computing a value asks for no element that is not there."""

    @functools.cache
    def condition(item: Node) -> Node:
        if not item.risky or item.bound or item.op == "table":  # what fails within a loop stays an error
            return TRUE
        if item.op == "if":
            test, yes, no = item.args
            return _all(condition(test), scalars.conditional(test, condition(yes), condition(no), guards=True))
        if item.op in ("and", "or"):
            rest = TRUE
            for term in reversed(item.args):
                sides = (rest, TRUE) if item.op == "and" else (TRUE, rest)
                rest = _all(condition(term), scalars.conditional(term, *sides, guards=True))
            return rest
        if item.op == "require" and item.data.endswith(_NO_ELEMENT):
            test, inner = item.args
            return _all(condition(test), test, condition(inner))
        return _all(*map(condition, item.args))

    if sequences.is_sequence(value) or value.op == "seq":  # whether a list is there shows in its length
        return condition(sequences.count(value)) if len(sequences.sequence(value).args) == 2 else TRUE
    return condition(value)


def _all(*conditions: Node) -> Node:
    return scalars.both(*dict.fromkeys(conditions))
