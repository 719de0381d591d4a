"""Arithmetic on single values. Integers are widened to 64 bits and checked; all else is done in double precision."""

import functools
import math
import operator
from collections.abc import Callable

from contrib.query.nodes import (
    BOOL,
    FALSE,
    FLOAT,
    INT,
    ONE,
    TRUE,
    ZERO,
    Mismatch,
    Node,
    const,
    describe,
    is_fixed,
    require,
)
from contrib.query.nodes import node as make

COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS |= {"==": operator.eq, "!=": operator.ne}
_EXACT = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_OVERFLOW = "the result does not fit in a 64-bit integer"


def literal(value: bool | int | float) -> Node:
    if isinstance(value, int) and not -(2**63) < value < 2**63:
        raise Mismatch("this does not fit in a 64-bit integer. Write it with a decimal point.")
    return const(value, "const" if isinstance(value, bool) else "literal")


def cast(value: Node, type: str) -> Node:
    if not value.type:
        raise Mismatch(f"expected a number, but this is {describe(value)}.")
    if value.type == type:
        return value
    if is_fixed(value) and type in (INT, FLOAT) and value.type != FLOAT:
        return const(float(value.data) if type == FLOAT else int(value.data), value.op)
    made = make("cast", value, type=type)
    return require(compare(">=", made, ZERO), made, _OVERFLOW) if (value.type, type) == ("uint64", INT) else made


def real(value: Node) -> Node:
    return cast(value, FLOAT)


def is_real(value: Node) -> bool:
    return value.type.startswith("float")


def widened(*values: Node) -> list[Node]:
    type = FLOAT if any(map(is_real, values)) else INT
    return [cast(value, type) for value in values]


def integer(value: Node) -> Node:
    if is_real(value):
        raise Mismatch("expected an integer, but this is a floating-point number.")
    return cast(value, INT)


def truth(value: Node) -> Node:
    if value.type == BOOL:
        return value
    if "int" not in value.type:
        advice = " Reduce it with Any(), All() or Count()." if describe(value) == "a sequence" else ""
        raise Mismatch(f"expected a condition, but this is {describe(value)}.{advice}")
    return compare("!=", make("cast", value, type=INT), ZERO)


def _bits(value: Node) -> int:
    """An upper bound on an integer's size, so that most arithmetic needs no check."""
    if is_fixed(value):
        return int(value.data).bit_length()
    if value.op == "cast" and not is_real(value.args[0]):
        return int("".join(filter(str.isdigit, value.args[0].type)) or 1)
    return int(value.data) if value.op in _EXACT and value.data else 63


def index(op: str, left: Node, right: Node) -> Node:
    """Arithmetic on positions and lengths, which cannot overflow."""
    if is_fixed(left) and is_fixed(right):
        return const(_EXACT[op](left.data, right.data))
    if op != "*" and is_fixed(right) and right.data == 0:
        return left
    return right if op == "+" and left is ZERO else make(op, left, right, type=INT, data=40)


def arithmetic(op: str, left: Node, right: Node) -> Node:
    left, right = (real(left), real(right)) if op == "/" else widened(left, right)
    if op in _EXACT and is_fixed(left) and is_fixed(right):
        return literal(_EXACT[op](left.data, right.data))
    if left.type == FLOAT:
        return make(op, left, right, type=FLOAT)
    if op not in _EXACT:
        # A divisor that the compiler knows is many times faster.
        right = const(right.data) if is_fixed(right) else right
        return make(op, left, require(compare("!=", right, ZERO), right, "integer division by zero"), type=INT)
    bits = _bits(left) + _bits(right) if op == "*" else max(_bits(left), _bits(right)) + 1
    if bits < 63:
        return make(op, left, right, type=INT, data=bits)
    wrapped = make(op, left, right, type=INT)
    error = call("fabs", make("-", make(op, real(left), real(right), type=FLOAT), real(wrapped), type=FLOAT))
    return require(compare("<", error, const(2.0**62)), wrapped, _OVERFLOW)


