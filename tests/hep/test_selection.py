"""Cuts, counts and candidates, against plain NumPy."""

import numpy as np
import pytest
from support import hep

from contrib.query import files
from contrib.query.schema import Column
from tasks.hep import trees
from tasks.hep.physics import multiples, skim
from tasks.hep.physics.events import hashed
from tasks.hep.physics.tally import Row, efficiency
from tasks.hep.recipe import Recipe


def selected(tmp_path, source, **keys):
    """Take a file through the stages of data, and give the final columns and the cut flow."""
    recipe = Recipe(hep.document(hep.PLAIN | keys), "data", "year=2018", "a.yml", None)
    first, second, last = (str(tmp_path / f"{name}.root") for name in ("first", "second", "last"))
    rows = skim.skim(str(source), first, "preselection", recipe, [recipe], True)
    rows += skim.skim(first, second, "selection", recipe, [recipe], False)
    rows.append(skim.post_process(second, last, recipe, "origin")[0][0])
    return hep.read_tree(tmp_path / "last.root"), rows


@pytest.mark.parametrize("seed", range(4))
def test_cuts_counts_and_weights_match_numpy_whatever_the_chunks(tmp_path, monkeypatch, seed):
    random, given = np.random.default_rng(seed), hep.candidates(seed=seed)
    given["w"] = random.uniform(-0.2, 2, len(given["B_M"]))
    for name in ("B_PT", "B_M", "w"):
        given[name][random.random(len(given[name])) < 0.03] = np.nan
    hep.write_tree(tmp_path / "in.root", given)
    pt, tracks = random.integers(1, 5), random.integers(100, 300)
    keys = {"define": {"pt": "B_PT / 1000", "B_M": "B_M + 1"}, "preselection": f"pt > {pt}", "weight": "w"}
    keys["selection"] = ["trigger", f"lambda e: e.nTracks < {tracks}"]
    found, rows = selected(tmp_path, tmp_path / "in.root", **keys)
    cuts = [np.ones(len(given["w"]), bool), given["B_PT"] / 1000 > pt, given["trigger"], given["nTracks"] < tracks]
    masks = np.logical_and.accumulate([*cuts, np.isfinite(given["B_M"] + given["w"])])
    assert [row.candidates for row in rows] == masks.sum(axis=1).tolist()
    assert [row.weight for row in rows] == pytest.approx([np.nansum(given["w"][mask]) for mask in masks])
    assert [row.nan for row in rows] == [0, np.isnan(given["B_PT"]).sum(), 0, 0, (masks[3] & ~masks[4]).sum()]
    assert found["source_entry"].tolist() == np.flatnonzero(masks[-1]).tolist()
    assert found["B_M"] == pytest.approx(given["B_M"][masks[-1]] + 1)
    assert not {"B_PT", "trigger", "K_ProbNNk"} & found.keys()
    whole = (tmp_path / "last.root").read_bytes()
    monkeypatch.setattr(files, "CHUNK_BYTES", int(random.integers(2000, 20_000)))
    selected(tmp_path, tmp_path / "in.root", **keys)
    assert (tmp_path / "last.root").read_bytes() == whole


def test_the_first_stage_drops_a_hidden_window_before_it_counts(tmp_path):
    given = hep.candidates()
    hep.write_tree(tmp_path / "in.root", given)
    keys = {"define": {"B_M": "B_M + 10"}, "selection": "trigger", "blind": True, "signal_window": [5200, 5380]}
    found, rows = selected(tmp_path, tmp_path / "in.root", **keys)
    seen = given["trigger"] & (abs(given["B_M"] - 5280) > 90)
    assert found["source_entry"].tolist() == np.flatnonzero(seen).tolist()
    outside = (abs(given["B_M"] - 5280) > 90).sum()
    assert [row.candidates for row in rows] == [outside, outside, seen.sum(), seen.sum()]
    assert len(hep.read_tree(tmp_path / "first.root")["B_M"]) == outside


