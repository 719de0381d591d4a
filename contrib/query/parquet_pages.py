"""Lists of numbers, read straight from Parquet's pages.

Arrow spends two thirds of its time on the levels that say where each list starts. Here a collection's columns share
that work. Whatever is unusual, such as a null, raises `Unusual`, and is left to Arrow.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import deflate
import numpy as np
import pyarrow as pa

from contrib.query.arrays import OFFSET, Array, Buffers
from contrib.query.cache import Cache
from contrib.query.files import Bytes

_NUMBERS = {"FLOAT": "<f4", "DOUBLE": "<f8", "INT32": "<i4", "INT64": "<i8"}
_CODECS = ("UNCOMPRESSED", "ZSTD", "SNAPPY", "GZIP")
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RUNS, _RUNS_DICTIONARY = 0, 2, 3, 8

_UNPACK = """
def kernel(size, count, width, unused, state, data, out):
    at = 0
    done = 0
    while done < count:
        header = 0
        for shift in range(0, 35, 7):
            if at >= size: return 1
            header |= (data[at] & 127) << shift
            at += 1
            if data[at - 1] < 128: break
        length = (header >> 1) * (8 if header & 1 else 1)
        length = length if length < count - done else count - done
        used = (length * width + 7) >> 3 if header & 1 else (width + 7) >> 3
        if at + used > size: return 1
        step = width * (header & 1)
        for number in range(0, length):
            byte = at + (number * step >> 3)
            out[done + number] = (WORD) >> (number * step & 7) & ((1 << width) - 1)
        at += used
        done += length
    return 0
"""
"""Parquet's mix of repeated values and packed bits. A repeated value is packed bits with a step of 0."""
_WIDE_WORD = " | ".join(f"data[byte + {number}] << {8 * number}" for number in range(5))
_STARTS = """
def kernel(count, full, empty, unused, state, repetition, definition, starts):
    lists = 0
    values = 0
    nulls = 0
    for at in range(0, count):
        starts[lists] = values
        lists += repetition[at] == 0
        values += definition[at] == full
        nulls += (definition[at] != full) & (definition[at] != empty)
    state[0] = lists
    state[1] = values
    return nulls
"""


class Unusual(Exception):
    pass


class ListColumn(NamedTuple):
    number: int
    dtype: str
    full: int
    """The definition level of a value."""
    empty: int
    """The definition level of an empty list."""


def _run(source: str, numbers: tuple[int, ...], *arrays: Array) -> Array:
    from contrib.query.kernels import compiled

    state = np.zeros(2, np.int64)
    if compiled(source, [array.dtype.name for array in arrays], Cache("", 0))((*numbers, 0), (state, *arrays)):
        raise Unusual
    return state


def _unpacked(data: bytes, count: int, width: int, dtype: str) -> Array:
    if width > 31:
        raise Unusual
    out = np.empty(count, dtype)
    word = "data[byte]" if width in (1, 2, 4, 8) else _WIDE_WORD
    _run(_UNPACK.replace("WORD", word), (len(data), count, width), np.frombuffer(data + bytes(8), np.uint8), out)
    return out


class _Thrift:
    """Reads the compact encoding in which a page's header is stored."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    def _byte(self) -> int:
        self.position += 1
        return self._data[self.position - 1]

    def _unsigned(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise Unusual

    def struct(self) -> dict[int, Any]:
        """Return its numbers and structs by their field's number."""
        fields: dict[int, Any] = {}
        field = 0
        while byte := self._byte():
            step, kind = divmod(byte, 16)
            field += step
            if not step or kind not in (1, 2, 5, 6, 8, 12):
                raise Unusual
            if kind in (1, 2):
                fields[field] = kind == 1
            elif kind in (5, 6):
                number = self._unsigned()
                fields[field] = number >> 1 ^ -(number & 1)
            elif kind == 8:  # bytes, which only statistics hold
                length = self._unsigned()
                self.position += length
            else:
                fields[field] = self.struct()
        return fields


class _Page(NamedTuple):
    values: memoryview
    encoding: int = _PLAIN
    levels: tuple[int, bytes, bytes] | None = None
    """Their number, the repetition levels and the definition levels. A dictionary has none."""


def _decompressed(stored: memoryview, size: int, codec: str) -> memoryview:
    if not size or codec == "UNCOMPRESSED":
        return stored[:size]
    return memoryview(pa.decompress(stored, size, codec.lower())).cast("B")


