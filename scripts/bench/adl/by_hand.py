"""The eight ADL queries in uproot and awkward, on two threads: `by_hand.py FILE...` prints a line of JSON for each."""

import functools
import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import awkward as ak
import boost_histogram as bh
import numpy as np
import uproot
from queries import AXES, stopwatch

uproot.ZLIB.library = uproot.compression._decompress_ZLIB.library = "deflate"
KINEMATICS = ("pt", "eta", "phi", "mass")


def named(kind, *fields):
    return [f"{kind}_{field}" for field in fields]


def momenta(events, kind, other):
    pt, eta, phi, mass = (events[name] for name in named(kind, *KINEMATICS))
    pz = pt * np.sinh(eta)
    parts = {"x": pt * np.cos(phi), "y": pt * np.sin(phi), "z": pz, "e": np.sqrt(pt**2 + pz**2 + mass**2)}
    return ak.zip({**parts, "pt": pt, "phi": phi, other: events[f"{kind}_{other}"]})


def mass_of(*particles):
    x, y, z, e = (functools.reduce(np.add, (particle[name] for particle in particles)) for name in "xyze")
    return np.sqrt(abs(e**2 - x**2 - y**2 - z**2))


def dimuon(events):
    events = events[ak.num(events.Muon_pt) >= 2]
    a, b = ak.unzip(ak.combinations(momenta(events, "Muon", "charge"), 2))
    mass = mass_of(a, b)
    return [events.MET_pt[ak.any((a.charge != b.charge) & (mass > 60) & (mass < 120), axis=1)]]


def trijet(events):
    triplets = ak.combinations(momenta(events[ak.num(events.Jet_pt) >= 3], "Jet", "btag"), 3)
    best = ak.argmin(abs(mass_of(*ak.unzip(triplets)) - 172.5), axis=1, keepdims=True, mask_identity=False)
    a, b, c = ak.unzip(triplets[ak.from_regular(best)][:, 0])
    return [np.hypot(a.x + b.x + c.x, a.y + b.y + c.y), np.maximum(np.maximum(a.btag, b.btag), c.btag)]


def isolated(events):
    def above(kind, least):
        found = ak.zip({name: events[f"{kind}_{name}"] for name in KINEMATICS[:3]})
        return found[found.pt > least]

    jets = above("Jet", 30)
    for kind in ("Muon", "Electron"):
        jet, lepton = ak.unzip(ak.cartesian([jets, above(kind, 10)], nested=True))
        apart = (jet.phi - lepton.phi + np.pi) % (2 * np.pi) - np.pi
        jets = jets[ak.all((jet.eta - lepton.eta) ** 2 + apart**2 >= 0.16, axis=2)]
    return [ak.sum(jets.pt, axis=1)]


def transverse_mass(events):
    events = events[ak.num(events.Electron_pt) + ak.num(events.Muon_pt) >= 3]
    kinds = [ak.with_field(momenta(events, kind, "charge"), kind == "Muon", "muon") for kind in ("Electron", "Muon")]
    leptons = ak.concatenate(kinds, axis=1)
    leptons = ak.with_field(leptons, ak.local_index(leptons), "at")
    pairs = ak.combinations(leptons, 2)
    pairs = pairs[(pairs["0"].muon == pairs["1"].muon) & (pairs["0"].charge != pairs["1"].charge)]
    events, leptons, pairs = (array[ak.num(pairs) > 0] for array in (events, leptons, pairs))
    best = ak.argmin(abs(mass_of(*ak.unzip(pairs)) - 91.2), axis=1, keepdims=True, mask_identity=False)
    a, b = ak.unzip(pairs[ak.from_regular(best)][:, 0])
    others = leptons[(leptons.at != a.at) & (leptons.at != b.at)]
    lead = others[ak.from_regular(ak.argmax(others.pt, axis=1, keepdims=True, mask_identity=False))][:, 0]
    return [np.sqrt(2 * lead.pt * events.MET_pt * (1 - np.cos(lead.phi - events.MET_phi)))]


QUERIES = {
    1: (["MET_pt"], lambda e: [e.MET_pt]),
    2: (["Jet_pt"], lambda e: [ak.flatten(e.Jet_pt)]),
    3: (["Jet_pt", "Jet_eta"], lambda e: [ak.flatten(e.Jet_pt)[abs(ak.flatten(e.Jet_eta)) < 1]]),
    4: (["Jet_pt", "MET_pt"], lambda e: [e.MET_pt[ak.count_nonzero(e.Jet_pt > 40, axis=1) >= 2]]),
    5: (["MET_pt", *named("Muon", *KINEMATICS, "charge")], dimuon),
    6: (named("Jet", *KINEMATICS, "btag"), trijet),
    7: ([name for kind in ("Jet", "Muon", "Electron") for name in named(kind, *KINEMATICS[:3])], isolated),
    8: (
        [*named("MET", "pt", "phi"), *named("Muon", *KINEMATICS, "charge"), *named("Electron", *KINEMATICS, "charge")],
        transverse_mass,
    ),
}


def chunks(path, columns, share):
    """Whole clusters or row groups, so that nothing is decompressed twice."""
    if path.endswith(".parquet"):
        groups = range(ak.metadata_from_parquet(path)["num_row_groups"])
        yield from (ak.from_parquet(path, columns=columns, row_groups=[group]) for group in groups[share])
        return
    with uproot.open(path, array_cache=None, handler=uproot.MemmapSource) as file:
        tree = file["Events"]
        if isinstance(tree, uproot.TTree):
            edges = [0]
            for edge in tree.common_entry_offsets(filter_name=columns):
                edges += [edge] if edge - edges[-1] >= 200_000 or edge == tree.num_entries else []
        else:
            edges = [*(cluster.num_first_entry for cluster in tree.cluster_summaries), tree.num_entries]
        for start, stop in list(itertools.pairwise(edges))[share]:
            yield tree.arrays(filter_name=columns, entry_start=start, entry_stop=stop)


def entries(number, path, share):
    columns, compute = QUERIES[number]
    histograms = [bh.Histogram(bh.axis.Regular(*axis)) for axis in AXES[number].values()]
    for events in chunks(path, columns, share):
        for histogram, values in zip(histograms, compute(events), strict=True):
            histogram.fill(ak.to_numpy(values))
    return sum(histogram.sum() for histogram in histograms)


def total(number, paths):
    """Each thread takes a file, or every other chunk if there is only one file."""
    shares = [slice(None)] if len(paths) > 1 else [slice(0, None, 2), slice(1, None, 2)]
    with ThreadPoolExecutor(2) as threads:
        return sum(threads.map(lambda work: entries(number, *work), itertools.product(paths, shares)))


if __name__ == "__main__":
    for number in (1, *QUERIES):  # the first pass pays for imports, and the second replaces it
        elapsed = stopwatch()
        found = total(number, sys.argv[1:])
        print(json.dumps({"query": number, "seconds": elapsed(), "entries": found}))
