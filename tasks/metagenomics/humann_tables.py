"""The three tables that HUMAnN makes for a sample."""

from pathlib import Path
from typing import NamedTuple

from contrib import UserError


class Kind(NamedTuple):
    name: str
    corner: str
    measure: str
    column: str
    """What the tidy table calls its value."""
    is_normalised: bool


KINDS = (
    Kind("genefamilies", "# Gene Family", "Abundance-RPKs", "rpk", is_normalised=True),
    Kind("pathabundance", "# Pathway", "Abundance", "abundance", is_normalised=True),
    # Coverage is a confidence between 0 and 1, and a share of its sum would mean nothing.
    Kind("pathcoverage", "# Pathway", "Coverage", "coverage", is_normalised=False),
)


def regrouped(name: str) -> Kind:
    """The table of gene families, added up by EC number or the like."""
    return KINDS[0]._replace(name=name)


def joined_files(kind: Kind) -> list[str]:
    """Return the names of a kind's tables for the whole study."""
    endings = [".tsv", ".parquet", "_by_species.parquet"]
    if kind.is_normalised:
        endings += ["_relab.tsv", "_cpm.tsv"]
    return [kind.name + ending for ending in endings]


def keep_table(kind: Kind, sample: str, folder: Path | None, destination: str) -> None:
    """Copy a table from HUMAnN's `folder` under the sample's own name. With no folder, the table has no rows."""
    rows = b""
    if folder:
        made = folder / f"sample_{kind.name}.tsv"
        rows = made.read_bytes().partition(b"\n")[2].rstrip() + b"\n" if made.exists() else b""
        if not rows.startswith(b"UNMAPPED\t"):
            raise UserError(f"HUMAnN exited 0 without writing its {kind.name} table.")
    Path(destination).write_bytes(f"{kind.corner}\t{sample}_{kind.measure}\n".encode() + rows)


def unmapped_reads(genefamilies: str) -> int:
    """The first row of that table counts the reads that were assigned to no gene family."""
    with open(genefamilies, "rb") as file:
        file.readline()
        return round(float(file.readline().partition(b"\t")[2] or 0))
