// The eight ADL queries with compiled, typed RDataFrame code: `rdataframe FILE...` prints a line of JSON for each.
#include <Math/Vector4D.h>
#include <ROOT/RDataFrame.hxx>
#include <ROOT/RVec.hxx>
#include <TROOT.h>
#include <chrono>
#include <cstdio>
#include <ctime>

using Floats = ROOT::RVecF;
using Ints = ROOT::RVecI;
using Momenta = ROOT::RVec<ROOT::Math::PxPyPzEVector>;
using Histogram = ROOT::RDF::RResultPtr<TH1D>;
using ROOT::VecOps::DeltaPhi;

Momenta momenta(const Floats &pt, const Floats &eta, const Floats &phi, const Floats &mass) {
  Momenta made(pt.size());
  for (size_t i = 0; i < pt.size(); i++) made[i] = ROOT::Math::PtEtaPhiMVector(pt[i], eta[i], phi[i], mass[i]);
  return made;
}

template <class T, class Frame> Histogram fill(Frame frame, const char *column, double low, double high) {
  return frame.template Histo1D<T>({"", "", 100, low, high}, column);
}

bool hasZ(const Floats &pt, const Floats &eta, const Floats &phi, const Floats &mass, const Ints &charge) {
  auto p4 = momenta(pt, eta, phi, mass);
  for (size_t i = 0; i < pt.size(); i++)
    for (size_t j = i + 1; j < pt.size(); j++)
      if (charge[i] != charge[j])
        if (double m = (p4[i] + p4[j]).M(); 60 < m && m < 120) return true;
  return false;
}

std::pair<double, float> top(const Floats &pt, const Floats &eta, const Floats &phi, const Floats &mass,
                             const Floats &btag) {
  auto p4 = momenta(pt, eta, phi, mass);
  double nearest = 1e300;
  size_t a = 0, b = 1, c = 2;
  for (size_t i = 0; i < pt.size(); i++)
    for (size_t j = i + 1; j < pt.size(); j++)
      for (size_t k = j + 1; k < pt.size(); k++)
        if (double off = std::abs((p4[i] + p4[j] + p4[k]).M() - 172.5); off < nearest) nearest = off, a = i, b = j, c = k;
  return {(p4[a] + p4[b] + p4[c]).Pt(), std::max({btag[a], btag[b], btag[c]})};
}

bool near(float eta, float phi, const Floats &pts, const Floats &etas, const Floats &phis) {
  for (size_t i = 0; i < pts.size(); i++)
    if (pts[i] > 10 && ROOT::VecOps::DeltaR(eta, etas[i], phi, phis[i]) < 0.4) return true;
  return false;
}

double isolatedSum(const Floats &pt, const Floats &eta, const Floats &phi, const Floats &ePt, const Floats &eEta,
                   const Floats &ePhi, const Floats &mPt, const Floats &mEta, const Floats &mPhi) {
  double sum = 0;
  for (size_t i = 0; i < pt.size(); i++)
    if (pt[i] > 30 && !near(eta[i], phi[i], ePt, eEta, ePhi) && !near(eta[i], phi[i], mPt, mEta, mPhi)) sum += pt[i];
  return sum;
}

double transverseMass(const Floats &ePt, const Floats &eEta, const Floats &ePhi, const Floats &eMass, const Ints &eCharge,
                      const Floats &mPt, const Floats &mEta, const Floats &mPhi, const Floats &mMass, const Ints &mCharge,
                      float met, float metPhi) {
  auto pt = Concatenate(ePt, mPt), phi = Concatenate(ePhi, mPhi);
  auto charge = Concatenate(eCharge, mCharge);
  auto p4 = momenta(pt, Concatenate(eEta, mEta), phi, Concatenate(eMass, mMass));
  double nearest = 1e300;
  size_t a = 0, b = 0, lead = pt.size();
  for (size_t i = 0; i < pt.size(); i++)
    for (size_t j = i + 1; j < (i < ePt.size() ? ePt.size() : pt.size()); j++)
      if (charge[i] != charge[j])
        if (double off = std::abs((p4[i] + p4[j]).M() - 91.2); off < nearest) nearest = off, a = i, b = j;
  if (a == b) return -1;
  for (size_t i = 0; i < pt.size(); i++)
    if (i != a && i != b && (lead == pt.size() || pt[i] > pt[lead])) lead = i;
  return std::sqrt(2. * pt[lead] * met * (1 - std::cos(DeltaPhi(phi[lead], metPhi))));
}

