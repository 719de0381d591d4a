"""Turning the table's slots into records. Each function writes at most one record a slot, and returns their number.

They all take the same arguments, so that `sweep` can call any of them. Only the dates from `start` to `end` count.
"""

from tasks.climate import kernel_layout as m
from tasks.climate.kernel.days import days_between, days_lower, highest, lowest, number_of, total
from tasks.climate.kernel.text import Pointer, days_in, part

_NONE = -(1 << 62)
_HUGE = 1 << 30


@part
def _is_good(reading: int) -> bool:
    return (reading != m.MISSING) & (reading & 1 == 0)


@part
def _is_temperature(reading: int) -> bool:
    return (reading >= 2 * m.COLDEST) & (reading <= 2 * m.HOTTEST)


@part
def _begin(keys: Pointer, slot: int, records: Pointer, out: int) -> None:
    """Write a slot's station and month as the first four numbers of a record."""
    station, key = keys[3 * slot], keys[3 * slot + 1]
    records[out], records[out + 1], records[out + 2] = station, station >> 32, key & 0xFFFFFF
    records[out + m.FIRST] = key >> 24


def widest_days(
    keys: Pointer, months: Pointer, slots: int, elements: int, start: int, end: int, records: Pointer
) -> int:
    """Write one record for each run of slots with one station. The elements are TMAX and TMIN."""
    count, out, station, rest, best_so_far = 0, 0, 0, -1, _NONE
    for slot in range(slots):
        month, first = keys[3 * slot + 1] >> 24, 2 * m.DAYS * slot
        if keys[3 * slot] != station or keys[3 * slot + 1] & 0xFFFFFF != rest:
            station, rest, best_so_far = keys[3 * slot], keys[3 * slot + 1] & 0xFFFFFF, _NONE
            out, count = m.RANGE_SIZE * count, count + 1
            _begin(keys, slot, records, out)
            records[out + m.LAST], records[out + m.T_RANGE] = month, -(1 << 31)
            records[out + m.DATE] = records[out + m.HIGH] = records[out + m.VALID_DAYS] = 0
            records[out + m.IMPOSSIBLE] = 0
        best, days, impossible = _NONE, 0, 0
        for day in range(m.DAYS):
            high, low, date = months[first + day], months[first + m.DAYS + day], m.DAYS * month + day
            valid = _is_good(high) & _is_good(low) & (start <= date) & (date <= end)
            # The largest of these is the widest range, and on a tie the earliest date.
            best = max(best, ((high - low) << 31) - date if valid else _NONE)
            days += valid
            impossible += valid & (not (_is_temperature(high) & _is_temperature(low) & (high >= low)))
        records[out + m.FIRST] = min(records[out + m.FIRST], month)
        records[out + m.LAST] = max(records[out + m.LAST], month)
        records[out + m.VALID_DAYS] += days
        records[out + m.IMPOSSIBLE] += impossible
        if best > best_so_far:
            best_so_far, date = best, -best & 0xFFFFFFFF
            records[out + m.T_RANGE], records[out + m.DATE] = -(-best >> 32), date
            records[out + m.HIGH] = months[first + date % m.DAYS] >> 1
    return count


@part
def _put(records: Pointer, at: int, size: int, number: int) -> int:
    """Write a number of `size` bytes, and return the place after it."""
    for byte in range(size):
        records[at + byte] = number >> 8 * byte
    return at + size


@part
def _is_complete(days: int, length: int) -> bool:
    """Say whether a month of this length has a mean, by the WMO's rule, if these days have values."""
    gaps = ~days & (1 << length) - 1
    missing: int = number_of(gaps)
    for _ in range(m.LONGEST_GAP):
        gaps &= gaps >> 1
    return (missing <= m.MOST_MISSING) & (gaps == 0)


@part
def _days_inside(month: int, start: int, end: int) -> int:
    first = min(max(start - m.DAYS * month, 0), m.DAYS)
    stop = min(max(end + 1 - m.DAYS * month, first), m.DAYS)
    return (1 << stop) - (1 << first)


