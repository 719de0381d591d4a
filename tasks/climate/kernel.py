"""The loops that touch every byte: parsing rows, pairing them by station and month, and finding the widest day.

They take bare pointers, as laid out in `memory`, and raise nothing. `native` compiles them, once for each machine.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir

from tasks.climate import memory as m

Pointer = Any
Function = TypeVar("Function", bound=Callable[..., Any])
types: Any = numba.types
intrinsic: Callable[[Any], Any] = numba.extending.intrinsic
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "forceinline": True}
"""With these the machine code needs nothing of numba's to run."""
_int, _long = types.int32, types.int64
_memchr = types.ExternalFunction("memchr", _long(_long, _int, _long))
_memmove = types.ExternalFunction("memmove", _long(_long, _long, _long))
_open = types.ExternalFunction("open", _int(_long, _int))
_read = types.ExternalFunction("read", _long(_int, _long, _long))
_close = types.ExternalFunction("close", _int(_int))
_parse_dly, _pair, _summarise = (
    types.ExternalFunction(f"ghcn_{name}", _long(*[_long] * count))
    for name, count in (("parse_dly", 9), ("pair", 10), ("summarise", 6))
)
_BLANK, _QUOTE, _MINUS, _POINT, _ZERO = b' "-.0'
_UPPER_CASE = ~0x20202020
_FIVE = 0x0101010101
"""Times a byte, that byte in each of a value's five places."""
_HEADER = int.from_bytes(b"ELEM", "little")


def _part(function: Function) -> Function:
    options = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


@intrinsic
def _word(context: Any, text: Any, at: Any) -> Any:
    """The eight bytes at any place, the first one lowest."""

    def load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), ir.IntType(64).as_pointer())
        return builder.load(place, align=1)

    return types.int64(text, types.int64), load


@intrinsic
def _address(context: Any, text: Any) -> Any:
    return types.int64(text), lambda context, builder, _, arguments: builder.ptrtoint(arguments[0], ir.IntType(64))


@_part
def _line_end(text: Pointer, at: int, end: int, newline: int) -> int:
    found: int = _memchr(_address(text) + at, newline, end - at)
    return found - _address(text) if found else end


@_part
def _digits(text: Pointer, at: int, stop: int) -> int:
    """The number that is written there, or -1."""
    number = 0 if 0 < stop - at <= 8 else -1
    while at < stop and number >= 0:
        digit = text[at] - _ZERO
        number = 10 * number + digit if 0 <= digit <= 9 else -1
        at += 1
    return number


@_part
def _is_name(text: Pointer, at: int, stop: int) -> bool:
    while at < stop and (97 <= text[at] | 32 <= 122 or 48 <= text[at] <= 57 or text[at] == _MINUS or text[at] == 95):
        at += 1
    return at == stop


@_part
def _days_in(year: int, month: int) -> int:
    """0 for a month that does not exist."""
    if year < 1 or not 1 <= month <= 12:
        return 0
    if month == 2:
        return 28 + (year % 4 == 0 and (year % 100 != 0 or year % 400 == 0))
    return 30 + ((month + (month >> 3)) & 1)


@_part
def _fault(state: Pointer, code: int, start: int, stop: int) -> int:
    state[m.FROM], state[m.TO] = start, stop
    return code


@_part
def _month_of_values(text: Pointer, at: int, length: int, days: int, readings: Pointer, first: int) -> int:
    """Parse the days of a .dly row. Gives twice the first faulty day, plus 1 if it does not exist; or 2 * DAYS.

    A day is 8 bytes, so it is one integer, and with no branch here several days fit in one vector instruction.
    """
    fault = 2 * m.DAYS
    for day in range(m.DAYS):
        word = _word(text, at + 8 * day)
        shifted = (word ^ _FIVE * _ZERO) & _FIVE * 0xFF
        tops = (((shifted & _FIVE * 0x7F) + _FIVE * 0x76) | shifted) & _FIVE * 0x80
        others = (tops << 1) - (tops >> 7)  # 0xFF in each place that holds no digit
        sign = (word ^ _FIVE * _BLANK) & others
        minus = (others ^ (others >> 8)) & _FIVE * (_MINUS ^ _BLANK)
        # Blanks, then perhaps a minus, then at least one digit.
        numeric = ((others & (others + 1 | 0xFF << 32)) == 0) & ((sign == 0) | (sign == minus))
        digits = shifted & ~others
        pairs = ((digits >> 8) * 10 + (digits >> 16)) & 0x00FF00FF
        size = (digits & 0xFF) * 10000 + (pairs & 0xFF) * 100 + (pairs >> 16)
        twice = 2 * (-size if sign else size)
        present = 8 * day < length
        flagged = (8 * day + 6 < length) & ((word >> 48) & 0xFF != _BLANK)
        given = present & (twice != m.MISSING)
        readings[first + day] = twice + flagged if given else m.MISSING
        code = 2 * day + 1 if given & (day >= days) else 2 * m.DAYS
        code = 2 * day if present & (not numeric) else code
        fault = min(fault, code)
    return fault


