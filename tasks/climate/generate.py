"""A small made-up set in NOAA's format, with the gaps and flags of the real one. It is the same every time."""

import calendar
import math
import os
import random

from tasks.climate.listing import STATIONS_FILE


def write_generated_set(folder: str, stations: int = 60) -> None:
    """A .dly file for each station, and a list of their names and places. No country has the code ZZ."""
    rng, listed = random.Random(1), []
    for number in range(stations):
        name = f"ZZG{number:08}"
        latitude, longitude = math.degrees(math.asin(rng.uniform(-0.8, 0.95))), rng.uniform(-180, 180)
        elevation, title = rng.expovariate(1 / 500), f"GENERATED STATION {number}"
        listed.append(f"{name} {latitude:8.4f} {longitude:9.4f} {elevation:6.1f}    {title:30}{'':14}\n")
        with open(os.path.join(folder, f"{name}.dly"), "w") as file:
            file.writelines(_rows(rng, name, latitude))
    with open(os.path.join(folder, STATIONS_FILE), "w") as file:
        file.writelines(listed)


def _rows(rng: random.Random, name: str, latitude: float) -> list[str]:
    usual_range, rows = rng.uniform(50, 150), []
    elements = ("TMAX", "TMIN", "PRCP") if rng.random() < 0.9 else ("PRCP",)
    for year in range(rng.randrange(2018, 2021), 2021):
        for month in range(1, 13):
            mean = 280 - 4 * abs(latitude) - 2 * latitude * math.cos(math.pi * (month - 1) / 6)
            days = [
                (rng.gauss(mean, 30), abs(rng.gauss(usual_range, usual_range / 4)))
                for _ in range(calendar.monthrange(year, month)[1])
            ]
            values = {
                "TMAX": [middle + spread / 2 for middle, spread in days],
                "TMIN": [middle - spread / 2 for middle, spread in days],
                "PRCP": [max(0, rng.gauss(0, 60)) for _ in days],
            }
            for element in elements:
                cells = "".join(_cell(rng, value) for value in values[element])
                rows.append(f"{name}{year}{month:02}{element}{cells}{'-9999   ' * (31 - len(days))}\n")
    return rows


def _cell(rng: random.Random, value: float) -> str:
    chance = rng.random()
    return "-9999   " if chance < 0.03 else f"{round(value) + 500:5} X0" if chance < 0.035 else f"{round(value):5}  0"
