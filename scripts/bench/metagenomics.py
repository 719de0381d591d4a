"""Metagenomics beside the bioBakery commands that a user would type. Needs `scripts/services/biobakery start`."""

import json
import os
import random
import re
import shutil
import sys
from pathlib import Path

import yaml
from harness import REFERENCE, WORK, compare, fresh_folder, limit, main, service, timed

from contrib.engine.state.journal import Journal
from tasks.metagenomics.toy import SPECIES, World, write_fastq

TOOLS = service("biobakery")
PATH = f"{TOOLS['BIOBAKERY_BIN']}:{os.environ['PATH']}"
LUIGI = [Path(sys.executable).with_name("luigi"), "--module", "tasks", "Metagenomics", "--workers", 2]
DEMO = REFERENCE / "data/metagenomics"
SAMPLES = {"A": "DEMOA", "B": "DEMOB", "C": "DEMOA", "D": "DEMOB"}
LOOP = WORK / "metagenomics-loop"
BY_HAND = """
kneaddata --input1 "$1_R1.fastq.gz" --input2 "$1_R2.fastq.gz" --output K --output-prefix $0 \
  --reference-db "$KNEADDATA_DB" --trimmomatic /usr/share/java --bypass-trf --reorder --threads 1
cat K/$0_{paired_1,paired_2,unmatched_1,unmatched_2}.fastq > $0.fastq
humann --input $0.fastq --output H --bypass-prescreen --threads 1 \
  --nucleotide-database "$CHOCOPHLAN_DB" --protein-database "$UNIREF_DB"
"""


def by_hand(sample: str) -> None:
    timing = timed(["bash", "-ec", BY_HAND, sample, DEMO / SAMPLES[sample]], LOOP, env=TOOLS | {"PATH": PATH})
    log = (LOOP / f"H/{sample}_humann_temp/{sample}.log").read_text()
    indexing = sum(map(int, re.findall(r"(?:database index|database creation)\s*:\s*(\d+)", log)))
    (LOOP / f"{sample}.json").write_text(json.dumps([timing.seconds, indexing]))


def loop() -> None:
    """The peer takes minutes, so `four_samples` reuses its last times."""
    fresh_folder(LOOP.name)
    for sample in SAMPLES:
        by_hand(sample)


def study(folder: Path, config: dict[str, object], *flags: str) -> tuple[float, float]:
    """The seconds that a run takes, and those spent outside the tools, added up as if none overlapped a tool."""
    (folder / "metagenomics.yml").write_text(yaml.safe_dump(config))
    (folder / "bin").mkdir()
    for tool in ("kneaddata", "humann", "bowtie2-build"):
        real, clock = shutil.which(tool, path=PATH), folder / "bin" / tool
        clock.write_text(
            f'#!/bin/bash\n[ "$1" = --version ] && exec "{real}" "$@"\n'
            f'TIMEFORMAT=%R; {{ time "{real}" "$@" 2>&3; }} 3>&2 2>>"{folder}/tool-seconds"\n'
        )
        clock.chmod(0o755)
    seconds = timed([*LUIGI, *flags], folder, env={"PATH": f"{folder}/bin:{PATH}"}).seconds
    usages = [record.usage for record in Journal(str(folder / ".greenpipe")).records.values() if record.usage.started]
    busy = max(usage.started + usage.wall for usage in usages) - min(usage.started for usage in usages)
    in_tools = sum(map(float, (folder / "tool-seconds").read_text().split()))
    return seconds, seconds - busy + sum(usage.wall for usage in usages) - in_tools


