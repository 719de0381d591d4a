"""What the kernel's loops are made of: reading words, numbers and names out of a block of text."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir

from tasks.climate import kernel_layout as m

Pointer = Any
Function = TypeVar("Function", bound=Callable[..., Any])
types: Any = numba.types
intrinsic: Callable[[Any], Any] = numba.extending.intrinsic
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "forceinline": True}
"""With these the machine code needs nothing of numba's to run."""
_memchr = types.ExternalFunction("memchr", types.int64(types.int64, types.int32, types.int64))
BLANK, QUOTE, MINUS, POINT, ZERO = b' "-.0'


def part(function: Function) -> Function:
    options: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


@intrinsic
def word_at(context: Any, text: Any, at: Any) -> Any:
    """The eight bytes at any place, the first one lowest."""

    def load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), ir.IntType(64).as_pointer())
        return builder.load(place, align=1)

    return types.int64(text, types.int64), load


@intrinsic
def places_of(context: Any, text: Any, at: Any, low: Any, high: Any) -> Any:
    """A bit for each of the 64 bytes at any place, set if that byte lies from `low` to `high`."""

    def compare(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, first = ir.VectorType(ir.IntType(8), 64), ir.Constant(ir.VectorType(ir.IntType(32), 64), None)

        def spread(number: Any) -> Any:
            one = builder.insert_element(vector(None), builder.trunc(number, ir.IntType(8)), ir.IntType(32)(0))
            return builder.shuffle_vector(one, one, first)

        place = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), vector.as_pointer())
        above = builder.sub(builder.load(place, align=1), spread(arguments[2]))
        inside = builder.icmp_unsigned("<=", above, spread(builder.sub(arguments[3], arguments[2])))
        return builder.bitcast(inside, ir.IntType(64))

    return types.int64(text, types.int64, types.int64, types.int64), compare


@intrinsic
def lowest_bit(context: Any, bits: Any) -> Any:
    """Return the place of the lowest bit that is set, or 64 if none is."""
    return types.int64(types.int64), lambda context, builder, _, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))


@intrinsic
def address_of(context: Any, text: Any) -> Any:
    return types.int64(text), lambda context, builder, _, arguments: builder.ptrtoint(arguments[0], ir.IntType(64))


@intrinsic
def call_summary(context: Any, address: Any, arguments: Any) -> Any:
    """Call the compiled function at an address, with a tuple of integers."""

    def call(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        integer = ir.IntType(64)
        function = builder.inttoptr(given[0], ir.FunctionType(integer, [integer] * len(arguments)).as_pointer())
        return builder.call(function, [builder.extract_value(given[1], place) for place in range(len(arguments))])

    return types.int64(types.int64, arguments), call


@part
def element_at(text: Pointer, at: int) -> int:
    """The four characters there, with letters in upper case."""
    element: int = word_at(text, at) & 0xFFFFFFFF
    return element & ~((element & 0x40404040) >> 1)


@part
def place_among(wanted: Pointer, element: int) -> int:
    """An element's place in the list of wanted ones, or -1. An empty list wants every element."""
    place, count = 0, wanted[0]
    while place < count and wanted[1 + place] != element:
        place += 1
    return -1 if 0 < count == place else place


@part
def line_end(text: Pointer, at: int, end: int, newline: int) -> int:
    found: int = _memchr(address_of(text) + at, newline, end - at)
    return found - address_of(text) if found else end


@part
def number_in(text: Pointer, at: int, stop: int) -> int:
    """The number that is written there, or -1."""
    number = 0 if 0 < stop - at <= 8 else -1
    while at < stop and number >= 0:
        digit = text[at] - ZERO
        number = 10 * number + digit if 0 <= digit <= 9 else -1
        at += 1
    return number


@part
def is_name(text: Pointer, at: int, stop: int) -> bool:
    while at < stop and (97 <= text[at] | 32 <= 122 or 48 <= text[at] <= 57 or text[at] == MINUS or text[at] == 95):
        at += 1
    return at == stop


@part
def days_in(year: int, month: int) -> int:
    """0 for a month that does not exist."""
    if year < 1 or not 1 <= month <= 12:
        return 0
    if month == 2:
        return 28 + (year % 4 == 0 and (year % 100 != 0 or year % 400 == 0))
    return 30 + ((month + (month >> 3)) & 1)


@part
def fail(state: Pointer, code: int, start: int, stop: int) -> int:
    state[m.FROM], state[m.TO] = start, stop
    return code
