"""Reading a sheet as people save it: with any usual separator, a title above the header, or empty rows."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from contrib.errors import UserError

MAX_BYTES = 64 << 20
_SEPARATORS = ",;\t|"
_LONGEST_TITLE = 50


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet(NamedTuple):
    headings: list[str]
    """As they are written."""
    key: int
    """The position of the key's column."""
    rows: list[Row]


def simplified(heading: str) -> str:
    """ "Sample ID" and "sample_id" name the same column."""
    return re.sub(r"[\W_]", "", heading.casefold())


def read_table(data: bytes, name: str, key: str | Sequence[str]) -> Sheet:
    """Parse a sheet. Its header is the first row with a column called `key`, which may be a list of spellings."""
    from charset_normalizer import from_bytes

    if len(data) > MAX_BYTES:
        raise UserError(f"{name}: larger than {MAX_BYTES >> 20} MB, the limit for a sheet.")
    spellings = [key] if isinstance(key, str) else list(key)
    text = str(from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best())
    readings = [_read(text, separator, spellings) for separator in _SEPARATORS]
    sheets = [sheet for sheet in readings if sheet]
    if not sheets:
        raise UserError(f"{name}: found no header with the column {spellings[0]}. Save the sheet as CSV.")
    return max(sheets, key=lambda sheet: len(sheet.headings))


def _read(text: str, separator: str, spellings: list[str]) -> Sheet | None:
    wanted = set(map(simplified, spellings))
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:
        return None
    rows = [row for row in rows if any(row.cells)]
    headers = [row for row in rows[:_LONGEST_TITLE] if any(_is_key(cell, wanted) for cell in row.cells)]
    if not headers:
        return None
    header = max(headers, key=lambda row: sum(map(bool, row.cells)))  # a title may consist of the key's name
    key = next(index for index, cell in enumerate(header.cells) if _is_key(cell, wanted))
    below = [row for row in rows if row.line > header.line and row.cells != header.cells]
    return Sheet(header.cells, key, [row for row in below if not row.cells[0].startswith(("#", "```"))])


def _is_key(cell: str, wanted: set[str]) -> bool:
    return simplified(cell) in wanted and not re.search("[,;\t|]", cell)


def rows_by_key(data: bytes, name: str, key: str, *, repeated: bool) -> dict[str, object]:
    """Return each key's row as a dict. With `repeated`, return a list of rows for each key."""
    sheet = read_table(data, name, key)
    columns = [simplified(heading) for heading in sheet.headings if heading]
    if len(set(columns)) < len(columns):
        twice = next(heading for heading in sheet.headings if columns.count(simplified(heading)) > 1)
        raise UserError(f"{name}: two columns are called {twice}. Rename one.")
    rows: dict[str, list[dict[str, str]]] = {}
    for line, cells in sheet.rows:
        if any(cells[len(sheet.headings) :]):
            raise UserError(f"{name}, line {line}: it has more cells than the header. Put quotes round a cell's text.")
        padded = cells + [""] * (len(sheet.headings) - len(cells))
        if not padded[sheet.key]:
            raise UserError(f"{name}, line {line}: it has no {key}.")
        if padded[sheet.key] in rows and not repeated:
            raise UserError(f"{name}, line {line}: {key} {padded[sheet.key]} is given twice.")
        row = {heading: cell for heading, cell in zip(sheet.headings, padded, strict=False) if heading}
        rows.setdefault(padded[sheet.key], []).append(row)
    return {value: group if repeated else group[0] for value, group in rows.items()}
