"""Gathering rows by station and month, and doing that for many files without going back to Python."""

from tasks.climate import kernel_layout as m
from tasks.climate.kernel.text import Pointer, address_of, call_summary, place_among, types

_int, _long = types.int32, types.int64
_memmove = types.ExternalFunction("memmove", _long(_long, _long, _long))
_open = types.ExternalFunction("open", _int(_long, _int))
_read = types.ExternalFunction("read", _long(_int, _long, _long))
_close = types.ExternalFunction("close", _int(_int))
_parse_dly = types.ExternalFunction("ghcn_parse_dly", _long(*[_long] * 9))
_gather = types.ExternalFunction("ghcn_gather", _long(*[_long] * 11))


def gather(
    heads: Pointer, readings: Pointer, row: int, rows: int, width: int, wanted: Pointer, keys: Pointer, months: Pointer,
    index: Pointer, capacity: int, state: Pointer,
) -> int:  # fmt: skip
    """Enter rows of `width` readings into a hash table with a slot for each station and month.

    A slot's key also holds its place in the index. That tells live entries from old ones, so nothing is ever cleared.
    """
    slots, slot, code, mask = state[m.SLOTS], -1, m.FINE, 2 * capacity - 1
    slot_size = wanted[0] * m.DAYS
    while row < rows:
        head = row * m.HEAD
        station, key, is_new = heads[head + m.STATION], heads[head + m.KEY], False
        if slot < 0 or keys[3 * slot] != station or keys[3 * slot + 1] != key:
            mixed = (station ^ station >> 29 ^ (key & 0xFFFFFF) << 7) * 0x2545F4914F6CDD1D
            mixed = (mixed ^ mixed >> 32) * 0x2545F4914F6CDD1D
            place = ((mixed >> 40) + (key >> 24)) & mask  # a station's months are neighbours, for the cache
            while True:
                slot = index[place] + 0
                is_new = slot >= slots or keys[3 * slot + 2] != place
                if is_new or (keys[3 * slot] == station and keys[3 * slot + 1] == key):
                    break
                place = (place + (mixed >> 20 | 1)) & mask
            if is_new and slots == capacity:
                code = m.FULL
                break
            if is_new:
                slot, slots = slots, slots + 1
                index[place], keys[3 * slot], keys[3 * slot + 1], keys[3 * slot + 2] = slot, station, key, place
                for day in range(slot_size):
                    months[slot_size * slot + day] = m.MISSING
        first = slot_size * slot + m.DAYS * place_among(wanted, heads[head + m.ELEMENT]) + heads[head + m.DAY]
        clashes = 0
        for day in range(width):
            old, new = months[first + day], readings[row * width + day]
            # Two flagged readings are both dropped, whatever their values.
            clashes |= (old != m.MISSING) & (new != m.MISSING) & (old != new) & (old & new & 1 == 0)
            months[first + day] = new if old == m.MISSING else old
        if clashes:
            code = m.CONFLICT
            break
        row += 1
    state[m.ROWS], state[m.SLOTS] = row, slots
    return code


def sweep(
    paths: Pointer, file: int, files: int, text: Pointer, heads: int, readings: int, wanted: Pointer, keys: int,
    months: int, index: int, capacity: int, state: Pointer, summary: int, start: int, end: int, records: int,
    record_size: int, room: int, ends: Pointer,
) -> int:  # fmt: skip
    """Summarise plain .dly files one by one, and return the number of the first file that is not done.

    It stops at a file that is anything else, or once it has written `room` records. `ends` gets the number of records
    so far after each file. Going back to Python between the files would keep threads waiting for the GIL.
    """
    state_at, wanted_at, text_at, written = address_of(state), address_of(wanted), address_of(text), 0
    while file < files and written < room:
        descriptor = _open(paths[file], 0)
        left, count, failed, state[m.SLOTS] = 0, 1, descriptor < 0, 0
        while count and not failed:
            count = _read(descriptor, text_at + left, m.SWEPT_BLOCK - left)
            filled = stop = left + count
            while count and stop > 0 and text[stop - 1] != 10:
                stop -= 1
            failed = count < 0 or (not stop and filled == m.SWEPT_BLOCK)
            failed = failed or _parse_dly(text_at, 0, stop, 10, wanted_at, 0, heads, readings, state_at) != 0
            if not failed:
                rows = state[m.ROWS]
                code = _gather(heads, readings, 0, rows, m.DAYS, wanted_at, keys, months, index, capacity, state_at)
                failed = code != m.FINE
            left = 0 if failed else filled - stop
            _memmove(text_at, text_at + filled - left, left)
        if descriptor >= 0:
            _close(descriptor)
        slots, state[m.SLOTS] = state[m.SLOTS], 0
        if failed:
            break
        written += call_summary(summary, (keys, months, slots, wanted[0], start, end, records + record_size * written))
        ends[file] = written
        file += 1
    return file