def parse_dly(
    text: Pointer, at: int, end: int, newline: int, everything: int, layout: Pointer, heads: Pointer,
    readings: Pointer, state: Pointer,
) -> int:  # fmt: skip
    """A head and DAYS readings for each temperature row, or with `everything` for each row."""
    rows, line, code, station, rest = 0, state[m.LINES], m.FINE, 0, -1
    while at < end and not code:
        start, stop = at, _line_end(text, at, end, newline)
        at, line = stop + 1, line + 1
        while stop > start and text[stop - 1] <= _BLANK and text[stop - 1]:
            stop -= 1
        length = stop - start
        if not length:
            continue
        if _word(text, start) != station or _word(text, start + 8) & 0xFFFFFF != rest:
            station, rest = _word(text, start), _word(text, start + 8) & 0xFFFFFF
            code = m.FINE if _is_name(text, start, start + min(11, length)) else m.NOT_A_ROW
        element = _word(text, start + 17) & 0xFFFFFFFF
        # Even a row that is not wanted must be one, or it may be a wanted row that has been shifted or joined.
        if not code and length < m.FIRST_VALUE:
            code = m.CUT_SHORT
        elif not code and not (97 <= text[start + 17] | 32 <= 122 and _ZERO <= text[start + 16] <= 57):
            code = m.NOT_A_ROW
        elif not code and length > m.ROW_LENGTH:
            code = m.TOO_LONG
        if code:
            _fault(state, code, start, stop)
        elif everything or element & _UPPER_CASE == m.TMAX or element & _UPPER_CASE == m.TMIN:
            year, month = _digits(text, start + 11, start + 15), _digits(text, start + 15, start + 17)
            days, length = _days_in(year, month), length - m.FIRST_VALUE
            if not days:
                code = _fault(state, m.BAD_DATE, start + 11, start + 17)
            elif length < 8 * days - 3 or 0 < length & 7 < 5:
                code = _fault(state, m.CUT_SHORT, start, stop)
            else:
                fault = _month_of_values(text, start + m.FIRST_VALUE, length, days, readings, rows * m.DAYS)
                if fault < 2 * m.DAYS:
                    value = start + m.FIRST_VALUE + 8 * (fault >> 1)
                    code = _fault(state, m.BAD_DAY if fault & 1 else m.BAD_VALUE, value, value + 5)
                head, rows = rows * m.HEAD, rows + 1
                heads[head + m.STATION], heads[head + m.KEY] = station, rest | (12 * year + month - 1) << 24
                heads[head + m.ELEMENT], heads[head + m.DAY] = element & ~((element & 0x40404040) >> 1), 0
                heads[head + m.LINE], heads[head + m.FLAGS] = line, start | (stop - start) << 32
    state[m.LINES], state[m.ROWS] = line, rows
    return code


@_part
def _split(text: Pointer, at: int, stop: int, separator: int, state: Pointer) -> tuple[int, int]:
    """Put each field's bounds, without blanks and quotes, at SPANS. Gives how many there are, and the last in use."""
    fields, used = 0, 0
    while at <= stop:
        start, quoted = at, False
        while at < stop and (quoted or text[at] != separator):
            quoted ^= text[at] == _QUOTE
            at += 1
        end, at = at, at + 1
        while start < end and (0 < text[start] <= _BLANK or text[start] == _QUOTE):
            start += 1
        while start < end and (0 < text[end - 1] <= _BLANK or text[end - 1] == _QUOTE):
            end -= 1
        if fields < m.MOST_COLUMNS:
            state[m.SPANS + 2 * fields], state[m.SPANS + 2 * fields + 1] = start, end
        fields += 1
        used = fields if end > start else used
    return fields, used


@_part
def _span(state: Pointer, column: int, fields: int) -> tuple[int, int]:
    if 0 <= column < fields:
        return state[m.SPANS + 2 * column], state[m.SPANS + 2 * column + 1]
    return 0, 0


@_part
def _date(text: Pointer, at: int, stop: int) -> int:
    """20140131, or 2014-01-31 with any punctuation and perhaps a time, as that number. Otherwise -1."""
    if stop - at == 8 and _digits(text, at, stop) >= 0:
        return _digits(text, at, stop)
    date, part = 0, 0
    while part < 3:
        start = at
        while at < stop and _ZERO <= text[at] <= 57:
            at += 1
        if (at - start != 4) if part == 0 else not 1 <= at - start <= 2:
            return -1
        date, part, at = 100 * date + _digits(text, start, at), part + 1, at + 1
    return date if at > stop or text[at - 1] == _BLANK or text[at - 1] == 84 else -1


