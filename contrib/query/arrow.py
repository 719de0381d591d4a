"""Arrow's arrays as plain buffers."""

from typing import Any

import numpy as np
import pyarrow as pa

from contrib.query.arrays import OFFSET, Array, Buffers, MissingValues
from contrib.query.schema import Column

TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def arrow_buffers(array: Any, fields: list[str], column: Column, name: str) -> Buffers:
    offsets: list[Array] = []
    while True:
        array = array.cast(pa.float64()) if pa.types.is_null(array.type) else getattr(array, "storage", array)
        if array.null_count and not (pa.types.is_floating(array.type) or pa.types.is_struct(array.type)):
            raise MissingValues(repr(name))
        if pa.types.is_struct(array.type):
            array = array.flatten()[array.type.get_field_index(fields.pop(0))]
        elif pa.types.is_map(array.type):
            array = pa.ListArray.from_arrays(array.offsets, array.values)
        elif pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        elif array.type in TEXT:
            _, edges, data = (array := array.cast(pa.binary())).buffers()
            edges = np.frombuffer(edges, OFFSET)[array.offset : array.offset + len(array) + 1]
            return Buffers(np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]], (*offsets, edges - edges[0]))
        elif hasattr(array.type, "value_type"):
            if not pa.types.is_fixed_size_list(array.type):
                edges = _numbers(array.offsets)
                offsets.append((edges - edges[0] if edges[0] else edges).astype(OFFSET, copy=False))
            array = array.flatten()
        else:
            return Buffers(_numbers(array).astype(column.dtype, copy=False), tuple(offsets))


def _numbers(array: Any) -> Array:
    """Return a NumPy array. Arrow's `to_numpy` imports pandas, so it is used only to turn nulls into NaN."""
    if array.null_count or not len(array):
        return np.asarray(array.to_numpy(zero_copy_only=False) if len(array) else ())
    if pa.types.is_boolean(array.type):
        bits = np.unpackbits(np.frombuffer(array.buffers()[1], np.uint8), bitorder="little")
        return bits[array.offset : array.offset + len(array)].view(bool)
    return np.from_dlpack(array)
