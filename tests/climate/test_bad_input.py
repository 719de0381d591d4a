"""Bad input is an error that names the file and the line, and never a wrong answer or a read out of bounds."""

import ctypes
import gzip
import mmap
import random
import re

import numpy as np
import pytest
from climate.observations import (
    csv_rows,
    dly_row,
    dly_rows,
    random_observations,
    reduced,
    tar,
    text,
    write,
)

from contrib import UserError
from tasks.climate import kernel_layout, load_daily, native, reducer
from tasks.climate.rows import Rows, address

ID = "USW00094728"
HIGH, LOW, RAIN = (
    dly_row(ID, 2023, 2, element, {1: (value, "  0")}) for element, value in [("TMAX", 250), ("TMIN", -15), ("PRCP", 3)]
)
CSV = f"{ID},20230201,TMIN,-15,,,0,"


def with_value(value, day=2, row=HIGH):
    return row[: 13 + 8 * day] + value + row[18 + 8 * day :]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "message"),
    [
        *((HIGH[:length], "cut short") for length in (5, 19, 21, 24, 29, 100, 241, 247, 265)),
        *(
            (with_value(value), "not a whole number")
            for value in ("  1x3", "     ", " 12.5", " 12  ", "  1-2", "    -", "- 123", " --12", "  1 2")
        ),
        (HIGH[:30] + HIGH[31:], "cut short"),
        (HIGH[:30] + "9" + HIGH[30:], "not a whole number"),
        *((HIGH[:11] + date + HIGH[17:], "does not exist") for date in ("202313", "202300", "000001", "20x302")),
        (with_value("  100", 29), "29 February 2023, an impossible date"),
        (with_value("  100", 29).replace("2023", "1900"), "29 February 1900"),
        (with_value("  100", 31).replace("202302", "202304"), "31 April 2023"),
        (" " + HIGH, "not a row"),
        (HIGH[1:], "not a row"),
        ("X" + HIGH.rstrip(), "not a row"),
        (RAIN + HIGH, "too long"),
        ("\0" * 269, "not a row"),
        ("<html><body>Too many requests</body></html>", "not a row"),
        (
            LOW.replace("  -15", "  -16"),
            r"conflicting.*TMIN of USW00094728 on 2023-02-01 is -16, but -15 in \S*a.dly, line 1",
        ),
        (LOW.replace("-15  0", "-15 X0"), "-15 with a quality flag, but -15"),
    ],
)
def test_a_bad_dly_row(row, message, tmp_path):
    with pytest.raises(UserError, match=rf"a\.dly, line 3: .*{message}"):
        reduced(write(tmp_path, {"a.dly": text([LOW, "", row, RAIN])}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"{ID},20230201,TMAX,25", "cut short"),
        (f"{ID},20230201,TM", "cut short"),
        *((f"{ID},20230201,TMAX,{value},,,0,", "not a whole number") for value in ("", "x", "25.5", "-", "1" * 30)),
        *(
            (f"{ID},{date},TMAX,25,,,0,", "does not exist")
            for date in ("20230229", "20231301", "20230100", "2023-04-31")
        ),
        (f"{ID},01/02/2023,TMAX,25,,,0,", "year first"),
        (f"{ID},20230201,TMAX,25,,NA,0,", "flag 'NA'"),
        (f"{ID},20230201,PRCP,25,,,0,0700{CSV}", "too long"),
        ("USW94728,20230201,TMAX,25,,,0,", "not a row"),
        (CSV.replace("-15", "4"), "conflicting"),
    ],
)
def test_a_bad_csv_row(row, message, tmp_path):
    with pytest.raises(UserError, match=rf"a\.csv, line 4: .*{message}"):
        reduced(write(tmp_path, {"a.csv": text(["Title", CSV, "", row])}))


def test_faults_in_rows_that_are_not_used_do_not_matter(tmp_path):
    rain = [RAIN[:40], with_value("  1x3", row=RAIN), with_value("  100", 30, RAIN), RAIN.replace("    3", "    4")]
    both_flagged = [with_value(value, row=row)[:35] + "X" + row[36:] for value in ("    1", "    2") for row in [HIGH]]
    write(
        tmp_path, {"a.dly": text([HIGH, *rain, *both_flagged, LOW]), "b.csv": text([CSV, f"{ID},20230230,PRCP,x,,,,"])}
    )
    assert reduced(tmp_path)[ID][0] == 265
    with pytest.raises(UserError, match=r"a\.dly, line 2: the row is cut short"):
        load_daily(tmp_path)


