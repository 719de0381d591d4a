"""The start of a result file, in a form that a page can hold: a picture, a table or text."""

import base64
import csv
import itertools
import os
from dataclasses import dataclass, field

_PICTURES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp", ".svg": "svg+xml"}
_TEXTS = {".yml", ".yaml", ".json", ".txt", ".md", ".tex"}
_LARGEST_PICTURE = 5_000_000
_ALL_PICTURES = 15_000_000
_ROWS, _COLUMNS, _CELL, _LINES, _TEXT = 20, 12, 120, 300, 30_000
_TABLE_BYTES = 1_000_000


@dataclass(frozen=True)
class Preview:
    picture: str = ""
    """A data URL. A browser runs no script in an SVG that is shown in this way."""
    rows: list[list[str]] = field(default_factory=list)
    text: str = ""
    note: str = ""


def _cell(value: object) -> str:
    if value is None:
        return ""
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _CELL else f"{text[:_CELL]}…"


def _table(rows: list[list[object]], length: int | None) -> Preview:
    """`length` is None for a table that goes on beyond the rows given."""
    if not rows:
        return Preview()
    width = max(map(len, rows))
    shown = rows[: _ROWS + 1]
    cuts = []
    if length is None:
        cuts.append(f"{len(shown) - 1} rows")
    elif length != len(shown) - 1:
        cuts.append(f"{len(shown) - 1} of {length:,} rows")
    if width > _COLUMNS:
        cuts.append(f"{_COLUMNS} of {width:,} columns")
    note = f"The first {' and '.join(cuts)}." if cuts else ""
    return Preview(rows=[list(map(_cell, row[:_COLUMNS])) for row in shown], note=note)


def _start(path: str, size: int) -> tuple[list[str], bool]:
    """Return a file's first lines, and whether they are all."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(size).splitlines(keepends=True)
        is_whole = not file.read(1)
    if not is_whole and len(lines) > 1:
        lines.pop()  # it was cut in the middle
    return lines, is_whole


def _delimited(path: str, delimiter: str) -> Preview:
    lines, whole = _start(path, _TABLE_BYTES)
    rows: list[list[object]] = [list(row) for row in csv.reader(lines, delimiter=delimiter) if row]
    return _table(rows, len(rows) - 1 if whole else None)


def _parquet(path: str) -> Preview:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        names = file.schema_arrow.names
        batches = itertools.islice(file.iter_batches(_ROWS, columns=names[:_COLUMNS]), 1)
        rows = [list(row.values()) for batch in batches for row in batch.to_pylist()]
        return _table([names, *rows], file.metadata.num_rows)


def _text(path: str) -> Preview:
    lines, whole = _start(path, _TEXT)
    return Preview(text="".join(lines[:_LINES]), note="" if whole and len(lines) <= _LINES else "Only the start.")


class Previewer:
    def __init__(self) -> None:
        self._room = _ALL_PICTURES

    def _picture(self, path: str, kind: str) -> Preview:
        if (size := os.path.getsize(path)) > min(_LARGEST_PICTURE, self._room):
            return Preview(note="Left out, to keep this report small.")
        self._room -= size
        with open(path, "rb") as file:
            return Preview(picture=f"data:image/{kind};base64,{base64.b64encode(file.read()).decode()}")

    def of(self, path: str) -> Preview:
        ending = os.path.splitext(path)[1].lower()
        try:
            if not os.path.isfile(path):
                return Preview()
            if ending in _PICTURES:
                return self._picture(path, _PICTURES[ending])
            if ending in (".csv", ".tsv"):
                return _delimited(path, "," if ending == ".csv" else "\t")
            if ending == ".parquet":
                return _parquet(path)
            return _text(path) if ending in _TEXTS else Preview()
        except Exception as error:  # one damaged file must not cost the whole report
            return Preview(note=f"It could not be read: {_cell(error)}")


def rank(path: str) -> int:
    """Pictures come first, and what cannot be shown comes last."""
    ending = os.path.splitext(path)[1].lower()
    if ending in _PICTURES:
        return 0
    return 1 if ending in {*_TEXTS, ".csv", ".tsv", ".parquet"} else 2
