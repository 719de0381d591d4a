"""StationSummaries, against a plain reference and against xclim."""

import calendar
import datetime
import random
import statistics

import numpy as np
import pyarrow.parquet
import pytest
from climate.layouts import LAYOUTS
from climate.observations import STATIONS, by_station, csv_rows, reduction_of, write

from tasks.climate import load_daily
from tasks.climate.anomalies import mean_anomalies, normal_period
from tasks.climate.monthly import MonthTotals
from tasks.climate.sets import StationSet
from tasks.climate.summary_tables import write_summaries

USUAL = {"TMAX": (100, 320), "TMIN": (-120, 100), "PRCP": (0, 400)}
ODD = (9999, -999, 601, 600, -900, -901, -1, 0, 250, 18288, 18289)


def weather(rng, stations=STATIONS[:3], years=(1999, 2000, 2001)):
    """Whole years, in which some months lack just enough days, or just too many."""
    found = {}
    for station in stations:
        for year in years:
            for element, (low, high) in USUAL.items():
                trouble = rng.choice([0, 0.1, 0.5])
                for month in range(1, 13):
                    days = range(1, calendar.monthrange(year, month)[1] + 1)
                    values = {day: (rng.randint(low, high), "   ") for day in days}
                    if rng.random() < trouble:
                        first = rng.choice([1, 12, len(days) - 4])
                        gaps = [range(first, first + 4), range(first, first + 5), days[:20:2], days[:22:2], days, []]
                        for day in rng.choice(gaps):
                            values[day] = (rng.randint(low, high), " X ")
                        values[rng.choice(days)] = (rng.choice(ODD), "   ")
                    found[station, year, month, element] = values
    return found


def is_complete(values):
    gaps = "".join("-" if value is None else "x" for value in values)
    return gaps.count("-") <= 10 and "-----" not in gaps


def good_days(found, station, year, month, start, end):
    days = {"TMAX": [], "TMIN": [], "PRCP": [], "DTR": []}
    for day in range(1, calendar.monthrange(year, month)[1] + 1):
        given = {}
        for element, (low, high) in {"TMAX": (-900, 600), "TMIN": (-900, 600), "PRCP": (0, 18288)}.items():
            value, flags = found.get((station, year, month, element), {}).get(day, (9999, " X "))
            if (
                flags[1] == " "
                and low <= value <= high
                and value != 9999
                and start <= datetime.date(year, month, day) <= end
            ):
                given[element] = value / 10
        if "TMAX" in given and "TMIN" in given:
            given["DTR"] = given["TMAX"] - given["TMIN"]
            if given["DTR"] < 0:
                given = {"PRCP": given.get("PRCP")}
        for element, values in days.items():
            values.append(given.get(element))
    return days


def statistic(months, element, function, complete=is_complete):
    if all(complete(days[element]) for days in months):
        return function([value for days in months for value in days[element] if value is not None])
    return None


def means(months):
    total = statistic(months, "PRCP", sum, lambda values: None not in values)
    return {name.lower(): statistic(months, name, statistics.fmean) for name in ("TMAX", "TMIN")} | {"prcp": total}


def reference(found, start=datetime.date.min, end=datetime.date.max):
    monthly, annual = [], []
    for station, year in sorted({key[:2] for key in found}):
        months = [good_days(found, station, year, month, start, end) for month in range(1, 13)]
        before = len(monthly)
        for month, days in enumerate(months, 1):
            counts = {f"{name.lower()}_days": len(days[name]) - days[name].count(None) for name in USUAL}
            if any(counts.values()):
                monthly.append({"station_id": station, "year": year, "month": month} | means([days]) | counts)
        if len(monthly) > before:
            indices = {
                "frost_days": statistic(months, "TMIN", lambda values: sum(value < 0 for value in values)),
                "summer_days": statistic(months, "TMAX", lambda values: sum(value > 25 for value in values)),
                "txx": statistic(months, "TMAX", max),
                "tnn": statistic(months, "TMIN", min),
                "dtr": statistic(months, "DTR", statistics.fmean),
                "rx1day": statistic(months, "PRCP", max),
            }
            annual.append({"station_id": station, "year": year} | means(months) | indices)
    return [[pytest.approx(row) for row in rows] for rows in (monthly, annual)]


def rows_in(folder, name):
    return [
        pyarrow.parquet.read_table(folder / f"{period}-{name}.parquet").to_pylist() for period in ("monthly", "annual")
    ]


def summarised(source, min_days=1, **dates):
    scan = source.with_name("scan")
    scan.write_bytes(b"".join(reduction_of(source, **dates).each_month_once(MonthTotals())))
    paths = {period: source.with_name(f"{period}-x.parquet") for period in ("monthly", "annual")}
    write_summaries(scan, StationSet("x", str(source), min_days=min_days), "", paths, 2, print)
    return rows_in(source.parent, "x")


@pytest.mark.parametrize(
    "layout", ["clean", "archive with overlaps", "scattered", "split months", "by year", "one file"]
)
def test_every_layout_agrees_with_the_reference(layout, tmp_path, small_tables):
    rng = random.Random(layout)
    found = weather(rng)
    monthly, annual = summarised(write(tmp_path / "data", LAYOUTS[layout](found, rng)))
    assert [monthly, annual] == reference(found)
    assert {row["txx"] is None for row in annual} == {row["prcp"] is None for row in monthly} == {True, False}


