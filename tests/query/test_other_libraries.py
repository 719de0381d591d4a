"""The private names of uproot and deflate that queries rely on, and that nothing of uproot's is replaced."""

import datetime
import subprocess
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import hist
import numpy as np
import pytest
import uproot
from support.queries import write_events

from contrib.query import compression, ntuples, root_writer


def test_deflate_exports_libdeflate_which_keeps_what_fitted():
    data = np.random.default_rng(1).integers(9, size=5000, dtype=np.uint8)
    block = memoryview(bytes(9) + zlib.compress(data.tobytes()))
    for size, is_whole in ((5000, True), (3000, False)):
        room = np.zeros(size, np.uint8)
        assert compression._Inflater().fill(room, block) == is_whole
        assert room[:2700].tolist() == data[:2700].tolist()


@pytest.fixture
def ntuple():
    columns = {"flag": [True] * 20, "jets": [[{"pt": 1.0, "hits": [{"x": 1}]}]] * 20}
    path = write_events("a.root", columns, "rntuple")
    return lambda: uproot.open(path)["Events"]


def test_uproot_says_how_many_numbers_a_page_stores(ntuple):
    opened = ntuple()
    sizes = set()
    for column in opened.column_records:
        kind = opened.get_field_metadata(column.idx)
        sizes.add(ntuples._page_num_toread(20, kind) * kind.dtype_toread.itemsize)
    assert sizes == {3, 160}


def test_linked_fields_are_those_that_uproot_finds_and_it_uses_them(ntuple):
    linked = ntuple()
    ntuples._link_fields(linked)
    assert linked.keys() == ntuple().keys() == ["flag", "jets", "jets.pt", "jets.hits", "jets.hits.x"]
    linked["jets"]._fields = []
    assert linked["jets"].fields == []


def test_uproot_reads_each_page_through_a_method_that_one_ntuple_can_replace(ntuple):
    opened = ntuple()
    pages = []
    data = SimpleNamespace(read=lambda start, stop: pages.append(start) or Path("a.root").read_bytes()[start:stop])
    opened.read_page = lambda *given: ntuples._read_page(data, opened, *given)
    assert opened.arrays().tolist() == ntuple().arrays().tolist()
    assert len(pages) == len(opened.column_records)


def test_a_written_file_holds_no_time(monkeypatch):
    def written(year):
        code = uproot._util.datetime_to_code
        with monkeypatch.context() as patch, root_writer.create(f"{year}.root") as file:
            patch.setattr(uproot._util, "datetime_to_code", lambda _: code(datetime.datetime(year, 2, 3)))
            tree = file.mktree("folder/inner/T", {"x": "float64", "v": "var * int32", "s": "string"})
            for number in range(25):  # the tree outgrows its place, and is written again
                tree.extend({"x": np.ones(3), "v": [[1], [], [2, 3]], "s": ["a", "", "é"]})
                file[f"h{number}"] = hist.Hist(hist.axis.Regular(3, 0, 1))
        return Path(f"{year}.root").read_bytes()

    assert written(2021) == written(2022)
    assert uproot.open("2021.root")["folder/inner/T"]["v"].array().tolist() == [[1], [], [2, 3]] * 25


@pytest.mark.slow
def test_a_query_changes_nothing_in_uproot():
    script = """
import sys, uproot
def state():
    owners = [module for name, module in sorted(sys.modules.items()) if name in known]
    owners += [uproot.compression._decompress_ZLIB, uproot.compression._decompress_LZMA, uproot.ZLIB]
    return [{name: id(value) for name, value in vars(owner).items() if callable(value)} for owner in owners]
known = {name for name in sys.modules if name.startswith("uproot")}
before = state()
from contrib.query import Dataset
Dataset("a.root").AsROOTTTree("b.root").value()
assert state() == before"""
    write_events("a.root")
    subprocess.run([sys.executable, "-c", script], check=True)
