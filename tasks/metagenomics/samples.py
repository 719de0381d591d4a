"""Which samples a study has, and the files of each: from a sheet, or paired up by name."""

import collections
import itertools
import os
import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from contrib import UserError, did_you_mean, file_name, read_table
from contrib.storage import access, has_wildcards

Files = tuple[str, ...]
"""One lane: a file of single-end reads, or the two files of its pairs."""
LARGEST_SHEET = 50 << 20

_FASTQ = re.compile(r"\.f(?:ast)?q(?:\.(?:gz|bz2|xz|zst|zip))?$", re.IGNORECASE)
"""Packings that cannot be read are listed too, so that their samples fail and are not left out."""
_CLEANED = re.compile(r"(?:^|/)samples/[^/]+/reads/(?:paired_[12]|unmatched_[12]|single)\.fastq\.gz$")
_PARTS = re.compile(r"(?P<name>.+?)(?P<lane>[._-]L\d{3})?(?:[._-](?:R|read)?(?P<mate>[12])(?P<chunk>_\d{3})?)?", re.I)
_MATE_INSIDE = re.compile(
    r"(?P<name>.+?)([._-]L\d{3})?[._-]R(?P<mate>[12])([._-]L\d{3})?(?P<chunk>_\d{3})?(?P<rest>[._-].+)?"
)
_OTHER_MATE = re.compile(r"R[12]|(?<![a-zA-Z])(?i:f|r|fwd?|rev?|rv|for|forward|reverse)(?![a-zA-Z])")
_FIRST_MATE = re.compile(r"R1(_\d{3})?$")
_SAFE_NAME = re.compile(r"\w[\w .+#()\u0300-\u1fff-]{0,99}(?<! )")
_COLUMNS = {
    "sample": ("sample", "sampleid", "samplename"),
    "fastq_1": ("fastq1", "shortreads1", "forwardreads", "read1", "r1"),
    "fastq_2": ("fastq2", "shortreads2", "reversereads", "read2", "r2"),
    "platform": ("instrumentplatform",),
    "long_reads": ("longreads",),
}
_FILE_COLUMNS = ("sample", "fastq_1", "fastq_2", "long_reads")
_HEADINGS = {spelling: column for column, spellings in _COLUMNS.items() for spelling in spellings}


class Sample(NamedTuple):
    name: str
    lanes: tuple[Files, ...]


class Lane(NamedTuple):
    sample: str
    files: Files
    place: str
    details: tuple[tuple[str, str], ...] = ()
    """The other headings of its sheet, each with its cell."""


def find_samples(sources: Sequence[str], *, single_end: bool) -> list[Sample]:
    return grouped(find_lanes(sources, single_end=single_end))


def is_sheet(source: str) -> bool:
    entry = None if has_wildcards(source) and not os.path.exists(source) else access.stat(source)
    return bool(entry and not entry.is_folder and not _FASTQ.search(source))


def details_of(lanes: Iterable[Lane]) -> dict[str, dict[str, str]]:
    """Return each sample's other cells by heading. Where its lanes differ, all their values are given."""
    values: dict[str, dict[str, dict[str, None]]] = {}
    for lane in lanes:
        row = values.setdefault(composed(lane.sample), {})
        for heading, cell in lane.details:
            row.setdefault(heading, {})[cell] = None
    return {
        sample: {heading: "; ".join(filter(None, cells)) for heading, cells in row.items()}
        for sample, row in values.items()
    }


def find_lanes(sources: Sequence[str], *, single_end: bool) -> list[Lane]:
    """Each source is a sheet, a folder, a glob or a FASTQ file, local or remote."""
    lanes, loose = [], []
    for source in sources:
        if has_wildcards(source) and not os.path.exists(source):
            entries = access.glob(source)
        elif (entry := access.stat(source)) is None:
            raise UserError(f"samples: {source} does not exist.")
        elif entry.is_folder:
            entries = access.list_files(source, recursive=False)
        elif _FASTQ.search(source):
            entries = [entry]
        elif entry.size > LARGEST_SHEET:
            raise UserError(f"{source}: a sample sheet may hold at most {LARGEST_SHEET >> 20} MB.")
        else:
            lanes += _read_sheet(source)
            continue
        reads = [entry.location for entry in entries if _is_raw(entry.location)]
        if not reads:
            raise UserError(f"samples: {source} holds no .fastq or .fq files. For subfolders, write FOLDER/**/*.gz.")
        loose += reads
    if not single_end:
        _refuse_forgotten_mates(lanes)
    return [*lanes, *_paired_up(loose, single_end)]


