"""Stored objects, split objects and Delphes trees, against uproot."""

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from support.queries import write_events

from contrib import UserError
from contrib.query import Dataset, QueryWarning


@pytest.fixture
def objects(hep):
    return lambda name: hep / "objects" / f"uproot-{name}.root"


def test_lorentz_vectors_are_four_vectors_and_come_back_as_stored(objects):
    events = Dataset(objects("HZZ-objects"))
    tree = uproot.open(objects("HZZ-objects"))["events"]
    muons = tree["muonp4"].array()
    assert events.Select("muonp4").value().tolist() == muons.tolist()
    pairs = muons[ak.num(muons) == 2]
    x, y, z, e = (ak.sum(part, axis=1) for part in (pairs.fP.fX, pairs.fP.fY, pairs.fP.fZ, pairs.fE))
    found = events.Where("muonp4.Count() == 2").Select("((muonp4[0] + muonp4[1]).M(), muonp4.Sum().pt, muonp4[0].Z())")
    mass, pt, first_z = ak.unzip(found.value())
    assert np.allclose(mass, np.sqrt(e**2 - x**2 - y**2 - z**2)) and np.allclose(pt, np.hypot(x, y))
    assert first_z.tolist() == pairs.fP.fZ[:, 0].tolist()
    assert np.allclose(events.Select("MET.pt").value(), np.hypot(*ak.unzip(tree["MET"].array())))


@pytest.mark.parametrize("write", ["AsParquetFile", "AsROOTTTree"])
def test_a_skim_keeps_objects_so_that_the_same_query_runs_on_it(objects, write):
    busy = Dataset(objects("HZZ-objects")).Where("num_primaryvertex > 15")
    query = "(jetp4.Select(lambda j: j.eta), MET.phi, MC_neutrino.fZ, muonq)"
    expected = busy.Select(query).value().tolist()
    assert repr(Dataset(getattr(busy, write)("skim").value()).Select(query).value().tolist()) == repr(expected) != "[]"


def test_a_delphes_tree_works_as_collections(objects):
    events = Dataset(objects("issue513"))
    tree = uproot.open(objects("issue513"))["Delphes"]
    found = events.Select(
        lambda e: {
            "pt": e.Jets().Where(lambda j: j.PT > 30).Select(lambda j: j.P4().Pt()),
            "towers": e.EFlowPhoton.pt,
            "particles": e.Particle.Count(),
            "size": e.Particle_size,
            "energy": e.Jet.Select(lambda j: j.TrimmedP4[1].E()),
            "refs": e.Jet.Select(lambda j: j.Constituents.refs),
            "bits": e.Track.fBits,
            "massless": e.EFlowTrack.Where(lambda t: t.PT > 0).Select(lambda t: t.e).Sum(),
            "along": e.Particle.Sum().pz,
        }
    ).value()
    pt = tree["Jet.PT"].array()
    assert found.pt.tolist() == pt[pt > 30].tolist()
    assert found.towers.tolist() == tree["EFlowPhoton.ET"].array().tolist()
    assert found.particles.tolist() == found["size"].tolist() == tree["Particle_size"].array().tolist()
    assert found.energy.tolist() == tree["Jet.TrimmedP4[5]"].array().fE[:, :, 1].tolist()
    assert found.refs.tolist() == tree["Jet.Constituents"].array().refs.tolist()
    assert found.bits.tolist() == [[0x03000010] * count for count in tree["Track_size"].array()]
    pt, eta = (ak.values_astype(tree[f"EFlowTrack.{name}"].array(), float) for name in ("PT", "Eta"))
    assert np.allclose(found.massless, ak.sum(pt[pt > 0] * np.cosh(eta[pt > 0]), axis=1))
    assert np.allclose(found.along, ak.sum(ak.values_astype(tree["Particle.Pz"].array(), float), axis=1))
    second = [branch for branch in tree.branches if branch.name == "Particle_size"][1]
    assert events.Select("lambda e: e['Particle#2'].Count()").value().tolist() == second.array().tolist()


@pytest.mark.slow
def test_a_delphes_skim_keeps_all_in_parquet_and_names_what_a_tree_cannot_hold(objects, recwarn):
    events = Dataset(objects("issue513")).Where("Jet_size > 2")
    assert "Jet.Constituents" in pq.read_schema(events.AsParquetFile("a.parquet").value()).names
    assert not recwarn.list
    with pytest.warns(QueryWarning, match=r"Left out of the result: .*Jet\.Constituents.* lists within lists"):
        skim = Dataset(events.AsROOTTTree("a.root").value())
    assert skim.Select("Jet.PT").value().tolist() == events.Select("Jet.PT").value().tolist()


