"""`with_pyroot.py NUMBER FILE...` runs ADL query 4, 5 or 6 in PyROOT's RDataFrame, and prints its entries."""

import sys

import ROOT

MOMENTA = """
  ROOT::RVec<ROOT::Math::PxPyPzEVector> p4(KIND_pt.size());
  for (size_t i = 0; i < p4.size(); i++)
    p4[i] = ROOT::Math::PtEtaPhiMVector(KIND_pt[i], KIND_eta[i], KIND_phi[i], KIND_mass[i]);
"""
HAS_Z = """
  for (size_t i = 0; i < p4.size(); i++)
    for (size_t j = i + 1; j < p4.size(); j++)
      if (Muon_charge[i] != Muon_charge[j])
        if (double m = (p4[i] + p4[j]).M(); 60 < m && m < 120) return true;
  return false;
"""
TOP = """
  double nearest = 1e300;
  size_t a = 0, b = 1, c = 2;
  for (size_t i = 0; i < p4.size(); i++)
    for (size_t j = i + 1; j < p4.size(); j++)
      for (size_t k = j + 1; k < p4.size(); k++) {
        double off = std::abs((p4[i] + p4[j] + p4[k]).M() - 172.5);
        if (off < nearest) nearest = off, a = i, b = j, c = k;
      }
  return std::make_pair((p4[a] + p4[b] + p4[c]).Pt(), std::max({Jet_btag[a], Jet_btag[b], Jet_btag[c]}));
"""

number, *paths = sys.argv[1:]
ROOT.EnableImplicitMT(2)
events = ROOT.RDataFrame("Events", paths)
if number == "4":
    histograms = [events.Filter("Sum(Jet_pt > 40) >= 2").Histo1D(("", "", 100, 0, 200), "MET_pt")]
elif number == "5":
    passing = events.Filter("nMuon >= 2").Filter(MOMENTA.replace("KIND", "Muon") + HAS_Z)
    histograms = [passing.Histo1D(("", "", 100, 0, 200), "MET_pt")]
else:
    best = events.Filter("nJet >= 3").Define("top", MOMENTA.replace("KIND", "Jet") + TOP)
    best = best.Define("pt", "top.first").Define("btag", "top.second")
    histograms = [best.Histo1D(("", "", 100, 15, 40), "pt"), best.Histo1D(("", "", 100, 0, 1), "btag")]
print(sum(histogram.Integral() for histogram in histograms))