def named_reads(names: Sequence[str], sources: Sequence[str]) -> list[Sample]:
    """The one sample given on the command line. A bare name is also looked for where the study keeps its reads."""
    files = []
    for name in names:
        homes = [source for source in sources if "://" not in name and not os.path.exists(name)]
        places = [_joined(home, name) for source in homes for home in (source, posixpath.dirname(source))]
        files.append(next((place for place in places if access.stat(place)), _joined("", name)))
    return grouped([Lane(_parts(files[0]).name, tuple(files), "the command line")])


def without(samples: Sequence[Sample], excluded: Sequence[str], withdrawn: Collection[str] = ()) -> list[Sample]:
    names = [sample.name for sample in samples]
    unknown = sorted(set(excluded).difference(names, withdrawn))
    if unknown:
        advice = did_you_mean(unknown[0], names) or " Put a name in quotes if it looks like a number."
        raise UserError(f"exclude: there is no sample {unknown[0]!r}.{advice}")
    left = [sample for sample in samples if sample.name not in excluded and sample.name not in withdrawn]
    if not left:
        raise UserError("every sample is excluded or withdrawn.")
    return left


def check_name(name: str, place: str) -> None:
    if not _SAFE_NAME.fullmatch(name):
        raise UserError(f"{place}: a name is up to 100 letters, digits, spaces and _.+#()-, and starts with no sign.")


def composed(name: str) -> str:
    """macOS writes é as two characters."""
    return unicodedata.normalize("NFC", name)


def _is_raw(location: str) -> bool:
    """A FASTQ file, unless it is hidden or is a run's own result, which `**` reaches."""
    return bool(_FASTQ.search(location)) and not (posixpath.basename(location)[0] == "." or _CLEANED.search(location))


def _joined(home: str, path: str) -> str:
    if "://" in path:
        return path
    if "://" in home and not os.path.isabs(path):
        scheme, _, rest = home.partition("://")
        host, _, inside = rest.partition("/")
        return f"{scheme}://{host}/{posixpath.normpath(posixpath.join(inside, path))}"
    return file_name(os.path.join(home, os.path.expanduser(path)))


class _Parts(NamedTuple):
    name: str
    origin: str
    """The folder and the whole stem. Files with one name and several origins may not be one sample."""
    mates: Files
    """The two files of the pair that this one belongs to, if its name says that it does."""


def _parts(location: str) -> _Parts:
    base = posixpath.basename(location)
    home = location.removesuffix(base)
    stem = _FASTQ.sub("", base)
    match = _PARTS.fullmatch(stem)
    if match is None:
        raise UserError(f"{location}: there is no sample name in this file's name.")
    if not match["mate"]:
        match = _MATE_INSIDE.fullmatch(stem) or match
    # Illumina's software writes NAME_S1_L001_R1_001, where S1 is the row of its own sheet.
    name = re.sub(r"_S\d+$", "", match["name"]) if match["chunk"] else match["name"]
    start, end = match.span("mate")
    mates = tuple(f"{home}{base[:start]}{mate}{base[end:]}" for mate in "12") if match["mate"] else ()
    return _Parts(name, home + match["name"] + (match.groupdict().get("rest") or ""), mates)


def _paired_up(locations: Iterable[str], single_end: bool) -> list[Lane]:
    """A mate that is absent is listed all the same, so that its sample alone fails."""
    lanes: dict[Files, Lane] = {}
    origins: dict[str, tuple[str, str]] = {}
    present = dict.fromkeys(locations)
    for location in present:
        name, origin, mates = _parts(location)
        if single_end and mates and (mates[1] in present or not _FIRST_MATE.search(_FASTQ.sub("", location))):
            name = origin = _FASTQ.sub("", posixpath.basename(location))  # day_1 and day_2 are two samples
        files = mates if mates and not single_end else (location,)
        first_origin, first = origins.setdefault(name, (origin, location))
        if first_origin != origin:
            raise UserError(f"sample {name}: {first} and {location} may be different samples. List them in a sheet.")
        lanes[files] = Lane(name, files, location)
    paired = [lane for lane in lanes.values() if len(lane.files) == 2]
    if paired and not {lane.files[1] for lane in paired}.intersection(present):
        raise UserError(
            f"sample {paired[0].sample}: {paired[0].files[0]} has no mate, and nor has any other file. "
            "If the reads are single-end, set `single_end: true`."
        )
    _refuse_two_copies(lanes.values())
    if not single_end:
        _refuse_unpaired_mates(lane for lane in lanes.values() if len(lane.files) == 1)
    return list(lanes.values())


def _refuse_two_copies(lanes: Iterable[Lane]) -> None:
    seen: dict[str, Lane] = {}
    for lane in lanes:
        if (other := seen.setdefault(_FASTQ.sub("", lane.files[0]), lane)) is not lane:
            raise UserError(f"sample {lane.sample}: {other.place} and {lane.place} look like copies. Remove one.")


