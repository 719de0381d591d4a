"""KneadData, MetaPhlAn and HUMAnN themselves."""

import bz2
import gzip
import io
import json
import os
import pickle
import subprocess
import uuid

import pyarrow.parquet as pq
import pytest
from metagenomics.lab import COMMON, RARE, TOY_PATHWAYS, rows_of

from tasks.metagenomics.starter import PAIRS
from tasks.metagenomics.toy import SPECIES, World, taxon, write_fastq

pytestmark = [pytest.mark.server, pytest.mark.slow]


@pytest.fixture
def bucket(service, project):
    import botocore.session

    env, name = service("minio"), f"metagenomics-{uuid.uuid4().hex[:12]}"
    project.env.update(env)
    client = botocore.session.get_session().create_client(
        "s3",
        region_name=env["AWS_DEFAULT_REGION"],
        endpoint_url=env["AWS_ENDPOINT_URL"],
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
    )
    client.create_bucket(Bucket=name)
    yield client, name
    for item in client.list_objects_v2(Bucket=name).get("Contents", ()):
        client.delete_object(Bucket=name, Key=item["Key"])
    client.delete_bucket(Bucket=name)


@pytest.mark.long
def test_the_demo_samples_from_s3_to_s3_give_the_tools_own_results(real_lab, bucket, service, reference_data):
    lab, (client, name), data, found = real_lab, bucket, reference_data / "metagenomics", service("biobakery")
    for file in data.glob("DEMO*.fastq.gz"):
        client.put_object(Bucket=name, Key=f"raw reads/{file.name}", Body=file.read_bytes())
    databases = {"nucleotide_database": found["CHOCOPHLAN_DB"], "protein_database": found["UNIREF_DB"]}
    lab.config = {
        "samples": f"s3://{name}/raw reads/",
        "kneaddata": {"reference_db": found["KNEADDATA_DB"], "options": ["--bypass-trf"]},
        "humann": {**databases, "options": ["--bypass-prescreen"]},
        "upload": f"s3://{name}/study",
    }
    lab.run()

    keys = [item["Key"] for item in client.list_objects_v2(Bucket=name, Prefix="study/")["Contents"]]
    uploaded = {key.removeprefix("study/"): client.get_object(Bucket=name, Key=key)["Body"].read() for key in keys}
    results = lab.result("")
    assert uploaded == {str(f.relative_to(results)): f.read_bytes() for f in results.rglob("*") if f.is_file()}
    for table in ("genefamilies.tsv", "pathabundance.tsv", "pathcoverage.tsv"):
        assert uploaded[table].decode().splitlines() == (data / "expected" / table).read_text().splitlines()
    header, *rows = rows_of(data / "expected/read_counts.tsv")
    expected = [header, *([row[0], *(cell.removesuffix(".0") for cell in row[1:])] for row in rows)]
    assert rows_of(lab.result("read_counts.tsv")) == expected
    summary = pq.read_table(io.BytesIO(uploaded["samples.parquet"])).to_pydict()
    assert (summary["host"], summary["unmapped"]) == ([1100, 3100], [17353, 11132])
    # Each read's name starts with its true class.
    reads = b"".join(gzip.decompress(body) for key, body in uploaded.items() if key.endswith(".gz"))
    assert reads.count(b"\n") == 4 * sum(summary["clean"]) and b"@host" not in reads
    assert not lab.files_holding("@host") and not list(lab.tmp.iterdir())
    assert lab.run() == set()


def test_the_starter_project_finds_what_was_simulated(real_lab):
    project = real_lab.project
    command = project.greenpipe("init", "metagenomics").stdout.partition("Next: ")[2].split()
    project.run(*command)
    assert project.ran(*command[3:]) == set()
    summary = {row["sample"]: row for row in pq.read_table(project / "results/toy/samples.parquet").to_pylist()}
    species = pq.read_table(project / "results/toy/species.parquet").to_pylist()
    for sample, counts in PAIRS.items():
        mates, mapped = 1 + summary[sample]["paired"], sum(counts[name] for name in SPECIES)
        simulated = [mates * number for number in (counts["poor"], counts["host"], mapped, counts["unknown"])]
        assert [summary[sample][fate] for fate in ("trimmed", "host", "mapped", "unmapped")] == simulated
        shares = {taxon(name): 100 * counts[name] / mapped for name in SPECIES if counts[name]}
        assert {row["species"]: row["percent"] for row in species if row["sample"] == sample} == pytest.approx(shares)
    assert [(row["paired"], row["lanes"]) for row in summary.values()] == [(True, 1), (True, 2), (False, 1)]


