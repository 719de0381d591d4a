"""Working on all the days of a month at once, with the processor's vector instructions.

A set of days is an integer with a bit for each. `at` is the place of a month's first reading.
"""

from typing import Any

from llvmlite import ir

from tasks.climate import kernel_layout as m
from tasks.climate.kernel.text import intrinsic, types

_READING = ir.IntType(32)
_MONTH = ir.VectorType(_READING, m.DAYS)
_LONG = ir.IntType(64)


def _month_at(builder: Any, readings: Any, at: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(readings, [at]), _MONTH.as_pointer()), align=4)


def _every_day(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_MONTH(None), builder.trunc(number, _READING), _READING(0))
    return builder.shuffle_vector(first, first, _MONTH(None))


def _as_days(builder: Any, answers: Any) -> Any:
    return builder.zext(builder.bitcast(answers, ir.IntType(m.DAYS)), _LONG)


@intrinsic
def days_between(context: Any, readings: Any, at: Any, low: Any, high: Any) -> Any:
    """Return the days that have no quality flag, and a value from `low` to `high`."""

    def compare(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        month = _month_at(builder, *arguments[:2])
        one = _every_day(builder, _LONG(1))
        values = builder.ashr(month, one)
        is_unflagged = builder.icmp_signed("!=", builder.and_(month, one), one)
        is_above = builder.icmp_signed(">=", values, _every_day(builder, arguments[2]))
        is_below = builder.icmp_signed("<=", values, _every_day(builder, arguments[3]))
        return _as_days(builder, builder.and_(is_unflagged, builder.and_(is_above, is_below)))

    return types.int64(readings, types.int64, types.int64, types.int64), compare


@intrinsic
def days_lower(context: Any, readings: Any, at: Any, other: Any) -> Any:
    """Return the days on which the reading is lower than that of the month at `other`."""

    def compare(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = (_month_at(builder, arguments[0], place) for place in arguments[1:])
        return _as_days(builder, builder.icmp_signed("<", first, second))

    return types.int64(readings, types.int64, types.int64), compare


def _reducing(operation: str) -> Any:
    """Return a function that reduces the values of some days to one. The other days count as `otherwise`."""

    def reduce(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        readings, at, days, otherwise = arguments
        values = builder.ashr(_month_at(builder, readings, at), _every_day(builder, _LONG(1)))
        is_chosen = builder.bitcast(builder.trunc(days, ir.IntType(m.DAYS)), ir.VectorType(ir.IntType(1), m.DAYS))
        name = f"llvm.vector.reduce.{operation}.v{m.DAYS}i32"
        function = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(_READING, [_MONTH]))
        chosen = builder.select(is_chosen, values, _every_day(builder, otherwise))
        return builder.sext(builder.call(function, [chosen]), _LONG)

    def typed(context: Any, readings: Any, at: Any, days: Any, otherwise: Any) -> Any:
        return types.int64(readings, types.int64, types.int64, types.int64), reduce

    return intrinsic(typed)


total, highest, lowest = map(_reducing, ("add", "smax", "smin"))


@intrinsic
def number_of(context: Any, days: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, arguments: builder.ctpop(arguments[0])