def _refuse_unpaired_mates(lanes: Iterable[Lane]) -> None:
    """As single-end files, gut_fwd and gut_rev would quietly become two samples."""
    seen: dict[str, Lane] = {}
    for lane in lanes:
        if (other := seen.setdefault(_OTHER_MATE.sub("/", lane.sample), lane)).sample != lane.sample:
            raise UserError(
                f"{other.place} and {lane.place} may be mates. List them in a sheet, or set `single_end: true`."
            )


def _read_sheet(path: str) -> list[Lane]:
    sheet = read_table(access.read_bytes(path), path, _COLUMNS["sample"])
    headings = [_HEADINGS.get(re.sub(r"[\W_]", "", heading.lower()), heading) for heading in sheet.headings]
    if "fastq_1" not in headings:
        raise UserError(f"{path}: its header has no column fastq_1. Its columns are: {', '.join(sheet.headings)}.")
    if twice := [heading for heading in headings if heading and headings.count(heading) > 1]:
        raise UserError(f"{path}: two columns give {twice[0]}. Remove or rename one.")
    if not sheet.rows:
        raise UserError(f"{path} lists no samples.")
    return [_lane(path, line, headings, cells) for line, cells in sheet.rows]


def _lane(sheet: str, line: int, headings: Sequence[str], cells: Sequence[str]) -> Lane:
    row = collections.defaultdict(str, zip(headings, cells, strict=False))
    place = f"{sheet}, line {line}"
    if not row["sample"]:
        raise UserError(f"{place}: the sample has no name.")
    prefix = f"{place}: sample {row['sample']}"
    if any("\0" in cell for cell in cells):
        raise UserError(f"{place} is damaged: it holds a zero byte.")
    if not row["fastq_1"]:
        raise UserError(f"{prefix} has no fastq_1.")
    if row["platform"].upper() in ("OXFORD_NANOPORE", "PACBIO_SMRT"):
        raise UserError(f"{prefix} is from {row['platform']}, and these tools take short reads only.")
    for heading, cell in itertools.zip_longest(headings, cells, fillvalue=""):
        if heading not in _COLUMNS and _FASTQ.search(cell) and not row["fastq_2"]:
            raise UserError(f"{prefix} has reads in the unknown column {heading!r}. Should it be fastq_2?")
    if any(cells[len(headings) :]):
        raise UserError(f"{prefix} has more cells than the header. Put quotes round a text that holds the separator.")
    paths = [row["fastq_1"]]
    if row["fastq_2"].upper() not in ("", "NA", "N/A"):
        paths.append(row["fastq_2"])
    files = tuple(_joined(posixpath.dirname(sheet), path) for path in paths)
    details = tuple((heading, row[heading]) for heading in headings if heading and heading not in _FILE_COLUMNS)
    return Lane(row["sample"], files, place, details)


def _refuse_forgotten_mates(lanes: Sequence[Lane]) -> None:
    """An empty fastq_2 means single-end, and would quietly halve a sample whose second file was merely left out."""
    listed = {path for lane in lanes for path in lane.files}
    for lane in lanes:
        if len(lane.files) == 1 and _FIRST_MATE.search(_FASTQ.sub("", lane.files[0])):
            for mate in _parts(lane.files[0]).mates[1:]:
                if mate not in listed and access.stat(mate):
                    raise UserError(
                        f"{lane.place}: sample {lane.sample} has no fastq_2, but {mate} exists. "
                        "Add it, or set `single_end: true`."
                    )


def grouped(lanes: Iterable[Lane]) -> list[Sample]:
    by_name: dict[str, list[Lane]] = {}
    users: dict[str, Lane] = {}
    for lane in (lane._replace(sample=composed(lane.sample)) for lane in lanes):
        prefix = f"{lane.place}: sample {lane.sample}"
        check_name(lane.sample, prefix)
        for path in lane.files:
            real = path if "://" in path else os.path.realpath(path)
            if other := users.get(real):
                earlier = "as both mates" if other is lane else f"already, for sample {other.sample} ({other.place})"
                raise UserError(f"{prefix}: {path} is listed {earlier}.")
            users[real] = lane
        # Many file systems would give A and a one folder.
        group = by_name.setdefault(lane.sample.casefold(), [])
        group.append(lane)
        if group[0].sample != lane.sample:
            raise UserError(f"{prefix} differs from {group[0].sample} ({group[0].place}) only in letter case.")
        if len(group[0].files) != len(lane.files):
            raise UserError(f"{prefix} has both paired and single-end lanes (see {group[0].place}). Is a mate missing?")
    return [Sample(group[0].sample, tuple(lane.files for lane in group)) for group in by_name.values()]
