"""The graph, its reruns and its faults, with scripts standing in for the tools."""

import shutil
import signal

import pytest
from metagenomics.lab import COMMON, RARE, STAND_INS, Lab, a_host_read
from support.clusters import cluster_project
from support.project import wait_for

INDEXES = {"HostIndex", "PangenomeIndex"}
TABLES = {"AbundanceTables", "StudyTables"}


def steps(*samples, families=("KneadData", "HUMAnN")):
    return {f"{family} {sample}" for sample in samples for family in families}


@pytest.mark.slow
def test_a_study_reruns_only_what_changed(lab):
    host_read = a_host_read(lab.add("A.1"))
    lab.add("all host", host=4)
    lab.config["upload"] = "archive"
    each, tables = ("KneadData", "UploadReads", "HUMAnN", "UploadSample"), TABLES | {"UploadTables"}
    assert lab.run() == INDEXES | steps("A.1", "all host", families=each) | tables
    assert "Sample all host: all host" in lab.text
    assert lab.table("genefamilies.tsv")["F1: a family"] == {"A.1_Abundance-RPKs": "12", "all host_Abundance-RPKs": "0"}
    counts = lab.table("samples.tsv")["A.1"]
    assert [counts[name] for name in ("raw", "host", "clean", "mapped", "unmapped")] == ["20", "6", "14", "12", "2"]
    assert not lab.files_holding(host_read) and not list(lab.tmp.iterdir())
    made = {path.relative_to(lab.result("")): path.read_bytes() for path in lab.result("").rglob("*.*[vtgzn]")}
    archive = lab.project / "archive"
    assert made == {path.relative_to(archive): path.read_bytes() for path in archive.rglob("*") if path.is_file()}

    lab.project.write("db/another/database", "")
    assert lab.run() == set()
    assert "Sample all host: all host" in lab.text

    lab.add("B", **{RARE: 5})
    assert lab.run() == steps("B", families=each) | tables
    assert lab.table("species.tsv")[f"g__G.s__{RARE}"]["B_Percent-of-RPKs"] == "100"

    lab.config["humann"]["options"].append("--gap-fill off")
    assert lab.run() == steps("A.1", "all host", "B", families=each[2:]) | {"StudyTables", "UploadTables"}

    # The same reads come out, so nothing after them runs.
    tool = lab.tools / "kneaddata"
    tool.write_text(tool.read_text().replace("v0.12.4", "v0.12.5"))
    assert lab.run() == {"KneadData A.1", "KneadData all host", "KneadData B"}

    with open(lab.project / "db/pathways.tsv", "a") as file:
        file.write("NEW-PWY\tRXN-1\n")
    assert lab.run() == {"HUMAnN A.1", "HUMAnN all host", "HUMAnN B"}

    lab.config |= {"upload": "tables only", "upload_reads": False}
    lab.run()
    assert (lab.project / "tables only/samples/B/read_counts.json").exists()
    assert not list((lab.project / "tables only").rglob("*.gz"))


