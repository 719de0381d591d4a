"""The analysis file, and the options that it passes to the tools."""

import os
import random
import shlex

import pytest

from contrib import UserError
from tasks.metagenomics import databases
from tasks.metagenomics.options import parse_options
from tasks.metagenomics.study import Study

HOST = "kneaddata: {reference_db: db}\n"


def study(folder, text):
    (folder / "study.yml").write_text(text)
    made = Study(str(folder / "study.yml"))
    made.validate()
    return made


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("samples: reads\n", "kneaddata: give reference_db, or host reads would not be removed"),
        ("kneaddata: {reference: db}\n", "kneaddata: there is no key 'reference'. Did you mean 'reference_db'"),
        (HOST + "stages: clean\n", "stages: write cleaning, taxonomy or all"),
        (HOST + "regroup: {kegg: map.gz}\n", "regroup: there is no key 'kegg'"),
        (HOST + "tools: docker\n", "tools: write path or containers"),
        (HOST + "name: ../elsewhere\n", "name: "),
        (HOST + "humann: {options: [--output, there]}\n", "humann: options: --output is set by greenpipe"),
        (HOST + "humann: {options: [--bypass-pre]}\n", "write --bypass-pre in full"),
        (HOST + "humann: {options: [--bypass-prescreen], taxonomic_profile: p.tsv}\n", "profile is ignored"),
        ("kneaddata: {reference_db: db, options: --scratch=keep}\n", "--scratch is set by greenpipe"),
        ("kneaddata: {reference_db: db, options: [-s/keep]}\n", "-s is set by greenpipe"),
        ("kneaddata: {reference_db: db, options: --decontaminate-pairs=lenient}\n", "keeps reads that align"),
        ("kneaddata: {reference_db: db, options: --decon lenient}\n", "write --decon in full"),
        ("kneaddata: {reference_db: 's3://bucket/db'}\n", "must be on a file system"),
    ],
)
def test_a_faulty_analysis_file_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=f"study.yml: .*{message}"):
        study(tmp_path, text)


def test_images_are_pinned_unless_one_is_named(tmp_path):
    assert study(tmp_path, HOST).image("humann") is None
    chosen = study(tmp_path, HOST + "tools: containers\nmetaphlan: {container: 'docker://mine:1'}\n")
    assert ":3.9--" in chosen.image("humann") and chosen.image("metaphlan") == "docker://mine:1"


@pytest.mark.parametrize(
    "given",
    [
        ["--max-memory", "2g", "--bowtie2-options", "--very-fast -k 1"],
        ["--max-memory 2g", "--bowtie2-options=--very-fast -k 1"],
        "--max-memory 2g --bowtie2-options '--very-fast -k 1'",
    ],
)
def test_options_mean_the_same_however_they_are_written(given):
    words = parse_options("kneaddata", given, str, "").words
    assert words == ("--max-memory", "2g", "--bowtie2-options=--very-fast -k 1")


def test_files_in_options_are_found_beside_the_analysis_file(tmp_path):
    (folder := tmp_path / "a b").mkdir()
    (folder / "mine.fa").touch()
    text = "kneaddata: {reference_db: db, options: [--trimmomatic-options, 'ILLUMINACLIP:mine.fa:2 MINLEN:50']}"
    options = study(folder, text).options("kneaddata")
    assert shlex.split(options.value("--trimmomatic-options")) == [f"ILLUMINACLIP:{folder}/mine.fa:2", "MINLEN:50"]
    assert [file.endswith("a b/mine.fa") for file in options.files] == [True]


def test_any_options_give_words_or_a_message():
    rng, pieces = random.Random(5), ["--x-options", "--evalue", "-", " ", "'", '"', "\\", "=", "a.b", "$(x)", "é", ""]
    for _ in range(400):
        items = ["".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(rng.randint(1, 3))]
        try:
            assert parse_options("humann", rng.choice([items, " ".join(items)]), str, "here").files == ()
        except UserError as error:
            assert str(error).startswith("here: options: ")


def test_half_downloaded_and_foreign_databases_are_refused(tmp_path):
    for part in ("1", "2", "3", "4", "rev.1"):
        (tmp_path / f"hg.fa.{part}.bt2").write_text("index")
    with pytest.raises(UserError, match=r"lacks some .* kneaddata_database --download"):
        databases.check_host(str(tmp_path))
    (tmp_path / "hg.fa.rev.2.bt2").write_text("index")
    assert databases.indexes(str(tmp_path)) == databases.indexes(f"{tmp_path}/hg.fa.1.bt2") == [f"{tmp_path}/hg.fa"]
    assert not databases.is_fasta(f"{tmp_path}/hg.fa")
    (tmp_path / "hg.fa").touch()
    for edited, is_newer in ((1e9, False), (4e9, True)):
        os.utime(tmp_path / "hg.fa", (edited, edited))
        assert databases.is_fasta(f"{tmp_path}/hg.fa") == is_newer
    (tmp_path / "hg.fa").unlink()
    (tmp_path / "uniref90_201901b.dmnd").touch()
    with pytest.raises(UserError, match=r"holds hg\.fa\.1\.bt2, and HUMAnN 3\.9 refuses"):
        databases.check_humann("protein_database", str(tmp_path))


@pytest.mark.parametrize("content", [">protein\nMKVLAAGIVGLLLAQWERT\n", "<html>ACGT</html>", ">only a name\n"])
def test_a_host_that_no_read_could_match_is_refused(tmp_path, content):
    (tmp_path / "host.fa").write_text(content)
    with pytest.raises(UserError, match=r"host\.fa, the host's genome, is not a FASTA file of DNA"):
        databases.check_host(str(tmp_path / "host.fa"))
