"""The study's tables of samples, reads and species, and their plots."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tasks.metagenomics import diversity, plots, profiles
from tasks.metagenomics.accounting import ReadCounts, read_counts
from tasks.metagenomics.humann_tables import unmapped_reads
from tasks.metagenomics.writing import write_parquet, write_tsv

Shares = dict[str, dict[str, float]]
"""For each sample, a number for each species or pathway."""
_STEPS = ("raw", "trimmed", "decontaminated", "final")
_NUMBERS = ("lanes", "raw", "trimmed", "repeats", "host", "clean", "mapped", "unmapped")
_REMARKS_SHOWN = 20
_ENOUGH_TO_EXPECT_HOST = 100_000


@dataclass(frozen=True)
class Finished:
    """The files that the stages have made, by sample. Those of a stage that did not run are empty."""

    counts: dict[str, str]
    profiles: dict[str, str]
    genefamilies: dict[str, str]
    joined: dict[str, str]
    """HUMAnN's tables for the whole study, by name."""
    details: dict[str, dict[str, str]]
    """The sheet's other columns."""
    has_host: bool
    profiles_were_given: bool
    colour_by: str | None


def write_results(finished: Finished, paths: Mapping[str, str]) -> list[str]:
    """Return a remark for each sample that needs a look."""
    counts = {sample: read_counts(path) for sample, path in finished.counts.items()}
    _write_steps(counts, paths)
    summaries = {sample: msgspec.structs.asdict(each) for sample, each in counts.items()}
    fates = ["clean", "host", "repeats", "trimmed"]
    by_genes: Shares = {}
    if finished.joined:
        by_genes = _sums(finished.joined["genefamilies_by_species.parquet"], counts, ["species"], "rpk")
        pathways = _sums(finished.joined["pathabundance.parquet"], counts, ["feature", "name"], "abundance")
        plots.top_pathways(pathways, paths["top_pathways.png"])
        fates[:1] = ["mapped", "unmapped"]
        for sample, path in finished.genefamilies.items():
            unmapped = unmapped_reads(path)
            summaries[sample] |= {"mapped": counts[sample].clean - unmapped, "unmapped": unmapped}
    reads = {sample: {fate: summary[fate] for fate in fates} for sample, summary in summaries.items()}
    plots.read_survival(reads, paths["read_survival.png"])

    species = _write_taxonomy(finished, counts, by_genes, paths)
    status = {}
    for sample, each in counts.items():
        fault = fault_in_reads(each, has_host=finished.has_host)
        status[sample] = fault or _fault_in_species(species.get(sample), by_genes.get(sample)) or "ok"
    _write_samples(summaries, status, finished.details, paths)

    remarks = [f"Sample {sample}: {text}." for sample, text in status.items() if text != "ok"]
    if len(remarks) > _REMARKS_SHOWN:
        remarks[_REMARKS_SHOWN:] = [f"samples.tsv has {len(remarks) - _REMARKS_SHOWN:,} more remarks."]
    databases = sorted(filter(None, set(map(profiles.database_of, finished.profiles.values()))))
    if len(databases) > 1:
        remarks.append(f"The profiles come from {' and '.join(databases)}, so their species may not be comparable.")
    return remarks


def fault_in_reads(counts: ReadCounts, *, has_host: bool) -> str | None:
    if not counts.clean:
        return "all host, so its columns are zero" if counts.host else "no clean reads, so its columns are zero"
    if counts.trimmed > counts.raw / 2:
        return f"trimming removed {counts.trimmed / counts.raw:.0%} of its reads"
    if has_host and not counts.host and counts.clean >= _ENOUGH_TO_EXPECT_HOST:
        return "no read is host, so check that reference_db is the right one"
    return None


def _fault_in_species(species: Mapping[str, float] | None, by_genes: Mapping[str, float] | None) -> str | None:
    if by_genes is not None and not by_genes.keys() - {"unclassified"}:
        return "no gene family was assigned to a species"
    if species is not None and not species.keys() - {"UNCLASSIFIED"}:
        return "no species was found"
    return None