def _page(header: dict[int, Any], stored: memoryview, codec: str) -> _Page:
    """The numbers are those of the fields in Parquet's PageHeader, DataPageHeader and DataPageHeaderV2."""
    kind, size = header[1], header[2]
    if kind == _DICTIONARY_PAGE:
        return _Page(_decompressed(stored, size, codec))
    if kind == _DATA_PAGE_V2:  # its levels are not compressed
        own = header[8]
        middle, end = own[6], own[6] + own[5]
        values = _decompressed(stored[end:], size - end, codec if own.get(7, True) else "UNCOMPRESSED")
        return _Page(values, own[4], (own[1], bytes(stored[:middle]), bytes(stored[middle:end])))
    if kind != _DATA_PAGE or not header[5][3] == header[5][4] == _RUNS:
        raise Unusual
    page = _decompressed(stored, size, codec)
    middle = 4 + int.from_bytes(page[:4], "little")
    end = middle + 4 + int.from_bytes(page[middle : middle + 4], "little")
    return _Page(page[end:], header[5][2], (header[5][1], bytes(page[4:middle]), bytes(page[middle + 4 : end])))


def _pages(stored: bytes, chunk: Any) -> Iterator[_Page]:
    """Give the pages of one column of a row group."""
    headers = _Thrift(stored)
    while headers.position < len(stored):
        header = headers.struct()
        size, stored_size, checksum = header[2], header[3], header.get(4)
        if stored_size < 0 or not 0 <= size <= chunk.total_uncompressed_size:
            raise Unusual
        page = memoryview(stored)[headers.position : headers.position + stored_size]
        headers.position += stored_size
        if checksum is not None and deflate.crc32(page) != checksum & 0xFFFFFFFF:
            raise ValueError("a page's checksum does not match")
        yield _page(header, page, chunk.compression)


class RowGroup:
    def __init__(self, data: Bytes, metadata: Any) -> None:
        self._data = data
        self._metadata = metadata
        self._starts: dict[tuple[Any, ...], tuple[Array, int]] = {}

    def _list_starts(self, levels: tuple[int, bytes, bytes], column: ListColumn) -> tuple[Array, int]:
        """Return where each of a page's lists starts, and the number of its values."""
        key = (levels, column.full, column.empty)
        if key not in self._starts:
            count = levels[0]
            repetition = _unpacked(levels[1], count, 1, "uint8")
            definition = _unpacked(levels[2], count, column.full.bit_length(), "uint8")
            starts = np.empty(count, OFFSET)
            lists, values = _run(_STARTS, (count, column.full, column.empty), repetition, definition, starts)
            self._starts[key] = starts[:lists], int(values)
        return self._starts[key]

    def read(self, column: ListColumn) -> Buffers:
        chunk = self._metadata.column(column.number)
        if chunk.physical_type not in _NUMBERS or chunk.compression not in _CODECS:
            raise Unusual
        stored_type = _NUMBERS[chunk.physical_type]
        first = chunk.dictionary_page_offset or chunk.data_page_offset
        dictionary = np.empty(0, stored_type)
        contents: list[Array] = []
        offsets: list[Array] = []
        total = 0
        stored = self._data.read(first, first + chunk.total_compressed_size)
        for page in _pages(stored, chunk):
            if page.levels is None:
                dictionary = np.frombuffer(page.values, stored_type)
                continue
            if not 0 <= page.levels[0] <= chunk.num_values:
                raise Unusual
            starts, count = self._list_starts(page.levels, column)
            if page.encoding == _PLAIN:
                contents.append(np.frombuffer(page.values, stored_type, count))
            elif page.encoding not in (_PLAIN_DICTIONARY, _RUNS_DICTIONARY):
                raise Unusual
            elif count:
                width = page.values[0]
                contents.append(dictionary.take(_unpacked(bytes(page.values[1:]), count, width, "int32")))
            offsets.append(starts + total)
            total += count
        joined = np.concatenate([*offsets, np.array([total], OFFSET)])
        if len(joined) != self._metadata.num_rows + 1 or joined[0]:
            raise Unusual
        return Buffers(np.concatenate([dictionary[:0], *contents], dtype=column.dtype, casting="unsafe"), (joined,))