def four_samples() -> None:
    if not (LOOP / "D.json").exists():
        loop()
    folder = fresh_folder("metagenomics")
    for sample, source in SAMPLES.items():
        for mate in (1, 2):
            shutil.copy(DEMO / f"{source}_R{mate}.fastq.gz", folder / f"{sample}_R{mate}.fastq.gz")
    databases = {"nucleotide_database": TOOLS["CHOCOPHLAN_DB"], "protein_database": TOOLS["UNIREF_DB"]}
    config = {
        "samples": ".",
        "kneaddata": {"reference_db": TOOLS["KNEADDATA_DB"], "options": ["--bypass-trf"]},
        "humann": {**databases, "options": ["--bypass-prescreen"]},
    }
    ours, own = study(folder, config)
    for sample in SAMPLES:
        tables = (
            folder / f"results/metagenomics/samples/{sample}/genefamilies.tsv",
            LOOP / f"H/{sample}_genefamilies.tsv",
        )
        if len({frozenset(table.read_text().splitlines()) for table in tables}) != 1:
            sys.exit(f"{tables[0]} and {tables[1]} differ.")
    seconds, indexing = zip(*(json.loads((LOOP / f"{sample}.json").read_text()) for sample in SAMPLES), strict=True)
    compare("four samples", ours, "the plain commands in a loop", sum(seconds), faster=1.7)
    compare("four samples", ours, "that loop, less its three repeats of indexing", sum(seconds) - sum(indexing[1:]))
    limit("greenpipe's own steps", 100 * own / ours, "%", 5)
    print(f"nothing to do: {timed(LUIGI, folder, env={'PATH': f'{folder}/bin:{PATH}'}, repeat=3).seconds:.2f} s")


def large_sample() -> None:
    """Fetching, checking and packing reads is the only work of ours that grows with a sample."""
    folder, world = fresh_folder("metagenomics-large"), World()
    world.write_databases(folder / "db")
    pairs = world.pairs({SPECIES[0]: 450_000, "host": 50_000})
    for mate in (1, 2):
        write_fastq(folder / f"A_R{mate}.fastq.gz", (pair[mate - 1] for pair in pairs))
    config = {
        "samples": ".",
        "kneaddata": {"reference_db": "db/host.fasta", "options": ["--bypass-trf"]},
        "humann": {"nucleotide_database": "db/pangenomes", "options": "--bypass-prescreen --bypass-translated-search"},
    }
    seconds, own = study(folder, config)
    limit(f"500,000 pairs in {seconds:.0f} s, greenpipe's own steps", 100 * own / seconds, "%", 5)


JOIN = """
import glob, os
from tasks.metagenomics import joining, humann_tables
tables = {os.path.basename(path)[:-4]: path for path in sorted(glob.glob("samples/*.tsv"))}
genes = humann_tables.KINDS[0]
joining.join(genes, tables, {name: name for name in humann_tables.joined_files(genes)}, ".")
"""
JOIN_BY_HAND = """
humann_join_tables -i samples -o joined.tsv
for unit in relab cpm; do humann_renorm_table -i joined.tsv -u $unit -o $unit.tsv; done
"""


def join() -> None:
    folder, rng = fresh_folder("metagenomics-join"), random.Random(0)
    (folder / "samples").mkdir()
    for sample in range(30):
        values = {f"UniRef90_A{number}": rng.expovariate(0.1) for number in rng.sample(range(150_000), 50_000)}
        rows = (f"{name}\t{value:.10f}\n{name}|g__G.s__G_s\t{value:.10f}\n" for name, value in values.items())
        (folder / f"samples/S{sample}.tsv").write_text(f"# Gene Family\tS{sample}_Abundance-RPKs\n{''.join(rows)}")
    ours, theirs = (
        timed(command, folder, env={"PATH": PATH})
        for command in ([sys.executable, "-c", JOIN], ["bash", "-ec", JOIN_BY_HAND])
    )
    compare("join and normalise 30 samples of 100,000 rows", ours.seconds, "HUMAnN's utilities", theirs.seconds)
    print(f"peak memory: {ours.megabytes:.0f} MB; HUMAnN's utilities {theirs.megabytes:.0f} MB")


if __name__ == "__main__":
    main(loop, four_samples, large_sample, join)