@_part
def _observation(text: Pointer, fields: int, layout: Pointer, heads: Pointer, head: int, state: Pointer) -> int:
    """Fill in the date and flags of a CSV row's head, or give a fault."""
    start, stop = _span(state, layout[m.DATE_AT], fields)
    date = _date(text, start, stop)
    year, month, day = date // 10000, date // 100 % 100, date % 100
    if date < 0 or not 1 <= day <= _days_in(year, month):
        return _fault(state, m.DATE_ORDER if date < 0 else m.BAD_DATE, start, stop)
    flags = 0
    for place in range(3):
        start, stop = _span(state, layout[m.MFLAG_AT + place], fields)
        if stop - start > 1:
            return _fault(state, m.BAD_FLAG, start, stop)
        flags |= (text[start] + 0 if stop > start else _BLANK) << 8 * place
    heads[head + m.KEY] |= (12 * year + month - 1) << 24
    heads[head + m.DAY], heads[head + m.FLAGS] = day - 1, flags
    return m.FINE


def parse_csv(
    text: Pointer, at: int, end: int, newline: int, everything: int, layout: Pointer, heads: Pointer,
    readings: Pointer, state: Pointer,
) -> int:  # fmt: skip
    """A head and one reading for each temperature row, or with `everything` for each row."""
    rows, line, code, separator = 0, state[m.LINES], m.FINE, layout[m.SEPARATOR]
    skims = layout[m.IS_NOAA] != 0 and not everything
    while at < end and not code:
        start, stop = at, _line_end(text, at, end, newline)
        at, line = stop + 1, line + 1
        element = _word(text, start + 21) & 0xFFFFFFFF & _UPPER_CASE
        as_shipped = text[start + 11] == separator and text[start + 20] == separator and text[start + 25] == separator
        if skims and as_shipped and 26 < stop - start < 50 and element != m.TMAX and element != m.TMIN:
            continue
        fields, used = _split(text, start, stop, separator, state)
        name, name_end = _span(state, layout[m.ID_AT], fields)
        first, last = _span(state, layout[m.ELEMENT_AT], fields)
        element = _word(text, first) & 0xFFFFFFFF
        element &= ~((element & 0x40404040) >> 1)
        if not used or (last - first == 7 and element == _HEADER):  # files joined with their headers
            continue
        if name_end - name != 11 or last - first != 4 or not _is_name(text, name, name_end):
            code = _fault(state, m.CUT_SHORT if fields <= layout[m.VALUE_AT] else m.NOT_A_ROW, start, stop)
        elif used > layout[m.COLUMNS]:
            code = _fault(state, m.TOO_LONG, start, stop)
        elif everything or element == m.TMAX or element == m.TMIN:
            head = rows * m.HEAD
            heads[head + m.STATION], heads[head + m.KEY] = _word(text, name), _word(text, name + 8) & 0xFFFFFF
            heads[head + m.ELEMENT], heads[head + m.LINE] = element, line
            first, last = _span(state, layout[m.VALUE_AT], fields)
            negative = last > first and text[first] == _MINUS
            whole = last - 2 if last - first > 2 and text[last - 2] == _POINT and text[last - 1] == _ZERO else last
            size = _digits(text, first + negative, whole)
            if fields <= max(layout[m.QFLAG_AT], layout[m.VALUE_AT]):
                code = _fault(state, m.CUT_SHORT, start, stop)
            elif size < 0:
                code = _fault(state, m.BAD_VALUE, first, last)
            else:
                code = _observation(text, fields, layout, heads, head, state)
                twice = 2 * (-size if negative else size)
                readings[rows] = twice + (twice != m.MISSING and heads[head + m.FLAGS] >> 8 & 0xFF != _BLANK)
                rows += 1
    state[m.LINES], state[m.ROWS] = line, rows
    return code