@pytest.mark.parametrize("name", ["nano_dy.root", "nano_dy_rntuple.root", "nano_dy.parquet"])
def test_collections_survive_the_stages_in_any_format(tmp_path, reference_data, name):
    import awkward as ak
    import uproot

    keys = {"preselection": "nJet > 0", "selection": "lambda e: e.Jet[0].pt > 30 and abs(e.Jet[0].eta) < 2.4"}
    keys |= {"define": {"B_M": "Jet_pt[0] + Jet_mass[0]"}, "keep": ["Muon_p*"]}
    found, _ = selected(tmp_path, reference_data / "hep" / name, **keys)
    events = uproot.open(reference_data / "hep/nano_dy.root")["Events"].arrays(filter_name=["Jet_*", "Muon_pt"])
    events = events[ak.num(events.Jet_pt) > 0]
    events = events[(events.Jet_pt[:, 0] > 30) & (abs(events.Jet_eta[:, 0]) < 2.4)]
    assert len(events) > 5
    assert found["B_M"] == pytest.approx(ak.to_numpy(events.Jet_pt[:, 0] + events.Jet_mass[:, 0]))
    assert [list(row) for row in found["Muon_pt"]] == events.Muon_pt.tolist()
    assert "Jet_pt" not in found


def test_merging_widens_types_and_skips_empty_files(tmp_path):
    hep.write_tree(tmp_path / "a.root", {"x": np.array([1.5], "f4"), "only": np.array([1])})
    trees.write(str(tmp_path / "b.root"), trees.NOTHING, [])
    hep.write_tree(tmp_path / "c.root", {"x": np.array([0.1], "f8")})
    trees.merge([str(tmp_path / f"{name}.root") for name in "abc"], str(tmp_path / "all.root"))
    assert {name: list(values) for name, values in hep.read_tree(tmp_path / "all.root").items()} == {"x": [1.5, 0.1]}


@pytest.mark.parametrize("ranked_by", [None, "quality"])
def test_the_chosen_candidate_does_not_depend_on_the_order(tmp_path, ranked_by):
    random, path = np.random.default_rng(1), str(tmp_path / "a.root")
    events = np.repeat(np.arange(2000), random.integers(1, 4, 2000))
    columns = {"event_key": hashed(7, events), "m": random.random(len(events)), "quality": random.random(len(events))}
    choices = []
    for _ in range(2):
        order = random.permutation(len(events))
        shuffled = {name: values[order] for name, values in columns.items()}
        trees.write(path, {name: Column(values.dtype.name) for name, values in columns.items()}, [shuffled])
        choices.append(np.sort(np.delete(order, multiples.surplus(path, "m", ranked_by, highest=True))))
    assert choices[0].tolist() == choices[1].tolist()
    assert events[choices[0]].tolist() == list(range(2000))
    assert columns["m"][choices[0]].mean() == pytest.approx(0.5, abs=0.02)
    best = np.maximum.reduceat(columns["quality"], np.searchsorted(events, np.arange(2000)))
    assert (columns["quality"][choices[0]] == best).all() == bool(ranked_by)
    several = int((np.bincount(events) > 1).sum())
    counts = {"events": 2000, "events_with_several": several, "extra_candidates": len(events) - 2000}
    assert multiples.count(path) == counts


@pytest.mark.parametrize("lowest_share", [1, 0.2])
def test_a_weighted_efficiencys_error_is_its_spread(lowest_share):
    random, found = np.random.default_rng(1), []
    for _ in range(2000):
        weights, rows = random.exponential(size=300), (Row(""), Row(""))
        passed = weights[random.random(300) < np.where(weights > 1, 0.9, 0.4)]
        rows[0].count(len(passed), passed * random.uniform(lowest_share, 1, len(passed)), passed)
        rows[1].count(300, weights)
        found.append(efficiency(*rows))
    assert np.std([each["value"] for each in found]) == pytest.approx(
        np.mean([each["error"] for each in found]), rel=0.05
    )
    everything = Row("", "", 99, 99.0, 99.0, cross=99.0)
    assert efficiency(everything, everything) == {"value": 1.0, "error": 0.01}
