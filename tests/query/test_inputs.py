"""Finding files, reading them, and the cache."""

import os
import random
import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.queries import EVENTS, random_events, write_events

from contrib import UserError
from contrib.query import Dataset, kernels
from contrib.query.cache import Cache
from contrib.query.files import Table


def numbered(*names):
    for number, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        write_events(name, [{"n": number}], "parquet" if name.endswith("parquet") else "tree")


def order(source, **options):
    return Dataset(source, **options).Select("n").value().tolist()


def test_paths_globs_folders_and_lists():
    numbered("d é/f10.root", "d é/f2.root", "d é/sub/[x].parquet")
    Path("d é/notes.txt").write_text("not data")
    assert order("d é/*.root") == [1, 0]
    assert order(Path("d é")) == [1, 0, 2]
    assert order(["d é/sub/[x].parquet", "d é/f2.root:Events", "d é/f2.root"]) == [2, 1, 1]
    assert order(["d é/f1*", "d é/*.root"]) == [0, 1]


def test_dataset_names():
    numbered("data/a.root", "data/b.root")
    Path("data/sets.yml").write_text(
        "mc:one: b.root\nmc:both:\n  files: [b.root, a.*]\n  tree: Events\nmc:bad: {file: a}"
    )
    assert order(["mc:both", "rucio://mc:one"], catalogue="data/sets.yml") == [1, 0, 1]
    for name, message in {"mc:onee": "Did you mean 'mc:one'", "mc:bad": "unknown key 'file'"}.items():
        with pytest.raises(UserError, match=message):
            order(name, catalogue="data/sets.yml")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a.rot", r"a\.rot does not exist\. Did you mean 'a\.root'"),
        ("*.parquet", "No file matches"),
        ([], "No files"),
        ("mc:x", r"no catalogue datasets\.yml"),
        ("a.root:Event", "no tree 'Event'. Did you mean 'Events'"),
        ("page.root", "not a ROOT or Parquet file"),
        ("cut.root", "truncated"),
        (["a.root", "other.root"], r"no branch 'n' in other\.root"),
    ],
)
def test_bad_inputs_are_named_before_any_data_is_read(source, message, monkeypatch):
    numbered("a.root")
    write_events("other.root")
    Path("page.root").write_text("<html>")
    Path("cut.root").write_bytes(Path("a.root").read_bytes()[:-50])
    monkeypatch.setattr(Table, "read", None)
    with pytest.raises(UserError, match=message):
        order(source)


@pytest.mark.parametrize("kind", ["tree", "rntuple", "parquet"])
def test_nested_fixed_and_text_columns_across_chunks(kind, small_parts):
    columns = {"id": np.arange(23, dtype="u2"), "grid": np.arange(23 * 6.0).reshape(23, 2, 3)}
    columns |= {"name": ["é" * (n % 3) for n in range(23)], "x": [[n] * (n % 4) for n in range(23)]}
    columns |= {} if kind == "tree" else {"deep": [[[n] * k for k in range(n % 3)] for n in range(23)]}
    dataset, expected = Dataset(write_events("a", columns, kind, 12)), ak.Array(columns).tolist()
    for _ in ("read", "cached"):
        assert dataset.AsAwkwardArray(list(columns)).value().tolist() == expected
    assert dataset.Where("name == 'éé'").Sum("grid[1][2]").value() == sum(6 * n + 5 for n in range(2, 23, 3))


def test_parquet_structs_and_nulls():
    jets = [[{"pt": 1.0}, {"pt": None}], []]
    pq.write_table(pa.table({"jets": jets, "met": [{"pt": 5}, {"pt": 6}], "n": [1, None]}), "a.parquet")
    found = Dataset("a.parquet").Select("lambda e: (e.jets.pt, e.met.pt)").value()
    assert repr(found.tolist()) == "[([1.0, nan], 5), ([], 6)]"
    with pytest.raises(UserError, match="column 'n' has missing values"):
        order("a.parquet")


