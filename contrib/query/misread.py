"""Branches that uproot misreads. Here they are parsed from the bytes of their entries."""

import struct
from typing import Any

import numpy as np
import uproot

from contrib.query.arrays import OFFSET, Array, Buffers, offsets_of
from contrib.query.schema import Column

_IS_REFERENCED = 1 << 4
_LONG_STRING = 255
"""A string starts with its length in one byte, or with this and then its length in four."""


def in_collection(branch: Any) -> bool:
    """Whether it is a member of the objects in a split TClonesArray or STL collection."""
    return branch.member("fType", none_if_missing=True) in (31, 41)


def column_of(branch: Any) -> Column | None:
    """Return the branch's type if it must be read here, and otherwise None."""
    if not branch.member("fEntryOffsetLen"):
        return None
    dims = (None,) if in_collection(branch) else ()
    streamer = branch.member("fStreamerType", none_if_missing=True)
    if streamer == uproot.const.kBits:
        return Column("uint32", dims)
    is_c_string = [leaf.classname for leaf in branch.member("fLeaves")] == ["TLeafC"]
    if is_c_string or (dims and streamer == uproot.const.kTString):
        return Column("uint8", (*dims, None), text=True)
    return None


def read(branch: Any, column: Column, start: int, stop: int) -> Buffers:
    """Return some entries. Raises ValueError if their bytes do not fit the type."""
    entries = branch.array(uproot.AsJagged(uproot.AsDtype("u1")), start, stop, array_cache=None).layout
    data = entries.content.data
    edges = entries.offsets.data.astype(np.int64)
    if (np.diff(edges) < 0).any() or edges[0] or edges[-1] != len(data):
        raise ValueError("its entries are out of order")
    if not column.text:
        bits, offsets = _object_bits(data, edges)
        return Buffers(bits, (offsets,) if in_collection(branch) else ())
    letters, letter_offsets, offsets = _strings(data, edges)
    if in_collection(branch):
        return Buffers(letters, (offsets, letter_offsets))
    return Buffers(letters, (letter_offsets[offsets],))


def _object_bits(data: Array, edges: Array) -> tuple[Array, Array]:
    """Return each TObject::fBits, and the entries' offsets. An object that a TRef points to has two more bytes."""
    bits = []
    starts = []
    position = 0
    while position < len(data):
        starts.append(position)
        bits.append(struct.unpack_from(">I", data.data, position)[0])
        position += 6 if bits[-1] & _IS_REFERENCED else 4
    return np.array(bits, np.uint32), np.searchsorted(starts, edges).astype(OFFSET)


def _strings(data: Array, edges: Array) -> tuple[Array, Array, Array]:
    """Return the letters, each string's first letter, and each entry's first string.

    uproot expects one string in each entry. But ROOT writes none for an empty `char*`, and one for each object of a
    collection. Each round of the loop takes the next string of every entry.
    """
    is_letter = np.ones(len(data), bool)
    starts = [edges[:0]]
    lengths = [edges[:0]]
    position, end = edges[:-1], edges[1:]
    while (has_more := position < end).any():
        position, end = position[has_more], end[has_more]
        length = data[position].astype(np.int64)
        is_long = length == _LONG_STRING
        long_lengths = position[is_long, np.newaxis] + np.arange(1, 5)
        length[is_long] = data[long_lengths].view(">u4")[:, 0]
        is_letter[position] = False
        is_letter[long_lengths] = False
        starts.append(position)
        lengths.append(length)
        position = position + np.where(is_long, 5, 1) + length
        if (position > end).any():
            raise ValueError("a string is longer than its entry")
    all_starts = np.concatenate(starts)
    order = np.argsort(all_starts, kind="stable")
    letter_offsets = offsets_of(np.concatenate(lengths)[order], OFFSET)
    return data[is_letter], letter_offsets, np.searchsorted(all_starts[order], edges).astype(OFFSET)