def negative(value: Node) -> Node:
    return arithmetic("*", const(-1), value)


def power(base: Node, exponent: Node) -> Node:
    if is_fixed(exponent) and exponent.data in (1, 2, 3, 4):
        base = widened(base, exponent)[0]
        return functools.reduce(functools.partial(arithmetic, "*"), [base] * int(exponent.data))
    if all(is_fixed(value) and value.type == INT and 0 <= value.data < 63 for value in (base, exponent)):
        exact = base.data**exponent.data
        return literal(exact if exact < 2**63 else float(exact))
    return call("pow", base, exponent)


def caret(base: Node, exponent: Node) -> Node:
    if not is_real(base) and not is_real(exponent) and base.type and exponent.type:
        raise Mismatch("between integers, ^ is a power in TTree::Draw and XOR in C++. Write a**b or xor(a, b).")
    return power(base, exponent)


def bitwise(op: str, left: Node, right: Node) -> Node:
    if left.type == right.type == BOOL and op in "&|^":
        return compare("!=", left, right) if op == "^" else make(op, left, right, type=BOOL)
    if op in "&|^":
        # Trigger words use all 64 bits, and masking one is no overflow.
        left, right = (make("cast", x, type=INT) if x.type == "uint64" else integer(x) for x in (left, right))
        made = make(op, left, right, type=INT)
        unsigned = any(x.op == "cast" and x.args[0].type == "uint64" for x in (left, right))
        return make("cast", made, type="uint64") if unsigned else made
    right = integer(right)
    right = require(both(compare(">=", right, ZERO), compare("<", right, const(63))), right, "a shift must be 0 to 62")
    if op == "<<":
        factor = const(1 << right.data) if is_fixed(right) else make(op, ONE, right, type=INT)
        return arithmetic("*", integer(left), factor)
    if left.type == "uint64":
        return make(op, left, make("cast", right, type="uint64"), type="uint64")
    return make(op, integer(left), right, type=INT)


def invert(value: Node) -> Node:
    return negate(value) if value.type == BOOL else make("^", integer(value), const(-1), type=INT)


def compare(op: str, left: Node, right: Node) -> Node:
    if all(x.type == "uint64" or (is_fixed(x) and x.type == INT and x.data >= 0) for x in (left, right)) and (
        "uint64" in (left.type, right.type)
    ):
        left, right = (x if x.type == "uint64" else make("cast", x, type="uint64") for x in (left, right))
    else:
        left, right = widened(left, right)
    if is_fixed(left) and is_fixed(right):
        return const(COMPARISONS[op](left.data, right.data))
    return make(op, left, right, type=BOOL)


def negate(value: Node) -> Node:
    value = truth(value)
    return const(not value.data) if is_fixed(value) else make("not", value, type=BOOL)


def _connect(op: str, neutral: Node, *values: Node) -> Node:
    terms = [term for term in map(truth, values) if term is not neutral]
    return make(op, *terms, type=BOOL) if len(terms) > 1 else terms[0] if terms else neutral


both = functools.partial(_connect, "and", TRUE)
either = functools.partial(_connect, "or", FALSE)


def conditional(test: Node, yes: Node, no: Node, *, guards: bool = False) -> Node:
    """`guards` says that the branches' reads are in bounds only because of the test."""
    if yes.type != no.type:
        yes, no = widened(yes, no)
    if is_fixed(test) or yes is no:
        return yes if test.data else no
    return make("if", test, yes, no, type=yes.type, data=guards)


def member(value: Node, choices: list[Node]) -> Node:
    """`value in choices`. A long list of constants, such as good runs, is searched rather than spelled out."""
    if len(choices) > 8 and all(is_fixed(choice) and choice.data == choice.data for choice in choices):
        value, *choices = widened(value, *choices)
        return make("member", value, type=BOOL, data=(value.type, tuple(sorted(choice.data for choice in choices))))
    return either(*(compare("==", value, choice) for choice in choices))


