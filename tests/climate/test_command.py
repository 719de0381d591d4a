"""TemperatureRange, as people run it."""

import csv
import datetime
import random
import re
from pathlib import Path

import pyarrow.parquet
import pytest
from climate.observations import (
    STATIONS,
    by_station,
    csv_rows,
    dly_row,
    expected,
    random_observations,
    result,
    text,
    write,
)

from tasks.climate import TemperatureRange
from tasks.climate.generate import write_generated_set

FOUND = random_observations(random.Random(3), months=30)


def run(project, *arguments, ok=True):
    return project.luigi("TemperatureRange", *arguments, ok=ok).text


def files_read(output):
    return int(re.search(r"Read (\d+) of", output)[1])


def metadata(project, name):
    schema = pyarrow.parquet.read_schema(project / f"results/tdiff-{name}.parquet")
    return {key.decode(): value.decode() for key, value in schema.metadata.items()}


def test_real_stations_give_the_published_answer(project, reference_data):
    listed = reference_data / "ghcn/layouts/ghcnd-stations-excerpt.txt"
    run(project, "--source", reference_data / "ghcn/dly", "--name", "tiny", "--stations-file", listed)
    rows = pyarrow.parquet.read_table(project / "results/tdiff-tiny.parquet").to_pylist()
    with open(reference_data / "ghcn/expected.csv") as file:
        published = [(row["station_id"], int(row["t_range"]), row["date"]) for row in csv.DictReader(file)]
    assert [(row["station_id"], row["t_range"], str(row["date"])) for row in rows] == published
    assert all(row["tmax"] - row["tmin"] == row["t_range"] for row in rows)
    assert [rows[0][key] for key in ("name", "latitude", "longitude")] == ["ES SENIA", 35.624, -0.621]


@pytest.mark.slow
def test_only_what_changed_is_read_again(project):
    found, arguments = dict(FOUND), ("--source", "données 2024", "--name", "tiny")
    folder = write(project / "données 2024", by_station(found, csv_rows, "csv"))
    assert files_read(run(project, *arguments)) == len(STATIONS)
    assert result(project, "tiny") == expected(found)
    assert project.ran("TemperatureRange", *arguments) == set()

    # One station is removed, and a day of another arrives in two files, which must be read together.
    (folder / f"{STATIONS[1]}.csv").unlink()
    found = {key: days for key, days in found.items() if key[0] != STATIONS[1]}
    for element, value in (("TMAX", 99999), ("TMIN", -9998)):
        found[STATIONS[0], 2025, 1, element] = {2: (value, "   ")}
        write(folder, {f"new/{element}.dly": text([dly_row(STATIONS[0], 2025, 1, element, {2: (value, "   ")})])})
    assert "Read 2 of 6 files, 2 again for overlaps" in run(project, *arguments)
    assert result(project, "tiny") == expected(found)
    assert STATIONS[1] in expected(FOUND).keys() - expected(found).keys()

    # A failure keeps what is known of the other files.
    before = (folder / "new/TMIN.dly").read_bytes()
    (folder / "new/TMIN.dly").write_bytes(before.replace(b"-9998", b"-99x8"))
    failure = run(project, *arguments, ok=False)
    assert "données 2024/new/TMIN.dly, line 1: the value '-99x8'" in failure
    assert "Traceback" not in failure
    (folder / "new/TMIN.dly").write_bytes(before.replace(b"-9998", b"-9997"))
    assert files_read(run(project, *arguments)) == 1
    assert result(project, "tiny")[STATIONS[0]][:2] == (99999 + 9997, datetime.date(2025, 1, 2))


def test_a_config_names_sets_with_their_filters(project):
    write(project / "study/dly", by_station(FOUND))
    project.write("study/ghcnd-stations.txt", f"{STATIONS[2]}  51.5142   11.9506   96.0    HALLE\n")
    days = sorted(days for _, _, days in expected(FOUND).values())[2]
    project.write(
        "study/climate.yml",
        f"""
        sets:
          all: dly
          recent: {{source: "dly/*.dly", start: 2000, end: 2023-06, stations: [gm, US1*]}}
          long: {{source: dly, min_days: {days}}}
        """,
    )
    run(project, "--config", "study/climate.yml")
    recent = expected(FOUND, datetime.date(2000, 1, 1), datetime.date(2023, 6, 30))
    assert result(project, "all") == expected(FOUND)
    assert result(project, "recent") == {station: recent[station] for station in STATIONS[1:4]}
    assert result(project, "long") == {name: row for name, row in expected(FOUND).items() if row[2] >= days}
    assert len(result(project, "long")) == 3
    assert metadata(project, "recent").items() >= {
        *{"start": "2000-01-01", "end": "2023-06-30", "stations": "gm,US1*", "generated": "false"}.items(),
        ("units.t_range", "tenths of a degree Celsius"),
    }
    table = pyarrow.parquet.read_table(project / "results/tdiff-all.parquet")
    assert table.select(["name", "latitude"]).to_pylist()[:2] == [
        {"name": "HALLE", "latitude": 51.5142},
        {"name": None, "latitude": None},
    ]
    assert (project / "results/tdiff-all.png").read_bytes().startswith(b"\x89PNG")

    # A flag beats the file, and a filter on stations needs no file read again.
    ran = project.ran("TemperatureRange", "--config", "study/climate.yml", "--name", "all", "--stations", "NO")
    assert not any(key.startswith("ScanStations") for key in ran)
    assert set(result(project, "all")) == {STATIONS[4]}


