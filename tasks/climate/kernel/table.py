"""Pairing TMAX with TMIN by station and month, and finding the widest day."""

from tasks.climate import kernel_layout as m
from tasks.climate.kernel.text import Pointer, address_of, types

_int, _long = types.int32, types.int64
_memmove = types.ExternalFunction("memmove", _long(_long, _long, _long))
_open = types.ExternalFunction("open", _int(_long, _int))
_read = types.ExternalFunction("read", _long(_int, _long, _long))
_close = types.ExternalFunction("close", _int(_int))
_parse_dly, _pair, _summarise = (
    types.ExternalFunction(f"ghcn_{name}", _long(*[_long] * count))
    for name, count in (("parse_dly", 9), ("pair", 10), ("summarise", 6))
)


def pair(
    heads: Pointer, readings: Pointer, row: int, rows: int, width: int, keys: Pointer, months: Pointer,
    index: Pointer, capacity: int, state: Pointer,
) -> int:  # fmt: skip
    """Enter rows of `width` readings into a hash table with a slot of TMAX and TMIN for each station and month.

    A slot's key also holds its place in the index. That tells live entries from old ones, so nothing is ever cleared.
    """
    slots, slot, code, mask = state[m.SLOTS], -1, m.FINE, 2 * capacity - 1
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
                for day in range(2 * m.DAYS):
                    months[2 * m.DAYS * slot + day] = m.MISSING
        first = (2 * slot + (heads[head + m.ELEMENT] == m.TMIN)) * m.DAYS + heads[head + m.DAY]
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


def summarise(keys: Pointer, months: Pointer, slots: int, start: int, end: int, summaries: Pointer) -> int:
    """A summary of the dates from `start` to `end` for each run of slots with one station.

    Gives their number. If that is 0, so is the first byte.
    """
    count, out, station, rest, summaries[0] = 0, 0, 0, -1, 0
    for slot in range(slots):
        month = keys[3 * slot + 1] >> 24
        if keys[3 * slot] != station or keys[3 * slot + 1] & 0xFFFFFF != rest:
            station, rest, out, count = keys[3 * slot], keys[3 * slot + 1] & 0xFFFFFF, 8 * count, count + 1
            summaries[out], summaries[out + 1], summaries[out + 2] = station, station >> 32, rest
            summaries[out + 3], summaries[out + 4], summaries[out + 5] = month, month, -(1 << 31)
            summaries[out + 6], summaries[out + 7] = 0, 0
        best, days = -(1 << 62), 0
        for day in range(m.DAYS):
            high, low = months[2 * m.DAYS * slot + day], months[(2 * slot + 1) * m.DAYS + day]
            date = m.DAYS * month + day
            valid = (high != m.MISSING) & (low != m.MISSING) & ((high | low) & 1 == 0) & (start <= date) & (date <= end)
            # The widest range is the largest of these, and the earliest date on a tie.
            best = max(best, ((high - low) << 31) - date if valid else -(1 << 62))
            days += valid
        summaries[out + 3], summaries[out + 4] = min(summaries[out + 3], month), max(summaries[out + 4], month)
        summaries[out + 7] += days
        if days and (summaries[out + 7] == days or best > (summaries[out + 5] << 32) - summaries[out + 6]):
            summaries[out + 5], summaries[out + 6] = -(-best >> 32), -best & 0xFFFFFFFF
    return count


def sweep(
    paths: Pointer, file: int, files: int, text: Pointer, heads: int, readings: int, keys: int, months: int,
    index: int, capacity: int, state: Pointer, start: int, end: int, summaries: int,
) -> int:  # fmt: skip
    """Summarise plain .dly files of one station each, up to the first file that is anything else. Gives its number.

    Nearly all of GHCN is such files. Going back to Python between them would keep threads waiting for the GIL.
    """
    while file < files:
        descriptor, state_at = _open(paths[file], 0), address_of(state)
        left, count, code, state[m.SLOTS] = 0, 1, int(descriptor < 0), 0
        while count and not code:
            count = _read(descriptor, address_of(text) + left, m.SWEPT_BLOCK - left)
            filled = stop = left + count
            while count and stop > 0 and text[stop - 1] != 10:
                stop -= 1
            code = (
                count < 0
                or (not stop and filled == m.SWEPT_BLOCK)
                or _parse_dly(address_of(text), 0, stop, 10, 0, 0, heads, readings, state_at) != 0
                or _pair(heads, readings, 0, state[m.ROWS], m.DAYS, keys, months, index, capacity, state_at) != 0
            )
            left = 0 if code else filled - stop
            _memmove(address_of(text), address_of(text) + filled - left, left)
        if descriptor >= 0:
            _close(descriptor)
        slots, state[m.SLOTS] = state[m.SLOTS], 0
        if code or _summarise(keys, months, slots, start, end, summaries + 32 * file) > 1:
            break
        file += 1
    return file
