"""Ways of writing the same observations down. Each gives the files' names and bytes."""

import bz2
import gzip
import lzma
import re

from climate.observations import by_station, csv_rows, dly_rows, tar, text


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