@pytest.mark.slow
def test_each_bad_sample_is_named_and_stops_no_other(lab):
    lab.add("good")
    host_read = a_host_read(lab.add("crashes", crash=1, host=2))
    lab.add("loses", lose=2, unknown=3)
    lab.add("unpairs", unpair=3)
    lab.add("silent", silent=3)
    lab.write_pairs("uneven", (pairs := lab.world.pairs({"unknown": 9})), ".fq")
    (lab.project / "reads/uneven_R2.fq").write_text("".join(reverse for _, reverse in pairs[:5]))
    lab.add("lonely")
    (lab.project / "reads/lonely_R2.fastq.gz").unlink()
    lab.add("cut", unknown=50)
    cut = lab.project / "reads/cut_R1.fastq.gz"
    cut.write_bytes(cut.read_bytes()[:-40])

    assert lab.run(ok=False) == INDEXES | steps("good") | {"KneadData silent"}
    for message in (
        "ERROR: out of luck",
        "sample loses: KneadData exited 0, but its reads do not add up: of 10,",
        "sample unpairs: KneadData exited 0, but separated reads from their mates",
        "sample silent: HUMAnN exited 0 without writing its genefamilies table",
        "sample uneven: reads/uneven_R2.fq ends after 5 reads, but its mate reads/uneven_R1.fq has more",
        "sample cut: reads/cut_R1.fastq.gz is a truncated gzip file",
    ):
        assert message in lab.text
    assert any("lonely_R2.fastq.gz" in line and "sample=lonely" in line for line in lab.text.splitlines())
    assert not list(lab.result("").glob("*.tsv"))
    assert not lab.files_holding(host_read) and not list(lab.tmp.iterdir())

    lab.config["exclude"] = ["crashes", "loses", "unpairs", "silent", "uneven", "lonely", "cut"]
    assert lab.run() == TABLES
    assert "Sample cut is excluded. It has no results" in lab.text
    assert list(lab.table("samples.tsv")) == ["good"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_host_reads_do_not_outlast_a_killed_run(lab, stop):
    host_read = a_host_read(lab.add("A", hold=1, host=2))
    lab.project.env["HELD"] = str(lab.project / "held")
    running = lab.project.start("luigi", "--module", "tasks", *lab.command())
    wait_for(lambda: (lab.project / "held").exists() or running.process.poll() is not None, 240)
    assert lab.files_holding(host_read), running.text
    running.process.send_signal(stop)
    running.wait(ok=False)
    wait_for(lambda: not list(lab.tmp.glob("greenpipe-scratch-*")), 240)
    assert not lab.files_holding(host_read)


def test_two_read_names_choose_one_sample_and_leave_the_studys_tables(lab):
    lab.add("CSM7KOMH")
    lab.add("other")
    names = ["--read-name1", "CSM7KOMH_R1.fastq.gz", "--read-name2", "CSM7KOMH_R2.fastq.gz"]
    lab.config["upload"] = "archive"
    ran = lab.run(*names)
    assert ran >= steps("CSM7KOMH") and not ran & steps("other")
    assert list(lab.table("samples/CSM7KOMH/tables/samples.tsv")) == ["CSM7KOMH"]
    for top in (lab.result(""), lab.project / "archive"):
        assert [path.name for path in top.iterdir()] == ["samples"]
        assert (top / "samples/CSM7KOMH/tables/genefamilies_cpm.tsv").exists()
    assert len(lab.clean_names("CSM7KOMH")["paired_2"]) == 7


def test_all_that_is_missing_is_listed_before_any_work(lab):
    lab.add("A")
    (lab.tools / "kneaddata").unlink()
    humann = lab.tools / "humann"
    humann.write_text(humann.read_text().replace("v3.9", "v2.8.1"))
    lab.config |= {
        "kneaddata": {"reference_db": "db/my host"},
        "regroup": {"ko": "maps/new/utility_mapping/map_ko_uniref90.txt.gz"},
        "metaphlan": {"database": "db/metaphlan"},
        "humann": {"nucleotide_database": "db/chocophlan", "protein_database": "db/uniref"},
    }
    assert lab.run(ok=False) == set()
    for message in (
        "kneaddata_database --download human_genome bowtie2 'db/my host'",
        "metaphlan --install --index mpa_vJun23_CHOCOPhlAnSGB_202403 --bowtie2db db/metaphlan",
        "humann_databases --download chocophlan full db ",
        "humann_databases --download uniref uniref90_diamond db ",
        "mkdir -p maps/new && humann_databases --download utility_mapping full maps/new ",
        "kneaddata is not on PATH",
        "metaphlan is not on PATH",
        "humann is version 2.8.1, and must be 3.9",
    ):
        assert message in lab.text
    assert not (lab.project / "results").exists()


def test_a_profile_that_humann_would_ignore_is_refused_before_any_work(lab):
    lab.add("A")
    metaphlan = lab.tools / "metaphlan"
    metaphlan.write_text("#!/bin/sh\necho MetaPhlAn version 4.2.2\n")
    metaphlan.chmod(0o755)
    lab.config["humann"]["options"].remove("--bypass-prescreen")
    lab.config["humann"]["taxonomic_profile"] = "{sample}.tsv"
    lab.project.write("A.tsv", "#mpa_v30\nk__Bacteria|g__Nova|s__Nova_ignota\t1\t100.0\n")
    assert lab.run(ok=False) == set()
    assert "metaphlan is version 4.2.2, and must be 3.0 to 4.1" in lab.text
    metaphlan.write_text("#!/bin/sh\necho MetaPhlAn version 4.1.1\n")
    assert lab.run(ok=False) == set()
    assert "A.tsv: the nucleotide database has none of its species (g__Nova.s__Nova_ignota)" in lab.text


@pytest.mark.slow
@pytest.mark.parametrize(("version", "message"), [("3.0.14", "must be 4.0.2 or later"), ("4.2.2", None)])
def test_fewer_stages_ask_only_for_what_they_need(lab, version, message):
    (lab.tools / "humann").unlink()
    lab.add("A")
    lab.config |= {"stages": "taxonomy", "metaphlan": {"database": "db/markers"}, "humann": None}
    metaphlan = lab.project.write(lab.tools / "metaphlan", f"#!/bin/sh\necho MetaPhlAn version {version}\n")
    metaphlan.chmod(0o755)
    assert lab.run(ok=False) == set()
    assert "humann" not in lab.text.lower()
    if message:
        assert message in lab.text
        return
    assert "must be" not in lab.text and "--index mpa_vJan25_CHOCOPhlAnSGB_202503 --db_dir db/markers" in lab.text

    # One host, spelt in two ways, is one host.
    (lab.project / "link.fa").symlink_to("db/host.fasta")
    lab.config["kneaddata"]["reference_db"] = ["db/host.fasta", str(lab.project / "db/host.fasta"), "link.fa"]
    lab.config |= {"stages": "cleaning", "upload": "archive"}
    assert lab.run() == {"HostIndex", "KneadData A", "UploadReads A", "StudyTables", "UploadTables"}
    assert len(list(lab.project.path.glob("scratch/metagenomics/indexes/*"))) == 1
    assert [lab.table("samples.tsv")["A"][name] for name in ("status", "clean", "mapped")] == ["ok", "14", ""]
    assert not lab.result("species.tsv").exists()


@pytest.mark.slow
def test_the_sheet_s_other_columns_reach_the_results_and_rerun_no_sample(lab):
    lab.add("A")
    lab.add("B", **{RARE: 5})
    rows = [f"{name},reads/{name}_R1.fastq.gz,reads/{name}_R2.fastq.gz" for name in "AB"]
    lab.project.write("sheet.csv", f"sample,fastq_1,fastq_2,host,donor\n{rows[0]},cow,=1+1\n{rows[1]},$pig$,-007\n")
    lab.project.write("ec.txt", "1.1.1.1\tF1\n")
    lab.config |= {"samples": "sheet.csv", "colour_by": "host"}
    lab.run()
    assert [(row["sheet_host"], row["donor"]) for row in lab.table("samples.tsv").values()] == [
        ("cow", "'=1+1"),
        ("$pig$", "-007"),
    ]
    assert lab.table("bray_curtis.tsv")["A"] == {"A": "0", "B": "1"}

    lab.project.edit("sheet.csv", "cow", "goat")
    lab.config |= {"sheet_columns": ["host"], "regroup": {"ec": "ec.txt"}}
    assert lab.run() == {"StudyTables", "RegroupedTables"}
    assert list(lab.table("samples.tsv")["A"].items())[-1] == ("sheet_host", "goat")
    assert lab.table("ec.tsv")["1.1.1.1"] == {"A_Abundance-RPKs": "12", "B_Abundance-RPKs": "10"}

    lab.project.edit("sheet.csv", "-007", "unused")
    assert lab.run() == set()
    lab.project.edit("sheet.csv", "goat", "sheep")
    assert lab.run() == {"StudyTables"}


@pytest.mark.server
@pytest.mark.parametrize("cluster", ["slurm", "htcondor", "ssh"])
@pytest.mark.long
def test_samples_run_on_a_cluster(cluster, service, tmp_path):
    with cluster_project(cluster, service, tmp_path) as project:
        lab = Lab(project, path=project.env["PATH"])
        host_read = a_host_read(lab.add("A"))
        lab.add("B", **{COMMON: 2})
        small = "".join(f"[{family}]\nmemory = 500MB\n" for family in (*INDEXES, "KneadData", "HUMAnN"))
        project.write("luigi.cfg", small + "".join(f"[{family}]\nmemory = 1GB\n" for family in TABLES))
        assert lab.run("--cluster", cluster) == INDEXES | steps("A", "B") | TABLES
        assert list(lab.table("genefamilies.tsv")["F1: a family"].values()) == ["12", "4"]
        assert not lab.files_holding(host_read)


@pytest.mark.server
def test_tools_run_from_an_image_which_counts_in_the_fingerprint(lab, service, tmp_path):
    engines = service("containers")
    image = shutil.copytree(engines["TEST_SANDBOX"], tmp_path / "image", symlinks=True)
    shutil.copytree(STAND_INS, image / "bin", dirs_exist_ok=True)
    lab.project.env["PATH"] = lab.project.env["PATH"].replace(str(lab.tools), engines["CONTAINERS_BIN"])
    host_read = a_host_read(lab.add("A"))
    for tool in ("kneaddata", "humann"):
        lab.config[tool]["container"] = str(image)
    assert lab.run() == INDEXES | steps("A") | TABLES
    assert lab.table("samples.tsv")["A"]["mapped"] == "12"
    assert not lab.files_holding(host_read)
    (image / "etc/marker").write_text("another build")
    assert lab.run() == INDEXES | steps("A")
    (image / "bin/humann").unlink()
    assert lab.run(ok=False) == set()
    assert f"humann does not run in {image}" in lab.text
