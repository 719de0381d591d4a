"""Joining and normalising, on random tables."""

import csv
import gzip
import random
import subprocess

import pandas
import pyarrow.parquet as pq
import pytest
from metagenomics.lab import rows_of

from contrib import UserError
from tasks.metagenomics import accounting, diversity, joining, plots, profiles, regrouping, results
from tasks.metagenomics.humann_tables import KINDS, regrouped
from tasks.metagenomics.tables import RESULTS

GENES, _, COVERAGE = KINDS
FEATURES = ["UniRef90_unknown", "UniRef90_A", "UniRef90_A1", 'PWY-1: β-"oxidation": II', "PWY-10: NA", "NA", "1CMET2"]
SPECIES = ["g__A.s__A_b", "g__A.s__A_b_c", "unclassified"]


def random_samples(seed):
    rng, samples = random.Random(seed), {}
    for number in range(rng.randint(1, 5)):
        rows = samples[f"s.{number}"] = {"UNMAPPED": rng.randint(1, 99)}
        for feature in rng.sample(FEATURES, rng.randint(0, len(FEATURES))):
            parts = {f"{feature}|{name}": rng.randint(1, 999) / 8 for name in rng.sample(SPECIES, rng.randint(0, 3))}
            rows |= {feature: sum(parts.values()) or 1.5, **parts}
    return samples


def join(kind, samples, folder):
    (folder / "samples").mkdir(parents=True)
    files = {sample: folder / "samples" / f"{sample}.tsv" for sample in samples}
    for sample, rows in samples.items():
        lines = [f"{kind.corner}\t{sample}_{kind.measure}\n", *(f"{row}\t{value}\n" for row, value in rows.items())]
        files[sample].write_text("".join(lines))
    paths = {name: str(folder / name) for name in RESULTS}
    joining.join(kind, {sample: str(file) for sample, file in files.items()}, paths, str(folder))


