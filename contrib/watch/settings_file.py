"""Changing values in luigi.cfg, and leaving its comments and other lines as they are."""

import configparser
import os
import re
from pathlib import Path

from contrib.errors import UserError
from contrib.files import write_whole

Sections = dict[str, dict[str, str]]


def set_values(name: str, sections: Sections) -> None:
    path = Path(name).resolve()
    before = path.read_bytes().decode() if path.exists() else ""
    lines = before.splitlines()
    for section, values in sections.items():
        for key, value in values.items():
            _set(lines, section, key, value)
    ending = "\r\n" if "\r\n" in before else "\n"
    after = ending.join([*lines, ""])
    expected = _parsed(before)
    for section, values in sections.items():
        expected[section] = expected.get(section, {}) | values
    if _parsed(after) != expected:
        raise UserError(f"{name} is laid out in a way that cannot be changed safely. Enter the values by hand.")
    write_whole(path, after.encode(), os.stat(path).st_mode & 0o777 if path.exists() else 0o666)


def _parsed(text: str) -> Sections:
    parser = configparser.ConfigParser(interpolation=None, default_section="", inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    return {section: dict(parser[section]) for section in parser.sections()}


def _set(lines: list[str], section: str, key: str, value: str) -> None:
    headings = [place for place, line in enumerate(lines) if re.match(r"\s*\[.+\]", line)]
    start = next((place for place in headings if lines[place].strip().startswith(f"[{section}]")), None)
    if start is None:
        if lines and lines[-1].strip():
            lines.append("")
        lines += [f"[{section}]", f"{key} = {value}"]
        return
    end = next((place for place in headings if place > start), len(lines))
    settings = [place for place in range(start + 1, end) if lines[place].strip()[:1] not in ("", "#", ";")]
    for place in settings:
        if found := re.fullmatch(rf"(\s*{key}\s*[=:]).*?(\s+[#;].*)?", lines[place], re.IGNORECASE):
            lines[place] = f"{found[1]} {value}{found[2] or ''}"
            return
    lines.insert(max([start, *settings]) + 1, f"{key} = {value}")
