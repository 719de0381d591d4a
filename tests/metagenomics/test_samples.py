"""Sample sheets, and pairing files up by name."""

import random

import pytest

from contrib import UserError
from tasks.metagenomics.samples import details_of, find_lanes, find_samples, named_reads, without

SHEET = "sample,fastq_1,fastq_2\nrené,a_1.fq.gz,a_2.fq.gz\n007,b.fastq,\nrené,c_1.fq.gz,c_2.fq.gz\n"
LISTED = [("rené", (("a_1.fq.gz", "a_2.fq.gz"), ("c_1.fq.gz", "c_2.fq.gz"))), ("007", (("b.fastq",),))]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def from_sheet(data):
    with open("sheet.csv", "wb") as file:
        file.write(data if isinstance(data, bytes) else data.encode())
    return find_samples(["sheet.csv"], single_end=False)


def from_files(folder, *names, single_end=False):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return dict(find_samples(["**/*"], single_end=single_end))


@pytest.mark.parametrize(
    "saved",
    [
        SHEET,
        SHEET.replace(",", ";").replace("\n", "\r\n;;\r\n").encode("utf-8-sig"),
        SHEET.replace("é", "e\u0301", 1),
        SHEET.replace(",", "\t").encode("utf-16"),
        SHEET.replace("\n", "\r").encode("cp1252"),
        "sep=;\nMy study;;\n\n" + SHEET.replace(",", ";").replace("sample;fastq_1", "Sample ID;FASTQ 1"),
        SHEET.replace(",", " , ").replace("rené", '"rené"').replace("b.fastq , ", "b.fastq , NA") + "# a remark\n\n",
        "sample,group,short_reads_1,short_reads_2,long_reads\n"
        "rené,0,a_1.fq.gz,a_2.fq.gz,\n007,0,b.fastq,,long.fastq.gz\nrené,1,c_1.fq.gz,c_2.fq.gz,\n",
        "sample,run_accession,instrument_platform,fastq_1,fastq_2,fasta\n"
        "rené,R1,ILLUMINA,a_1.fq.gz,a_2.fq.gz,\n007,R2,ILLUMINA,b.fastq\nrené,R3,ILLUMINA,c_1.fq.gz,c_2.fq.gz,\n",
    ],
)
def test_a_sheet_gives_the_same_samples_however_it_was_saved(saved):
    assert from_sheet(saved) == LISTED


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("007,b.fastq,", "line 5: sample 007: b.fastq is listed already, for sample 007 .sheet.csv, line 3"),
        ("new,./a_2.fq.gz,", "sample new: a_2.fq.gz is listed already, for sample rené"),
        ("new,d.fq,d.fq", "sample new: d.fq is listed as both mates"),
        ("rené,d_1.fq,", "sample rené has both paired and single-end lanes"),
        ("new,,d_2.fq", "sample new has no fastq_1"),
        ("new,d_R1.fq.gz,", None),
        ("René,d_1.fq,d_2.fq", "sample René differs from rené .* only in letter case"),
        (",d.fq,", "line 5: the sample has no name"),
        ("../up,d.fq,", "sample ../up: a name is"),
        ("=1+1,d.fq,", "a name is"),
        ("new,d_1.fq,,d_2.fq", "sample new has reads in the unknown column"),
    ],
)
def test_a_faulty_row_is_named(extra, message, tmp_path):
    if message is None:
        assert from_sheet(SHEET + extra)[-1] == ("new", (("d_R1.fq.gz",),))
        (tmp_path / "d_R2.fq.gz").touch()
        message = "line 5: sample new has no fastq_2, but d_R2.fq.gz exists"
    with pytest.raises(UserError, match=message):
        from_sheet(SHEET + extra)


def test_a_sample_s_other_cells_come_from_all_its_lanes():
    from_sheet("sample,fastq_1,site,run\na,1.fq,gut,R1\na,2.fq,gut,R2\nb,3.fq,,R1\n")
    details = details_of(find_lanes(["sheet.csv"], single_end=True))
    assert details == {"a": {"site": "gut", "run": "R1; R2"}, "b": {"site": "", "run": "R1"}}