def counts_of(lab, sample):
    counts = json.loads(lab.result(f"samples/{sample}/read_counts.json").read_text())
    return [counts[fate] for fate in ("raw", "trimmed", "repeats", "host", "clean")]


def renamed(pairs, form):
    return [
        tuple(form.format(n=n, mate=mate) + record[record.index("\n") :] for mate, record in enumerate(pair, 1))
        for n, pair in enumerate(pairs)
    ]


def test_reads_that_kneaddata_mishandles_by_itself(real_lab):
    lab = real_lab
    clean, host, poor = (lab.world.pairs({kind: 20}) for kind in ("unknown", "host", "poor"))
    # Only the second mate is host, so both go only if KneadData still knows that they are a pair.
    half_host = [(forward, reverse) for (forward, _), (_, reverse) in zip(clean[10:], host, strict=False)]
    forms = {"sra": "@SRR1.{n}.{mate} length=100", "comment": "@r{n}/{mate} comment", "nameless": "@read"}
    for name, form in forms.items():
        lab.write_pairs(name, renamed(clean[:10] + half_host, form))
    lab.write_pairs("blank", poor)
    lab.write_pairs("host", host)
    orphans = [(bad, good) for (bad, _), (_, good) in zip(poor, clean[:15] + host[:5], strict=True)]
    lab.write_pairs("orphans", renamed(orphans, "@r{n}"))
    lab.write_pairs("short", [(f"@r/1\n{'A' * 50}\n+\n{'I' * 50}\n", f"@r/2\n{'C' * 50}\n+\n{'I' * 50}\n")])
    lab.write_pairs("old", [tuple(record.replace("I" * 100, "h" * 100) for record in pair) for pair in clean])
    # Trimming leaves 20 bases of each host read, too few to align, and the first read is as short as a masked one.
    masked = tuple(f"@masked/{mate}\n{'N' * 35}\n+\n{'#' * 35}\n" for mate in (1, 2))
    stubs = [tuple(record.replace("I" * 100, "I" * 20 + "#" * 80) for record in pair) for pair in host]
    lab.write_pairs("stubs", [masked, *stubs, *clean])
    lab.write_pairs("rna", [tuple(record.replace("T", "U") for record in pair) for pair in host])
    lab.run("--until", "KneadData", ok=False)
    assert counts_of(lab, "stubs") == [82, 42, 0, 0, 40]
    assert counts_of(lab, "rna") == [40, 0, 0, 40, 0]
    for name in forms:
        assert counts_of(lab, name) == [40, 0, 0, 20, 20]
        assert [len(names) for names in lab.clean_names(name).values()] == [10, 10, 0, 0]
    assert counts_of(lab, "blank") == [40, 40, 0, 0, 0]
    assert counts_of(lab, "host") == [40, 0, 0, 40, 0]
    assert counts_of(lab, "orphans") == [40, 20, 0, 5, 15]
    assert "sample short: its longest read has 50 bases" in lab.text
    assert "sample old: its qualities look like Phred+64" in lab.text


