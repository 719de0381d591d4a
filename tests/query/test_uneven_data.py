"""Branches that only some files have, trees with no branches, and friend trees."""

import json
from pathlib import Path

import numpy as np
import pytest
import uproot
from support.queries import write_events

from contrib import UserError
from contrib.query import Dataset, QueryWarning


@pytest.fixture
def runs():
    first = {"x": [1.0, 2.0], "HLT_A": [True, False], "HLT_B": [False, True], "Fat_pt": [[], [250.0, 90.0]]}
    return Dataset([write_events("a.root", first), write_events("b.root", {"x": [3.0, 4.0], "HLT_A": [True, False]})])


@pytest.mark.parametrize(
    "trigger", ["e.get('HLT_B', False)", "getattr(e, 'HLT_B', False)", "'HLT_B' in e and e.HLT_B", "Alt$(e.HLT_B, 0)"]
)
def test_a_default_serves_a_branch_that_some_files_lack(runs, trigger, recwarn):
    assert runs.Where(f"lambda e: e.HLT_A or ({trigger})").Select("x").value().tolist() == [1, 2, 3]
    assert not recwarn.list


def test_without_a_default_it_is_an_error_and_a_name_that_no_file_has_is_pointed_out(runs):
    with pytest.raises(UserError, match=r"no branch 'HLT_B' in b\.root"):
        runs.Count("HLT_A || HLT_B").value()
    with pytest.warns(QueryWarning, match="No file has HLT_b"):
        assert runs.Count("get('HLT_b', False)").value() == 0


def test_an_empty_list_stands_for_a_list_or_a_collection(runs):
    found = runs.Select(lambda e: (e.get("Fat_pt", []), e.get("Fat", []).Count(lambda j: j.pt() > 200))).value()
    assert found.tolist() == [([], 0), ([250, 90], 1), ([], 0), ([], 0)]
    assert runs.Select("Alt$(Fat_pt[1], -1)").value().tolist() == [-1, 90, -1, -1]


def test_alt_leaves_other_failures_and_untaken_branches_alone(events):
    assert events.Select("Alt$(flag ? 0 : Jet_pt[1], -1)").value().tolist() == [0, -1, 0, 60]
    with pytest.raises(UserError, match="division by zero"):
        events.Select("Alt$(1 // id, 0)").value()


def test_a_tree_with_no_branches_counts_as_empty(hep):
    blank = hep / "objects/uproot-issue261.root"
    with uproot.recreate("a.root") as file:
        file.mktree("events", {"x": np.array([1, 2])})
    Path("header.csv").write_text("x\n")
    assert Dataset([blank, "a.root", "header.csv"]).value().tolist() == [{"x": 1}, {"x": 2}]
    assert Dataset(blank).Sum("x").value() == Dataset(blank).Select("x").AsHist(2, 0, 1).value().sum() == 0


@pytest.mark.parametrize("kind", ["tree", "rntuple", "parquet"])
def test_a_friend_gives_more_columns_however_it_is_divided(kind, small_parts):
    write_events("a.root", {"id": np.arange(40), "x": [[n] * (n % 3) for n in range(40)]}, group=10)
    write_events(
        "f", {"id": -np.arange(40), "x": [[n] * (n % 2) for n in range(40)], "bdt": np.arange(40) / 2}, kind, 7
    )
    events = Dataset("a.root", friends={"ml": "f"})
    for _ in ("read", "read and cached", "from the cache"):
        found = events.Select("(id, ml.id, bdt, ml.bdt, x.Count(), ml.x)").value()
        assert found.tolist() == [(n, -n, n / 2, n / 2, n % 3, [n] * (n % 2)) for n in range(40)]
    assert {"id", "ml.id", "bdt"} <= set(events.First().value())
    write_events("f", {"bdt": np.ones(40)}, kind)
    assert events.Sum("bdt").value() == 40


def test_a_friend_must_have_the_same_events():
    for name, count in {"a.root": 3, "b.root": 2, "fa.root": 2, "fb.root": 3}.items():
        write_events(name, {name[:-5]: np.arange(count)})
    with pytest.raises(UserError, match=r"fa\.root: the friend Events has 2 events, and a\.root has 3"):
        Dataset("?.root", friends="f?.root").Count().value()
    with pytest.raises(UserError, match=r"has 1 file\(s\), and the dataset has 2"):
        Dataset("?.root", friends="fa.root").Count().value()
    with pytest.raises(UserError, match="also one of the query's inputs"):
        Dataset("a.root", friends="fb.root").AsROOTTTree("fb.root").value()


@pytest.mark.slow
def test_friends_in_the_command_and_the_task(project):
    with uproot.recreate(project / "a.root") as file:
        file.mktree("Events", {"x": np.array([1, 2])})
        file.mktree("Weights", {"w": np.array([10, 100])})
    assert project.greenpipe("query", "Sum(x * Weights.w)", "a.root", "--friend", ":Weights").stdout == "210\n"
    for weights, expected in (("1\n2", 5), ("3\n4", 11)):
        project.write("w.csv", f"w\n{weights}\n")
        project.luigi("Query", "--source", "a.root", "--friends", "f=w.csv", "--query", "Sum(x * f.w)")
        assert json.loads(project.read("results/query.json"))["result"] == expected
