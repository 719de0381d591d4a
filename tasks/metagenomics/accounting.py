"""What became of every read of a sample, from KneadData's log and its files."""

import collections
import os
import re

import msgspec

from contrib import UserError

FORMAT = 1
SHORTEST_KEPT = 60
"""KneadData's default trimming starts with MINLEN:60."""
_EMPTY_FILE = "Unable to read file magic number"
_SKIPPED = " This Bowtie 2 skips all that follows an empty file. Give the hosts as one index or FASTA file."
PAIRED_FILES = ("paired_1", "paired_2", "unmatched_1", "unmatched_2")
_PARTS = ("pair1", "pair2", "orphan1", "orphan2")


class ReadCounts(msgspec.Struct, kw_only=True):
    """Numbers of reads, a pair being two. The last four add up to `raw`."""

    format: int
    paired: bool
    lanes: int
    steps: dict[str, int]
    """Under KneadData's own headings, such as "trimmed pair1"."""
    raw: int
    trimmed: int
    repeats: int
    host: int
    clean: int


def write_counts(counts: ReadCounts, path: str) -> None:
    with open(path, "wb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(counts)) + b"\n")


def read_counts(path: str) -> ReadCounts:
    with open(path, "rb") as file:
        return msgspec.json.decode(file.read(), type=ReadCounts)


def nothing_survived_trimming(log: str) -> bool:
    """KneadData then exits 1, though for a blank control that is a result."""
    report = re.search(r"Input Read(?:s| Pairs): (\d+) .*? Dropped: (\d+)", log)
    return report is not None and report[1] == report[2]


def final_files(log: str, *, has_host: bool) -> list[str]:
    """Return the files that KneadData calls final. All others may hold host reads."""
    if nothing_survived_trimming(log):
        return []
    if has_host and "Bypass decontamination" in log:
        raise UserError("KneadData exited 0 without removing host reads.")
    listed = re.search(r"Final output files? created: \n((?:.+\n)+)", log)
    if not listed:
        raise UserError("KneadData exited 0 without naming its final files.")
    return listed[1].splitlines()


def by_kept_name(final: list[str], *, paired: bool) -> dict[str, list[str]]:
    kept: dict[str, list[str]] = {name: [] for name in (PAIRED_FILES if paired else ["single"])}
    for path in final:
        ending = os.path.basename(path).removesuffix(".fastq")
        # When no pair survives trimming, the orphans' file has no ending.
        kept[next((name for name in kept if ending.endswith(name)), list(kept)[-1])].append(path)
    return kept


def _total(pattern: str, log: str) -> int:
    return sum(map(int, re.findall(pattern, log)))


def account(log: str, raw: int, lanes: int, kept: dict[str, int], *, keeps_pairs: bool) -> ReadCounts:
    """`raw` and `kept` are our own counts. Raises unless KneadData's report explains the whole difference."""
    steps: collections.Counter[str] = collections.Counter()
    for heading, number in re.findall(r"READ COUNT: (.+?) : .*: (\d+)\.\d+$", log, re.MULTILINE):
        steps[heading] += int(number)

    if "Bypass decontamination" in log and "single" not in kept:
        # With no host, KneadData's final files are not in pairs, and its log calls them all single.
        steps = collections.Counter({key: number for key, number in steps.items() if not key.startswith("final")})
        steps.update({f"final {part}": kept[name] for name, part in zip(PAIRED_FILES, _PARTS, strict=True)})

    def at(step: str, ending: str = "") -> int:
        return sum(number for heading, number in steps.items() if heading.startswith(f"{step} {ending}"))

    host = _total(r"Total contaminate sequences in file .* : (\d+)", log)
    repeats = _total(r"sequences with repeats removed from file .*: (\d+)", log)
    clean, paired = sum(kept.values()), "single" not in kept
    trimmed = _total(r"Dropped: (\d+)", log) * (2 if paired else 1) + _total(r"Only Surviving: (\d+)", log)
    if raw != trimmed + repeats + host + clean:
        hint = _SKIPPED if _EMPTY_FILE in log else ""
        raise UserError(
            f"KneadData exited 0, but its reads do not add up: of {raw:,}, it trimmed away {trimmed:,}, "
            f"removed {repeats:,} as repeats and {host:,} as host, and kept {clean:,}.{hint}"
        )
    if paired and keeps_pairs:
        orphans = kept["unmatched_1"] + kept["unmatched_2"]
        if kept["paired_1"] != kept["paired_2"] or orphans > at("trimmed", "orphan") + repeats:
            raise UserError("KneadData exited 0, but separated reads from their mates, so host reads may be left.")
    return ReadCounts(
        format=FORMAT,
        paired=paired,
        lanes=lanes,
        steps=dict(steps),
        raw=raw,
        trimmed=trimmed,
        repeats=repeats,
        host=host,
        clean=clean,
    )
