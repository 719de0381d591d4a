"""Parsing by-station and by-year CSV rows, as NOAA ships them and as spreadsheets save them."""

from tasks.climate import kernel_layout as m
from tasks.climate.kernel.text import (
    BLANK,
    MINUS,
    POINT,
    QUOTE,
    ZERO,
    Pointer,
    days_in,
    element_at,
    fail,
    is_name,
    line_end,
    lowest_bit,
    number_in,
    part,
    place_among,
    places_of,
    word_at,
)

_HEADER = int.from_bytes(b"ELEM", "little")
# USW00094728,20140131,TMAX,25,,,W,2400
_ID_BITS, _DATE_BITS, _FIXED_SEPARATORS, _VALUE = 0x7FF, 0xFF << 12, 1 << 11 | 1 << 20 | 1 << 25, 26


@part
def _split(text: Pointer, at: int, stop: int, separator: int, state: Pointer) -> tuple[int, int]:
    """Put each field's bounds, without blanks and quotes, at SPANS. Gives how many there are, and the last in use."""
    fields, used = 0, 0
    while at <= stop:
        start, quoted = at, False
        while at < stop and (quoted or text[at] != separator):
            quoted ^= text[at] == QUOTE
            at += 1
        end, at = at, at + 1
        while start < end and (0 < text[start] <= BLANK or text[start] == QUOTE):
            start += 1
        while start < end and (0 < text[end - 1] <= BLANK or text[end - 1] == QUOTE):
            end -= 1
        if fields < m.MOST_COLUMNS:
            state[m.SPANS + 2 * fields], state[m.SPANS + 2 * fields + 1] = start, end
        fields += 1
        used = fields if end > start else used
    return fields, used


@part
def _span(state: Pointer, column: int, fields: int) -> tuple[int, int]:
    if 0 <= column < fields:
        return state[m.SPANS + 2 * column], state[m.SPANS + 2 * column + 1]
    return 0, 0


@part
def _date(text: Pointer, at: int, stop: int) -> int:
    """20140131, or 2014-01-31 with any punctuation and perhaps a time, as that number. Otherwise -1."""
    if stop - at == 8 and number_in(text, at, stop) >= 0:
        return number_in(text, at, stop)
    date, part = 0, 0
    while part < 3:
        start = at
        while at < stop and ZERO <= text[at] <= 57:
            at += 1
        if (at - start != 4) if part == 0 else not 1 <= at - start <= 2:
            return -1
        date, part, at = 100 * date + number_in(text, start, at), part + 1, at + 1
    return date if at > stop or text[at - 1] == BLANK or text[at - 1] == 84 else -1


@part
def _observation(text: Pointer, fields: int, layout: Pointer, heads: Pointer, head: int, state: Pointer) -> int:
    """Fill in the date and flags of a CSV row's head, or give a fault."""
    start, stop = _span(state, layout[m.DATE_AT], fields)
    date = _date(text, start, stop)
    year, month, day = date // 10000, date // 100 % 100, date % 100
    if date < 0 or not 1 <= day <= days_in(year, month):
        return fail(state, m.DATE_ORDER if date < 0 else m.BAD_DATE, start, stop)
    flags = 0
    for place in range(3):
        start, stop = _span(state, layout[m.MFLAG_AT + place], fields)
        if stop - start > 1:
            return fail(state, m.BAD_FLAG, start, stop)
        flags |= (text[start] + 0 if stop > start else BLANK) << 8 * place
    heads[head + m.KEY] |= (12 * year + month - 1) << 24
    heads[head + m.DAY], heads[head + m.FLAGS] = day - 1, flags
    return m.FINE


@part
def _last_digits(word: int, count: int) -> int:
    """The number in a word's last `count` bytes, which are digits."""
    digits = word & 0x0F0F0F0F0F0F0F0F & -1 << 64 - 8 * count
    pairs = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF
    fours = (pairs * 100 + (pairs >> 16)) & 0x0000FFFF0000FFFF
    return (fours & 0xFFFF) * 10000 + (fours >> 32)


