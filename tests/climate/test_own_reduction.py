"""A user's own reduction gets each station whole, once, wherever its rows lie."""

import datetime
import random
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from climate.layouts import LAYOUTS
from climate.observations import STATIONS, by_station, csv_rows, random_observations, reduction_of, text, write

from contrib import UserError
from tasks.climate.each_station import joined, reduce_stations
from tasks.climate.sets import StationSet

FOUND = random_observations(random.Random(4), months=30)


def rows_from(source, function, elements=("SNOW", "PRCP"), **dates):
    results = reduce_stations(reduction_of(source, **dates), elements, function, StationSet("x", "x"), print)
    return pa.table(joined(results, "")).to_pylist()


def good_values(found, wanted):
    return sorted(
        (station, datetime.date(year, month, day), value)
        for (station, year, month, element), days in found.items()
        for day, (value, flags) in days.items()
        if element == wanted and flags[1] == " "
    )


@pytest.mark.parametrize(
    "layout",
    ["clean", "archive", "archive with overlaps", "archive beside its files", "scattered", "by year", "one file"],
)
def test_each_station_comes_whole_and_once(layout, tmp_path, small_tables):
    rng, seen = random.Random(layout), []
    found = random_observations(rng, [f"ZZ{number:09}" for number in range(12)], months=40)

    def every_value(station):
        seen.append(station.id)
        given = ~np.isnan(station["PRCP"])
        return {"date": station.dates[given], "value": station["PRCP"][given]}

    start = datetime.date(1900, 6, 15)
    rows = rows_from(write(tmp_path, LAYOUTS[layout](found, rng)), every_value, start=start)
    assert [tuple(row.values()) for row in rows] == [row for row in good_values(found, "PRCP") if row[1] >= start]
    assert len(seen) == len(set(seen)) > 8


@pytest.mark.parametrize(
    ("function", "rows"),
    [
        (lambda station: None, []),
        (lambda station: {"a": np.nan, "b": "x", "c": np.int64(1)}, [{"a": None, "b": "x", "c": 1}]),
        (lambda station: {"a": [1, 2], "b": "x"}, [{"a": 1, "b": "x"}, {"a": 2, "b": "x"}]),
        (lambda station: [{"a": 1}, {"a": 2.5, "b": True}], [{"a": 1, "b": None}, {"a": 2.5, "b": True}]),
        (lambda station: station.to_pandas()[["PRCP"]].tail(1), [{"date": datetime.datetime(2020, 1, 9), "PRCP": 7}]),
    ],
)
def test_what_a_function_may_return(function, rows, tmp_path):
    write(tmp_path, by_station({(STATIONS[0], 2020, 1, "PRCP"): {2: (5, "   "), 9: (7, "   ")}}))
    assert rows_from(tmp_path, function) == [{"station_id": STATIONS[0]} | row for row in rows]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda station: 3, r"station \w+: reduce\(\) returned a int"),
        (lambda station: {"a": [1, 2], "b": [1, 2, 3]}, "is not a table"),
        (lambda station: {"a": 1 if station.id < "H" else "one"}, "different types for different stations"),
        (lambda station: station["TMAX"], "'TMAX' is not among the task's `elements`"),
    ],
)
def test_what_it_may_not(function, message, tmp_path):
    with pytest.raises(UserError, match=message):
        rows_from(write(tmp_path, by_station(FOUND)), function)


def manuals_example():
    manual = (Path(__file__).parents[2] / "docs/climate.md").read_text().partition("## Your own reduction")[2]
    return manual.split("```")[1].removeprefix("python")


@pytest.mark.slow
def test_only_the_stations_of_changed_files_are_reduced_again(project):
    def run(*flags):
        said = project.luigi("WetDays", "--source", "dly", *flags, module="mine").text
        rows = pyarrow.parquet.read_table(project / "results/wet_days-dly.parquet").to_pylist()
        return re.findall("Read .*?:", said), {row["station_id"]: row["wet_days"] for row in rows}

    def expected(found, least=10):
        values = good_values(found, "PRCP")
        return {name: sum(row[0] == name and row[2] >= least for row in values) for name, _, _ in values}

    project.write("mine.py", manuals_example())
    write(project / "dly", by_station(FOUND))
    assert run() == (["Read 5 of 5 files, 5 again to reduce their stations:"], expected(FOUND))

    more = {(STATIONS[0], 2025, 1, "PRCP"): {1: (500, "   ")}}
    write(project / "dly", {"2025.csv": text(csv_rows(more))})
    assert run() == (["Read 1 of 6 files, 2 again to reduce their stations:"], expected(FOUND | more))
    (project / "dly/2025.csv").unlink()
    assert run() == ([], expected(FOUND))  # the first result is restored

    # What is remembered of the first station still holds the file that has gone.
    other = {(STATIONS[1], 2026, 1, "PRCP"): {1: (500, "   ")}}
    write(project / "dly", {"2026.csv": text(csv_rows(other))})
    assert run() == (["Read 1 of 6 files, 3 again to reduce their stations:"], expected(FOUND | other))
    (project / "dly/2026.csv").unlink()

    project.edit("mine.py", ">= self.least", "> self.least - 9")
    assert run()[1] == expected(FOUND, 2) != expected(FOUND)

    project.edit("mine.py", "rain = ", "rain = 1 / 0 + ")
    failure = project.luigi("WetDays", "--source", "dly", module="mine", ok=False).text
    assert "ZeroDivisionError" in failure and "This happened for station GM000010962" in failure


@pytest.mark.slow
def test_a_file_that_the_function_reads_counts_for_every_station(project):
    def run():
        said = project.luigi("WetDays", "--source", "dly/*.dly", module="mine").text
        rows = pyarrow.parquet.read_table(project / "results/wet_days-dly.parquet")
        return re.search(r"(\d+) again", said)[1], sum(rows["wet_days"].to_pylist())

    def wet_days(least):
        return sum(row[2] >= least for row in good_values(FOUND, "PRCP"))

    project.write("mine.py", manuals_example().replace("self.least", "np.loadtxt('dly/least.txt')"))
    write(project / "dly", by_station(FOUND))
    project.write("dly/least.txt", "10")
    assert run() == ("5", wet_days(10))
    next(path for path in (project / "dly").glob("*.dly")).touch()
    assert run() == ("1", wet_days(10))
    project.write("dly/least.txt", "40")
    assert run() == ("5", wet_days(40))
    assert wet_days(40) != wet_days(10)
