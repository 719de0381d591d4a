"""The project that `greenpipe init metagenomics` makes: a toy study, and an analysis file for a real one."""

import importlib.resources
from pathlib import Path

from tasks.metagenomics.toy import SPECIES, World, write_fastq

_KINDS = (*SPECIES, "unknown", "host", "poor")
PAIRS = {
    "gut_1": dict(zip(_KINDS, (900, 200, 500, 0, 300, 80, 20), strict=True)),
    "gut_2": dict(zip(_KINDS, (300, 0, 1000, 200, 250, 200, 50), strict=True)),
    "skin_1": dict(zip(_KINDS, (400, 0, 0, 1200, 300, 2000, 100), strict=True)),
}


def start(folder: Path) -> str:
    """Write the project into `folder`, and give the command that runs it."""
    for file in (importlib.resources.files(__package__) / "template").iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    world, reads = World(), folder / "toy" / "reads"
    world.write_databases(folder / "toy" / "db")
    pairs = {sample: world.pairs(counts) for sample, counts in PAIRS.items()}
    lanes = {"gut_1": pairs["gut_1"], "gut_2_L001": pairs["gut_2"][::2], "gut_2_L002": pairs["gut_2"][1::2]}
    for name, lane in lanes.items():
        for mate in (1, 2):
            write_fastq(reads / f"{name}_R{mate}.fastq.gz", (pair[mate - 1] for pair in lane))
    write_fastq(reads / "skin_1.fastq.gz", (forward for forward, _ in pairs["skin_1"]))
    return "luigi --module tasks Metagenomics --config toy.yml"
