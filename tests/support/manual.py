"""Follows a page of the manual as its reader would: saves its files, types its commands, and compares what they print.

A block is saved if the sentence before it is "Save this as `NAME`:" or "Add this to the end of `NAME`:". A `console`
block is typed. Other blocks are only for reading.
"""

import re
from decimal import Decimal
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
_BLOCK = re.compile(r"(?P<before>.*?)^```(?P<language>\w*)\n(?P<text>.*?)^```$", re.DOTALL | re.MULTILINE)
_SAVE = re.compile(r"(?P<verb>Save this as|Add this to the end of) `(?P<name>[^`]+)`:$")
_MEASURED = re.compile(r"([\d.]+(?= ±| \\pm)|(?<=± )[\d.]+|(?<=\\pm )[\d.]+)")
_SECONDS = r"[\d.]+ m?s\b|\d+ min( \d+ s)?"


def page(name):
    return (DOCS / name).read_text()


def follow(project, text):
    typed = 0
    for block in _BLOCK.finditer(text):
        if save := _SAVE.search(" ".join(block["before"].split())):
            with open(project / save["name"], "w" if save["verb"] == "Save this as" else "a") as file:
                file.write(block["text"])
        elif block["language"] == "console":
            for exchange in re.split(r"^\$ ", block["text"], flags=re.MULTILINE)[1:]:
                _type(project, *exchange.split("\n", 1))
                typed += 1
    assert typed


def _type(project, command, promised):
    """A command must succeed, unless its comment is "# this fails"."""
    printed = project.run("bash", "-c", f"exec 2>&1; {command}", ok=not command.endswith("# this fails")).stdout
    assert fits(promised, printed), f"$ {command}\nThe manual promises:\n{promised}\nIt printed:\n{printed}"


def fits(promised, printed):
    """In what is promised, `...` stands for any text. Times, spaces and the rounding of a measurement may differ."""
    pieces = [_pattern(piece.strip()) for piece in _plain(promised).split("...")]
    return bool(re.fullmatch(".*?".join(pieces), _plain(printed)))


def _pattern(text):
    parts = _MEASURED.split(text)
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = map(_or_its_neighbours, map(Decimal, parts[1::2]))
    return "".join(parts)


def _or_its_neighbours(number):
    last_digit = Decimal(1).scaleb(number.as_tuple().exponent)
    return f"({number - last_digit}|{number}|{number + last_digit})"


def _plain(text):
    return re.sub(_SECONDS, "TIME", " ".join(text.split()))