def test_days_outside_the_dates_are_missing(tmp_path):
    found, dates = weather(random.Random(1)), {"start": datetime.date(1999, 1, 5), "end": datetime.date(2001, 6, 25)}
    assert summarised(write(tmp_path / "data", by_station(found)), **dates) == reference(found, **dates)


def test_stations_with_too_few_days_are_left_out(tmp_path):
    found = weather(random.Random(2), STATIONS[:1]) | weather(random.Random(2), STATIONS[2:3], [2000])
    source = write(tmp_path / "data", by_station(found))
    assert summarised(source, min_days=367) == reference({key: found[key] for key in found if key[0] == STATIONS[0]})
    assert summarised(source, min_days=9000) == [[], []]


@pytest.mark.slow
def test_the_command_reads_only_what_changed(project):
    found = weather(random.Random(3))
    found[STATIONS[0], 2000, 1, "TMAX"][5] = (9999, "   ")
    write(project / "dly", by_station(found))
    project.write("ghcnd-stations.txt", f"{STATIONS[2]}  51.5142   11.9506   96.0    HALLE\n")
    assert "dropped the physically impossible values of" in project.luigi("StationSummaries", "--source", "dly").text
    monthly, annual = rows_in(project / "results", "dly")
    assert monthly == reference(found)[0]
    assert {(row["station_id"], row["name"]) for row in annual if row["name"]} == {(STATIONS[2], "HALLE")}
    assert (project / "results/anomalies-dly.png").read_bytes().startswith(b"\x89PNG")

    more = weather(random.Random(4), STATIONS[:1], [2002])
    write(project / "dly", {"2002.csv": "\n".join(csv_rows(more)).encode()})
    assert "Read 1 of 4 files" in project.luigi("StationSummaries", "--source", "dly").text
    assert rows_in(project / "results", "dly")[0] == reference(found | more)[0]

    project.luigi("StationSummaries", "--source", "dly", "--min-days", "9000")
    assert rows_in(project / "results", "dly") == [[], []]


def test_a_station_that_joins_late_does_not_move_the_anomaly():
    years = np.r_[1961:2001, 1966:2001, 1995:2001]
    stations = np.repeat([0, 1, 2], [40, 35, 6])
    values = np.array([0.0, 20, 40])[stations] + (years > 1990)
    assert normal_period(stations, years, values > -1) == (1961, 1990)
    found = mean_anomalies(stations, years, values, (1961, 1990))
    assert found.means.tolist() == [0] * 30 + [1] * 10
    assert found.stations.tolist() == [1] * 5 + [2] * 35


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_real_stations_agree_with_xclim(project, reference_data):
    import xarray
    import xclim
    from xclim.indicators import atmos

    # xclim takes half a second for each year.
    source = reference_data / "ghcn/dly"
    project.luigi("StationSummaries", "--source", source, "--name", "real", "--start", "1983", "--end", "1988")
    days = load_daily(source, elements=USUAL, start=1983, end=1988, good=True, compact=True)
    days = days.to_pandas(date_as_object=False).astype({"station_id": str, "element": str})
    grid = (days.set_index(["element", "station_id", "date"])["value"] / 10).to_xarray().rename(date="time")
    grid = grid.reindex(time=xarray.date_range(f"{days.date.min().year}-01-01", f"{days.date.max().year}-12-31"))
    high, low, rain = (grid.sel(element=name, drop=True) for name in USUAL)
    high, low = (values.where((values >= -90) & (values <= 60)) for values in (high, low))
    high, low = (values.where(~(high < low)).assign_attrs(units="degC") for values in (high, low))
    rain = rain.where((rain >= 0) & (rain <= 1828.8) & (rain != 999.9)).assign_attrs(units="mm/d")
    paired = high.where(low.notnull()), low.where(high.notnull())

    for period, frequency in (("monthly", "MS"), ("annual", "YS")):
        with xclim.set_options(as_dataset=True, check_missing="any", data_validation="log", cf_compliance="log"):
            theirs = {"prcp": atmos.precip_accumulation(rain, freq=frequency)}
        with xclim.set_options(as_dataset=True, check_missing="wmo", data_validation="log", cf_compliance="log"):
            theirs["tmax"] = atmos.tx_mean(high, freq=frequency)
            theirs["tmin"] = atmos.tn_mean(low, freq=frequency)
            if period == "annual":
                theirs["frost_days"] = atmos.frost_days(low, freq=frequency)
                theirs["summer_days"] = atmos.tx_days_above(high, thresh="25 degC", freq=frequency)
                theirs["txx"] = atmos.tx_max(high, freq=frequency)
                theirs["tnn"] = atmos.tn_min(low, freq=frequency)
                theirs["dtr"] = atmos.daily_temperature_range(paired[1], paired[0], freq=frequency)
                theirs["rx1day"] = atmos.max_1day_precipitation_amount(rain, freq=frequency)
        ours = pyarrow.parquet.read_table(project / f"results/{period}-real.parquet").to_pylist()
        for name, dataset in theirs.items():
            (values,) = dataset.data_vars.values()
            if name in ("tmax", "tmin", "txx", "tnn"):
                values = xclim.core.units.convert_units_to(values, "degC")
            series = values.transpose("station_id", "time").to_series().dropna()
            expected = {(station, time.year, time.month): value for (station, time), value in series.items()}
            found = {(row["station_id"], row["year"], row.get("month", 1)): row[name] for row in ours}
            assert {key: value for key, value in found.items() if value is not None} == pytest.approx(
                expected, abs=1e-9
            )
            assert len(expected) > 40
