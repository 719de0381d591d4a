"""However the same observations are written down, the answer is the reference's."""

import bz2
import datetime
import gzip
import lzma
import random
import re
import zipfile

import numpy as np
import pytest
from climate.observations import (
    STATIONS,
    by_station,
    csv_rows,
    dly_rows,
    expected,
    random_observations,
    reduced,
    tar,
    text,
    write,
)

from tasks.climate import load_daily, months
from tasks.climate.reduction import overlapping, partition


def scattered(rng, rows, ending):
    """Shuffled over a few files, some rows twice."""
    rows = rows + rng.sample(rows, len(rows) // 5)
    rng.shuffle(rows)
    return {f"part{number}.{ending}": text(rows[number::3]) for number in range(3)}


def edited(change):
    return lambda found, _: {name: change(content) for name, content in by_station(found).items()}


def as_csv(change, header=""):
    return lambda found, _: {"a.csv": header.encode() + text(map(change, csv_rows(found)))}


def by_year(found, _):
    rows = sorted(csv_rows(found), key=lambda row: row[12:20])
    return {f"{year}.csv.gz": text(row for row in rows if row[12:16] == year) for year in {row[12:16] for row in rows}}


def split_months(found, _):
    """Each month's odd days in one file and its even days in another."""
    halves = [
        {key: {day: days[day] for day in days if day % 2 == odd} for key, days in found.items()} for odd in (0, 1)
    ]
    return {"even.dly": text(dly_rows(halves[0])), "odd.csv": text(csv_rows(halves[1]))}


LAYOUTS = {
    "clean": lambda found, _: by_station(found),
    "nested": lambda found, _: {f"{name[:2]}/a b/{name.upper()}": data for name, data in by_station(found).items()},
    "gzip": lambda found, _: by_station(found, ending="dly.gz"),
    "bzip2": lambda found, _: {"a.dly.bz2": bz2.compress(text(dly_rows(found)), 1)},
    "saved by a browser": lambda found, _: {"a.dly.txt": text(dly_rows(found)), "b.dly": b"\n"},
    "xz": lambda found, _: {"a.dly.xz": lzma.compress(text(dly_rows(found)), preset=0)},
    "gzip under a plain name": edited(gzip.compress),
    "archive": lambda found, _: {"all.tar.gz": tar({"readme.txt": b"Hi", "._a.dly": b"\0\5", **by_station(found)})},
    "archive of gzip": lambda found, _: {
        "a.tar": tar({n + ".gz": gzip.compress(d) for n, d in by_station(found).items()})
    },
    "archive with overlaps": lambda found, rng: {"a.tgz": tar(scattered(rng, dly_rows(found), "dly"))},
    "archive beside its files": lambda found, _: {"a.tar": tar(by_station(found)), **by_station(found)},
    "other files beside": lambda found, _: {
        "readme.txt": b"Hi",
        "ghcnd-stations.csv": b"x",
        ".old/a.dly": b"x",
        **by_station(found),
    },
    "crlf": edited(lambda data: data.replace(b"\n", b"\r\n")),
    "cr": edited(lambda data: data.replace(b"\n", b"\r")),
    "bom": edited(lambda data: b"\xef\xbb\xbf" + data),
    "stripped": edited(lambda data: re.sub(rb" +\n", b"\n", data)),
    "stripped, crlf, no last newline": edited(lambda data: re.sub(rb" *\n", b"\r\n", data).rstrip()),
    "empty lines": edited(lambda data: b"\n" + data.replace(b"\n", b"\n  \n\n")),
    "lower case": edited(lambda data: data.replace(b"TMAX", b"tmax").replace(b"TMIN", b"Tmin")),
    "one file": lambda found, rng: {"all.dly": text(rng.sample(dly_rows(found), len(found)))},
    "scattered": lambda found, rng: scattered(rng, dly_rows(found), "dly"),
    "split months": split_months,
    "by station": lambda found, _: by_station(found, csv_rows, "csv.gz"),
    "by year": by_year,
    "scattered csv": lambda found, rng: scattered(rng, csv_rows(found), "csv"),
    "csv named dly": lambda found, _: by_station(found, csv_rows, "dly"),
    "header": as_csv(str, "ID,DATE,ELEMENT,DATA_VALUE,M_FLAG,Q_FLAG,S_FLAG,OBS_TIME\n"),
    "title and empty rows": as_csv(lambda row: row + "\r\n,,,,,,,", "\ufeffDaily data\n\n"),
    "semicolons and quotes": as_csv(lambda row: ";".join(f'"{field}"' for field in row.split(","))),
    "tabs": as_csv(lambda row: row.replace(",", "\t")),
    "blanks": as_csv(lambda row: row.replace(",", " , ")),
    "from pandas": as_csv(
        lambda row: re.sub(r"(.{11}),(....)(..)(..),(....),(-?\d+)", r"7,\5,\2-\3-\4 00:00:00,\1,\6.0", row),
        ",element,date,station_id,value,mflag,qflag,sflag,time\n",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_agrees_with_the_reference(layout, tmp_path):
    for seed in range(4):
        rng = random.Random(seed)
        found = random_observations(rng)
        assert reduced(write(tmp_path / str(seed), LAYOUTS[layout](found, rng))) == expected(found) != {}


def test_zip_and_globs(tmp_path):
    found = random_observations(random.Random(5))
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in by_station(found).items():
            archive.writestr(f"all/{name}", content)
    write(
        tmp_path / "data [1]", {"readme.txt": b"Hi", **{f"{n[:2]}/{n}": data for n, data in by_station(found).items()}}
    )
    for source in ("all.zip", "data [1]", "data*/*", "data*/**", "**/*.dly"):
        assert reduced(tmp_path / source) == expected(found)
    assert set(reduced(tmp_path / "data*/*/GM*")) == {station for station in expected(found) if station[:2] == "GM"}


@pytest.mark.parametrize("seed", range(6))
def test_dates_limit_the_days(seed, tmp_path):
    rng = random.Random(seed)
    found = random_observations(rng)
    days = sorted(datetime.date(year, month, day) for (_, year, month, _), days in found.items() for day in days)
    start, end = sorted(rng.sample(days, 2))
    assert reduced(write(tmp_path, by_station(found)), start=start, end=end) == expected(found, start, end)


@pytest.mark.parametrize("layout", ["clean", "one file", "scattered csv", "archive with overlaps"])
def test_a_full_table_spills_and_gives_the_same(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(months, "CAPACITY", 64)
    monkeypatch.setattr(months, "_BUCKET_BITS", 1)
    monkeypatch.setattr(months, "SORTED_AT_ONCE", 7)
    rng = random.Random(1)
    found = random_observations(rng, [f"ZZ{number:09}" for number in range(16)], months=60)
    assert len({key[:3] for key in found}) > 4 * 64
    assert reduced(write(tmp_path, LAYOUTS[layout](found, rng))) == expected(found)


@pytest.mark.parametrize("layout", ["clean", "stripped, crlf, no last newline", "gzip", "archive", "by station"])
def test_rows_across_the_ends_of_blocks(layout, tmp_path):
    rng = random.Random(2)
    found = {
        (STATIONS[0], year, month, element): {rng.randint(1, 28): (rng.randint(-500, 500), "   ") for _ in range(9)}
        for year in range(1900, 2020)
        for month in range(1, 13)
        for element in ("TMAX", "PRCP", "TMIN")
    }
    assert reduced(write(tmp_path, LAYOUTS[layout](found, rng))) == expected(found)


@pytest.mark.parametrize("layout", ["clean", "stripped", "archive", "by year", "from pandas"])
def test_load_daily_gives_every_observation(layout, tmp_path):
    rng = random.Random(3)
    found = random_observations(rng)
    table = load_daily(write(tmp_path, LAYOUTS[layout](found, rng)))
    table.validate(full=True)
    names = ["station_id", "year", "month", "element", "day", "value", "measurement", "quality", "source"]
    assert table.column_names == names
    written = [(*key, day, value, *flags) for key, days in found.items() for day, (value, flags) in days.items()]
    assert sorted(tuple(row.values()) for row in table.to_pylist()) == sorted(written)


def test_noaas_own_files(reference_data):
    layouts = reference_data / "ghcn/layouts"
    lines = gzip.decompress((layouts / "by_station-US1CAAL0022.csv.gz").read_bytes()).splitlines()
    rain = load_daily(layouts / "by_station-US1CAAL0022.csv.gz")
    assert rain["value"].to_pylist() == [int(line.split(b",")[3]) for line in lines]
    found = {}
    for line in (layouts / "by_year-1800.csv").read_text().splitlines():
        station, date, element, value, *flags, _ = line.split(",")
        days = found.setdefault((station, int(date[:4]), int(date[4:6]), element), {})
        days[int(date[6:])] = int(value), "".join(flag or " " for flag in flags)
    assert reduced(layouts / "by_year-1800.csv") == expected(found) != {}


@pytest.mark.parametrize("seed", range(20))
def test_files_are_joined_exactly_where_they_overlap(seed):
    rng = random.Random(seed)
    spans = [(rng.choice([b"A", b"B", b"C"]), first := rng.randrange(60), first + rng.randrange(6)) for _ in range(14)]
    files = [rng.randrange(12) for _ in spans]
    sets = []
    for i, (station, first, last) in enumerate(spans):
        for j, other in enumerate(spans[:i]):
            if station == other[0] and first <= other[2] and other[1] <= last:
                touched = [members for members in sets if members & {files[i], files[j]}]
                sets = [members for members in sets if members not in touched] + [{files[i], files[j]}.union(*touched)]
    summaries = np.array([(*span, 0, 0, 0) for span in spans], months.SUMMARY)
    assert overlapping(summaries, np.array(files)) == sorted(map(sorted, sets))


def test_partitions_keep_every_worker_busy():
    rng = random.Random(0)
    sizes = sorted(int(rng.expovariate(1 / 300_000)) for _ in range(20_000))
    runs, loads = partition([[("a.dly", size)] for size in sizes], 8), [0] * 8
    assert sorted(index for run in runs for index in run) == list(range(len(sizes)))
    for run in runs:
        loads[loads.index(min(loads))] += sum(sizes[index] + 50_000 for index in run)
    assert max(loads) < 1.02 * min(loads)
