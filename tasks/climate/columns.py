"""Arrow columns to and from NumPy arrays, by their buffers.

`pyarrow.array` and `to_numpy` would first spend 0.2 s importing pandas.
"""

import numpy as np
import pyarrow as pa


def numbers(values: np.ndarray, kind: pa.DataType | None = None, known: np.ndarray | None = None) -> pa.Array:
    buffers = [_validity(known), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(kind or pa.from_numpy_dtype(values.dtype), len(values), buffers)


def dates(days: np.ndarray) -> pa.Array:
    """From an array of datetime64[D]."""
    return numbers(days.astype(np.int32), pa.date32())


def texts(values: np.ndarray, known: np.ndarray | None = None) -> pa.Array:
    """From an array of UTF-8 byte strings."""
    letters = np.ascontiguousarray(values).view(np.uint8)
    offsets = np.r_[0, np.cumsum(np.strings.str_len(values))].astype(np.int32)
    buffers = [_validity(known), pa.py_buffer(offsets), pa.py_buffer(letters[letters != 0])]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def ids(values: np.ndarray) -> pa.Array:
    """From an array of ASCII byte strings that all fill their width."""
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.itemsize
    return pa.Array.from_buffers(pa.string(), len(values), [None, pa.py_buffer(offsets), pa.py_buffer(values)])


def to_numpy(column: pa.Array, kind: type[np.number]) -> np.ndarray:
    """Convert an Arrow column to a NumPy array. A null becomes NaN."""
    validity, content = column.buffers()
    stop = column.offset + len(column)
    values = np.frombuffer(content or b"", kind, stop)
    if column.null_count:
        known = np.unpackbits(np.frombuffer(validity, np.uint8), count=stop, bitorder="little")
        values = np.where(known, values, np.nan)
    return values[column.offset :]


def _validity(known: np.ndarray | None) -> pa.Buffer | None:
    return None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))
