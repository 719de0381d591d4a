"""However the same observations are written down, the answer is the reference's."""

import datetime
import gzip
import random
import zipfile

import numpy as np
import pytest
from climate.layouts import LAYOUTS
from climate.observations import (
    STATIONS,
    by_station,
    expected,
    random_observations,
    reduced,
    write,
)

from tasks.climate import load_daily, summaries
from tasks.climate.reduction import overlapping, partition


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
def test_a_full_table_spills_and_gives_the_same(layout, tmp_path, small_tables):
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
    assert overlapping(np.array(spans, summaries.SPAN), np.array(files)) == sorted(map(sorted, sets))


def test_partitions_keep_every_worker_busy():
    rng = random.Random(0)
    sizes = sorted(int(rng.expovariate(1 / 300_000)) for _ in range(20_000))
    runs, loads = partition([size + 50_000 for size in sizes], 8), [0] * 8
    assert sorted(index for run in runs for index in run) == list(range(len(sizes)))
    for run in runs:
        loads[loads.index(min(loads))] += sum(sizes[index] + 50_000 for index in run)
    assert max(loads) < 1.02 * min(loads)