def _write_taxonomy(
    finished: Finished, counts: Mapping[str, ReadCounts], by_genes: Shares, paths: Mapping[str, str]
) -> Shares:
    """Write the tables of species and all that follows from them. Return each sample's species."""
    if finished.profiles:
        source = "given profile" if finished.profiles_were_given else "MetaPhlAn"
        species: Shares = {sample: {} for sample in counts}
        clades: Shares = {sample: {} for sample in counts}
        for sample, path in finished.profiles.items():
            if counts[sample].clean:  # a profile given for all says nothing about a sample that has no reads
                species[sample], clades[sample] = profiles.species_of(path), profiles.clades_of(path)
        write_ranks(clades, paths)
    elif finished.joined:
        source = "gene families"
        species = {sample: _percentages(values) for sample, values in by_genes.items()}
    else:
        return {}
    _write_species(species, source, paths)
    plots.top_species(species, source, paths["top_species.png"])
    diversity.write_diversity(species, finished.details, finished.colour_by, paths)
    return species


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


def _write_steps(counts: Mapping[str, ReadCounts], paths: Mapping[str, str]) -> None:
    def order(heading: str) -> tuple[int, list[str], bool, str]:
        step, *database, part = heading.split(" ")
        return _STEPS.index(step), database, not part.startswith("pair"), part

    headings = sorted({heading for each in counts.values() for heading in each.steps}, key=order)
    rows = [[name, *(each.steps.get(heading, 0) for heading in headings)] for name, each in counts.items()]
    write_tsv(paths["read_counts.tsv"], [["Sample", *headings], *rows])
    tidy = [
        (name, *heading.rsplit(" ", 1), each.steps[heading])
        for name, each in counts.items()
        for heading in sorted(each.steps, key=order)
    ]
    columns = {"sample": pa.string(), "step": pa.string(), "part": pa.string(), "reads": pa.int64()}
    write_parquet(paths["read_counts.parquet"], columns, tidy)


def _write_wide(path: str, headings: Sequence[str], names: Iterable[str], values: Shares) -> None:
    rows = ([name, *(float(shares.get(name, 0)) for shares in values.values())] for name in names)
    write_tsv(path, [headings, *rows])


def _write_species(species: Shares, source: str, paths: Mapping[str, str]) -> None:
    names = sorted({name for shares in species.values() for name in shares})
    measure = "Percent-of-RPKs" if source == "gene families" else "Percent"
    _write_wide(paths["species.tsv"], ["# Species", *(f"{sample}_{measure}" for sample in species)], names, species)
    tidy = [(sample, name, shares[name], source) for sample, shares in species.items() for name in sorted(shares)]
    columns = {"sample": pa.string(), "species": pa.string(), "percent": pa.float64(), "source": pa.string()}
    write_parquet(paths["species.parquet"], columns, tidy)


def write_ranks(clades: Shares, paths: Mapping[str, str]) -> None:
    names = sorted({name for shares in clades.values() for name in shares}, key=lambda name: name.split("|"))
    ranks, headings = {name: profiles.rank_of(name) for name in names}, ["clade_name", *clades]
    _write_wide(paths["profiles.tsv"], headings, names, clades)
    for rank in profiles.RANKS.values():
        chosen = [name for name in names if ranks[name] == rank or name == "UNCLASSIFIED"]
        _write_wide(paths[f"ranks/{rank}.tsv"], headings, chosen, clades)
    tidy = [
        (sample, ranks[name], name.rpartition("__")[2], name, shares[name])
        for sample, shares in clades.items()
        for name in sorted(shares)
    ]
    columns = dict.fromkeys(["sample", "rank", "taxon", "clade"], pa.string()) | {"percent": pa.float64()}
    write_parquet(paths["profiles.parquet"], columns, tidy)


def _write_samples(
    summaries: Mapping[str, dict[str, int]],
    status: Mapping[str, str],
    details: Mapping[str, Mapping[str, str]],
    paths: Mapping[str, str],
) -> None:
    columns = {"sample": pa.string(), "status": pa.string(), "paired": pa.bool_()} | dict.fromkeys(_NUMBERS, pa.int64())
    others = list(dict.fromkeys(heading for row in details.values() for heading in row))
    for heading in others:
        name = heading
        while name in columns:
            name = f"sheet_{name}"
        columns[name] = pa.string()
    rows = []
    for sample, summary in summaries.items():
        given = [details.get(sample, {}).get(heading) or None for heading in others]
        rows.append([sample, status[sample], *map(summary.get, ("paired", *_NUMBERS)), *given])
    write_tsv(paths["samples.tsv"], [list(columns), *rows])
    write_parquet(paths["samples.parquet"], columns, rows)
