"""Parsing the fixed columns of .dly rows."""

from tasks.climate import kernel_layout as m
from tasks.climate.kernel.text import (
    BLANK,
    MINUS,
    ZERO,
    Pointer,
    days_in,
    element_at,
    fail,
    is_name,
    line_end,
    number_in,
    part,
    place_among,
    word_at,
)

_FIVE = 0x0101010101
"""Multiplying a byte by this repeats it in each of a value's five places."""


@part
def _month_of_values(text: Pointer, at: int, length: int, days: int, readings: Pointer, first: int) -> int:
    """Parse the days of a .dly row. Gives twice the first faulty day, plus 1 if it does not exist; or 2 * DAYS.

    A day is 8 bytes, so it is one integer, and with no branch here several days fit in one vector instruction.
    """
    fault = 2 * m.DAYS
    for day in range(m.DAYS):
        word = word_at(text, at + 8 * day)
        shifted = (word ^ _FIVE * ZERO) & _FIVE * 0xFF
        tops = (((shifted & _FIVE * 0x7F) + _FIVE * 0x76) | shifted) & _FIVE * 0x80
        others = (tops << 1) - (tops >> 7)  # 0xFF in each place that holds no digit
        sign = (word ^ _FIVE * BLANK) & others
        minus = (others ^ (others >> 8)) & _FIVE * (MINUS ^ BLANK)
        # Blanks, then perhaps a minus, then at least one digit.
        numeric = ((others & (others + 1 | 0xFF << 32)) == 0) & ((sign == 0) | (sign == minus))
        # No measurement flag is a digit: one there belongs to a value that has been pushed out of its columns.
        numeric &= (8 * day + 5 >= length) | ((word >> 40 & 0xFF) ^ ZERO > 9)
        digits = shifted & ~others
        pairs = ((digits >> 8) * 10 + (digits >> 16)) & 0x00FF00FF
        size = (digits & 0xFF) * 10000 + (pairs & 0xFF) * 100 + (pairs >> 16)
        twice = 2 * (-size if sign else size)
        present = 8 * day < length
        flagged = (8 * day + 6 < length) & ((word >> 48) & 0xFF != BLANK)
        given = present & (twice != m.MISSING)
        readings[first + day] = twice + flagged if given else m.MISSING
        code = 2 * day + 1 if given & (day >= days) else 2 * m.DAYS
        code = 2 * day if present & (not numeric) else code
        fault = min(fault, code)
    return fault


def parse_dly(
    text: Pointer, at: int, end: int, newline: int, wanted: Pointer, layout: Pointer, heads: Pointer,
    readings: Pointer, state: Pointer,
) -> int:  # fmt: skip
    """A head and DAYS readings for each row of a wanted element."""
    rows, line, code, station, rest = 0, state[m.LINES], m.FINE, 0, -1
    while at < end and not code:
        start, stop = at, line_end(text, at, end, newline)
        at, line = stop + 1, line + 1
        while stop > start and text[stop - 1] <= BLANK and text[stop - 1]:
            stop -= 1
        length = stop - start
        if not length:
            continue
        if word_at(text, start) != station or word_at(text, start + 8) & 0xFFFFFF != rest:
            station, rest = word_at(text, start), word_at(text, start + 8) & 0xFFFFFF
            code = m.FINE if is_name(text, start, start + min(11, length)) else m.NOT_A_ROW
        element = element_at(text, start + 17)
        # Even a row that is not wanted must be one, or it may be a wanted row that has been shifted or joined.
        if not code and length < m.FIRST_VALUE:
            code = m.CUT_SHORT
        elif not code and not (97 <= text[start + 17] | 32 <= 122 and ZERO <= text[start + 16] <= 57):
            code = m.NOT_A_ROW
        elif not code and length > m.ROW_LENGTH:
            code = m.TOO_LONG
        if code:
            fail(state, code, start, stop)
        elif place_among(wanted, element) >= 0:
            year, month = number_in(text, start + 11, start + 15), number_in(text, start + 15, start + 17)
            days, length = days_in(year, month), length - m.FIRST_VALUE
            if not days:
                code = fail(state, m.BAD_DATE, start + 11, start + 17)
            elif length < 8 * days - 3 or 0 < length & 7 < 5:
                code = fail(state, m.CUT_SHORT, start, stop)
            else:
                fault = _month_of_values(text, start + m.FIRST_VALUE, length, days, readings, rows * m.DAYS)
                if fault < 2 * m.DAYS:
                    value = start + m.FIRST_VALUE + 8 * (fault >> 1)
                    spilt = value + 5 < stop and ZERO <= text[value + 5] <= 57
                    code = fail(state, m.BAD_DAY if fault & 1 else m.BAD_VALUE, value, value + 5 + spilt)
                head, rows = rows * m.HEAD, rows + 1
                heads[head + m.STATION], heads[head + m.KEY] = station, rest | (12 * year + month - 1) << 24
                heads[head + m.ELEMENT], heads[head + m.DAY] = element, 0
                heads[head + m.LINE], heads[head + m.FLAGS] = line, start | (stop - start) << 32
    state[m.LINES], state[m.ROWS] = line, rows
    return code