@pytest.mark.slow
def test_a_damaged_sheet_gives_samples_or_a_message():
    rng, refused = random.Random(1), 0
    for _ in range(100):
        data = bytearray(SHEET.encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 6)] = bytes(rng.choices(b'\0\r\n\t",;/\\.~*[ \xff\xe9', k=rng.randint(0, 3)))
        try:
            assert all(name and "/" not in name and lanes for name, lanes in from_sheet(bytes(data)))
        except UserError as error:
            assert "sheet.csv" in str(error)
            refused += 1
    assert 10 < refused < 90


def test_files_are_paired_up_whatever_the_sequencer_called_them(tmp_path):
    rng, expected = random.Random(2), {}
    forms = [
        "{}_R{mate}",
        "{}_{mate}",
        "{}.{mate}",
        "{}_S7_L00{lane}_R{mate}_001",
        "{}_L00{lane}_R{mate}",
        "{}-r{mate}",
        "{}_R{mate}_L00{lane}",
        "{}_S1_L00{lane}_R{mate}_001.trimmed",
    ]
    for number in range(60):
        name = rng.choice(["gut", "R1_x", "a.b", "day_1_", "é "]) + f"{number}x"
        form = rng.choice(forms) + rng.choice([".fastq.gz", ".fq", ".FASTQ"])
        lanes = range(1, rng.randint(2, 4) if "lane" in form else 2)
        expected[name] = tuple(tuple(form.format(name, lane=lane, mate=mate) for mate in (1, 2)) for lane in lanes)
    expected["alone"] = (("alone.fq",),)
    files = [file for lanes in expected.values() for lane in lanes for file in lane]
    assert from_files(tmp_path, *files, "._alone.fq", "md5.txt") == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a_1.fq", "b_1.fq"], "sample a: a_1.fq has no mate.*single_end"),
        (["a.fq", "a.fq.gz"], "sample a: .* look like copies"),
        (["x/a.fq", "y/a.fq"], "sample a: x/a.fq and y/a.fq may be different samples"),
        (["a_fwd.fq", "a_rev.fq"], "a_fwd.fq and a_rev.fq may be mates"),
        (["gutR1.fq", "gutR2.fq"], "may be mates"),
        (["a_R1_paired.fq", "a_R2_paired.fq", "a_R1_unpaired.fq"], "may be different samples"),
        (["notes.txt"], "holds no .fastq"),
    ],
)
def test_files_that_cannot_be_paired_with_certainty_are_refused(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        from_files(tmp_path, *names)


def test_single_end_files_that_end_in_a_number_are_separate_samples(tmp_path):
    found = from_files(tmp_path, "day_1.fq", "day_2.fq", "b_L001_R1.fq", "b_L002_R1.fq", single_end=True)
    assert found == {"b": (("b_L001_R1.fq",), ("b_L002_R1.fq",)), "day_1": (("day_1.fq",),), "day_2": (("day_2.fq",),)}


def test_names_on_the_command_line_and_exclusions():
    assert named_reads(["x/S_R1.fq.gz", "x/S_R2.fq.gz"], []) == [("S", (("x/S_R1.fq.gz", "x/S_R2.fq.gz"),))]
    with pytest.raises(UserError, match="as both mates"):
        named_reads(["S_R1.fq", "S_R1.fq"], [])
    assert without(from_sheet(SHEET), ["007"]) == LISTED[:1]
    with pytest.raises(UserError, match=r"no sample 'rene'\. Did you mean 'rené'"):
        without(from_sheet(SHEET), ["rene"])


def test_no_sample_is_passed_over_and_no_result_is_taken_for_one(tmp_path):
    (tmp_path / "results/x/samples/a/reads").mkdir(parents=True)
    found = from_files(tmp_path, "a.fq", "b.fastq.bz2", "results/x/samples/a/reads/single.fastq.gz")
    assert list(found) == [sample.name for sample in find_samples(["."], single_end=False)] == ["a", "b"]
    (tmp_path / "gone.fq").symlink_to("/no/such/disk")
    for source in (".", "*.fq"):
        with pytest.raises(UserError, match=r"gone\.fq is a link"):
            find_samples([source], single_end=False)
