"""Arrays, tables, files and histograms."""

import asyncio
import os
import threading

import awkward as ak
import hist
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot
from support.queries import EVENTS, random_events, write_events

from contrib import UserError
from contrib.query import Dataset
from contrib.query.program import Program


def test_columns_are_named(events):
    pairs = events.Take(2).Select(lambda e: (e.id, e.Jet_pt))
    assert pairs.AsAwkwardArray(["n", "pt"]).value().tolist() == [{"n": 0, "pt": [50, 20, 35]}, {"n": 1, "pt": []}]
    assert events.Select("id").AsAwkwardArray("n").value().n.tolist() == [0, 1, 2, 3]
    frame = pairs.AsPandasDF(("n", "pt")).value()
    assert (frame.n.tolist(), frame.pt[0].tolist()) == ([0, 1], [50, 20, 35])
    assert events.Where("id > 9").AsPandasDF(["flag", "id"]).value().dtypes.to_dict() == {"flag": bool, "id": int}
    with pytest.raises(UserError, match=r"AsPandasDF: 1 column name.* 2 value"):
        pairs.AsPandasDF("n").value()
    with pytest.raises(UserError, match="a dict has no 'MET'"):
        events.Select("{'id': id, 'met': MET_pt}").AsPandasDF(["MET", "id"]).value()


ROW = "lambda e: {'id': e.id, 'flag': e.flag, 'Jet': e.Jet.Where(lambda j: j.pt > 2), 'kind': 'a' if e.flag else 'é'}"


def test_files_hold_the_rows_in_order_and_the_same_bytes_each_time(small_parts):
    source = write_events("in.root", random_events(2, 60), group=4)
    rows = Dataset(source).Select(ROW)
    expected = rows.value()
    assert expected.id.tolist() == list(range(60))
    assert rows.AsParquetFile("déjà vu/a.parquet").value() == "déjà vu/a.parquet"
    assert pq.read_table("déjà vu/a.parquet").to_pylist() == expected.tolist()
    tree = uproot.open(rows.AsROOTTTree("a.root", "out").value())["out"]
    assert isinstance(tree, uproot.TTree)
    assert tree.keys() == ["id", "flag", "nJet", "Jet_pt", "Jet_charge", "kind"]
    assert tree.file.root_directory.key("out").fDatime >> 26 == 2000 - 1995
    for name in ("a.root", "déjà vu/a.parquet"):
        assert Dataset(name).Select(ROW).value().tolist() == expected.tolist()
    Dataset(source, threads=1).Select(ROW).AsROOTTTree("b.root", "out").value()
    with open("a.root", "rb") as first, open("b.root", "rb") as second:
        assert first.read() == second.read()


def test_a_skim_keeps_its_counters_and_a_stale_counter_is_not_used(events):
    events.Where("flag").AsROOTTTree("skim.root", "Events").value()
    assert Dataset("skim.root").value().tolist() == events.Where("flag").value().tolist()
    events.Select("{'nJet': nJet, 'Jet': Jet_pt[Jet_pt > 40]}").AsROOTTTree("cut.root", "Events").value()
    tree = uproot.open("cut.root")["Events"]
    assert (tree["nJet"].array().tolist(), tree["Jet"].array().tolist()) == ([3, 0, 1, 2], [[50], [], [45], [60]])


def test_no_rows_give_files_with_the_right_columns(events):
    nothing = events.Where("id < 0").Select("{'pt': Jet_pt}")
    for name in (nothing.AsROOTTTree("a.root").value(), nothing.AsParquetFile("a.parquet").value()):
        assert str(Dataset(name).Select("pt").value().type) == "0 * var * float64"


def test_a_failed_query_leaves_the_old_file_and_an_input_is_never_replaced(events, tmp_path):
    (tmp_path / "out").mkdir()
    (old := tmp_path / "out/a.parquet").write_text("old")
    with pytest.raises(UserError, match="out of range"):
        events.Select("Jet_pt[0]").AsParquetFile(old).value()
    assert (os.listdir("out"), old.read_text()) == (["a.parquet"], "old")
    with pytest.raises(UserError, match="also one of the query's inputs"):
        Dataset([write_events("a.root"), "*.root"]).AsROOTTTree("./a.root").value()
    with pytest.raises(UserError, match="lists within lists"):
        events.Select("[Jet_pt for x in Jet_pt]").AsROOTTTree("b.root").value()


