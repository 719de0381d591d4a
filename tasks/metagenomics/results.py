"""The study's tables and plots, from each sample's results."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tasks.metagenomics import joining, plots, profiles
from tasks.metagenomics.accounting import ReadCounts, read_counts
from tasks.metagenomics.humann_tables import KINDS, unmapped_reads

Shares = dict[str, dict[str, float]]
"""For each sample, a number for each species or pathway."""
_FATES = {
    "mapped": "clean, in a gene family",
    "unmapped": "clean, unmapped",
    "host": "host",
    "repeats": "tandem repeats",
    "trimmed": "too short or low quality",
}
_STEPS = ("raw", "trimmed", "decontaminated", "final")
_REMARKS_SHOWN = 20
_ENOUGH_TO_EXPECT_HOST = 100_000


class Finished(NamedTuple):
    name: str
    counts: str
    tables: dict[str, str]
    profile: str | None


def write_results(
    samples: Sequence[Finished], excluded: Sequence[str], source: str, paths: Mapping[str, str], scratch: str
) -> list[str]:
    """`source` says where species abundances come from. Gives a remark for each sample that needs a look."""
    for kind in KINDS:
        joining.join(kind, {sample.name: sample.tables[kind.name] for sample in samples}, paths, scratch)
    counts = {sample.name: read_counts(sample.counts) for sample in samples}
    _write_steps(counts, paths)
    by_genes = _sums(paths["genefamilies_by_species.parquet"], counts, ["species"], "rpk")
    species = {
        sample.name: profiles.species_of(sample.profile) if sample.profile else _percentages(by_genes[sample.name])
        for sample in samples
    }
    # A profile given for all says nothing about a sample that has no reads.
    species = {name: shares if counts[name].clean else {} for name, shares in species.items()}
    _write_species(species, source, paths)
    status = {name: _status(counts[name], by_genes[name]) for name in counts} | dict.fromkeys(excluded, "excluded")
    summaries = {sample.name: _summary(counts[sample.name], sample.tables["genefamilies"]) for sample in samples}
    _write_samples(summaries, status, paths)

    fates = {name: {label: each[fate] for fate, label in _FATES.items()} for name, each in summaries.items()}
    plots.read_survival(fates, paths["read_survival.png"])
    plots.top_species(species, source, paths["top_species.png"])
    plots.top_pathways(
        _sums(paths["pathabundance.parquet"], counts, ["feature", "name"], "abundance"), paths["top_pathways.png"]
    )
    remarks = [f"Sample {name}: {text}." for name, text in status.items() if text != "ok"]
    if len(remarks) > _REMARKS_SHOWN:
        remarks[_REMARKS_SHOWN:] = [f"samples.tsv has {len(remarks) - _REMARKS_SHOWN:,} more remarks."]
    return remarks


def _summary(counts: ReadCounts, genefamilies: str) -> dict[str, int]:
    unmapped = unmapped_reads(genefamilies)
    return msgspec.structs.asdict(counts) | {"mapped": counts.clean - unmapped, "unmapped": unmapped}


def _status(counts: ReadCounts, species: Mapping[str, float]) -> str:
    if not counts.clean:
        return "all host, so its columns are zero" if counts.host else "no clean reads, so its columns are zero"
    if counts.trimmed > counts.raw / 2:
        return f"trimming removed {counts.trimmed / counts.raw:.0%} of its reads"
    if not counts.host and counts.clean >= _ENOUGH_TO_EXPECT_HOST:
        return "no read is host, so check that reference_db is the right one"
    return "ok" if species.keys() - {"unclassified"} else "no gene family was assigned to a species"


def _percentages(values: Mapping[str, float]) -> dict[str, float]:
    whole = sum(values.values()) or 1
    return {"UNCLASSIFIED" if name == "unclassified" else name: 100 * value / whole for name, value in values.items()}


def _sums(path: str, samples: Iterable[str], keys: list[str], value: str) -> Shares:
    sums: Shares = {sample: collections.defaultdict(float) for sample in samples}
    with pq.ParquetFile(path) as file:
        for batch in file.iter_batches(1 << 20, columns=["sample", *keys, value]):
            grouped = pa.table(batch).group_by(["sample", *keys], use_threads=False).aggregate([(value, "sum")])
            for row in grouped.to_pylist():
                sums[row["sample"]][": ".join(filter(None, map(row.get, keys)))] += row[f"{value}_sum"]
    return sums


def _write_tsv(path: str, rows: Iterable[Iterable[object]]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.writelines("\t".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)


def _write_parquet(path: str, columns: Mapping[str, Any], rows: Iterable[Iterable[object]]) -> None:
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    pq.write_table(pa.Table.from_pylist(records, pa.schema(columns, joining.FORMAT)), path, compression="zstd")


def _write_steps(counts: Mapping[str, ReadCounts], paths: Mapping[str, str]) -> None:
    def order(heading: str) -> tuple[int, list[str], bool, str]:
        step, *database, part = heading.split(" ")
        return _STEPS.index(step), database, not part.startswith("pair"), part

    headings = sorted({heading for each in counts.values() for heading in each.steps}, key=order)
    rows = [[name, *(each.steps.get(heading, 0) for heading in headings)] for name, each in counts.items()]
    _write_tsv(paths["read_counts.tsv"], [["Sample", *headings], *rows])
    tidy = [
        (name, *heading.rsplit(" ", 1), each.steps[heading])
        for name, each in counts.items()
        for heading in sorted(each.steps, key=order)
    ]
    columns = {"sample": pa.string(), "step": pa.string(), "part": pa.string(), "reads": pa.int64()}
    _write_parquet(paths["read_counts.parquet"], columns, tidy)


def _write_species(species: Shares, source: str, paths: Mapping[str, str]) -> None:
    names = sorted({name for shares in species.values() for name in shares})
    measure = "Percent-of-RPKs" if source == "gene families" else "Percent"
    rows = [[name, *(f"{shares.get(name, 0):.10g}" for shares in species.values())] for name in names]
    _write_tsv(paths["species.tsv"], [["# Species", *(f"{sample}_{measure}" for sample in species)], *rows])
    tidy = [(sample, name, shares[name], source) for sample, shares in species.items() for name in sorted(shares)]
    columns = {"sample": pa.string(), "species": pa.string(), "percent": pa.float64(), "source": pa.string()}
    _write_parquet(paths["species.parquet"], columns, tidy)


def _write_samples(
    summaries: Mapping[str, dict[str, int]], status: Mapping[str, str], paths: Mapping[str, str]
) -> None:
    numbers = ("lanes", "raw", "trimmed", "repeats", "host", "clean", "mapped", "unmapped")
    columns = {"sample": pa.string(), "status": pa.string(), "paired": pa.bool_()} | dict.fromkeys(numbers, pa.int64())
    rows = [[name, text, *map(summaries.get(name, {}).get, ("paired", *numbers))] for name, text in status.items()]
    _write_tsv(paths["samples.tsv"], [list(columns), *rows])
    _write_parquet(paths["samples.parquet"], columns, rows)
