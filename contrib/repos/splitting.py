"""`put file --split`: a file becomes a folder of numbered pieces, each of which holds whole records."""

import codecs
import io
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, TextIO

from contrib.errors import UserError
from contrib.repos.addresses import Parts, joined
from contrib.repos.objects import Entry
from contrib.repos.trees import EMPTY, Trees

MAX_PIECES = 1_000_000
MAX_RECORD = 64 << 20
_BYTES_AS_TEXT = "latin-1"
"""It maps each byte to one character, so the pieces have the file's own bytes, whatever its encoding."""
_QUOTED_FIELD = re.compile(r'(?:^|[,;\t])"(?:[^"]|"")*+(")?')
_PIECE_NAME = re.compile(r"[0-9a-f]{16}").fullmatch
_SPACE = re.compile(r"[ \t\r\n]*")


def piece_name(number: int) -> str:
    return f"{number:016x}"


def _check_length(length: int) -> None:
    if length > MAX_RECORD:
        raise ValueError(f"a record is longer than {MAX_RECORD >> 20} MB")


def _lines(text: TextIO) -> Iterator[str]:
    line = text.readline(MAX_RECORD + 1).removeprefix(codecs.BOM_UTF8.decode(_BYTES_AS_TEXT))
    while line:
        _check_length(len(line))
        if "\0" in line:
            raise ValueError("it is not UTF-8 text. Save it as UTF-8")
        yield line
        line = text.readline(MAX_RECORD + 1)


def _csv_rows(text: TextIO) -> Iterator[str]:
    """A quoted field may hold line breaks. Empty lines are no rows."""
    row: list[str] = []
    length = 0
    for number, line in enumerate(_lines(text), 1):
        fields = _QUOTED_FIELD.findall('"' + line if row else line)
        row.append(line)
        length += len(line)
        _check_length(length)
        if fields and not fields[-1]:
            opened = number - len(row) + 1
            continue
        if len(row) > 1 or line.strip(" \r\n"):
            yield "".join(row)
        row, length = [], 0
    if row:
        raise ValueError(f"line {opened} opens a quote that is never closed")


def _json_values(text: TextIO) -> Iterator[str]:
    """Yield each top-level value, on a line of its own."""
    decoder = json.JSONDecoder(parse_int=str)
    lines = _lines(text)
    rest = ""
    lines_before = 0
    while True:
        more = _at_least(lines, len(rest) + 1)  # doubling keeps a long value from being parsed again for each line
        rest += more
        position = 0
        try:
            while (position := _after_space(rest, position)) < len(rest):
                end = decoder.raw_decode(rest, position)[1]
                yield rest[position:end] + "\n"
                position = end
        except json.JSONDecodeError as error:
            if not more or error.pos < len(rest):
                raise ValueError(f"line {lines_before + error.lineno} is not JSON: {error.msg}") from None
        if not more:
            return
        lines_before += rest.count("\n", 0, position)
        rest = rest[position:]
        _check_length(len(rest))


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    assert space
    return space.end()


def _at_least(lines: Iterator[str], length: int) -> str:
    taken = io.StringIO(newline="")
    for line in lines:
        taken.write(line)
        if taken.tell() >= length:
            break
    return taken.getvalue()


_READERS = {"line": _lines, "csv": _csv_rows, "json": _json_values}
KINDS = list(_READERS)


@dataclass(frozen=True)
class Split:
    kind: str
    datums: int = 0
    """A piece ends once it has this many records."""
    size: int = 0
    """A piece ends once it has this many bytes."""
    header: int = 0
    """This many records at the top are repeated in every piece."""

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UserError(f"A file cannot be split by {self.kind!r}. Choose from {', '.join(KINDS)}.")
        if min(self.datums, self.size, self.header) < 0:
            raise UserError("The sizes of a split cannot be negative.")

    def pieces(self, stream: BinaryIO, name: str) -> Iterator[bytes]:
        text = io.TextIOWrapper(stream, _BYTES_AS_TEXT, newline="")
        try:
            yield from self._cut(_READERS[self.kind](text))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{name} cannot be split: {error}.") from None
        finally:
            text.detach()

    def _is_full(self, records: int, length: int) -> bool:
        if not self.datums and not self.size:
            return True
        return 0 < self.datums <= records or 0 < self.size <= length

    def _cut(self, records: Iterator[str]) -> Iterator[bytes]:
        header = "".join(itertools.islice(records, self.header))
        for number, first in enumerate(records):
            if number == MAX_PIECES:
                raise ValueError(f"it gives more than {MAX_PIECES:,} pieces. Raise --target-file-datums")
            piece = [first]
            length = len(first)
            while not self._is_full(len(piece), length) and (record := next(records, None)):
                piece.append(record)
                length += len(record)
            yield "".join([header, *piece]).encode(_BYTES_AS_TEXT)


def check_place(trees: Trees, root: Entry, parts: Parts, *, append: bool) -> None:
    """Pieces may replace a file or other pieces. A mistyped path must not take a folder of data off the branch."""
    before = trees.find(root, parts) or EMPTY
    if before.is_folder and not all(map(_PIECE_NAME, trees.children(before))):
        raise UserError(f"{joined(parts)} is a folder of other files. Give the split file a path of its own.")
    if append and not before.is_folder:
        raise UserError(f"{joined(parts)} is not a split file, so no pieces can be appended to it.")


def numbered_after(trees: Trees, old: Entry, new: Entry, parts: Parts) -> Entry:
    """Return the tree `new`, with its pieces at a path numbered on from those that `old` has there."""
    names = list(trees.children(trees.find(old, parts) or EMPTY))
    first = int(names[-1], 16) + 1 if names else 0
    pieces = trees.children(trees.find(new, parts) or EMPTY).values()
    renamed = {piece_name(number): piece for number, piece in enumerate(pieces, first)}
    return trees.replaced(new, parts, trees.changed(EMPTY, renamed))