@part
def _days_given(months: Pointer, at: int) -> int:
    missing = days_between(months, at, m.MISSING // 2, m.MISSING // 2)
    days: int = days_between(months, at, -_HUGE, _HUGE) & ~missing
    return days


def month_totals(
    keys: Pointer, months: Pointer, slots: int, elements: int, start: int, end: int, records: Pointer
) -> int:
    """Write one record for each slot, without the values that are impossible. The elements are TMAX, TMIN and PRCP."""
    for slot in range(slots):
        month = keys[3 * slot + 1] >> 24
        tmax = 3 * m.DAYS * slot
        tmin = tmax + m.DAYS
        prcp = tmin + m.DAYS

        inside = _days_inside(month, start, end)
        has_tmax = inside & days_between(months, tmax, m.COLDEST, m.HOTTEST)
        has_tmin = inside & days_between(months, tmin, m.COLDEST, m.HOTTEST)
        has_prcp = inside & days_between(months, prcp, 0, m.WETTEST)
        has_prcp &= ~days_between(months, prcp, m.NO_VALUE, m.NO_VALUE)
        # Nobody can tell which of the two is wrong, so both go.
        swapped = has_tmax & has_tmin & days_lower(months, tmax, tmin)
        has_tmax &= ~swapped
        has_tmin &= ~swapped
        has_both = has_tmax & has_tmin

        impossible = _days_given(months, tmax) & ~has_tmax
        impossible |= _days_given(months, tmin) & ~has_tmin
        impossible |= _days_given(months, prcp) & ~has_prcp
        frost = has_tmin & days_between(months, tmin, m.COLDEST, m.FROST - 1)
        summer = has_tmax & days_between(months, tmax, m.SUMMER + 1, m.HOTTEST)

        length = days_in(month // 12, month % 12 + 1)
        complete = m.TMAX_COMPLETE * _is_complete(has_tmax, length)
        complete |= m.TMIN_COMPLETE * _is_complete(has_tmin, length)
        complete |= m.PRCP_COMPLETE * _is_complete(has_prcp, length)
        complete |= m.DTR_COMPLETE * _is_complete(has_both, length)
        complete |= m.EVERY_PRCP * (number_of(has_prcp) == length)

        at = _put(records, m.MONTH_SIZE * slot, 8, keys[3 * slot])
        at = _put(records, at, 4, keys[3 * slot + 1] & 0xFFFFFF)
        at = _put(records, at, 4, month)
        at = _put(records, at, 4, total(months, prcp, has_prcp, 0))
        at = _put(records, at, 2, total(months, tmax, has_tmax, 0))
        at = _put(records, at, 2, total(months, tmin, has_tmin, 0))
        at = _put(records, at, 2, highest(months, tmax, has_tmax, m.COLDEST))
        at = _put(records, at, 2, lowest(months, tmin, has_tmin, m.HOTTEST))
        at = _put(records, at, 2, highest(months, prcp, has_prcp, 0))
        at = _put(records, at, 2, total(months, tmax, has_both, 0) - total(months, tmin, has_both, 0))
        for days in (has_tmax, has_tmin, has_prcp, has_both, frost, summer, impossible & inside):
            at = _put(records, at, 1, number_of(days))
        _put(records, at, 1, complete)
    return slots


def all_readings(
    keys: Pointer, months: Pointer, slots: int, elements: int, start: int, end: int, records: Pointer
) -> int:
    """Copy each slot. A reading that is flagged, or lies outside the dates, becomes MISSING."""
    size = elements * m.DAYS
    for slot in range(slots):
        out, first_date = (m.FIRST + 1 + size) * slot, m.DAYS * (keys[3 * slot + 1] >> 24)
        _begin(keys, slot, records, out)
        for place in range(size):
            reading, date = months[size * slot + place], first_date + place % m.DAYS
            counts = _is_good(reading) & (start <= date) & (date <= end)
            records[out + m.FIRST + 1 + place] = reading if counts else m.MISSING
    return slots
