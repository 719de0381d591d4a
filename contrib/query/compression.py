"""Decompressing ROOT's blocks, which is most of a first pass."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np
import uproot

from contrib.query.arrays import Array

_codecs: Any = imagecodecs
"""Its type hints leave out arrays, which it takes."""
_HEADER = 9
_LARGEST_BLOCK = 0xFFFFFF
_LONGEST_MATCH = 258
_XZ_WITH_CRC32 = b"\x00\x01YZ"


def _whole(decode: Callable[..., Array], data: Array, size: int) -> Array:
    """With no byte to spare, liblzma would stop short of the checksum."""
    return decode(data, out=np.empty(size + 1, np.uint8))


# Each is twice as fast as uproot's own choice. What this process writes is compressed as before.
uproot.compression._decompress_ZLIB.decompress = functools.partial(_whole, _codecs.deflate_decode)
uproot.compression._decompress_LZMA.decompress = functools.partial(_whole, _codecs.lzma_decode)


def all_but(ending: Array, block: memoryview, size: int) -> Array | None:
    """What a block of `size` bytes holds before `ending`, or None if that is not how it ends.

    The ending is not decompressed. The block's own checksum shows that it, and all before it, are right.
    """
    if not len(ending) <= size <= _LARGEST_BLOCK:
        return None
    if (kind := block[:2].tobytes()) == b"ZL":
        decode, checksum, stored = _codecs.deflate_decode, _codecs.deflate_adler32, block[-4:].tobytes()
    elif kind == b"XZ" and block[-4:].tobytes() == _XZ_WITH_CRC32:
        index = -12 - 4 * (int.from_bytes(block[-8:-4], "little") + 1)
        decode, checksum, stored = _codecs.lzma_decode, _codecs.deflate_crc32, block[index - 4 : index].tobytes()[::-1]
    else:
        return None
    room = np.empty(size - len(ending) + _LONGEST_MATCH, np.uint8)
    with contextlib.suppress(
        _codecs.DeflateError, _codecs.LzmaError
    ):  # libdeflate's way of saying that the room is full
        decode(block[_HEADER:], out=room)
    data = room[:-_LONGEST_MATCH]
    return data if checksum(ending, checksum(data)) == int.from_bytes(stored) else None