def test_two_hosts_adapters_and_tandem_repeats_are_all_accounted_for(real_lab):
    lab, mouse = real_lab, World(seed=1)
    lab.project.write("db/mouse.fa", f">mouse\n{mouse.host}\n")
    lab.project.write("adapters.fa", ">adapter\nCTGTCTCTTATACACATCTCCGAGCCCACGAGAC\n")
    repeat = tuple(f"@repeat/{mate}\n{'AC' * 50}\n+\n{'I' * 100}\n" for mate in (1, 2))
    pairs = lab.world.pairs({"unknown": 10, "host": 4, "poor": 3})
    [poor], [of_mouse], [clean] = (mouse.pairs({kind: 1}) for kind in ("poor", "host", "unknown"))
    orphans = [(poor[0], of_mouse[1]), (clean[0], poor[1])]
    lab.write_pairs("A", renamed([*pairs, *mouse.pairs({"host": 2}), repeat, *orphans], "@r{n}/{mate}"))
    lab.config["kneaddata"] = {
        "reference_db": ["db/host.fasta", "db/mouse.fa"],
        "options": ["--trimmomatic-options", "ILLUMINACLIP:adapters.fa:2:30:10 SLIDINGWINDOW:4:20 MINLEN:50"],
    }
    # Debian's build exits 253 on success. Here it gets the exit code of other builds.
    trf = lab.project.write("bin/trf", '#!/bin/sh\n/usr/bin/trf "$@" || [ $? = 253 ]\n')
    assert lab.run(ok=False) == set()
    assert "this build of trf exits with an error" in lab.text and "--bypass-trf" in lab.text
    trf.chmod(0o755)
    lab.config["kneaddata"]["options"] += ["--trf", "bin"]
    lab.run("--until", "KneadData")
    assert counts_of(lab, "A") == [44, 8, 2, 13, 21]


def lineage(species):
    return f"k__Bacteria|p__P|c__C|o__O|f__F|{taxon(species).replace('.', '|')}"


def write_marker_database(world, folder, name="mpa_vJun23_toy"):
    """A MetaPhlAn 4 database in which every gene of the toy world is a marker."""
    taxonomy, markers, fasta = {}, {}, ""
    for number, (species, genes) in enumerate(world.genes.items()):
        clade = f"t__SGB90000{number}"
        taxonomy[f"{lineage(species)}|{clade}"] = (f"2|1|1|1|1|1|{number + 1}|", 15_000)
        for family, bases in genes.items():
            markers[f"{family}|{clade[3:]}"] = {"clade": clade, "len": len(bases), "ext": []}
            fasta += f">{family}|{clade[3:]}\n{bases}\n"
    folder.mkdir()
    prefix = folder / name
    content = {"taxonomy": taxonomy, "markers": markers, "merged_taxon": {}}
    prefix.with_suffix(".pkl").write_bytes(bz2.compress(pickle.dumps(content)))
    prefix.with_suffix(".fna").write_text(fasta)
    subprocess.run(["bowtie2-build", "-q", "--large-index", prefix.with_suffix(".fna"), prefix], check=True)


@pytest.mark.long
def test_metaphlan_chooses_the_pangenomes_that_humann_searches(real_lab):
    lab = real_lab
    write_marker_database(lab.world, lab.project / "db/markers")
    lab.add("A", **{COMMON: 900, RARE: 300, "host": 50})
    lab.add("blank", host=5)
    lab.config["metaphlan"] = {"database": "db/markers"}
    lab.config["humann"]["options"] = TOY_PATHWAYS
    assert {"MetaPhlAn A", "MetaPhlAn blank", "HUMAnN A"} <= lab.run()
    species = lab.table("species.tsv")
    assert {name: float(row["A_Percent"]) for name, row in species.items()} == pytest.approx(
        {taxon(COMMON): 75, taxon(RARE): 25}, abs=3
    )
    assert {row.partition("|")[2] for row in lab.table("genefamilies.tsv")} == {"", *species}
    assert [row["mapped"] for row in lab.table("samples.tsv").values()] == ["2400", "0"]
    assert str(lab.tmp) not in lab.result("samples/A/profile.tsv").read_text()


