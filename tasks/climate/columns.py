"""Arrow columns from NumPy arrays, by their buffers: `pyarrow.array` would first spend 0.2 s importing pandas."""

import numpy as np
import pyarrow as pa


def numbers(values: np.ndarray, kind: pa.DataType | None = None, known: np.ndarray | None = None) -> pa.Array:
    buffers = [_validity(known), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(kind or pa.from_numpy_dtype(values.dtype), len(values), buffers)


def texts(values: np.ndarray, known: np.ndarray | None = None) -> pa.Array:
    """From an array of UTF-8 byte strings."""
    letters = np.ascontiguousarray(values).view(np.uint8)
    offsets = np.r_[0, np.cumsum(np.strings.str_len(values))].astype(np.int32)
    buffers = [_validity(known), pa.py_buffer(offsets), pa.py_buffer(letters[letters != 0])]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def _validity(known: np.ndarray | None) -> pa.Buffer | None:
    return None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))