std::vector<Histogram> book(ROOT::RDataFrame &events, int query) {
  switch (query) {
  case 1: return {fill<float>(events, "MET_pt", 0, 200)};
  case 2: return {fill<Floats>(events, "Jet_pt", 15, 60)};
  case 3: {
    auto central = [](const Floats &pt, const Floats &eta) { return pt[abs(eta) < 1.f]; };
    return {fill<Floats>(events.Define("central", central, {"Jet_pt", "Jet_eta"}), "central", 15, 60)};
  }
  case 4: {
    auto two = [](const Floats &pt) { return std::count_if(pt.begin(), pt.end(), [](float x) { return x > 40; }) >= 2; };
    return {fill<float>(events.Filter(two, {"Jet_pt"}), "MET_pt", 0, 200)};
  }
  case 5: {
    auto pairs = events.Filter([](int muons) { return muons >= 2; }, {"nMuon"});
    return {fill<float>(pairs.Filter(hasZ, {"Muon_pt", "Muon_eta", "Muon_phi", "Muon_mass", "Muon_charge"}), "MET_pt", 0, 200)};
  }
  case 6: {
    auto best = events.Filter([](int jets) { return jets >= 3; }, {"nJet"})
                    .Define("top", top, {"Jet_pt", "Jet_eta", "Jet_phi", "Jet_mass", "Jet_btag"})
                    .Define("pt", [](const std::pair<double, float> &found) { return found.first; }, {"top"})
                    .Define("btag", [](const std::pair<double, float> &found) { return found.second; }, {"top"});
    return {fill<double>(best, "pt", 15, 40), fill<float>(best, "btag", 0, 1)};
  }
  case 7: {
    auto sums = events.Define("sum", isolatedSum, {"Jet_pt", "Jet_eta", "Jet_phi", "Electron_pt", "Electron_eta",
                                                   "Electron_phi", "Muon_pt", "Muon_eta", "Muon_phi"});
    return {fill<double>(sums, "sum", 15, 200)};
  }
  default: {
    auto masses = events.Filter([](int electrons, int muons) { return electrons + muons >= 3; }, {"nElectron", "nMuon"})
                      .Define("mt", transverseMass, {"Electron_pt", "Electron_eta", "Electron_phi", "Electron_mass",
                                                     "Electron_charge", "Muon_pt", "Muon_eta", "Muon_phi", "Muon_mass",
                                                     "Muon_charge", "MET_pt", "MET_phi"});
    return {fill<double>(masses.Filter([](double mt) { return mt >= 0; }, {"mt"}), "mt", 15, 250)};
  }
  }
}

int main(int count, char **words) {
  std::vector<std::string> files(words + 1, words + count);
  ROOT::EnableImplicitMT(2);
  for (int query : {1, 1, 2, 3, 4, 5, 6, 7, 8}) { // the first pass pays for ROOT's start, and the second replaces it
    auto began = std::chrono::steady_clock::now();
    auto spent = std::clock();
    ROOT::RDataFrame events("Events", files);
    double entries = 0;
    for (auto &histogram : book(events, query)) entries += histogram->Integral();
    std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - began;
    std::printf("{\"query\": %d, \"seconds\": [%f, %f], \"entries\": %.0f}\n", query, seconds.count(),
                double(std::clock() - spent) / CLOCKS_PER_SEC, entries);
  }
}