WHOLE = tar({"d/a.dly": text([HIGH, LOW]), "d/b.dly": text([RAIN] * 9)})
PACKED = gzip.compress(WHOLE)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.dly": b"\n<!DOCTYPE html>\n<html>Not found</html>"}, r"a\.dly, line 2: this is an HTML"),
        ({"a.dly": b"Not found"}, r"a\.dly, line 1: 'Not found' is not a row"),
        ({"a.dly": text([LOW]) + b"x" * (2 << 20)}, r"a\.dly, line 2: it is far too long"),
        ({"a.csv": text([CSV.replace("20230201", "NaN"), CSV])}, r"a\.csv, line 1: .* is not a row"),
        ({"a.dly": b""}, "every file is empty"),
        ({"readme.txt": b"Hi"}, "holds no .dly"),
        ({"a.csv": b'"STATION","DATE","TMAX","TMIN"\n'}, r"a\.csv, line 1: this CSV lacks an ELEMENT"),
        ({"a.csv": b"ID,DATE,ELEMENT,VALUE\n"}, "no Q_FLAG"),
        (
            {"a.dly": text([LOW]), "b.csv": text([CSV.replace("-15", "7")])},
            r"b\.csv, line 1: .* 7, but -15 in \S*a\.dly",
        ),
        ({"a.tar": tar({"d/a.dly": text([LOW, HIGH[:24]])})}, r"a\.tar: d/a\.dly, line 2: the row is cut short"),
        (
            {"a.tar": tar({"a.dly": text([LOW]), "b.dly": text([LOW.replace("-15", "-16")])})},
            r"b\.dly, line 1: conflict",
        ),
        ({"a.tar": tar({"readme.txt": b"Hi"})}, "archive with no .dly"),
        ({"a.tar": WHOLE[:1536]}, "damaged or cut short"),
        ({"a.tar": WHOLE[: 2048 + 540]}, "damaged or cut short"),
        ({"a.tar": WHOLE[:1536] + b"x" * 512 + WHOLE[2048:]}, "damaged or cut short"),
        ({"a.tar": PACKED[:-12]}, "damaged or cut short"),
        ({"a.tar": PACKED[:-8] + b"\0\0\0\0" + PACKED[-4:]}, "damaged or cut short"),
        ({"a.dly": gzip.compress(text([HIGH, LOW]))[:-9]}, "damaged or cut short"),
        ({"a.zip": b"PK\3\4" + bytes(100)}, "damaged or cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file(files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        reduced(write(tmp_path, files))


@pytest.mark.parametrize("fault", ["cut", "row"])
def test_a_large_archive_that_fails_midway(fault, tmp_path, monkeypatch):
    monkeypatch.setattr("tasks.climate.streams._WORTH_A_THREAD", 0)
    first = text([LOW, HIGH[: 24 if fault == "row" else None]])
    packed = gzip.compress(tar({"a.dly": first, "b.dly": text([RAIN]) * 100_000}), 1)
    (tmp_path / "a.tar.gz").write_bytes(packed[: len(packed) // 2] if fault == "cut" else packed)
    with pytest.raises(UserError, match="cut short"):
        reduced(tmp_path)


def test_a_conflict_is_found_after_a_spill(tmp_path, monkeypatch):
    monkeypatch.setattr(reducer, "CAPACITY", 64)
    between = [HIGH.replace("94728", f"{number:05}") for number in range(300)]
    with pytest.raises(UserError, match=r"line 302: conflicting.*line 1\."):
        reduced(write(tmp_path, {"a.dly": text([LOW, *between, LOW.replace("-15", "-16")])}))


def test_a_station_with_more_months_than_a_table_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(reducer, "CAPACITY", 64)
    with pytest.raises(UserError, match=f"{ID} has more than 64 months"):
        reduced(write(tmp_path, {"a.dly": text(HIGH.replace("2023", str(year)) for year in range(1700, 2000))}))


def test_values_are_read_as_python_reads_them(tmp_path):
    rng, values = random.Random(0), {}
    for number in range(1000):
        value = "".join(rng.choices([" ", "-", "0", "7", "9", rng.choice("+./:x\xb7\r\0")], [6, 2, 3, 3, 3, 1], k=5))
        (file := tmp_path / f"{number}.dly").write_bytes(with_value(value, 1).encode("latin-1"))
        values[file] = value
    for file, value in values.items():
        if re.fullmatch(r" *-?[0-9]+", value):
            assert load_daily(file)["value"].to_pylist() == [int(value)] * (value != "-9999")
        else:
            with pytest.raises(UserError):
                load_daily(file)


def test_the_short_cut_for_noaas_own_csv_changes_nothing(tmp_path):
    """Under a header with the flags in another order, every row takes the general route."""

    def outcome(name):
        try:
            return [tuple(found.values()) for found in load_daily(tmp_path / name).to_pylist()]
        except UserError as error:
            return str(error).partition(".csv")[2]

    rng = random.Random(1)
    rows, parsed = rng.choices(csv_rows(random_observations(rng)), k=1000), 0
    for number, row in enumerate(rows):
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(row) + 1)
            row = row[:at] + rng.choice(["", *',,-093X x."']) + row[at + rng.randrange(2) :]
        for name, flags in (("a", "mflag,qflag,sflag"), ("b", "sflag,qflag,mflag")):
            (tmp_path / f"{number}{name}.csv").write_bytes(text([f"id,date,element,value,{flags},time", row]))
        rows[number] = row
    for number, row in enumerate(rows):
        quick, general = outcome(f"{number}a.csv"), outcome(f"{number}b.csv")
        parsed += isinstance(quick, list)
        if isinstance(general, list):
            assert quick == [(*found[:6], *found[:5:-1]) for found in general], row
        else:
            assert quick == general or ("the flag" in quick and "the flag" in general), row
    assert 300 < parsed < 800


def fenced(size, dtype):
    """An array that ends where a page begins that cannot be touched; if it is whole pages, it starts after one too."""
    length = size * np.dtype(dtype).itemsize
    inner = -(-length // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, mmap.PAGESIZE + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address(pages) + start), mmap.PAGESIZE, 0) == 0
    return pages[mmap.PAGESIZE + inner - length : mmap.PAGESIZE + inner].view(dtype)


@pytest.mark.parametrize(("parser", "width"), [("parse_dly", kernel_layout.DAYS), ("parse_csv", 1)])
def test_no_input_takes_the_kernel_out_of_bounds(parser, width):
    """The compiled code runs between fences, on buffers sized as `Rows` sizes them. A step outside is a crash."""
    rng, size, capacity = random.Random(4), 2 * mmap.PAGESIZE - kernel_layout.PADDING, 4
    most = size // (kernel_layout.SHORTEST_ROW if width > 1 else kernel_layout.SHORTEST_CSV_ROW) + 1
    block, heads, readings = (
        fenced(size + kernel_layout.PADDING, "u1"),
        fenced(most * kernel_layout.HEAD, "i8"),
        fenced(most * width, "i4"),
    )
    state, pairing, layout = fenced(kernel_layout.STATE, "i8"), fenced(kernel_layout.STATE, "i8"), fenced(10, "i8")
    table = fenced(3 * capacity, "i8"), fenced(96 * capacity, "i4"), fenced(2 * capacity, "i4")
    sizes = {"widest_days": 40, "month_totals": kernel_layout.MONTH_SIZE, "all_readings": 16 + 3 * 128}
    summaries = [(native.function(name, None), fenced(size * capacity, "u1")) for name, size in sizes.items()]
    parse, gather, codes = native.function(parser, None), native.function("gather", None), set()
    three, every = fenced(4, "i8"), fenced(1, "i8")
    three[:] = Rows(None, ["TMAX", "TMIN", "PRCP"]).wanted
    layout[:] = ord(","), 8, 1, *range(7)
    found = random_observations(rng, months=2)
    usual, shortest = (dly_rows(found), HIGH[:242]) if width > 1 else (csv_rows(found), f"{ID},20230201,TMAX,1,,")
    for _ in range(3000):
        data = bytearray(text(rng.choices(rng.choice([usual, [shortest]]), k=rng.choice([1, 3, most])))[-size:])
        data = data[data.find(b"\n") + 1 :] if len(data) == size else data
        for _ in range(rng.randrange(4)):
            at = rng.randrange(max(0, len(data) - rng.choice([300, size])), len(data) + 1)
            junk = rng.choice([b"", b"\n", b",", b'"', b"," * 200, b"9", rng.randbytes(3)])
            data[at : at + rng.choice([0, 1, 9, 300])] = junk
        data = data[:size]
        start = rng.choice([0, size - len(data)])
        block[start : start + len(data)] = np.frombuffer(data, "u1")
        wanted = rng.choice([three, every])
        arrays = map(address, (wanted, layout, heads, readings, state))
        codes.add(code := parse(address(block), start, start + len(data), 10, *arrays))
        if not code and wanted is three:
            pairing[kernel_layout.SLOTS], rows = 0, int(state[kernel_layout.ROWS])
            arrays = map(address, (wanted, *table))
            codes.add(gather(address(heads), address(readings), 0, rows, width, *arrays, capacity, address(pairing)))
            slots = int(pairing[kernel_layout.SLOTS])
            for summarise, records in summaries:
                assert summarise(*map(address, table[:2]), slots, 3, 0, 1 << 30, address(records)) <= slots <= capacity
    assert codes >= {
        kernel_layout.FINE,
        kernel_layout.FULL,
        kernel_layout.NOT_A_ROW,
        kernel_layout.CUT_SHORT,
        kernel_layout.TOO_LONG,
        kernel_layout.BAD_VALUE,
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.dly", text([LOW]).decode().encode("utf-16"), "b.dly is saved as UTF-16"),
        ("b.dly.zst", b"\x28\xb5\x2f\xfd\x24", "b.dly.zst is compressed by Zstandard"),
        ("b.dly", None, "b.dly is a link to /no/such/disk, which does not exist"),
        ("more", None, "more is a link to /no/such/disk, which does not exist"),
    ],
)
@pytest.mark.parametrize("pattern", ["", "*"])
def test_data_that_cannot_be_read_is_not_left_out(tmp_path, name, content, message, pattern):
    folder = write(tmp_path / "copy [1]", {"a.dly": text([HIGH])})
    (folder / name).write_bytes(content) if content else (folder / name).symlink_to("/no/such/disk")
    with pytest.raises(UserError, match=message):
        reduced(folder / pattern)
