"""MetaPhlAn's taxonomic profiles."""

import os
import re

from contrib.errors import UserError

KNOWN_TO_HUMANN = ("v3", "vJun23")
"""HUMAnN 3.9 takes a profile only from a database with one of these in its name."""
EMPTY = "#No reads were left to profile.\n#clade_name\tNCBI_tax_id\trelative_abundance\n"


def _lines(path: str) -> list[str]:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return [line.rstrip() for line in file if line.strip()]


def keep_profile(made: str, destination: str) -> None:
    """Copy MetaPhlAn's output without its command line, which names temporary folders."""
    lines = _lines(made) if os.path.exists(made) else []
    if not any(line.startswith("#clade_name") for line in lines):
        raise UserError("MetaPhlAn exited 0 without writing a profile. Is its database whole?")
    with open(destination, "w") as file:
        file.writelines(f"{line}\n" for line in lines if "--input_type" not in line)


def species_of(path: str) -> dict[str, float]:
    """Percentages, by HUMAnN's name for each species (g__Genus.s__Species), and UNCLASSIFIED if estimated."""
    found: dict[str, float] = {}
    for line in _lines(path):
        if line.startswith("#"):
            continue
        clade, *cells = line.split("\t")
        try:
            percent = float(cells[1] if len(cells) > 1 else cells[0])
        except (IndexError, ValueError):
            percent = -1
        if not 0 <= percent <= 100.01:
            raise UserError(f"{path} is not a MetaPhlAn profile: the row {line[:60]!r} has no percentage.")
        ranks = clade.split("|")
        if ranks[-1].startswith("s__") or clade.upper() in ("UNCLASSIFIED", "UNKNOWN"):
            name = ".".join(ranks[-2:]) if ranks[-1].startswith("s__") else "UNCLASSIFIED"
            found[name] = found.get(name, 0) + percent
    return found


def check_given(path: str, pangenomes: set[str]) -> None:
    """HUMAnN exits 0, with no species rows, when it has a pangenome for none of a profile's species."""
    species, lines = species_of(path), _lines(path)
    if not any(line.startswith("#") and mark in line for line in lines for mark in KNOWN_TO_HUMANN):
        raise UserError(f"{path}: HUMAnN 3.9 needs a profile whose first line names a v3 or vJun23 database.")
    named = {name.lower() for line in lines for name in re.findall(r"s__[^|,\s]+", line)}
    # HUMAnN has its own table from MetaPhlAn 4's genome bins to species, so those are judged after it has run.
    if not named & pangenomes and not any("|t__" in line for line in lines):
        raise UserError(
            f"{path}: the nucleotide database has none of its species ({next(iter(species), 'it has none')})."
        )
