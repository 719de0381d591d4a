"""Choosing observations, in either form, at once or lazily."""

import datetime
import random

import pandas as pd
import pytest
from climate.layouts import LAYOUTS
from climate.observations import STATIONS, by_station, random_observations, tar, write

from contrib import UserError
from tasks.climate import load_daily

FOUND = random_observations(random.Random(7), months=20)
CHOICE = {"elements": "tmax, SNOW", "stations": ["gm", "US1*"], "start": 1900, "end": "2023-06-15", "good": True}


def chosen(found):
    return sorted(
        (station, date, element, value, *flags)
        for (station, year, month, element), days in found.items()
        for day, (value, flags) in days.items()
        if element in ("TMAX", "SNOW") and station in STATIONS[1:4] and flags[1] == " "
        if datetime.date(1900, 1, 1) <= (date := datetime.date(year, month, day)) <= datetime.date(2023, 6, 15)
    )


@pytest.mark.parametrize("layout", ["clean", "stripped", "by year"])
def test_a_selection_in_both_forms(layout, tmp_path):
    write(tmp_path, LAYOUTS[layout](FOUND, None))
    compact, full = load_daily(tmp_path, **CHOICE, compact=True), load_daily(tmp_path, **CHOICE)
    compact.validate(full=True)
    assert sorted(tuple(row.values()) for row in compact.to_pylist()) == chosen(FOUND) != []
    assert full["value"].to_pylist() == compact["value"].to_pylist()
    assert compact.nbytes < full.nbytes / 2


@pytest.mark.parametrize("layout", ["clean", "archive"])
@pytest.mark.parametrize("compact", [False, True])
def test_the_lazy_frame_holds_the_same_rows_in_small_partitions(layout, compact, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tasks.climate.daily_frame._PARTITION_TEXT", 12_000)
    monkeypatch.setattr("tasks.climate.daily_frame._PARTITION_ROWS", 100)
    source = write(tmp_path / "data", LAYOUTS[layout](FOUND, None))
    frame = load_daily(source, compact=compact, lazy=True)
    whole = load_daily(source, compact=compact).to_pandas(date_as_object=False)
    assert frame.npartitions > 2
    pd.testing.assert_frame_equal(frame.compute().reset_index(drop=True).astype(str), whole.astype(str))
    largest = frame.groupby("station_id", observed=True)["value"].max().compute()
    assert largest.to_dict() == whole.groupby("station_id", observed=True)["value"].max().to_dict()
    assert len(load_daily(source, elements="WT01", compact=compact, lazy=True)) == 0


def test_the_parts_of_a_large_file_follow_its_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tasks.climate.daily_frame._PARTITION_TEXT", 100)
    for found in (FOUND, dict(list(FOUND.items())[:9])):
        write(tmp_path, {"all.tar": tar(by_station(found))})
        assert len(load_daily("all.tar", lazy=True)) == sum(map(len, found.values()))
    assert len(list(tmp_path.glob("scratch/cache/climate/daily/*/*"))) == 1


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"elements": "temperature"}, "'TEMPERATURE' is not an element"),
        ({"elements": []}, "is not an element"),
        ({"start": "01/02/2024"}, "start: '01/02/2024' is not a date"),
        ({"start": 2001, "end": 2000}, "before the start"),
    ],
)
def test_a_bad_selection(choice, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_daily(tmp_path, **choice)
