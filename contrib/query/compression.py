"""Decompressing ROOT's blocks, which is most of a first pass."""

import contextlib
import functools
from collections.abc import Callable

import numpy as np
import uproot
from imagecodecs import DeflateError, LzmaError, deflate_adler32, deflate_crc32, deflate_decode, lzma_decode

from contrib.query.arrays import Array

_HEADER = 9
_LARGEST_BLOCK = 0xFFFFFF
_LONGEST_MATCH = 258
_XZ_WITH_CRC32 = b"\x00\x01YZ"


def _whole(decode: Callable[..., Array], data: Array, size: int) -> Array:
    """With no byte to spare, liblzma would stop short of the checksum."""
    return decode(data, out=np.empty(size + 1, np.uint8))


# Each is twice as fast as uproot's own choice. What this process writes is compressed as before.
uproot.compression._decompress_ZLIB.decompress = functools.partial(_whole, deflate_decode)
uproot.compression._decompress_LZMA.decompress = functools.partial(_whole, lzma_decode)


def all_but(ending: Array, block: memoryview, size: int) -> Array | None:
    """What a block of `size` bytes holds before `ending`, or None if that is not how it ends.

    The ending is not decompressed. The block's own checksum shows that it, and all before it, are right.
    """
    if not len(ending) <= size <= _LARGEST_BLOCK:
        return None
    if block[:2] == b"ZL":
        decode, checksum, stored = deflate_decode, deflate_adler32, int.from_bytes(block[-4:])
    elif block[:2] == b"XZ" and block[-4:] == _XZ_WITH_CRC32:
        index = -12 - 4 * (int.from_bytes(block[-8:-4], "little") + 1)
        decode, checksum, stored = lzma_decode, deflate_crc32, int.from_bytes(block[index - 4 : index], "little")
    else:
        return None
    room = np.empty(size - len(ending) + _LONGEST_MATCH, np.uint8)
    with contextlib.suppress(DeflateError, LzmaError):  # libdeflate's way of saying that the room is full
        decode(block[_HEADER:], out=room)
    data = room[:-_LONGEST_MATCH]
    return data if checksum(ending, checksum(data)) == stored else None
