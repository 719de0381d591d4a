"""Telling from its first lines how a text is laid out: as .dly rows, or as NOAA's by-station and by-year CSV."""

import codecs
import csv
import itertools
import re
from typing import NamedTuple

from contrib import UserError
from tasks.climate import kernel_layout

_LONGEST_PREAMBLE = 50
_DLY_ROW = re.compile(rb"[\w-]{11}[^,;\t|]{6}\w{4}").match
_SHIPPED_CSV_ROW = re.compile(rb"\w{11},\d{8},[\w,-]*\n").match
_CSV_ROW = re.compile(r'\s*"?[\w-]{11}"? *([,;\t|])\s*"?\d').match
_DAMAGED_ROW = re.compile(rb'\d(TMAX|TMIN|PRCP)|[,;\t|][ "]*(TMAX|TMIN|PRCP)[ "]*[,;\t|]', re.IGNORECASE).search
"""A row of observations with a fault in it, which must not be skipped as a title."""
_NAMES = (
    ("id", "station", "stationid", "ghcnid", "ghcndid"),
    ("date", "yearmonthday", "yyyymmdd"),
    ("element", "elem", "datatype"),
    ("datavalue", "value"),
    ("mflag", "measurement", "measurementflag"),
    ("qflag", "quality", "qualityflag"),
    ("sflag", "source", "sourceflag"),
)


class Layout(NamedTuple):
    start: int = 0
    """Where the rows begin, after `lines` lines of title and header."""
    lines: int = 0
    newline: bytes = b"\n"
    csv: tuple[int, ...] = ()
    """As in `kernel_layout`, or empty for .dly rows."""


def _without_header(separator: str) -> tuple[int, ...]:
    return ord(separator), len(_NAMES) + 1, True, *range(len(_NAMES))


_AS_SHIPPED, _CSV_AS_SHIPPED = Layout(), Layout(csv=_without_header(","))


def layout_of(place: str, text: bytearray, size: int) -> Layout:
    if size > kernel_layout.ROW_LENGTH and text[kernel_layout.ROW_LENGTH] == 10 and _DLY_ROW(text):
        return _AS_SHIPPED
    if _SHIPPED_CSV_ROW(text, 0, size):
        return _CSV_AS_SHIPPED
    opening = bytes(text[: min(size, 1 << 15)])
    if opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UserError(f"{place} is saved as UTF-16. Save it as UTF-8 or plain text.")
    if opening.startswith(b"\x28\xb5\x2f\xfd"):
        raise UserError(f"{place} is compressed by Zstandard. Unpack it, or pack it with gzip, bzip2 or xz.")
    start = len(codecs.BOM_UTF8) if opening.startswith(codecs.BOM_UTF8) else 0
    newline = b"\r" if b"\r" in opening and b"\n" not in opening else b"\n"
    lines = opening[start:].split(newline)
    filled = ((number, line) for number, line in enumerate(lines) if line.strip(b' \t\r,;"'))
    for number, line in itertools.islice(filled, _LONGEST_PREAMBLE):
        if line.lstrip().startswith(b"<"):
            raise UserError(f"{place}, line {number + 1}: this is an HTML or XML page, not data. Download it again.")
        said = line.decode(errors="replace")
        if columns := _header(f"{place}, line {number + 1}", said):
            return Layout(start + sum(len(line) + 1 for line in lines[: number + 1]), number + 1, newline, columns)
        if row := _CSV_ROW(said):
            columns = _without_header(row[1])
            return Layout(start + sum(len(line) + 1 for line in lines[:number]), number, newline, columns)
        if _DLY_ROW(line) or _DAMAGED_ROW(line):
            break
    return Layout(start, 0, newline)


def _header(place: str, line: str) -> tuple[int, ...]:
    separator = max(",;\t|", key=line.count)
    fields = next(csv.reader([line.replace("\r", "")], delimiter=separator, skipinitialspace=True))
    names = [re.sub(r"[^a-z]", "", field.lower()) for field in fields]
    found = [[column for column, name in enumerate(names) if name in spellings] for spellings in _NAMES]
    station, date, element, value, _, quality, _ = found
    if not (station and date):
        return ()
    if not (element and value):
        raise UserError(
            f"{place}: this CSV lacks an ELEMENT or a DATA_VALUE column. "
            "Use NOAA's by_station or by_year files, which have a row for each element and day."
        )
    if not quality:
        raise UserError(f"{place}: this CSV has no Q_FLAG column, so values that failed NOAA's checks cannot be told.")
    if twice := next((columns for columns in found if len(columns) > 1), None):
        raise UserError(f"{place}: the columns {fields[twice[0]]!r} and {fields[twice[1]]!r} mean the same.")
    columns = [columns[0] if columns else -1 for columns in found]
    if max(columns) >= kernel_layout.MOST_COLUMNS:
        raise UserError(f"{place}: the data must lie within the first {kernel_layout.MOST_COLUMNS} columns.")
    return ord(separator), len(fields), columns == [*range(len(_NAMES))] and len(fields) > len(_NAMES), *columns
