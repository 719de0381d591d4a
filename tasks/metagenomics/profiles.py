"""MetaPhlAn's taxonomic profiles."""

import collections
import contextlib
import os
import re
from typing import NamedTuple

from contrib import UserError

KNOWN_TO_HUMANN = ("v3", "vJun23")
"""HUMAnN 3.9 takes a profile only from a database with one of these in its name."""
RANKS = {
    "k": "kingdom",
    "p": "phylum",
    "c": "class",
    "o": "order",
    "f": "family",
    "g": "genus",
    "s": "species",
    "t": "sgb",
}
"""By the letter that starts a clade's name. An SGB is one of MetaPhlAn 4's species-level genome bins."""
_HEADER = "#clade_name\tNCBI_tax_id\trelative_abundance\tadditional_species\n"
EMPTY = f"#No reads were left to profile.\n{_HEADER}"


class _Row(NamedTuple):
    clade: str
    tax_id: str
    percent: float
    additional_species: str


def _read(path: str) -> tuple[list[str], list[_Row]]:
    """Its comments and its rows."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = [line.strip() for line in file if line.strip()]
    return [line for line in lines if line[0] == "#"], [_row(line, path) for line in lines if line[0] != "#"]


def _row(line: str, path: str) -> _Row:
    clade, *cells = line.split("\t")
    tax_id, number, *others = cells if len(cells) > 1 else ["", "".join(cells)]
    with contextlib.suppress(ValueError):
        if 0 <= float(number) <= 100.01:
            return _Row(clade, tax_id, float(number), next((cell for cell in others if "s__" in cell), ""))
    raise UserError(f"{path} is not a MetaPhlAn profile: the row {line[:60]!r} has no percentage.")


def rewrite(source: str, destination: str) -> None:
    """Copy a profile in the one form that HUMAnN reads correctly.

    It takes the last column but one for the abundance, so with no tab at the end of a row it takes the taxon's id.
    MetaPhlAn's command line is left out, because it names temporary folders.
    """
    comments, rows = _read(source) if os.path.exists(source) else ([], [])
    if not rows:
        raise UserError("its taxonomic profile has no rows. If MetaPhlAn made it, is its database whole?")
    with open(destination, "w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in comments if "--input_type" not in line and "#clade_name" not in line)
        file.write(_HEADER)
        file.writelines("\t".join(map(str, row)) + "\n" for row in rows)


def species_of(path: str) -> dict[str, float]:
    """Percentages, by HUMAnN's name for each species (g__Genus.s__Species), and UNCLASSIFIED if estimated."""
    found: dict[str, float] = {}
    for row in _read(path)[1]:
        ranks = row.clade.split("|")
        if ranks[-1].startswith("s__") or row.clade.upper() in ("UNCLASSIFIED", "UNKNOWN"):
            name = ".".join(ranks[-2:]) if ranks[-1].startswith("s__") else "UNCLASSIFIED"
            found[name] = found.get(name, 0) + row.percent
    return found


def clades_of(path: str) -> dict[str, float]:
    """Return the percentage of each clade, by its whole lineage. One that is not listed is the sum of those in it."""
    found: dict[str, float] = collections.defaultdict(float)
    for row in _read(path)[1]:
        found["UNCLASSIFIED" if row.clade.upper() in ("UNCLASSIFIED", "UNKNOWN") else row.clade] += row.percent
    listed = set(found)
    for depth in range(max((clade.count("|") for clade in found), default=0), 0, -1):
        for clade in [clade for clade in found if clade.count("|") == depth]:
            if (parent := clade.rpartition("|")[0]) not in listed:
                found[parent] += found[clade]
    return dict(found)


def rank_of(clade: str) -> str | None:
    letter, separator, _ = clade.rpartition("|")[2].partition("__")
    return RANKS.get(letter) if separator else None


def database_of(path: str) -> str | None:
    return next((line[1:] for line in _read(path)[0] if line.startswith("#mpa")), None)


def check_given(path: str, pangenomes: set[str]) -> None:
    """HUMAnN exits 0, with no species rows, when it has a pangenome for none of a profile's species."""
    species, (comments, rows) = species_of(path), _read(path)
    if not any(mark in line for line in comments for mark in KNOWN_TO_HUMANN):
        raise UserError(f"{path}: HUMAnN 3.9 needs a profile whose first line names a v3 or vJun23 database.")
    named = {
        name.lower() for row in rows for name in re.findall(r"s__[^|,\s]+", f"{row.clade} {row.additional_species}")
    }
    # HUMAnN has its own table from MetaPhlAn 4's genome bins to species, so those are judged after it has run.
    if not named & pangenomes and not any("|t__" in row.clade for row in rows):
        raise UserError(
            f"{path}: the nucleotide database has none of its species ({next(iter(species), 'it has none')})."
        )
