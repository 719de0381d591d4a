"""Names and coordinates from NOAA's ghcnd-stations.txt, or from its twin ghcnd-stations.csv."""

import csv
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from contrib import UserError
from tasks.climate import streams

_LARGEST = 256 << 20
_NO_ELEVATION = -999.9
_NAME_WIDTH = 30
_COLUMNS = [slice(*bounds) for bounds in ((0, 11), (11, 20), (20, 30), (30, 37), (38, 40), (41, 71))]
_ROW = re.compile(r'"?([\w-]{11})"?(?: *([,;\t])| ) *"? *[-+]?\.?\d').match
_COORDINATES = re.compile(r"\d\.\d+\W+\d+\.\d").search


class Places(NamedTuple):
    """A value for each station that was asked for: empty or NaN where the file has none."""

    name: np.ndarray
    state: np.ndarray
    latitude: np.ndarray
    longitude: np.ndarray
    elevation: np.ndarray


def read_places(path: str, stations: Sequence[str]) -> Places:
    try:
        with streams.open_file(path) as file:
            content = file.read(_LARGEST)
    except OSError as error:
        raise streams.describe_damage(path, error) from None
    wanted, found, listed = set(stations), dict[str, tuple[str, str, float, float, float]](), False
    for number, line in enumerate(re.split(r"\r\n?|\n", content.decode("utf-8-sig", "replace")), 1):
        if row := _ROW(line):
            listed = True
            if row[1] in wanted:
                place = _parse(f"{path}, line {number}", line, row[2])
                if repr(found.setdefault(row[1], place)) != repr(place):
                    raise UserError(f"{path}, line {number}: {row[1]} is listed again, with other details.")
        elif line.strip(" \t,;") and (listed or line[:11] in wanted or _COORDINATES(line)):  # or it is a title
            raise UserError(f"{path}, line {number}: {line[:40]!r} is not a station's id and coordinates.")
    if not listed or len(content) == _LARGEST:
        raise UserError(f"{path} is not a list of stations like NOAA's ghcnd-stations.txt.")
    rows = [found.get(station, ("", "", math.nan, math.nan, math.nan)) for station in stations]
    words = (np.array([str(row[column]).replace("\0", "").encode() for row in rows], "S") for column in range(2))
    return Places(*words, *(np.array([row[column] for row in rows], float) for column in range(2, 5)))


def _parse(place: str, line: str, separator: str | None) -> tuple[str, str, float, float, float]:
    if separator:
        fields = next(csv.reader([line], delimiter=separator))
        # NOAA pads a name to 30 letters, does not quote its commas, and puts three more fields after it.
        name = separator.join(fields[5:-3])
        if len(name) == _NAME_WIDTH:
            fields[5] = name
        fields += [""] * len(_COLUMNS)
    else:
        fields = [line[column] for column in _COLUMNS]
    try:
        latitude, longitude, elevation = float(fields[1]), float(fields[2]), float(fields[3].strip() or "nan")
    except ValueError:
        latitude = longitude = elevation = math.nan
    aligned = separator or line[20:21] + line[30:31] + line[37:38].ljust(1) + line[40:41].ljust(1) == "    "
    if not (aligned and abs(latitude) <= 90 and abs(longitude) <= 180):
        raise UserError(f"{place}: expected a latitude, a longitude and an elevation, in NOAA's columns.")
    return (
        fields[5].strip(),
        fields[4].strip(),
        latitude,
        longitude,
        math.nan if elevation == _NO_ELEVATION else elevation,
    )
