"""Turning the table's slots into records. Each function writes at most one record a slot, and returns their number.

They all take the same arguments, so that `sweep` can call any of them. Only the dates from `start` to `end` count.
"""

from tasks.climate import kernel_layout as m
from tasks.climate.kernel.text import Pointer, days_in, part

_NONE = -(1 << 62)


@part
def _is_good(reading: int) -> bool:
    return (reading != m.MISSING) & (reading & 1 == 0)


@part
def _is_temperature(reading: int) -> bool:
    return (reading >= 2 * m.COLDEST) & (reading <= 2 * m.HOTTEST)


@part
def _is_precipitation(reading: int) -> bool:
    return (reading >= 0) & (reading <= 2 * m.WETTEST) & (reading != 2 * m.NO_VALUE)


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
def _is_complete(present: int, count: int, length: int) -> bool:
    """`present` has a bit for each of the `count` days that have a value, in a month of `length` days."""
    gaps = ~present & (1 << length) - 1
    for _ in range(m.LONGEST_GAP):
        gaps &= gaps >> 1
    return (length - count <= m.MOST_MISSING) & (gaps == 0)


def month_totals(
    keys: Pointer, months: Pointer, slots: int, elements: int, start: int, end: int, records: Pointer
) -> int:
    """Write one record for each slot, without the values that are impossible. The elements are TMAX, TMIN and PRCP."""
    for slot in range(slots):
        month, first = keys[3 * slot + 1] >> 24, 3 * m.DAYS * slot
        high_sum = low_sum = rain_sum = range_sum = frost = summer = impossible = 0
        high_days = low_days = rain_days = range_days = high_bits = low_bits = rain_bits = 0
        hottest, coldest, wettest = 2 * m.COLDEST, 2 * m.HOTTEST, 0
        for day in range(m.DAYS):
            high, low, rain = months[first + day], months[first + m.DAYS + day], months[first + 2 * m.DAYS + day]
            inside = (start <= m.DAYS * month + day) & (m.DAYS * month + day <= end)
            gave_high, gave_low, gave_rain = inside & _is_good(high), inside & _is_good(low), inside & _is_good(rain)
            has_high, has_low = gave_high & _is_temperature(high), gave_low & _is_temperature(low)
            has_rain = gave_rain & _is_precipitation(rain)
            # Nobody can tell which of the two is wrong, so both go.
            in_order = not (has_high & has_low & (high < low))
            has_high &= in_order
            has_low &= in_order
            impossible += (gave_high != has_high) | (gave_low != has_low) | (gave_rain != has_rain)

            high_sum += high * has_high
            high_days += has_high
            high_bits |= has_high << day
            hottest = max(hottest, high if has_high else 2 * m.COLDEST)
            summer += has_high & (high > 2 * m.SUMMER)

            low_sum += low * has_low
            low_days += has_low
            low_bits |= has_low << day
            coldest = min(coldest, low if has_low else 2 * m.HOTTEST)
            frost += has_low & (low < 2 * m.FROST)

            rain_sum += rain * has_rain
            rain_days += has_rain
            rain_bits |= has_rain << day
            wettest = max(wettest, rain * has_rain)

            range_sum += (high - low) * (has_high & has_low)
            range_days += has_high & has_low

        length = days_in(month // 12, month % 12 + 1)
        complete = m.TMAX_COMPLETE * _is_complete(high_bits, high_days, length)
        complete |= m.TMIN_COMPLETE * _is_complete(low_bits, low_days, length)
        complete |= m.PRCP_COMPLETE * _is_complete(rain_bits, rain_days, length)
        complete |= m.DTR_COMPLETE * _is_complete(high_bits & low_bits, range_days, length)
        complete |= m.EVERY_PRCP * (rain_days == length)

        at = _put(records, m.MONTH_SIZE * slot, 8, keys[3 * slot])
        for number in (keys[3 * slot + 1] & 0xFFFFFF, month, rain_sum >> 1):
            at = _put(records, at, 4, number)
        for twice in (high_sum, low_sum, hottest, coldest, wettest, range_sum):
            at = _put(records, at, 2, twice >> 1)
        for number in (high_days, low_days, rain_days, range_days, frost, summer, impossible, complete):
            at = _put(records, at, 1, number)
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
