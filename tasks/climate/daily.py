"""The observations themselves, as Arrow tables."""

import datetime
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tasks.climate import columns, table
from tasks.climate import kernel_layout as m
from tasks.climate.reducer import File
from tasks.climate.reduction import date_number
from tasks.climate.rows import Rows
from tasks.climate.streams import Opener
from tasks.climate.summaries import run_starts

_FLAGS = ("measurement", "quality", "source")
_BLANK = ord(" ")
_FULL = pa.schema(
    [
        ("station_id", pa.string()),
        *((name, pa.int32()) for name in ("year", "month")),
        ("element", pa.string()),
        *((name, pa.int32()) for name in ("day", "value")),
        *((name, pa.string()) for name in _FLAGS),
    ]
)
_COMPACT = pa.schema(
    [
        ("station_id", pa.dictionary(pa.int32(), pa.string())),
        ("date", pa.date32()),
        ("element", pa.dictionary(pa.int16(), pa.string())),
        ("value", pa.int32()),
        *((name, pa.dictionary(pa.int8(), pa.string())) for name in _FLAGS),
    ]
)


@dataclass(frozen=True)
class Selection:
    """Which observations are wanted, and in which form. With no elements or stations, all are wanted."""

    elements: Sequence[str]
    stations: Sequence[str]
    start: datetime.date
    end: datetime.date
    good: bool
    compact: bool

    @property
    def schema(self) -> pa.Schema:
        return _COMPACT if self.compact else _FULL


def read_observations(files: Sequence[File], selection: Selection) -> pa.Table:
    return pa.Table.from_batches(batches(files, selection), selection.schema)


def batches(files: Sequence[File], selection: Selection) -> Iterator[pa.RecordBatch]:
    rows = Rows(None, selection.elements)
    rows.open = Opener(files)
    for path, size in files:
        for count in filter(None, rows.read(path, size)):
            if batch := _batch(rows, count, selection):
                yield batch


def _batch(rows: Rows, count: int, selection: Selection) -> pa.RecordBatch | None:
    heads = rows.heads[:count]
    readings = rows.readings[: count * rows.width].reshape(count, rows.width)
    ids, elements = _text(heads, 0, 11), _text(heads, 8 * m.ELEMENT, 4)
    dates = (m.DAYS * (heads[:, m.KEY] >> 24) + heads[:, m.DAY])[:, None] + np.arange(rows.width)
    wanted = (readings != m.MISSING) & (dates >= date_number(selection.start)) & (dates <= date_number(selection.end))
    if selection.good:
        wanted &= readings & 1 == 0
    if selection.stations:
        wanted &= table.matching(ids, selection.stations)[0][:, None]
    row, offset = np.nonzero(wanted)
    if not len(row):
        return None
    dates, values = dates[row, offset], columns.numbers(readings[row, offset] >> 1)
    flags = _flags(rows, heads[row, m.FLAGS], offset)
    if selection.compact:
        data = [_coded(ids, row, np.int32), columns.dates(table.calendar_dates(dates)), _coded(elements, row, np.int16)]
        return pa.RecordBatch.from_arrays([*data, values, *map(_coded_flag, flags)], schema=_COMPACT)
    months, days = np.divmod(dates.astype(np.int32), m.DAYS)
    year, month, day = (columns.numbers(numbers) for numbers in (months // 12, months % 12 + 1, days + 1))
    data = [columns.ids(ids[row]), year, month, columns.ids(elements[row]), day, values]
    return pa.RecordBatch.from_arrays([*data, *(columns.ids(flag.view("S1")) for flag in flags)], schema=_FULL)


def _flags(rows: Rows, flags_at: np.ndarray, offset: np.ndarray) -> Iterable[np.ndarray]:
    """Return each of the three flags as an array of bytes."""
    if rows.width == 1:
        return [_printable((flags_at >> 8 * place).astype(np.uint8)) for place in range(3)]
    text, first = np.frombuffer(rows.text, np.uint8), m.FIRST_VALUE + 8 * offset + 5
    start, length = flags_at & 0xFFFFFFFF, flags_at >> 32
    # Stripping a row's trailing blanks may have taken its last flags.
    return [_printable(np.where(first + place < length, text[start + first + place], _BLANK)) for place in range(3)]


def _printable(letters: np.ndarray) -> np.ndarray:
    return np.where((letters >= 32) & (letters < 127), letters, ord("?")).astype(np.uint8, order="C")


def _text(heads: np.ndarray, start: int, width: int) -> np.ndarray:
    return _printable(heads.view(np.uint8)[:, start : start + width]).view(f"S{width}")[:, 0]


def _coded(texts: np.ndarray, row: np.ndarray, kind: type[np.integer]) -> pa.Array:
    starts = run_starts(texts)
    names, codes = np.unique(texts[starts], return_inverse=True)
    codes = np.repeat(codes.astype(kind), np.diff(starts, append=len(texts)))
    return pa.DictionaryArray.from_arrays(columns.numbers(codes[row]), columns.ids(names))


def _coded_flag(flags: np.ndarray) -> pa.Array:
    is_used = np.bincount(flags) > 0
    codes = (np.cumsum(is_used) - 1).astype(np.int8)
    names = np.flatnonzero(is_used).astype(np.uint8).view("S1")
    return pa.DictionaryArray.from_arrays(columns.numbers(codes[flags]), columns.ids(names))