def test_an_unreadable_branch_is_named_and_blocks_only_itself(objects):
    muons = Dataset(objects("mc10events")).SelectMany("Muon")
    with pytest.warns(QueryWarning, match=r"Left out of the result: Muon\.hltMatchBits\. Each holds std::bitset"):
        found = muons.value()
    assert found.pt.tolist() == ak.flatten(uproot.open(objects("mc10events"))["Events"]["Muon.pt"].array()).tolist()
    with pytest.raises(UserError, match=r"branch 'Muon\.hltMatchBits' in .* which uproot cannot read"):
        muons.Select("hltMatchBits").value()


def test_split_members_have_uproots_names_and_those_of_release_0_1(objects):
    names = ["evt.P3.Px", "P3.Px", "evt/P3/P3.Px", "evt.P3.P3.Px"]
    query = f"lambda e: ({', '.join(f'e[{name!r}]' for name in names)}, e.evt.P3.Px, e.P3.Px, e.evt.P3.P3.Px)"
    events = Dataset(objects("small-evnt-tree-fullsplit"))
    assert events.Select(query).value().tolist() == [(n - 1,) * 7 for n in range(100)]
    assert events.Select("evt").ElementAt(2).value()["StlVecI16"] == [2, 2]


def test_a_leaf_list_with_an_array(objects):
    found = Dataset(objects("issue429")).Select("data_ana_kk").value()
    assert repr(found.tolist()) == repr(uproot.open(objects("issue429"))["data_tr"]["data_ana_kk"].array().tolist())


def test_branches_that_differ_only_in_brackets_stay_apart():
    with uproot.recreate("b.root", compression=None) as file:
        file.mktree("Events", {"w[a]": np.array([1.0]), "w[b]": np.array([2.0])})
    assert Dataset("b.root").value().tolist() == [{"w[a]": 1, "w[b]": 2}]


def test_the_vectors_of_one_object_need_not_have_one_length():
    columns = {"evt.a": [[1.0, 2.0], []], "evt.b": [[], [3]]}
    for extra in ({}, {"evt.n": [7, 8]}):
        events = Dataset(write_events("a.parquet", columns | extra, "parquet"))
        assert events.Select("evt.a.Sum() + evt.b.Count()").value().tolist() == [3, 1]
    assert events.Select("evt").First().value() == {"a": [1, 2], "b": [], "n": 7}


def test_an_rntuples_records_optionals_and_variants(small_parts):
    tracks = [[{"pt": 1.0 * n, "hits": [{"x": k} for k in range(n % 3)]}] * (n % 2) for n in range(12)]
    columns = {"tracks": tracks, "maybe": [None, 5] * 6, "either": [1.5, "a"] * 6, "map": [[("a", 1), ("b", 2)]] * 12}
    events = Dataset(write_events("a.root", columns, "rntuple", 6))
    assert events.Select("tracks").value().tolist() == tracks
    query = "(tracks.SelectMany(lambda t: t.hits).Count(), Alt$(maybe[0], -1), either, map['b'])"
    assert events.Select(query).Take(2).value().tolist() == [(0, -1, ([1.5], []), 2), (1, 5, ([], ["a"]), 2)]


def test_a_map_in_parquet(small_parts):
    weights = pa.array([[("up", 1.5 * n), ("down", 0.5)][: n % 3] for n in range(20)], pa.map_(pa.string(), "float64"))
    pq.write_table(pa.table({"weights": weights}), "a.parquet", row_group_size=13)
    events = Dataset("a.parquet")
    assert events.Select("Alt$(weights['up'], 1)").value().tolist() == [1.5 * n if n % 3 else 1 for n in range(20)]
    with pytest.raises(UserError, match="the map has no such key in event 0"):
        events.Select("weights['up']").value()


def test_delphes_leptons_are_massless_and_its_missing_energy_has_a_pt():
    muons = {"fUniqueID": [[1, 2]], "PT": [[30.0, 30.0]], "Eta": [[0.0, 0.0]], "Phi": [[0.0, np.pi]]}
    missing = {"fUniqueID": [[3]], "MET": [[12.0]], "Eta": [[1.0]], "Phi": [[0.0]]}
    columns = {f"Muon.{name}": muons[name] for name in muons} | {f"MissingET.{name}": missing[name] for name in missing}
    events = Dataset(write_events("a.root", columns))
    found = events.Select("((Muon[0].P4() + Muon[1].P4()).M(), (MissingET[0] + Muon[0]).pt)").First().value()
    assert found == pytest.approx((60, 42))