@pytest.mark.parametrize("seed", range(12))
def test_wide_and_tidy_tables_hold_every_value_once(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(joining, "_CELLS_IN_A_BLOCK", 11)
    samples = random_samples(seed) | {"empty": {}}
    join(GENES, samples, tmp_path)
    names = {row for rows in samples.values() for row in rows}
    wholes = {sample: sum(v for row, v in rows.items() if "|" not in row) or 1 for sample, rows in samples.items()}
    for suffix, scale in (("", None), ("_relab", 1), ("_cpm", 1e6)):
        _, *rows = rows_of(tmp_path / f"genefamilies{suffix}.tsv")
        assert sorted(row[0] for row in rows) == sorted(names)
        for name, *cells in rows:
            expected = [samples[s].get(name, 0) * (scale / wholes[s] if scale else 1) for s in samples]
            assert list(map(float, cells)) == pytest.approx(expected)
    totals, parts = (pq.read_table(tmp_path / f"genefamilies{end}.parquet") for end in ("", "_by_species"))
    assert "species" not in totals.column_names and totals.schema.metadata == {b"greenpipe.metagenomics.format": b"1"}
    found = {sample: {} for sample in samples}
    for row in totals.to_pylist() + parts.to_pylist():
        name = ": ".join(filter(None, [row["feature"], row["name"]])) + (
            f"|{row['species']}" if "species" in row else ""
        )
        found[row["sample"]][name] = row["rpk"]
        assert row["relative_abundance"] == pytest.approx(row["rpk"] / wholes[row["sample"]])
    assert found == samples and len(totals) + len(parts) == sum(map(len, samples.values()))


def test_coverage_is_never_normalised(tmp_path):
    join(COVERAGE, random_samples(0), tmp_path)
    assert [file.name for file in tmp_path.glob("*.tsv")] == ["pathcoverage.tsv"]
    assert pq.read_schema(tmp_path / "pathcoverage.parquet").names == ["sample", "feature", "name", "coverage"]


@pytest.mark.server
def test_tables_equal_those_of_humann_s_own_utilities(service, tmp_path):
    tools = service("biobakery")["BIOBAKERY_BIN"]
    join(GENES, random_samples(5), tmp_path)
    subprocess.run([f"{tools}/humann_join_tables", "-i", "samples", "-o", "joined"], cwd=tmp_path, check=True)
    assert (tmp_path / "genefamilies.tsv").read_text() == (tmp_path / "joined").read_text()
    for unit in ("relab", "cpm"):
        renorm = [f"{tools}/humann_renorm_table", "-i", "joined", "-u", unit, "--update-snames", "-o", unit]
        subprocess.run(renorm, cwd=tmp_path, check=True)
        quoted = (tmp_path / unit).read_text().splitlines()
        ours, theirs = rows_of(tmp_path / f"genefamilies_{unit}.tsv"), list(csv.reader(quoted, delimiter="\t"))
        assert ours[0] == theirs[0] and [row[0] for row in ours] == [row[0] for row in theirs]
        values = [[float(cell) for row in table[1:] for cell in row[1:]] for table in (ours, theirs)]
        assert values[0] == pytest.approx(values[1], rel=1e-5)


MAPPING = "1.1.1.1\tUniRef90_A\tUniRef90_A1\tUniRef90_Z\n1.1.1.10\tUniRef90_A\tPWY-1\n2.7.7.7\tUniRef90_Y\n"


def regroup(folder, mapping):
    (folder / "map.txt.gz").write_bytes(mapping)
    files = {file.stem: str(file) for file in sorted(folder.glob("samples/*"))}
    paths = {name: str(folder / name) for name in RESULTS}
    return regrouping.regroup(regrouped("ec"), files, str(folder / "map.txt.gz"), paths, str(folder))


@pytest.mark.server
def test_regrouped_tables_equal_those_of_humann_regroup_table(service, tmp_path):
    join(GENES, random_samples(5), tmp_path)
    assert regroup(tmp_path, gzip.compress(MAPPING.encode())) == 2
    command = ["-i", "genefamilies.tsv", "-c", "map.txt.gz", "-o", "theirs"]
    subprocess.run(
        [f"{service('biobakery')['BIOBAKERY_BIN']}/humann_regroup_table", *command], cwd=tmp_path, check=True
    )
    ours, theirs = (rows_of(tmp_path / name) for name in ("ec.tsv", "theirs"))
    assert ours[0] == theirs[0] and len(ours) > 8
    assert [(row[0], *map(float, row[1:])) for row in ours[1:]] == [
        (row[0], *map(float, row[1:])) for row in theirs[1:]
    ]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        (gzip.compress(b"1.1.1.1\tUniRef50_A\n"), "maps no UniRef90 gene families"),
        (gzip.compress(b"1.1.1.1,UniRef90_A\n"), "separated by tabs"),
        (gzip.compress(MAPPING.encode())[:-9], "cannot be read"),
        (b"<html>", "cannot be read"),
    ],
)
def test_a_mapping_file_that_would_group_nothing_is_refused(mapping, message, tmp_path):
    join(GENES, {"s": {"UNMAPPED": 1, "UniRef90_A": 2}}, tmp_path)
    with pytest.raises(UserError, match=message):
        regroup(tmp_path, mapping)


def diversity_of(species, folder):
    diversity.write_diversity(species, {}, None, {name: str(folder / name) for name in RESULTS})
    names = ("alpha_diversity", "bray_curtis", "jaccard", "ordination")
    return [pandas.read_csv(folder / f"{name}.tsv", sep="\t", index_col=0) for name in names]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_diversity_equals_that_of_scikit_bio(tmp_path):
    import skbio

    rng = random.Random(2)
    species = {f"s{n}": {f"x{k}": rng.expovariate(1) for k in rng.sample(range(20), 9)} for n in range(12)}
    with_others = {name: shares | {"UNCLASSIFIED": 30} for name, shares in species.items()} | {"blank": {}}
    alpha, bray_curtis, jaccard, points = diversity_of(with_others, tmp_path)
    table = pandas.DataFrame(species).T.fillna(0)
    table = table.div(table.sum(axis=1), axis=0)
    for ours, theirs in (("richness", "sobs"), ("shannon", "shannon"), ("simpson", "simpson")):
        assert alpha[ours][:-1].tolist() == pytest.approx(skbio.diversity.alpha_diversity(theirs, table).tolist())
    assert jaccard.to_numpy() == pytest.approx(skbio.diversity.beta_diversity("jaccard", table).data)
    distances = skbio.diversity.beta_diversity("braycurtis", table)
    assert bray_curtis.to_numpy() == pytest.approx(distances.data)
    theirs = skbio.stats.ordination.pcoa(distances)
    assert points.abs().to_numpy() == pytest.approx(theirs.samples.abs().to_numpy()[:, :2])
    assert diversity.principal_coordinates(distances.data)[1] == pytest.approx(theirs.proportion_explained[:2].tolist())


