"""Finding files, reading them, and the cache."""

import os
import random
import shutil
import zlib
from pathlib import Path
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from support.queries import EVENTS, random_events, write_events

from contrib import UserError
from contrib.query import Dataset, kernels
from contrib.query.cache import Cache
from contrib.query.compression import all_but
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
    for copy in ("d é/.ipynb_checkpoints", "d é/_temporary"):
        shutil.copytree("d é/sub", copy)
    assert order("d é/*.root") == [1, 0]
    assert order(Path("d é")) == [1, 0, 2]
    assert order(["d é/sub/[x].parquet", "d é/f2.root:Events", "d é/f2.root"]) == [2, 1, 1]
    assert order(["d é/f1*", "d é/*.root"]) == [0, 1]
    assert order(["d é/*.root", "d é/f2.root"]) == [1, 0]
    assert order("d é/f2.root:Events", tree="Other") == [1]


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
        ({"a.root": "Other"}, "not a dict"),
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
    for _ in ("read", "read and cached", "from the cache"):
        assert dataset.AsAwkwardArray(list(columns)).value().tolist() == expected
    assert dataset.Where("name == 'éé'").Sum("grid[1][2]").value() == sum(6 * n + 5 for n in range(2, 23, 3))


def test_parquet_structs_and_nulls():
    jets = [[{"pt": 1.0}, {"pt": None}], []]
    pq.write_table(pa.table({"jets": jets, "met": [{"pt": 5}, {"pt": 6}], "n": [1, None]}), "a.parquet")
    found = Dataset("a.parquet").Select("lambda e: (e.jets.pt, e.met.pt)").value()
    assert repr(found.tolist()) == "[([1.0, nan], 5), ([], 6)]"
    with pytest.raises(UserError, match="column 'n' has missing values"):
        order("a.parquet")
    pq.write_table(pa.table({"n": [[], []]}), "b.parquet")
    assert order("b.parquet") == [[], []]


@pytest.mark.parametrize("codec", [uproot.ZLIB(1), uproot.LZMA(1), uproot.ZSTD(1), None], ids=str)
def test_jagged_baskets_are_read_by_their_counter_or_else_their_own_offsets(codec, small_parts):
    lists = ak.Array([[float(n)] * (n % 4) for n in range(400)])
    with uproot.recreate("a.root", compression=codec) as file:
        file.mktree("Events", {"x": lists.type.content})
        for half in (lists[:200], lists[200:]):
            file["Events"].extend({"x": half})
    assert Dataset("a.root").Select("(x, nx)").value().tolist() == [(x, len(x)) for x in lists.tolist()]
    if codec is None:
        counts = np.arange(200, dtype=">i4") % 4
        other = Path("a.root").read_bytes().replace(*(x.astype(">i4").tobytes() for x in (counts, counts[::-1])))
        Path("b.root").write_bytes(other)
        assert Dataset("b.root").Select("(x, nx)").value().tolist() == [(x, 3 - len(x)) for x in lists.tolist()]


def test_a_block_that_is_cut_short_is_still_checked():
    draw = np.random.default_rng(1)
    data, ending = draw.integers(9, size=(2, 3000), dtype=np.uint8)
    whole = data.tobytes() + ending.tobytes()
    block = memoryview(b"ZL" + bytes(7) + zlib.compress(whole))
    assert all_but(ending, block, 6000).tolist() == data.tolist()
    assert all_but(ending[::-1].copy(), block, 6000) is None
    for at in draw.integers(len(block), size=200):
        damaged = bytearray(block)
        damaged[at] ^= 1 << int(draw.integers(8))
        found = all_but(ending, memoryview(damaged), 6000)
        assert found is None or found.tolist() == data.tolist()


def test_a_file_with_an_odd_compression_setting_is_read():
    content = bytearray(Path(write_events("a.root", [{"n": 5}])).read_bytes())
    content[33:37] = (199).to_bytes(4)  # the header's fCompress, which says nothing about what is stored
    Path("a.root").write_bytes(content)
    assert uproot.open("a.root").file.fCompress == 199
    assert order("a.root") == [5]


def test_a_damaged_rntuple_page_is_refused(hep):
    source = hep / "Run2012BC_DoubleMuParked_Muons_1000evts_rntuple_v1-0-0-0.root"
    with uproot.open(source) as file:
        page, expected = file["Events"].page_link_list[0][1].pages[0], file["Events"]["Muon_pt"].array().tolist()
    assert Dataset(source).Select("Muon_pt").value().tolist() == expected
    damaged = bytearray(source.read_bytes())
    damaged[page.locator.offset + 500] ^= 1
    Path("a.root").write_bytes(damaged)
    with pytest.raises(UserError, match="a page's checksum does not match"):
        Dataset("a.root").Select("Muon_pt").value()


def test_cached_integers_and_long_lists_keep_their_values_and_types():
    columns = {"x": [[-128] * 127, [127] * 128], "y": [[128] * 300, []], "z": np.array([0, 127], "u8")}
    rows = Dataset(write_events("a.root", columns)).AsAwkwardArray(list(columns))
    read, _, cached = rows.value(), rows.value(), rows.value()
    assert (cached.tolist(), cached.type) == (ak.Array(columns).tolist(), read.type)


@pytest.mark.slow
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
    for _ in ("read", "read and cached"):
        assert dataset.Count("Jet_pt.Any(lambda pt: pt > 47.5)").value() == 10
    monkeypatch.setattr("contrib.query.scans.open_table", None)
    monkeypatch.setattr("contrib.query.files.Bytes.read", None)
    monkeypatch.setattr(kernels, "_loaded", {})
    monkeypatch.setattr("contrib.machine_code.emit_module", None)
    assert dataset.Count("Jet_pt.Any(lambda pt: pt > 55)").value() == 5


def test_a_column_is_cached_only_when_it_is_read_again():
    def cached():
        return sum(file.stat().st_size for file in Path("scratch/cache/query").glob("*/*/*")) // 80_000

    dataset = Dataset(write_events("a.root", {"x": np.arange(10_000.0), "y": np.arange(10_000.0)}))
    sizes = []
    for text in ("x", "x + y", "x + y"):
        dataset.Sum(text).value()
        sizes.append(cached())
    assert sizes == [0, 1, 2]


def test_a_changed_file_is_never_served_from_the_cache():
    numbered("a.root", "b.root", "c.root")
    assert os.path.getsize("a.root") == os.path.getsize("b.root")
    os.symlink("a.root", "link.root")
    assert order("link.root") == order("link.root") == [0]
    before = os.stat("a.root")
    shutil.copyfile("b.root", "a.root")
    os.utime("a.root", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert order("link.root") == order("link.root") == [1]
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
    rows.value()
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


def test_the_cache_does_not_fill_the_disk(monkeypatch):
    def used():
        return sum(file.stat().st_size for file in Path("cache").glob("*/*/*"))

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=(2 << 20) - used()))
    for number in range(60):
        Cache(os.path.abspath("cache"), 1 << 30).put([number], [np.zeros(50_000, np.uint8)])
    assert 1 << 19 < used() <= 1.05 * (1 << 20)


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