def test_files_with_other_types_are_joined_and_with_other_columns_refused():
    write_events("a.parquet", ak.values_astype(ak.Array([{"x": 1.5}]), "float32"), "parquet")
    write_events("b.root", [{"x": 0.1, "y": 1}])
    both = Dataset(["a.parquet", "b.root"])
    assert pq.read_table(both.Select("x").AsParquetFile("c.pq", "x").value())["x"].to_pylist() == [1.5, 0.1]
    with pytest.raises(UserError, match=r"b\.root: the query gives other columns here than for a\.parquet"):
        both.value()
    mixed = Dataset([write_events(f"{kind}.root", {"x": np.array([2**60 + 1], kind)}) for kind in ("i8", "u8")])
    assert mixed.Where("0 < x").Select("int(x)").value().tolist() == [2**60 + 1] * 2
    with pytest.raises(UserError, match="no integer holds both"):
        mixed.value()


def test_histograms(events):
    assert events.Select("Jet_pt").AsHist(2, 22, 50).value().values(flow=True).tolist() == [1, 2, 1, 2]
    rows = events.Select("{'pt': Jet_pt, 'met': MET_pt, 'w': id / 2}")
    several = rows.AsHist({"pt": [0, 40, 100], "met": (2, 0, 50)}, weight="w").value()
    assert (several["pt"].values().tolist(), several["pt"].variances().tolist()) == ([1.5, 2.5], [2.25, 3.25])
    assert several["met"].values().tolist() == [0.5, 2.5]
    axes = hist.axis.Regular(2, 0, 50, name="met"), hist.axis.Variable([0, 40, 100], name="pt")
    assert rows.AsHist(*axes).value().values().tolist() == [[2, 1], [1, 2]]
    with pytest.raises(UserError, match="1 axes, but each row holds 3"):
        rows.AsHist(2, 0, 1).value()
    one_named = events.Select("{'pt': Jet_pt, 'met': MET_pt}").AsHist(axes[0], [0, 40, 100]).value()
    assert one_named.values().tolist() == one_named.variances().tolist() == [[2, 1], [1, 2]]
    assert events.Select("id").AsHist(np.int64(2), 0, np.float32(4)).value().values().tolist() == [2, 2]
    with pytest.raises(UserError, match="takes integers"):
        events.Select("MET_pt").AsHist(hist.axis.Integer(0, 3)).value()
    with pytest.raises(UserError, match="only an axis of integers can grow"):
        events.Select("MET_pt").AsHist(hist.axis.Regular(3, 0, 3, growth=True)).value()


def test_large_histograms_have_the_bins_that_hist_gives():
    edges = np.linspace(-0.3, 0.7, 31)
    special = [*edges, *np.nextafter(edges, 1), *np.nextafter(edges, -1), np.nan, np.inf, -np.inf]
    values = np.concatenate([np.random.default_rng(1).normal(size=60_000), special])
    found = Dataset(write_events("a.root", {"x": values})).Select("x").AsHist(30, -0.3, 0.7).value()
    assert found == hist.Hist(hist.axis.Regular(30, -0.3, 0.7)).fill(values)


def test_results_larger_than_a_block_are_whole(monkeypatch):
    monkeypatch.setattr("contrib.query.kernels.BLOCK_BYTES", 256)
    events = [{"x": list(range(size, 0, -1))} for size in (3, 700, 0, 40, 2)]
    found = Dataset(write_events("a.root", events)).Select("x.OrderBy(lambda v: v)").value()
    assert found.tolist() == [sorted(event["x"]) for event in events]


def test_async_queries_run_at_the_same_time(events, monkeypatch):
    meeting, run = threading.Barrier(2, timeout=120), Program.run
    monkeypatch.setattr(Program, "run", lambda *given: (meeting.wait(), run(*given))[1])

    async def both():
        return await asyncio.gather(events.Count().value_async(), events.Sum("MET_pt").value_async())

    assert asyncio.run(both()) == [len(EVENTS), 100]


def test_value_works_inside_an_event_loop_and_func_adls_own_trees_run(events):
    from func_adl import ObjectStream

    async def notebook_cell():
        tree = ObjectStream(events.query_ast).Where("lambda e: e.id > 1").Select(lambda e: e.MET_pt)
        return events.Count().value(), (await tree.value_async()).tolist()

    assert asyncio.run(notebook_cell()) == (4, [30, 40])