@pytest.mark.long
def test_taxonomy_alone_with_metaphlan_4_2_and_no_host(real_lab, service):
    lab, newer = real_lab, service("biobakery")["METAPHLAN_4_2_BIN"]
    lab.project.env["PATH"] = f"{newer}:{lab.project.env['PATH']}"
    write_marker_database(lab.world, lab.project / "db/markers", "mpa_vJan25_toy")
    lab.add("soil", **{COMMON: 900, RARE: 300})
    lab.add("water", **{COMMON: 600, SPECIES[2]: 600})
    lab.config = {
        "samples": "reads",
        "stages": "taxonomy",
        "kneaddata": {"reference_db": "none", "options": ["--bypass-trf"]},
        "metaphlan": {"database": "db/markers", "options": ["--skip_unclassified_estimation"]},
    }
    assert lab.run() == {"KneadData soil", "KneadData water", "MetaPhlAn soil", "MetaPhlAn water", "StudyTables"}
    genera = {name.rpartition("|")[2]: float(row["water"]) for name, row in lab.table("ranks/genus.tsv").items()}
    assert genera == pytest.approx({"g__Exemplum": 50, "g__Fictivibrio": 50}, abs=3)
    assert float(lab.table("bray_curtis.tsv")["soil"]["water"]) == pytest.approx(0.5, abs=0.03)

    for sample in ("soil", "water"):
        os.link(lab.result(f"samples/{sample}/profile.tsv"), lab.tmp / f"{sample}.tsv")
    subprocess.run(
        [f"{newer}/merge_metaphlan_tables.py", "soil.tsv", "water.tsv", "-o", "all"], cwd=lab.tmp, check=True
    )
    _, heading, *theirs = rows_of(lab.tmp / "all")
    assert rows_of(lab.result("profiles.tsv"))[0] == heading
    ours = {name: list(map(float, row.values())) for name, row in lab.table("profiles.tsv").items()}
    assert ours == {name: list(map(float, cells)) for name, *cells in theirs}


def test_with_no_host_mates_stay_in_step_when_repeats_are_removed(real_lab):
    lab = real_lab
    clean, [poor] = lab.world.pairs({"unknown": 8}), lab.world.pairs({"poor": 1})
    repeat = f"@repeat\n{'AC' * 50}\n+\n{'I' * 100}\n"
    odd = [(repeat, clean[0][1]), (clean[1][0], repeat), (poor[0], clean[2][1]), (repeat, repeat)]
    lab.write_pairs("A", renamed([*odd, *clean[3:]], "@r{n}/{mate}"))
    write_fastq(lab.project / "reads/single.fq", (forward for forward, _ in clean))
    lab.project.write("bin/trf", '#!/bin/sh\n/usr/bin/trf "$@" || [ $? = 253 ]\n').chmod(0o755)
    lab.config = {
        "samples": "reads",
        "stages": "cleaning",
        "kneaddata": {"reference_db": "none", "options": "--trf bin"},
    }
    lab.run()
    assert counts_of(lab, "A") == [18, 1, 4, 0, 13]
    assert counts_of(lab, "single") == [8, 0, 0, 0, 8]
    names = {file: [name.partition("/")[0] for name in names] for file, names in lab.clean_names("A").items()}
    assert names["paired_1"] == names["paired_2"] == ["@r4", "@r5", "@r6", "@r7", "@r8"]
    assert (names["unmatched_1"], names["unmatched_2"]) == (["@r1"], ["@r0", "@r2"])
    assert [lab.table("read_counts.tsv")["A"][f"final {part}"] for part in ("pair1", "orphan2")] == ["5", "2"]


@pytest.mark.long
def test_the_demo_profile_stands_in_for_metaphlan(real_lab, reference_data):
    lab = real_lab
    # One of the profile's two species gets a toy pangenome, because indexing the real ones takes half a minute.
    source = next((lab.project / "db/pangenomes").glob(f"*{COMMON}*"))
    dorei = taxon("Bacteroides_dorei")
    lab.project.write(f"db/pangenomes/{dorei}.v201901_v31.ffn", source.read_text().replace(taxon(COMMON), dorei))
    write_fastq(lab.project / "reads/A.fq", (read for read, _ in lab.world.pairs({COMMON: 1500, RARE: 100})))
    profile = reference_data / "metagenomics/demo_profile.tsv"
    lab.config["humann"]["options"] = [*TOY_PATHWAYS, "--taxonomic-profile", str(profile)]
    assert lab.run() == {"HostIndex", "KneadData A", "HUMAnN A", "AbundanceTables", "StudyTables"}
    assert lab.table("species.tsv")[dorei] == {"A_Percent": "54.24"}
    assert {row.partition("|")[2] for row in lab.table("genefamilies.tsv")} == {"", dorei}
    assert lab.table("samples.tsv")["A"]["unmapped"] == "100"
    assert lab.table("ranks/phylum.tsv") == {"k__Bacteria|p__Bacteroidetes": {"A": "100"}}