def call(name: str, *values: Node) -> Node:
    return make("call", *map(real, values), type=FLOAT, data=name)


def is_nan(value: Node) -> Node:
    return compare("!=", value, value) if is_real(value) else both(FALSE, truth(value))


def absolute(value: Node) -> Node:
    if is_real(value):
        return call("fabs", value)
    return conditional(compare("<", value, ZERO), negative(value), integer(value))


def extreme(op: str, *values: Node) -> Node:
    """The least (`<`) or greatest value. A NaN wins, so that it is not lost unseen."""

    def better(best: Node, value: Node) -> Node:
        wins = compare(op, value, best)
        return conditional(either(wins, is_nan(value)) if is_real(value) else wins, value, best)

    return functools.reduce(better, values)


def delta_phi(first: Node, second: Node) -> Node:
    """first - second, in [-π, π)."""
    difference, turn = arithmetic("-", real(first), second), const(2 * math.pi)
    turns = call("floor", arithmetic("+", arithmetic("*", difference, const(0.5 / math.pi)), const(0.5)))
    return arithmetic("-", difference, arithmetic("*", turns, turn))


def norm(*values: Node) -> Node:
    squares = (power(real(value), const(2)) for value in values)
    return call("sqrt", functools.reduce(functools.partial(arithmetic, "+"), squares))


def _truncate(value: Node) -> Node:
    if not is_real(value):
        return integer(value)
    fits = compare("<", call("fabs", value), const(2.0**63))
    return make("cast", require(fits, real(value), "int() of NaN, or of a number too large"), type=INT)


def _whole(name: str) -> Callable[[Node], Node]:
    return lambda value: call(name, value) if is_real(value) else integer(value)


def _logarithm(value: Node, base: Node | None = None) -> Node:
    return call("log", value) if base is None else arithmetic("/", call("log", value), call("log", base))


def _unary(name: str) -> Callable[[Node], Node]:
    return lambda value: call(name, value)


def _binary(name: str) -> Callable[[Node, Node], Node]:
    return lambda first, second: call(name, first, second)


_TRIGONOMETRY = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{
        name: _unary(name) for name in (*_TRIGONOMETRY, "sqrt", "exp", "expm1", "log2", "log10", "log1p", "erf", "erfc")
    },
    **{prefix + name: _unary(f"a{name}") for name in _TRIGONOMETRY for prefix in ("a", "arc")},
    **{name: _whole(name) for name in ("floor", "ceil", "trunc", "rint")},
    **dict.fromkeys(("abs", "fabs", "absolute"), absolute),
    **dict.fromkeys(("pow", "power"), power),
    **dict.fromkeys(("atan2", "arctan2"), _binary("atan2")),
    **dict.fromkeys(("float", "double", "float64"), real),
    "round": _whole("rint"),
    "log": _logarithm,
    "hypot": lambda first, *rest: norm(first, *rest),
    "copysign": _binary("copysign"),
    "sq": lambda x: power(x, const(2)),
    "sign": lambda x: arithmetic("-", compare(">", x, ZERO), compare("<", x, ZERO)),
    "degrees": lambda x: arithmetic("*", x, const(180 / math.pi)),
    "radians": lambda x: arithmetic("*", x, const(math.pi / 180)),
    "minimum": lambda first, second: extreme("<", first, second),
    "maximum": lambda first, second: extreme(">", first, second),
    "isnan": is_nan,
    "isinf": lambda x: compare("==", call("fabs", x), const(math.inf)),
    **dict.fromkeys(("isfinite", "finite"), lambda x: compare("<", call("fabs", x), const(math.inf))),
    "int": _truncate,
    "bool": lambda x: compare("!=", x, ZERO),
    "xor": lambda first, second: bitwise("^", first, second),
    "pi": lambda: const(math.pi),
    "twopi": lambda: const(2 * math.pi),
    "phi_mpi_pi": lambda x: delta_phi(x, ZERO),
}
"""By lower-case name, so that TMath's spellings are found too."""
