"""A made-up host, community and reads, small enough for the real tools to analyse in seconds."""

import gzip
import random
from collections.abc import Iterable, Mapping
from pathlib import Path

SPECIES = ("Exemplum_commune", "Exemplum_rarum", "Fictivibrio_intestinalis", "Fictivibrio_cutis")
_FAMILIES = 36
_GENE = 600
_READ = 100
_GENES_IN_A_PATHWAY = 4
_COMPLEMENT = str.maketrans("ACGT", "TGCA")

Pair = tuple[str, str]
"""The FASTQ records of two mates."""


def _dna(rng: random.Random, length: int) -> str:
    return "".join(rng.choices("ACGT", k=length))


def taxon(species: str) -> str:
    return f"g__{species.partition('_')[0]}.s__{species}"


def write_fastq(path: Path, records: Iterable[str]) -> None:
    data = "".join(records).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data, 1, mtime=0) if path.suffix == ".gz" else data)


class World:
    """Each species has its own sequence for two thirds of the gene families."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = rng = random.Random(seed)
        self.host = _dna(rng, 20_000)
        self.genes = {
            species: {
                f"UniRef90_TOY{family:03}": _dna(rng, _GENE)
                for family in range(_FAMILIES)
                if (family // _GENES_IN_A_PATHWAY + number) % 3
            }
            for number, species in enumerate(SPECIES)
        }

    def write_databases(self, folder: Path) -> None:
        (folder / "pangenomes").mkdir(parents=True)
        (folder / "host.fasta").write_text(f">host\n{self.host}\n")
        for species, genes in self.genes.items():
            entries = (
                f">0__{species}_{number}|{taxon(species)}|{family}|UniRef50_unknown|{_GENE}\n{bases}\n"
                for number, (family, bases) in enumerate(genes.items())
            )
            (folder / "pangenomes" / f"{taxon(species)}.centroids.v201901_v31.ffn").write_text("".join(entries))
        # HUMAnN skips a reaction that has only one gene family.
        reactions = (f"RXN-{n}\tUniRef90_TOY{n:03}\tUniRef90_SPARE{n:03}\n" for n in range(_FAMILIES))
        (folder / "reactions.tsv").write_text("".join(reactions))
        starts = range(0, _FAMILIES // 2, _GENES_IN_A_PATHWAY)
        rows = (
            [f"TOY-PWY-{number}", *(f"RXN-{start + step}" for step in range(_GENES_IN_A_PATHWAY))]
            for number, start in enumerate(starts, 1)
        )
        (folder / "pathways.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))

    def pairs(self, counts: Mapping[str, int]) -> list[Pair]:
        """So many pairs of each kind: a species, "host", "unknown" or "poor". A read's name starts with its kind."""
        kinds = [kind for kind, count in counts.items() for _ in range(count)]
        self._rng.shuffle(kinds)
        return [self._pair(kind, f"{kind}:{number}") for number, kind in enumerate(kinds)]

    def _pair(self, kind: str, name: str) -> Pair:
        if kind in self.genes:
            source = self._rng.choice(list(self.genes[kind].values()))
        else:
            source = self.host if kind == "host" else _dna(self._rng, _GENE)
        start = self._rng.randrange(len(source) - 3 * _READ + 1)
        fragment = source[start : start + 3 * _READ]
        forward, reverse = fragment[:_READ], fragment[::-1][:_READ].translate(_COMPLEMENT)
        qualities = ("#" if kind == "poor" else "I") * _READ
        return f"@{name}/1\n{forward}\n+\n{qualities}\n", f"@{name}/2\n{reverse}\n+\n{qualities}\n"
