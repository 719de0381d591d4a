"""CSV files as they are published, and as people save them."""

import gzip
import math
from pathlib import Path

import pytest

from contrib import UserError
from contrib.query import Dataset
from contrib.query.tables import open_table

CLEAN = "Run,Type,M\n146436,G,2.5\n146437,é,-3.125\n"
ROWS = [{"Run": 146436, "Type": "G", "M": 2.5}, {"Run": 146437, "Type": "é", "M": -3.125}]
SAVED = {
    "clean": CLEAN.encode(),
    "no last newline": CLEAN.strip().encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "Excel": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "German Excel": ("sep=;\n" + CLEAN.replace(",", ";").replace(".", ",")).encode("cp1252"),
    "Unicode text": CLEAN.replace(",", "\t").replace("-", "\N{MINUS SIGN}").encode("utf-16"),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}").encode(),
    "title": f"Dimuons,,\n\n{CLEAN},,\n\n".encode(),
    "comment": f"# CMS, 2010\n{CLEAN}".encode(),
    "spare columns": CLEAN.replace("\n", ",,\n").encode(),
    "joined with cat": CLEAN.replace("146437", "Run,Type,M\n146437").encode(),
    "compressed": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_file_gives_what_a_clean_one_does(how):
    Path("a.csv").write_bytes(SAVED[how])
    assert Dataset("a.csv").value().tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Run,M\n1,2.5\n\n2,3.5\n3,4 GeV\n", r"a\.csv, line 5: '4 GeV' in column 'M' is not a number"),
        ("Run;M\n1;1,234\n2;5,678\n", "line 2: '1,234' in column 'M' is not a number"),
        ("Run;M\n1;1,5\n2;5.678\n", "line 3: '5.678' in column 'M' is not a number"),
        ("Run,M\n1,2.5\n2,2.5\n3\n", r"line 4: `3` has 1 cell\(s\), and the header has 2"),
        ("M,M\n1,2\n", "two columns are named 'M'"),
        ("1,2.5\n2,3.5\n", "no header was found"),
    ],
)
def test_a_doubtful_cell_is_named(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        Dataset("a.csv").Sum("M").value()


def test_types_come_from_every_row_and_a_bad_column_blocks_only_itself(small_parts):
    rows = [f"{2**60 + n},{n},True,1" for n in range(300)]
    Path("a.csv").write_text("\n".join(["event,x,ok,bad", *rows, "0,0.5,FALSE,?", "1,,false,1"]))
    with open_table("a.csv") as table:
        assert [table.schema[name].dtype for name in ("event", "x", "ok")] == ["int64", "float64", "bool"]
        events = [event for chunk in table.chunks(["event"]) for event in chunk["event"].tolist()]
    assert events == [2**60 + n for n in range(300)] + [0, 1]
    half, missing = Dataset("a.csv").Where("not ok").Select("x").value()
    assert half == 0.5 and math.isnan(missing)


def test_one_column_with_decimal_commas():
    Path("a.csv").write_text("M\n3,5\n4,25\n")
    assert Dataset("a.csv").Sum("M").value() == 7.75


def test_a_folder_gives_its_csv_files_only_if_it_has_no_others():
    Path("d").mkdir()
    Path("d/a.csv").write_text(CLEAN)
    Dataset("d").Take(1).AsParquetFile("d/b.parquet").value()
    assert Dataset("d").value().tolist() == ROWS[:1]


def test_cms_open_data(hep):
    pairs = Dataset(hep / "cms_dimuon_2010B.csv")
    lines = [line.split(",") for line in (hep / "cms_dimuon_2010B.csv").read_text().splitlines()[1:]]
    assert pairs.Where("Type1 == 'G'").Select("px1").value().tolist() == [float(x[4]) for x in lines if x[2] == "G"]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2\n# second run, new magnet\n3,4",
        "# my note\n# more\nx\n1\n3",
        "# a, b\nx,y\n1,2\n3,4",
        "# x,y\n1,2\n3,4",
    ],
)
def test_a_comment_as_wide_as_the_data_is_no_event(text):
    Path("a.csv").write_text(text)
    assert (Dataset("a.csv").Count().value(), Dataset("a.csv").Sum("x").value()) == (2, 4)