@part
def _as_shipped(
    text: Pointer, at: int, length: int, separators: int, heads: Pointer, readings: Pointer, row: int
) -> bool:
    """Enter a faultless row of NOAA's own spelling, but for its element and line. Any other is left to `_split`.

    Field lengths vary at random, so this works on masks of the row's bytes and has no branch to mispredict.
    """
    digits = places_of(text, at, ZERO, ZERO + 9)
    plain = digits | places_of(text, at, 65, 90)
    negative = text[at + _VALUE] == MINUS
    left, first = separators & -1 << _VALUE, _VALUE + negative
    stop = last = min(lowest_bit(left), length)
    fine = (plain & _ID_BITS == _ID_BITS) & (digits & _DATE_BITS == _DATE_BITS)
    fine &= (first < stop) & (stop <= first + 5) & (lowest_bit(~digits >> first) == stop - first)
    flags = 0
    for place in range(3):
        left &= left - 1
        start, last = last + 1, lowest_bit(left)
        fine &= (last == start) | ((last == start + 1) & (plain >> (start & 63) & 1 == 1))
        flags |= (text[at + start] + 0 if last > start else BLANK) << 8 * place
    date = _last_digits(word_at(text, at + 12), 8)
    year, month, day = date // 10000, date // 100 % 100, date % 100
    if not (fine & (left != 0) & (left & left - 1 == 0) & (day >= 1) & (day <= days_in(year, month))):
        return False
    size, head = _last_digits(word_at(text, at + stop - 8), stop - first), row * m.HEAD
    twice = 2 * (-size if negative else size)
    readings[row] = twice + ((twice != m.MISSING) & (flags >> 8 & 0xFF != BLANK))
    heads[head + m.STATION] = word_at(text, at)
    heads[head + m.KEY] = word_at(text, at + 8) & 0xFFFFFF | (12 * year + month - 1) << 24
    heads[head + m.DAY], heads[head + m.FLAGS] = day - 1, flags
    return True


def parse_csv(
    text: Pointer, at: int, end: int, newline: int, wanted: Pointer, layout: Pointer, heads: Pointer,
    readings: Pointer, state: Pointer,
) -> int:  # fmt: skip
    """A head and one reading for each row of a wanted element."""
    rows, line, code, separator = 0, state[m.LINES], m.FINE, layout[m.SEPARATOR]
    while at < end and not code:
        start, length = at, min(lowest_bit(places_of(text, at, newline, newline)), end - at)
        stop = start + length if length < 64 else line_end(text, at, end, newline)
        at, line = stop + 1, line + 1
        separators = places_of(text, start, separator, separator) & (1 << (length & 63)) - 1
        if layout[m.IS_NOAA] and length < 50 and separators & (1 << _VALUE) - 1 == _FIXED_SEPARATORS:
            element = element_at(text, start + 21)
            if place_among(wanted, element) < 0:
                continue
            if places_of(text, start, 65, 90) >> 21 & 15 == 15 and _as_shipped(
                text, start, length, separators, heads, readings, rows
            ):
                heads[rows * m.HEAD + m.ELEMENT], heads[rows * m.HEAD + m.LINE] = element, line
                rows += 1
                continue
        fields, used = _split(text, start, stop, separator, state)
        name, name_end = _span(state, layout[m.ID_AT], fields)
        first, last = _span(state, layout[m.ELEMENT_AT], fields)
        element = element_at(text, first)
        if not used or (last - first == 7 and element == _HEADER):  # files joined with their headers
            continue
        if name_end - name != 11 or last - first != 4 or not is_name(text, name, name_end):
            code = fail(state, m.CUT_SHORT if fields <= layout[m.VALUE_AT] else m.NOT_A_ROW, start, stop)
        elif used > layout[m.COLUMNS]:
            code = fail(state, m.TOO_LONG, start, stop)
        elif place_among(wanted, element) >= 0:
            head = rows * m.HEAD
            heads[head + m.STATION], heads[head + m.KEY] = word_at(text, name), word_at(text, name + 8) & 0xFFFFFF
            heads[head + m.ELEMENT], heads[head + m.LINE] = element, line
            first, last = _span(state, layout[m.VALUE_AT], fields)
            negative = last > first and text[first] == MINUS
            whole = last - 2 if last - first > 2 and text[last - 2] == POINT and text[last - 1] == ZERO else last
            size = number_in(text, first + negative, whole)
            if fields <= max(layout[m.QFLAG_AT], layout[m.VALUE_AT]):
                code = fail(state, m.CUT_SHORT, start, stop)
            elif size < 0:
                code = fail(state, m.BAD_VALUE, first, last)
            else:
                code = _observation(text, fields, layout, heads, head, state)
                twice = 2 * (-size if negative else size)
                readings[rows] = twice + (twice != m.MISSING and heads[head + m.FLAGS] >> 8 & 0xFF != BLANK)
                rows += 1
    state[m.LINES], state[m.ROWS] = line, rows
    return code