@pytest.mark.parametrize(
    "species", [{"a": {}}, {"a": {"x": 5}, "b": {"UNCLASSIFIED": 100}}, {"a": {"x": 1}, "b": {"x": 2}}]
)
def test_diversity_with_nothing_to_compare(species, tmp_path):
    alpha, bray_curtis, _, points = diversity_of(species, tmp_path)
    assert alpha["richness"].tolist() == [int("x" in shares) for shares in species.values()]
    assert len(points) == alpha["richness"].sum() and not bray_curtis.to_numpy().any()


def test_the_top_ten_keep_their_names_and_nothing_is_lost():
    values = {"A": {f"s{n}": n for n in range(1, 14)} | {"unclassified": 500}, "B": {"s1": 1}, "empty": {}}
    grouped, colours = plots._top(values)
    assert list(colours) == ["s1", *(f"s{n}" for n in range(13, 4, -1)), "other", "unclassified"]
    assert [sum(each.values()) for each in grouped.values()] == [591, 1, 0]


PROFILE = """#mpa_vJun23_CHOCOPhlAnSGB_202403
#clade_name\tNCBI_tax_id\trelative_abundance\tadditional_species
UNCLASSIFIED\t-1\t20.0\t
k__Bacteria\t2\t80.0\t
k__Bacteria|g__A|s__A_b\t2|3|4\t50.0\tk__Bacteria|g__A|s__A_c
k__Bacteria|g__A|s__A_d\t2|3|\t30.0\t
k__Bacteria|g__A|s__A_b|t__SGB1\t2|3|4|\t50.0\t
"""


def test_a_profile_s_species_are_counted_once_or_it_is_refused(tmp_path):
    file, rng = tmp_path / "profile.tsv", random.Random(4)
    file.write_text(PROFILE, newline="\r\n", encoding="utf-8-sig")
    assert profiles.species_of(str(file)) == {"UNCLASSIFIED": 20, "g__A.s__A_b": 50, "g__A.s__A_d": 30}
    for _ in range(200):
        at = rng.randrange(len(PROFILE))
        file.write_text(PROFILE[:at] + rng.choice(["\t", "\n", "|", ",", "\0", "e9", "-"]) + PROFILE[at + 2 :])
        try:
            assert all(0 <= percent <= 100 for percent in profiles.species_of(str(file)).values())
        except UserError as error:
            assert "is not a MetaPhlAn profile" in str(error)


def test_a_rank_that_a_profile_lacks_is_the_sum_of_the_one_below(tmp_path):
    (tmp_path / "profile.tsv").write_text(PROFILE)
    clades = profiles.clades_of(str(tmp_path / "profile.tsv"))
    assert [clades[name] for name in ("UNCLASSIFIED", "k__Bacteria", "k__Bacteria|g__A")] == [20, 80, 80]


def test_humann_gets_each_abundance_in_the_last_column_but_one(tmp_path):
    rows = "s__a\t821\t0.001\r\ns__b\t2.5\ns__c\t3\t1e-05\ts__d\ns__e\t4\t7\t0.3\t900\n"
    (tmp_path / "given").write_text(f"#mpa_v30\n#metaphlan --input_type fastq\n{rows}", encoding="utf-8-sig")
    profiles.rewrite(str(tmp_path / "given"), str(tmp_path / "passed"))
    first, _, *passed = rows_of(tmp_path / "passed")
    assert first == ["#mpa_v30"]
    assert [row[-2:] for row in passed] == [["0.001", ""], ["2.5", ""], ["1e-05", "s__d"], ["7.0", ""]]


def test_a_log_that_shows_no_host_removal_or_skipped_reads_is_refused():
    with pytest.raises(UserError, match="without removing host reads"):
        accounting.final_files("Bypass decontamination\nFinal output file created: \nsample.fastq\n", has_host=True)
    with pytest.raises(UserError, match=r"of 9, .* kept 8\. This Bowtie 2 skips"):
        accounting.account("Unable to read file magic number", 9, 1, {"single": 8}, keeps_pairs=True)


@pytest.mark.parametrize(("host", "clean", "status"), [(0, 10**6, "no read is host"), (1, 10**6, "ok"), (0, 50, "ok")])
def test_a_large_sample_with_no_host_read_is_remarked_on(host, clean, status):
    fates = {"raw": host + clean, "trimmed": 0, "repeats": 0, "host": host, "clean": clean}
    counts = accounting.ReadCounts(format=1, paired=False, lanes=1, steps={}, **fates)
    assert (results.fault_in_reads(counts, has_host=True) or "ok").startswith(status)
    assert results.fault_in_reads(counts, has_host=False) is None
