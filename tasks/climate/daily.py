"""Every observation of every element, as an Arrow table."""

import numpy as np
import pyarrow as pa

from tasks.climate import columns
from tasks.climate import kernel_layout as m
from tasks.climate.listing import required_listing
from tasks.climate.rows import Rows
from tasks.climate.streams import Opener

SCHEMA = pa.schema(
    [
        ("station_id", pa.string()),
        *((name, pa.int32()) for name in ("year", "month")),
        ("element", pa.string()),
        *((name, pa.int32()) for name in ("day", "value")),
        *((name, pa.string()) for name in ("measurement", "quality", "source")),
    ]
)


def read_observations(source: str) -> pa.Table:
    rows, files = Rows(None, everything=True), sorted(required_listing(source).sizes.items())
    rows.open = Opener(files)
    batches = [_batch(rows, count) for path, size in files for count in rows.read(path, size) if count]
    return pa.Table.from_batches(batches, SCHEMA)


def _batch(rows: Rows, count: int) -> pa.RecordBatch:
    readings = rows.readings[: count * rows.width].reshape(count, rows.width)
    row, offset = np.nonzero(readings != m.MISSING)
    heads = rows.heads[:count]
    key, flags_at = heads[row, m.KEY], heads[row, m.FLAGS]
    if rows.width == 1:
        flags = [(flags_at >> 8 * place).astype(np.uint8) for place in range(3)]
    else:
        # Stripping a row's trailing blanks may have taken its last flags.
        text, first = np.frombuffer(rows.text, np.uint8), m.FIRST_VALUE + 8 * offset + 5
        start, length = flags_at & 0xFFFFFFFF, flags_at >> 32
        flags = [np.where(first + place < length, text[start + first + place], 32) for place in range(3)]
    letters = heads.view(np.uint8)
    year, month = np.divmod(key >> 24, 12)
    return pa.RecordBatch.from_arrays(
        [
            _fixed(letters[:, :11], row),
            *(columns.numbers(values.astype(np.int32)) for values in (year, month + 1)),
            _fixed(letters[:, 8 * m.ELEMENT : 8 * m.ELEMENT + 4], row),
            columns.numbers((heads[row, m.DAY] + offset + 1).astype(np.int32)),
            columns.numbers(readings[row, offset] >> 1),
            *(_fixed(flag[:, None], slice(None)) for flag in flags),
        ],
        schema=SCHEMA,
    )


def _fixed(letters: np.ndarray, chosen: np.ndarray | slice) -> pa.Array:
    """Text of one width. A byte that is not printable ASCII becomes a question mark."""
    clean = np.where((letters >= 32) & (letters < 127), letters, ord("?")).astype(np.uint8, order="C")
    return columns.texts(clean.view(f"S{letters.shape[1]}")[chosen, 0])