def pair(
    heads: Pointer, readings: Pointer, row: int, rows: int, width: int, keys: Pointer, months: Pointer,
    index: Pointer, capacity: int, state: Pointer,
) -> int:  # fmt: skip
    """Enter rows of `width` readings into a hash table with a slot of TMAX and TMIN for each station and month.

    A slot's key also holds its place in the index. That tells live entries from old ones, so nothing is ever cleared.
    """
    slots, slot, code, mask = state[m.SLOTS], -1, m.FINE, 2 * capacity - 1
    while row < rows:
        head = row * m.HEAD
        station, key, is_new = heads[head + m.STATION], heads[head + m.KEY], False
        if slot < 0 or keys[3 * slot] != station or keys[3 * slot + 1] != key:
            mixed = (station ^ station >> 29 ^ (key & 0xFFFFFF) << 7) * 0x2545F4914F6CDD1D
            mixed = (mixed ^ mixed >> 32) * 0x2545F4914F6CDD1D
            place = ((mixed >> 40) + (key >> 24)) & mask  # a station's months are neighbours, for the cache
            while True:
                slot = index[place] + 0
                is_new = slot >= slots or keys[3 * slot + 2] != place
                if is_new or (keys[3 * slot] == station and keys[3 * slot + 1] == key):
                    break
                place = (place + (mixed >> 20 | 1)) & mask
            if is_new and slots == capacity:
                code = m.FULL
                break
            if is_new:
                slot, slots = slots, slots + 1
                index[place], keys[3 * slot], keys[3 * slot + 1], keys[3 * slot + 2] = slot, station, key, place
                for day in range(2 * m.DAYS):
                    months[2 * m.DAYS * slot + day] = m.MISSING
        first = (2 * slot + (heads[head + m.ELEMENT] == m.TMIN)) * m.DAYS + heads[head + m.DAY]
        clashes = 0
        for day in range(width):
            old, new = months[first + day], readings[row * width + day]
            # Two flagged readings are both dropped, whatever their values.
            clashes |= (old != m.MISSING) & (new != m.MISSING) & (old != new) & (old & new & 1 == 0)
            months[first + day] = new if old == m.MISSING else old
        if clashes:
            code = m.CONFLICT
            break
        row += 1
    state[m.ROWS], state[m.SLOTS] = row, slots
    return code


def summarise(keys: Pointer, months: Pointer, slots: int, start: int, end: int, summaries: Pointer) -> int:
    """A summary of the dates from `start` to `end` for each run of slots with one station.

    Gives their number. If that is 0, so is the first byte.
    """
    count, out, station, rest, summaries[0] = 0, 0, 0, -1, 0
    for slot in range(slots):
        month = keys[3 * slot + 1] >> 24
        if keys[3 * slot] != station or keys[3 * slot + 1] & 0xFFFFFF != rest:
            station, rest, out, count = keys[3 * slot], keys[3 * slot + 1] & 0xFFFFFF, 8 * count, count + 1
            summaries[out], summaries[out + 1], summaries[out + 2] = station, station >> 32, rest
            summaries[out + 3], summaries[out + 4], summaries[out + 5] = month, month, -(1 << 31)
            summaries[out + 6], summaries[out + 7] = 0, 0
        best, days = -(1 << 62), 0
        for day in range(m.DAYS):
            high, low = months[2 * m.DAYS * slot + day], months[(2 * slot + 1) * m.DAYS + day]
            date = m.DAYS * month + day
            valid = (high != m.MISSING) & (low != m.MISSING) & ((high | low) & 1 == 0) & (start <= date) & (date <= end)
            # The widest range is the largest of these, and the earliest date on a tie.
            best = max(best, ((high - low) << 31) - date if valid else -(1 << 62))
            days += valid
        summaries[out + 3], summaries[out + 4] = min(summaries[out + 3], month), max(summaries[out + 4], month)
        summaries[out + 7] += days
        if days and (summaries[out + 7] == days or best > (summaries[out + 5] << 32) - summaries[out + 6]):
            summaries[out + 5], summaries[out + 6] = -(-best >> 32), -best & 0xFFFFFFFF
    return count


def sweep(
    paths: Pointer, file: int, files: int, text: Pointer, heads: int, readings: int, keys: int, months: int,
    index: int, capacity: int, state: Pointer, start: int, end: int, summaries: int,
) -> int:  # fmt: skip
    """Summarise plain .dly files of one station each, up to the first file that is anything else. Gives its number.

    Nearly all of GHCN is such files. Going back to Python between them would keep threads waiting for the GIL.
    """
    while file < files:
        descriptor = _open(paths[file], 0)
        left, count, code, state[m.SLOTS] = 0, 1, int(descriptor < 0), 0
        while count and not code:
            count = _read(descriptor, _address(text) + left, m.SWEPT_BLOCK - left)
            filled = stop = left + count
            while count and stop > 0 and text[stop - 1] != 10:
                stop -= 1
            code = (
                count < 0
                or (not stop and filled == m.SWEPT_BLOCK)
                or _parse_dly(_address(text), 0, stop, 10, 0, 0, heads, readings, _address(state)) != 0
                or _pair(heads, readings, 0, state[m.ROWS], m.DAYS, keys, months, index, capacity, _address(state)) != 0
            )
            left = 0 if code else filled - stop
            _memmove(_address(text), _address(text) + filled - left, left)
        if descriptor >= 0:
            _close(descriptor)
        slots, state[m.SLOTS] = state[m.SLOTS], 0
        if code or _summarise(keys, months, slots, start, end, summaries + 32 * file) > 1:
            break
        file += 1
    return file
