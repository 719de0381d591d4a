"""Fetching a sample's reads into the one form that KneadData handles correctly, and packing and merging its output."""

import contextlib
import io
import itertools
import string
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from isal import igzip, isal_zlib

from contrib import UserError
from contrib.storage import access

_RECORDS = 20_000
_BUFFER = 1 << 20
_AS_DNA = bytes.maketrans(b"Uu.", b"TtN")
"""Bowtie 2 takes U for an unknown base, so a host read spelt as RNA would pass for clean."""
_LETTERS, _SCORES = string.ascii_letters.encode(), bytes(range(33, 127))
_OTHER_PACKINGS = (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")


@dataclass
class Fetched:
    reads: int = 0
    """In all files together: a pair is two reads."""
    longest: int = 0
    looks_like_phred64: bool = False


class _Block(NamedTuple):
    names: list[bytes]
    sequences: list[bytes]
    qualities: list[bytes]


def fetch(lanes: Sequence[Sequence[str]], destinations: Sequence[str]) -> Fetched:
    """Join the lanes into one plain file for each mate, checking every record and that the mates are in step.

    Each read is named NAME/SERIAL/MATE. KneadData pairs reads by name, and quietly unpairs or drops them unless the
    names are unique and end in /1 and /2. Bowtie 2 breaks ties by a hash of the name up to its first slash, so with
    the serial after that, and KneadData's own "#0", the alignments are those of the untouched files.

    KneadData also drops reads that trimming leaves under half as long as the very first one. If that is short, host
    reads too short to align pass for clean, so the longest of the first block goes first.
    """
    fetched, serial = Fetched(), 0
    openings: dict[int, str] = {}
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context(open(path, "wb")) for path in destinations]
        for files in lanes:
            first = serial
            readers = [stack.enter_context(contextlib.closing(_blocks(path))) for path in files]
            for blocks in itertools.zip_longest(*readers, fillvalue=_Block([], [], [])):
                if len(blocks) == 2:
                    _check_mates(files, blocks, serial - first)
                if serial == first:
                    _check_opening(files, blocks, openings)
                    fetched.looks_like_phred64 |= _looks_like_phred64(blocks[0])
                leader = 0 if serial else blocks[0].sequences.index(max(blocks[0].sequences, key=len))
                for mate, (block, output) in enumerate(zip(blocks, outputs, strict=True), 1):
                    record = b"%%s/%%d/%d\n%%s\n+\n%%s\n" % mate
                    fields = zip(blocks[0].names, itertools.count(serial + 1), block.sequences, block.qualities)
                    records = list(map(record.__mod__, fields))
                    output.writelines([records.pop(leader), b"".join(records)])
                    fetched.longest = max(fetched.longest, max(map(len, block.sequences)))
                serial += len(blocks[0].names)
            if serial == first:
                raise UserError(f"{files[0]} holds no reads.")
    fetched.reads = serial * len(destinations)
    return fetched


@contextlib.contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """A local or remote file, unpacked if it is gzipped, whatever its name says."""
    with access.open_binary(path) as raw:
        start = raw.read(8)
        if start.startswith(_OTHER_PACKINGS):
            raise UserError(f"{path} is compressed, but not by gzip. Unpack it, or pack it with gzip.")
        raw.seek(0)
        source: Any = igzip.IGzipFile(fileobj=raw, mode="rb") if start.startswith(b"\x1f\x8b") else raw
        try:
            yield io.BufferedReader(source, _BUFFER)
        except EOFError:
            raise UserError(f"{path} is a truncated gzip file. Copy or download it again.") from None
        except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise UserError(f"{path} is a damaged gzip file ({error}). Copy or download it again.") from None


def _blocks(path: str) -> Generator[_Block, None, None]:
    with opened(path) as stream:
        done = 0
        while lines := b"".join(itertools.islice(stream, 4 * _RECORDS)).splitlines():
            while lines and not lines[-1] and (len(lines) % 4 or not lines[-4]):
                lines.pop()
            if lines:
                yield _parsed(lines, path, done)
            done += len(lines) // 4


def _parsed(lines: list[bytes], path: str, done: int) -> _Block:
    headers, sequences, dividers, qualities = (lines[start::4] for start in range(4))
    marks = {header[:1] for header in headers}, {divider[:1] for divider in dividers}
    if unusual := b"".join(sequences).translate(None, b"ACGTN"):
        sequences = [bases.translate(_AS_DNA) for bases in sequences]
    is_whole = marks == ({b"@"}, {b"+"}) and list(map(len, sequences)) == list(map(len, qualities))
    if len(lines) % 4 or not is_whole or _foreign(unusual, b"".join(qualities)):
        for number, start in enumerate(range(0, len(lines), 4), done + 1):
            # The message quotes nothing of the record, which may be a host read.
            if fault := _fault(lines[start : start + 4]):
                raise UserError(f"{path} is not valid FASTQ: record {number:,} {fault}.")
    words = [header.split(None, 1)[0] for header in headers]
    return _Block(
        [word[:-2] if word.endswith((b"/1", b"/2")) else word + b"#0" for word in words], sequences, qualities
    )


