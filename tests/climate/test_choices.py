"""What people type: dates, station patterns, sets, and the list of stations."""

import contextlib
import datetime
import math
import random

import pytest

from contrib import UserError
from tasks.climate.places import read_places
from tasks.climate.sets import station_sets

HALLE = "GM000010962  51.5142   11.9506   96.0    HALLE, SAALE                                "
BOSTON = "USW00014739  42.3606  -71.0097 -999.9 MA BOSTON                             HCN 72509"
AS_CSV = [
    "GM000010962, 51.5142,  11.9506,  96.0,  ,HALLE, SAALE                  ,   ,   ,     ",
    "USW00014739, 42.3606, -71.0097,-999.9,MA,BOSTON                        ,   ,HCN,72509",
]
IDS = ["GM000010962", "NO000099710", "USW00014739"]


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("1991", "1991-01-01", "1991-12-31"),
        ("2024-2", "2024-02-01", "2024-02-29"),
        ("1991/06/03", "1991-06-03", "1991-06-03"),
        (" 19910603", "1991-06-03", "1991-06-03"),
    ],
)
def test_a_year_or_month_counts_whole(text, first, last):
    (chosen,) = station_sets("", "", {"start": text, "end": text})
    assert (chosen.start, chosen.end) == tuple(map(datetime.date.fromisoformat, (first, last)))


@pytest.mark.parametrize(
    ("source", "name"),
    [("data/ghcnd_tiny/", "tiny"), ("ghcnd_small/*.dly", "small"), ("s3://b/ghcnd_all.tar.gz", "all"), ("", "toy")],
)
def test_a_set_is_named_after_its_source(source, name):
    assert station_sets("", "", {"source": source})[0].name == name


@pytest.mark.parametrize(
    ("config", "name", "flags", "message"),
    [
        ("source: a", "", {"start": "01/02/2024"}, "--start: '01/02/2024' is not a date"),
        ("source: a", "", {"end": "2023-02-29"}, "--end: '2023-02-29' is not a date"),
        ("start: 2001", "", {"end": "2000"}, "before the start"),
        ("min_days: many", "", {}, "min_days: 'many' is not a whole number"),
        ("stations: [NO]", "", {}, "needs quotes"),
        ("sorce: a", "", {}, "unknown key 'sorce'. Did you mean 'source'"),
        ("sets: {tiny: a}", "tine", {}, "Did you mean 'tiny'"),
        ("sets: {tiny: {start: 2000}}", "", {}, "tiny: it has no source"),
        ("source: a", "../up", {}, "goes into a file's name"),
        ("", "", {}, "is empty"),
    ],
)
def test_a_bad_choice(config, name, flags, message, tmp_path):
    (tmp_path / "a.yml").write_text(config)
    with pytest.raises(UserError, match=message):
        station_sets(str(tmp_path / "a.yml"), name, flags)


@pytest.mark.parametrize(
    "text",
    [
        f"{HALLE}\n{BOSTON}\n",
        f"\ufeffStations of 2024\r\n\r\n{BOSTON}\r\n{HALLE.rstrip()}\r\n{BOSTON}",
        "\n".join(AS_CSV),
        '"GM000010962"," 51.5142","  11.9506","  96.0","  ","HALLE, SAALE   "\n'
        '"USW00014739"," 42.3606"," -71.0097","-999.9","MA","BOSTON         "\n',
        'id;lat;lon;z;state;name\nGM000010962;51.5142;11.9506;96;;"HALLE, SAALE"\n'
        "USW00014739;42.3606;-71.0097;;MA;BOSTON\n;;;;;\n",
    ],
)
def test_the_list_of_stations(text, tmp_path):
    (tmp_path / "stations").write_bytes(text.encode())
    places = read_places(str(tmp_path / "stations"), IDS)
    assert places.name.tolist() == [b"HALLE, SAALE", b"", b"BOSTON"]
    assert places.state.tolist() == [b"", b"", b"MA"]
    numbers = [*places.latitude, *places.longitude, *places.elevation]
    nan = math.nan
    assert numbers == pytest.approx([51.5142, nan, 42.3606, 11.9506, nan, -71.0097, 96, nan, nan], nan_ok=True)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([" " + HALLE, BOSTON], "line 1"),
        ([BOSTON, HALLE.replace("  51.5", " 51.5")], "line 2: expected a latitude"),
        ([HALLE, HALLE.replace("96.0", "97.0")], "line 2: GM000010962 is listed again"),
        (["<html>"], "is not a list of stations"),
    ],
)
def test_a_bad_list_of_stations(lines, message, tmp_path):
    (tmp_path / "stations").write_text("\n".join(lines))
    with pytest.raises(UserError, match=message):
        read_places(str(tmp_path / "stations"), IDS)


def test_mangled_text_is_read_or_refused(tmp_path):
    rng, read = random.Random(0), 0

    def mangled(text):
        at = rng.randrange(len(text))
        return text[:at] + "".join(rng.choices(' ,;"-.09e[*²\0\r', k=rng.randrange(3))) + text[at + rng.randrange(4) :]

    for number in range(500):
        (tmp_path / str(number)).write_text(mangled(rng.choice([HALLE, *AS_CSV])))
        with contextlib.suppress(UserError):
            assert not abs(read_places(str(tmp_path / str(number)), IDS).latitude[0]) > 90
            read += 1
        key, value = rng.choice([("start", "1991-06-30"), ("stations", "US1*,GM"), ("min_days", "30")])
        with contextlib.suppress(UserError):
            assert station_sets("", "", {key: mangled(value)})[0].min_days >= 1
    assert 100 < read < 500