@pytest.mark.parametrize("kind", ["tree", "parquet"])
def test_damaged_files_give_an_error_and_never_a_crash(kind, monkeypatch):
    monkeypatch.setattr("contrib.query.execution.cache_settings", lambda: ("none", 0))
    whole, draw, refused = Path(write_events("a", random_events(4, 300), kind)).read_bytes(), random.Random(5), 0
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[at := draw.randrange(min(len(whole), 12_000))] ^= 1 << draw.randrange(8)
        Path("b").write_bytes(damaged)
        try:
            Dataset("b", threads=1).Sum("Sum(Jet_pt * Jet_charge) + Sum(Muon_pt) + MET_pt").value()
        except UserError as error:
            refused += 1
            assert "b" in str(error).replace(":", " ").replace(".", " ").split(), at
    assert refused


def test_a_repeat_with_other_cuts_reads_and_compiles_nothing(monkeypatch, small_parts):
    dataset = Dataset(write_events("a.root", EVENTS * 5, group=6))
    assert dataset.Count("Jet_pt.Any(lambda pt: pt > 47.5)").value() == 10
    monkeypatch.setattr("contrib.query.scans.open_table", None)
    monkeypatch.setattr("contrib.query.files.Bytes.read", None)
    monkeypatch.setattr(kernels, "_loaded", {})
    monkeypatch.setattr(kernels, "_compile", None)
    assert dataset.Count("Jet_pt.Any(lambda pt: pt > 55)").value() == 5


def test_a_changed_file_is_never_served_from_the_cache():
    numbered("a.root", "b.root", "c.root")
    assert os.path.getsize("a.root") == os.path.getsize("b.root")
    os.symlink("a.root", "link.root")
    assert order("link.root") == [0]
    before = os.stat("a.root")
    shutil.copyfile("b.root", "a.root")
    os.utime("a.root", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert order("link.root") == [1]
    os.remove("link.root")
    os.symlink("c.root", "link.root")
    assert order("link.root") == [2]


def test_a_file_that_changes_while_it_is_read_is_refused(monkeypatch):
    numbered("a.root", "b.root")
    read = Table.read
    monkeypatch.setattr(Table, "read", lambda *given: (shutil.copyfile("b.root", "a.root"), read(*given))[1])
    with pytest.raises(UserError, match=r"a\.root changed while it was being read"):
        order("a.root")


def test_a_damaged_or_partly_evicted_cache_gives_the_right_result(small_parts):
    events, draw = random_events(6, 50), random.Random(7)
    rows = Dataset(write_events("a.root", events, group=25)).AsAwkwardArray(list(events[0]))
    for _ in range(6):
        assert rows.value().tolist() == events
        for entry in draw.sample(sorted(Path("scratch/cache/query").glob("*/*/*")), 8):
            data = entry.read_bytes()
            entry.write_bytes(draw.choice([b"", data[:-9], bytes(len(data)), data[:-9] + b"x" * 9]))


def test_the_cache_stays_within_its_size_and_keeps_what_is_new():
    cache = Cache("cache", 1 << 20)
    for number in range(100):
        cache.put([number], [np.full(50_000, number, np.uint8)])
        assert sum(file.stat().st_size for file in Path("cache").glob("*/*/*")) <= cache.limit
    assert (cache.get([0]), cache.get([99])[0][0]) == (None, 99)


@pytest.mark.server
def test_urls(service, monkeypatch, tmp_path):
    import uuid

    import botocore.session

    from contrib.storage import access

    for name, value in service("minio").items():
        monkeypatch.setenv(name, value)
    client, bucket = botocore.session.get_session().create_client("s3"), f"query-{uuid.uuid4().hex}"
    client.create_bucket(Bucket=bucket)
    numbered("a.root", "b.parquet", "c.root")
    for name in ("a.root", "b.parquet"):
        access.upload(name, f"s3://{bucket}/in/{name}")
    assert order(f"s3://{bucket}/in/*") == [0, 1]
    access.upload("c.root", f"s3://{bucket}/in/a.root")
    result = Dataset(f"s3://{bucket}/in").AsParquetFile(f"s3://{bucket}/out.parquet").value()
    assert order(result) == [2, 1]