def _foreign(bases: bytes, qualities: bytes) -> bool:
    return bool(bases.translate(None, _LETTERS + b".") or qualities.translate(None, _SCORES))


def _fault(record: list[bytes]) -> str | None:
    if not record[0].startswith(b"@"):
        return "does not start with @"
    if len(record) < 4:
        return "is cut short"
    if not record[2].startswith(b"+"):
        return "has no + on its third line"
    if len(record[1]) != len(record[3]):
        return "has bases and qualities of different lengths"
    return "has a character that is no base or no quality" if _foreign(record[1], record[3]) else None


def _check_mates(files: Sequence[str], blocks: Sequence[_Block], done: int) -> None:
    left, right = blocks[0].names, blocks[1].names
    if left and right and left[0] != right[0]:  # the mate's number is in the name, as in SRR1.7.1 and SRR1.7.2
        left, right = ([name.replace(b"2", b"1") for name in names] for names in (left, right))
    if left == right:
        return
    for position, (one, other) in enumerate(zip(left, right, strict=False)):
        if one != other:
            names = [block.names[position].removesuffix(b"#0")[:80].decode(errors="replace") for block in blocks]
            raise UserError(
                f"{files[0]} and {files[1]} are not mates in the same order: "
                f"record {done + position + 1:,} is {names[0]} in one and {names[1]} in the other."
            )
    short, long = files if len(left) < len(right) else files[::-1]
    raise UserError(f"{short} ends after {done + min(len(left), len(right)):,} reads, but its mate {long} has more.")


def _check_opening(files: Sequence[str], blocks: Sequence[_Block], openings: dict[int, str]) -> None:
    """Two files of one sample that open with the same reads are copies, whatever they are called."""
    names = blocks[0].names
    if len(files) == 1 and len(set(names)) > 1 and names[::2] == names[1::2]:
        # As single-end reads, the mates of host reads would be kept.
        raise UserError(f"{files[0]} holds interleaved pairs. Split it into a file for each mate.")
    for path, block in zip(files, blocks, strict=True):
        other = openings.setdefault(hash((*block.names, *block.sequences, *block.qualities)), path)
        if other != path:
            raise UserError(f"{other} and {path} hold the same reads.")


def _looks_like_phred64(block: _Block) -> bool:
    """Read as Phred+33, no base would be below Q26 and some would be above Q60."""
    scores = set(b"".join(block.qualities))
    return bool(scores) and min(scores) >= ord(";") and max(scores) > ord("]")


def _records(paths: Iterable[str]) -> Iterator[tuple[int, int, tuple[bytes, ...]]]:
    """Yield the serial, the mate and the lines of each read that `fetch` has named."""
    for path in paths:
        with open(path, "rb", _BUFFER) as file:
            for lines in zip(file, file, file, file, strict=False):
                _, serial, mate = lines[0].rsplit(b"/", 2)
                yield int(serial), int(mate), lines


def sort_mates(sources: Sequence[str], pairs: int, destinations: Sequence[str]) -> None:
    """Write the first and second mates of whole pairs, and the first and second orphans, to four files.

    KneadData removes tandem repeats from each mate's file by itself, and only host removal pairs the rest up again.
    """
    mates_left = bytearray(pairs + 1)
    for serial, mate, _ in _records(sources):
        if mates_left[serial] & mate:
            raise UserError("KneadData exited 0, but wrote a read twice.")
        mates_left[serial] |= mate
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context(open(path, "wb", _BUFFER)) for path in destinations]
        paired, orphans = outputs[:2], outputs[2:]
        for serial, mate, lines in _records(sources):
            files = paired if mates_left[serial] == 3 else orphans
            files[mate - 1].writelines(lines)


def pack(sources: Iterable[str], destination: str) -> int:
    """Write the files as one gzip file, with no name or time in it, and count their reads."""
    lines = 0
    with open(destination, "wb") as raw, igzip.IGzipFile("", "wb", fileobj=raw, mtime=0) as packed:
        for source in sources:
            with open(source, "rb") as file:
                while block := file.read(_BUFFER):
                    lines += block.count(b"\n")
                    packed.write(block)
    return lines // 4


def unpack(sources: Iterable[str], destination: str) -> bool:
    """Join files of sequences into one plain file. False if they hold none."""
    with open(destination, "wb") as joined:
        for source in sources:
            with opened(source) as stream:
                last = b"\n"
                while block := stream.read(_BUFFER):
                    joined.write(block)
                    last = block
                if not last.endswith(b"\n"):
                    joined.write(b"\n")
        return joined.tell() > 0
