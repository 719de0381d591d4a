"""Reading files into rows, a block at a time, with an error that names the line for anything malformed."""

import calendar
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from contrib import UserError
from contrib.machine_code import Function
from tasks.climate import kernel_layout as m
from tasks.climate import native, streams
from tasks.climate.layouts import layout_of

_FAULTS = {
    m.NOT_A_ROW: "{text} is not a row of GHCN-Daily data",
    m.CUT_SHORT: "the row is cut short, ending in {ending}",
    m.TOO_LONG: "the row is too long, ending in {ending}. Have two been joined?",
    m.BAD_VALUE: "the value {text} is not a whole number in its place",
    m.BAD_DATE: "the date {text} does not exist",
    m.BAD_FLAG: "the flag {text} is not one character",
    m.DATE_ORDER: "the date {text} is not written year first, like 20140131 or 2014-01-31",
}


def address(array: np.ndarray) -> int:
    return int(array.ctypes.data)


class Rows:
    """One thread's buffers. While `read` is paused, they hold the rows of one block of the text named `place`."""

    def __init__(self, cache: str | None, elements: Sequence[str]) -> None:
        """With no `elements`, the rows of every element are read."""
        self._cache = cache
        self.wanted = np.array([len(elements), *(int.from_bytes(name.encode(), "little") for name in elements)])
        self.text = bytearray(m.BLOCK + m.PADDING)
        self._block = memoryview(self.text)[: m.BLOCK]
        # Each row that is kept takes up so much text that these cannot overflow.
        self.heads = np.empty((m.BLOCK // m.SHORTEST_CSV_ROW + 1, m.HEAD), np.int64)
        self.readings = np.empty((m.BLOCK // m.SHORTEST_ROW + 1) * m.DAYS, np.int32)
        self._layout, self._state = np.zeros(m.SFLAG_AT + 1, np.int64), np.zeros(m.STATE, np.int64)
        self.text_at = address(np.frombuffer(self.text, np.uint8))
        self._arrays = [address(array) for array in (self.wanted, self._layout, self.heads, self.readings, self._state)]
        self._numbers = self._state.data
        self._parsers: dict[bool, Function] = {}
        self.place, self.width = "", m.DAYS
        self.open = streams.Opener(())
        self.advance: Callable[[int], None] | None = None
        """Told how far into a large file the reading has come."""

    def read(self, path: str, size: int) -> Iterator[int | None]:
        """Yield the number of rows in each block, and None at the end of each member of an archive."""
        self.place = path
        try:
            with self.open(path) as file:
                fill = None
                for self.place, fill in streams.texts(path, file, size):
                    for rows in self._blocks(fill):
                        yield rows
                        if self.advance:
                            self.advance(file.tell())
                    self.place = path
                    yield None
                if fill is None:
                    raise UserError(f"{path} is an archive with no .dly or .csv files in it.")
        except streams.DAMAGE as error:
            raise streams.describe_damage(self.place, error) from None

    def _blocks(self, fill: streams.Fill) -> Iterator[int]:
        filled = fill(self._block)
        start, lines, newline, columns = layout_of(self.place, self.text, filled)
        is_csv, state = bool(columns), self._numbers
        if is_csv:
            self._layout[:] = columns
        if is_csv not in self._parsers:
            self._parsers[is_csv] = native.function("parse_csv" if is_csv else "parse_dly", self._cache)
        state[m.LINES], self.width = lines, 1 if is_csv else m.DAYS
        while True:
            end = filled if filled < m.BLOCK else self.text.rfind(newline, 0, filled) + 1
            if filled and not end:
                raise UserError(f"{self.place}, line {state[m.LINES] + 1}: it is far too long for GHCN-Daily data.")
            if code := self._parsers[is_csv](self.text_at, start, end, newline[0], *self._arrays):
                raise UserError(f"{self.place}, line {state[m.LINES]}: {self._fault(code)}.".replace("?.", "?"))
            yield state[m.ROWS]
            if filled < m.BLOCK:
                return
            start, left = 0, filled - end
            self._block[:left] = self._block[end:filled]
            filled = left + fill(self._block[left:])

    def _fault(self, code: int) -> str:
        start, stop = self._numbers[m.FROM], self._numbers[m.TO]
        text = self.text[start:stop].decode(errors="replace").rstrip("\r")
        if code == m.BAD_DAY:
            head = self.heads[self._numbers[m.ROWS] - 1]
            year, month = divmod(int(head[m.KEY] >> 24), 12)
            day = (start - int(head[m.FLAGS] & 0xFFFFFFFF) - m.FIRST_VALUE) // 8 + 1
            return f"the value {text.strip()} is for {day} {calendar.month_name[month + 1]} {year}, an impossible date"
        return _FAULTS[code].format(text=repr(text[:40]), ending=repr(text[-24:]))
