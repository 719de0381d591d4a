"""The blocks of memory that Python and the compiled kernel share, and the codes that pass between them.

A station is its 11 bytes, in two integers. A month is `12 * year + month - 1`, and a date `32 * month + day - 1`.
A reading is `2 * value`, plus 1 when it has a quality flag.
"""

BLOCK = 1 << 19
"""Bytes of text parsed at a time."""
SWEPT_BLOCK = 1 << 18
"""The same, where no Python runs between blocks. With its rows, a block then stays in a core's cache."""
PADDING = 512
"""Bytes after a block that the kernel may read, and ignores."""
DAYS = 32
"""Readings in a month: one more than any has, so that they fill whole vectors."""
MISSING = 2 * -9999
TMAX, TMIN = (int.from_bytes(name, "little") for name in (b"TMAX", b"TMIN"))

# A .dly row
ROW_LENGTH, FIRST_VALUE, SHORTEST_ROW = 269, 21, 242
SHORTEST_CSV_ROW = 24

# A head: the integers that describe a row, whose readings lie in a separate array.
STATION = 0
"""The station's first 8 bytes."""
KEY = 1
"""Its other 3, and above them the month."""
ELEMENT, DAY, LINE = 2, 3, 4
FLAGS = 5
"""From a CSV row, its three flags; from a .dly row, where in the block it starts."""
HEAD = 6

# The state that a call leaves. After a fault, FROM and TO bound the text at fault.
LINES, ROWS, FROM, TO, SLOTS, SPANS = range(6)
MOST_COLUMNS = 64
STATE = SPANS + 2 * MOST_COLUMNS

# A CSV layout: the separator, the number of columns, and which holds what.
SEPARATOR, COLUMNS, IS_NOAA, ID_AT, DATE_AT, ELEMENT_AT, VALUE_AT, MFLAG_AT, QFLAG_AT, SFLAG_AT = range(10)

# What a call returns
FINE, FULL, CONFLICT, NOT_A_ROW, CUT_SHORT, TOO_LONG, BAD_VALUE, BAD_DATE, BAD_DAY, BAD_FLAG, DATE_ORDER = range(11)

SUMMARY_FIELDS = [("station", "S12"), *((name, "<i4") for name in ("first", "last", "t_range", "date", "valid_days"))]
"""A station in some files: its first and last month there, and its widest day if it has a valid one."""
