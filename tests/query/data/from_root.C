// Writes from_root.root, which holds what only ROOT can write. Run `root -l -b -q from_root.C+` in this folder.
#include <string>
#include <vector>

#include "Math/Vector4D.h"
#include "ROOT/TIOFeatures.hxx"
#include "TFile.h"
#include "TLorentzVector.h"
#include "TString.h"
#include "TTree.h"

struct Track {
  TString name;
};

#ifdef __ROOTCLING__
#pragma link C++ class Track+;
#pragma link C++ class std::vector<Track>+;
#pragma link C++ class std::vector<ROOT::Math::PtEtaPhiMVector>+;
#endif

const int EVENTS = 30;

void objects() {
  TTree tree("Events", "");
  tree.SetAutoFlush(10);
  char label[400];
  std::vector<Track> tracks;
  std::vector<ROOT::Math::PtEtaPhiMVector> muons;
  ROOT::Math::PxPyPzEVector boson;
  TLorentzVector whole(3, 4, 12, 85);
  TVector3 vertex = whole.Vect();
  tree.Branch("whole.", &whole, 1000, 0);
  tree.Branch("vertex", &vertex, 1000, 0);
  tree.Branch("label", label, "label/C");
  tree.Branch("tracks", &tracks);
  tree.Branch("muons", &muons);
  tree.Branch("boson", &boson);
  for (int event = 0; event < EVENTS; event++) {
    tracks.clear();
    muons.clear();
    boson = {};
    for (int number = 0; number < event % 4; number++) {
      tracks.push_back({TString('a' + number, 150 * number)});
      muons.emplace_back(10 + event, 0, 3.141592653589793 * number, 0);
      boson += muons.back();
    }
    snprintf(label, sizeof label, "%s", std::string(event % 3 * 130, 'x').c_str());
    tree.Fill();
  }
  tree.Write();
}

void without_offsets() {
  TTree tree("NoOffsets", "");
  ROOT::TIOFeatures features;
  features.Set(ROOT::Experimental::EIOFeatures::kGenerateOffsetMap);
  tree.SetIOFeatures(features);
  int n;
  float x[4];
  std::string text;
  tree.Branch("n", &n, "n/I");
  TBranch* lists = tree.Branch("x", x, "x[n]/F");
  tree.Branch("text", &text);
  for (int event = 0; event < EVENTS; event++) {
    n = event % 4;
    std::fill(x, x + n, event);
    text = std::string(n, 'x');
    tree.Fill();
    if (event % 7 == 6) lists->FlushBaskets();  // the counter's baskets then end elsewhere
  }
  tree.Write();
}

void from_root() {
  TFile file("from_root.root", "recreate", "", 101);
  objects();
  without_offsets();
}
