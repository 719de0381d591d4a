"""Decompressing ROOT's blocks, which is most of a first pass."""

import ctypes
import threading
import weakref

import deflate
import numpy as np
import uproot
from deflate import _deflate
from uproot.source.chunk import Chunk, Source
from uproot.source.cursor import Cursor

from contrib.query.arrays import Array

_HEADER = 9
_LARGEST_BLOCK = 0xFFFFFF
_LONGEST_MATCH = 258

# `deflate`'s Python functions return nothing if the output buffer is too small. libdeflate keeps the part that fits.
_library = ctypes.CDLL(_deflate.__file__)
_library.libdeflate_alloc_decompressor.restype = ctypes.c_void_p
_library.libdeflate_free_decompressor.argtypes = [ctypes.c_void_p]
_library.libdeflate_zlib_decompress.argtypes = [ctypes.c_void_p] * 6
_of_thread = threading.local()


class _Inflater:
    def __init__(self) -> None:
        self._state = _library.libdeflate_alloc_decompressor()
        if not self._state:
            raise MemoryError
        weakref.finalize(self, _library.libdeflate_free_decompressor, self._state).atexit = False

    def fill(self, room: Array, block: memoryview) -> bool:
        """Inflate as much as fits. Return whether that is the whole block, and its checksum is right."""
        stream = np.frombuffer(block[_HEADER:], np.uint8)
        inflate = _library.libdeflate_zlib_decompress
        return not inflate(self._state, stream.ctypes.data, len(stream), room.ctypes.data, len(room), None)


def _inflater() -> _Inflater:
    if not hasattr(_of_thread, "inflater"):
        _of_thread.inflater = _Inflater()
    inflater: _Inflater = _of_thread.inflater
    return inflater


class _Nowhere(Source):  # type: ignore[misc]
    """uproot's messages name the source of a block."""

    file_path = "this file"


def decompress(blocks: memoryview, size: int) -> Array:
    """Return the `size` bytes that ROOT stored. It stores bytes as they are if they do not shrink."""
    if len(blocks) == size:
        return np.frombuffer(blocks, np.uint8)
    if bytes(blocks[:2]) == b"ZL" and int.from_bytes(blocks[6:9], "little") == size:
        room = np.empty(size, np.uint8)
        if not _inflater().fill(room, blocks):
            raise ValueError("a compressed block is not valid, or its checksum does not match")
        return room
    chunk = Chunk.wrap(_Nowhere(), np.frombuffer(blocks, np.uint8))
    data: Array = uproot.compression.decompress(chunk, Cursor(0), {}, len(blocks), size).raw_data
    return data


def all_but(ending: Array, block: memoryview, size: int) -> Array | None:
    """Return what a zlib block of `size` bytes holds before `ending`, or None if that is not how it ends.

    The ending is not decompressed. The block's own checksum shows that it, and all before it, are right.
    """
    wanted = size - len(ending)
    if bytes(block[:2]) != b"ZL" or wanted < 0 or size > _LARGEST_BLOCK:
        return None
    room = np.empty(wanted + _LONGEST_MATCH, np.uint8)
    _inflater().fill(room, block)
    data = room[:wanted]
    checksum = deflate.adler32(ending.data, deflate.adler32(data.data))
    return data if checksum == int.from_bytes(block[-4:], "big") else None
