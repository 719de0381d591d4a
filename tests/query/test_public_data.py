"""Real files, against values found with plain loops."""

import runpy
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

from contrib.query import Dataset
from contrib.query.tables import open_table

ADL = runpy.run_path(str(Path(__file__).parents[2] / "scripts/bench/adl/queries.py"))
ANSWERS = {
    1: (1000, [28467.61]),
    2: (1699, [60461.63]),
    3: (680, [28881.99]),
    4: (116, [3363.76]),
    5: (57, [998.58]),
    6: (274, [11878.10, 37.65]),
    7: (1000, [25973.21]),
    8: (73, [2036.20]),
}


def summary(values):
    return len(values), [pytest.approx(np.sum(ak.to_numpy(x), dtype=float), abs=0.006) for x in ak.unzip(values)]


@pytest.mark.parametrize("number", ANSWERS)
def test_adl_benchmark(hep, number):
    assert summary(ADL["stream"](Dataset(hep / "Run2012B_SingleMu_1000.root"), number).value()) == ANSWERS[number]


def test_adl_benchmark_with_collections(hep):
    events = Dataset(hep / "Run2012B_SingleMu_1000.root")
    dimuon = events.Where(
        lambda e: e.Muons().Choose(2).Any(lambda m: m[0].charge() != m[1].charge() and 60 < (m[0] + m[1]).mass < 120)
    )
    assert summary(dimuon.Select(lambda e: e.MET.pt).value()) == ANSWERS[5]
    isolated = events.Select(
        lambda e: sum(
            jet.pt
            for jet in e.Jet
            if jet.pt > 30 and not any(x.pt > 10 and jet.deltaR(x) < 0.4 for x in e.Electron.Concat(e.Muon))
        )
    )
    assert summary(isolated.value()) == ANSWERS[7]


@pytest.mark.parametrize(
    ("file", "collection", "count", "total"),
    [
        ("jets_10_events.root", 'Jets("AntiKt4EMTopoJets")', 130, 3652194.0),
        ("jets_10_events.root", 'Muons("Muons")', 34, 605384.8),
        ("PHYSLITE_example.root", 'Electrons("AnalysisElectrons")', 134, 7006231.5),
        ("PHYSLITE_example.root", 'Muons("AnalysisMuons")', 5, 23004.8),
        ("PHYSLITE_example.root", "Jets()", 881, 37933254.4),
    ],
)
def test_atlas_collections(hep, file, collection, count, total):
    found = (
        Dataset(hep / file).SelectMany(f"lambda e: e.{collection}").Select(lambda x: (x.pt(), x.eta(), x.e())).value()
    )
    pt, eta, energy = (ak.to_numpy(column).astype(float) for column in ak.unzip(found))
    assert (len(pt), pt.sum()) == (count, pytest.approx(total, rel=1e-7, abs=0.1))
    assert (energy / (pt * np.cosh(eta))).min() == pytest.approx(1, abs=0.01)
    if "Muons" in collection:
        assert np.sqrt(energy**2 - (pt * np.cosh(eta)) ** 2) == pytest.approx(105.658, abs=0.01)


def test_a_query_written_for_servicex():
    lepton = {"pt": [[3e4, 2e4], []], "eta": [[0.0, 1.0], []], "phi": [[1.0, 2.0], []]}
    columns = {f"{kind}AuxDyn.{name}": lepton[name] for kind in ("Electrons", "Muons") for name in lepton}
    with uproot.recreate("xaod.root") as file:
        columns["ElectronsAuxDyn.m"] = [[0.511, 0.511], []]
        file.mktree("CollectionTree", {name: ak.Array(values) for name, values in columns.items()})
    Path("datasets.yml").write_text("mc16_13TeV:mc16_13TeV.361106.Zee.deriv.DAOD_STDM3: xaod.root\n")
    getters = ", \t ".join(f"ls[{at}].Select(lambda x: x.{name}())" for at in (0, 1) for name in (*lepton, "e"))
    data = (
        Dataset("mc16_13TeV:mc16_13TeV.361106.Zee.deriv.DAOD_STDM3")
        .Select('lambda e: (e.Electrons("Electrons"), e.Muons("Muons"))')
        .Select(f"lambda ls: ({getters})")
        .AsAwkwardArray(("ElePt", "EleEta", "ElePhi", "EleE", "MuPt", "MuEta", "MuPhi", "MuE"))
        .value()
    )
    assert data.ElePt.tolist() == data["MuPt"].tolist() == lepton["pt"]
    assert data.EleE[0].tolist() == pytest.approx([3e4, 2e4 * np.cosh(1)])
    assert data.MuE[0, 0] == pytest.approx(np.hypot(3e4, 105.658))


@pytest.mark.slow
def test_one_sample_in_three_formats(hep):
    def jets(name):
        events = Dataset(hep / name).Where("lambda e: e.HLT_IsoMu24 or e.nJet > 2")
        return events.Select("lambda e: (e.event, e.Jet_pt, e.Jets().Select(lambda j: j.jetId()))").value().tolist()

    assert jets("nano_dy.root") == jets("nano_dy.parquet") == jets("nano_dy_rntuple.root") != []
    assert jets("nano_dy_empty.root") == []


@pytest.mark.slow
@pytest.mark.long
def test_every_file_gives_what_uproot_or_awkward_reads(hep):
    for path in sorted([*hep.glob("*.root"), *hep.glob("*.parquet")]):
        tree = "TupleB0/DecayTree" if "DecayTreeTuple" in path.name else None
        with open_table(path, tree) as table:
            every = [name for name in table.schema if not name.startswith("_")]
            names = [name for name in every[:: len(every) // 25 + 1] if table.schema[name]]
        found = Dataset(path, tree).Select(f"lambda e: e[{names}]").value()
        assert len(found) == table.entries
        source = ak.from_parquet(path, columns=names) if path.suffix == ".parquet" else uproot.open(path)[table.tree]
        known = set(source.fields if path.suffix == ".parquet" else source.keys(full_paths=False))
        names = [name for name in names if name in known]
        assert names, path
        for name in names:
            expected = source[name] if path.suffix == ".parquet" else source[name].array()
            assert repr(found[name].tolist()) == repr(expected.tolist()), (path, name)
