"""Random observations, the ways of writing them, and a plain reference for what they should give."""

import calendar
import datetime
import gzip
import io
import tarfile

import pyarrow.parquet

from contrib.clusters.dask.pool import Threads
from tasks.climate.listing import required_listing
from tasks.climate.reduction import Reduction
from tasks.climate.summaries import widest_days
from tasks.climate.table import calendar_dates

STATIONS = ("USW00094728", "US1ca-l0022", "GM000010962", "GM000010963", "NO000099710")


def random_observations(rng, stations=STATIONS, months=8):
    """{(station, year, month, element): {day: (value, flags)}}, with many ties, gaps, flags and extreme values."""
    found = {}
    for station in stations:
        spread = rng.choice([0, 2, 400, 9998])
        for _ in range(rng.randrange(1, months + 1)):
            year, month = rng.choice([1763, 1900, 2000, 2023, 2024]), rng.randrange(1, 13)
            for element in rng.sample(["TMAX", "TMIN", "PRCP", "TAVG", "SNOW"], rng.choice([2, 5, 5])):
                days = range(1, calendar.monthrange(year, month)[1] + 1)
                found[station, year, month, element] = {
                    day: (
                        rng.randint(-spread, spread * rng.choice([1, 1, 10])),
                        rng.choice("   HL") + rng.choice("       IX") + rng.choice(" 0SE"),
                    )
                    for day in rng.sample(days, rng.choice([1, 20, len(days)]))
                }
    return found


def expected(observations, start=datetime.date.min, end=datetime.date.max):
    """{station: (range, date, valid days)}"""
    days = {}
    for (station, year, month, element), highs in observations.items():
        lows = observations.get((station, year, month, "TMIN"), {}) if element == "TMAX" else {}
        for day in highs.keys() & lows.keys():
            (high, high_flags), (low, low_flags), date = highs[day], lows[day], datetime.date(year, month, day)
            if high_flags[1] == low_flags[1] == " " and start <= date <= end:
                days.setdefault(station, []).append((low - high, date))
    return {station: (-min(found)[0], min(found)[1], len(found)) for station, found in days.items()}


def dly_row(station, year, month, element, days):
    cells = (days.get(day, (-9999, "   ")) for day in range(1, 32))
    return f"{station}{year:04}{month:02}{element}" + "".join(f"{value:5}{flags}" for value, flags in cells)


def dly_rows(observations):
    return [dly_row(*key, days) for key, days in observations.items()]


def csv_rows(observations):
    return [
        f"{station},{year:04}{month:02}{day:02},{element},{value},{','.join(flag.strip() for flag in flags)},0700"
        for (station, year, month, element), days in observations.items()
        for day, (value, flags) in days.items()
    ]


def text(rows):
    return "".join(row + "\n" for row in rows).encode()


def by_station(observations, rows=dly_rows, ending="dly"):
    stations = {key[0] for key in observations}
    return {
        f"{station}.{ending}": text(rows({key: days for key, days in observations.items() if key[0] == station}))
        for station in sorted(stations)
    }


def tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(content, 1) if name.endswith("gz") else content)
    return folder


def reduction_of(source, **dates):
    return Reduction(str(source), required_listing(str(source)), Threads(2), **dates)


def reduced(source, **dates):
    found = widest_days(reduction_of(source, **dates).each_month_once)
    found = found[found["valid_days"] > 0]
    values = zip(
        found["t_range"].tolist(), calendar_dates(found["date"]).tolist(), found["valid_days"].tolist(), strict=True
    )
    return dict(zip(found["station"].astype(str).tolist(), values, strict=True))


def result(project, name):
    rows = pyarrow.parquet.read_table(project / f"results/tdiff-{name}.parquet").to_pylist()
    assert [row["station_id"] for row in rows] == sorted({row["station_id"] for row in rows})
    return {row["station_id"]: (row["t_range"], row["date"], row["valid_days"]) for row in rows}
