"""What to reduce: sets of stations, from a YAML file, from flags, or from both."""

import calendar
import contextlib
import datetime
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from contrib import Config, UserError, did_you_mean, folder, load_config
from contrib.storage import is_remote
from tasks.climate.listing import existing_part, stations_file_near

KEYS = ("source", "start", "end", "stations", "min_days", "stations_file")
GENERATED_NAME = "toy"
GENERATED_LABEL = "generated data, not observations"


@dataclass(frozen=True)
class StationSet:
    name: str
    source: str
    """Empty for the generated set."""
    start: datetime.date = datetime.date.min
    end: datetime.date = datetime.date.max
    stations: tuple[str, ...] = ()
    min_days: int = 1
    stations_file: str = ""
    subfolder: str = ""

    def result(self, kind: str, ending: str) -> str:
        return folder("results", self.subfolder, f"{kind}-{self.name}.{ending}")

    def describe(self, kind: str, content: str) -> str:
        """Return the line that announces a table."""
        if not self.source:
            content += f", from {GENERATED_LABEL}"
        return f"{self.result(kind, 'parquet')}: {content}."


def station_sets(file: str, name: str, flags: Mapping[str, str]) -> list[StationSet]:
    """The set called `name`, or all that the file has. A flag beats the set's own key, which beats the file's."""
    given = {key: (f"--{key.replace('_', '-')}", value) for key, value in flags.items() if value}
    if not file:
        return [_checked(name, given, "")]
    config = load_config(file)
    if not config.peek():
        raise UserError(f"{config.file} is empty. Name the data, with `source:` or with `NAME: PATH` under `sets:`.")
    shared, subfolder = _values(config, config.file, "sets", "name"), config.get("name")
    subfolder = "" if subfolder is None else _safe(str(subfolder), f"{config.file}: name")
    sets = config.get("sets")
    if sets is None or ("source" in given and not name):
        return [_checked(name, shared | given, subfolder)]
    if not isinstance(sets, Config) or not sets.peek():
        raise UserError(f"{config.file}: sets: expected lines of `NAME: PATH`.")
    chosen = []
    for each in [name] if name else sets:
        place = f"{config.file}: sets: {each}"
        entry = sets.get(each) if "source" in given else sets[each]
        own = _values(entry, place) if isinstance(entry, Config) else _resolved(sets, place, "source", entry)
        if "source" not in (values := shared | own | given):
            raise UserError(f"{place}: it has no source.")
        chosen.append(_checked(str(each), values, subfolder))
    return chosen


def _values(section: Config, place: str, *others: str) -> dict[str, tuple[str, Any]]:
    known = [*KEYS, *others]
    unknown = [key for key in section.peek() if key not in known]
    if unknown:
        advice = did_you_mean(str(unknown[0]), known) or f" The keys are {', '.join(known)}."
        raise UserError(f"{place}: unknown key {unknown[0]!r}.{advice}")
    found = (_resolved(section, f"{place}: {key}", key, section.get(key)) for key in KEYS)
    return {key: value for values in found for key, value in values.items()}


def _resolved(section: Config, place: str, key: str, value: Any) -> dict[str, tuple[str, Any]]:
    if value is None or value == "":
        return {}
    if key in ("source", "stations_file"):
        if isinstance(value, list | Config | bool):
            raise UserError(f"{place}: expected one path, glob or URL.")
        value = section.resolve(str(value))
    return {key: (place, value)}


def _checked(name: str, values: Mapping[str, tuple[str, Any]], subfolder: str) -> StationSet:
    source, stations_file = (_path(values[key][1]) if key in values else "" for key in ("source", "stations_file"))
    start = checked_date(*values["start"], last=False) if "start" in values else datetime.date.min
    end = checked_date(*values["end"], last=True) if "end" in values else datetime.date.max
    if start > end:
        raise UserError(f"{values['end'][0]}: {end} is before the start, {start}.")
    place, days = values.get("min_days", ("", 1))
    if not str(days).strip().isdecimal():
        raise UserError(f"{place}: {days!r} is not a whole number of days.")
    return StationSet(
        name=_safe(name, "The name") if name else _name_after(source),
        source=source,
        start=start,
        end=end,
        stations=checked_patterns(*values["stations"]) if "stations" in values else (),
        min_days=max(1, int(days)),
        stations_file=stations_file or (source and stations_file_near(source)),
        subfolder=subfolder,
    )


def _path(text: str) -> str:
    return text if is_remote(text) else os.path.expanduser(text).rstrip("/") or "/"


def _safe(name: str, place: str) -> str:
    if not re.fullmatch(r"\w[\w .+-]*", name):
        raise UserError(f"{place} {name!r} goes into a file's name, so use letters, digits and . _ + - only.")
    return name


def _name_after(source: str) -> str:
    """`ghcnd_tiny/*.dly` is "tiny"."""
    if not source:
        return GENERATED_NAME
    parts = (source if is_remote(source) else os.path.abspath(source)).split("/")
    known = 0 if is_remote(source) else len(existing_part("/".join(parts)).split("/"))
    base = [*parts[:known], *(part for part in parts[known:] if part and not re.search(r"[*?\[]", part))][-1]
    return re.sub(r"[^\w+-]", "_", re.sub(r"^ghcnd[-_]", "", base).partition(".")[0]) or "data"


def checked_date(place: str, value: Any, *, last: bool) -> datetime.date:
    """A year or a month stands for its first day, or with `last` for its last."""
    if isinstance(value, datetime.datetime):
        return value.date()
    text = str(value).strip()
    match = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text) or re.fullmatch(r"(\d{4})(?:[-/](\d\d?)(?:[-/](\d\d?))?)?", text)
    with contextlib.suppress(ValueError):
        if match:
            year, month = int(match[1]), int(match[2] or (12 if last else 1))
            return datetime.date(year, month, int(match[3] or (calendar.monthrange(year, month)[1] if last else 1)))
    raise UserError(f"{place}: {text!r} is not a date. Write it year first: 1991, 1991-06 or 1991-06-30.")


def checked_patterns(place: str, value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise UserError(f'{place}: expected ids or their beginnings. YAML needs quotes round Norway\'s "NO".')
    patterns = tuple(re.findall(r"[^\s,;]+", " ".join(items)))
    for pattern in patterns or [""]:
        if not re.fullmatch(r"[\w*?\[\]!-]+", pattern, re.ASCII):
            raise UserError(f"{place}: {pattern!r} is not a station's id, the start of one, or a pattern like USW*.")
    return patterns


def checked_elements(value: Any, place: str) -> tuple[str, ...]:
    """Return NOAA's names of elements, from a list of them or a text such as "TMAX, tmin"."""
    text = value if isinstance(value, str) else " ".join(map(str, value))
    names = tuple(dict.fromkeys(text.replace(",", " ").upper().split()))
    for name in names or [""]:
        if not re.fullmatch(r"[A-Z][A-Z0-9]{3}", name):
            raise UserError(
                f"{place}: {name!r} is not an element. NOAA's names have four characters, like TMAX or PRCP."
            )
    return names