@pytest.mark.slow
def test_generated_data_is_labelled_and_replaces_nothing_real(project):
    assert "luigi --module tasks TemperatureRange" in project.greenpipe("init", "climate").text
    assert "generated data, not observations" in run(project)
    assert metadata(project, "toy")["generated"] == "true"
    assert len(result(project, "toy")) > 40
    write(project / "dly", by_station(FOUND))
    run(project, "--source", "dly", "--name", "toy", "--min-days", "1")
    assert "is not from generated data, so it is kept" in run(project, ok=False)
    assert result(project, "toy") == expected(FOUND)


@pytest.mark.parametrize(("source", "message"), [("empty", "empty holds no .dly"), ("absent", "absent does not exist")])
def test_no_data_is_an_error(project, source, message):
    (project / "empty").mkdir()
    assert message in run(project, "--source", source, ok=False)
    assert not list(project.path.glob("results/*.parquet"))


@pytest.mark.slow
def test_the_manuals_notebook_example(project):
    manual = (Path(__file__).parents[2] / "docs/climate.md").read_text().partition("## From a notebook")[2]
    cell = manual.split("```")[1].removeprefix("python").replace("min_days=365", "min_days=2")
    write(project / "data/ghcnd_tiny", by_station(FOUND))
    output = project.run("python", "-c", f"{cell}\nprint(ranges.t_range.tolist(), len(days))")
    assert "Warning" not in output.text
    ranges = [row[0] for _, row in sorted(expected(FOUND, datetime.date(1950, 1, 1)).items()) if row[2] >= 2]
    assert output.stdout.splitlines()[-1] == f"{ranges} {sum(map(len, FOUND.values()))}"


def test_python_s_values_mean_what_the_flags_do():
    typed = TemperatureRange(source=Path("a b"), name=2020, end=None, stations=["GM", "US1*"], min_days=0)
    assert typed is TemperatureRange(source="a b", name="2020", stations="GM,US1*", min_days="0")


def test_a_folder_with_brackets_names_the_result(tmp_path):
    (folder := tmp_path / "copy[1]").mkdir()
    assert [TemperatureRange(source=source).sets[0].name for source in (folder, folder / "*.dly")] == ["copy_1_"] * 2


@pytest.mark.slow
def test_impossible_days_count_and_are_reported(project):
    highs = {1: (250, "   "), 2: (9999, "   "), 3: (10, "   "), 4: (9999, " X ")}
    lows = dict.fromkeys(highs, (20, "   "))
    write(
        project / "dly",
        {"a.dly": text([dly_row(STATIONS[0], 2020, 1, *row) for row in (("TMAX", highs), ("TMIN", lows))])},
    )
    assert "2 physically impossible days at 1 station" in run(project, "--source", "dly")
    (row,) = pyarrow.parquet.read_table(project / "results/tdiff-dly.parquet").to_pylist()
    assert [row[name] for name in ("t_range", "tmax", "tmin", "valid_days")] == [9979, 9999, 20, 3]
    assert metadata(project, "dly")["impossible_days"] == "2"


@pytest.mark.slow
def test_a_result_names_the_repo_and_commit_that_it_came_from(project):
    write(project / "dly", by_station(FOUND))
    project.greenpipe("data", "create", "repo", "europe")
    project.greenpipe("data", "put", "file", "europe@master:/", "-r", "-f", "dly")
    run(project, "--source", "repo://europe@master/", "--name", "x")
    assert result(project, "x") == expected(FOUND)
    assert metadata(project, "x")["source"] == "repo://europe@master/"
    assert metadata(project, "x")["commit"] in project.greenpipe("data", "inspect", "commit", "europe@master").text


@pytest.mark.slow
def test_a_task_of_the_user_s_own_reads_the_table(project):
    write(project / "dly", by_station(FOUND))
    project.write(
        "mine.py",
        """
        import luigi
        from contrib import Task
        from tasks.climate import TemperatureRange

        class Copy(Task):
            def requires(self):
                return TemperatureRange(source="dly")

            def output(self):
                return luigi.LocalTarget("results/tdiff-copy.parquet")

            def run(self):
                self.shell("cp {table} {output}", table=self.input()["dly"]["table"])
        """,
    )
    project.luigi("Copy", module="mine")
    min(project.path.glob("dly/*")).unlink()
    project.luigi("Copy", module="mine")
    assert result(project, "copy") == result(project, "dly") != expected(FOUND)


def test_the_files_of_a_source_count_once_by_its_stamp(project):
    from contrib.engine.state.journal import Journal
    from contrib.engine.tracking import uses

    (project / "data").mkdir()
    write_generated_set(str(project / "data"))
    run(project, "--source", "data", "--name", "all")
    journal = Journal(str(project / ".greenpipe"))
    (record,) = (record for key, record in journal.records.items() if key.startswith("ScanStations"))
    assert record.is_observed
    assert not [name for _, name, _ in uses.listed(journal, record) if name.endswith(".dly")]

    (project / "data/new.dly").write_text("")
    assert "ScanStations: 1 ran" in run(project, "--source", "data", "--name", "all")
