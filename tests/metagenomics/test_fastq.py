import bz2
import gzip
import random

import pytest

from contrib import UserError
from tasks.metagenomics import fastq
from tasks.metagenomics.toy import World

PAIRS = World().pairs({"unknown": 9})
FORWARD, REVERSE = ("".join(pair[mate] for pair in PAIRS).encode() for mate in (0, 1))


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Takes lanes of files' contents, and gives the lines of each file made."""
    monkeypatch.setattr(fastq, "_RECORDS", 4)
    monkeypatch.chdir(tmp_path)

    def run(*lanes):
        names = [[f"L{lane}_R{mate}.fq" for mate in range(1, len(files) + 1)] for lane, files in enumerate(lanes, 1)]
        for name, data in zip(sum(names, []), sum(lanes, ()), strict=True):  # noqa: RUF017
            (tmp_path / name).write_bytes(data)
        made = ["out1", "out2"][: len(lanes[0])]
        count = fastq.fetch(names, made).reads
        lines = [(tmp_path / name).read_bytes().splitlines() for name in made]
        assert sum(map(len, lines)) == 4 * count
        return lines

    return run


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress,
        lambda data: gzip.compress(data[:500]) + gzip.compress(data[500:]),
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data + b"\n" * 14,
        bytes.rstrip,
        lambda data: data.replace(b"T", b"U"),
    ],
)
def test_reads_are_the_same_however_they_were_saved(fetch, saved):
    plain = fetch((FORWARD, REVERSE))
    assert [lines[1::4] for lines in plain] == [data.splitlines()[1::4] for data in (FORWARD, REVERSE)]
    assert fetch((saved(FORWARD), saved(REVERSE))) == plain


def test_names_are_unique_across_lanes_and_mates_share_them(fetch):
    one, two = fetch((FORWARD, REVERSE), (FORWARD.replace(b"A", b"T"), REVERSE.replace(b"A", b"T")))
    assert len(set(one[::4])) == 18
    assert [name.removesuffix(b"/1") for name in one[::4]] == [name.removesuffix(b"/2") for name in two[::4]]


@pytest.mark.parametrize(
    ("lanes", "message"),
    [
        ([(FORWARD, REVERSE[: len(REVERSE) // 9 * 6])], "L1_R2.fq ends after 6 reads, but its mate L1_R1.fq has more"),
        ([(FORWARD, REVERSE.replace(b":7/", b":70/"))], "not mates in the same order: record 8"),
        ([(FORWARD, gzip.compress(FORWARD))], "L1_R1.fq and L1_R2.fq hold the same reads"),
        ([(FORWARD,), (FORWARD,)], "L1_R1.fq and L2_R1.fq hold the same reads"),
        ([(FORWARD[:-20],)], "record 9 has bases and qualities of different lengths"),
        ([("".join(map("".join, PAIRS)).encode(),)], "L1_R1.fq holds interleaved pairs"),
        ([(FORWARD[:-2] + b" ",)], "record 9 has a character that is no base or no quality"),
        ([(b"@colours\nT012\n+\nIIII\n",)], "record 1 has a character that is no base"),
        ([(bz2.compress(FORWARD),)], "L1_R1.fq is compressed, but not by gzip"),
        ([(b">fasta\nACGT\n",)], "record 1 does not start with @"),
        ([(FORWARD,), (gzip.compress(b""),)], "L2_R1.fq holds no reads"),
    ],
)
def test_faulty_reads_are_refused(fetch, lanes, message):
    with pytest.raises(UserError, match=message):
        fetch(*lanes)


def test_a_gzip_file_cut_anywhere_is_refused(fetch):
    packed = gzip.compress(FORWARD)
    for length in range(len(packed)):
        with pytest.raises(UserError, match=r"L1_R1\.fq"):
            fetch((packed[:length],))


def test_damage_gives_whole_records_or_a_message_that_quotes_no_bases(fetch):
    rng = random.Random(3)
    for _ in range(400):
        data = bytearray(gzip.compress(FORWARD, mtime=0) if (is_packed := rng.random() < 0.3) else FORWARD)
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 2, 100])] = bytes(rng.choices(b"\n\r@+ \0\xffA", k=rng.randint(0, 2)))
        try:
            [lines] = fetch((bytes(data),))
        except UserError as error:
            assert "L1_R1.fq" in str(error) and len(str(error)) < 160
        else:
            assert list(map(len, lines[1::4])) == list(map(len, lines[3::4])) and set(lines[2::4]) == {b"+"}
            assert not is_packed or lines[1::4] == FORWARD.splitlines()[1::4]


def test_joined_files_each_start_on_a_line(tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(b">a\nAC"))
    (tmp_path / "b").write_bytes(b">b\nGT\n")
    assert fastq.unpack([str(tmp_path / name) for name in "ab"], str(tmp_path / "both"))
    assert (tmp_path / "both").read_bytes() == b">a\nAC\n>b\nGT\n"
