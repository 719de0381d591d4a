"""The blocks of memory that Python and the compiled kernel share, and the codes that pass between them.

A station is its 11 bytes, in two integers. A month is `12 * year + month - 1`, and a date `32 * month + day - 1`.
A reading is `2 * value`, plus 1 when it has a quality flag.
A list of wanted elements is their number, and then each one's four letters as an integer. An empty list means all.
A slot of the table has DAYS readings for each wanted element.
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

# What is physically possible, in tenths of a degree and of a millimetre. The limits lie just past the world records.
COLDEST, HOTTEST, WETTEST = -900, 600, 18288
NO_VALUE = 9999
"""Some sources write this for a missing value, and NOAA has not flagged them all."""
FROST, SUMMER = 0, 250
"""TMIN is below the first on a frost day, and TMAX is above the second on a summer day."""
MOST_MISSING, LONGEST_GAP = 10, 4
"""By the WMO's rule, a month has no mean if it lacks more days than this in all, or in a row."""

# A .dly row
ROW_LENGTH, FIRST_VALUE, SHORTEST_ROW = 269, 21, 242
SHORTEST_CSV_ROW = 24

# A head: the integers that describe a row, whose readings lie in a separate array.
STATION = 0
"""The station's first 8 bytes."""
KEY = 1
"""The station's last 3 bytes, and above them the month."""
ELEMENT, DAY, LINE = 2, 3, 4
FLAGS = 5
"""This holds a CSV row's three flags, or a .dly row's start in the block and above that its length."""
HEAD = 6

# The state that a call leaves. After a fault, FROM and TO bound the text at fault.
LINES, ROWS, FROM, TO, SLOTS, SPANS = range(6)
MOST_COLUMNS = 64
STATE = SPANS + 2 * MOST_COLUMNS

# A CSV layout: the separator, the number of columns, and which holds what.
SEPARATOR, COLUMNS, IS_NOAA, ID_AT, DATE_AT, ELEMENT_AT, VALUE_AT, MFLAG_AT, QFLAG_AT, SFLAG_AT = range(10)

# What a call returns
FINE, FULL, CONFLICT, NOT_A_ROW, CUT_SHORT, TOO_LONG, BAD_VALUE, BAD_DATE, BAD_DAY, BAD_FLAG, DATE_ORDER = range(11)

# The records that `summaries` writes. Each starts with the station in 12 bytes, and a month in 4.
SPAN_FIELDS = [("station", "S12"), ("first", "<i4"), ("last", "<i4")]
"""A station in some files, with its first and last month there."""
RANGE_FIELDS = [*SPAN_FIELDS, *((name, "<i4") for name in ("t_range", "date", "tmax", "valid_days", "impossible"))]
"""The same, with its widest day if it has a valid one."""
FIRST, LAST, T_RANGE, DATE, HIGH, VALID_DAYS, IMPOSSIBLE, RANGE_SIZE = range(3, 11)
"""Places in that record, in 4-byte numbers."""

MONTH_FIELDS = [
    ("station", "S12"),
    *((name, "<i4") for name in ("month", "prcp_sum")),
    *((name, "<i2") for name in ("tmax_sum", "tmin_sum", "txx", "tnn", "rx1day")),
    ("dtr_sum", "<u2"),
    *((name, "u1") for name in ("tmax_days", "tmin_days", "prcp_days", "dtr_days")),
    *((name, "u1") for name in ("frost_days", "summer_days", "impossible", "complete")),
]
"""One month of a station, in tenths."""
MONTH_SIZE = 40
TMAX_COMPLETE, TMIN_COMPLETE, PRCP_COMPLETE, DTR_COMPLETE, EVERY_PRCP = 1, 2, 4, 8, 16
"""The bits of `complete`. The first four follow the WMO's rule, and the last says that no day lacks PRCP."""
