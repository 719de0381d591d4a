"""CSV files, as experiments publish them and as spreadsheets save them. pyarrow parses a whole file into memory."""

import collections
import csv
import gzip
import io
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from contrib.errors import UserError
from contrib.query import files
from contrib.query.arrays import Buffers
from contrib.query.arrow import arrow_buffers
from contrib.query.files import Bytes, NoTable, Table
from contrib.query.schema import Column, Schema

_SAMPLE_ROWS = 200
_COMMENT = "# "
_MISSING = ["", "na", "n/a", "#n/a", "null", "none"]
_INTEGER = r"^-?\d+$"
_FLOAT = r"^-?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_NUMBER_LIKE = r"^-?[\d.,'\pZ]*\d(e[-+]?\d+)?$"
_DECIMAL_COMMA = re.compile(r"[-+]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+|\d*,\d+[eE][-+]?\d+)")
"""A number whose comma cannot be one between thousands."""


class _Layout(NamedTuple):
    delimiter: str
    headings: list[str]
    header_line: int
    decimal_comma: bool


def _sample(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return the first rows, each with its line number. Leave out blank rows and Excel's `sep=` line."""
    reader = csv.reader(io.StringIO(text[: 1 << 20], newline=None), delimiter=delimiter)
    rows = []
    try:
        for row in itertools.islice(reader, _SAMPLE_ROWS):
            cells = [cell.strip().strip('"') for cell in row]
            if any(cells) and not cells[0].startswith("sep="):
                rows.append((reader.line_num, cells))
    except csv.Error:
        return []
    return rows


def _numbers_in(cells: list[str]) -> int:
    return sum(bool(re.fullmatch(_FLOAT, cell.replace(",", ".").lower())) for cell in cells)


def _without_comments(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """NumPy writes the header as a comment. So comments go only if the rest begins with headings above numbers."""
    rest = [row for row in rows if not row[1][0].startswith(_COMMENT)]
    if len(rest) > 1 and not _numbers_in(rest[0][1]) and _numbers_in(rest[1][1]):
        return rest
    return rows


def _header(rows: Sequence[tuple[int, list[str]]]) -> tuple[int, list[str]] | None:
    """Return the first row that is as wide and as full as the data. The rows above it are a title."""
    width = collections.Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    usual = statistics.median(sum(map(bool, cells)) for _, cells in rows if len(cells) == width)
    for line, cells in rows:
        if len(cells) != width:
            continue
        only_index_unnamed = not cells[0] and all(cells[1:])  # pandas writes this
        if only_index_unnamed or 2 * sum(map(bool, cells)) > usual:
            return None if 2 * _numbers_in(cells) > sum(map(bool, cells)) else (line, cells)
    return None


def _layout(text: str, file: str) -> _Layout:
    """Choose the delimiter that gives most rows the header's width."""
    candidates = []
    for delimiter in ";\t|,":
        rows = _without_comments(_sample(text, delimiter))
        header = _header(rows) if rows else None
        if header is None:
            continue
        line, headings = header
        data = [cells for number, cells in rows if number > line and len(cells) == len(headings)]
        if len(headings) == 1 and re.search(r"[;\t|,]", headings[0]):
            continue
        decimal_comma = any(_DECIMAL_COMMA.fullmatch(cell) for cells in data for cell in cells)
        candidates.append(((len(headings) > 1, len(data)), _Layout(delimiter, headings, line, decimal_comma)))
    if not candidates:
        raise UserError(f"{file}: no header was found. The first row must name every column.")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _cells(text: str, layout: _Layout, file: str) -> Any:
    """Return every line below the header as a row of text, so that a row's position gives its line."""
    problems = []

    def uneven(row: Any) -> str:
        if not row.text.strip(layout.delimiter + " \t") or row.text.startswith("#"):
            return "skip"
        problems.append(row)
        return "error"

    names = [str(number) for number in range(len(layout.headings))]
    reading = pyarrow.csv.ReadOptions(column_names=names, skip_rows=layout.header_line, use_threads=False)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=uneven
    )
    converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    try:
        return pyarrow.csv.read_csv(pa.BufferReader((text + "\n\n").encode()), reading, parsing, converting)
    except pa.ArrowInvalid:
        if not problems:
            raise
    row = problems[0]
    counts = f"has {row.actual_columns} cell(s), and the header has {row.expected_columns}"
    raise UserError(f"{file}, line {row.number}: `{row.text[:60]}` {counts}.")


def _matches(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, pattern)


class CsvTable(Table):
    slow_to_read = True

    def __init__(self, data: Bytes) -> None:
        self.file = data.location
        content = b"".join(data.read(start, start + (1 << 30)) for start in range(0, data.size, 1 << 30))
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        readings = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
        text = str(min(readings, key=lambda reading: reading.encoding == "cp1252"))  # nearly any bytes fit cp1252
        if not text.strip():
            raise NoTable(f"{self.file}: the file holds no rows.")
        self._layout = _layout(text, self.file)
        columns = [pc.utf8_trim_whitespace(column) for column in _cells(text, self._layout, self.file).columns]
        kept = self._data_rows(columns)
        self._lines = kept + self._layout.header_line + 1
        self.entries = len(kept)
        self._cells: dict[str, Any] = {}
        self._problems: dict[str, str] = {}
        self._values: dict[str, Any] = {}
        for number, (heading, column) in enumerate(zip(self._layout.headings, columns, strict=True), 1):
            if not heading and not pc.any(pc.not_equal(column, "")).as_py():
                continue
            name = heading.lstrip("# ") or f"column{number}"
            if name in self._cells:
                self._problems[name] = f"{self.file}: two columns are named {name!r}. Rename one."
            self._cells[name] = column.take(kept).combine_chunks()
        self.schema = Schema(self._cells, self._describe, self.file)

    @property
    def is_blank(self) -> bool:
        return not self.entries

    def _data_rows(self, columns: Sequence[Any]) -> Any:
        """Return the positions of the rows that are not blank, a comment, or the header again (as `cat` leaves it)."""
        blank = np.ones(len(columns[0]), bool)
        repeated = blank.copy()
        for heading, column in zip(self._layout.headings, columns, strict=True):
            blank &= np.asarray(pc.equal(column, ""))
            repeated &= np.asarray(pc.equal(column, heading))
        comment = np.asarray(pc.starts_with(columns[0], _COMMENT))
        return np.flatnonzero(~(blank | repeated | comment))

    def _describe(self, name: str) -> Column:
        values = self._values[name] = self._converted(name)
        if pa.types.is_string(values.type):
            return Column("uint8", (None,), text=True)
        return Column(np.dtype(values.type.to_pandas_dtype()).name)

    def _converted(self, name: str) -> Any:
        """Return a column as whole numbers, floats, conditions or text. A stray cell among numbers is a problem."""
        original = self._cells[name]
        if not self.entries:
            return original.cast(pa.float64())
        cells = pc.utf8_ltrim(pc.replace_substring(pc.utf8_lower(original), "\N{MINUS SIGN}", "-"), "+")
        if pc.all(pc.is_in(cells, pa.array(["true", "false"]))).as_py():
            return pc.equal(cells, "true")
        if pc.all(_matches(cells, _INTEGER)).as_py():
            for kind in (pa.int64(), pa.uint64()):
                try:
                    return cells.cast(kind)
                except pa.ArrowInvalid:
                    continue
        if self._layout.decimal_comma:  # a point is then between thousands, or a mistake, so it must not be read
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
        missing = pc.is_in(cells, pa.array(_MISSING))
        filled = pc.if_else(missing, "nan", cells)
        valid = _matches(filled, _FLOAT)
        if pc.all(valid).as_py():
            return filled.cast(pa.float64())
        if 2 * pc.sum(_matches(cells, _NUMBER_LIKE)).as_py() < pc.sum(pc.invert(missing)).as_py():
            return original
        row = pc.index(valid, False).as_py()
        mark = "comma" if self._layout.decimal_comma else "point"
        self._problems[name] = (
            f"{self.file}, line {self._lines[row]}: {original[row].as_py()!r:.60} in column {name!r} is not a number. "
            f"Write it with a decimal {mark}, and with no unit and no mark between thousands."
        )
        return pa.array([], pa.float64())

    def _boundaries(self) -> Iterable[int]:
        return range(0, self.entries, files.PART_ROWS)

    def row_bytes(self, name: str) -> float:
        return float(self._cells[name].nbytes / max(1, self.entries))

    def _read(self, names: Sequence[str], start: int, stop: int, step: int) -> Iterator[dict[str, Buffers]]:
        columns = {name: self.schema.require(name) for name in names}
        for name in names:
            if name in self._problems:
                raise UserError(self._problems[name])
        for first in range(start, stop, step):
            rows = slice(first, min(first + step, stop))
            yield {name: arrow_buffers(self._values[name][rows], [], column, name) for name, column in columns.items()}
